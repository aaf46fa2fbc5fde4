#include "distributed/process_group.h"

#include <glog/logging.h>
#include <unistd.h>

#include <array>

#include "core/error.h"

namespace lockstep::inline distributed {
namespace {

// Rank 0 of a group whose other ranks, if it has any, would say the same as it does.
class LoneRank final : public ProcessGroup {
 public:
  explicit LoneRank(int size) : size_(size) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }
  std::unique_ptr<ProcessGroup> split(int /*color*/) override { return make_stand_in_group(size_); }

  void barrier() override {}
  void broadcast(std::span<std::byte> /*bytes*/) override {}
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return std::vector(size_, std::string(bytes));
  }
  bool any(bool holds, const std::function<void()>& /*meanwhile*/) override { return holds; }

  void send(int /*receiver*/, int /*tag*/, std::string_view /*bytes*/,
            const std::stop_token& /*stop*/) override {
    fail("there is no other rank to send to.");
  }
  Message receive(int /*sender*/, int /*tag*/, const std::stop_token& /*stop*/) override {
    fail("there is no other rank to receive from.");
  }

 private:
  std::unique_ptr<Transport> connect_through_host(Device& /*device*/) override { return nullptr; }

  int size_;
};

// What any collective comes to in a group of one rank.
class LocalCopy final : public Routine {
 public:
  explicit LocalCopy(Collective collective) : collective_(std::move(collective)) {}

  void enqueue(Stream& stream, void* /*workspace*/) override {
    if (collective_.source == collective_.destination) return;
    stream.copy(collective_.destination, collective_.source,
                collective_.count_of(0) * size_of(collective_.type));
  }

 private:
  Collective collective_;
};

}  // namespace

void ProcessGroup::bind(Device& device, Backend backend) {
  if (size() == 1) return;
  const Peers peers{rank(), size(), [this](std::span<std::byte> bytes) { broadcast(bytes); }};
  bind(backend == Backend::Nccl ? device.connect(peers) : connect_through_host(device));
}

std::unique_ptr<Routine> ProcessGroup::plan(const Collective& collective) {
  using Kind = Collective::Kind;
  const bool is_message = collective.kind == Kind::Send || collective.kind == Kind::Receive;
  const bool has_parts =
      collective.kind == Kind::AllGather || collective.kind == Kind::ReduceScatter;
  CHECK(0 <= collective.peer && collective.peer < size()) << collective.name;
  CHECK(!is_message || collective.peer != rank()) << collective.name;
  CHECK(collective.counts.empty() || (has_parts && std::ssize(collective.counts) == size()))
      << collective.name;
  if (is_bound()) return transport_->plan(collective);
  CHECK_EQ(size(), 1) << "the group is not bound to a device";
  return std::make_unique<LocalCopy>(collective);
}

std::unique_ptr<ProcessGroup> make_single_rank_group() { return make_stand_in_group(1); }

std::unique_ptr<ProcessGroup> make_stand_in_group(int size) {
  return std::make_unique<LoneRank>(size);
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace lockstep::inline distributed
