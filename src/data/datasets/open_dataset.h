// The source of each kind of data layer.
#pragma once

#include <memory>

#include "data/dataset.h"
#include "data/transform.h"

namespace lockstep::inline data {

// The base of those whose samples go through a transform.
class ImageSource : public Dataset {
 public:
  explicit ImageSource(Transform own) : transform_(std::move(own)) {}

  const Transform* transform() const final { return &transform_; }

 protected:
  // Throws Error for the first sample whose label no float equals.
  void require_exact_labels(const std::function<int(Index)>& label_at) const {
    for (Index i = 0; transform_.tops().has_label && i < size(); ++i) {
      const int label = label_at(i);
      if (std::abs(Index{label}) > kExactInFloat) at(place(i), [&] { exact_float(label); });
    }
  }

 private:
  Transform transform_;
};

using SourcePointer = std::unique_ptr<Dataset>;

SourcePointer open_dataset(const proto::DataParameter& config, Transform transform);
SourcePointer open_dataset(const proto::VideoDataParameter& config, Transform transform);
SourcePointer open_dataset(const proto::SegDataParameter& config, Transform transform);
SourcePointer open_dataset(const proto::WindowDataParameter& config, Transform transform);
SourcePointer open_dataset(const proto::ImageDataParameter& config, Transform transform,
                           int threads);
// Each file has a dataset for each top, of that top's name.
SourcePointer open_dataset(const proto::HDF5DataParameter& config, std::vector<std::string> tops);

}  // namespace lockstep::inline data
