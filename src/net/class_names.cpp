#include "net/class_names.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include "compiler/rewrites.h"
#include "core/text.h"
#include "distributed/agreement.h"
#include "formats/class_list.h"

namespace lockstep::inline net {
namespace {

// A data layer that gives labels of named classes.
struct NamedSet {
  // Its classes for which the net would have no output, if it took the labels of `names`.
  std::vector<std::string> without_output(const ClassNames& names) const {
    if (!outputs) return {};
    ClassNames with_output = labels->appended_to(names);
    with_output.resize(std::min<std::size_t>(with_output.size(), *outputs));
    return labels->missing_from(with_output);
  }

  const LayerDescription* layer;
  ClassLabels* labels;
  std::optional<Index> outputs;  // Unset if no layer scores labels.
};

// Labels that pass through other layers cannot be traced, so then the widest classifier counts.
std::optional<Index> outputs_for_labels(const ForwardGraph& forward, const std::string& labels) {
  std::optional<Index> direct;
  std::optional<Index> widest;
  for (const LabelSite& site : forward.label_sites) {
    if (site.blob == labels) direct = std::min(direct.value_or(site.limit), site.limit);
    widest = std::max(widest.value_or(0), site.limit);
  }
  return direct ? direct : widest;
}

std::vector<NamedSet> named_sets(const Net& net) {
  std::vector<NamedSet> sets;
  for (const auto& [index, open] : net.info().datasets) {
    const LayerDescription& layer = net.description().layers[index];
    ClassLabels* const labels = open.dataset->class_labels();
    if (labels == nullptr || labels->names().empty() || layer.config.top_size() < 2) continue;
    sets.push_back({&layer, labels, outputs_for_labels(net.info().forward(), layer.config.top(1))});
  }
  return sets;
}

void assign_labels(Net& net, const NamedSet& set, const ClassNames& names) {
  if (set.labels->names() == names) return;
  if (net.before_relabeling)
    net.before_relabeling();  // The loader has read ahead, with the old labels.
  set.labels->assign(names);
  LOG(INFO) << fmt::format("{}: its labels follow the names of the {} classes of training",
                           set.layer->place(), names.size());
}

// A set follows `names` if it overlaps them, and the net then has an output for each of its
// classes.
void follow_class_names(Net& net, ClassNames names, bool first_always_follows = false) {
  std::vector<NamedSet> followers;
  for (bool must = first_always_follows; const NamedSet& set : named_sets(net)) {
    if (!std::exchange(must, false) &&
        !(set.labels->overlaps(names) && set.without_output(names).empty()))
      continue;
    names = set.labels->appended_to(std::move(names));
    followers.push_back(set);
  }
  for (const NamedSet& set : followers) assign_labels(net, set, names);
}

bool is_training_net(const Net& net) {
  return net.description().options.state().phase() == proto::TRAIN;
}

// `trained` has the names for the net's first sets, in their order.
void label_as_trained(Net& net, const std::vector<const ClassNames*>& trained) {
  const std::vector<NamedSet> sets = named_sets(net);
  if (!trained.empty() && sets.size() > trained.size()) follow_class_names(net, *trained.front());
  for (std::size_t i = 0; i < std::min(sets.size(), trained.size()); ++i) {
    const NamedSet& set = sets[i];
    const ClassNames& names = *trained[i];
    if (set.labels->names() == names) continue;
    if (const auto unknown = set.labels->missing_from(names); !unknown.empty() && set.outputs) {
      fail(
          "{}: it has the class \"{}\", which training does not have, so the net cannot score it. "
          "Rename the class, or remove its samples.{}",
          set.layer->place(), unknown.front(), suggestion(unknown.front(), names));
    }
    if (set.labels->overlaps(names)) assign_labels(net, set, set.labels->appended_to(names));
  }
}

// Where nothing names the classes of training, only a set that has them all numbers them rightly.
void require_all_classes(const Net& net) {
  for (const NamedSet& set : named_sets(net)) {
    const Index classes = std::ssize(set.labels->names());
    if (classes >= set.outputs.value_or(0)) continue;
    fail(
        "{}: it has {}, but the net scores {}, and neither the weights nor a training set name "
        "those. Add an empty folder for each missing class, or list the labels as numbers.",
        set.layer->place(), counted(classes, "class name"), *set.outputs);
  }
}

// Targets go by their position, so a table with training's columns in another order would swap
// them.
void require_order_of_columns(const Net& net, const Net& training) {
  const auto names_of = [](const Dataset& dataset) {
    std::vector<std::string> names = dataset.label_names();
    std::ranges::transform(names, names.begin(), lower_case);
    return names;
  };
  for (const auto& [layer, open] : net.info().datasets) {
    const std::vector<std::string> own = names_of(*open.dataset);
    for (const auto& [other_layer, other] : training.info().datasets) {
      const std::vector<std::string> trained = names_of(*other.dataset);
      if (own == trained || !std::ranges::is_permutation(own, trained)) continue;
      fail("{}: its labels are the columns {}, but training has {}. Order them with label_columns.",
           net.description().layers[layer].place(), fmt::join(own, ", "), fmt::join(trained, ", "));
    }
  }
}

}  // namespace

ClassNames listed_classes(const proto::LayerParameter& layer) {
  const auto list = traits_of(layer).data.list_classes;
  return list != nullptr && layer.top_size() > 1 ? list(layer) : ClassNames();
}

ClassNames class_names(const Net& net) {
  if (const auto sets = named_sets(net); !sets.empty()) return sets.front().labels->names();
  // Training on labels without names may give them other meanings.
  return is_training_net(net) ? ClassNames() : net.parameters().trained_classes;
}

void unify_classes(Net& net, ProcessGroup& world) {
  const std::vector<NamedSet> sets = named_sets(net);
  std::vector<ConfigEntry> facts;
  for (const NamedSet& set : sets) {
    ConfigEntry& fact =
        facts.emplace_back(ConfigEntry{set.layer->place() + ": the list of its classes"});
    for (const std::string& name : set.labels->names()) fact.text += name + '\n';
  }
  require_agreement(world, facts);
  if (sets.size() > 1) follow_class_names(net, sets.front().labels->names());
}

void inherit_classes(Net& net, const ClassNames& names) {
  if (names.empty()) return;
  net.parameters().trained_classes = names;
  const std::vector<NamedSet> sets = named_sets(net);
  // Outside training, a label that has no output is an error when it comes, and no other shifts.
  follow_class_names(
      net, names, !is_training_net(net) && !sets.empty() && sets.front().labels->overlaps(names));
}

void assume_training_classes(Net& net, const NetDescription& file) {
  const std::vector<NamedSet> sets = named_sets(net);
  if (sets.empty() || is_training_net(net)) return;
  proto::NetState state = net.description().options.state();
  state.clear_phase();
  for (const NetDescription training = select_layers(file, proto::TRAIN, state);
       const LayerDescription& layer : training.layers) {
    const ClassNames names = listed_classes(layer.config);
    if (names.empty()) continue;
    // A set with more classes than the net has outputs has grown since the weights were trained.
    if (std::ssize(names) <= sets.front().outputs.value_or(std::ssize(names)))
      inherit_classes(net, names);
    return;
  }
}

void resume_classes(Net& net, ProcessGroup& world) {
  const ClassNames names =
      unpack_class_names(world.all_gather(pack_class_names(net.parameters().trained_classes))[0]);
  const std::vector<NamedSet> sets = named_sets(net);
  if (names.empty() || sets.empty()) return;
  const NamedSet& set = sets.front();
  if (const auto extra = set.without_output(names); !extra.empty()) {
    fail(
        "{}: the class \"{}\" has been added since the snapshot, and the net has no output left "
        "for it. Remove its samples, or start from the snapshot's .caffemodel with --weights, "
        "and a wider last layer under a new name.",
        set.layer->place(), extra.front());
  }
  follow_class_names(net, names, true);
}

void label_for_test(Net& net) {
  const ClassNames& names = net.parameters().trained_classes;
  names.empty() ? require_all_classes(net) : label_as_trained(net, {&names});
}

void label_for_test(Net& net, const Net& training) {
  require_order_of_columns(net, training);
  std::vector<const ClassNames*> trained;
  for (const NamedSet& set : named_sets(training)) trained.push_back(&set.labels->names());
  trained.empty() ? require_all_classes(net) : label_as_trained(net, trained);
}

}  // namespace lockstep::inline net
