#include "launcher/hosts.h"

#include <arpa/inet.h>

#include <algorithm>
#include <map>
#include <regex>

#include "core/error.h"
#include "core/shell.h"

namespace lockstep::launcher {
namespace {

int slot_count(const std::string& text) {
  const std::optional<int> count = whole_number(text);
  if (!count || *count < 1 || *count > kMaxSlots) {
    fail("{} is not a number of slots from 1 to {}. Write NAME slots=N, or take the line out.",
         in_quotes(text), kMaxSlots);
  }
  return *count;
}

// The colons of an address cannot be told from the one before a host's slots or GPUs, by us or by
// mpirun. `text` may be "fd00::2", "[fd00::2]:4", "fe80::2%eth0" or "fd00::2:0,1".
void refuse_ipv6_address(std::string text) {
  if (text.starts_with('[')) text.erase(0, 1);
  text = text.substr(0, text.find_first_of("]%,"));
  for (const std::string& address : {text, text.substr(0, text.rfind(':'))}) {
    in6_addr parsed{};
    if (inet_pton(AF_INET6, address.c_str(), &parsed) != 1) continue;
    fail(
        "{} is an IPv6 address, which mpirun does not take as a host. Write the host's name, or "
        "give it one in /etc/hosts, or with Host and HostName in ~/.ssh/config.",
        in_quotes(address));
  }
}

// `slots` stays 0 for a bare name.
ClusterHost parse_host_line(const std::string& line) {
  constexpr std::size_t kLongestLine = 1000;
  if (line.size() > kLongestLine) fail("the line is too long. Write one NAME slots=N a line.");
  static const std::regex kEquals(R"(\s*=\s*)");
  const Args fields = split_at_spaces(std::regex_replace(line, kEquals, "="));
  ClusterHost host{fields[0]};
  if (host.name.find('@') != std::string::npos) {
    fail("{} has a user's name. Write the host's alone, and give it a User in ~/.ssh/config.",
         in_quotes(host.name));
  }
  refuse_ipv6_address(host.name);
  if (const Args parts = split_at(host.name, ':'); parts.size() == 2) {
    host.name = parts[0];
    host.slots = slot_count(parts[1]);
  }
  check_host_name(host.name);
  int most = 0;
  for (auto field = fields.begin() + 1; field != fields.end(); ++field) {
    const Args sides = split_at(*field, '=');
    const std::string key = sides.size() == 2 ? sides[0] : "";
    if (key == "slots" || key == "cpu" || key == "count") {
      if (host.slots != 0) fail("the slots of {} are given twice. Keep one number.", host.name);
      host.slots = slot_count(sides[1]);
    } else if (key == "max_slots" || key == "max-slots") {
      most = slot_count(sides[1]);
    } else {
      fail("{} is not slots=N. Write one NAME slots=N a line; ssh's settings go in ~/.ssh/config.",
           in_quotes(*field));
    }
  }
  if (host.slots == 0) host.slots = most;
  if (most != 0 && host.slots > most) fail("slots is more than max_slots. Lower it to {}.", most);
  return host;
}

}  // namespace

void check_host_name(std::string_view name) {
  if (is_made_of(name, "._-") && name.size() < 256 && name[0] != '-' && name[0] != '.') return;
  fail("{} is not a name. Use letters, digits, '.', '_' and '-', and start with a letter or digit.",
       in_quotes(name));
}

std::vector<ClusterHost> parse_hostfile(std::string_view text, const std::string& path) {
  struct Seen {
    std::size_t index;
    int line;
    bool bare;
  };
  std::vector<ClusterHost> hosts;
  std::map<std::string, Seen> seen;
  for (int number = 0; const std::string& whole : split_at(text, '\n')) {
    const std::string line = whole.substr(0, whole.find('#'));
    ++number;
    if (split_at_spaces(line).empty()) continue;
    at(fmt::format("{}:{}", path, number), [&] {
      const ClusterHost host = parse_host_line(line);
      const bool bare = host.slots == 0;
      const auto [entry, is_new] = seen.emplace(host.name, Seen{hosts.size(), number, bare});
      if (is_new) {
        hosts.push_back(host);
      } else if (!bare || !entry->second.bare) {
        fail("{} is on line {} too. Keep one line, with all its slots.", host.name,
             entry->second.line);
      }
      if (bare) ++hosts[entry->second.index].slots;
    });
  }
  if (hosts.empty()) fail("{} names no host. Write one NAME slots=N a line.", path);
  return hosts;
}

std::vector<SelectedGpus> parse_selection(std::string_view text) {
  std::vector<SelectedGpus> selection;
  for (const std::string& part : split_at(text, '@')) {
    refuse_ipv6_address(part);
    const Args sides = split_at(part, ':');
    if (sides.empty() || sides.size() > 2 || sides.back().empty() ||
        sides[0].find(',') != std::string::npos) {
      fail("{} is not a selection. Write it as localhost:2,3 or a@b:0,1.", in_quotes(text));
    }
    check_host_name(sides[0]);
    if (std::ranges::count(selection, sides[0], &SelectedGpus::host) != 0) {
      fail("{0} is named twice. Give its GPUs together, as in {0}:0,1.", sides[0]);
    }
    SelectedGpus& selected = selection.emplace_back(SelectedGpus{sides[0]});
    for (const std::string& field : split_at(sides.size() == 2 ? sides[1] : "", ',')) {
      const std::optional<int> number = whole_number(field);
      if (!number) fail("{} is not a GPU's number. List each, as in 0,1,2.", in_quotes(field));
      selected.gpus.insert(*number);
    }
  }
  return selection;
}

}  // namespace lockstep::launcher
