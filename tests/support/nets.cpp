#include "support/nets.h"

#include <fmt/ranges.h>

#include <numeric>
#include <random>

#include "net/report.h"
#include "support/expect.h"

namespace lockstep::test {

NetDescription parse_net(const std::string& text, proto::Phase phase) {
  proto::NetParameter net;
  const Locations locations = parse_prototxt(text, "net.prototxt", net);
  proto::NetState state = net.state();
  state.set_phase(phase);
  return select_layers(describe_net(net, locations), state);
}

std::string input(const std::string& name, const Shape& shape) {
  return fmt::format(
      "layer {{ name: '{0}' type: 'Input' top: '{0}' input_param {{ shape {{ dim: [{1}] }} }} }}\n",
      name, fmt::join(shape.extents(), ","));
}

std::vector<std::string> built_in_types() {
  std::vector<std::string> types = layer_type_names();
  std::erase(types, "Formula");
  std::erase(types, "WeightedLoss");
  return types;
}

TestNet::TestNet(NetDescription description, Context own_context, const NetSettings& settings,
                 Precision precision)
    : context(std::move(own_context)),
      executor(*context.device, context.world, precision),
      net(std::move(description), settings, executor, context.world) {}

Tensors TestNet::run(CompiledNet& program, const Tensors& inputs) {
  for (const auto& [name, values] : inputs) program.set_input(name, values);
  net.seek(0);
  net.run(program);
  const std::vector<float> report = net.read_report();
  net.raise_faults(report);
  loss = report[report::kLoss];
  Tensors results;
  for (const Output& output : program.outputs(report)) results[output.name] = output.value;
  for (const std::string& name : kept) results[name] = program.blob(name);
  return results;
}

Tensors TestNet::forward(const Tensors& inputs) {
  Request request{.kept = kept};
  for (const auto& [name, values] : inputs) request.input_shapes[name] = values.shape;
  return run(*net.compile(request), inputs);
}

Tensors TestNet::backward(const Tensors& inputs, const Tensors& output_gradients) {
  Request request{.work = Work::Backward, .kept = kept};
  for (const auto& [name, values] : inputs) request.input_shapes[name] = values.shape;
  for (const auto& [name, values] : inputs) request.kept_gradients.insert(name);
  for (const auto& [name, values] : output_gradients) request.fed_gradients.insert(name);
  const auto program = net.compile(request);
  for (const auto& [name, values] : output_gradients) program->set_gradient(name, values);

  Tensors results = run(*program, inputs);
  for (const auto& [name, values] : inputs) results["d " + name] = program->gradient(name);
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
  for (const auto& [name, value] : test.net.outline().inputs) {
    inputs.try_emplace(name, spread_values(value.shape(), ++seed));
  }
  Tensors weights;
  for (const Blob& output : test.net.outline().outputs) {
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
      if (!parameters.all()[use.parameter].learned) continue;
      Tensor values = parameters.read(use);
      compare(name, values, [&] { parameters.write(use, values); });
    }
  }
  BOOST_TEST(largest > 10 * kTolerance, "the gradients are too small to tell anything");
}

}  // namespace lockstep::test
