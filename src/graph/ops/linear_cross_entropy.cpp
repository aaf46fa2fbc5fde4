#include "graph/ops/linear_cross_entropy.h"

#include <algorithm>
#include <bit>

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// Each chunk reads the weights twice and adds to their gradient, so chunks are few and large.
Index rows_per_chunk(Index rows, Index features) {
  constexpr Index kMostChunks = 16;
  constexpr Index kUsualRows = 4096;
  const Index fewest = rows > features ? 2 : 1;  // Fewer logits than weights are not worth a cut.
  const Index chunks = std::clamp(divide_up(rows, kUsualRows), fewest, kMostChunks);
  return std::min(round_up(divide_up(rows, chunks), 8), rows);
}

// The classes of a row of logits, with the padding. The weights must be padded to match, which a
// few rows do not pay for.
Index padded_classes(Index classes, Index rows, Index pitch_multiple) {
  constexpr Index kLeastRows = 128;
  constexpr Index kWholeCacheLines = 64;
  if (classes % pitch_multiple == 0 || rows < kLeastRows) return classes;
  return round_up(classes, kWholeCacheLines);
}

// Enough for a GPU's threads, while their statistics stay small beside the logits.
Index parts_per_row(Index classes) {
  return std::clamp<Index>(static_cast<Index>(std::bit_floor(std::size_t(classes / 32))), 16, 256);
}

Values add_sweep(const Values& inputs, LinearCrossEntropyOp::Form form, bool is_backward) {
  using enum LinearCrossEntropyOp::Input;
  using enum LinearCrossEntropyOp::Output;
  const Shape& weights = inputs[kWeights].shape();
  const int class_axis = form.weights_transposed ? 0 : 1;
  const Index classes = weights[class_axis];
  const Index rows = inputs[kLabels].shape().count();
  const Index chunk = rows_per_chunk(rows, weights[1 - class_axis]);
  const Index pitch = padded_classes(classes, rows, form.pitch_multiple);
  const bool has_bias = inputs[kBias].shape().count() > 0;
  const bool pads = pitch > classes;

  std::vector<ValueInfo> outputs(kOutputCount, {.shape = {0}});
  outputs[kLogits].shape = {chunk, pitch};
  outputs[kLikelihoods].shape = inputs[kLabels].shape();
  outputs[kRowStatistics].shape = {2, chunk};
  outputs[kPartStatistics].shape = {2, chunk, parts_per_row(classes)};
  if (pads) outputs[kPaddedWeights].shape = weights.with(class_axis, pitch);
  if (pads && has_bias) outputs[kPaddedBias].shape = {pitch};
  if (is_backward) {
    outputs[kXGradient].shape = inputs[kX].shape();
    outputs[kWeightGradient].shape = weights;
    outputs[kPaddedWeightGradient].shape = outputs[kPaddedWeights].shape;
    if (has_bias) outputs[kBiasGradients].shape = {rows > 0 ? divide_up(rows, chunk) : 0, classes};
  }
  return inputs[kX].graph().add(std::make_shared<LinearCrossEntropyOp>(form), inputs, outputs);
}

class Sweep {
  using enum LinearCrossEntropyOp::Input;
  using enum LinearCrossEntropyOp::Output;

 public:
  Sweep(Lowering& node, bool weights_transposed)
      : node_(node),
        transposed_(weights_transposed),
        logits_(node.output(kLogits)),
        classes_(node.input(kWeights).shape()[transposed_ ? 0 : 1]),
        features_(node.input(kWeights).shape()[transposed_ ? 1 : 0]),
        pitch_(logits_.shape()[1]),
        weights_(pads() ? node.output(kPaddedWeights) : node.input(kWeights)),
        bias_(pads() ? node.output(kPaddedBias) : node.input(kBias)),
        weight_gradient_(node.output(pads() ? kPaddedWeightGradient : kWeightGradient)) {}

  void lower() {
    const Index rows = node_.input(kLabels).shape().count();
    if (rows == 0) return launch_clear(node_, weight_gradient_);
    if (pads()) pad_or_crop(node_.input(kWeights), weights_);
    if (pads()) pad_or_crop(node_.input(kBias), bias_);
    const Index size = logits_.shape()[0];
    for (Index first = 0; first < rows; first += size) {
      const Chunk chunk{first / size, first, std::min(size, rows - first)};
      compute_logits(chunk);
      compute_likelihoods(chunk);
      if (is_used(node_.input(kLikelihoodGradient))) compute_gradients(chunk);
    }
    if (pads()) pad_or_crop(weight_gradient_, node_.output(kWeightGradient));
  }

 private:
  struct Chunk {
    Index number;
    Index first;
    Index rows;
  };

  static bool is_used(const DeviceTensor& array) { return array.shape().count() > 0; }
  bool pads() const { return pitch_ > classes_; }

  void* rows_of(const DeviceTensor& array, Chunk chunk) const {
    return (array.numbers() + chunk.first * features_).address;
  }

  LabelledScores scores_of(Chunk chunk) const {
    float* const statistics = node_.output(kRowStatistics).floats();
    return {logits_.numbers(), statistics, node_.input(kLabels).floats() + chunk.first,
            statistics + chunk.rows, pitch_};
  }

  void pad_or_crop(const DeviceTensor& source, const DeviceTensor& destination) {
    if (!is_used(destination)) return;
    const auto matrix = [](const DeviceTensor& array) -> Matrices {
      const Index columns = array.shape()[-1];
      return {array.numbers(), array.shape().count() / columns, columns};
    };
    const PadOrCrop kernel{{}, matrix(source), matrix(destination)};
    node_.launch(kernel, kernel.domain());
  }

  void multiply(MatrixProduct product) {
    product.precision = node_.precision_of(logits_);
    node_.call(node_.target().device.plan(product));
  }

  void compute_logits(Chunk chunk) {
    multiply({.rows = chunk.rows,
              .columns = pitch_,
              .depth = features_,
              .left = rows_of(node_.input(kX), chunk),
              .right = weights_.address,
              .right_transposed = transposed_,
              .result = logits_.address,
              .epilogue = {.bias = is_used(bias_) ? bias_.floats() : nullptr},
              .wide = {.left = node_.is_wide(node_.input(kX)), .right = node_.is_wide(weights_)},
              .narrow_right = node_.narrow_type(weights_)});
  }

  void compute_likelihoods(Chunk chunk) {
    const DeviceTensor statistics = node_.output(kPartStatistics);
    const Index count = statistics.shape()[2];
    const SoftmaxParts parts{.scores = logits_.numbers(),
                             .classes = classes_,
                             .pitch = pitch_,
                             .maxima = statistics.floats(),
                             .totals = statistics.floats() + chunk.rows * count,
                             .parts = count};
    node_.launch(parts, {chunk.rows, count});
    node_.launch(
        Reduce<Skeleton::ReduceColumns, Largest>{.operand = parts.maxima,
                                                 .result = node_.output(kRowStatistics).floats(),
                                                 .rows = rows_apart(count),
                                                 .results_per_group = 1},
        {1, count, chunk.rows});
    float* const likelihoods = node_.output(kLikelihoods).floats() + chunk.first;
    node_.launch(LogLikelihoodOfParts{{}, {{}, scores_of(chunk), likelihoods}, parts},
                 {1, count, chunk.rows});
  }

  void compute_gradients(Chunk chunk) {
    const float* const weight_of_row = node_.input(kLikelihoodGradient).floats() + chunk.first;
    node_.launch(LogLikelihoodGradient{{}, scores_of(chunk), weight_of_row, logits_.numbers()},
                 {chunk.rows, pitch_});
    if (const DeviceTensor gradient = node_.output(kXGradient); is_used(gradient)) {
      multiply({.rows = chunk.rows,
                .columns = features_,
                .depth = pitch_,
                .left = logits_.address,
                .right = weights_.address,
                .right_transposed = !transposed_,
                .result = rows_of(gradient, chunk),
                .wide = {.right = node_.is_wide(weights_), .result = node_.is_wide(gradient)},
                .narrow_right = node_.narrow_type(weights_)});
    }
    if (is_used(weight_gradient_)) {
      void* const x = rows_of(node_.input(kX), chunk);
      const bool is_x_wide = node_.is_wide(node_.input(kX));
      multiply({.rows = weight_gradient_.shape()[0],
                .columns = weight_gradient_.shape()[1],
                .depth = chunk.rows,
                .left = transposed_ ? logits_.address : x,
                .left_transposed = true,
                .right = transposed_ ? x : logits_.address,
                .result = weight_gradient_.address,
                .wide = {is_x_wide && !transposed_, is_x_wide && transposed_, true},
                .accumulates = chunk.number > 0});
    }
    if (const DeviceTensor gradients = node_.output(kBiasGradients); is_used(gradients)) {
      node_.launch(
          Reduce<Skeleton::ReduceRows, Sum>{.operand = logits_.numbers(),
                                            .result = gradients.floats() + chunk.number * classes_,
                                            .rows = rows_apart(pitch_),
                                            .results_per_group = classes_},
          {chunk.rows, classes_});
    }
  }

  static StridedRows<1> rows_apart(Index pitch) { return {.axes = 1, .strides = {{{pitch}}}}; }

  Lowering& node_;
  bool transposed_;
  DeviceTensor logits_;
  Index classes_;
  Index features_;
  Index pitch_;
  // As the products take them, with any padding.
  DeviceTensor weights_;
  DeviceTensor bias_;
  DeviceTensor weight_gradient_;
};

}  // namespace

void LinearCrossEntropyOp::drop_gradient(Graph& graph, const Node& node, Output gradient) {
  graph[node.outputs[gradient]].shape = {0};
  if (gradient == kWeightGradient) graph[node.outputs[kPaddedWeightGradient]].shape = {0};
}

Values LinearCrossEntropyOp::gradient(const Backward& node) const {
  Values inputs = node.inputs;
  inputs[kLikelihoodGradient] = node.gradients[kLikelihoods];
  const Values outputs = add_sweep(inputs, form_, true);
  Values gradients{outputs[kXGradient], outputs[kWeightGradient]};
  if (const Shape& bias = inputs[kBias].shape(); bias.count() > 0)
    gradients.push_back(reshape(sum(outputs[kBiasGradients], {0}), bias));
  return gradients;
}

void LinearCrossEntropyOp::lower(Lowering& node) const {
  Sweep(node, form_.weights_transposed).lower();
}

double LinearCrossEntropyOp::multiply_adds(const Graph& graph, const Node& node) const {
  double products = 1;
  for (const Output gradient : {kXGradient, kWeightGradient})
    products += graph[node.outputs[gradient]].shape.count() > 0 ? 1 : 0;
  return products * static_cast<double>(graph[node.inputs[kLabels]].shape.count()) *
         static_cast<double>(graph[node.inputs[kWeights]].shape.count());
}

Values linear_cross_entropy(Value x, Value weights, Value bias, Value labels,
                            LinearCrossEntropyOp::Form form) {
  const Value none = x.graph().declare({.shape = {0}, .storage = Storage::Persistent});
  return add_sweep({x, weights, bias ? bias : none, labels, none}, form, false);
}

}  // namespace lockstep::inline graph
