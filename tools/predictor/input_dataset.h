// Chooses and opens the data set that --input names. Each of its samples is an input of the job.
#pragma once

#include "data/encoded_dataset.h"
#include "data/lists/table_layout.h"
#include "predictor/preprocessing.h"

namespace lockstep::predictor {

struct InputOptions {
  std::string path;
  std::optional<std::string> root_folder;  // Goes in front of a list's paths.
  ColumnChoice columns;                    // Each one that is given replaces the data layer's.
  std::optional<std::string> image_member;
  ImageFlags image;
  ClassNames classes;               // A subfolder with one of these names labels its images.
  int segments = 0;                 // Snippets for each clip. 0 takes those of the net's own test.
  proto::VideoDataParameter video;  // Its fields replace the layer's.
};

// Throws Error if there are no inputs.
std::unique_ptr<EncodedDataset> open_input_dataset(const InputOptions& options,
                                                   const InputLayer& input, int threads);

enum class ClassMatch {
  Assigned,
  Unknown,  // Nothing names the classes of training.
  None,     // Training had other classes.
};

// Gives named classes the labels that they had in training: those that are recorded, or else those
// that the user lists. Either may be empty.
ClassMatch assign_trained_labels(ClassLabels& classes, const ClassNames& recorded,
                                 const ClassNames& listed);

}  // namespace lockstep::predictor
