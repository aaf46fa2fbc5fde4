#include "predictor/segmenter.h"

#include <cmath>
#include <deque>

#include "core/error.h"
#include "data/images/encoded_image.h"
#include "data/transform.h"
#include "kernels/unpack.h"

namespace lockstep::predictor {
namespace {

// Where the windows start along one side, evenly spread from its start to its end.
std::vector<Index> window_starts(Index side, Index window) {
  const Index steps = divide_up(side - window, std::max<Index>(2 * window / 3, 1));
  std::vector<Index> starts{0};
  for (Index step = 1; step <= steps; ++step) starts.push_back((side - window) * step / steps);
  return starts;
}

// A part of a packed image, padded with the mean on the right and below.
Sample cut_window(const Sample& image, ImageRegion part, Size padded) {
  Sample window{image.fields};
  Field& pixels = window.fields[kPixelsField];
  const Index width = pixels.shape[2], pixel_bytes = pixels.shape[0] * size_of(pixels.type);
  pixels.shape = {pixels.shape[0], padded.height, padded.width};
  for (const Field& field : window.fields) window.arrays.emplace_back(field.bytes());
  for (Index row = 0; row < part.size.height; ++row) {
    std::copy_n(&image.arrays[kPixelsField][((part.top + row) * width + part.left) * pixel_bytes],
                part.size.width * pixel_bytes,
                &window.arrays[kPixelsField][row * padded.width * pixel_bytes]);
  }
  *window.elements<ImageEdits>(kEditsField) = {
      .shown = {0, 0, static_cast<std::int32_t>(part.size.height),
                static_cast<std::int32_t>(part.size.width)}};
  return window;
}

// Relates the mask's pixels along one side to those of the image as the net gets it.
struct Side {
  // The two scores between which a pixel of the mask lies.
  struct Tap {
    Index pixel;
    Index before;
    Index after;
    float share_after;
  };

  // The first pixel of the mask whose centre lies at or after this edge in the image.
  Index first_pixel(Index edge) const { return divide_up(2 * edge * mask + image, 2 * image) - 1; }

  // For a window that has `scores` for its padded size.
  std::vector<Tap> taps(Index start, Index size, Index padded, Index scores) const {
    const auto real = [](Index number) { return static_cast<double>(number); };
    std::vector<Tap> all;
    for (Index pixel = first_pixel(start); pixel < first_pixel(start + size); ++pixel) {
      const double centre = (real(pixel) + 0.5) * real(image) / real(mask) - real(start);
      const double place =
          std::clamp(centre * real(scores) / real(padded) - 0.5, 0.0, real(scores - 1));
      const auto before = static_cast<Index>(place);
      all.push_back({pixel, before, std::min(before + 1, scores - 1),
                     static_cast<float>(place - real(before))});
    }
    return all;
  }

  Index mask;
  Index image;
};

// Adds up the windows' scores. It holds them only for the rows that are not yet decided.
class MaskBuilder {
 public:
  MaskBuilder(Size size, Index scores, Index classes)
      : mask_(size, 1), scores_(scores), counts_(classes) {}

  void add(const Tensor& scores, std::span<const Side::Tap> rows,
           std::span<const Side::Tap> columns) {
    const Index height = scores.shape[-2], width = scores.shape[-1];
    for (const Side::Tap& row : rows) {
      while (decided_ + std::ssize(sums_) <= row.pixel)
        sums_.emplace_back(scores_ * mask_.size.width);
      for (Index channel = 0; channel < scores_; ++channel) {
        const float* const above = &scores.values[(channel * height + row.before) * width];
        const float* const below = &scores.values[(channel * height + row.after) * width];
        for (const auto& [pixel, left, right, share] : columns) {
          sums_[row.pixel - decided_][pixel * scores_ + channel] +=
              blend(blend(above[left], above[right], share),
                    blend(below[left], below[right], share), row.share_after);
        }
      }
    }
  }

  void decide_rows_before(Index end) {
    for (; decided_ < end; ++decided_, sums_.pop_front()) {
      for (Index column = 0; column < mask_.size.width; ++column) {
        const std::span own(&sums_.front()[column * scores_], scores_);
        const Index best = scores_ == 1 ? own[0] > 0 : std::ranges::max_element(own) - own.begin();
        *mask_.at(decided_, column) = static_cast<std::uint8_t>(best);
        ++counts_[best];
      }
    }
  }

  Mask finish() {
    decide_rows_before(mask_.size.height);
    Mask result{encode_image(mask_, "png")};
    for (const Index count : counts_)
      result.class_shares.push_back(static_cast<float>(count) /
                                    static_cast<float>(mask_.size.area()));
    return result;
  }

 private:
  static float blend(float from, float to, float share) { return from + share * (to - from); }

  Image mask_;
  Index scores_;
  std::vector<Index> counts_;
  Index decided_ = 0;
  std::deque<std::vector<float>> sums_;
};

// Makes a lone probability positive where it is above a half.
void check_and_centre(Tensor& scores, Index channels) {
  for (float& score : scores.values) {
    if (!std::isfinite(score))
      fail("its scores hold NaN or infinity. Check the weights and --precision.");
    if (channels > 1) continue;
    if (score < 0 || score > 1) {
      fail(
          "a mask from one score a pixel needs a probability, and not {}. Name the classes' "
          "scores in --blobs, or end the net with a Sigmoid.",
          score);
    }
    score -= 0.5F;
  }
}

}  // namespace

Segmenter::Segmenter(const RowShapes& shapes, Index channels, Size window)
    : shapes_(shapes), channels_(channels), window_(window) {
  constexpr Index kGreyLevels = 256;
  const Shapes rows = shapes.of({channels, window.height, window.width});
  if (rows.size() != 1) fail("--masks needs one blob of scores. Name it in --blobs.");
  const auto& [blob, shape] = *rows.begin();
  if (shape.rank() != 3 || shape[0] > kGreyLevels) {
    fail(
        "--masks needs classes x height x width, with at most {} classes, but \"{}\" is {}. Name "
        "another blob in --blobs.",
        kGreyLevels, blob, shape);
  }
  scores_ = shape[0];
}

// A net with skip connections takes only multiples of its stride, and some take only one size.
Size Segmenter::size_for_net(Size part) const {
  constexpr Index kUsualStride = 32;
  const Size rounded{std::min(round_up(part.height, kUsualStride), window_.height),
                     std::min(round_up(part.width, kUsualStride), window_.width)};
  for (const Size size : {part, rounded}) {
    if (shapes_.accepts({channels_, size.height, size.width})) return size;
  }
  return window_;
}

Mask Segmenter::segment(const Sample& image, const Forward& forward) const {
  const Shape& shape = image.fields[kPixelsField].shape;
  const Size stored = image.stored_size.area() > 0 ? image.stored_size : Size{shape[1], shape[2]};
  const Side down{stored.height, shape[1]}, across{stored.width, shape[2]};
  const Size part{std::min(shape[1], window_.height), std::min(shape[2], window_.width)};
  const Size padded = size_for_net(part);
  MaskBuilder builder(stored, scores_, classes());
  for (const Index top : window_starts(shape[1], part.height)) {
    builder.decide_rows_before(down.first_pixel(top));
    for (const Index left : window_starts(shape[2], part.width)) {
      Tensor scores = forward(cut_window(image, {top, left, part}, padded));
      check_and_centre(scores, scores_);
      builder.add(scores, down.taps(top, part.height, padded.height, scores.shape[-2]),
                  across.taps(left, part.width, padded.width, scores.shape[-1]));
    }
  }
  return builder.finish();
}

}  // namespace lockstep::predictor
