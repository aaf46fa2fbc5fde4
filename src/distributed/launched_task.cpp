#include "distributed/launched_task.h"

#include <fmt/format.h>
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "core/shell.h"
#include "core/text.h"

namespace lockstep::inline distributed {
namespace {

constexpr const char* kStepTasks = "SLURM_STEP_NUM_TASKS";

struct TaskVariables {
  Pmi pmi;
  const char* rank;
  std::array<const char*, 4> sizes;  // The first that is set counts.
  const char* mark = rank;           // What tells this starter from others that set `rank`.
};

// An mpirun comes first, since its ranks also inherit the variables of the step that it runs in.
constexpr std::array<TaskVariables, 10> kTaskVariables{{
    {Pmi::Mpirun, "OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE"}},
    {Pmi::Mpirun, "MV2_COMM_WORLD_RANK", {"MV2_COMM_WORLD_SIZE"}},
    {Pmi::Mpirun, "PMI_ID", {"PMI_SIZE", "MPI_LOCALNRANKS"}},
    {Pmi::Mpirun, "PMI_RANK", {"PMI_SIZE"}, "MPI_LOCALNRANKS"},
    {Pmi::Pmix, "PMIX_RANK", {kStepTasks, "PMI_SIZE", "PALS_LOCAL_SIZE", "SLURM_NTASKS"}},
    {Pmi::Other, "PMI_RANK", {"PMI_SIZE", kStepTasks, "PALS_LOCAL_SIZE", "SLURM_NTASKS"}},
    {Pmi::Other, "PALS_RANKID", {"PMI_SIZE", kStepTasks, "PALS_LOCAL_SIZE"}},
    {Pmi::Other, "ALPS_APP_PE", {"PMI_SIZE", kStepTasks}},
    // Either variable alone shows a step. SLURM_NTASKS does not, since a batch script has it too.
    {Pmi::None, "SLURM_PROCID", {kStepTasks}},
    {Pmi::None, "SLURM_PROCID", {kStepTasks}, kStepTasks},
}};

bool is_set(const char* name) { return name != nullptr && std::getenv(name) != nullptr; }

std::optional<int> number_in(const char* name) { return whole_number(variable_or_empty(name)); }

// Slurm's plugins name the step that they serve as JOB.STEP. Their variables also reach the steps
// that are started from that one, even those with another plugin.
bool serves_another_step(Pmi pmi) {
  const std::string served = variable_or_empty(pmi == Pmi::Pmix ? "PMIX_NAMESPACE" : "PMI_JOBID");
  const std::string job =
      (pmi == Pmi::Pmix ? "slurm.pmix." : "") + variable_or_empty("SLURM_JOB_ID") + ".";
  return (pmi == Pmi::Pmix || pmi == Pmi::Other) && served.starts_with(job) &&
         served != job + variable_or_empty("SLURM_STEP_ID");
}

std::optional<LaunchedTask> announced_task() {
  for (const TaskVariables& names : kTaskVariables) {
    if (!is_set(names.mark) || serves_another_step(names.pmi)) continue;
    const int rank = number_in(names.rank).value_or(0);
    LaunchedTask task{rank, rank > 0 ? 2 : 1, names.pmi, fmt::format("{}={}", names.rank, rank)};
    if (const auto size = std::ranges::find_if(names.sizes, is_set); size != names.sizes.end()) {
      task.tasks = std::max(task.tasks, number_in(*size).value_or(0));
      task.variables += fmt::format(", {}={}", *size, variable_or_empty(*size));
    }
    return task;
  }
  return std::nullopt;
}

std::string line_of_process(const std::string& process, const char* file) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/{}", process, file)), line);
  return line;
}

struct ProcessStatus {
  std::string parent;
  bool has_terminal;
};

std::optional<ProcessStatus> status_of(const std::string& process) {
  // "ID (NAME) STATE PARENT GROUP SESSION TERMINAL ...", where NAME may hold anything.
  const std::string line = line_of_process(process, "stat");
  const std::vector<std::string> fields = split_at_spaces(line.substr(line.rfind(')') + 1));
  if (fields.size() < 5) return std::nullopt;
  return ProcessStatus{fields[1], fields[4] != "0"};
}

// Whether the process is a terminal multiplexer, or a shell with neither a script nor a command.
bool takes_typed_commands(const std::string& process) {
  const std::set<std::string> multiplexers{"tmux", "screen", "SCREEN", "zellij"};
  const std::set<std::string> shells{"sh",  "ash", "bash", "dash", "ksh", "mksh",
                                     "zsh", "csh", "tcsh", "fish", "nu"};
  const std::set<std::string> options_with_value{"--rcfile", "--init-file", "-o", "-O"};
  std::ifstream words(fmt::format("/proc/{}/cmdline", process));
  std::string word;
  std::getline(words, word, '\0');
  std::string program = std::filesystem::path(word).filename();
  if (program.starts_with('-')) program.erase(0, 1);  // The name of a login shell.
  if (!shells.contains(program)) return multiplexers.contains(program);
  while (std::getline(words, word, '\0')) {
    if (!word.starts_with('-')) return false;
    if (options_with_value.contains(word)) std::getline(words, word, '\0');
  }
  return true;
}

// `srun --pty` gives its first task a terminal. Shells in the other tasks have no input, and end,
// whereas a script or a command runs in every task.
bool is_in_interactive_shell() {
  if (!is_set("SLURM_PTY_PORT")) return false;
  const std::string task = variable_or_empty("SLURM_TASK_PID");
  if (task.empty()) return true;
  // The steps that such a shell starts inherit SLURM_PTY_PORT, but not the terminal.
  std::optional<ProcessStatus> status = status_of(task);
  const bool is_hidden = !status;  // As by a container.
  if (is_hidden) status = status_of("self");
  if (!status || !status->has_terminal) return false;
  if (is_hidden || takes_typed_commands(task)) return true;
  // The task may have started the shell, as `apptainer shell` does.
  for (std::string id = std::to_string(getpid()); id != task && (status = status_of(id));
       id = status->parent) {
    if (status->has_terminal && takes_typed_commands(id)) return true;
  }
  return false;
}

bool is_slurms_own(const LaunchedTask& task) {
  const std::string pmix_job = variable_or_empty("PMIX_NAMESPACE");
  if (task.pmi == Pmi::Pmix && !pmix_job.empty() && !pmix_job.starts_with("slurm.")) return false;
  return task.pmi != Pmi::Mpirun && task.tasks == number_in(kStepTasks);
}

}  // namespace

std::optional<LaunchedTask> launched_task() {
  std::optional<LaunchedTask> task = announced_task();
  if (!task || task->rank > 0) return task;
  if (task->pmi == Pmi::None && task->tasks == 1) return std::nullopt;
  if (!is_slurms_own(*task)) return task;
  // MPI would refuse a plugin that it lacks, and the second program that one task runs.
  if (task->tasks == 1 || is_in_interactive_shell() || is_in_batch_script()) return std::nullopt;
  return task;
}

void warn_of_unused_tasks() {
  const std::optional<LaunchedTask> task = announced_task();
  if (!task || task->tasks == 1 || launched_task() || is_in_batch_script()) return;
  LOG_FIRST_N(WARNING, 1) << "This Slurm step has " << task->tasks
                          << " tasks, but a program in its interactive shell is one rank. "
                             "To use them all, start it with the launcher.";
}

bool is_in_batch_script() {
  const char* task = std::getenv("SLURM_TASK_PID");
  const std::optional<ProcessStatus> status = task != nullptr ? status_of(task) : std::nullopt;
  // The title of a task's parent is "slurmstepd: [JOB.STEP]".
  return status && line_of_process(status->parent, "cmdline").find(".batch]") != std::string::npos;
}

}  // namespace lockstep::inline distributed
