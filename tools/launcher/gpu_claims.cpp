#include "launcher/gpu_claims.h"

#include <fmt/ranges.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>
#include <cstring>
#include <thread>

#include "core/error.h"

namespace lockstep::launcher {
namespace {

constexpr std::string_view kClaimed = "claimed=";

Descriptor make_socket() {
  Descriptor made(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (made.get() < 0) fail("cannot make a socket: {}. See `ulimit -n`.", std::strerror(errno));
  return made;
}

// Calls bind or connect with the abstract name "lockstep/NAME", and returns whether that worked.
bool with_name(decltype(&connect) call, const Descriptor& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length =
      ("lockstep/" + name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
}

// Launchers take turns, or two could each claim a part of what they need, and both give up. A
// launcher that is suspended in its turn delays the others by a second.
Descriptor wait_for_turn() {
  Descriptor turn = make_socket();
  for (int tries = 0; tries < 200 && !with_name(bind, turn, "turn"); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return turn;
}

}  // namespace

Args GpuClaims::claim(const Args& uuids, int count) {
  const Descriptor turn = wait_for_turn();
  Args claimed;
  for (const std::string& uuid : uuids) {
    if (std::ssize(claimed) == count) break;
    Descriptor socket = make_socket();
    if (!with_name(bind, socket, uuid)) continue;
    sockets_.push_back(std::move(socket));
    claimed.push_back(uuid);
  }
  return claimed;
}

Args GpuClaims::claim_through(const ChildCommand& holder, std::chrono::seconds timeout) {
  return split_at(holders_.emplace_back(holder).line_after(kClaimed, timeout), ',');
}

Args unclaimed_gpus(const Args& uuids, int count) {
  Args unclaimed;
  for (const std::string& uuid : uuids) {
    if (std::ssize(unclaimed) < count && !with_name(connect, make_socket(), uuid))
      unclaimed.push_back(uuid);
  }
  return unclaimed;
}

void hold_claims(const Args& uuids, int count) {
  GpuClaims claims;
  fmt::print("{}{}\n", kClaimed, fmt::join(claims.claim(uuids, count), ","));
  std::fflush(stdout);
  while (std::getchar() != EOF) continue;
}

}  // namespace lockstep::launcher
