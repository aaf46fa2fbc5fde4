#include "graph/ops/roi_pooling.h"

#include "core/error.h"
#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// The forward and backward ops both take the image indices and the boxes as their first inputs.
RoiGeometry roi_geometry(const Lowering& node, const Shape& map, const RoiBins& bins) {
  return {.images = node.input(0).floats(),
          .boxes = node.input(1).floats(),
          .scale = bins.scale,
          .regions = node.input(0).shape().count(),
          .height = map[2],
          .width = map[3],
          .channels = map[1],
          .bin_rows = bins.rows,
          .bin_columns = bins.columns};
}

class RoiGradientOp final : public ChannelsLastOp {
 public:
  explicit RoiGradientOp(const RoiBins& bins) : bins_(bins) {}

  void lower(Lowering& node) const override {
    const DeviceTensor dx = node.output();
    launch_clear(node, dx);
    node.launch(RoiPoolGradient{{},
                                roi_geometry(node, dx.shape(), bins_),
                                node.input(2).floats(),
                                node.input(3).floats(),
                                dx.floats()},
                {dx.shape()[0], dx.shape()[1]});
  }

 private:
  RoiBins bins_;
};

class RoiOp final : public ChannelsLastOp {
 public:
  explicit RoiOp(const RoiBins& bins) : bins_(bins) {}

  Values gradient(const Backward& node) const override {
    const Value x = node.inputs[2];
    const Values inputs{node.inputs[0], node.inputs[1], node.gradients[0], node.outputs[1]};
    return {Value(), Value(),
            x.graph().add(std::make_shared<RoiGradientOp>(bins_), inputs, x.shape())};
  }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    // A region may name any image.
    return AxisRole::parallel_if(axis == (input < 2 ? 0 : 1), axis);
  }

  void lower(Lowering& node) const override {
    const RoiGeometry geometry = roi_geometry(node, node.input(2).shape(), bins_);
    node.launch(
        RoiPool{
            {}, geometry, node.input(2).floats(), node.output(0).floats(), node.output(1).floats()},
        {geometry.regions * bins_.rows * bins_.columns, geometry.channels});
  }

 private:
  RoiBins bins_;
};

}  // namespace

Value roi_pool(Value x, Value images, Value boxes, const RoiBins& bins) {
  if (x.shape().rank() != 4 || x.shape().count(2) > kExactInFloat) {
    fail("the first bottom is {}, but must be maps of at most {} positions.", x.shape(),
         kExactInFloat);
  }
  const ValueInfo pooled{.shape = {images.shape().count(), x.shape()[1], bins.rows, bins.columns}};
  return x.graph().add(std::make_shared<RoiOp>(bins), {images, boxes, x},
                       std::vector(2, pooled))[0];
}

}  // namespace lockstep::inline graph
