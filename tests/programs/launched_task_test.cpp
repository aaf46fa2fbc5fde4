#include "programs/command.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

// Runs one of our programs with the variables that a scheduler or a foreign mpiexec would set.
Outcome run_with(const std::string& variables, const std::string& command) {
  const std::string line =
      variables + " timeout 60 \"$LOCKSTEP_BIN\"/" + command + " </dev/null >output.txt 2>&1";
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), read_text("output.txt")};
}

constexpr const char* kShortRun = "trainer --solver solver.prototxt --set 'max_iter: 1'";
const std::string kPtyShell =
    "SLURM_PTY_PORT=40000 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_NTASKS=4 ";

}  // namespace

BOOST_AUTO_TEST_SUITE(launched_tasks)

BOOST_AUTO_TEST_CASE(tasks_that_mpi_did_not_connect_end_before_they_train) {
  const SmoothProject project;
  for (const auto& [variables, cause] : std::vector<std::pair<std::string, std::string>>{
           {"PMI_RANK=0 PMI_SIZE=4", "PMI_SIZE=4"},
           {"PMIX_RANK=1", "PMIX_RANK=1"},
           {"PMIX_RANK=0 SLURM_NTASKS=4", "SLURM_NTASKS=4"},
           {"PALS_RANKID=0 PALS_LOCAL_SIZE=2", "PALS_LOCAL_SIZE=2"},
           {kPtyShell + "PMI_RANK=0 PMI_SIZE=4 MPI_LOCALNRANKS=4", "MPI did not connect"},
           {kPtyShell + "SLURM_PROCID=1", "4 tasks without MPI"}}) {
    const Outcome outcome = run_with(variables, kShortRun);
    BOOST_TEST(outcome.status == 1, variables);
    expect_mentions(outcome.output, {"error: ", cause, "mpirun"});
    BOOST_TEST(occurrences(outcome.output, "Iteration") == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_run_that_only_inherits_such_variables_trains_alone) {
  for (const std::string& variables : std::vector<std::string>{
           kPtyShell, kPtyShell + "PMI_RANK=0 PMI_SIZE=4", kPtyShell + "PMIX_RANK=0",
           "PMI_RANK=0 PMI_SIZE=1", "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_ARRAY_TASK_ID=3"}) {
    const SmoothProject project;
    const Outcome outcome = run_with(variables, kShortRun);
    BOOST_TEST(outcome.status == 0, fmt::format("{}: {}", variables, outcome.output));
  }
}

BOOST_AUTO_TEST_CASE(the_launcher_runs_in_an_interactive_shell_but_not_in_each_task) {
  const Scratch scratch;
  const std::string job = "SLURM_JOB_NODELIST=n SLURM_STEP_NODELIST=n SLURM_TASKS_PER_NODE=4 ";
  constexpr const char* kPlan = "launcher --dry_run -- true";
  BOOST_TEST(occurrences(run_with(job + kPtyShell, kPlan).output, "Rank ") == 4);
  expect_mentions(run_with(job + "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4", kPlan).output,
                  {"each of several tasks"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
