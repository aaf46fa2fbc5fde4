// The optimising passes on graphs that no sensible net has: blobs with many readers, tops in place,
// shared weights, losses and kept blobs amid what could be fused, and batches of one or none.
#include <random>

#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

struct TangledLayer {
  int bottoms;
  std::string fields;
};

// Each keeps the shape of its bottoms, which have 8 channels.
// clang-format off
const std::vector<TangledLayer> kTangledLayers{
    {1, "type: 'Convolution' convolution_param { num_output: 8 kernel_size: 1 weight_filler { type: 'xavier' } bias_filler { type: 'gaussian' } }"},
    {1, "type: 'Convolution' param { name: 'shared' } convolution_param { num_output: 8 kernel_size: 3 pad: 1 bias_term: false weight_filler { type: 'xavier' } }"},
    {1, "type: 'InnerProduct' inner_product_param { axis: 3 num_output: 4 weight_filler { type: 'xavier' } }"},
    {1, "type: 'BatchNorm' batch_norm_param { eps: 0.5 }"},
    {1, "type: 'BN' bn_param { eps: 0.5 slope_filler { type: 'gaussian' } bias_filler { type: 'gaussian' } }"},
    {1, "type: 'BN' bn_param { frozen: true slope_filler { type: 'gaussian' } bias_filler { type: 'gaussian' } }"},
    {1, "type: 'Scale' param { name: 'scale' } scale_param { filler { type: 'gaussian' } }"},
    {1, "type: 'Bias' bias_param { filler { type: 'gaussian' } }"},
    {1, "type: 'ReLU'"}, {1, "type: 'ReLU6'"}, {1, "type: 'TanH'"}, {1, "type: 'Split'"}, {1, "type: 'Dropout'"},
    {1, "type: 'Permute' permute_param { order: [0, 1, 3, 2] }"},
    {1, "type: 'Pooling' pooling_param { pool: AVE kernel_size: 3 pad: 1 }"},
    {2, "type: 'Eltwise'"},
    {2, "type: 'Eltwise' propagate_down: [true, false]"},
    {2, "type: 'Eltwise' eltwise_param { coeff: [1, -0.5] }"},
};
// clang-format on

struct TangledNet {
  explicit TangledNet(unsigned seed) {
    std::mt19937 random(seed);
    const auto one_in = [&](unsigned count) { return random() % count == 0; };
    const Shape shape{seed % 4, 8, 4, 4};
    text = input("0", shape);
    inputs["0"] = spread_values(shape, seed);
    std::size_t newest = 0;
    for (int i = 0; i < 12; ++i) {
      const TangledLayer& layer = kTangledLayers[random() % kTangledLayers.size()];
      const std::size_t bottom = one_in(4) ? random() % (newest + 1) : newest;
      text += fmt::format("layer {{ name: 'layer{}' {} bottom: '{}'", i, layer.fields, bottom);
      if (layer.bottoms == 2) text += fmt::format(" bottom: '{}'", random() % (newest + 1));
      const std::string top = std::to_string(one_in(3) ? bottom : ++newest);
      text += fmt::format(" top: '{}' loss_weight: {} }}\n", top, one_in(10) ? 0.01 : 0);
      if (one_in(10)) kept.insert(top);
      if (one_in(10) || i == 11) gradients[top] = spread_values(shape, seed + i);
    }
  }

  Tensors run(const std::string& device, const NetSetup& setup) const {
    TestNet test(text, device, setup);
    test.kept = kept;
    Tensors results = test.backward(inputs, gradients);
    results["the loss"] = Tensor({}, test.loss);
    return results;
  }

  std::string text;
  Tensors inputs;
  Tensors gradients;
  std::set<std::string> kept;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(passes)

BOOST_DATA_TEST_CASE(tangled_nets_keep_their_results, available_devices(), device) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const TangledNet net(seed);
    BOOST_TEST_INFO_SCOPE(net.text);
    const Tensors plain = net.run(
        device, {.compile = {.fuse = false, .propagate_layouts = false, .reuse_memory = false}});
    for (const auto& [name, values] : net.run(device, {.compile = {.recompute = seed % 3 == 0}}))
      expect_close(values, plain.at(name), 1e-4, name);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
