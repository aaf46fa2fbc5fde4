// Turns a segmentation net's scores into a mask of the image's own size.
#pragma once

#include <functional>

#include "data/sample.h"
#include "lockstep/tensor.h"
#include "predictor/sizing.h"

namespace lockstep::predictor {

struct Mask {
  std::string png;                  // Each pixel's grey level is its class.
  std::vector<float> class_shares;  // Of the pixels.
};

// An image goes through the net whole if it fits a window. A larger one goes in windows that
// overlap by at least a third, and their scores are added. Any thread may call it.
class Segmenter {
 public:
  // Returns the scores of one sample.
  using Forward = std::function<Tensor(const Sample&)>;

  // Throws Error unless the net's one output is a map of scores for such a window.
  Segmenter(const RowShapes& shapes, Index channels, Size window);

  Index classes() const { return std::max<Index>(scores_, 2); }
  Size window() const { return window_; }
  // `image` is as a Transform has packed it.
  Mask segment(const Sample& image, const Forward& forward) const;

 private:
  Size size_for_net(Size part) const;

  const RowShapes& shapes_;
  Index channels_;
  Size window_;
  Index scores_;  // For each pixel. A single one is the probability of class 1.
};

}  // namespace lockstep::predictor
