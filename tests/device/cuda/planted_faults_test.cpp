// The emulator is only worth what it catches.
#include <sys/wait.h>
#include <unistd.h>

#include <boost/test/unit_test.hpp>
#include <cstdio>
#include <string>

#include "core/handle.h"
#include "probes.h"

namespace lockstep::cuda {
namespace {

// What a sanitizer prints as it ends a process that runs `fault`. Empty if the process survives.
std::string last_words(const std::function<void()>& fault) {
  const Handle<std::FILE*, std::fclose> log(std::tmpfile());
  BOOST_REQUIRE(log);
  const pid_t child = fork();
  BOOST_REQUIRE(child >= 0);
  if (child == 0) {
    dup2(fileno(log.get()), STDERR_FILENO);
    fault();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  std::string words(4096, '\0');
  std::rewind(log.get());
  words.resize(status == 0 ? 0 : std::fread(words.data(), 1, words.size(), log.get()));
  return words;
}

// Takes for granted that every pack is aligned.
struct CarelessCopy : MapKernel {
  const float* x;
  float* y;

  auto operator()(Index /*row*/) const {
    return [this]<int N>(Lanes<N> lanes) {
      const PackStorage<N> pack = *reinterpret_cast<const PackStorage<N>*>(x + lanes.column);
      pack.store(y + lanes.column);
    };
  }
};

template <Skeleton Over>
bool some_order_fails(Domain domain, int dropped_barrier) {
  return std::ranges::any_of(kOrders, [&](Order order) {
    return !reduces_correctly<Over>({order, {1, 1}, false, dropped_barrier}, domain);
  });
}

}  // namespace

BOOST_AUTO_TEST_CASE(each_missing_barrier_is_caught) {
  // A team of 256 folds eight times.
  BOOST_TEST(!some_order_fails<Skeleton::ReduceRows>({2048, 4}, -1));
  for (int barrier = 0; barrier < 8; ++barrier) {
    BOOST_TEST(some_order_fails<Skeleton::ReduceRows>({2048, 4}, barrier));
    BOOST_TEST(some_order_fails<Skeleton::ReduceColumns>({1, 8192}, barrier));
  }
  // A team of two folds once, and then meets before it goes on to its next group.
  BOOST_TEST(some_order_fails<Skeleton::ReduceColumns>({1, 8, 128}, 1));
}

BOOST_AUTO_TEST_CASE(a_barrier_that_some_threads_skip_is_caught) {
  const auto diverge = [] {
    if (threadIdx.x < 32) __syncthreads();
  };
  BOOST_CHECK_THROW(Emulator().launch({{1, 1, 1}, {64, 1, 1}}, diverge), std::logic_error);
}

BOOST_AUTO_TEST_CASE(a_launch_past_the_limits_is_caught) {
  BOOST_CHECK_THROW(Emulator().launch({{1, 65536, 1}, {1, 1, 1}}, [] {}), std::logic_error);
  BOOST_CHECK_THROW(Emulator().launch({{1, 1, 1}, {1, 1, 65}}, [] {}), std::logic_error);
  BOOST_CHECK_THROW(Emulator().launch({{0, 1, 1}, {1, 1, 1}}, [] {}), std::logic_error);
}

BOOST_AUTO_TEST_CASE(a_read_past_the_end_is_caught) {
  const std::vector<float> x(1027);
  std::vector<float> y(1028);
  const auto add = [&](Index columns) {
    return last_words([&] {
      Emulator().run(AddInto<MapKernel>{.x = x.data(), .y = y.data()}, {1, columns});
    });
  };
  BOOST_TEST(add(1027) == "");
  BOOST_TEST(add(1028).find("READ of size 16") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_misaligned_wide_access_is_caught) {
  const std::vector<float> x(9);
  std::vector<float> y(8);
  const auto copy_from = [&](Index offset) {
    return last_words([&] {
      Emulator().run(CarelessCopy{.x = x.data() + offset, .y = y.data()}, {1, 8});
    });
  };
  BOOST_TEST(copy_from(0) == "");
  BOOST_TEST(copy_from(1).find("requires 16 byte alignment") != std::string::npos);
}

}  // namespace lockstep::cuda
