// How large a job's batches and parts are, and how many batches a rank runs at once.
#pragma once

#include <mutex>
#include <variant>

#include "compiler/stages.h"
#include "core/portable.h"
#include "distributed/context.h"
#include "predictor/model_file.h"

namespace lockstep::predictor {

// The part of each output that belongs to one sample. Throws Error if the net cannot take such
// samples.
Shapes row_shapes(const ModelFile& net, const Shape& sample);

// Remembers row_shapes for samples of many shapes. Any thread may call it.
class RowShapes {
 public:
  explicit RowShapes(const ModelFile& net) : net_(net) {}

  // From now on, a sample is refused unless it needs the same weights as this one.
  void keep_weights_of(const Shape& usual);
  Shapes of(const Shape& sample) const;
  bool accepts(const Shape& sample) const;

 private:
  Shapes plan(const Shape& sample) const;

  const ModelFile& net_;
  std::optional<std::vector<Shape>> weights_;
  std::optional<Shape> only_sample_;  // Set if the weights depend on an image's size.
  mutable std::mutex mutex_;
  mutable std::map<Shape, std::variant<Shapes, Error>> known_;
};

// It depends on the kind of device alone, so that all numbers of ranks round alike.
Index usual_batch(const ModelFile& net, const Shape& sample, bool on_gpu);

// Throws Error unless the net gives the same rows in a batch of this many samples.
InferencePlan plan_batch(const ModelFile& net, const Shape& sample, Index samples);

// Throws Error if a sample's rows would depend on the others in a batch of this many.
void check_rows_are_independent(const ModelFile& net, const Shape& sample, Index samples);

// A task reads some inputs, and runs all their views, in batches of one size.
struct Batching {
  Batching(Index most_samples, Index views);

  Index inputs;   // Of a task.
  Index samples;  // Of a batch.
};

// For texts of this length, of which a part has `in_part`.
Index texts_per_batch(Index length, Index in_part, bool on_gpu);
// How many texts a task takes. The more it has, the less padding their batches need.
inline Index texts_per_task(bool on_gpu) { return on_gpu ? 1 << 13 : 1 << 9; }

// Enough parts to keep the ranks of a node busy, however many of them there are.
Index usual_part_size(Index inputs);
// An answer takes far longer than a row, and a kill loses the parts that are under way.
Index prompts_per_part(Index prompts);

// Sessions of one thread each keep a CPU busier than one of many threads, which wait for each
// other after every layer. On a GPU, one session computes while the other copies.
int session_count(const Context& context, const InferencePlan& plan, const Stage& stage,
                  std::optional<Precision> precision, Index tasks);

}  // namespace lockstep::predictor
