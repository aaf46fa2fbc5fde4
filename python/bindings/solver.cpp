// A solver, on one rank or on all that a launcher has started.
#include <chrono>
#include <csignal>

#include "net_owner.h"

namespace lockstep::python {
namespace {

struct SolverHandle {
  Solver& solver() const {
    return *owner->alone([this] { return &*owner->solver; });
  }

  std::shared_ptr<NetOwner> owner;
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
  bool keeps_weights_of_pass;
};

// Runs Python's signal handlers. What one raises becomes a request to stop, so that all ranks end
// the step after the same iteration.
std::function<void()> signal_poll(NetOwner& owner) {
  using Clock = std::chrono::steady_clock;
  return [&owner, next = Clock::now()]() mutable {
    if (owner.interruption || Clock::now() < next) return;
    const nb::gil_scoped_acquire acquired;
    next = Clock::now() + std::chrono::milliseconds(50);  // Another thread may hold the GIL for 5.
    if (PyErr_CheckSignals() == 0) return;
    owner.interruption = std::make_exception_ptr(nb::python_error());
    owner.requests.take(SIGINT);
  };
}

// A script then reads in a test net's blobs what the log says.
auto test_result_sink(NetOwner& owner) {
  return [&owner](int /*iteration*/, int net, const Evaluation& result) {
    std::next(owner.nets.begin(), 1 + net)->show_test_results(result.outputs);
  };
}

void make_solver(NetOwner& owner, const std::string& path, const SolverChoices& choices) {
  SolverConfig config(path, choices.changes, choices.layer_changes);
  if (choices.seed && config->random_seed() < 0) {
    config = SolverConfig(path, fmt::format("random_seed: {}\n{}", *choices.seed, choices.changes),
                          choices.layer_changes);
  }
  DeviceRequest request = config.device_request();
  if (choices.uses_gpu) {
    request.mode = *choices.uses_gpu ? DeviceRequest::Mode::Gpu : DeviceRequest::Mode::Cpu;
    request.origin = "set_mode_gpu()";
  }
  request.own_gpu = choices.gpu;
  owner.open_context(request);
  Solver& solver =
      owner.solver.emplace(std::move(config), *owner.context,
                           SolverOptions{.weights = choices.weights,
                                         .snapshot = choices.snapshot,
                                         .resume = choices.resume,
                                         .compile = {.tunes = true},
                                         .requests = &owner.requests,
                                         .log_dir = choices.log_dir,
                                         .plans_weights_copy = choices.keeps_weights_of_pass,
                                         .on_test = test_result_sink(owner),
                                         .poll = signal_poll(owner)});
  for (NetRunner* runner : solver.runners())
    owner.nets.emplace_back(*runner, choices.keeps_weights_of_pass);
}

// Returns the signal that some rank has stopped the call for, or 0.
int stoppable(NetOwner& owner, const std::function<void(Solver&)>& call) {
  owner.interruption = nullptr;
  try {
    owner.together([&] { call(*owner.solver); });
  } catch (...) {
    owner.requests.withdraw_stop();
    throw;
  }
  if (owner.solver->was_stopped() || owner.interruption) owner.requests.withdraw_stop();
  if (owner.interruption) std::rethrow_exception(std::exchange(owner.interruption, nullptr));
  return owner.solver->stop_signal();
}

}  // namespace

void bind_solver(nb::module_& module) {
  module.def(
      "load_solver",
      [](const std::string& path, const std::string& changes, const std::string& layer_changes,
         const std::vector<std::string>& weights, const std::string& snapshot, bool resume,
         const std::string& log_dir, std::optional<bool> uses_gpu, std::optional<int> gpu,
         std::optional<Index> seed, bool keeps_weights_of_pass) {
        const auto owner = std::make_shared<NetOwner>();
        owner->join_job();
        std::exception_ptr shortage;  // All ranks have it, so the job can go on.
        owner->together([&] {
          try {
            make_solver(*owner, path,
                        {changes, layer_changes, weights, snapshot, resume, log_dir, uses_gpu, gpu,
                         seed, keeps_weights_of_pass});
          } catch (const OutOfMemory&) {
            shortage = std::current_exception();
          }
        });
        if (shortage) std::rethrow_exception(shortage);
        return SolverHandle{owner};
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
      nb::arg().none(), nb::arg().none(), nb::arg());

  module.def("stop_status", stop_status);
  module.def(
      "plan_run",
      [](const std::string& path, int ranks, std::optional<Index> gpu_bytes) {
        return plan_run(SolverConfig(path), ranks, gpu_bytes);
      },
      nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());

  using Self = const SolverHandle&;
  nb::class_<SolverHandle>(module, "Solver")
      .def("nets",
           [](Self self) {
             std::vector<NetHandle> nets;
             for (EagerNet& net : self.owner->nets) nets.push_back({self.owner, &net});
             return nets;
           })
      .def("config",
           [](Self self) {
             const std::string bytes = self.solver().config()->SerializeAsString();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("iteration", [](Self self) { return self.solver().iteration(); })
      .def("smoothed_loss", [](Self self) { return self.solver().smoothed_loss(); })
      .def("final_weights", [](Self self) { return self.solver().final_weights(); })
      .def("release_prefix", [](Self self) { self.solver().release_prefix(); })
      .def("rank_count",
           [](Self self) { return self.owner->context ? self.owner->context->world.size() : 1; })
      .def("has_unsaved_work",
           [](Self self) { return self.owner->solver && self.owner->solver->has_unsaved_work(); })
      .def("take_signal", [](Self self, int number) { self.owner->requests.take(number); })
      .def("withdraw_stop", [](Self self) { self.owner->requests.withdraw_stop(); })
      .def("is_resumable", [](Self self) { return self.solver().is_resumable(); })
      .def("prefix",
           [](Self self) {
             return std::filesystem::absolute(self.solver().config().snapshot_prefix()).string();
           })
      .def("check_requests",
           [](Self self) { return stoppable(*self.owner, &Solver::check_requests); })
      .def("step",
           [](Self self, int count) {
             self.owner->is_solving = false;
             return stoppable(*self.owner, [&](Solver& solver) { solver.step(count); });
           })
      .def("solve",
           [](Self self) {
             self.owner->is_solving = true;
             return stoppable(*self.owner, &Solver::solve);
           })
      .def("snapshot",
           [](Self self) {
             std::string path;
             self.owner->together([&] {
               path = self.owner->solver->snapshot();
               self.owner->context->world.barrier();  // Any rank may go on to read it.
             });
             return path;
           })
      .def("restore", [](Self self, const std::string& path) {
        self.owner->together([&] { self.owner->solver->restore(path); });
      });
}

}  // namespace lockstep::python
