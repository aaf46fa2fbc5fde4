#include "launcher/this_host.h"

#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>

#include "core/handle.h"
#include "distributed/process_group.h"

namespace lockstep::launcher {
namespace {

// Returns an empty string for an address that is neither IPv4 nor IPv6.
std::string address_text(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

Args own_addresses() {
  Args addresses;
  Handle<ifaddrs*, freeifaddrs> list;
  getifaddrs(OutPointer(list));
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr) addresses.push_back(address_text(entry->ifa_addr));
  }
  std::erase(addresses, "");
  return addresses;
}

Args addresses_of(const std::string& name) {
  Args addresses;
  Handle<addrinfo*, freeaddrinfo> list;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, OutPointer(list)) != 0) return {};
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next)
    addresses.push_back(address_text(entry->ai_addr));
  return addresses;
}

std::string without_domain(const std::string& name) { return name.substr(0, name.find('.')); }

}  // namespace

Args names_of_this_host(const std::vector<ClusterHost>& hosts, bool may_resolve) {
  Args names = own_addresses();
  names.insert(names.end(), {"localhost", host_name(), without_domain(host_name())});
  if (const char* node = std::getenv("SLURMD_NODENAME")) names.emplace_back(node);
  const auto is_ours = [&](const std::string& name) {
    return std::ranges::count(names, name) != 0;
  };
  for (const ClusterHost& host : hosts) {
    if (is_ours(without_domain(host.name)) ||
        (may_resolve && std::ranges::any_of(addresses_of(host.name), is_ours)))
      names.push_back(host.name);
  }
  return names;
}

}  // namespace lockstep::launcher
