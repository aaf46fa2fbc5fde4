// A rank's work on its parts: threads read and run a batch each, and the main one writes in order.
#pragma once

#include "inference/batch/dealer.h"
#include "inference/batch/output_folder.h"
#include "inference/batch/runner.h"

namespace lockstep::batch {

struct Production {
  // Until the dealer has no more parts.
  void run(const OutputFolder& folder, Dealer& dealer, int threads);
  // Those of the inputs [first, end).
  Rows rows_of(Index first, Index end, Index ticket, const std::stop_token& stop);

  const Inputs& inputs;
  const BatchForm& form;
  Index inputs_of_task;
  Runner& runner;
  const RowFormat& format;
  std::atomic<Index> last_readable;
};

}  // namespace lockstep::batch
