#include "predictor/served_net.h"

#include <fmt/ranges.h>

#include <set>

#include "formats/caffe/blob.h"
#include "inference/folding.h"
#include "io/file.h"
#include "layers/layer.h"
#include "net/provenance.h"

namespace lockstep::predictor {
namespace {

using Layers = std::vector<LayerDescription>;
using Names = std::set<std::string>;

bool is_source(const proto::LayerParameter& config) {
  const std::string& type = config.type();
  return type == "Input" ||
         (type.ends_with("Data") && type != "DummyData" && config.bottom().empty());
}

bool only_judges(const std::string& name) {
  const LayerType* const type = find_layer_type(name);
  return (type != nullptr && type->is_loss) || name == "Accuracy" || name == "MeanIoU" ||
         name == "HDF5Output";
}

bool has_any(const auto& blobs, const Names& names) {
  return std::ranges::any_of(blobs, [&](const std::string& blob) { return names.contains(blob); });
}

Names tops_of(const Layers& layers) {
  Names tops;
  for (const auto& [config, line] : layers) tops.insert(config.top().begin(), config.top().end());
  return tops;
}

// From the last to the first, so that of several losses the last gets the plain name.
void add_probabilities(Layers& layers) {
  for (Index i = std::ssize(layers) - 1; i >= 0; --i) {
    proto::LayerParameter& loss = layers[i].config;
    const bool is_softmax = loss.type() == "SoftmaxWithLoss";
    if ((!is_softmax && loss.type() != "SigmoidCrossEntropyLoss") || loss.bottom().empty())
      continue;
    const std::string type = is_softmax ? "Softmax" : "Sigmoid";
    const auto does_it = [&](const LayerDescription& other) {
      return other.config.type() == type && has_any(other.config.bottom(), {loss.bottom(0)});
    };
    if (loss.top_size() < 2 && std::ranges::any_of(layers, does_it)) continue;
    LayerDescription added{.line = layers[i].line};
    added.config.set_name(loss.name());
    added.config.set_type(type);
    added.config.add_bottom(loss.bottom(0));
    if (is_softmax) *added.config.mutable_softmax_param() = loss.softmax_param();
    if (loss.top_size() > 1) {
      added.config.add_top(loss.top(1));
      loss.mutable_top()->RemoveLast();
    } else {
      added.config.add_top(tops_of(layers).contains("prob") ? loss.name() + "_prob" : "prob");
    }
    layers.insert(layers.begin() + i, std::move(added));
  }
}

// Gather and Scatter treat each bottom by itself.
void drop_lost_pairs(proto::LayerParameter& config, Names& lost) {
  for (int i = std::min(config.bottom_size(), config.top_size()) - 1; i >= 0; --i) {
    if (config.bottom_size() == 1 || !lost.contains(config.bottom(i))) continue;
    lost.insert(config.top(i));
    config.mutable_bottom()->DeleteSubrange(i, 1);
    config.mutable_top()->DeleteSubrange(i, 1);
  }
}

// Drops losses, metrics and what needs a lost blob. Their tops are then lost too.
void drop_layers(Layers& layers, Names& lost) {
  for (LayerDescription& layer : std::exchange(layers, {})) {
    proto::LayerParameter& config = layer.config;
    if (config.type() == "Gather" || config.type() == "Scatter") drop_lost_pairs(config, lost);
    if (only_judges(config.type()) || has_any(config.bottom(), lost)) {
      lost.insert(config.top().begin(), config.top().end());
      continue;
    }
    config.clear_loss_weight();
    config.clear_propagate_down();
    layers.push_back(std::move(layer));
  }
}

// In the net's order. Constants, such as made-up labels, do not count.
std::vector<std::string> unread_tops(const Layers& layers, Names fed) {
  std::vector<std::string> unread;
  for (const auto& [config, line] : layers) {
    if (!has_any(config.bottom(), fed)) continue;
    for (const std::string& bottom : config.bottom()) std::erase(unread, bottom);
    unread.insert(unread.end(), config.top().begin(), config.top().end());
    fed.insert(config.top().begin(), config.top().end());
  }
  return unread;
}

// What the blobs need that none of the layers gives.
Names needed_from_outside(const Layers& layers, const std::vector<std::string>& blobs) {
  Names needed(blobs.begin(), blobs.end());
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    const proto::LayerParameter& config = layer->config;
    if (!has_any(config.top(), needed)) continue;
    for (const std::string& top : config.top()) needed.erase(top);
    needed.insert(config.bottom().begin(), config.bottom().end());
  }
  return needed;
}

}  // namespace

ServedNet::ServedNet(NetDescription net, std::vector<std::string> blobs)
    : net_{net.file, net.options}, outputs_(std::move(blobs)) {
  Layers sources;
  Names lost;
  for (LayerDescription& layer : net.layers) {
    const proto::LayerParameter& config = layer.config;
    if (const auto ignored = ignore_label_of(config)) ignored_label_ = ignored;
    if (!is_source(config)) {
      checksum_ = extend_checksum(checksum_, config.SerializeAsString());
    } else if (config.type() != "Input" && config.top_size() > 1) {
      lost.insert(config.top().begin() + 1, config.top().end());
    }
    (is_source(config) ? sources : net_.layers).push_back(std::move(layer));
  }
  if (sources.empty())
    fail("{} has no Input layer, and no data layer in the TEST phase. Add one.", net_.file);
  add_probabilities(net_.layers);
  drop_layers(net_.layers, lost);

  Names fed = tops_of(sources);
  if (outputs_.empty()) outputs_ = unread_tops(net_.layers, fed);
  if (outputs_.empty()) fail("{} has no outputs. Name the blobs to write with --blobs.", net_.file);
  Names known = tops_of(net_.layers);
  known.insert(fed.begin(), fed.end());
  std::erase_if(known, [&](const std::string& name) { return lost.contains(name); });
  for (const std::string& name : outputs_) {
    if (lost.contains(name))
      fail("{}: \"{}\" is a loss or needs labels. Name another blob.", net_.file, name);
    if (!known.contains(name))
      fail("{} has no blob \"{}\".{}", net_.file, name,
           suggestion(name, {known.begin(), known.end()}));
  }

  choose_input(sources);
  fed.erase(input_);
  drop_layers(net_.layers, fed);
  last_output_ = input_;
  for (const auto& [config, line] : net_.layers) {
    for (const std::string& top : config.top()) {
      if (std::ranges::count(outputs_, top) > 0) last_output_ = top;
    }
  }
}

void ServedNet::choose_input(const Layers& sources) {
  const Names needed = needed_from_outside(net_.layers, outputs_);
  std::vector<std::string> inputs;
  for (const LayerDescription& layer : sources) {
    for (int top = 0; top < layer.config.top_size(); ++top) {
      if (!needed.contains(layer.config.top(top))) continue;
      source_ = layer.config;
      inputs.push_back(input_ = source_.top(top));
      if (source_.type() != "Input") continue;
      const auto& shapes = source_.input_param().shape();
      const int own = shapes.size() == 1 ? 0 : top;
      declared_ = at(layer.place(), [&] {
        if (own >= shapes.size() || shapes[own].dim().empty() || to_shape(shapes[own]).count() == 0)
          fail("give each top a shape, whose first axis is the batch.");
        return to_shape(shapes[own]);
      });
    }
  }
  if (inputs.size() == 1) return;
  fail("{}: predictor feeds one input, but \"{}\" would need {}. Choose others with --blobs.",
       net_.file, fmt::join(outputs_, "\", \""),
       inputs.empty() ? "none" : fmt::format("\"{}\"", fmt::join(inputs, "\" and \"")));
}

NetDescription ServedNet::taking(const Shape& input) const {
  NetDescription net = net_;
  net.layers.insert(net.layers.begin(), input_layer_for({{input_, input}}, net.file));
  return net;
}

}  // namespace lockstep::predictor
