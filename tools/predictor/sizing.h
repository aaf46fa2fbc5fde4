// How large a job's batches and parts are, and how many batches a rank runs at once.
#pragma once

#include "core/portable.h"
#include "distributed/context.h"
#include "inference/stages.h"
#include "predictor/served_net.h"

namespace lockstep::predictor {

// What a net makes of samples of one shape.
class NetSizes {
 public:
  // Throws Error if it cannot take them.
  NetSizes(const ServedNet& net, const Shape& sample);

  // The part of each output that is one sample's.
  const Shapes& rows() const { return rows_; }
  // Depends on the kind of device alone, so that all numbers of ranks round alike.
  Index usual_batch(bool on_gpu) const;
  // Throws Error unless the net has the same rows for this many samples.
  Blueprint blueprint(Index samples, const std::string& weights) const;

 private:
  Blueprint outline(Index samples, const std::string& weights) const;
  Shapes rows_of(const Blueprint& blueprint, Index samples) const;

  const ServedNet& net_;
  Shape sample_;
  Shapes rows_;
  Index largest_blob_ = 0;  // For one sample.
};

// Throws Error if a sample's rows would depend on the others in a batch of this many.
void check_rows_are_independent(const ServedNet& net, const Shape& sample, Index samples);

// A task reads some inputs, and runs all their views, in batches of one size.
struct Batching {
  Batching(Index most_samples, Index views);

  Index inputs;   // Of a task.
  Index samples;  // Of a batch.
};

// Enough parts to keep the ranks of a node busy, however many of them there are.
Index usual_part_size(Index inputs);

// Sessions of one thread each keep a CPU busier than one of many threads, which wait for each
// other after every layer. On a GPU, one session computes while the other copies.
int session_count(const Context& context, const Stage& stage, Index tasks);

}  // namespace lockstep::predictor
