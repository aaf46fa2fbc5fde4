#include "graph/ops/unpack.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class UnpackOp final : public ChannelsLastOp {
 public:
  enum Input { kPixels, kEdits, kMeans, kScales, kPartners };

  void lower(Lowering& node) const override {
    const PackedArrays images{
        .pixels = node.input(kPixels).address,
        .pixel_type = node.input(kPixels).info.type,
        .edits = node.input(kEdits).address,
        .partners = node.input_count() > kPartners ? node.input(kPartners).floats() : nullptr,
        .means = node.input(kMeans).floats(),
        .means_shape = node.input(kMeans).shape(),
        .scales = node.input(kScales).floats()};
    const DeviceTensor result = node.output();
    node.call(plan_unpacking(node.target().device, images, result.floats(), result.shape()));
  }
};

}  // namespace

Value unpack_images(const PackedImages& images, Index count) {
  Values inputs{images.pixels, images.edits, images.means, images.scales};
  if (images.partners) inputs.push_back(images.partners);
  return images.pixels.graph().add(std::make_shared<UnpackOp>(), inputs,
                                   images.pixels.shape().with(0, count));
}

std::unique_ptr<Routine> plan_unpacking(Device& device, const PackedArrays& images, float* result,
                                        const Shape& shape) {
  const bool are_bytes = images.pixel_type == DataType::Byte;
  const UnpackImages kernel{
      .bytes = are_bytes ? static_cast<const std::uint8_t*>(images.pixels) : nullptr,
      .floats = are_bytes ? nullptr : static_cast<const float*>(images.pixels),
      .edits = static_cast<const ImageEdits*>(images.edits),
      .partners = images.partners,
      .means = images.means,
      .scales = images.scales,
      .result = result,
      .height = Divisor(shape[2]),
      .columns = shape[3] * shape[1],
      .channels = shape[1],
      .mean_pitch = images.means_shape[0] > 1 ? images.means_shape[1] : 0};
  return device.plan(KernelCall{kernel, {shape[0] * shape[2], kernel.columns}});
}

}  // namespace lockstep::inline graph
