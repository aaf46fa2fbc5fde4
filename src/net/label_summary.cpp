#include "net/label_summary.h"

#include <algorithm>
#include <cstring>

#include "data/paired_reading.h"
#include "net/label_readers.h"

namespace lockstep::inline net {
namespace {

// What the losses and metrics do with a top, through any layers.
struct TopRole {
  bool is_input = false;  // A prediction is made from it.
  bool is_target = false;
  std::set<int> ignored;
};

TopRole role_of(const NetDescription& net, TopId top) {
  TopRole role;
  for (int layer = 0; layer < std::ssize(net.layers); ++layer) {
    const proto::LayerParameter& config = net.layers[layer].config;
    const std::optional<Comparison> comparison = traits_of(config).comparison;
    const std::optional<int> target =
        comparison ? comparison->target : subtracted_target(net, layer);
    if (!target) continue;
    if (origins(net, layer, *target == 0 ? 1 : 0).contains(top)) {
      role.is_input = true;
    } else if (origins(net, layer, *target).contains(top)) {
      role.is_target = true;
      if (const auto ignored = ignore_label_of(config)) role.ignored.insert(*ignored);
    }
  }
  return role;
}

bool scores_classes(const NetDescription& net, const LabelSite& site) {
  const std::optional<Comparison> comparison = traits_of(net.layers[site.layer].config).comparison;
  return comparison && comparison->use == TopUse::ClassLabels && !site.blob.empty();
}

// A group for each run of the top's columns that a loss or a metric takes as class labels.
std::vector<LabelGroup> class_groups(const NetInfo& net, const LabelReaders& readers, TopId top) {
  std::vector<LabelGroup> groups;
  const auto add = [&](const LabelSite& site, ColumnRange columns) {
    if (!scores_classes(net.description, site)) return;
    auto group = std::ranges::find(groups, columns, &LabelGroup::columns);
    if (group == groups.end()) group = groups.insert(group, LabelGroup::of_classes(columns));
    group->classes = std::max(group->classes, site.limit);
    if (site.ignored) group->ignored.insert(*site.ignored);
  };
  for (auto [reader, end] = readers.equal_range(top); reader != end; ++reader)
    add(reader->second.site, reader->second.columns);
  if (!groups.empty()) return groups;
  for (const LabelSite& site : net.forward().label_sites) {
    const int bottom = label_bottom(net.description, site);
    if (copied_tops(net.description, site.layer, bottom, Copying::Resampled).contains(top))
      add(site, {});
  }
  return groups;
}

// Empty for a top that holds the net's input.
std::vector<LabelGroup> groups_of(const NetInfo& net, const LabelReaders& readers, TopId top) {
  constexpr Index kMostColumns = 100'000;
  std::vector<LabelGroup> groups = class_groups(net, readers, top);
  const TopRole role = role_of(net.description, top);
  const bool follows_image = traits_of(net.description.layers[top.layer].config).data.has_labels;
  const bool has_labels = role.is_target || (top.top > 0 && (follows_image || !role.is_input));
  if (!has_labels) return groups;

  const OpenDataset& open = net.datasets.at(top.layer);
  const Shape& shape = open.plan.fields[top.top].shape;
  if (groups.empty() && shape.count() == 1 && !role.is_target) return {LabelGroup::of_classes({})};
  if (is_map(shape) || is_packed_top(*open.dataset, top.top) || shape.count() == 1 ||
      shape.count() > kMostColumns) {
    if (groups.empty()) groups.push_back(LabelGroup::of_numbers({}, role.ignored));
    return groups;
  }
  std::vector<LabelGroup> numbers;
  for (Index column = 0; column < shape.count(); ++column) {
    if (std::ranges::none_of(groups, [&](const auto& group) { return group.columns.has(column); }))
      numbers.push_back(LabelGroup::of_numbers({column, column + 1}, role.ignored));
  }
  std::ranges::move(numbers, std::back_inserter(groups));
  return groups;
}

}  // namespace

LabelSummary::LabelSummary(const NetInfo& net) : net_(net) {
  const LabelReaders readers = find_label_readers(net);
  for (const auto& [layer, open] : net.datasets) {
    for (int top = 0; top < std::ssize(net.tops_of[layer]); ++top) {
      std::vector<LabelGroup> groups = groups_of(net, readers, {layer, top});
      if (!groups.empty()) tops_[{layer, top}].groups = std::move(groups);
    }
  }
}

void LabelSummary::add(int layer, const Sample& sample) {
  for (auto& [top, labels] : tops_) {
    if (top.layer != layer) continue;
    const std::vector<float> values = top_values(*net_.datasets.at(layer).dataset, sample, top.top);
    for (LabelGroup& group : labels.groups) group.counts.add(group.columns.of(values));
    ++labels.samples;
  }
}

void LabelSummary::sum_over_ranks(ProcessGroup& world) {
  std::vector<double> own;
  for (const auto& [top, labels] : tops_) {
    own.push_back(static_cast<double>(labels.samples));
    for (const LabelGroup& group : labels.groups) group.counts.pack(own);
  }
  if (own.empty()) return;
  std::vector<std::string> others =
      world.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(double)});
  others.erase(others.begin() + world.rank());
  for (const std::string& bytes : others) {
    std::vector<double> numbers(bytes.size() / sizeof(double));
    std::memcpy(numbers.data(), bytes.data(), bytes.size());
    std::span<const double> packed = numbers;
    for (auto& [top, labels] : tops_) {
      labels.samples += static_cast<Index>(packed.front());
      packed = packed.subspan(1);
      for (LabelGroup& group : labels.groups) group.counts.add_packed(packed);
    }
  }
}

std::vector<std::string> LabelSummary::lines() const {
  std::vector<std::string> lines;
  for (const auto& [top, labels] : tops_) {
    if (labels.samples == 0) continue;
    const LayerDescription& layer = net_.description.layers[top.layer];
    const OpenDataset& open = net_.datasets.at(top.layer);
    lines.push_back(fmt::format("{}: the labels of {} in the top \"{}\" of the {} net{}",
                                layer.place(), counted(labels.samples, "sample"),
                                layer.config.top(top.top),
                                proto::Phase_Name(net_.description.options.state().phase()),
                                is_map(open.plan.fields[top.top].shape) ? ", pixel by pixel" : ""));
    // An image that is read as labels has no names, even if its folder has one.
    const ClassLabels* const named = top.top > 0 ? open.dataset->class_labels() : nullptr;
    for (const std::string& line :
         label_tables(labels.groups, named ? named->names() : ClassNames()))
      lines.push_back("    " + line);
  }
  return lines;
}

}  // namespace lockstep::inline net
