// What `trainer check --data` tells about the labels of a net's data sets.
#pragma once

#include "compiler/net_info.h"
#include "compiler/provenance.h"
#include "distributed/process_group.h"
#include "net/label_tables.h"

namespace lockstep::inline net {

// It covers each top of a data layer that holds labels or targets. Class labels are counted class
// by class, and other numbers are summed up column by column.
class LabelSummary {
 public:
  explicit LabelSummary(const NetInfo& net);

  // Counts a sample of a data layer's set.
  void add(int layer, const Sample& sample);
  // Adds the samples of the other ranks. All ranks call this together, and once.
  void sum_over_ranks(ProcessGroup& world);

  std::vector<std::string> lines() const;

 private:
  struct TopLabels {
    Index samples = 0;
    std::vector<LabelGroup> groups;
  };

  const NetInfo& net_;
  std::map<TopId, TopLabels> tops_;
};

}  // namespace lockstep::inline net
