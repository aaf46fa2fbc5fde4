#include "net/data_layers.h"

#include "data/paired_reading.h"

namespace lockstep::inline net {

ReadingPlan plan_from(const NetInfo& net, int layer, Index position) {
  const OpenDataset& open = net.datasets.at(layer);
  std::vector<ReadingPlan> plans;
  for (const int member : open.paired) plans.push_back(net.datasets.at(member).plan);
  ReadingPlan plan = joined_plan(std::move(plans));
  // Arrays that a program gives come later than their plan.
  if (!traits_of(net.description.layers[layer].config).data.reads_files) {
    plan.order.size = open.dataset->size();
    if (net.options.whole_epochs) plan.cursor.epoch = plan.order.size;
  }
  // A data layer with a batch size of its own has taken as many batches as the first one.
  const Index batch = net.global_batch();
  plan.cursor.position +=
      plan.cursor.batch == batch ? position : position / batch * plan.cursor.batch;
  return plan;
}

Index first_field(const NetInfo& net, int layer) {
  Index first = 0;
  for (auto earlier = net.datasets.at(layer).paired.begin(); *earlier != layer; ++earlier)
    first += std::ssize(net.datasets.at(*earlier).plan.fields);
  return first;
}

std::string sample_location(const NetInfo& net, int layer, Index index) {
  const ReadingPlan& own = net.datasets.at(layer).plan;
  return location_of(*own.source, paired_index(plan_from(net, layer, 0), own, index));
}

}  // namespace lockstep::inline net
