#include "launcher/slurm.h"

#include <algorithm>

#include "core/error.h"
#include "launcher/hosts.h"

namespace lockstep::launcher {
namespace {

constexpr Index kMaxNodes = 1 << 16;
constexpr const char* kInteractiveStep = "4294967290";  // The shell of salloc. It holds no CPUs.

void check_node_count(Index count) {
  if (count > kMaxNodes) fail("it has more than {} nodes. Correct its ranges.", kMaxNodes);
}

// Expands ranges such as "08-10,12". The first number of a range sets the width.
Args expand_ranges(std::string_view ranges) {
  Args numbers;
  for (const std::string& range : split_at(ranges, ',')) {
    const Args ends = split_at(range, '-');
    const auto first = ends.empty() ? std::nullopt : whole_number(ends.front());
    const auto last = ends.empty() ? std::nullopt : whole_number(ends.back());
    if (!first || !last || *first > *last || ends.size() > 2) {
      fail("{} is not a range such as 08-10.", in_quotes(range));
    }
    check_node_count(std::ssize(numbers) + *last - *first + 1);
    for (Index i = *first; i <= *last; ++i)
      numbers.push_back(fmt::format("{:0{}}", i, ends[0].size()));
  }
  return numbers;
}

// Expands "2(x3),1" into 2, 2, 2, 1.
std::vector<int> expand_counts(std::string_view text, std::size_t nodes) {
  std::vector<int> counts;
  for (const std::string& part : split_at(text, ',')) {
    const std::size_t open = part.ends_with(')') ? part.find("(x") : std::string::npos;
    const auto count = whole_number(part.substr(0, open));
    const auto repeats =
        open == std::string::npos ? 1 : whole_number(part.substr(open + 2, part.size() - open - 3));
    if (!count || !repeats || *count < 1 || *count > kMaxSlots) {
      fail("{} is not a count such as 4 or 4(x2).", in_quotes(part));
    }
    check_node_count(std::ssize(counts) + *repeats);
    counts.insert(counts.end(), *repeats, *count);
  }
  if (counts.size() != nodes) {
    fail("{} does not fit {}. Leave Slurm's variables as it set them.", in_quotes(text),
         counted(static_cast<Index>(nodes), "node"));
  }
  return counts;
}

class SlurmVariables {
 public:
  explicit SlurmVariables(const Environment& variables) : variables_(variables) {}

  bool has(const char* name) const { return variables_.contains(name); }
  std::string text(const char* name) const { return has(name) ? variables_.at(name) : ""; }

  // Parses "4" or "a100:4,v100:2". Returns 0 for a variable that is not set.
  int number(const char* name) const {
    int sum = 0;
    for (const std::string& part : split_at(text(name), ',')) {
      const int count = whole_number(part.substr(part.rfind(':') + 1)).value_or(0);
      sum = std::min(sum + std::min(count, kMaxSlots), kMaxSlots);
    }
    return sum;
  }

  Args nodes(const char* name) const {
    return at(name, [&] { return expand_node_list(text(name)); });
  }

  // Returns zeros for a variable that is not set.
  std::vector<int> counts(const char* name, std::size_t nodes) const {
    if (!has(name)) return std::vector<int>(nodes);
    return at(name, [&] { return expand_counts(text(name), nodes); });
  }

 private:
  const Environment& variables_;
};

void refuse_heterogeneous_job(const SlurmVariables& slurm) {
  const int components = std::max(slurm.number("SLURM_HET_SIZE"), slurm.number("SLURM_PACK_SIZE"));
  if (components <= 1) return;
  fail(
      "this Slurm job is heterogeneous, and the launcher would use only one of its {} components. "
      "Ask for all nodes in one component, or run the command without the launcher, under "
      "`srun --mpi=pmix --het-group=0-{}`.",
      components, components - 1);
}

// The shell of salloc is a step too, but stands for the whole job. So does the shell of any other
// `srun --preserve-env`, which keeps the job's tasks in SLURM_TASKS_PER_NODE.
bool is_confined_to_step(const SlurmVariables& slurm) {
  return slurm.has("SLURM_STEP_NODELIST") && slurm.text("SLURM_STEP_ID") != kInteractiveStep &&
         (!slurm.has("SLURM_STEP_TASKS_PER_NODE") ||
          slurm.text("SLURM_STEP_TASKS_PER_NODE") == slurm.text("SLURM_TASKS_PER_NODE"));
}

// Slurm sets SLURM_TASKS_PER_NODE even if nobody asked for tasks. A step sets SLURM_NTASKS too, so
// there one task for each node is no request.
std::vector<int> requested_tasks(const SlurmVariables& slurm, std::size_t nodes, bool in_step) {
  const int total = slurm.number("SLURM_NTASKS");
  const int per_node = slurm.number("SLURM_NTASKS_PER_NODE");
  const bool has_request = in_step ? total > static_cast<int>(nodes) : total + per_node > 0;
  return has_request ? slurm.counts("SLURM_TASKS_PER_NODE", nodes)
                     : std::vector<int>(nodes, per_node);
}

// Slurm's variables give the GPUs of this node alone. The others are taken to have as many, or to
// share the rest of the job's total as they share its CPUs.
void estimate_gpus(Allocation& allocation, const SlurmVariables& slurm) {
  std::vector<SlurmNode>& nodes = allocation.nodes;
  const int here = slurm.number("SLURM_GPUS_ON_NODE");
  const int per_task = slurm.number("SLURM_GPUS_PER_TASK");
  if (per_task > 0 && nodes[0].tasks > 0) {
    for (SlurmNode& node : nodes) node.gpus = std::min(node.tasks * per_task, kMaxSlots);
    return;
  }
  for (SlurmNode& node : nodes) node.gpus = here > 0 ? here : slurm.number("SLURM_GPUS_PER_NODE");
  if (std::ssize(nodes) < allocation.job_nodes) return;
  allocation.gpus_are_estimated = per_task == 0 && (nodes.size() > 1 || here == 0);
  if (allocation.gpu_total == 0 || slurm.has("SLURM_GPUS_PER_NODE")) return;

  const std::string own_name =
      slurm.has("SLURMD_NODENAME") ? slurm.text("SLURMD_NODENAME") : nodes[0].name;
  std::vector<SlurmNode*> others;
  std::vector<int> cpus;
  for (SlurmNode& node : nodes) {
    if (here > 0 && node.name == own_name) continue;
    others.push_back(&node);
    cpus.push_back(node.cpus);
  }
  const std::vector<int> shares = apportion(allocation.gpu_total - here, cpus);
  for (std::size_t i = 0; i < others.size(); ++i) others[i]->gpus = shares[i];
}

}  // namespace

std::vector<int> apportion(int total, const std::vector<int>& weights) {
  std::vector<int> parts(weights.size());
  const auto priority = [&](std::size_t i) {
    return std::pair(parts[i] == 0, parts[i] == 0 ? 0 : std::max(weights[i], 1) / (parts[i] + 1.0));
  };
  for (int given = 0; given < total && !parts.empty(); ++given) {
    std::size_t next = 0;
    for (std::size_t i = 1; i < parts.size(); ++i) {
      if (priority(i) > priority(next)) next = i;
    }
    ++parts[next];
  }
  return parts;
}

Args expand_node_list(std::string_view list) {
  Args names;
  Args stems{""};
  for (std::string_view rest = list;;) {
    const std::size_t stop = rest.find_first_of(",[");
    for (std::string& stem : stems) stem += rest.substr(0, stop);
    if (stop == std::string_view::npos || rest[stop] == ',') {
      for (const std::string& name : stems) check_host_name(name);
      names.insert(names.end(), stems.begin(), stems.end());
      check_node_count(std::ssize(names));
      if (stop == std::string_view::npos) return names;
      stems = {""};
      rest.remove_prefix(stop + 1);
      continue;
    }
    const std::size_t close = rest.find(']', stop);
    if (close == std::string_view::npos || close == stop + 1) {
      fail("{} is not a list such as gpu[08-10,12].", in_quotes(list));
    }
    const Args numbers = expand_ranges(rest.substr(stop + 1, close - stop - 1));
    check_node_count(std::ssize(stems) * std::ssize(numbers));
    Args longer;
    for (const std::string& stem : stems) {
      for (const std::string& number : numbers) longer.push_back(stem + number);
    }
    stems = std::move(longer);
    rest.remove_prefix(close + 1);
  }
}

std::optional<Allocation> slurm_allocation(const Environment& variables) {
  const SlurmVariables slurm(variables);
  refuse_heterogeneous_job(slurm);
  if (!slurm.has("SLURM_JOB_NODELIST")) return std::nullopt;
  const Args job_names = slurm.nodes("SLURM_JOB_NODELIST");
  const std::vector<int> job_cpus = slurm.counts("SLURM_JOB_CPUS_PER_NODE", job_names.size());
  std::map<std::string, int> cpus;
  for (std::size_t i = 0; i < job_names.size(); ++i) cpus[job_names[i]] = job_cpus[i];

  const bool in_step = is_confined_to_step(slurm);
  const Args names = in_step ? slurm.nodes("SLURM_STEP_NODELIST") : job_names;
  const std::vector<int> tasks = requested_tasks(slurm, names.size(), in_step);
  Allocation allocation{.cpus_per_task = slurm.number("SLURM_CPUS_PER_TASK"),
                        .job_nodes = static_cast<int>(job_names.size()),
                        .gpu_total = slurm.number("SLURM_GPUS"),
                        .must_overlap = slurm.has("SLURM_STEP_ID") &&
                                        slurm.text("SLURM_STEP_ID") != kInteractiveStep};
  for (std::size_t i = 0; i < names.size(); ++i)
    allocation.nodes.push_back({names[i], tasks[i], cpus[names[i]]});
  estimate_gpus(allocation, slurm);

  const int step_cpus = slurm.number("SLURM_CPUS_ON_NODE");
  allocation.is_partial_step = in_step && slurm.number("SLURM_STEP_NUM_TASKS") == 1 &&
                               (job_names.size() > 1 || (step_cpus > 0 && step_cpus < job_cpus[0]));
  return allocation;
}

const char* const kGpuCountScript = "echo gpus $SLURMD_NODENAME $SLURM_GPUS_ON_NODE";

void set_gpu_counts(Allocation& allocation, std::string_view output, const Environment& variables) {
  const SlurmVariables slurm(variables);
  for (const std::string& line : split_at(output, '\n')) {
    const Args words = split_at_spaces(line);
    if (words.size() != 3 || words[0] != "gpus") continue;
    const auto node = std::ranges::find(allocation.nodes, words[1], &SlurmNode::name);
    if (node == allocation.nodes.end()) continue;
    node->gpus = std::min(whole_number(words[2]).value_or(0), kMaxSlots);
    if (node->name == slurm.text("SLURMD_NODENAME"))
      allocation.withheld_gpus = std::max(slurm.number("SLURM_GPUS_ON_NODE") - node->gpus, 0);
  }
}

}  // namespace lockstep::launcher
