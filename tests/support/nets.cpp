#include "support/nets.h"

#include <fmt/ranges.h>

#include <numeric>
#include <random>

#include "compiler/rewrites.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

NetSetup in_precision(NetSetup setup, Precision precision) {
  setup.compile.precision = precision;
  return setup;
}

}  // namespace

NetDescription parse_net(const std::string& text, proto::Phase phase) {
  proto::NetParameter net;
  const FieldLocations locations = parse_prototxt(text, "net.prototxt", net);
  return select_layers(describe_net(net, locations), phase);
}

std::string input(const std::string& name, const Shape& shape) {
  return fmt::format(
      "layer {{ name: '{0}' type: 'Input' top: '{0}' input_param {{ shape {{ dim: [{1}] }} }} }}\n",
      name, fmt::join(shape.extents(), ","));
}

std::vector<std::string> built_in_types() {
  std::vector<std::string> types = layer_type_names();
  std::erase_if(types, [](const std::string& type) {
    const LayerTraits traits = find_layer_type(type)->traits.of({});
    return traits.is_users_code && !traits.runs_on_host;
  });
  return types;
}

TestNet::TestNet(NetDescription description, Context own_context, const NetSetup& setup,
                 Precision precision)
    : context(std::move(own_context)),
      net(std::move(description), context, in_precision(setup, precision)) {
  net.initialize();
}

// The gradients of the inputs come under "d <name>".
Tensors TestNet::run(ProgramKey key, const Tensors& inputs, const Tensors& output_gradients) {
  PassInputs given;
  for (const std::string& name : kept) key.kept.insert(top(name));
  for (const auto& [name, values] : inputs) {
    const int first = net.info().tops_named(name).front();
    given.tops[first] = TensorRef::holding(values);
    if (key.mode == Mode::Backward) key.kept_gradients.insert(first);
  }
  for (const auto& [name, values] : output_gradients) {
    key.fed_gradients.insert(top(name));
    given.gradients[top(name)] = TensorRef::holding(values);
  }
  runner.loader().seek(0);
  const PassResult result = runner.run(key, given);
  const auto& program = result.program;

  loss = result.metrics.loss();
  Tensors results;
  for (const Output& output : result.outputs()) results[output.name] = output.value;
  for (const std::string& name : kept) results[name] = read(*program, name);
  for (const int index : key.kept_gradients)
    results["d " + net.info().tops[index].name] = program->gradient(index).download(net.executor());
  return results;
}

Tensors TestNet::forward(const Tensors& inputs) { return run({}, inputs, {}); }

Tensors TestNet::backward(const Tensors& inputs, const Tensors& output_gradients) {
  Tensors results = run({.mode = Mode::Backward}, inputs, output_gradients);
  const ParameterStore& parameters = net.parameters();
  for (const auto& [key, layer] : parameters.layers()) {
    for (int i = 0; const ParameterUse& use : parameters.of_layer(layer)) {
      results[fmt::format("d {} {}", key.first, i++)] =
          parameters.read(use, parameters.gradients());
    }
  }
  return results;
}

Tensor spread_values(const Shape& shape, unsigned seed) {
  Tensor tensor(shape);
  const auto count = static_cast<float>(round_up(shape.count(), 2));
  // The seed also shifts them, so that two arrays do not tie.
  const float shift = 0.25F + 0.25F * static_cast<float>(seed % 3);
  for (float i = 0; float& value : tensor.values) value = 2 * (i++ + shift) / count - 1;
  std::ranges::shuffle(tensor.values, std::mt19937(seed));
  return tensor;
}

void expect_true_gradients(const std::string& text, const std::string& device,
                           const Tensors& fixed) {
  constexpr float kStep = 2e-3F;
  constexpr double kTolerance = 3e-3;
  TestNet test(text, device);
  ParameterStore& parameters = test.net.parameters();
  unsigned seed = 0;
  Tensors inputs = fixed;
  for (const auto& [name, value] : test.net.info().forward().inputs) {
    inputs.try_emplace(name, spread_values(value.shape(), ++seed));
  }
  Tensors weights;
  for (const Blob& output : test.net.info().forward().outputs) {
    if (output.loss_weight == 0) weights[output.name] = spread_values(output.value.shape(), ++seed);
  }
  const auto objective = [&] {
    const Tensors outputs = test.forward(inputs);
    double total = test.loss;
    for (const auto& [name, weight] : weights) {
      const std::vector<float>& values = outputs.at(name).values;
      for (std::size_t i = 0; i < values.size(); ++i) total += 1.0 * values[i] * weight.values[i];
    }
    return total;
  };

  const Tensors gradients = test.backward(inputs, weights);
  double largest = 0;
  const auto compare = [&](const std::string& name, Tensor& variable, const auto& apply) {
    Tensor slopes(variable.shape);
    for (std::size_t i = 0; i < variable.values.size(); ++i) {
      const float original = variable.values[i];
      const auto objective_at = [&](float value) {
        variable.values[i] = value;
        apply();
        return objective();
      };
      const double rise = objective_at(original + kStep) - objective_at(original - kStep);
      slopes.values[i] = static_cast<float>(rise / (2 * kStep));
      largest = std::max<double>(largest, std::abs(slopes.values[i]));
      variable.values[i] = original;
    }
    apply();
    expect_close(gradients.at(name), slopes, kTolerance, name);
  };
  for (auto& [name, values] : inputs) {
    if (!fixed.contains(name)) compare("d " + name, values, [] {});
  }
  for (const auto& [key, layer] : parameters.layers()) {
    for (int i = 0; const ParameterUse& use : parameters.of_layer(layer)) {
      const std::string name = fmt::format("d {} {}", key.first, i++);
      if (!parameters.all()[use.parameter].trainable) continue;
      Tensor values = parameters.read(use);
      compare(name, values, [&] { parameters.write(use, values); });
    }
  }
  BOOST_TEST(largest > 10 * kTolerance, "the gradients are too small to tell anything");
}

}  // namespace lockstep::test
