// Finds the finished parts that are still what a fresh run would write.
#pragma once

#include "distributed/process_group.h"
#include "predictor/input_reader.h"
#include "predictor/output_folder.h"

namespace lockstep::predictor {

// All ranks call this together, and share the work. It reads the inputs of each finished part up to
// the first that differs, since neither a size nor a date proves that a file is unchanged. It
// writes nothing.
std::set<Index> find_current_parts(ProcessGroup& world, const OutputFolder& folder,
                                   InputReader& reader, int threads);

}  // namespace lockstep::predictor
