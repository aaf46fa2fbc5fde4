// Our streams, events, memory and graphs, on two GPUs and from several threads.
#include <cstdlib>
#include <future>

#include "device/gpu_backend.h"
#include "gpu_back_end/simulated_gpu.h"

namespace lockstep::cuda {
namespace {

using Actions = std::vector<std::function<void()>>;

struct EmptyTask final : HostTask {
  void start() override { ++runs; }
  int runs = 0;
};

// What a session holds.
struct GpuUser {
  explicit GpuUser(int id) : gpu(id) {}

  // Each is one entry point. Together they take `value` to the GPU, through a graph, and back.
  Actions life(int value) {
    constexpr Index kBytes = sizeof(int);
    return {[=, this] { sent = value; },
            [&] { stream = make_stream(gpu, Priority::Normal); },
            [&] { side = make_stream(gpu, Priority::High); },
            [&] { start = make_event(gpu, Timing::On); },
            [&] { end = make_event(gpu, Timing::On); },
            [&] { memory = allocate(gpu, kBytes, Memory::Device); },
            [&] { pinned = allocate(gpu, kBytes, Memory::Pinned); },
            [&] { graph = stream->capture([&] { copy_on_the_side(); }, false); },
            [&] { stream->clear(memory.get(), kBytes); },
            [&] { stream->copy(memory.get(), &sent, kBytes); },
            [&] { graph->enqueue(*stream, nullptr); },
            [&] { stream->record(*start); },
            [&] { side->wait(*start); },
            [&] { side->submit(task); },
            [&] { side->record(*end); },
            [&] { end->reached(); },
            [&] { end->synchronize(); },
            [&] { end->seconds_since(*start); },
            [&] { stream->synchronize(); },
            [&] { received = *elements<int>(pinned); },
            [&] { graph.reset(); },
            [&] { memory.reset(); },
            [&] { pinned.reset(); },
            [&] { start.reset(); },
            [&] { end.reset(); },
            [&] { side.reset(); },
            [&] { stream.reset(); }};
  }

  void copy_on_the_side() const {
    stream->record(*start);
    side->wait(*start);
    side->copy(pinned.get(), memory.get(), sizeof(int));
    side->record(*end);
    stream->wait(*end);
  }

  Gpu gpu;
  std::unique_ptr<Stream> stream;
  std::unique_ptr<Stream> side;
  std::unique_ptr<Event> start;
  std::unique_ptr<Event> end;
  Buffer memory;
  Buffer pinned;
  std::unique_ptr<Routine> graph;
  EmptyTask task;
  int sent = 0;
  int received = 0;
};

struct Capturing : SimulatedGpu {
  std::unique_ptr<Routine> capture_clearing(const std::function<void()>& more = [] {}) {
    const auto enqueue = [&] {
      stream->clear(number, sizeof(int));
      more();
    };
    return stream->capture(enqueue, false);
  }

  int value() { return download(number, 1)[0]; }

  void expect_no_trace_of_the_capture() {
    BOOST_TEST(value() == 7);
    stream->clear(number, sizeof(int));
    BOOST_TEST(value() == 0);
  }

  int* number = upload<int>({7});
};

// Takes the users of two GPUs through their lives in turns.
void alternate(const std::function<void(const std::function<void()>&)>& perform) {
  const int difference = usage_of(0).objects - usage_of(1).objects;
  GpuUser first(0);
  GpuUser second(1);
  const std::array lives{first.life(10), second.life(11)};
  for (std::size_t i = 0; i < lives[0].size(); ++i) {
    for (const Actions& life : lives) perform(life[i]);
    BOOST_TEST(usage_of(0).objects - usage_of(1).objects == difference);
  }
  BOOST_TEST(first.received == 10);
  BOOST_TEST(second.received == 11);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(current_device)

BOOST_FIXTURE_TEST_CASE(one_thread_alternates_between_two_gpus, Simulator) {
  alternate([](const auto& action) { action(); });
}

BOOST_FIXTURE_TEST_CASE(each_call_comes_from_a_new_thread, Simulator) {
  alternate([](const auto& action) { std::async(std::launch::async, action).get(); });
}

BOOST_FIXTURE_TEST_CASE(four_threads_use_two_gpus_at_once, Simulator) {
  std::vector<std::future<int>> results;
  for (int i = 0; i < 4; ++i) {
    results.push_back(std::async(std::launch::async, [i] {
      GpuUser user(i % 2);
      for (int round = 0; round < 20; ++round) {
        for (const auto& action : user.life(100 * i + round)) action();
      }
      return user.received;
    }));
  }
  for (int i = 0; i < 4; ++i) BOOST_TEST(results[i].get() == 100 * i + 19);
}

// The other code's work is in the default stream of its own GPU, and the copy is not.
BOOST_FIXTURE_TEST_CASE(an_input_from_another_gpu_is_complete_once_it_is_awaited, Capturing) {
  const Gpu other(0);
  const Buffer input = allocate(other, sizeof(int), Memory::Device);
  const auto copy_after = [&](const Gpu& awaited, int byte) {
    other.select();
    cudaMemsetAsync(input.get(), byte, sizeof(int), cudaStreamLegacy);
    await_default_stream(awaited);
    stream->copy(number, input.get(), sizeof(int));
    stream->synchronize();
    await_default_stream(other);
  };
  copy_after(other, 1);
  BOOST_TEST(value() == 0x01010101);
  expect_fault([&] { copy_after(gpu, 2); }, {"races with"});
}

BOOST_FIXTURE_TEST_CASE(a_lack_of_memory_is_reported_for_the_right_gpu, SimulatedGpu) {
  uninitialised<std::byte>(free_bytes() - (2 << 20));
  const Gpu other(0);
  test::expect_error([&] { allocate(gpu, 3 << 20, Memory::Device); },
                     {"GPU 1 cannot provide 3 MiB of memory: 2 MiB"});
}

BOOST_FIXTURE_TEST_CASE(captured_work_runs_only_when_it_is_replayed, Capturing) {
  const auto graph = capture_clearing();
  BOOST_TEST(value() == 7);
  graph->enqueue(*stream, nullptr);
  BOOST_TEST(value() == 0);
}

BOOST_FIXTURE_TEST_CASE(work_that_needs_the_host_is_not_captured, Capturing) {
  EmptyTask task;
  int pageable = 0;
  BOOST_TEST(!capture_clearing([&] { stream->submit(task); }));
  BOOST_TEST(!capture_clearing([&] { stream->copy(&pageable, number, sizeof pageable); }));
  BOOST_TEST(task.runs + pageable == 0);
  expect_no_trace_of_the_capture();
}

BOOST_FIXTURE_TEST_CASE(a_capture_that_fails_leaves_the_stream_usable, Capturing) {
  BOOST_TEST(!capture_clearing([] { throw Error("a library refuses"); }));
  BOOST_TEST(!capture_clearing([&] { cudaStreamQuery(select(*stream)); }));
  control.failing_call = "cudaGraphInstantiateWithFlags";
  BOOST_TEST(!capture_clearing());
  expect_no_trace_of_the_capture();
}

// The module has a lock of its own, so both threads go through its devices.
BOOST_FIXTURE_TEST_CASE(another_thread_ends_its_libraries_only_after_a_capture, Simulator) {
  const auto device = load_gpu_backend().open(1);
  auto ending = load_gpu_backend().open(1);
  std::future<void> ended;
  const auto end_the_other = [&] {
    ended = std::async(std::launch::async, [&] { ending.reset(); });
    BOOST_TEST((ended.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout));
  };
  BOOST_TEST(!!device->make_stream(Priority::Normal)->capture(end_the_other, false));
  ended.get();
}

BOOST_FIXTURE_TEST_CASE(the_environment_can_turn_graphs_off, Capturing) {
  setenv("LOCKSTEP_CUDA_GRAPHS", "0", 1);
  BOOST_TEST(!capture_clearing());
  unsetenv("LOCKSTEP_CUDA_GRAPHS");
  expect_no_trace_of_the_capture();
}

BOOST_FIXTURE_TEST_CASE(the_watchdog_learns_of_each_replay_that_has_collectives, Capturing) {
  struct Marks final : CollectiveMonitor {
    void mark(WaitReason until_here, const std::string& /*name*/, Stream& /*stream*/) override {
      awaited.push_back(until_here);
    }
    void check_health() override {}
    const Activity* first_unfinished() override { return nullptr; }
    void abandon() noexcept override {}

    std::vector<WaitReason> awaited;
  } marks;
  gpu.watch(marks);
  for (const bool has_collectives : {false, true})
    stream->capture([] {}, has_collectives)->enqueue(*stream, nullptr);
  gpu.unwatch(marks);
  BOOST_TEST((marks.awaited == std::vector{WaitReason::Device, WaitReason::Ranks}));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
