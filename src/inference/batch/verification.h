// Finds the finished parts that are still what a fresh run would write.
#pragma once

#include "comm/communicator.h"
#include "inference/batch/input_reader.h"
#include "inference/batch/output_folder.h"

namespace lockstep::batch {

// All ranks call this together, and share the work. It reads the inputs of each finished part up to
// the first that differs, since neither a size nor a date proves that a file is unchanged. It
// writes nothing.
std::set<Index> find_current_parts(Communicator& world, const OutputFolder& folder,
                                   InputReader& reader, int threads);

}  // namespace lockstep::batch
