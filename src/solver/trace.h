// A timeline as JSON.
#pragma once

#include <string>
#include <vector>

#include "distributed/process_group.h"
#include "runtime/program.h"
#include "runtime/timeline.h"

namespace lockstep::inline solver {

// For Perfetto. All ranks call this together, and rank 0 writes the file.
void write_trace(const std::string& path, const std::vector<Timeline::Interval>& intervals,
                 ProcessGroup& world);

// The steps of one whole pass, with what each waits for, moves and took.
void write_schedule(const std::string& path, const Program& program,
                    const std::vector<Timeline::Interval>& intervals);

}  // namespace lockstep::inline solver
