// The counting of losses over the passes of iter_size. tests/python/test_iter_size.py has more.
#include <mutex>

#include "support/devices.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

// Of the smooth net without its batch norms, with 12 samples in an iteration.
Run train_in_passes(int passes, const std::string& device, const std::string& loss,
                    const std::string& transform = "") {
  const SmoothProject project;
  project.replace(R"(type: "BatchNorm")", R"(type: "Power")");
  project.replace(R"(type: "BN")", R"(type: "Power")");
  project.replace(R"(type: "SoftmaxWithLoss")", loss);
  project.replace("mirror: true", "mirror: true " + transform);
  return train(
      project.config(fmt::format("max_iter: 5 display: 5 global_batch_size: {} iter_size: {}",
                                 12 / passes, passes)),
      make_context(device));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(iter_size)

BOOST_DATA_TEST_CASE(mixed_labels_count_by_their_shares, available_devices(), device) {
  const std::string loss = "type: 'SoftmaxWithLoss' loss_param { ignore_label: 1 }";
  BOOST_TEST(distance(train_in_passes(4, device, loss, "mixup_alpha: 1"),
                      train_in_passes(1, device, loss, "mixup_alpha: 1")) <= 1e-5);
}

BOOST_DATA_TEST_CASE(a_registered_loss_counts_its_weights, available_devices(), device) {
  static std::once_flag registered;
  std::call_once(registered, register_layer, "WeightedLoss", [](LayerContext& layer) -> Values {
    const Value weights = reshape(layer.bottom(1), {layer.bottom(0).shape()[0], 1});
    return {layer.mean_over_ranks(sum(weights * square(layer.bottom(0))), sum(weights))};
  });
  const std::string loss = "type: 'WeightedLoss' loss_weight: 1";
  BOOST_TEST(distance(train_in_passes(4, device, loss), train_in_passes(1, device, loss)) <= 1e-5);
}

BOOST_AUTO_TEST_CASE(only_a_net_whose_counts_can_differ_reads_ahead) {
  const Context context = make_context("cpu");
  const auto batches_kept = [&](const std::string& loss_param, int passes) {
    const SmoothProject project;
    project.replace(R"(top: "loss")", fmt::format("top: 'loss' loss_param {{ {} }}", loss_param));
    return Solver(project.config(fmt::format("iter_size: {}", passes)), context)
        .net()
        .info()
        .batches_kept();
  };
  BOOST_TEST(batches_kept("ignore_label: 1", 3) == 3);
  BOOST_TEST(batches_kept("ignore_label: 1", 1) == 0);
  BOOST_TEST(batches_kept("ignore_label: 1 normalization: FULL", 3) == 0);
  BOOST_TEST(batches_kept("", 3) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
