#include "net/parameter_names.h"

#include <set>

#include "net/weight_file.h"

namespace lockstep::inline net {
namespace {

std::vector<std::string> names_tried(const Net& net, int layer, int blob) {
  return tensor_names(net.parameters().key_of(layer), net.description().layers[layer].config, blob);
}

// The first name that a reader tries, unless that would call a third matrix a running statistic.
std::string preferred_name(const Net& net, int layer, int blob) {
  const ParameterStore& parameters = net.parameters();
  const std::vector<std::string> names = names_tried(net, layer, blob);
  const ParameterRequest& own =
      parameters.all()[parameters.of_layer(layer)[blob].parameter].request;
  return blob < 2 || own.role == ParameterRole::Statistic || own.is_adapter ? names.front()
                                                                            : names.back();
}

}  // namespace

std::vector<NamedBlob> named_blobs(const Net& net) {
  std::set<std::string> taken{kSafetensorsMetadataKey};
  const auto unique = [&](std::string name) {
    while (!taken.insert(name).second) name += '\'';
    return name;
  };
  std::map<std::string, std::string> tied;  // By the name in the `param` block.
  std::vector<NamedBlob> blobs;
  for (int layer = 0; layer < std::ssize(net.description().layers); ++layer) {
    const proto::LayerParameter& config = net.description().layers[layer].config;
    for (int blob = 0; const ParameterUse& use : net.parameters().of_layer(layer)) {
      const std::string tie = blob < config.param_size() ? config.param(blob).name() : "";
      if (!tie.empty() && !tied.contains(tie)) tied[tie] = unique(safetensors_name(tie));
      blobs.push_back(
          {tie.empty() ? unique(preferred_name(net, layer, blob)) : tied[tie], layer, use});
      ++blob;
    }
  }
  return blobs;
}

NamedParameters named_parameters(const Net& net,
                                 const std::function<bool(const Parameter&)>& is_wanted) {
  NamedParameters parameters;
  for (const NamedBlob& blob : named_blobs(net)) {
    if (is_wanted(net.parameters().all()[blob.use.parameter]))
      parameters.emplace(blob.name, blob.use);
  }
  return parameters;
}

LazyTensors lazy_tensors(const ParameterStore& store, const NamedParameters& parameters,
                         const float* arena) {
  LazyTensors tensors;
  for (const auto& [name, use] : parameters) {
    tensors[name] = {use.shape, std::bind_front(&ParameterStore::read_pieces, &store, use, arena)};
  }
  return tensors;
}

std::string name_unfit_for_safetensors(const Net& net) {
  std::set<std::string> written;
  std::map<int, std::vector<std::string>> by_layer;
  for (const NamedBlob& blob : named_blobs(net)) {
    written.insert(blob.name);
    by_layer[blob.layer].push_back(blob.name);
  }
  for (auto& [layer, own] : by_layer) {
    own.emplace_back();  // A reader refuses a layer for which it finds one blob more.
    for (int blob = 0; blob < std::ssize(own); ++blob) {
      const std::vector<std::string> tried = names_tried(net, layer, blob);
      const auto found =
          std::ranges::find_if(tried, [&](const auto& name) { return written.contains(name); });
      if ((found == tried.end() ? "" : *found) == own[blob]) continue;
      return fmt::format(
          "{}: safetensors go by name, and \"{}\" is taken. Rename the layer, or the param of that "
          "name.",
          net.description().layers[layer].place(), found == tried.end() ? tried.front() : *found);
    }
  }
  return "";
}

// HDF5 takes a name as a path, and would tidy it.
std::string name_unfit_for_hdf5(const Net& net) {
  for (const auto& [key, layer] : net.parameters().layers()) {
    const std::string path = "/" + key.first + "/";
    if (key.second == 0 && path.find("//") == std::string::npos &&
        path.find("/./") == std::string::npos)
      continue;
    return net.description().layers[layer].place() +
           ": an HDF5 snapshot cannot hold it under this name. Give it a plain name of its own.";
  }
  return "";
}

}  // namespace lockstep::inline net
