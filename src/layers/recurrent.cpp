// RNN and LSTM, unrolled over time. Their bottoms are time x streams x anything.
#include <glog/logging.h>

#include "graph/graph.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

struct LstmState {
  Value cell;
  Value hidden;
};

// The gates' inputs lie along the last axis, in the order input, forget, output, candidate.
LstmState lstm_step(Value cell, Value gate_inputs, Value continues) {
  const Values gates = split(gate_inputs, -1, std::vector(4, cell.shape()[-1]));
  const Value next = sigmoid(gates[1]) * (continues * cell) + sigmoid(gates[0]) * tanh(gates[3]);
  return {next, sigmoid(gates[2]) * tanh(next)};
}

Values lstm_unit_layer(Layer& layer) {
  const Value cell = layer.bottom(0);
  const Value continues = stop_gradient(layer.bottom(2));
  const Shape& shape = cell.shape();
  if (shape.rank() != 3 || layer.bottom(1).shape() != shape.with(2, 4 * shape[2])) {
    fail("the cells are {} and the gates {}, but must be 1 x N x D and 1 x N x 4D.", shape,
         layer.bottom(1).shape());
  }
  const LstmState next = lstm_step(cell, layer.bottom(1), reshape(continues, shape.with(2, 1)));
  return {next.cell, next.hidden};
}

// What both layers do with their bottoms: x, the marks of continuation, optionally an input that is
// the same at every step and, with expose_hidden, the first states.
class Unrolling {
 public:
  Unrolling(Layer& layer, int state_count)
      : layer_(layer), config_(layer.config().recurrent_param()), width_(config_.num_output()) {
    const Shape& shape = layer.bottom(0).shape();
    if (width_ == 0) fail("recurrent_param needs a num_output above 0.");
    if (shape.rank() < 2 || layer.bottom(1).shape() != shape.slice(0, 2)) {
      fail("the bottoms are {} and {}, but must be T x N x ... and T x N.", shape,
           layer.bottom(1).shape());
    }
    if (layer.bottom(0).graph().ranks() > 1 && !info(layer.bottom(0)).is_replicated() &&
        !layer.splits_global_batch()) {
      LOG_FIRST_N(WARNING, 1)
          << "Layer \"" << layer.config().name()
          << "\" runs over each rank's own rows. If those are a data layer's, and a sequence goes "
             "on from one batch to the next, put a Gather before it.";
    }
    steps_ = shape[0];
    streams_ = shape[1];
    constexpr Index kMostSteps = 20000;
    if (steps_ < 1 || steps_ > kMostSteps)
      fail("there are {} time steps, but may be 1 to {}.", steps_, kMostSteps);
    const int exposed = config_.expose_hidden() ? state_count : 0;
    const int own = static_cast<int>(layer.bottoms().size()) - exposed;
    if (own != 2 && own != 3) fail("the layer takes {} or {} bottoms.", 2 + exposed, 3 + exposed);
    has_static_ = own == 3;
    for (int i = 0; i < state_count; ++i) {
      const Shape each{streams_, width_};
      first_states.push_back(exposed > 0 ? reshape(stop_gradient(layer.bottom(own + i)), each)
                                         : layer.state(each));
    }
    for (const Value marks :
         split(stop_gradient(layer.bottom(1)), 0, std::vector<Index>(steps_, 1)))
      continues.push_back(reshape(marks, {streams_, 1}));
  }

  Index width() const { return width_; }
  Value weights(Index outputs, Index inputs) {
    return layer_.parameter({{outputs, inputs}, config_.weight_filler()});
  }
  Value bias(Index outputs) { return layer_.bias({outputs}, config_.bias_filler()); }
  static Value times(Value x, Value weights) { return matmul(x, weights, {.right = true}); }

  // The inputs' part of every step, in one product.
  Values projected_inputs(Index outputs) {
    const Index features = layer_.bottom(0).shape().count(2);
    Value y =
        times(reshape(layer_.bottom(0), {steps_ * streams_, features}), weights(outputs, features));
    y = y + bias(outputs);
    if (has_static_) {
      const Value fixed = layer_.bottom(2);
      const Index size = fixed.shape().count(1);
      y = reshape(y, {steps_, streams_, outputs}) +
          times(reshape(fixed, {streams_, size}), weights(outputs, size));
    }
    return by_step(reshape(y, {steps_ * streams_, outputs}));
  }

  Values tops(Value outputs, const Values& last_states) {
    Values result{reshape(outputs, {steps_, streams_, width_})};
    for (std::size_t i = 0; i < last_states.size(); ++i) {
      if (config_.expose_hidden()) {
        result.push_back(reshape(stop_gradient(last_states[i]), {1, streams_, width_}));
      } else {
        layer_.set_state(first_states[i], last_states[i]);
      }
    }
    return result;
  }

  Values first_states;
  Values continues;  // For each step, 0 where a stream starts a new sequence.

 private:
  Values by_step(Value x) const { return split(x, 0, std::vector(steps_, streams_)); }

  Layer& layer_;
  const proto::RecurrentParameter& config_;
  Index width_;
  Index steps_ = 0;
  Index streams_ = 0;
  bool has_static_ = false;
};

Values lstm_layer(Layer& layer) {
  Unrolling time(layer, 2);
  const Values inputs = time.projected_inputs(4 * time.width());
  const Value recurrent = time.weights(4 * time.width(), time.width());
  LstmState state{.cell = time.first_states[1], .hidden = time.first_states[0]};
  Values outputs;
  for (std::size_t t = 0; t < inputs.size(); ++t) {
    const Value gates = inputs[t] + Unrolling::times(time.continues[t] * state.hidden, recurrent);
    state = lstm_step(state.cell, gates, time.continues[t]);
    outputs.push_back(state.hidden);
  }
  return time.tops(concat(outputs, 0), {state.hidden, state.cell});
}

Values rnn_layer(Layer& layer) {
  Unrolling time(layer, 1);
  const Values inputs = time.projected_inputs(time.width());
  const Value recurrent = time.weights(time.width(), time.width());
  Value hidden = time.first_states[0];
  Values history;
  for (std::size_t t = 0; t < inputs.size(); ++t) {
    hidden = tanh(inputs[t] + Unrolling::times(time.continues[t] * hidden, recurrent));
    history.push_back(hidden);
  }
  const Value projected =
      Unrolling::times(concat(history, 0), time.weights(time.width(), time.width()));
  return time.tops(tanh(projected + time.bias(time.width())), {hidden});
}

const Registration kRecurrentLayers{
    {"LSTM", lstm_layer, {2, 5}, {1, 3}, LayerTraits{.is_recurrent = true}},
    {"RNN", rnn_layer, {2, 4}, {1, 2}, LayerTraits{.is_recurrent = true}},
    {"LSTMUnit", lstm_unit_layer, 3, 2},
};

}  // namespace
}  // namespace lockstep::inline layers
