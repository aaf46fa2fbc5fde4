// Caffe's files list blobs by position, while a run knows its tensors by name. These functions
// convert between the two, as a file is written or read.
//
// A .caffemodel has a blob for each use of a parameter. A .solverstate has each history in turn,
// with a blob for every parameter, frozen or not, in the order of first use.
#pragma once

#include "formats/caffe/blob.h"
#include "formats/snapshot_contents.h"

namespace lockstep::inline formats {

enum class BlobValues { Omit, Read };

// These give messages that merge into a whole file. Each has the values of at most one layer of the
// model, or of one blob of the state.
void for_each_part_of_caffemodel(const NamedWeights& weights,
                                 const std::function<void(proto::NetParameter&)>& take);
void for_each_part_of_solverstate(const NamedWeights& weights,
                                  const OptimizerState<LazyTensors>& optimizer, BlobValues values,
                                  const std::function<void(proto::SolverState&)>& take);

// Reads all tensors into host memory.
proto::NetParameter to_caffemodel(const NamedWeights& weights);

// Adds the blobs of the history and the average to a state's header.
proto::SolverState to_solverstate(proto::SolverState header, const NamedWeights& weights,
                                  const OptimizerState<LazyTensors>& optimizer, BlobValues values);

struct SolverStateFile {
  proto::SolverState header;  // It has no blobs.
  std::vector<StoredBlob> history;
  std::vector<StoredBlob> average;
};

// What a solver expects of a state's history.
struct HistoryForm {
  int count;         // How many blobs each parameter has.
  bool is_momentum;  // Whether the update is linear in it, as in SGD and Nesterov.
};

// Names a state's blobs after the parameters of `weights`. The result refers to `state`. Throws
// Error if the blobs are those of another net or solver type.
OptimizerState<StoredTensors> name_blobs(const SolverStateFile& state, const NamedWeights& weights,
                                         HistoryForm form);

}  // namespace lockstep::inline formats
