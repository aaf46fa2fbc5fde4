// Which layers check the values of which tops as labels or ids.
#pragma once

#include <map>

#include "compiler/net_info.h"
#include "compiler/provenance.h"
#include "data/top_values.h"

namespace lockstep::inline net {

struct LabelReader {
  LabelSite site;
  ColumnRange columns;  // Only a part of each sample, if a Slice has cut a data layer's top.
  std::string_view remedy;
};

// By the top whose values are certain to reach them, and unchanged.
using LabelReaders = std::multimap<TopId, LabelReader>;

LabelReaders find_label_readers(const NetInfo& net);

// What to do about a label that is out of the site's range.
std::string_view label_remedy(const NetDescription& net, const LabelSite& site);

// The bottom that a site's labels are, or that its layer makes them from.
int label_bottom(const NetDescription& net, const LabelSite& site);

}  // namespace lockstep::inline net
