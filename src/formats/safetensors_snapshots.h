// The files of a snapshot as safetensors.
//
// The weights are named as their parameters are, and with snapshot_diff "diff/NAME" is a gradient.
// The solver state has "history/0/NAME", "history/1/NAME" and "average/NAME". Its array "state" is
// the header: a SolverState without blobs. Its stamp is in the metadata, and a checksum ends it.
#pragma once

#include "formats/safetensors.h"
#include "formats/snapshot_contents.h"

namespace lockstep::inline formats {

SafetensorsContents to_safetensors(const NamedWeights& weights);
SafetensorsContents to_safetensors(const proto::SolverState& header,
                                   const OptimizerState<LazyTensors>& optimizer);

// The class names, by label, that a file of weights records.
std::vector<std::string> class_names_in(const Safetensors& weights);
bool is_solver_state(const Safetensors& file);

// Throws Error if the file has no stamp. It checks nothing else.
SnapshotStamp read_safetensors_stamp(const std::string& path);
// Reads the whole file for its checksum, and throws Error if it is damaged.
proto::SolverState read_safetensors_header(const std::string& path);
OptimizerState<StoredTensors> open_safetensors_state(const std::string& path, int histories);

}  // namespace lockstep::inline formats
