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
std::vector<int> expand_counts(std::string_view text) {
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

  // Returns a count for each of `nodes`, from a variable that describes those or all the job's
  // nodes. Returns zeros for a variable that is not set.
  std::vector<int> counts(const char* name, const Args& nodes, const Args& job_nodes) const {
    if (!has(name)) return std::vector<int>(nodes.size());
    return at(name, [&] {
      std::vector<int> listed = expand_counts(text(name));
      if (listed.size() == nodes.size()) return listed;
      if (listed.size() != job_nodes.size()) {
        fail("{} does not fit {}. Leave Slurm's variables as it set them.", in_quotes(text(name)),
             counted(std::ssize(nodes), "node"));
      }
      std::map<std::string, int> by_node;
      for (std::size_t i = 0; i < listed.size(); ++i) by_node[job_nodes[i]] = listed[i];
      std::vector<int> chosen;
      for (const std::string& node : nodes) chosen.push_back(by_node[node]);
      return chosen;
    });
  }

 private:
  const Environment& variables_;
};

// Slurm sets SLURM_TASKS_PER_NODE even if nobody asked for tasks. A step sets SLURM_NTASKS too, so
// there one task for each node is no request.
std::vector<int> requested_tasks(const SlurmVariables& slurm, const Args& nodes,
                                 const Args& job_nodes, bool in_step) {
  const int total = slurm.number("SLURM_NTASKS");
  const int per_node = slurm.number("SLURM_NTASKS_PER_NODE");
  const bool has_request = in_step ? total > std::ssize(nodes) : total + per_node > 0;
  return has_request ? slurm.counts("SLURM_TASKS_PER_NODE", nodes, job_nodes)
                     : std::vector<int>(nodes.size(), per_node);
}

// Whether a step has all that its job has on this node. Only a batch job lists its own GPUs.
bool has_whole_node(const SlurmVariables& slurm, int job_cpus) {
  const int cpus = slurm.number("SLURM_CPUS_ON_NODE");
  return (cpus == 0 || cpus >= job_cpus) &&
         slurm.number("SLURM_GPUS_ON_NODE") ==
             std::ssize(split_at(slurm.text("SLURM_JOB_GPUS"), ','));
}

// --ntasks-per-gpu asks for a total without naming it. A step has the ratio under another name.
int requested_gpu_total(const SlurmVariables& slurm) {
  const int tasks_per_gpu =
      std::max(slurm.number("SLURM_NTASKS_PER_GPU"), slurm.number("SLURM_NTASKS_PER_TRES"));
  if (slurm.has("SLURM_GPUS") || tasks_per_gpu == 0) return slurm.number("SLURM_GPUS");
  return slurm.number("SLURM_NTASKS") / tasks_per_gpu;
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
  if (nodes.size() < allocation.job_nodes.size()) return;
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

void refuse_heterogeneous_job(const Environment& variables) {
  const SlurmVariables slurm(variables);
  int components = std::max(slurm.number("SLURM_HET_SIZE"), slurm.number("SLURM_PACK_SIZE"));
  for (const auto& [name, value] : variables) {
    const std::size_t number = name.rfind('_') + 1;
    const std::string stem = name.substr(0, number);
    if (stem.starts_with("SLURM_") &&
        (stem.ends_with("_HET_GROUP_") || stem.ends_with("_PACK_GROUP_"))) {
      const int group = std::min(whole_number(name.substr(number)).value_or(0), kMaxSlots);
      components = std::max(components, group + 1);
    }
  }
  if (components <= 1) return;
  fail(
      "this Slurm job is heterogeneous, and the launcher would use only one of its {} components. "
      "Ask for all nodes in one component, or run the command without the launcher, under "
      "`srun --mpi=pmix --het-group=0-{}`.",
      components, components - 1);
}

std::optional<Allocation> slurm_allocation(const Environment& variables) {
  const SlurmVariables slurm(variables);
  if (!slurm.has("SLURM_JOB_NODELIST")) return std::nullopt;
  // The shell of salloc is a step too, but stands for the whole job.
  const bool is_salloc_shell = slurm.text("SLURM_STEP_ID") == kInteractiveStep;
  const bool in_step = slurm.has("SLURM_STEP_NODELIST") && !is_salloc_shell;
  Allocation allocation{.cpus_per_task = slurm.number("SLURM_CPUS_PER_TASK"),
                        .job_nodes = slurm.nodes("SLURM_JOB_NODELIST"),
                        .gpu_total = requested_gpu_total(slurm),
                        .must_overlap = slurm.has("SLURM_STEP_ID") && !is_salloc_shell};
  const Args& job_nodes = allocation.job_nodes;
  const Args names = in_step ? slurm.nodes("SLURM_STEP_NODELIST") : job_nodes;
  const std::vector<int> cpus = slurm.counts("SLURM_JOB_CPUS_PER_NODE", names, job_nodes);
  const std::vector<int> tasks = requested_tasks(slurm, names, job_nodes, in_step);
  for (std::size_t i = 0; i < names.size(); ++i)
    allocation.nodes.push_back({names[i], tasks[i], cpus[i]});
  estimate_gpus(allocation, slurm);
  allocation.is_partial_step = in_step && slurm.number("SLURM_STEP_NUM_TASKS") == 1 &&
                               (job_nodes.size() > 1 || !has_whole_node(slurm, cpus[0]));
  return allocation;
}

void replace_tasks_per_gpu(ChildCommand& command, const Allocation& allocation,
                           const Environment& variables) {
  for (const char* name : {"SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES"}) {
    if (!variables.contains(name)) continue;
    command.unset.emplace_back(name);
    if (allocation.gpu_total > 0 && !variables.contains("SLURM_GPUS"))
      command.variables.emplace("SLURM_GPUS", std::to_string(allocation.gpu_total));
  }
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
