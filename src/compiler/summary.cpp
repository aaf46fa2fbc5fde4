#include "compiler/summary.h"

namespace lockstep::inline compiler {
namespace {

std::string dot_string(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '\n' ? "\\n" : letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return result + '"';
}

bool is_statistic(const ParameterInfo& parameter) {
  return parameter.request.role == ParameterRole::Statistic;
}

}  // namespace

std::vector<std::string> summary_lines(const NetInfo& net) {
  const ForwardGraph& forward = net.forward();
  const ParameterTable& parameters = net.parameters;
  std::vector<double> flops(net.description.layers.size());
  double all_flops = 0;
  for (const Node& node : forward.graph.nodes) {
    const double own = 2 * node.op->multiply_adds(forward.graph, node);
    flops[node.origin.layer] += own;
    all_flops += own;
  }

  std::size_t type_width = 16;
  for (const LayerDescription& layer : net.description.layers)
    type_width = std::max(type_width, layer.config.type().size());
  constexpr const char* kRow = "{:<28} {:<{}} {:<28} {:<18} {:>11} {:>10}";
  std::vector lines{fmt::format(fmt::runtime(kRow), "Layer", "Type", type_width, "Top", "Shape",
                                "Parameters", "MFLOPs")};
  for (int last_layer = -1; const Blob& top : forward.tops) {
    const proto::LayerParameter& config = net.description.layers[top.layer].config;
    const bool is_first = std::exchange(last_layer, top.layer) != top.layer;
    Index count = 0;
    for (const ParameterUse& use : parameters.of_layer(top.layer))
      count += is_statistic(parameters.all()[use.parameter]) ? 0 : use.shape.count();
    lines.push_back(fmt::format(
        fmt::runtime(kRow), config.name(), config.type(), type_width, top.name, top.value.shape(),
        is_first && count > 0 ? std::to_string(count) : "",
        is_first && flops[top.layer] > 0 ? fmt::format("{:.2f}", flops[top.layer] / 1e6) : ""));
    lines.back().erase(lines.back().find_last_not_of(' ') + 1);
  }

  Index count = 0;
  Index statistics = 0;
  for (const ParameterInfo& parameter : parameters.all())
    (is_statistic(parameter) ? statistics : count) += parameter.request.shape.count();
  lines.push_back(fmt::format("Parameters: {}", count));
  if (statistics > 0) lines.push_back(fmt::format("Running statistics: {}", statistics));
  lines.push_back(fmt::format(
      "FLOPs of a forward pass, in convolutions and matrix products: {:.0f}", all_flops));
  return lines;
}

std::string to_dot(const NetInfo& net) {
  const std::vector<Blob>& all = net.forward().tops;
  std::string text = fmt::format("digraph {} {{\n  node [shape=box, style=rounded];\n",
                                 dot_string(net.description.options.name()));
  for (int layer = 0; layer < std::ssize(net.description.layers); ++layer) {
    const proto::LayerParameter& config = net.description.layers[layer].config;
    text += fmt::format("  layer{} [label={}];\n", layer,
                        dot_string(config.name() + "\n" + config.type()));
    for (const int bottom : net.bottoms_of[layer]) {
      const Blob& blob = all[bottom];
      text += fmt::format("  layer{} -> layer{} [label={}];\n", blob.layer, layer,
                          dot_string(fmt::format(" {}\n {}", blob.name, blob.value.shape())));
    }
  }
  return text + "}\n";
}

}  // namespace lockstep::inline compiler
