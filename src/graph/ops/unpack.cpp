#include "graph/ops/unpack.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class UnpackOp final : public ChannelsLastOp {
 public:
  enum Input { kPixels, kEdits, kMeans, kScales, kPartners };

  void lower(Lowering& node) const override {
    const DeviceTensor pixels = node.input(kPixels);
    const DeviceTensor means = node.input(kMeans);
    const DeviceTensor result = node.output();
    const Shape& shape = result.shape();
    const bool are_bytes = pixels.info.type == DataType::Byte;
    const UnpackImages kernel{
        .bytes = are_bytes ? static_cast<const std::uint8_t*>(pixels.address) : nullptr,
        .floats = are_bytes ? nullptr : pixels.floats(),
        .edits = static_cast<const ImageEdits*>(node.input(kEdits).address),
        .partners = node.input_count() > kPartners ? node.input(kPartners).floats() : nullptr,
        .means = means.floats(),
        .scales = node.input(kScales).floats(),
        .result = result.floats(),
        .height = Divisor(shape[2]),
        .columns = shape[3] * shape[1],
        .channels = shape[1],
        .mean_pitch = means.shape()[0] > 1 ? means.shape()[1] : 0};
    node.launch(kernel, {shape[0] * shape[2], kernel.columns});
  }
};

}  // namespace

Value unpack_images(const PackedImages& images, Index count) {
  Values inputs{images.pixels, images.edits, images.means, images.scales};
  if (images.partners) inputs.push_back(images.partners);
  return images.pixels.graph().add(std::make_shared<UnpackOp>(), inputs,
                                   images.pixels.shape().with(0, count));
}

}  // namespace lockstep::inline graph
