// No optimising pass changes a result.
#include "support/expect.h"
#include "support/random_nets.h"

namespace lockstep::test {
namespace {

const NetSetup kPlain{.compile = {.fuse = false,
                                  .propagate_layouts = false,
                                  .reuse_memory = false,
                                  .bucket_floats = 1 << 30}};

std::map<std::string, NetSetup> optimised_settings() {
  std::map<std::string, NetSetup> all{
      {"all", {.compile = {.recompute = true, .bucket_floats = 8}}}};
  (all["fusion"] = kPlain).compile.fuse = true;
  (all["layouts"] = kPlain).compile.propagate_layouts = true;
  (all["memory reuse"] = kPlain).compile.reuse_memory = true;
  (all["recomputation"] = kPlain).compile.recompute = true;
  (all["buckets"] = kPlain).compile.bucket_floats = 8;
  return all;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(optimising)

BOOST_DATA_TEST_CASE(each_pass_keeps_the_loss_and_gradients_of_random_nets, available_devices(),
                     device) {
  double largest = 0;
  for (int seed = 0; seed < kRandomNets; seed += 2) {
    const std::string text = random_net(seed).text;
    BOOST_TEST_INFO_SCOPE(text);
    const Tensors plain = loss_and_gradients(text, make_context(device), seed, kPlain);
    for (const auto& [pass, setup] : optimised_settings()) {
      for (const auto& [name, values] :
           loss_and_gradients(text, make_context(device), seed, setup)) {
        expect_close(values, plain.at(name), 1e-4, fmt::format("{} with {}", name, pass));
        largest = std::max(largest, distance(values.values, plain.at(name).values));
      }
    }
  }
  BOOST_TEST_MESSAGE("largest distance: " << largest);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
