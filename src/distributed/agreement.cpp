#include "distributed/agreement.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "core/text.h"

namespace lockstep::inline distributed {
namespace {

std::string line_at(std::string_view text, std::size_t position) {
  constexpr std::size_t kLongest = 200;
  constexpr std::string_view kEnds("\n\0", 2);
  const std::size_t start = text.substr(0, position).find_last_of(kEnds) + 1;
  const std::string_view line =
      trimmed(text.substr(start, text.find_first_of(kEnds, position) - start));
  return line.empty() || line == "}" ? "nothing more"
                                     : fmt::format("`{}`", line.substr(0, kLongest));
}

}  // namespace

void require_agreement(ProcessGroup& world, const std::vector<ConfigEntry>& entries,
                       const char* remedy) {
  if (world.size() == 1) return;
  std::string own;
  for (const ConfigEntry& entry : entries) own += entry.text + '\0';
  const auto hashes = all_gather(world, std::hash<std::string>()(own));
  const auto odd = std::ranges::find_if(hashes, [&](auto hash) { return hash != hashes[0]; });
  if (odd == hashes.end()) return;

  const auto other = odd - hashes.begin();
  const auto hosts = world.all_gather(host_name());
  const auto texts = world.all_gather(world.is_root() || world.rank() == other ? own : "");
  const auto differs = std::ranges::mismatch(texts[0], texts[other]).in1;
  const std::size_t position = differs - texts[0].begin();
  const std::size_t differing = std::count(texts[0].begin(), differs, '\0');
  fail("{} differs between the ranks: rank 0 ({}) has {}, where rank {} ({}) has {}. {}",
       entries.empty() ? "the input" : entries[std::min(differing, entries.size() - 1)].subject,
       hosts[0], line_at(texts[0], position), other, hosts[other], line_at(texts[other], position),
       remedy);
}

}  // namespace lockstep::inline distributed
