// A rank's work on its parts: threads read and run a batch each, and the main one writes in order.
#pragma once

#include "predictor/dealer.h"
#include "predictor/output_folder.h"
#include "predictor/row_cache.h"
#include "predictor/runner.h"

namespace lockstep::predictor {

struct Production {
  // Until the dealer has no more parts. Returns how many rows it computed, and did not copy.
  Index run(const OutputFolder& folder, Dealer& dealer, int threads) const;

  InputReader& reader;
  const RowCache& cache;
  const BatchForm& form;
  Index inputs_of_task;
  Runner& runner;
  const RowFormat& format;
};

}  // namespace lockstep::predictor
