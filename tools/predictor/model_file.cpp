#include "predictor/model_file.h"

#include <fmt/ranges.h>

#include "compiler/provenance.h"
#include "core/error.h"
#include "formats/caffe/blob.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

void require_one_input(DeployNet& deploy) {
  std::erase_if(deploy.inputs, [](const DeployInput& input) {
    return !input.layer;
  });  // Building the net names those.
  if (deploy.inputs.size() == 1) return;
  std::vector<std::string> names;
  for (const DeployInput& input : deploy.inputs) names.push_back(input.name);
  fail("{}: predictor feeds one input, but \"{}\" would need {}. Choose others with --blobs.",
       deploy.net.file, fmt::join(deploy.outputs, "\", \""),
       names.empty() ? "none" : fmt::format("\"{}\"", fmt::join(names, "\" and \"")));
}

std::optional<Shape> declared_shape(const DeployInput& input) {
  const proto::LayerParameter& config = input.layer->config;
  if (traits_of(config).role != LayerRole::Input) return std::nullopt;
  const auto& shapes = config.input_param().shape();
  const auto top =
      static_cast<int>(std::ranges::find(config.top(), input.name) - config.top().begin());
  const int own = shapes.size() == 1 ? 0 : top;
  return at(input.layer->place(), [&] {
    if (own >= shapes.size() || shapes[own].dim().empty() || to_shape(shapes[own]).count() == 0)
      fail("give each top a shape, whose first axis is the batch.");
    return to_shape(shapes[own]);
  });
}

}  // namespace

ModelFile::ModelFile(const std::string& path, std::vector<std::string> blobs) {
  NetDescription net = read_test_net(path);
  if (std::ranges::none_of(net.layers, brings_samples, &LayerDescription::config))
    fail("{} has no Input layer, and no data layer in the TEST phase. Add one.", net.file);
  for (const auto& [config, line] : net.layers) {
    if (const auto ignored = ignore_label_of(config)) ignored_label_ = ignored;
    if (!brings_samples(config)) checksum_ = extend_checksum(checksum_, config.SerializeAsString());
  }
  deploy_ = make_deploy_net(std::move(net), std::move(blobs), DeployStyle::Probabilities);
  if (outputs().empty())
    fail("{} has no outputs. Name the blobs to write with --blobs.", deploy_.net.file);
  require_one_input(deploy_);
  const proto::LayerParameter& source = deploy_.inputs[0].layer->config;
  input_ = {source, traits_of(source), declared_shape(deploy_.inputs[0])};
  last_output_ = deploy_.inputs[0].name;
  for (const auto& [config, line] : deploy_.net.layers) {
    for (const std::string& top : config.top()) {
      if (std::ranges::count(outputs(), top) > 0) last_output_ = top;
    }
  }
}

Index ModelFile::own_batch() const {
  return input_.shape ? (*input_.shape)[0] : input_.traits.data.batch_size;
}

}  // namespace lockstep::predictor
