// Chooses and opens the data set that --input names. Each of its samples is an input of the job.
#pragma once

#include "data/encoded_dataset.h"
#include "predictor/preprocessing.h"

namespace lockstep::predictor {

struct InputOptions {
  std::string path;
  std::optional<std::string> root_folder;  // Goes in front of a list's paths.
  std::string weights;                     // This file may know the labels of named classes.
  ImageFlags image;
  int segments = 0;                 // Snippets for each clip. 0 takes those of the net's own test.
  proto::VideoDataParameter video;  // Its fields replace the layer's.
};

// Throws Error if there are no inputs.
std::unique_ptr<EncodedDataset> open_input_dataset(const InputOptions& options,
                                                   const InputLayer& input, int threads);

}  // namespace lockstep::predictor
