#include "distributed/process_group.h"

#include <unistd.h>

#include <array>

namespace lockstep::inline distributed {
namespace {

class SingleRankGroup final : public ProcessGroup {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void broadcast(std::span<std::byte> /*bytes*/) override {}

  std::vector<std::string> all_gather(std::string_view bytes) override {
    return {std::string(bytes)};
  }
  bool any(bool holds, const std::function<void()>& /*meanwhile*/) override { return holds; }
  std::unique_ptr<ProcessGroup> split(int /*group*/) override { return make_single_rank_group(); }
  std::unique_ptr<Collectives> collectives(Device& /*device*/) override { return nullptr; }
};

}  // namespace

std::unique_ptr<ProcessGroup> make_single_rank_group() {
  return std::make_unique<SingleRankGroup>();
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace lockstep::inline distributed
