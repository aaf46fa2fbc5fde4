#include "simulator/host.h"

#include <cuda_runtime_api.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "simulator/machine.h"

namespace lockstep::simulator {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* const text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  char* end = nullptr;
  const long number = std::strtol(text, &end, 10);
  if (*end != '\0') end_process(fmt::format("{} is {}, which is no whole number", variable, text));
  return static_cast<int>(number);
}

// The first byte is the GPU's number, and the host's name follows.
Uuid uuid_of(int physical) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::size_t hash = std::hash<std::string_view>()(name.data());
  Uuid uuid{static_cast<unsigned char>(physical)};
  std::memcpy(&uuid[8], &hash, sizeof hash);
  return uuid;
}

// `word` is a number, or the start of a UUID as nvidia-smi writes it.
bool is_called(int physical, std::string word) {
  if (word == std::to_string(physical)) return true;
  std::erase(word, '-');
  return word.size() > 4 &&
         fmt::format("GPU{:02x}", fmt::join(uuid_of(physical), "")).starts_with(word);
}

}  // namespace

const Settings& settings() {
  const char* const kCountFile = "LOCKSTEP_SIMULATOR_COUNT";
  // It is never destroyed, since the simulator's thread outlives main.
  static const Settings* const kSettings = new Settings{
      .gpus = number_in("LOCKSTEP_SIMULATOR_GPUS").value_or(1),
      .capability = number_in("LOCKSTEP_SIMULATOR_CAPABILITY").value_or(90),
      .driver_version = number_in("LOCKSTEP_SIMULATOR_DRIVER").value_or(CUDART_VERSION),
      .cudnn_version = number_in("LOCKSTEP_SIMULATOR_CUDNN"),
      .cuda_of_cudnn = number_in("LOCKSTEP_SIMULATOR_CUDA_OF_CUDNN"),
      .compiles_engines = number_in("LOCKSTEP_SIMULATOR_COMPILES") == 1,
      .rounding = number_in("LOCKSTEP_SIMULATOR_ROUNDING").value_or(0),
      .count_file = std::getenv(kCountFile) != nullptr ? std::getenv(kCountFile) : ""};
  return *kSettings;
}

std::vector<Uuid> visible_gpus() {
  std::vector<Uuid> gpus;
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    for (int physical = 0; physical < settings().gpus; ++physical)
      gpus.push_back(uuid_of(physical));
    return gpus;
  }
  // As in CUDA, the list ends at the first entry that names no further GPU.
  std::istringstream words(list);
  for (std::string word; std::getline(words, word, ',');) {
    int physical = 0;
    while (physical < settings().gpus && !is_called(physical, word)) ++physical;
    if (physical == settings().gpus || std::ranges::count(gpus, uuid_of(physical)) > 0) break;
    gpus.push_back(uuid_of(physical));
  }
  return gpus;
}

bool is_first_rank() {
  return std::ranges::all_of(std::array{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return number_in(name).value_or(0) == 0; });
}

}  // namespace lockstep::simulator
