// Which GPU a rank opens, and what it says about the others.
#include <glog/logging.h>
#include <sched.h>

#include <list>

#include "distributed/context.h"
#include "distributed/cores.h"
#include "gpu_back_end/simulated_gpu.h"
#include "support/devices.h"
#include "support/mirrored_pair.h"

namespace lockstep::test {
namespace {

// The simulator's eight GPUs, the variables that concern them, and the log.
class GpuHost final : public cuda::Simulator, public google::LogSink {
 public:
  GpuHost() {
    for (const char* name : {kChosenGpus, "CUDA_VISIBLE_DEVICES", "LOCKSTEP_LOADER_THREADS"})
      unset_.emplace_back(name, nullptr);
    google::AddLogSink(this);
    lockstep_simulator_reset();
  }
  ~GpuHost() override {
    google::RemoveLogSink(this);
    unset_.clear();
    lockstep_simulator_reset();
  }

  static void show_only(const char* gpus) {
    setenv("CUDA_VISIBLE_DEVICES", gpus, 1);
    lockstep_simulator_reset();
  }

  static std::vector<int> opened() {
    std::vector<int> ids;
    for (int id = 0; id < 8; ++id) {
      if (cuda::usage_of(id).has_context) ids.push_back(id);
    }
    return ids;
  }

  using LogSink::send;
  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, std::size_t size) override {
    warnings.append(message, size);
  }

  Context take(const std::vector<int>& ids, ProcessGroup& ranks = solo()) {
    FLAGS_minloglevel = google::GLOG_WARNING;
    const std::shared_ptr<void> quiet(nullptr,
                                      [](void*) { FLAGS_minloglevel = google::GLOG_ERROR; });
    return {ranks, DeviceRequest{.ids = ids}};
  }

  std::string warnings;

 private:
  std::list<cuda::ScopedVariable> unset_;
};

// Two tasks on one host say the same, but if each sees one GPU, then those differ.
std::string as_the_other_task(std::string_view bytes) {
  const bool is_one_gpu = bytes.starts_with("GPU-") && bytes.rfind("GPU-") == 0;
  return std::string(is_one_gpu ? "GPU-other " : bytes);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(taking_a_device)

BOOST_AUTO_TEST_CASE(the_launchers_choice_replaces_device_id_and_no_other_gpu_is_opened) {
  GpuHost host;
  host.show_only("4,5,6,7");
  setenv(kChosenGpus, "6", 1);
  host.take({0, 1});
  BOOST_TEST(host.opened() == std::vector{2});
  setenv(kChosenGpus, "0", 1);
  expect_error([&] { host.take({}); }, {"physical GPU 0", "visible 0 (physical 4)"});
  BOOST_TEST(host.opened() == std::vector{2});
}

BOOST_AUTO_TEST_CASE(a_rank_that_was_given_a_gpu_does_not_settle_for_the_cpu) {
  GpuHost host;
  host.show_only("");
  setenv(kChosenGpus, kAnyGpu, 1);
  BOOST_TEST(!host.take({}).device->is_gpu());
  setenv(kChosenGpus, "2", 1);
  expect_error([&] { host.take({}); }, {"the launcher asks for a GPU", "leaves no GPU visible"});
}

BOOST_AUTO_TEST_CASE(four_ids_without_mpirun_give_this_very_command) {
  GpuHost host;
  host.take({0, 1, 2, 3});
  expect_mentions(host.warnings, {"mpirun -np 4", "cuda_tests"});
}

BOOST_AUTO_TEST_CASE(failing_to_reach_a_hidden_peer_names_slurms_options) {
  GpuHost host;
  MirroredPair tasks(as_the_other_task);
  const auto fail_to_connect = [&] {
    host.control.failing_call = "ncclGetUniqueId";
    host.take({}, tasks);
  };
  host.show_only("0");
  expect_error(fail_to_connect, {"NCCL could not", "--gpu-bind=none", "allow-task-sharing"});
  host.show_only("0,1");
  BOOST_CHECK_EXCEPTION(fail_to_connect(), Error, [](const Error& error) {
    const std::string_view message = error.what();
    return message.starts_with("NCCL could not") && message.find("Slurm") == std::string::npos;
  });
}

BOOST_AUTO_TEST_CASE(a_gpu_rank_on_one_core_is_warned_and_has_one_loader) {
  GpuHost host;
  cpu_set_t before;
  cpu_set_t one{};
  sched_getaffinity(0, sizeof before, &before);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  BOOST_TEST(host.take({}).loader_threads == 1);
  sched_setaffinity(0, sizeof before, &before);
  BOOST_TEST((host.warnings.find("--bind-to none") != std::string::npos) == (online_cores() > 1));
}

BOOST_AUTO_TEST_CASE(a_variable_sets_the_loaders_threads) {
  GpuHost host;
  setenv("LOCKSTEP_LOADER_THREADS", "48", 1);
  BOOST_TEST(host.take({}).loader_threads == 48);
  setenv("LOCKSTEP_LOADER_THREADS", "many", 1);
  expect_error([&] { host.take({}); }, {"LOCKSTEP_LOADER_THREADS", "\"many\""});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
