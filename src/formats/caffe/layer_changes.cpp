#include "formats/caffe/layer_changes.h"

#include <set>

#include "core/error.h"
#include "core/text.h"
#include "formats/caffe/upgrade.h"

namespace lockstep::inline formats {
namespace {

// A param block belongs to the blob at its position, so it keeps the fields that are not named.
void overlay_layer(proto::LayerParameter& layer, proto::LayerParameter changes) {
  for (int i = 0; i < changes.param_size(); ++i)
    overlay(i < layer.param_size() ? *layer.mutable_param(i) : *layer.add_param(),
            changes.param(i));
  changes.clear_param();
  overlay(layer, changes);
}

}  // namespace

LayerChanges::LayerChanges(std::string_view text) {
  // A semicolon in quotes or braces belongs to the prototxt.
  char quote = 0;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote != 0) {
      if (letter == '\\') ++i;
      if (letter == quote) quote = 0;
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
    } else if (letter == '{' || letter == '}') {
      depth += letter == '{' ? 1 : -1;
    } else if (letter == ';' && depth == 0) {
      add(text.substr(start, i - start));
      start = i + 1;
    }
  }
  add(text.substr(start));
}

void LayerChanges::add(std::string_view text) {
  text = trimmed(text);
  if (text.empty()) return;
  const std::size_t colon = text.find(':');
  if (colon == std::string_view::npos)
    fail("--set_layer takes `NAME: FIELDS`, but has \"{}\".", text);
  Change& change = changes_.emplace_back();
  change.selector = trimmed(text.substr(0, colon));
  parse_prototxt(text.substr(colon + 1), "--set_layer", change.fields);
  upgrade_transform(change.fields);
}

NetDescription LayerChanges::applied_to(NetDescription net) const {
  for (const Change& change : changes_) {
    for (LayerDescription& layer : net.layers) {
      if (change.is_for(layer)) overlay_layer(layer.config, change.fields);
    }
  }
  return net;
}

void LayerChanges::check_against(const std::vector<NetDescription>& nets) const {
  std::set<std::string> known;
  for (const NetDescription& net : nets) {
    for (const LayerDescription& layer : net.layers)
      known.insert({layer.config.name(), layer.config.type()});
  }
  for (const Change& change : changes_) {
    if (known.contains(change.selector)) continue;
    fail("--set_layer: no layer has the name or type \"{}\".{}", change.selector,
         suggestion(change.selector, {known.begin(), known.end()}));
  }
}

}  // namespace lockstep::inline formats
