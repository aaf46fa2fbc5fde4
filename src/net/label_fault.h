// Tracing a label that the device has refused back to its sample.
//
// The device records only the label and the layer. But a sample depends only on its position in the
// stream, so the batches can be read again after the fault, and a good pass has to keep nothing.
#pragma once

#include "compiler/net_info.h"

namespace lockstep::inline net {

struct LabelFault {
  LabelSite site;
  float label;
  // It came in one of `passes` passes in a row. The last had the batch at this position.
  Index position;
  int passes;
};

// The error message. It names the sample that has the label or, if that is not certain, the samples
// that the label may have come from.
std::string label_fault_text(const NetInfo& net, const LabelFault& fault);

}  // namespace lockstep::inline net
