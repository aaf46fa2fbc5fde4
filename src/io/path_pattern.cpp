#include "io/path_pattern.h"

#include <glob.h>

#include <set>

#include "core/error.h"
#include "core/handle.h"
#include "core/text.h"
#include "io/file.h"

namespace lockstep::inline io {
namespace {

std::vector<std::string> alternatives(const std::string& braced) {
  const std::size_t dots = braced.find("..");
  if (dots == std::string::npos) return comma_list(braced);
  const auto first = to_integer(braced.substr(0, dots));
  const auto last = to_integer(braced.substr(dots + 2));
  constexpr int kLastNumber = 9'999'999;
  if (!first || !last || *first < 0 || *first > *last || *last > kLastNumber)
    fail("{{{}}} is not a range such as {{000..127}}.", braced);
  std::vector<std::string> numbers;
  for (int i = *first; i <= *last; ++i) numbers.push_back(fmt::format("{:0{}}", i, dots));
  return numbers;
}

void append_matches(const std::string& pattern, std::vector<std::string>& paths) {
  const std::size_t open = pattern.find('{');
  const std::size_t close = pattern.find('}', open);
  if (std::error_code unknown; std::filesystem::exists(pattern, unknown))
    return paths.push_back(pattern);
  if (close != std::string::npos) {
    for (const std::string& choice : alternatives(pattern.substr(open + 1, close - open - 1)))
      append_matches(pattern.substr(0, open) + choice + pattern.substr(close + 1), paths);
    return;
  }
  glob_t matches{};
  const Handle<glob_t*, globfree> owner(&matches);
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches) != 0)
    fail("there is no archive {}. {}", pattern, path_remedy(pattern));
  const std::set<std::string> sorted(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  paths.insert(paths.end(), sorted.begin(), sorted.end());
}

}  // namespace

std::vector<std::string> expand_paths(const std::string& pattern) {
  std::vector<std::string> paths;
  append_matches(pattern, paths);
  return paths;
}

}  // namespace lockstep::inline io
