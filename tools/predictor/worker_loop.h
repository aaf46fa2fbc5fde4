// A rank's work on its parts: each task of a thread pool reads and runs some inputs, and the main
// thread writes the results in order.
#pragma once

#include "predictor/output_folder.h"
#include "predictor/row_cache.h"
#include "predictor/runner.h"
#include "predictor/segmenter.h"
#include "predictor/work_queue.h"

namespace lockstep::predictor {

// What a task needs to turn inputs into rows.
struct WorkerResources {
  InputReader& reader;
  const RowCache& cache;
  const Batcher& batcher;
  const Segmenter* segmenter;  // Null unless the job writes masks.
  Index inputs_per_task;
  Runner& runner;
  const RowFormat& format;
};

// Takes parts until the queue has no more, and writes them into the folder. Returns how many rows
// it computed, without those that it copied from the cache.
Index worker_loop(const WorkerResources& worker, const OutputFolder& folder, WorkQueue& queue,
                  int threads);

}  // namespace lockstep::predictor
