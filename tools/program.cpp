#include "program.h"

#include <glog/logging.h>

#include "core/error.h"
#include "core/log.h"
#include "core/resource_limits.h"
#include "distributed/agreement.h"
#include "distributed/fault_channel.h"
#include "io/file.h"

namespace lockstep {
namespace {

void print_help(const char* usage) {
  print_usage(usage, {{"log_dir", "a folder that also gets the log, and a run's curves"}});
}

void start_rank_log(const char* program, const ProcessGroup& world) {
  const bool writes_files = !FLAGS_log_dir.empty() && world.is_root();
  if (writes_files) prepare_to_write(FLAGS_log_dir + "/log");
  start_log(program, writes_files ? LogOutput::StderrAndFiles : LogOutput::Stderr);
  if (!world.is_root()) log_only_errors();
}

void print_fault(const std::string& fault) {
  const std::string message = with_own_names(fault);
  fmt::print(stderr, "error: {}\n", message);
  send_fault_to_launcher(message);
  if (FLAGS_log_dir.empty() || !google::IsGoogleLoggingInitialized()) return;
  FLAGS_alsologtostderr = false;
  FLAGS_stderrthreshold = google::GLOG_FATAL;
  LOG_IF(ERROR, !FLAGS_logtostderr) << message;
}

}  // namespace

int run_program(int argc, char** argv, const char* usage, const Body& body,
                const Prelude& prelude) {
  conserve_address_space();  // Before the job starts its threads.
  std::vector<std::string> arguments;
  double timeout = Job::kDefaultTimeout;
  std::exception_ptr mistake;
  try {
    arguments = parse_flags({argv + 1, argv + argc});
    if (prelude) timeout = prelude(arguments).value_or(timeout);
  } catch (const Error&) {
    mistake = std::current_exception();  // The job will print it once, not on every rank.
  }

  std::optional<Job> job;
  std::string fault;
  try {
    ProcessGroup& world = job.emplace(print_fault, timeout).world();
    if (mistake) std::rethrow_exception(mistake);
    start_rank_log(argv[0], world);
    require_agreement(world, {{"the version of Lockstep", version_text()}},
                      "Install the same one on all hosts.");
    int status = 0;
    if (!flag_is_given("help") && !flag_is_given("version")) {
      body({*job, world, arguments, status});
    } else if (world.is_root()) {
      flag_is_given("help") ? print_help(usage) : print_version();
    }
    job->finish();
    return status;
  } catch (const std::bad_alloc&) {
    fault = "this machine is out of memory. Use a smaller batch or net.";
  } catch (const std::exception& error) {
    fault = error.what();
  }
  if (job) return job->fail(fault);
  print_fault(fault);
  return 1;
}

}  // namespace lockstep
