// Our streams, events, memory and graphs, over the fake runtime.
#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <future>

#include "device/cuda/capture.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/memory.h"
#include "fake_runtime.h"
#include "lockstep/error.h"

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
            [&] { stream = make_stream(gpu, Urgency::Normal); },
            [&] { side = make_stream(gpu, Urgency::High); },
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

struct CleanRuntime {
  ~CleanRuntime() {
    for (const std::string& violation : fake::take_violations()) BOOST_ERROR(violation);
    BOOST_TEST(fake::live_objects(0) + fake::live_objects(1) == 0);
  }
};

struct Capturing : CleanRuntime {
  Capturing() { *elements<int>(number) = 7; }

  std::unique_ptr<Routine> capture_clearing(const std::function<void()>& more = [] {}) {
    const auto enqueue = [&] {
      stream->clear(number.get(), sizeof(int));
      more();
    };
    return stream->capture(enqueue, false);
  }

  void expect_no_trace_of_the_capture() {
    BOOST_TEST(*elements<int>(number) == 7);
    stream->clear(number.get(), sizeof(int));
    stream->synchronize();
    BOOST_TEST(*elements<int>(number) == 0);
  }

  Gpu gpu{1};
  std::unique_ptr<Stream> stream = make_stream(gpu, Urgency::Normal);
  Buffer number = allocate(gpu, sizeof(int), Memory::Pinned);
};

// Takes the users of two GPUs through their lives in turns.
void alternate(const std::function<void(const std::function<void()>&)>& perform) {
  GpuUser first(0);
  GpuUser second(1);
  const std::array lives{first.life(10), second.life(11)};
  for (std::size_t i = 0; i < lives[0].size(); ++i) {
    for (const Actions& life : lives) perform(life[i]);
    BOOST_TEST(fake::live_objects(0) == fake::live_objects(1));
  }
  BOOST_TEST(first.received == 10);
  BOOST_TEST(second.received == 11);
}

}  // namespace

BOOST_FIXTURE_TEST_CASE(one_thread_alternates_between_two_gpus, CleanRuntime) {
  alternate([](const auto& action) { action(); });
}

BOOST_FIXTURE_TEST_CASE(each_call_comes_from_a_new_thread, CleanRuntime) {
  alternate([](const auto& action) { std::async(std::launch::async, action).get(); });
}

BOOST_FIXTURE_TEST_CASE(four_threads_use_two_gpus_at_once, CleanRuntime) {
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

BOOST_FIXTURE_TEST_CASE(an_input_may_lie_on_another_gpu, Capturing) {
  const Gpu other(0);
  const Buffer input = allocate(other, sizeof(int), Memory::Device);
  *elements<int>(input) = 5;
  stream->copy(number.get(), input.get(), sizeof(int));
  BOOST_TEST(*elements<int>(number) == 5);
}

BOOST_FIXTURE_TEST_CASE(the_default_stream_of_the_given_gpu_is_awaited, CleanRuntime) {
  const Gpu sound(0);
  const Gpu crashed(1);
  BOOST_CHECK_NO_THROW(await_default_stream(sound));
  BOOST_CHECK_THROW(await_default_stream(crashed), Error);
}

BOOST_FIXTURE_TEST_CASE(a_lack_of_memory_is_reported_for_the_right_gpu, Capturing) {
  const Gpu other(0);
  fake::fail_next("cudaMalloc");
  BOOST_CHECK_EXCEPTION(allocate(gpu, 1, Memory::Device), Error, [](const Error& error) {
    return std::string(error.what()).starts_with("GPU 1 cannot provide 1 MiB of memory: 2 MiB");
  });
}

BOOST_FIXTURE_TEST_CASE(a_planted_call_on_the_wrong_gpu_is_caught, Capturing) {
  cudaStream_t handle = select(*stream);
  const Gpu other(0);
  cudaStreamQuery(handle);
  std::async(std::launch::async, [&] { cudaStreamQuery(handle); }).get();
  const std::vector<std::string> violations = fake::take_violations();
  BOOST_TEST(violations.at(0) == "cudaStreamQuery for GPU 1 with GPU 0 current");
  BOOST_TEST(violations.at(1) == "cudaStreamQuery with no GPU selected");
}

BOOST_FIXTURE_TEST_CASE(captured_work_runs_only_when_it_is_replayed, Capturing) {
  const auto graph = capture_clearing();
  BOOST_TEST(*elements<int>(number) == 7);
  graph->enqueue(*stream, nullptr);
  BOOST_TEST(*elements<int>(number) == 0);
}

BOOST_FIXTURE_TEST_CASE(work_that_needs_the_host_is_not_captured, Capturing) {
  EmptyTask task;
  int pageable = 0;
  BOOST_TEST(!capture_clearing([&] { stream->submit(task); }));
  BOOST_TEST(!capture_clearing([&] { stream->copy(&pageable, number.get(), sizeof pageable); }));
  BOOST_TEST(task.runs + pageable == 0);
  expect_no_trace_of_the_capture();
}

BOOST_FIXTURE_TEST_CASE(a_capture_that_fails_leaves_the_stream_usable, Capturing) {
  BOOST_TEST(!capture_clearing([] { throw Error("a library refuses"); }));
  for (const char* function : {"cudaStreamEndCapture", "cudaGraphInstantiateWithFlags"}) {
    fake::fail_next(function);
    BOOST_TEST(!capture_clearing());
  }
  expect_no_trace_of_the_capture();
}

BOOST_FIXTURE_TEST_CASE(another_thread_ends_a_library_only_after_a_capture, Capturing) {
  std::future<void> ended;
  const auto graph = capture_clearing([&] {
    ended = std::async(std::launch::async, [] { hold_off_captures(); });
    BOOST_TEST((ended.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout));
  });
  ended.get();
  BOOST_TEST(!!graph);
}

BOOST_FIXTURE_TEST_CASE(the_environment_can_turn_graphs_off, Capturing) {
  setenv("LOCKSTEP_CUDA_GRAPHS", "0", 1);
  BOOST_TEST(!capture_clearing());
  unsetenv("LOCKSTEP_CUDA_GRAPHS");
  expect_no_trace_of_the_capture();
}

BOOST_FIXTURE_TEST_CASE(the_watchdog_learns_of_each_replay_that_has_collectives, Capturing) {
  struct Marks final : RemoteWork {
    void mark(Awaited until_here, const std::string& /*name*/, Stream& /*stream*/) override {
      awaited.push_back(until_here);
    }
    void check_health() override {}
    const Activity* first_unfinished() override { return nullptr; }
    void abandon() noexcept override {}

    std::vector<Awaited> awaited;
  } marks;
  gpu.watch(&marks);
  for (const bool has_collectives : {false, true})
    stream->capture([] {}, has_collectives)->enqueue(*stream, nullptr);
  gpu.watch(nullptr);
  BOOST_TEST((marks.awaited == std::vector{Awaited::Device, Awaited::Ranks}));
}

}  // namespace lockstep::cuda
