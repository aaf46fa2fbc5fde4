// launcher: starts a program's ranks on the chosen hosts and GPUs, and looks after them.
#include <gflags/gflags.h>

#include <algorithm>
#include <cstdio>

#include "command_line.h"
#include "core/error.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "launcher/launch.h"
#include "launcher/supervisor.h"

DEFINE_string(hostfile, "", "the hosts, with a line NAME slots=N for each");
DEFINE_string(include, "", "the hosts and physical GPUs to use, such as localhost:2,3 or a@b:0,1");
DEFINE_string(exclude, "", "the hosts and physical GPUs to leave out, such as a@b:0");
DEFINE_int32(np, 0, "the number of ranks; by default one for each GPU, slot or Slurm task");
DEFINE_int32(free, 0, "pick this many idle GPUs among those that are included and visible");
DEFINE_int32(max_restarts, 0, "how often to rerun a job that fails; give the trainer --resume");
DEFINE_int32(cores, -1, "the cores to bind each rank to, or 0 for none; by default a share");
DEFINE_string(env, "", "more variables to forward to other hosts, such as A,B");
DEFINE_string(starter, "", "srun, mpirun, or the path of either");
DEFINE_string(starter_flags, "",
              "more flags for --starter, such as '--mca btl_tcp_if_include eth0'");
DEFINE_string(error_file, "", "a file that gets the message of the fault that ends the job");
DEFINE_string(claim, "", "what the launcher runs on other hosts, to hold --free of these UUIDs");
DEFINE_bool(dry_run, false, "print the command and the ranks' devices, and contact no host");

namespace lockstep::launcher {
namespace {

constexpr const char* kLauncherUsage = R"(usage: launcher FLAGS -- COMMAND...

  launcher --include localhost:2,3 -- ./bin/trainer --solver solver.prototxt
  nohup launcher --free 4 --max_restarts 3 -- ./bin/trainer --solver solver.prototxt --resume &

`kill` or Ctrl-C snapshots and stops the job, and the status is then 75.)";

// Unlike fmt::print, this does not throw once the terminal is gone.
void print_status(const std::string& line) {
  std::fputs(("launcher: " + line + "\n").c_str(), stderr);
}

void check_flags() {
  for (const std::string& name : given_flags(FlagOwner::Log))
    fail("--{} is no flag of the launcher. Put it after --, with the command's flags.", name);
  const auto at_least = [](const char* name, int value, int least) {
    if (flag_is_given(name) && value < least) fail("--{} must be at least {}.", name, least);
  };
  at_least("np", FLAGS_np, 1);
  at_least("free", FLAGS_free, 1);
  at_least("max_restarts", FLAGS_max_restarts, 0);
  at_least("cores", FLAGS_cores, 0);
  // An unset shell variable must not come to mean every GPU.
  for (const char* name : {"hostfile", "include"}) {
    const auto flag = gflags::GetCommandLineFlagInfoOrDie(name);
    if (!flag.is_default && split_at_spaces(flag.current_value).empty())
      fail("--{} is empty. Give it a value, or leave it out.", name);
  }
}

LaunchOptions options_from_flags(const Args& command) {
  check_flags();
  SlotRequest request{.include = FLAGS_include,
                      .exclude = FLAGS_exclude,
                      .ranks = FLAGS_np,
                      .idle_gpus = FLAGS_free};
  if (!FLAGS_hostfile.empty()) {
    request.hostfile = parse_hostfile(read_text_file(FLAGS_hostfile, "hostfile"), FLAGS_hostfile);
  }
  return {.request = request,
          .command = command,
          .mpi_launcher = FLAGS_starter,
          .mpi_launcher_flags = split_at_spaces(FLAGS_starter_flags),
          .build_mpiexec = LOCKSTEP_MPIEXEC,
          .cores_per_rank = FLAGS_cores,
          .extra_variables = split_at(FLAGS_env, ','),
          .may_contact_hosts = !FLAGS_dry_run,
          .wants_fault_message = !FLAGS_error_file.empty()};
}

JobResult launch_job(const Args& command) {
  const Launch launch = prepare_launch(options_from_flags(command));
  for (const std::string& warning : launch.rank_map.warnings) print_status("warning: " + warning);
  const bool resumes = has_switch(command, "resume") || std::ranges::count(command, "finetune") > 0;
  if (FLAGS_max_restarts > 0 && !resumes) {
    print_status(
        "warning: the command lacks --resume, so a restart would begin again at iteration 0.");
  }
  std::string plan = command_line_of(launch.mpi_command);
  for (const std::string& line : rank_map_table(launch.rank_map)) plan += "\n" + line;
  if (FLAGS_dry_run) {
    fmt::print("{}\n", plan);
    return {};
  }
  print_status(plan);
  return supervise(launch, FLAGS_max_restarts, print_status);
}

void write_error_file(const std::string& message) {
  if (!FLAGS_error_file.empty() && !FLAGS_dry_run) write_file(FLAGS_error_file, message);
}

int run_launcher(std::span<char*> arguments) {
  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  const bool has_dashes = dashes != arguments.end();
  const Args command(dashes + (has_dashes ? 1 : 0), arguments.end());
  constexpr const char* kSyntax = "Write the launcher's flags, then --, then the command.";
  Args positional;
  try {
    positional = parse_flags({arguments.begin(), dashes});
  } catch (const Error& error) {
    fail("{}{}{}", error.what(), has_dashes ? "" : " ", has_dashes ? "" : kSyntax);
  }
  if (flag_is_given("help") || flag_is_given("version")) {
    flag_is_given("help") ? print_usage(kLauncherUsage) : print_version();
    return 0;
  }
  if (!positional.empty()) fail("{} belongs to no flag. {}", in_quotes(positional[0]), kSyntax);
  if (flag_is_given("claim")) {
    hold_claims(split_at(FLAGS_claim, ','), FLAGS_free);
    return 0;
  }
  if (command.empty()) fail("there is no command. {}", kSyntax);

  write_error_file("");
  try {
    const JobResult result = launch_job(command);
    if (!result.fault.empty()) write_error_file(result.fault);
    return result.status;
  } catch (const Error& error) {
    write_error_file(error.what());
    throw;
  }
}

}  // namespace
}  // namespace lockstep::launcher

int main(int argc, char** argv) {
  try {
    return lockstep::launcher::run_launcher({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
