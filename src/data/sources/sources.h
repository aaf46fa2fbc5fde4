// The source of each kind of data layer.
#pragma once

#include <memory>

#include "data/source.h"
#include "data/transform.h"

namespace lockstep {

// The base of those whose samples go through a transform.
class ImageSource : public Source {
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

using SourcePointer = std::unique_ptr<Source>;

SourcePointer open_source(const proto::DataParameter& config, Transform transform);
SourcePointer open_source(const proto::VideoDataParameter& config, Transform transform);
SourcePointer open_source(const proto::SegDataParameter& config, Transform transform);
SourcePointer open_source(const proto::WindowDataParameter& config, Transform transform);
SourcePointer open_source(const proto::ImageDataParameter& config, Transform transform,
                          int threads);
// Each file has a dataset for each top, of that top's name.
SourcePointer open_source(const proto::HDF5DataParameter& config, std::vector<std::string> tops);

}  // namespace lockstep
