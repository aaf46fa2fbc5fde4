// A solver, on one rank or on all that a launcher has started.
#include <chrono>
#include <csignal>

#include "workplace.h"

namespace lockstep::python {
namespace {

struct SolverHandle {
  Solver& solver() const {
    return *place->alone([this] { return &*place->solver; });
  }

  std::shared_ptr<Workplace> place;
};

// What a script can choose, beyond the solver's file.
struct SolverChoices {
  std::string changes;
  std::string layer_changes;
  std::vector<std::string> weights;
  std::string snapshot;
  bool resume;
  std::string log_dir;
  std::optional<bool> uses_gpu;
  std::optional<int> gpu;
  std::optional<Index> seed;
};

// Runs Python's signal handlers. What one raises becomes a request to stop, so that all ranks end
// the step after the same iteration.
std::function<void()> signal_poll(Workplace& place) {
  using Clock = std::chrono::steady_clock;
  return [&place, next = Clock::now()]() mutable {
    if (place.interruption || Clock::now() < next) return;
    const nb::gil_scoped_acquire acquired;
    next = Clock::now() + std::chrono::milliseconds(50);  // Another thread may hold the GIL for 5.
    if (PyErr_CheckSignals() == 0) return;
    place.interruption = std::make_exception_ptr(nb::python_error());
    place.requests.take(SIGINT);
  };
}

// A script then reads in a test net's blobs what the log says.
auto test_result_sink(Workplace& place) {
  return [&place](int /*iteration*/, int net, const Evaluation& result) {
    std::next(place.nets.begin(), 1 + net)->show_test_results(result.outputs);
  };
}

void make_solver(Workplace& place, const std::string& path, const SolverChoices& choices) {
  SolverConfig config(path, choices.changes, choices.layer_changes);
  if (choices.seed && config->random_seed() < 0) {
    config = SolverConfig(path, fmt::format("random_seed: {}\n{}", *choices.seed, choices.changes),
                          choices.layer_changes);
  }
  if (place.guest) {
    place.guest->job().set_timeout(config->collective_timeout());
    place.world = place.guest->job().world().split(0);
  }
  DeviceRequest request = config.device_request();
  if (choices.uses_gpu) {
    request.mode = *choices.uses_gpu ? DeviceRequest::Mode::Gpu : DeviceRequest::Mode::Cpu;
    request.origin = "set_mode_gpu()";
  }
  const std::vector<int> chosen = all_gather(*place.world, choices.gpu.value_or(-1));
  if (std::ranges::min(chosen) >= 0) request.ids = chosen;
  place.context = std::make_shared<Context>(*place.world, request);
  Solver& solver = place.solver.emplace(std::move(config), *place.context,
                                        SolverOptions{.weights = choices.weights,
                                                      .snapshot = choices.snapshot,
                                                      .resume = choices.resume,
                                                      .compile = {.tunes = true},
                                                      .requests = &place.requests,
                                                      .log_dir = choices.log_dir,
                                                      .plans_weights_copy = true,
                                                      .on_test = test_result_sink(place),
                                                      .poll = signal_poll(place)});
  for (NetRunner* runner : solver.runners()) place.nets.emplace_back(*runner);
}

// Returns the signal that some rank has stopped the call for, or 0.
int stoppable(Workplace& place, const std::function<void(Solver&)>& call) {
  place.interruption = nullptr;
  try {
    place.together([&] { call(*place.solver); });
  } catch (...) {
    place.requests.withdraw_stop();
    throw;
  }
  if (place.solver->was_stopped() || place.interruption) place.requests.withdraw_stop();
  if (place.interruption) std::rethrow_exception(std::exchange(place.interruption, nullptr));
  return place.solver->stop_signal();
}

}  // namespace

void bind_solver(nb::module_& module) {
  module.def(
      "load_solver",
      [](const std::string& path, const std::string& changes, const std::string& layer_changes,
         const std::vector<std::string>& weights, const std::string& snapshot, bool resume,
         const std::string& log_dir, std::optional<bool> uses_gpu, std::optional<int> gpu,
         std::optional<Index> seed) {
        const auto place = std::make_shared<Workplace>();
        place->join_job();
        place->together([&] {
          make_solver(
              *place, path,
              {changes, layer_changes, weights, snapshot, resume, log_dir, uses_gpu, gpu, seed});
        });
        return SolverHandle{place};
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
      nb::arg().none(), nb::arg().none());

  module.def("stop_status", stop_status);

  using Self = const SolverHandle&;
  nb::class_<SolverHandle>(module, "Solver")
      .def("nets",
           [](Self self) {
             std::vector<NetHandle> nets;
             for (EagerNet& net : self.place->nets) nets.push_back({self.place, &net});
             return nets;
           })
      .def("config",
           [](Self self) {
             const std::string bytes = self.solver().config()->SerializeAsString();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("iteration", [](Self self) { return self.solver().iteration(); })
      .def("smoothed_loss", [](Self self) { return self.solver().smoothed_loss(); })
      .def("release_prefix", [](Self self) { self.solver().release_prefix(); })
      .def("rank_count",
           [](Self self) { return self.place->world ? self.place->world->size() : 1; })
      .def("has_unsaved_work",
           [](Self self) { return self.place->solver && self.place->solver->has_unsaved_work(); })
      .def("take_signal", [](Self self, int number) { self.place->requests.take(number); })
      .def("withdraw_stop", [](Self self) { self.place->requests.withdraw_stop(); })
      .def("is_resumable", [](Self self) { return self.solver().is_resumable(); })
      .def("prefix",
           [](Self self) {
             return std::filesystem::absolute(self.solver().config().snapshot_prefix()).string();
           })
      .def("check_requests",
           [](Self self) { return stoppable(*self.place, &Solver::check_requests); })
      .def("step",
           [](Self self, int count) {
             self.place->is_solving = false;
             return stoppable(*self.place, [&](Solver& solver) { solver.step(count); });
           })
      .def("solve",
           [](Self self) {
             self.place->is_solving = true;
             return stoppable(*self.place, &Solver::solve);
           })
      .def("snapshot",
           [](Self self) {
             std::string path;
             self.place->together([&] {
               path = self.place->solver->snapshot();
               self.place->world->barrier();  // Any rank may go on to read it.
             });
             return path;
           })
      .def("restore", [](Self self, const std::string& path) {
        self.place->together([&] { self.place->solver->restore(path); });
      });
}

}  // namespace lockstep::python
