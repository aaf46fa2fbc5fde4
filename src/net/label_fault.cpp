#include "net/label_fault.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "core/progress_tracker.h"
#include "data/audit.h"
#include "data/paired_reading.h"
#include "net/data_layers.h"
#include "net/label_readers.h"

namespace lockstep::inline net {
namespace {

// A sample of the passes that had the fault.
struct Suspect {
  std::string location;
  bool has_label = false;   // In a top of which the layer gets at least a part.
  bool is_certain = false;  // In a place that is certain to reach the layer.
};

bool exchanges_samples(const NetDescription& net) {
  return std::ranges::any_of(net.layers, [](const LayerDescription& layer) {
    return traits_of(layer.config).exchange != Exchange::None;
  });
}

// The positions of the samples that this rank's device has had in the passes, in their order.
std::vector<Index> suspect_positions(const NetInfo& net, ReadingPlan plan, int passes) {
  const bool sees_all = exchanges_samples(net.description);
  std::set<Index> positions;
  for (int pass = 0; pass < passes; ++pass, plan.cursor.advance()) {
    const Index size = plan.cursor.next_size();
    const Part part = sees_all ? Part(size, 0, 1) : plan.part_of(size);
    for (Index row = part.first; row < part.end; ++row) {
      positions.insert(plan.cursor.position + row);
      if (plan.mixes) positions.insert(partner_position(plan.cursor.position + row));
    }
  }
  return {positions.begin(), positions.end()};
}

class LabelTrace {
 public:
  LabelTrace(const NetInfo& net, const LabelFault& fault)
      : net_(net),
        fault_(fault),
        bottom_(label_bottom(net.description, fault.site)),
        copied_(copied_tops(net.description, fault.site.layer, bottom_, Copying::ByIndex)),
        readers_(find_label_readers(net)) {
    std::erase_if(readers_,
                  [&](const auto& reader) { return reader.second.site.layer != fault.site.layer; });
  }

  // Whether the site's labels can only be values of the data layers' tops.
  bool are_labels_stored() const {
    return std::ranges::all_of(copied_,
                               [&](TopId top) { return net_.datasets.contains(top.layer); });
  }

  // The samples of the data layers that the labels depend on.
  std::vector<Suspect> suspects() const {
    std::set<int> layers;
    for (const TopId& top : origins(net_.description, fault_.site.layer, bottom_)) {
      if (net_.datasets.contains(top.layer) && net_.datasets.at(top.layer).dataset->size() > 0)
        layers.insert(top.layer);
    }
    std::vector<Suspect> all;
    for (const int layer : layers) std::ranges::move(suspects_of(layer), std::back_inserter(all));
    return all;
  }

 private:
  std::vector<Suspect> suspects_of(int layer) const {
    const ReadingPlan plan =
        plan_from(net_, layer, fault_.position - (fault_.passes - 1) * net_.global_batch());
    const std::vector<Index> positions = suspect_positions(net_, plan, fault_.passes);
    std::vector<Suspect> found(positions.size());
    parallel_for(std::ssize(found), net_.options.loader_threads, [&](Index i) {
      const std::string location = sample_location(net_, layer, plan.order.sample_at(positions[i]));
      const BlockingScope wait(WaitReason::Sample, location);
      try {
        std::vector<std::string> skipped;
        found[i] = examine(layer, plan.read_at(positions[i], skipped));
      } catch (const Error&) {
        found[i] = {location};  // Its file has changed since the pass.
      }
    });
    return found;
  }

  Suspect examine(int layer, const Sample& sample) const {
    const auto has_label = [&](std::span<const float> values) {
      return std::ranges::any_of(values, [&](float value) {
        return value == fault_.label || (std::isnan(value) && std::isnan(fault_.label));
      });
    };
    Suspect suspect{sample_location(net_, layer, sample.index)};
    for (const TopId& top : copied_) {
      if (top.layer != layer) continue;
      const std::vector<float> values =
          top_values(*net_.datasets.at(layer).dataset, sample, top.top, first_field(net_, layer));
      suspect.has_label |= has_label(values);
      for (auto [reader, end] = readers_.equal_range(top); reader != end; ++reader)
        suspect.is_certain |= has_label(reader->second.columns.of(values));
    }
    return suspect;
  }

  const NetInfo& net_;
  const LabelFault& fault_;
  int bottom_;
  std::set<TopId> copied_;
  LabelReaders readers_;  // Those of the site's layer.
};

// A small set may have a sample twice in one batch.
std::vector<std::string> distinct_locations(const std::vector<Suspect>& suspects) {
  std::set<std::string> seen;
  std::vector<std::string> locations;
  for (const Suspect& suspect : suspects) {
    if (seen.insert(suspect.location).second) locations.push_back(suspect.location);
  }
  return locations;
}

// A location has commas of its own.
std::string first_locations(std::span<const std::string> locations) {
  constexpr std::size_t kMostNamed = 16;
  const std::size_t named = std::min(locations.size(), kMostNamed);
  return fmt::format(
      "{}{}", fmt::join(locations.first(named), "; "),
      named < locations.size() ? fmt::format("; and {} more", locations.size() - named) : "");
}

}  // namespace

std::string label_fault_text(const NetInfo& net, const LabelFault& fault) {
  const std::string layer = net.description.layers[fault.site.layer].place();
  const std::string problem =
      bad_label_text(fault.label, fault.site.limit, label_remedy(net.description, fault.site));
  const auto naming = [&](const std::string& sample) {
    return fmt::format("{}: {}: {}", layer, sample, problem);
  };
  const LabelTrace trace(net, fault);
  std::vector<Suspect> suspects = trace.suspects();
  if (suspects.empty()) return fmt::format("{}: {}", layer, problem);
  const auto certain = std::ranges::find_if(suspects, &Suspect::is_certain);
  if (certain != suspects.end()) return naming(certain->location);

  if (!trace.are_labels_stored() || std::ranges::none_of(suspects, &Suspect::has_label)) {
    return fmt::format(
        "{}: {} That value does not come straight from a data layer, so no sample can be named for "
        "sure. The batch had: {}",
        layer, problem, first_locations(distinct_locations(suspects)));
  }
  std::erase_if(suspects, [](const Suspect& suspect) { return !suspect.has_label; });
  const std::vector<std::string> holders = distinct_locations(suspects);
  if (holders.size() == 1) return naming(holders.front());
  return fmt::format("{}: {} It comes from one of these samples, which all have that value: {}",
                     layer, problem, first_locations(holders));
}

}  // namespace lockstep::inline net
