#include "comm/communicator.h"

#include <unistd.h>

#include <array>

namespace lockstep {
namespace {

class SoloCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void broadcast(std::span<std::byte> /*bytes*/) override {}

  std::vector<std::string> all_gather(std::string_view bytes) override {
    return {std::string(bytes)};
  }
  bool any(bool holds, const std::function<void()>& /*meanwhile*/) override { return holds; }
  std::unique_ptr<Communicator> split(int /*group*/) override { return make_solo_communicator(); }
  std::unique_ptr<Collectives> collectives(Device& /*device*/) override { return nullptr; }
};

}  // namespace

std::unique_ptr<Communicator> make_solo_communicator() {
  return std::make_unique<SoloCommunicator>();
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace lockstep
