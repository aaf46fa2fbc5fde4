#include "distributed/embedded_job.h"

#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>

#include "distributed/fault_channel.h"
#include "distributed/mpi_handle.h"

namespace lockstep::inline distributed {
namespace {

thread_local std::optional<BlockingScope> between_calls;
thread_local int open_calls = 0;  // A program's callback may call us again.

// The watchdog counts this thread as stalled only while an OpenCall lives.
class OpenCall {
 public:
  OpenCall() {
    ++open_calls;
    between_calls.reset();
  }
  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;
  ~OpenCall() {
    if (--open_calls == 0) between_calls.emplace(WaitReason::Nothing, "");
  }
};

bool is_mpi_started() {
  int started = 0;
  check_mpi(MPI_Initialized(&started));
  return started != 0;
}

}  // namespace

struct EmbeddedJob::Shared {
  std::mutex mutex;
  std::optional<Job> job;
  bool has_ended = false;
  std::set<EmbeddedJob*> handles;
};

// It is never destroyed, since a rank that exits with a fault must not wait for the others.
EmbeddedJob::Shared& EmbeddedJob::shared() {
  static Shared* const only = std::make_unique<Shared>().release();
  return *only;
}

EmbeddedJob::EmbeddedJob(std::function<void()> release) : release_(std::move(release)) {
  const std::lock_guard lock(shared().mutex);
  if (!shared().job && !shared().has_ended) start_job();
  shared().handles.insert(this);
}

EmbeddedJob::~EmbeddedJob() {
  const std::lock_guard lock(shared().mutex);
  shared().handles.erase(this);
}

void EmbeddedJob::start_job() {
  const bool is_programs_mpi = is_mpi_started();
  shared().job.emplace([](const std::string& fault) {
    fmt::print(stderr, "error: {}\n", fault);
    send_fault_to_launcher(fault);
  });
  if (!is_mpi_started()) return;
  shared().job->disown_mpi();
  // After any other status than 0, mpirun ends the other ranks.
  const auto finalize_after_success = [](int status, void* /*argument*/) {
    if (status == 0 && !shared().has_ended) MPI_Finalize();
  };
  if (!is_programs_mpi) on_exit(finalize_after_success, nullptr);

  // MPI_Finalize deletes the attributes of MPI_COMM_SELF before it does anything else.
  const auto on_delete = [](MPI_Comm, int, void*, void*) {
    end_job();
    return MPI_SUCCESS;
  };
  int key = 0;
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr));
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
}

void EmbeddedJob::end_job() {
  const std::lock_guard lock(shared().mutex);
  for (const EmbeddedJob* handle : shared().handles) handle->release_();
  shared().job->finish();
  shared().job.reset();
  shared().has_ended = true;
}

Job& EmbeddedJob::job() const {
  if (!shared().job) fail("MPI has ended. Call MPI_Finalize after the last use of Lockstep.");
  return *shared().job;
}

void EmbeddedJob::run(const std::function<void()>& work) const {
  Job& own = job();
  const OpenCall call;
  try {
    work();
  } catch (const std::exception& error) {
    if (own.world().size() > 1) own.fail(error.what());
    throw;
  }
}

}  // namespace lockstep::inline distributed
