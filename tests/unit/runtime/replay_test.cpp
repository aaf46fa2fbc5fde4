// When the executor captures a pass and replays it.
#include <cstdlib>
#include <set>

#include "graph/lowering.h"
#include "runtime/program.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/forwarding_device.h"
#include "support/mirrored_pair.h"
#include "support/scoped_variable.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

using Tape = std::vector<std::function<void()>>;

// Does its work at once, but for what it captures. That keeps its arguments, as a CUDA graph does.
class TapeDevice final : public ForwardingDevice {
 public:
  using ForwardingDevice::make_event;

  bool is_gpu() const override { return true; }

  Buffer allocate(Index bytes, Memory memory) override {
    Buffer buffer = ForwardingDevice::allocate(bytes, memory);
    live.insert(buffer.get());
    return {buffer.get(), [this, buffer](std::byte* address) { live.erase(address); }};
  }

  std::unique_ptr<Stream> make_stream(Priority /*priority*/) override {
    return std::make_unique<TapeStream>(*this);
  }

  void perform(const std::function<void()>& work) const {
    tape_ != nullptr ? tape_->push_back(work) : work();
  }

  std::set<const void*> live;
  bool refuses = false;
  int captures = 0;
  int replays = 0;

 private:
  struct Playback final : Routine {
    explicit Playback(TapeDevice& owner) : device(owner) {}

    void enqueue(Stream& /*stream*/, void* /*workspace*/) override {
      ++device.replays;
      for (const auto& work : tape) work();
    }

    TapeDevice& device;
    Tape tape;
  };

  struct TapeStream final : Stream {
    explicit TapeStream(TapeDevice& owner) : device(owner) {}

    void copy(void* destination, const void* source, Index bytes) override {
      device.perform([=] {
        std::copy_n(static_cast<const char*>(source), bytes, static_cast<char*>(destination));
      });
    }
    void clear(void* destination, Index bytes) override {
      device.perform([=] { std::fill_n(static_cast<char*>(destination), bytes, 0); });
    }
    void submit(HostTask& task) override {
      device.perform([&task] { task.start(); });
    }
    void record(Event& /*event*/) override {}
    void wait(Event& /*event*/) override {}
    void synchronize() override {}

    std::unique_ptr<Routine> capture(const std::function<void()>& enqueue,
                                     bool /*has_collectives*/) override {
      ++device.captures;
      auto playback = std::make_unique<Playback>(device);
      device.tape_ = &playback->tape;
      enqueue();
      device.tape_ = nullptr;
      return device.refuses ? nullptr : std::move(playback);
    }

    TapeDevice& device;
  };

  Tape* tape_ = nullptr;
};

struct Deed final : Routine {
  Deed(TapeDevice& owner, std::function<void(void*)> action, Index workspace = 0)
      : device(owner), work(std::move(action)), bytes(workspace) {}

  Index workspace_bytes() const override { return bytes; }
  void enqueue(Stream& /*stream*/, void* workspace) override {
    device.perform([this, workspace] { work(workspace); });
  }

  TapeDevice& device;
  std::function<void(void*)> work;
  Index bytes;
};

// Another rank, which adds its count of failed captures.
struct OtherRank final : Transport {
  OtherRank(TapeDevice& owner, const float& count) : device(owner), failures(count) {}

  std::string description() const override { return ""; }
  std::unique_ptr<Routine> plan(const Collective& sum) override {
    return std::make_unique<Deed>(device, [this, sum](void* /*workspace*/) {
      *static_cast<float*>(sum.destination) = *static_cast<const float*>(sum.source) + failures;
    });
  }

  TapeDevice& device;
  const float& failures;
};

struct ReplayFixture {
  // Writes its letter and the pass's position to the log, or "!" if its workspace is gone.
  struct LetterOp final : Op {
    LetterOp(ReplayFixture& owner, char name, Index workspace, bool collective)
        : test(owner), letter(name), bytes(workspace), is_sum(collective) {}

    bool is_collective() const override { return is_sum; }
    void lower(Lowering& node) const override {
      const auto write = [&own = test, name = letter](void* workspace) {
        own.log += own.device.live.contains(workspace) ? name : '!';
        own.log += std::to_string(own.executor.scalars()->position);
      };
      node.call(std::make_unique<Deed>(test.device, write, bytes));
    }

    ReplayFixture& test;
    char letter;
    Index bytes;
    bool is_sum;
  };

  ReplayFixture() { ranks.bind(std::make_unique<OtherRank>(device, other_failures)); }

  // "F" in a first pass, "E" in every one, and "L" in a last one.
  std::unique_ptr<Program> compile(bool has_collective = false, Index workspace = 1) {
    Graph graph;
    for (const auto& [letter, run_on] :
         {std::pair{'F', RunOn::FirstPass}, {'E', RunOn::EveryPass}, {'L', RunOn::LastPass}}) {
      graph.nodes.push_back(
          {.op = std::make_shared<LetterOp>(*this, letter, workspace, has_collective),
           .run_on = run_on,
           .stream_id = letter == 'L' ? StreamId::Background : StreamId::Compute});
    }
    return std::make_unique<Program>(graph, MemoryPlan{}, executor, executor.target(), nullptr);
  }

  std::string run(const Program& program, int passes, MicroStep pass = {}) {
    for (; pass.scalars.position < passes; ++pass.scalars.position) executor.run(program, pass);
    return std::exchange(log, "");
  }

  TapeDevice device;
  MirroredPair ranks;
  float other_failures = 0;
  Executor executor{device, ranks, Precision::Fp32};
  std::string log;
};

constexpr const char* kFourPasses = "F0E0L0F1E1L1F2E2L2F3E3L3";
constexpr MicroStep kAlike{.is_alike_on_all_ranks = true};

}  // namespace

BOOST_AUTO_TEST_SUITE(replay)

BOOST_FIXTURE_TEST_CASE(the_third_pass_is_captured_and_each_sees_its_own_scalars, ReplayFixture) {
  run(*compile(), 2);
  BOOST_TEST(device.captures == 0);
  BOOST_TEST(run(*compile(), 4) == kFourPasses);
  BOOST_TEST(device.captures == 1);
  BOOST_TEST(device.replays == 2);
}

BOOST_FIXTURE_TEST_CASE(first_middle_and_last_passes_have_a_replay_each, ReplayFixture) {
  const auto program = compile();
  for (int iteration = 0; iteration < 4; ++iteration) {
    BOOST_TEST(run(*program, 1, {.last = false}) == "F0E0");
    BOOST_TEST(run(*program, 1, {.first = false, .last = false}) == "E0");
    BOOST_TEST(run(*program, 1, {.first = false}) == "E0L0");
  }
  BOOST_TEST(device.captures == 3);
  BOOST_TEST(device.replays == 6);
}

BOOST_FIXTURE_TEST_CASE(a_pass_with_a_timeline_is_enqueued_step_by_step, ReplayFixture) {
  const auto program = compile();
  run(*program, 4);
  Timeline timeline(device, true);
  BOOST_TEST(run(*program, 1, {.timeline = &timeline}) == "F0E0L0");
  BOOST_TEST(device.replays == 2);
  BOOST_TEST(timeline.take().size() >= 3U);
}

BOOST_FIXTURE_TEST_CASE(a_capture_that_fails_is_not_tried_again, ReplayFixture) {
  device.refuses = true;
  BOOST_TEST(run(*compile(), 4) == kFourPasses);
  BOOST_TEST(device.captures == 1);
}

BOOST_FIXTURE_TEST_CASE(a_replay_ends_when_its_workspaces_move, ReplayFixture) {
  const auto program = compile();
  run(*program, 4);
  compile(false, 1);
  run(*program, 4);
  BOOST_TEST(device.captures == 1);
  const std::size_t allocations = device.live.size();
  compile(false, 1 << 20);
  BOOST_TEST(device.live.size() == allocations);
  BOOST_TEST(run(*program, 4) == kFourPasses);
  BOOST_TEST(device.captures == 2);
}

BOOST_FIXTURE_TEST_CASE(a_replay_with_collectives_keeps_its_workspaces_instead, ReplayFixture) {
  const auto program = compile(true);
  run(*program, 4, kAlike);
  compile(false, 1 << 20);
  BOOST_TEST(run(*program, 4, kAlike) == kFourPasses);
  BOOST_TEST(device.captures == 1);
  BOOST_TEST(device.replays == 6);
}

BOOST_FIXTURE_TEST_CASE(collectives_are_replayed_by_all_ranks_or_none, ReplayFixture) {
  BOOST_TEST(run(*compile(true), 4) == kFourPasses);
  BOOST_TEST(device.captures == 0);
  other_failures = 1;
  BOOST_TEST(run(*compile(true), 4, kAlike) == kFourPasses);
  BOOST_TEST(device.captures == 1);
  BOOST_TEST(device.replays == 0);
}

BOOST_AUTO_TEST_CASE(a_replayed_training_equals_a_plain_one) {
  const SmoothProject project;
  const SolverConfig config =
      project.config("iter_size: 2 test_interval: 6 test_iter: 4 lr_policy: 'exp' gamma: 0.9");
  const Context context{solo(), std::make_unique<TapeDevice>()};
  auto& device = static_cast<TapeDevice&>(*context.device);
  const Run replayed = train(config, context);
  BOOST_TEST(device.replays >= 2 * (20 - 4));
  device.refuses = true;
  BOOST_TEST(distance(replayed, train(config, context)) == 0);
}

BOOST_AUTO_TEST_CASE(cuda_graphs_change_no_bit, *boost::unit_test::precondition(has_gpu)) {
  const SmoothProject project;
  const SolverConfig config =
      project.config("deterministic: true iter_size: 2 test_interval: 6 test_iter: 4");
  const Context context = make_context("gpu");
  BOOST_TEST(!!context.device->make_stream(Priority::Normal)->capture([] {}, false));
  const Run replayed = train(config, context);
  const ScopedVariable graphs("LOCKSTEP_CUDA_GRAPHS", "0");
  const Run plain = train(config, context);
  BOOST_TEST(distance(replayed, plain) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
