// A process group of two ranks within one process, for tests that need no real second rank.
#pragma once

#include "core/error.h"
#include "distributed/process_group.h"

namespace lockstep::test {

// This is rank 0. Rank 1 gives to an all-gather what `mirror` makes of rank 0's bytes.
class MirroredPair final : public ProcessGroup {
 public:
  using Mirror = std::function<std::string(std::string_view)>;

  explicit MirroredPair(Mirror mirror = [](std::string_view own) { return std::string(own); })
      : mirror_(std::move(mirror)) {}

  int rank() const override { return 0; }
  int size() const override { return 2; }
  std::unique_ptr<ProcessGroup> split(int /*color*/) override {
    return std::make_unique<MirroredPair>(mirror_);
  }

  void barrier() override {}
  void broadcast(std::span<std::byte> /*bytes*/) override {}
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return {std::string(bytes), mirror_(bytes)};
  }
  bool any(bool holds, const std::function<void()>& /*meanwhile*/) override { return holds; }

  void send(int /*receiver*/, int /*tag*/, std::string_view /*bytes*/,
            const std::stop_token& /*stop*/) override {}
  Message receive(int /*sender*/, int /*tag*/, const std::stop_token& /*stop*/) override {
    fail("rank 1 sends nothing.");
  }

 private:
  std::unique_ptr<Transport> connect_through_host(Device& /*device*/) override { return nullptr; }

  Mirror mirror_;
};

}  // namespace lockstep::test
