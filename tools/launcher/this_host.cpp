#include "launcher/this_host.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>

#include "core/handle.h"
#include "distributed/process_group.h"

namespace lockstep::launcher {
namespace {

std::string address_text(const sockaddr* address) {
  return inet_ntoa(reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
}

Args own_addresses() {
  Args addresses;
  Handle<ifaddrs*, freeifaddrs> list;
  getifaddrs(OutPointer(list));
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET)
      addresses.push_back(address_text(entry->ifa_addr));
  }
  return addresses;
}

// Returns an empty string if the name does not resolve.
std::string address_of(const std::string& name) {
  const addrinfo hints{.ai_family = AF_INET};
  Handle<addrinfo*, freeaddrinfo> found;
  const int status = getaddrinfo(name.c_str(), nullptr, &hints, OutPointer(found));
  return status == 0 ? address_text(found->ai_addr) : "";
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
    if (is_ours(without_domain(host.name)) || (may_resolve && is_ours(address_of(host.name))))
      names.push_back(host.name);
  }
  return names;
}

}  // namespace lockstep::launcher
