#include "predictor/sizing.h"

#include "core/error.h"
#include "net/sample_mixing.h"

namespace lockstep::predictor {
namespace {

Index largest_blob(const Stage& stage) {
  Index largest = 1;
  for (const auto& [name, shape] : stage.inputs) largest = std::max(largest, shape.count());
  for (const ServedLayer& layer : stage.layers) {
    for (const auto& [name, shape] : layer.tops) largest = std::max(largest, shape.count());
  }
  return largest;
}

// A data layer's batch_size is the only batch that all training nets are sure to take.
Index own_batch(const ServedNet& net) {
  if (net.declared()) return (*net.declared())[0];
  const proto::LayerParameter& layer = net.source();
  return std::max({layer.data_param().batch_size(), layer.image_data_param().batch_size(),
                   layer.video_data_param().batch_size(), layer.hdf5_data_param().batch_size(),
                   layer.memory_data_param().batch_size(), layer.seg_data_param().batch_size(),
                   layer.window_data_param().batch_size()});
}

}  // namespace

NetSizes::NetSizes(const ServedNet& net, const Shape& sample) : net_(net), sample_(sample) {
  const Index samples = own_batch(net);
  const Blueprint own = outline(samples, "");
  rows_ = rows_of(own, samples);
  largest_blob_ = divide_up(largest_blob(whole_of(own)), samples);
}

Blueprint NetSizes::outline(Index samples, const std::string& weights) const {
  return {net_.taking(Shape{samples}.joined(sample_)), weights, net_.outputs()};
}

// A net may fold something into its first axis, such as the segments of a clip.
Shapes NetSizes::rows_of(const Blueprint& blueprint, Index samples) const {
  Shapes rows;
  for (const auto& [name, shape] : whole_of(blueprint).outputs) {
    if (shape.rank() == 0 || shape.count() == 0 || shape[0] % samples != 0) {
      fail("{}: \"{}\" is {} for {}, so its first axis does not count them. Name another blob.",
           blueprint.original().file, name, shape, counted(samples, "sample"));
    }
    rows[name] =
        shape[0] == samples ? shape.slice(1, shape.rank()) : shape.with(0, shape[0] / samples);
  }
  return rows;
}

Index NetSizes::usual_batch(bool on_gpu) const {
  const Index most_floats = on_gpu ? 1 << 27 : 1 << 23;
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(
      std::clamp<Index>(most_floats / largest_blob_, 1, on_gpu ? 256 : 8))));
}

Blueprint NetSizes::blueprint(Index samples, const std::string& weights) const {
  try {
    if (rows_of(outline(samples, ""), samples) != rows_)
      fail("the shapes of the net's outputs do not follow the batch.");
  } catch (const Error& error) {
    fail("{} That is for a batch of {}. If the net takes only its own, give --batch_size {}.",
         error.what(), samples, own_batch(net_));
  }
  return outline(samples, weights);
}

void check_rows_are_independent(const ServedNet& net, const Shape& sample, Index samples) {
  const auto net_for = [&](Index count) { return net.taking(Shape{count}.joined(sample)); };
  require_independent_rows(net_for, net.outputs(), samples, own_batch(net));
}

Batching::Batching(Index most_samples, Index views)
    : inputs(std::max<Index>(most_samples / views, 1)),
      samples(divide_up(inputs * views, divide_up(inputs * views, most_samples))) {}

Index usual_part_size(Index inputs) {
  const auto share = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(inputs / 32)));
  return std::clamp<Index>(share, 256, 16384);
}

int session_count(const Context& context, const Stage& stage, Index tasks) {
  // Rough, and on the safe side: weights have a packed copy, and results wait to be written.
  constexpr Index kBytesForWeight = 12;
  constexpr Index kBytesForLargestBlob = 32;
  Index spare = context.memory_bytes;
  for (const ServedLayer& layer : stage.layers) spare -= kBytesForWeight * layer.weights;
  const Index fitting = std::min(spare / (kBytesForLargestBlob * largest_blob(stage)), tasks);
  const auto most =
      static_cast<int>(std::clamp<Index>(fitting, 1, context.gpu ? 2 : context.cpu_threads));
  return context.gpu ? most
                     : static_cast<int>(context.cpu_threads / divide_up(context.cpu_threads, most));
}

}  // namespace lockstep::predictor
