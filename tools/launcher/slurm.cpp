#include "launcher/slurm.h"

#include "core/error.h"
#include "launcher/hosts.h"

namespace lockstep::launcher {
namespace {

constexpr Index kMaxNodes = 1 << 16;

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

}  // namespace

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
  constexpr const char* kList = "SLURM_JOB_NODELIST";
  if (!variables.contains(kList)) return std::nullopt;
  const Args names = at(kList, [&] { return expand_node_list(variables.at(kList)); });
  const auto counts = [&](const char* name, bool applies) {
    if (!applies || !variables.contains(name)) return std::vector<int>(names.size());
    return at(name, [&] { return expand_counts(variables.at(name), names.size()); });
  };
  const auto number = [&](const char* name) {  // Parses "4" or "a100:4".
    const std::string text = variables.contains(name) ? variables.at(name) : "";
    return std::min(whole_number(text.substr(text.rfind(':') + 1)).value_or(0), kMaxSlots);
  };
  // Slurm sets SLURM_TASKS_PER_NODE even for a job that asked for no tasks.
  const auto tasks =
      counts("SLURM_TASKS_PER_NODE", number("SLURM_NTASKS") + number("SLURM_NTASKS_PER_NODE") > 0);
  const auto cpus = counts("SLURM_JOB_CPUS_PER_NODE", true);
  Allocation allocation{.gpus_per_node = number("SLURM_GPUS_ON_NODE"),
                        .cpus_per_task = number("SLURM_CPUS_PER_TASK")};
  if (allocation.gpus_per_node == 0) allocation.gpus_per_node = number("SLURM_GPUS_PER_NODE");
  for (std::size_t i = 0; i < names.size(); ++i)
    allocation.nodes.push_back({names[i], tasks[i], cpus[i]});
  return allocation;
}

}  // namespace lockstep::launcher
