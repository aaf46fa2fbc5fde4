// usage: trainer_probe SETTINGS ACTION...
// A user's program: it does the actions to a Trainer of solver.prototxt, and prints what it sees.
#include <mpi.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/trainer.h"

namespace {

struct Probe {
  void act(const std::string& verb, const std::string& value) {
    const bool is_last_rank = trainer && trainer->rank() == trainer->rank_count() - 1;
    int threading = 0;
    if (verb == "init") MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading);
    if (verb == "finalize") MPI_Finalize();
    if (verb == "weights") options.weights = {value};
    if (verb == "from") options.snapshot = value;
    if (verb == "resume") options.resume = true;
    if (verb == "layers") options.layer_settings = value;
    if (verb == "make") trainer.emplace(value.empty() ? "solver.prototxt" : value, options);
    if (verb == "step") trainer->step(std::stoi(value));
    if (verb == "solve") trainer->solve();
    if (verb == "snapshot") std::printf("saved %s\n", trainer->snapshot().weights.c_str());
    if (verb == "last_rank_signal" && is_last_rank) std::raise(std::stoi(value));
    if (verb == "ignore") std::signal(std::stoi(value), SIG_IGN);
    if (verb == "sleep") std::this_thread::sleep_for(std::chrono::seconds(std::stoi(value)));
    if (verb == "last_rank_quits" && is_last_rank) throw std::logic_error("the program gives up");
    if (verb == "last_rank_steps" && is_last_rank) trainer->step(std::stoi(value));
    if (verb == "show") {
      std::printf("rank %d of %d: iteration %d, loss %.9g\n", trainer->rank(),
                  trainer->rank_count(), trainer->iteration(), trainer->loss());
    }
  }

  lockstep::TrainerOptions options;
  std::optional<lockstep::Trainer> trainer;
};

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Probe probe{{.settings = argv[1]}};
  for (const std::string& action : std::vector<std::string>(argv + 2, argv + argc)) {
    const std::size_t equals = action.find('=');
    try {
      probe.act(action.substr(0, equals),
                equals == std::string::npos ? "" : action.substr(equals + 1));
    } catch (const lockstep::Error& error) {
      std::printf("caught: %s\n", error.what());
    }
  }
} catch (const std::logic_error& error) {
  std::puts(error.what());
  return 1;
}
