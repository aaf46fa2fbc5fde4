#include "net/label_readers.h"

#include <algorithm>

#include "data/paired_reading.h"

namespace lockstep::inline net {
namespace {

struct TopColumns {
  TopId top;
  ColumnRange columns;
};

// If the top's layer cuts each sample of a data layer's top into runs of columns, returns the run
// that the top gets. Otherwise it returns all of the top itself.
TopColumns source_of_slice(const NetInfo& net, TopId top) {
  const LayerTraits traits = traits_of(net.description.layers[top.layer].config);
  if (traits.copies != Copying::Part || traits.exchange != Exchange::None ||
      traits.reads_only_first_bottom)
    return {top};
  const Blob& whole = net.forward().tops[net.bottoms_of[top.layer].front()];
  const TopId source{whole.layer, whole.top - net.tops_of[whole.layer].front()};
  const auto open = net.datasets.find(source.layer);
  if (open == net.datasets.end() || is_packed_top(*open->second.dataset, source.top)) return {top};

  const auto shape_of_part = [&](int part) -> const Shape& {
    return net.forward().tops[net.tops_of[top.layer][part]].value.shape();
  };
  const Shape& shape = whole.value.shape();
  const auto axis =
      static_cast<int>(std::ranges::mismatch(shape.extents(), shape_of_part(0).extents()).in1 -
                       shape.extents().begin());
  if (axis == 0 || shape.count(1, axis) != 1 || is_map(shape.slice(1, shape.rank()))) return {top};
  Index first = 0;
  for (int part = 0; part < top.top; ++part) first += shape_of_part(part).count(1);
  return {source, {first, first + shape_of_part(top.top).count(1)}};
}

}  // namespace

LabelReaders find_label_readers(const NetInfo& net) {
  LabelReaders readers;
  for (const LabelSite& site : net.forward().label_sites) {
    if (site.blob.empty()) continue;
    const int bottom = label_bottom(net.description, site);
    for (const TopId& copied : copied_tops(net.description, site.layer, bottom, Copying::All)) {
      const auto [top, columns] = source_of_slice(net, copied);
      readers.emplace(top, LabelReader{site, columns, label_remedy(net.description, site)});
    }
  }
  return readers;
}

std::string_view label_remedy(const NetDescription& net, const LabelSite& site) {
  const LayerTraits traits = traits_of(net.layers[site.layer].config);
  if (traits.comparison)
    return "Number them from 0, give the net an output for each, or set ignore_label.";
  return traits.reads_ids ? "Number the ids from 0, or raise input_dim."
                          : "Number them from 0, and check the data.";
}

int label_bottom(const NetDescription& net, const LabelSite& site) {
  const auto& bottoms = net.layers[site.layer].config.bottom();
  const auto named = static_cast<int>(std::ranges::find(bottoms, site.blob) - bottoms.begin());
  return std::min(named, bottoms.size() - 1);
}

}  // namespace lockstep::inline net
