#include "distributed/job.h"

#include <dlfcn.h>
#include <algorithm>
#include <cstdlib>
#include <thread>

#include "core/resource_limits.h"
#include "core/text.h"
#include "distributed/launched_task.h"
#include "distributed/mpi_library.h"
#include "distributed/mpi_process_group.h"
#include "distributed/watchdog.h"

namespace lockstep::inline distributed {
namespace {

// Otherwise each task would train alone, and they would overwrite one another's snapshots.
[[noreturn]] void refuse_unconnected(const LaunchedTask& task) {
  if (task.pmi == Pmi::None) {
    fail("srun started {} tasks without MPI. Use `srun --mpi=pmix`, or mpirun.", task.tasks);
  }
  fail(
      "this is one of several tasks ({}), but MPI did not connect them, so each would run alone. "
      "Start them with the launcher, with the mpirun of {}, or with an `srun --mpi` that this MPI "
      "supports.",
      task.variables, split_at(mpi_library().version, ',').at(0));
}

void abort_all_ranks(int status) {
#if OMPI_MAJOR_VERSION >= 5
  // Open MPI 5's MPI_Abort does the same after a banner, which no setting silences.
  using Abort = int (*)(int status, const char* message, void* ranks, std::size_t count);
  const auto pmix_abort = reinterpret_cast<Abort>(dlsym(RTLD_DEFAULT, "PMIx_Abort"));
  if (pmix_abort != nullptr && pmix_abort(status, nullptr, nullptr, 0) == 0) std::_Exit(status);
#endif
  MPI_Abort(MPI_COMM_WORLD, status);
}

}  // namespace

std::optional<int> launched_rank() {
  const std::optional<LaunchedTask> task = launched_task();
  return task ? std::optional(task->rank) : std::nullopt;
}

Job::Job(Printer print_fault, double timeout)
    : print_fault_(std::move(print_fault)),
      world_(make_single_rank_group()),
      watchdog_(std::make_unique<Watchdog>(launched_rank().value_or(0), timeout,
                                           std::bind_front(&Job::end, this))) {
  survive_file_size_limit();
  const std::optional<LaunchedTask> task = launched_task();
  if (!task) return;
  if (task->pmi == Pmi::None) refuse_unconnected(*task);
  // Open MPI 4 and MPICH would bury our message under their own about MPI_Abort. But Open MPI's
  // setting also hides its explanation of a PMI that it was built without.
  if (task->pmi != Pmi::Other) setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
  setenv("MPIR_CVAR_SUPPRESS_ABORT_MESSAGE", "1", 0);
  start_mpi();
  if (world_->size() == 1 && task->tasks > 1) refuse_unconnected(*task);
}

void Job::start_mpi() {
  // These are set here, since the threads that start later read the environment.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // All ranks would have to register their arenas alike, which uneven batches rule out.
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  const BlockingScope wait(WaitReason::Ranks, "the start of MPI, which needs every rank,");
  int is_started = 0;
  check_mpi(MPI_Initialized(&is_started));
  owns_mpi_ = is_started == 0;
  int threading = 0;
  check_mpi(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading)
                      : MPI_Query_thread(&threading));
  if (threading < MPI_THREAD_MULTIPLE && !owns_mpi_)
    lockstep::fail("the program has started MPI without MPI_THREAD_MULTIPLE. Ask for that level.");
  if (threading < MPI_THREAD_MULTIPLE) {
    lockstep::fail("this MPI lacks MPI_THREAD_MULTIPLE. Use Open MPI 4 or later, or MPICH.");
  }
  uses_mpi_ = true;
  if (owns_mpi_) check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  world_ = make_mpi_process_group(MPI_COMM_WORLD);
  if (world_->size() > 1) watchdog_->connect(MPI_COMM_WORLD, world_->all_gather(host_name()));
}

Job::~Job() {
  if (!uses_mpi_) return;
  const BlockingScope wait(WaitReason::Ranks, "the end of MPI");
  watchdog_->disconnect();
  world_.reset();
  uses_mpi_ = false;
  if (owns_mpi_) MPI_Finalize();
}

void Job::set_timeout(double seconds) { watchdog_->set_timeout(seconds); }

void Job::end(const std::string& message, int status) {
  ending_.lock();  // Never unlocked, so only the first message is printed.
  // The log may be stuck, and MPI may wait for a lost host.
  std::thread([status] {
    std::this_thread::sleep_for(std::chrono::seconds(4));
    std::_Exit(status);
  }).detach();
  print_fault_(message);
  if (uses_mpi_) abort_all_ranks(status);
  std::_Exit(status);
}

int Job::fail(const std::string& message) {
  world_->size() > 1 ? watchdog_->report(message) : print_fault_(message);
  return watchdog_->failure_status();
}

void Job::finish() { world_->barrier(); }

}  // namespace lockstep::inline distributed
