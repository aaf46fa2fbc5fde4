// Reduces any window, stride, dilation and pad to dense correlations along a line of pixels.
//
// A pass links a source map to a target map: the input to the output, or in the data gradient the
// output to the input. A row of the target falls into lines of evenly spaced pixels, and a row of
// the window into runs of evenly spaced taps, such that tap j of a run links pixel i of a line to
// pixel i + j of a sequence in the source. Tables of pointers list those sequences, pad included.
#pragma once

#include <numeric>

#include "device/cpu/simd/patch.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

struct TapRun {
  const float* const* sources;
  Index first_tap;  // In the whole window.
  Index taps;
};

struct Line {
  Index first;  // The offset of its first pixel in the target.
  Index pixels;
  const TapRun* runs;  // Of the window's rows that do not lie in the pad.
  const TapRun* runs_end;
};

class Lines {
 public:
  // A block has at most `most_rows` rows of the target.
  Lines(const Convolution& problem, const Arrays& arrays, Index most_rows, Index longest_run,
        Team& team)
      : y_(problem.y),
        x_(problem.x),
        longest_run_(longest_run),
        backward_(problem.pass == ConvolutionPass::DataGradient),
        source_(backward_ ? output_of(problem, arrays) : input_of(problem, arrays)),
        target_(backward_ ? input_of(problem, arrays) : output_of(problem, arrays)),
        tap_spacing_(x_.stride / std::gcd(x_.stride, x_.dilation)),
        output_spacing_(x_.dilation * tap_spacing_ / x_.stride),
        target_spacing_(backward_ ? x_.dilation * tap_spacing_ : output_spacing_),
        phases_(std::min(target_spacing_, target_.width)),
        longest_(divide_up(target_.width, target_spacing_)) {
    Index runs = 0;
    for (Index phase = 0; phase < phases_; ++phase) {
      for_each_run(phase, [&](Index /*first_tap*/, Index taps) {
        ++runs;
        table_size_ += sequence_length(taps);
      });
    }
    const Index source_rows = most_rows * y_.stride + y_.window * y_.dilation;
    offsets_ = team.reserve_each<Index>(table_size_);
    tables_ = team.reserve_each<const float*>(std::min(source_rows, source_.height) * table_size_);
    row_runs_ = team.reserve_each<RowRun>(runs + 1);
    runs_ = team.reserve_each<TapRun>(most_rows * y_.window * runs);
    lines_ = team.reserve_each<Line>(most_rows * phases_);
    zeros_ = team.reserve_each(source_.channels);
  }

  const Images& source() const { return source_; }
  const Images& target() const { return target_; }
  Index lines_per_row() const { return phases_; }
  Index longest() const { return longest_; }
  // From one pixel of a line to the next, in floats.
  Index pixel_step() const { return target_spacing_ * target_.channels; }
  // From one tap of a run to the next, in the window.
  Index tap_step() const { return backward_ ? -tap_spacing_ : tap_spacing_; }

  // A sequence goes on for this many pixels after its line has ended.
  static constexpr Index kMostOverhang = 7;

  // Finds what all rows share. A thread calls it before of_rows().
  void prepare(int thread) const {
    clear(zeros_[thread], source_.channels);
    const Index spacing = backward_ ? output_spacing_ : x_.dilation * tap_spacing_;
    RowRun* run = row_runs_[thread];
    Index entry = 0;
    for (Index phase = 0; phase < phases_; ++phase) {
      for_each_run(phase, [&](Index first_tap, Index taps) {
        *run++ = {phase, entry, first_tap, taps};
        const Index first = source_of(x_, phase, first_tap);
        for (Index i = 0; i < sequence_length(taps); ++i) {
          const Index column = first + i * spacing;
          offsets_[thread][entry++] = column < source_.width ? column * source_.channels : -1;
        }
      });
    }
    run->phase = phases_;
  }

  // Returns the lines of some rows of one image. The rows of all images are numbered through.
  const Line* of_rows(int thread, Range rows) const {
    const Index image = rows.first / target_.height, top = rows.first % target_.height;
    const Index last_tap = y_.window - 1;
    const Index first = std::max<Index>(source_of(y_, top, backward_ ? last_tap : 0), 0);
    const Index last = source_of(y_, top + rows.count - 1, backward_ ? 0 : last_tap);
    for (Index y = first; y <= std::min(last, source_.height - 1); ++y) {
      point_into(thread, image * source_.height + y, tables_[thread] + (y - first) * table_size_);
    }
    Line* line = lines_[thread];
    TapRun* run = runs_[thread];
    for (Index row = 0; row < rows.count; ++row) {
      const RowRun* row_run = row_runs_[thread];
      for (Index phase = 0; phase < phases_; ++phase, ++line) {
        *line = {((rows.first + row) * target_.width + phase) * target_.channels,
                 longest_ - ((longest_ - 1) * target_spacing_ + phase >= target_.width), run};
        for (; row_run->phase == phase; ++row_run) {
          for (Index i = 0; i < y_.window; ++i) {
            const Index y = source_of(y_, top + row, i);
            if (!has_source(y_, top + row, i) || y < 0 || y >= source_.height) continue;
            *run++ = {tables_[thread] + (y - first) * table_size_ + row_run->first_entry,
                      i * x_.window + row_run->first_tap, row_run->taps};
          }
        }
        line->runs_end = run;
      }
    }
    return lines_[thread];
  }

 private:
  // A run within a row of the window, for the lines that start at the column `phase`.
  struct RowRun {
    Index phase;
    Index first_entry;
    Index first_tap;
    Index taps;
  };

  // With a stride, only some taps link a pixel of the input to one of the output.
  bool has_source(const ConvolutionAxis& axis, Index target, Index tap) const {
    return !backward_ || axis.stride == 1 ||
           (target + axis.pad - tap * axis.dilation) % axis.stride == 0;
  }

  Index source_of(const ConvolutionAxis& axis, Index target, Index tap) const {
    const Index shift = tap * axis.dilation - axis.pad;
    if (!backward_) return target * axis.stride + shift;
    return axis.stride == 1 ? target - shift : (target - shift) / axis.stride;
  }

  Index sequence_length(Index taps) const { return longest_ + kMostOverhang + taps - 1; }

  // Visits the first tap and the length of each run.
  template <class Visit>
  void for_each_run(Index phase, const Visit& visit) const {
    for (Index tap = 0; tap < std::min(tap_spacing_, x_.window); ++tap) {
      if (!has_source(x_, phase, tap)) continue;
      const Range all{0, divide_up(x_.window - tap, tap_spacing_)};
      all.for_each_block(longest_run_, [&](Range run) {
        visit(tap + (backward_ ? run.end() - 1 : run.first) * tap_spacing_, run.count);
      });
    }
  }

  void point_into(int thread, Index source_row, const float** __restrict table) const {
    const float* const row = source_.data + source_row * source_.width * source_.channels;
    const float* const zeros = zeros_[thread];
    const Index* const offsets = offsets_[thread];
    for (Index i = 0, size = table_size_; i < size; ++i)
      table[i] = offsets[i] < 0 ? zeros : row + offsets[i];
  }

  ConvolutionAxis y_;
  ConvolutionAxis x_;
  Index longest_run_;
  bool backward_;
  Images source_;
  Images target_;
  Index tap_spacing_;
  Index output_spacing_;
  Index target_spacing_;
  Index phases_;
  Index longest_;
  Index table_size_ = 0;    // The pointers for one row of the source.
  Scratch<Index> offsets_;  // Of each pointer within its row. Negative in the pad.
  Scratch<const float*> tables_;
  Scratch<RowRun> row_runs_;
  Scratch<TapRun> runs_;
  Scratch<Line> lines_;
  Scratch<float> zeros_;
};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
