#include "device/pip_libraries.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <optional>

#include "core/error.h"
#include "core/handle.h"
#include "core/text.h"

namespace lockstep::inline device {
namespace {

namespace fs = std::filesystem;

// Packages for CUDA 12 have a folder each, and most of those for CUDA 13 share one.
std::optional<fs::path> file_in_packages(const fs::path& folder, const std::string& name) {
  std::error_code unreadable;
  for (const fs::directory_entry& package : fs::directory_iterator(folder, unreadable)) {
    fs::path file = package.path() / "lib" / name;
    if (fs::exists(file, unreadable)) return file;
  }
  return std::nullopt;
}

// cuDNN and NCCL have one name for both versions of CUDA. But pip installs cuBLAS with cuDNN.
bool is_for_another_cuda(const fs::path& folder, int cuda_major) {
  const auto has_cublas = [&](int major) {
    return file_in_packages(folder, fmt::format("libcublasLt.so.{}", major)).has_value();
  };
  return !has_cublas(cuda_major) && (has_cublas(12) || has_cublas(13));
}

// `python` must be quoted for the shell.
std::vector<fs::path> nvidia_folders_of(std::string_view python) {
  const std::string command = fmt::format(
      R"({} -c 'import sys; print(*sys.path, sep="\n")' </dev/null 2>/dev/null)", python);
  const Handle<std::FILE*, pclose> answer(popen(command.c_str(), "r"));
  std::vector<fs::path> folders;
  std::array<char, PATH_MAX> line{};
  while (answer && std::fgets(line.data(), line.size(), answer.get()) != nullptr) {
    const fs::path folder = fs::path(trimmed(line.data())) / "nvidia";
    // The working folder is on the path too, and may be anybody's.
    std::error_code unreadable;
    if (fs::is_directory(folder, unreadable) && !fs::equivalent(folder, "nvidia", unreadable))
      folders.push_back(folder);
  }
  return folders;
}

}  // namespace

std::vector<fs::path> nvidia_package_folders() {
  std::vector<fs::path> folders = nvidia_folders_of(R"("$LOCKSTEP_PYTHON")");
  return folders.empty() ? nvidia_folders_of("python3") : folders;
}

fs::path find_pip_library(const std::string& name, int cuda_major,
                          const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) {
    const std::optional<fs::path> file = file_in_packages(folder, name);
    if (file && !is_for_another_cuda(folder, cuda_major)) return *file;
  }
  return name;
}

void load_pip_libraries(int cuda_major, const std::vector<fs::path>& folders) {
  // cuDNN comes last, since it could not be replaced by the one for another version of CUDA.
  for (const char* pattern : {"libcudart.so.{}", "libnvrtc.so.{}", "libcublasLt.so.{}",
                              "libnccl.so.2", "libcudnn.so.9"}) {
    const std::string name = fmt::format(fmt::runtime(pattern), cuda_major);
    if (dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) continue;
    if (dlopen(find_pip_library(name, cuda_major, folders).c_str(), RTLD_NOW) == nullptr)
      fail("{}", dlerror());
  }
}

}  // namespace lockstep::inline device
