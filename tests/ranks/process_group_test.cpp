// Each exchange of a ProcessGroup against plain arithmetic.
#include <mpi.h>

#include <boost/test/data/test_case.hpp>
#include <mutex>
#include <numeric>

#include "distributed/mpi_transport.h"
#include "graph/ops/collective.h"
#include "lockstep/layer.h"
#include "ranks/groups.h"
#include "runtime/executor.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

using Numbers = std::vector<float>;

// The numbers from `first` on of a rank's endless array. Sums of them are exact in every type.
Numbers numbers_of(int rank, Index count, Index first = 0) {
  Numbers numbers(count);
  for (Index i = 0; i < count; ++i)
    numbers[i] = static_cast<float>((first + i) % 13 * (rank + 1) + rank);
  return numbers;
}

Numbers sum_of_ranks(int ranks, Index count, Index first = 0) {
  Numbers total(count);
  for (int rank = 0; rank < ranks; ++rank)
    std::ranges::transform(total, numbers_of(rank, count, first), total.begin(), std::plus());
  return total;
}

// Runs the collectives of one group, type and channel on arrays that start as known numbers.
class ExchangeCheck {
 public:
  ExchangeCheck(Device& device, ProcessGroup& group, DataType type = DataType::Float32,
                Channel channel = Channel::Inline)
      : device_(device), group_(group), type_(type), channel_(channel) {}

  void all_kinds(Index count) {
    const int ranks = group_.size();
    std::vector<Index> rising(ranks);  // The first part is empty.
    std::iota(rising.begin(), rising.end(), 0);
    std::vector<Index> uneven(ranks, count);
    uneven.front() += 3;
    for (const bool in_place : {false, true}) {
      all_reduce(count, in_place);
      broadcast(count, 0, in_place);
      broadcast(count, ranks - 1, in_place);
      for (const std::vector<Index>& counts : {{}, rising, uneven, std::vector(ranks, count)}) {
        all_gather(count, counts, in_place);
        reduce_scatter(count, counts, in_place);
      }
    }
    pass_along(count);
  }

  void all_reduce(Index count, bool in_place) {
    const Buffer source = upload(numbers_of(group_.rank(), count));
    const Buffer total = in_place ? source : upload(Numbers(count));
    run({Kind::AllReduce, source.get(), total.get(), count});
    BOOST_TEST((download(total.get(), count) == sum_of_ranks(group_.size(), count)));
  }

 private:
  using Kind = Collective::Kind;

  void broadcast(Index count, int root, bool in_place) {
    const Buffer source = upload(numbers_of(group_.rank(), count));
    const Buffer copy = in_place ? source : upload(Numbers(count));
    run({.kind = Kind::Broadcast,
         .source = source.get(),
         .destination = copy.get(),
         .count = count,
         .peer = root});
    BOOST_TEST((download(copy.get(), count) == numbers_of(root, count)));
  }

  void all_gather(Index count, const std::vector<Index>& counts, bool in_place) {
    Numbers expected;
    Numbers own_among_zeros;
    Index first = 0;
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (rank == group_.rank()) first = std::ssize(expected);
      for (const float number : numbers_of(rank, counts.empty() ? count : counts[rank])) {
        expected.push_back(number);
        own_among_zeros.push_back(rank == group_.rank() ? number : 0);
      }
    }
    const Buffer source = upload(own_among_zeros);
    const Buffer all = in_place ? source : upload(Numbers(expected.size()));
    run({.kind = Kind::AllGather,
         .source = source.get() + first * size_of(type_),
         .destination = all.get(),
         .count = count,
         .counts = counts});
    BOOST_TEST((download(all.get(), std::ssize(expected)) == expected));
  }

  void reduce_scatter(Index count, const std::vector<Index>& counts, bool in_place) {
    const std::vector<Index> parts = counts.empty() ? std::vector(group_.size(), count) : counts;
    const Index first = std::reduce(parts.begin(), parts.begin() + group_.rank());
    const Index own = parts[group_.rank()];
    const Buffer source =
        upload(numbers_of(group_.rank(), std::reduce(parts.begin(), parts.end())));
    const Buffer apart = upload(Numbers(own));
    std::byte* const part = in_place ? source.get() + first * size_of(type_) : apart.get();
    run({.kind = Kind::ReduceScatter,
         .source = source.get(),
         .destination = part,
         .count = count,
         .counts = counts});
    BOOST_TEST((download(part, own) == sum_of_ranks(group_.size(), own, first)));
  }

  // Rank 0's numbers go from each rank to the next.
  void pass_along(Index count) {
    const int rank = group_.rank();
    const Buffer array = upload(numbers_of(rank, count));
    if (rank > 0)
      run({.kind = Kind::Receive, .destination = array.get(), .count = count, .peer = rank - 1});
    if (rank + 1 < group_.size())
      run({.kind = Kind::Send, .source = array.get(), .count = count, .peer = rank + 1});
    BOOST_TEST((download(array.get(), count) == numbers_of(0, count)));
  }

  void run(Collective collective) {
    collective.type = type_;
    collective.channel = channel_;
    const auto routine = group_.plan(collective);
    routine->enqueue(*stream_, nullptr);
    stream_->synchronize();
  }

  Buffer upload(const Numbers& numbers) {
    std::vector<double> host(numbers.begin(), numbers.end());  // Has room for any type.
    for (Index i = 0; i < std::ssize(numbers) && type_ != DataType::Float64; ++i) {
      if (type_ == DataType::Byte) {
        reinterpret_cast<std::uint8_t*>(host.data())[i] = static_cast<std::uint8_t>(numbers[i]);
      } else {
        TypedPointer(host.data(), type_).set(i, numbers[i]);
      }
    }
    const Index bytes = std::ssize(numbers) * size_of(type_);
    Buffer buffer = device_.allocate(bytes, Memory::Device);
    stream_->copy(buffer.get(), host.data(), bytes);
    stream_->synchronize();
    return buffer;
  }

  Numbers download(const void* array, Index count) {
    std::vector<double> host(count);
    stream_->copy(host.data(), array, count * size_of(type_));
    stream_->synchronize();
    if (type_ == DataType::Float64) return {host.begin(), host.end()};
    const auto* const bytes = reinterpret_cast<std::uint8_t*>(host.data());
    if (type_ == DataType::Byte) return {bytes, bytes + count};
    Numbers numbers(count);
    for (Index i = 0; i < count; ++i) numbers[i] = TypedPointer(host.data(), type_)[i];
    return numbers;
  }

  Device& device_;
  ProcessGroup& group_;
  DataType type_;
  Channel channel_;
  std::unique_ptr<Stream> stream_ = device_.make_stream(Priority::Normal);
};

}  // namespace

BOOST_AUTO_TEST_SUITE(process_group)

BOOST_DATA_TEST_CASE(each_collective_of_each_type_gives_the_plain_result, available_devices(),
                     device) {
  for (int count = 1; count <= 3; ++count) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      const Context context = make_context(device, ranks);
      for (const DataType type : {DataType::Float32, DataType::Float64, DataType::Byte,
                                  DataType::BFloat16, DataType::Float16})
        ExchangeCheck(*context.device, context.world, type).all_kinds(5);
      ExchangeCheck background(*context.device, context.world, DataType::Float32,
                               Channel::Background);
      background.all_kinds(0);
      background.all_kinds(1);
    });
  }
}

BOOST_DATA_TEST_CASE(arrays_of_over_a_mebibyte_arrive_whole, available_devices(), device) {
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Context context = make_context(device, ranks);
    ExchangeCheck(*context.device, context.world, DataType::Float64).all_kinds(140'001);
  });
}

BOOST_AUTO_TEST_CASE(mpi_sums_a_large_array_in_pieces) {
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Context context = make_context("cpu", ranks);
    ExchangeCheck check(*context.device, context.world, DataType::Float64);
    const Index piece = kLargestMpiSumBytes / size_of(DataType::Float64);
    check.all_reduce(piece + 1, false);
    check.all_reduce(2 * piece, true);
  });
}

// MPI takes the CPU's arrays by any route.
BOOST_AUTO_TEST_CASE(each_route_through_mpi_gives_the_plain_result) {
  for (const MpiRoute route : {MpiRoute::Staged, MpiRoute::DevicePointers}) {
    const Context context = make_context("shuffled", world());
    context.world.bind(make_mpi_transport(MPI_COMM_WORLD, *context.device, route));
    for (const DataType type : {DataType::Float32, DataType::BFloat16})
      ExchangeCheck(*context.device, context.world, type).all_kinds(5);
  }
}

BOOST_DATA_TEST_CASE(a_split_is_bound_beside_its_parent, available_devices(), device) {
  on_ranks(3, [&](ProcessGroup& ranks) {
    const Context context = make_context(device, ranks);
    {
      const auto half = context.world.split(ranks.rank() % 2);
      BOOST_TEST(all_gather(*half, ranks.rank()) ==
                 (ranks.rank() == 1 ? std::vector{1} : std::vector{0, 2}));
      half->bind(*context.device, context.backend);
      ExchangeCheck(*context.device, *half).all_kinds(4);
      ExchangeCheck(*context.device, context.world).all_kinds(4);
    }
    ExchangeCheck(*context.device, context.world).all_kinds(2);
  });
}

BOOST_DATA_TEST_CASE(an_executor_broadcasts_an_array_of_several_pieces, available_devices(),
                     device) {
  constexpr Index kCount = (4 << 20) + 7;
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Context context = make_context(device, ranks);
    Executor executor(*context.device, context.world, Precision::Fp32);
    const Buffer array = executor.allocate_zeros((kCount + 1) * Index{sizeof(float)});
    executor.upload(array.get(), numbers_of(ranks.rank(), kCount + 1));
    executor.broadcast(array.get(), kCount * Index{sizeof(float)});
    Numbers expected = numbers_of(0, kCount);
    expected.push_back(numbers_of(ranks.rank(), 1, kCount)[0]);
    BOOST_TEST((executor.download(array.get(), kCount + 1) == expected));
  });
}

// Three ranks have 1, 0 and 3 rows of two numbers.
BOOST_DATA_TEST_CASE(an_all_gather_and_a_reduce_scatter_are_each_others_gradients,
                     available_devices(), device) {
  static const std::vector<Index> kRows{1, 0, 3};
  static std::once_flag registered;
  std::call_once(registered, register_layer, "ScatterAndGather", [](LayerContext& layer) -> Values {
    const Value own_rows = reduce_scatter(layer.bottom(0), kRows, world().rank());
    return {all_gather(own_rows * (1 + world().rank()), kRows)};
  });
  on_ranks(3, [&](ProcessGroup& ranks) {
    TestNet test(parse_net("force_backward: true " + input("x", {4, 2}) +
                           "layer { type: 'ScatterAndGather' bottom: 'x' top: 'y' }"),
                 make_context(device, ranks));
    const Tensor own({4, 2}, numbers_of(ranks.rank(), 8));
    const Tensors results = test.backward({{"x", own}}, {{"y", own}});
    Tensor expected({4, 2}, sum_of_ranks(3, 8));
    for (int i = 2; i < 8; ++i) expected.values[i] *= 3;
    expect_close(results.at("y"), expected, 1e-7);
    expect_close(results.at("d x"), expected, 1e-7);
  });
}

BOOST_AUTO_TEST_CASE(messages_between_hosts_find_their_rank_and_tag) {
  on_ranks(3, [](ProcessGroup& ranks) {
    if (!ranks.is_root()) {
      ranks.send(0, 10 * ranks.rank(), std::string(ranks.rank() - 1, 'x'), {});
      return;
    }
    BOOST_TEST(ranks.receive(ProcessGroup::kAny, 20, {}).bytes == "x");
    const Message other = ranks.receive(ProcessGroup::kAny, ProcessGroup::kAny, {});
    BOOST_TEST((other.sender == 1 && other.tag == 10 && other.bytes.empty()));
    std::stop_source stop;
    stop.request_stop();
    expect_error([&] { ranks.receive(1, 0, stop.get_token()); }, {"has stopped"});
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
