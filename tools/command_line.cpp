#include "command_line.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <cerrno>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

// Whether this program defines the flag, as opposed to glog or gflags.
bool is_own_flag(const gflags::CommandLineFlagInfo& flag) {
  return flag.filename.find("tools/") != std::string::npos;
}

// Flags such as --helpfull and --undefok work only with gflags' own parser, which is not used.
bool is_inert_flag(const gflags::CommandLineFlagInfo& flag) {
  const std::string& name = flag.name;
  return (name.starts_with("help") && name != "help") || name.starts_with("tab_completion") ||
         name == "undefok";
}

std::vector<gflags::CommandLineFlagInfo> own_flags() {
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::erase_if(flags, std::not_fn(is_own_flag));
  return flags;
}

constexpr std::string_view kInstalledPrefix = "lockstep-";

bool is_installed() {
  return std::string_view(program_invocation_short_name).starts_with(kInstalledPrefix);
}

void replace_all(std::string& text, const std::string& part, const std::string& with) {
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + with.size()))
    text.replace(at, part.size(), with);
}

std::string usage_as_invoked(std::string usage) {
  if (!is_installed()) return usage;
  const std::string name = program_invocation_short_name;
  const std::string plain = name.substr(kInstalledPrefix.size());
  for (const char* before : {"usage: ", "] ", "  ", "nohup "})
    replace_all(usage, before + plain + " ", before + name + " ");
  replace_all(usage, "./bin/", std::string(kInstalledPrefix));
  return usage;
}

FlagHelp help_for(const gflags::CommandLineFlagInfo& flag) {
  const std::string& value = flag.default_value;
  // Such defaults stand for "not given".
  const bool is_blank = value.empty() || value == "false" || value == "0" || value == "-1";
  return {flag.name, flag.description + (is_blank ? "" : fmt::format(" (default: {})", value))};
}

}  // namespace

// gflags' own parser would print its complaint on every rank, and exit behind MPI's back.
std::vector<std::string> parse_flags(std::span<char*> words) {
  std::vector<std::string> arguments;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string text = *word;
    const std::size_t start = text.find_first_not_of('-');
    if (start == 0 || start > 2) {
      arguments.push_back(text);
      continue;
    }
    const std::size_t equals = text.find('=');
    const std::string name = text == "-h" ? "help" : text.substr(start, equals - start);
    gflags::CommandLineFlagInfo flag;
    if (!gflags::GetCommandLineFlagInfo(name.c_str(), &flag) || is_inert_flag(flag)) {
      std::vector<std::string> known;
      for (const auto& other : own_flags()) known.push_back("--" + other.name);
      fail("there is no flag --{}.{} --help lists them.", name, suggestion("--" + name, known));
    }
    std::string value = equals != std::string::npos ? text.substr(equals + 1) : "true";
    if (equals == std::string::npos && flag.type != "bool") {
      if (++word == words.end()) fail("--{} needs a value.", name);
      value = *word;
    }
    if (!flag.is_default && flag.current_value != value && flag.type == "string" &&
        is_own_flag(flag)) {
      fail("--{} is given twice. Put both values into one.", name);
    }
    if (gflags::SetCommandLineOption(name.c_str(), value.c_str()).empty()) {
      fail("--{} takes a value of type {}, not \"{}\".", name, flag.type, value);
    }
  }
  return arguments;
}

bool flag_is_given(const char* name) {
  return !gflags::GetCommandLineFlagInfoOrDie(name).is_default;
}

std::vector<std::string> given_flags(FlagOwner owner) {
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::vector<std::string> names;
  for (const gflags::CommandLineFlagInfo& flag : flags) {
    const bool is_glogs = !is_own_flag(flag) && flag.filename.find("gflags") == std::string::npos;
    if (!flag.is_default && (owner == FlagOwner::Log ? is_glogs : is_own_flag(flag)))
      names.push_back(flag.name);
  }
  return names;
}

DeviceRequest device_from_flags(bool cpu, const std::string& gpu, DeviceRequest otherwise) {
  if (cpu && !gpu.empty()) fail("give --cpu or --gpu, not both.");
  if (cpu) return {.mode = DeviceRequest::Mode::Cpu};
  if (gpu.empty()) return otherwise;
  DeviceRequest request{.mode = DeviceRequest::Mode::Gpu, .origin = "--gpu", .all = gpu == "all"};
  if (request.all) return request;
  for (const std::string& text : comma_list(gpu)) {
    const std::optional<int> id = to_integer(text);
    if (!id) fail("--gpu takes numbers such as 0,1, or all, but is \"{}\".", gpu);
    request.ids.push_back(*id);
  }
  return request;
}

void print_usage(const char* usage, const std::vector<FlagHelp>& more) {
  std::vector<FlagHelp> flags;
  for (const auto& flag : own_flags()) flags.push_back(help_for(flag));
  flags.insert(flags.end(), more.begin(), more.end());
  flags.push_back({"version", "print the version"});
  flags.push_back({"help", "print this"});
  std::size_t width = 0;
  for (const FlagHelp& flag : flags) width = std::max(width, flag.name.size());
  fmt::print("{}\n\n", usage_as_invoked(usage));
  for (const auto& [name, text] : flags) fmt::print("  --{:<{}}  {}\n", name, width, text);
}

std::string with_own_names(std::string message) {
  if (is_installed()) replace_all(message, "`trainer ", "`lockstep-trainer ");
  return message;
}

std::string version_text() { return "Lockstep " LOCKSTEP_VERSION; }

void print_version() { fmt::print("{}\n", version_text()); }

}  // namespace lockstep
