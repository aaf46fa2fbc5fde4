// Brings the done markers of a folder of format 1 to the present format.
#pragma once

#include "predictor/output_folder.h"

namespace lockstep::predictor {

// Format 1 has checksums of up to 256 inputs, and no fingerprints. A row whose input still has its
// checksum gets that input's fingerprint. Nothing tells what the other rows were computed from, so
// they match no input, and the job computes them again.
void migrate_markers(const OutputFolder& folder, const EncodedDataset& dataset, int threads);

}  // namespace lockstep::predictor
