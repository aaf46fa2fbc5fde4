// How every batch job starts and ends, whether it writes a net's blobs or a model's answers.
#pragma once

#include "distributed/context.h"
#include "predictor/output_folder.h"

namespace lockstep::predictor {

// All ranks call this together. On the CPU, the context's memory_bytes is this rank's share of what
// the host's limits leave.
Context make_job_context(ProcessGroup& world, DeviceRequest request, bool binds_world);

// All ranks that share the inputs call this together. It claims the folder, and leaves only the
// parts that match the inputs. On rank 0, it returns the parts that are left to do.
std::vector<Index> open_folder(ProcessGroup& readers, OutputFolder& folder, InputReader& reader,
                               int threads);

// For rank 0, when all parts are there: completes the folder, and logs its totals. `computed` is
// how many of its rows this run has computed.
Stats finish_folder(const OutputFolder& folder, Index computed);

}  // namespace lockstep::predictor
