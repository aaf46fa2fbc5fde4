// Opens each kind of data set, for a data layer or for batch inference.
#pragma once

#include <memory>

#include "data/datasets/image_files.h"
#include "data/encoded_dataset.h"
#include "formats/npy.h"

namespace lockstep::inline data {

inline LabelUse label_use_of(const ImageTops& tops) {
  if (!tops.has_label) return LabelUse::Unparsed;
  return tops.label_is_id ? LabelUse::Classes : LabelUse::Required;
}

// The data set of each type of data layer.
std::unique_ptr<Dataset> open_dataset(const proto::DataParameter& config, Transform transform);
std::unique_ptr<Dataset> open_dataset(const proto::VideoDataParameter& config, Transform transform);
std::unique_ptr<Dataset> open_dataset(const proto::SegDataParameter& config, Transform transform);
std::unique_ptr<Dataset> open_dataset(const proto::WindowDataParameter& config,
                                      Transform transform);
std::unique_ptr<Dataset> open_dataset(const proto::ImageDataParameter& config, Transform transform,
                                      int threads);
std::unique_ptr<Dataset> open_dataset(const proto::TokenDataParameter& config);
// Each HDF5 file has an array for each top, with that top's name.
std::unique_ptr<Dataset> open_dataset(const proto::HDF5DataParameter& config,
                                      std::vector<std::string> tops);

// The data sets behind ImageData, Data and VideoData, with a preprocessor of the caller's choice.
std::unique_ptr<EncodedDataset> open_image_dataset(std::unique_ptr<ImageFiles> files,
                                                   Preprocessor preprocessor);
// `backend` is "lmdb" or "leveldb", or empty to tell by the folder's files.
std::unique_ptr<EncodedDataset> open_record_dataset(const std::string& folder,
                                                    const std::string& backend,
                                                    Preprocessor preprocessor);
// With `segments` above 0, that many snippets are spread over each clip, and each view has as many
// of them as the net takes at a time.
std::unique_ptr<EncodedDataset> open_video_dataset(const proto::VideoDataParameter& config,
                                                   const ListOptions& list,
                                                   Preprocessor preprocessor, Index segments);
// The rows of a .npy file, each in the shape `row`. A preprocessor needs channels x height x width.
std::unique_ptr<EncodedDataset> open_array_dataset(NpyReader array, Shape row,
                                                   std::optional<Preprocessor> preprocessor);
// JSON lines that each have a text's `input_ids`. A line's other fields are its metadata. A line
// with an `error` in place of ids is a bad sample. Places name the file `source`, whose lines were
// tokenised one for one.
std::unique_ptr<EncodedDataset> open_token_dataset(const std::string& path,
                                                   const std::string& source);

}  // namespace lockstep::inline data
