#include "distributed/embedded_job.h"

#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>

#include "distributed/fault_channel.h"
#include "distributed/mpi_handle.h"

namespace lockstep::inline distributed {
namespace {

struct Hosting {
  std::mutex mutex;
  std::optional<Job> job;
  bool has_ended = false;
  std::set<EmbeddedJob*> guests;
};

// Never destroyed, since a rank that exits with a fault must not wait for the others.
Hosting& hosting() {
  static Hosting* const only = std::make_unique<Hosting>().release();
  return *only;
}

thread_local std::optional<BlockingScope> between_calls;
thread_local int open_calls = 0;  // A program's callback may call us again.

// While one lives, the watchdog judges this thread.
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

// After any other status, mpirun ends the other ranks.
void finalize_after_success(int status, void* /*argument*/) {
  if (status == 0 && !hosting().has_ended) MPI_Finalize();
}

}  // namespace

EmbeddedJob::EmbeddedJob(std::function<void()> release) : release_(std::move(release)) {
  const std::lock_guard lock(hosting().mutex);
  if (!hosting().job && !hosting().has_ended) start_job();
  hosting().guests.insert(this);
}

EmbeddedJob::~EmbeddedJob() {
  const std::lock_guard lock(hosting().mutex);
  hosting().guests.erase(this);
}

void EmbeddedJob::start_job() {
  const bool is_programs_mpi = is_mpi_started();
  hosting().job.emplace([](const std::string& fault) {
    fmt::print(stderr, "error: {}\n", fault);
    send_fault_to_launcher(fault);
  });
  if (!is_mpi_started()) return;
  hosting().job->disown_mpi();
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
  const std::lock_guard lock(hosting().mutex);
  for (const EmbeddedJob* guest : hosting().guests) guest->release_();
  hosting().job->finish();
  hosting().job.reset();
  hosting().has_ended = true;
}

Job& EmbeddedJob::job() const {
  if (!hosting().job) fail("MPI has ended. Call MPI_Finalize after the last use of Lockstep.");
  return *hosting().job;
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
