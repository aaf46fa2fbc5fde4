// The simulator is only worth what it catches.
#include <cublasLt.h>
#include <dlfcn.h>
#include <nccl.h>
#include <sys/wait.h>

#include <future>
#include <thread>

#include "device/cuda/capture.h"
#include "gpu_back_end/probes.h"
#include "gpu_back_end/simulated_gpu.h"
#include "support/scoped_variable.h"

namespace lockstep::cuda {
namespace {

struct Mistakes : SimulatedGpu {
  void make(Mistake mistake, LaunchShape shape = {{1, 1, 1}, {64, 1, 1}}) {
    launch_mistake(mistake, shape, x, *stream);
    stream->synchronize();
  }

  void reduce(Skeleton over, Domain domain) {
    const Index count = domain.groups * domain.rows * domain.columns;
    run(*two_terms(over, true, upload(std::vector<float>(count)),
                   upload(std::vector<TwoTotals>(count)), domain, {1, 1}));
  }

  // Captures `work` with CUDA's own calls, since the back end's would hide a failure.
  void capture(const std::function<void()>& work) {
    cudaStreamBeginCapture(select(*stream), cudaStreamCaptureModeThreadLocal);
    work();
    Handle<cudaGraph_t, cudaGraphDestroy> graph;
    cudaStreamEndCapture(select(*stream), OutPointer(graph));
  }

  void clear_x(Stream& in) const { in.clear(x, 4); }

  float* x = upload(std::vector<float>(129));
  std::unique_ptr<Stream> side = make_stream(gpu, Priority::High);
  std::unique_ptr<Event> event = make_event(gpu, Timing::Off);
};

// One rank of two in this process, with two communicators, on the GPU of its own number.
struct ThreadRank {
  ThreadRank(int rank, const std::array<ncclUniqueId, 2>& ids) : gpu(rank) {
    for (int i = 0; i < 2; ++i) ncclCommInitRank(OutPointer(communicators[i]), 2, ids[i], rank);
    streams[0]->clear(numbers.get(), 64);
    streams[0]->synchronize();
  }

  // Each communicator has its own numbers and stream.
  void sum(int communicator, int count = 1) const {
    float* const own = elements<float>(numbers) + 8 * communicator;
    ncclAllReduce(own, own, count, ncclFloat, ncclSum, communicators[communicator].get(),
                  select(*streams[communicator]));
  }

  void broadcast_from(int root) const {
    ncclBroadcast(numbers.get(), numbers.get(), 1, ncclFloat, root, communicators[0].get(),
                  select(*streams[0]));
  }
  void send_to(int peer, int count = 1) const {
    ncclSend(numbers.get(), count, ncclFloat, peer, communicators[0].get(), select(*streams[0]));
  }
  void receive_from(int peer) const {
    ncclRecv(numbers.get(), 1, ncclFloat, peer, communicators[0].get(), select(*streams[0]));
  }

  // Until its work is done, or either rank has met a fault.
  void finish(std::atomic<bool>& has_failed) const {
    for (const auto& stream : streams) {
      cudaError_t status = cudaErrorNotReady;
      while (status == cudaErrorNotReady && !has_failed) status = cudaStreamQuery(select(*stream));
      if (status != cudaSuccess) has_failed = true;
    }
  }

  Gpu gpu;
  Buffer numbers = allocate(gpu, 64, Memory::Device);
  std::array<std::unique_ptr<Stream>, 2> streams{make_stream(gpu, Priority::Normal),
                                                 make_stream(gpu, Priority::Normal)};
  std::array<Handle<ncclComm_t, ncclCommAbort>, 2> communicators;
};

struct TwoRanks : Simulator {
  std::string fault_when(const std::function<void(ThreadRank&, int rank)>& work) {
    std::array<ncclUniqueId, 2> ids{};
    for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
    std::atomic<bool> has_failed = false;
    const auto live = [&](int number) {
      ThreadRank rank(number, ids);
      work(rank, number);
      rank.finish(has_failed);
    };
    return fault_of([&] { const std::jthread first(live, 0), second(live, 1); });
  }

  test::ScopedVariable ordered{"NCCL_LAUNCH_ORDER_IMPLICIT", "1"};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(planted_in_kernels, Mistakes)

BOOST_AUTO_TEST_CASE(each_missing_barrier_is_caught) {
  const auto expect_race = [&](Skeleton over, Domain domain, int barrier) {
    control.ignored_barrier = barrier;
    expect_fault([&] { reduce(over, domain); }, {"race on shared memory"});
  };
  // A team of 256 folds eight times.
  reduce(Skeleton::ReduceRows, {2048, 4});
  for (int barrier = 0; barrier < 8; ++barrier) {
    expect_race(Skeleton::ReduceRows, {2048, 4}, barrier);
    expect_race(Skeleton::ReduceColumns, {1, 8192}, barrier);
  }
  // A team of two folds once, and then meets before it goes on to its next group.
  expect_race(Skeleton::ReduceColumns, {1, 8, 128}, 1);
}

BOOST_AUTO_TEST_CASE(a_barrier_that_some_threads_skip_is_caught) {
  for (const unsigned threads : {64, 32}) {
    expect_fault(
        [&] {
          make(Mistake::DivergentBarrier, {{1, 1, 1}, {threads, 1, 1}});
        },
        {"only some threads"});
  }
}

BOOST_AUTO_TEST_CASE(a_race_on_global_memory_is_caught) {
  make(Mistake::ReadOfNeighbour, {{1, 1, 1}, {1, 1, 1}});
  expect_fault([&] { make(Mistake::ReadOfNeighbour); }, {"threads of block 0 race on global"});
  expect_fault(
      [&] {
        make(Mistake::ReadOfNeighbour, {{2, 1, 1}, {1, 1, 1}});
      },
      {"blocks 0 and 1 race"});
}

BOOST_AUTO_TEST_CASE(threads_may_write_to_one_place_only_if_they_write_one_value) {
  make(Mistake::SameFlag, {{2, 1, 1}, {64, 1, 1}});
  expect_fault([&] { make(Mistake::RivalStores); }, {"between a store and another"});
  expect_fault(
      [&] {
        make(Mistake::RivalStores, {{2, 1, 1}, {1, 1, 1}});
      },
      {"blocks 0 and 1 race"});
}

BOOST_AUTO_TEST_CASE(a_launch_past_the_limits_is_caught) {
  for (const LaunchShape shape : {LaunchShape{{1, 65536, 1}, {1, 1, 1}},
                                  {{1, 1, 1}, {1, 1, 65}},
                                  {{0, 1, 1}, {1, 1, 1}},
                                  {{1, 1, 1}, {64, 32, 1}}})
    expect_fault([&] { make(Mistake::None, shape); }, {"past", "limit"});
}

BOOST_AUTO_TEST_CASE(a_read_past_the_end_is_caught) {
  const float* const terms = upload(std::vector<float>(1027));
  float* const sums = upload(std::vector<float>(1028));
  run(*add_into(terms, sums, {1, 1027}));
  expect_fault([&] { run(*add_into(terms, sums, {1, 1028})); }, {"AddInto", "out of bounds"});
}

BOOST_AUTO_TEST_CASE(a_misaligned_wide_access_is_caught) {
  expect_fault([&] { make(Mistake::MisalignedPack); }, {"ld.global.v4", "not aligned to 16 bytes"});
}

BOOST_AUTO_TEST_CASE(a_read_of_uninitialised_memory_is_caught) {
  auto* const fresh = uninitialised<float>(4);
  expect_fault([&] { run(*add_into(fresh, x, {1, 4})); }, {"uninitialised"});
  expect_fault([&] { download(fresh, 4); }, {"copy", "uninitialised"});
  expect_fault([&] { make(Mistake::UnwrittenShared); }, {"ld.shared", "uninitialised"});
  stream->copy(x, fresh, 4);
  expect_fault([&] { download(x, 1); }, {"uninitialised"});
}

BOOST_AUTO_TEST_CASE(memory_of_another_gpu_or_of_the_host_or_that_was_freed_is_caught) {
  const Gpu other(0);
  Buffer foreign = allocate(other, 4, Memory::Device);
  float* const address = elements<float>(foreign);
  expect_fault([&] { run(*add_into(x, address, {1, 1})); }, {"runs on GPU 1", "memory of GPU 0"});
  foreign.reset();
  expect_fault([&] { run(*add_into(x, address, {1, 1})); }, {"freed"});
  float on_host = 0;
  expect_fault([&] { run(*add_into(x, &on_host, {1, 1})); }, {"not a device address"});
}

BOOST_AUTO_TEST_CASE(an_unknown_instruction_is_an_error) {
  expect_fault([&] { make(Mistake::UnknownInstruction); }, {"nanosleep", "not simulated"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(planted_in_streams, Mistakes)

BOOST_AUTO_TEST_CASE(a_call_on_the_wrong_gpu_is_caught) {
  cudaStream_t handle = select(*stream);
  const Gpu other(0);
  expect_fault([&] { cudaStreamQuery(handle); }, {"belongs to GPU 1, but GPU 0 is current"});
  expect_fault([&] { std::async(std::launch::async, cudaStreamQuery, handle).get(); },
               {"has selected no GPU"});
}

BOOST_AUTO_TEST_CASE(a_dropped_event_is_caught_in_either_order_and_in_a_graph) {
  const auto write_twice = [&](bool waits) {
    stream->record(*event);
    side->wait(*event);
    clear_x(*side);
    side->record(*event);
    if (waits) stream->wait(*event);
    clear_x(*stream);
    stream->wait(*event);
  };
  for (const bool waits : {true, false}) {
    const auto graph = stream->capture([&] { write_twice(waits); }, false);
    for (const auto& finish : std::vector<std::function<void()>>{
             [&] { write_twice(waits), stream->synchronize(); },
             [&] { write_twice(waits), side->synchronize(), stream->synchronize(); },
             [&] { run(*graph); }}) {
      if (waits) BOOST_TEST(fault_of(finish) == "");
      if (!waits) expect_fault(finish, {"races with memset"});
      stream->synchronize();
    }
  }
}

BOOST_AUTO_TEST_CASE(a_wait_of_the_host_orders_two_streams) {
  clear_x(*side);
  side->synchronize();
  clear_x(*stream);
  BOOST_TEST(fault_of([&] { stream->synchronize(); }) == "");
}

BOOST_AUTO_TEST_CASE(a_glance_at_an_event_orders_nothing) {
  clear_x(*side);
  side->record(*event);
  for (int glance = 0; glance < 3; ++glance) {
    BOOST_TEST(!event->reached());
    stream->clear(x + 1, 4);
  }
  clear_x(*stream);
  expect_fault([&] { stream->synchronize(); }, {"races with memset"});
}

BOOST_AUTO_TEST_CASE(a_host_that_does_not_wait_for_a_copy_gets_no_result) {
  const Buffer pinned = allocate(gpu, 4, Memory::Pinned);
  // The simulator's own thread finishes neglected work after some milliseconds.
  bool was_early = false;
  for (int attempt = 0; attempt < 100 && !was_early; ++attempt) {
    *elements<volatile float>(pinned) = 1;
    stream->copy(pinned.get(), x, 4);
    was_early = *elements<volatile float>(pinned) == 1;
    stream->synchronize();
    BOOST_TEST(*elements<float>(pinned) == 0);
  }
  BOOST_TEST(was_early);
}

BOOST_AUTO_TEST_CASE(each_rule_of_a_capture_is_kept) {
  const auto expect_refusal = [&](const std::function<void()>& work, const std::string& words) {
    expect_fault([&] { capture(work); }, {words});
  };
  const auto handle = [](auto& stream) { return select(*stream); };
  void* address = nullptr;
  float on_host = 0;
  expect_refusal([&] { cudaMalloc(&address, 4); }, "forbidden during a capture");
  expect_refusal([&] { cudaStreamQuery(handle(side)); }, "forbidden during a capture");
  expect_refusal([&] { cudaMemsetAsync(x, 0, 4, nullptr); }, "forbidden during a capture");
  expect_refusal([&] { cudaMemcpyAsync(x, &on_host, 4, cudaMemcpyDefault, handle(stream)); },
                 "pageable");
  expect_refusal([&] { stream->record(*event), event->reached(); }, "only captured");
  expect_refusal([&] { stream->record(*event), side->wait(*event), clear_x(*side); },
                 "not rejoined");
  expect_fault([&] { side->wait(*event); }, {"a capture that has ended"});
  clear_x(*side);
  side->record(*event);
  side->synchronize();
  capture([&] { expect_fault([&] { stream->wait(*event); }, {"from outside of its capture"}); });
}

BOOST_AUTO_TEST_CASE(a_library_that_ends_during_another_threads_capture_is_caught) {
  cublasLtHandle_t library = nullptr;
  cublasLtCreate(&library);
  const auto end_library = [&] { gpu.select(), cublasLtDestroy(library); };
  expect_fault([&] { capture([&] { std::async(std::launch::async, end_library).get(); }); },
               {"waits for the whole GPU"});
}

BOOST_AUTO_TEST_CASE(a_graph_that_outlives_its_memory_is_caught) {
  const auto graph = stream->capture([&] { clear_x(*stream); }, false);
  buffers.clear();
  expect_fault([&] { run(*graph); }, {"freed"});
}

BOOST_AUTO_TEST_CASE(an_unknown_call_of_the_runtime_or_the_driver_ends_the_process) {
  for (const char* name : {"cudaDeviceSynchronize", "cuCtxSynchronize"}) {
    const auto function = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, name));
    const pid_t child = fork();
    if (child == 0) {
      close(STDERR_FILENO);
      _exit(function());
    }
    int status = 0;
    waitpid(child, &status, 0);
    BOOST_TEST((WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT), name);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(planted_in_collectives, TwoRanks)

BOOST_AUTO_TEST_CASE(two_communicators_in_one_order_are_no_fault) {
  BOOST_TEST(fault_when([](ThreadRank& own, int) { own.sum(1), own.sum(0); }) == "");
}

BOOST_AUTO_TEST_CASE(ranks_that_sum_different_counts_are_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) { own.sum(0, 1 + rank); }),
                        {"sums 1 numbers", "sums 2 numbers"});
}

BOOST_AUTO_TEST_CASE(ranks_that_differ_in_the_kind_or_the_root_of_a_collective_are_caught) {
  test::expect_mentions(
      fault_when([](ThreadRank& own, int rank) { rank == 0 ? own.sum(0) : own.broadcast_from(0); }),
      {"sums 1 numbers", "broadcasts from rank 0"});
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) { own.broadcast_from(rank); }),
                        {"from rank 0", "from rank 1"});
}

BOOST_AUTO_TEST_CASE(a_message_of_another_size_than_its_receiver_expects_is_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) {
                          rank == 0 ? own.send_to(1, 2) : own.receive_from(0);
                        }),
                        {"message of 1 numbers", "message of 2 numbers"});
}

BOOST_AUTO_TEST_CASE(ranks_that_both_send_before_they_receive_are_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) {
                          own.send_to(1 - rank), own.receive_from(1 - rank);
                        }),
                        {"waits for it in another call"});
}

BOOST_AUTO_TEST_CASE(a_message_that_races_with_a_write_to_its_array_is_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) {
                          rank == 0 ? own.send_to(1) : own.receive_from(0);
                          if (rank == 0) own.streams[1]->clear(own.numbers.get(), 4);
                        }),
                        {"races"});
}

BOOST_AUTO_TEST_CASE(an_all_gather_into_another_ranks_part_is_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) {
                          float* const all = elements<float>(own.numbers);
                          ncclAllGather(all + 1 - rank, all, 1, ncclFloat,
                                        own.communicators[0].get(), select(*own.streams[0]));
                        }),
                        {"is not in place"});
}

BOOST_AUTO_TEST_CASE(two_communicators_in_different_orders_are_caught) {
  test::expect_mentions(
      fault_when([](ThreadRank& own, int rank) { own.sum(rank), own.sum(1 - rank); }),
      {"different orders"});
}

BOOST_AUTO_TEST_CASE(two_communicators_that_nccl_does_not_order_are_caught) {
  unsetenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  test::expect_mentions(fault_when([](ThreadRank& own, int) { own.sum(0), own.sum(1); }),
                        {"can deadlock"});
}

BOOST_AUTO_TEST_CASE(a_collective_that_only_one_rank_captures_is_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int rank) {
                          Stream& stream = *own.streams[0];
                          if (rank == 0) return own.sum(0);
                          stream.capture([&] { own.sum(0); }, false)->enqueue(stream, nullptr);
                        }),
                        {"in a graph"});
}

BOOST_AUTO_TEST_CASE(a_communicator_that_ends_before_its_graph_is_caught) {
  test::expect_mentions(fault_when([](ThreadRank& own, int) {
                          const auto graph = own.streams[0]->capture([&] { own.sum(0); }, false);
                          ncclCommDestroy(own.communicators[0].get());
                        }),
                        {"would wait for ever"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
