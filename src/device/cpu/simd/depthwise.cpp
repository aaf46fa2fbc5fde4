// Convolution with a vector across channels and a strip of pixels in registers, along which the
// window slides. A narrow group is a sum of depthwise convolutions, one for each of its channels.
#include "device/cpu/simd/grid.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/product.h"
#include "device/cpu/simd/tap_runs.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

// In taps. Longer runs would gain little in a group, where a run serves several channels.
constexpr int kLongestRun = 7;
constexpr int kLongestRunOfGroups = 3;

// Calls `visit<number>()` for a number in [1, Most].
template <int Most, class Visit>
[[gnu::always_inline]] inline void with_constant(Index number, const Visit& visit) {
  if constexpr (Most > 1) {
    if (number != Most) return with_constant<Most - 1>(number, visit);
  }
  visit.template operator()<Most>();
}

// How many lanes of a vector belong to one group.
enum class GroupLanes { One, Some, All };

// The channels of the target in vectors, none of which holds a part of a group beside another.
struct ChannelVectors {
  explicit ChannelVectors(const Convolution& problem)
      : group(problem.group_inputs()),
        span(group < kWidth ? problem.inputs : group),
        per_span(divide_up(span, kWidth)),
        window(problem.y.window * problem.x.window) {}

  GroupLanes lanes() const {
    if (group == 1) return GroupLanes::One;
    return group < kWidth ? GroupLanes::Some : GroupLanes::All;
  }

  // Ranges of channels are cut at multiples of this.
  Index unit() const { return group < kWidth ? Grid::kUsualUnit : group; }

  Range covering(Range channels) const {
    const auto before = [&](Index end) {
      return end / span * per_span + divide_up(end % span, kWidth);
    };
    return {before(channels.first), before(channels.end()) - before(channels.first)};
  }

  // The last vector of a span overlaps its neighbour.
  Index first_channel(Index vector) const {
    if (group < kWidth) return std::min(vector * kWidth, span - kWidth);
    return vector / per_span * span + std::min(vector % per_span * kWidth, span - kWidth);
  }

  // A vector's packed weights are a vector for each tap and each channel of the source's group.
  Index weights_each() const { return window * group * kWidth; }

  Index group;
  Index span;
  Index per_span;
  Index window;
};

// Reads, for each lane of a vector of the target, the k-th channel of its group in the source.
template <GroupLanes Kind>
class GroupReader {
 public:
  GroupReader(Index group, Index channel)
      : group_(group),
        first_(Kind == GroupLanes::All ? channel / group * group : channel),
        leaders_(lane_numbers() & -static_cast<int>(group)) {}

  Index group() const { return Kind == GroupLanes::One ? 1 : group_; }

  [[gnu::always_inline]] Vector operator()(const float* pixel, Index k) const {
    if constexpr (Kind == GroupLanes::One) return load(pixel + first_);
    if constexpr (Kind == GroupLanes::All) return pixel[first_ + k] - Vector{};
    return permute(load(pixel + first_), leaders_ + static_cast<int>(k));
  }

 private:
  Index group_;
  Index first_;
  LaneNumbers leaders_;  // The first lane of each lane's group.
};

// Some lines, and the vectors of channels that are to be computed on them.
struct Block {
  const Lines& layout;
  const ChannelVectors& channels;
  const Line* lines;
  Index line_count;
  Range vectors;
  float* weights;  // Packed. The weight gradient adds to them.
  Epilogue epilogue;
};

// A strip of a line, for one vector of channels.
template <int Pixels, GroupLanes Kind>
struct Strip {
  static constexpr int kPixels = Pixels;

  // The target is the weighted sum of the source.
  [[gnu::always_inline]] void filter(const Epilogue& epilogue) const {
    Vector sums[Pixels];
    const Vector bias = epilogue.bias != nullptr ? load(epilogue.bias + channel) : Vector{};
    LOCKSTEP_UNROLLED for (Vector& sum : sums) sum = bias;
    for_each_run([&]<int Taps>(const auto& read, const float* run_weights) {
      Vector factors[Taps];
      LOCKSTEP_UNROLLED for (int j = 0; j < Taps; ++j) factors[j] =
          load(run_weights + j * tap_step);
      slide<Taps>(read, [&](int i, int j, Vector value) { sums[i] += value * factors[j]; });
    });
    if (epilogue.addend.is_given()) {
      for_each_pixel([&](int i, Index at) { sums[i] += load(epilogue.addend.floats() + at); });
    }
    if (epilogue.relu) {
      LOCKSTEP_UNROLLED for (Vector& sum : sums) sum = activated(epilogue, sum);
    }
    for_each_pixel([&](int i, Index at) { store(target + at, sums[i]); });
  }

  // Adds the products of the target and the source to the weights.
  [[gnu::always_inline]] void correlate() const {
    Vector gradients[Pixels] = {};
    for_each_pixel([&](int i, Index at) { gradients[i] = load(target + at); });
    for_each_run([&]<int Taps>(const auto& read, float* run_weights) {
      Vector sums[Taps];
      LOCKSTEP_UNROLLED for (int j = 0; j < Taps; ++j) sums[j] = load(run_weights + j * tap_step);
      slide<Taps>(read, [&](int i, int j, Vector value) { sums[j] += value * gradients[i]; });
      LOCKSTEP_UNROLLED for (int j = 0; j < Taps; ++j) store(run_weights + j * tap_step, sums[j]);
    });
  }

  // Visits the pixels that lie within the line, with their offsets in the target.
  template <class Visit>
  [[gnu::always_inline]] void for_each_pixel(const Visit& visit) const {
    Index at = line.first + first * pixel_step + channel;
    const Index left = line.pixels - first;
    LOCKSTEP_UNROLLED for (int i = 0; i < Pixels; ++i, at += pixel_step) {
      if (i >= left) break;
      visit(i, at);
    }
  }

  // Visits each run for each channel of the group, with a reader of its sequence and its weights.
  template <class Visit>
  [[gnu::always_inline]] void for_each_run(const Visit& visit) const {
    for (const TapRun* run = line.runs; run != line.runs_end; ++run) {
      const auto with_taps = [&]<int Taps>() {
        for (Index k = 0; k < reader.group(); ++k) {
          const float* const* sources = run->sources + first;
          asm("" : "+r"(sources));  // The pointers are too many to keep in registers.
          visit.template operator()<Taps>([&](int i) { return reader(sources[i], k); },
                                          weights + (run->first_tap * reader.group() + k) * kWidth);
        }
      };
      with_constant<Kind == GroupLanes::One ? kLongestRun : kLongestRunOfGroups>(run->taps,
                                                                                 with_taps);
    }
  }

  // Reads each pixel of a sequence once, and visits the pixels and taps that it links.
  template <int Taps, class Read, class Visit>
  [[gnu::always_inline]] static void slide(const Read& read, const Visit& visit) {
    LOCKSTEP_UNROLLED for (int from = 0; from < Pixels + Taps - 1; ++from) {
      const Vector value = in_register(read(from));
      LOCKSTEP_UNROLLED for (int j = 0; j < Taps; ++j) {
        if (from - j >= 0 && from - j < Pixels) visit(from - j, j, value);
      }
    }
  }

  Line line;
  Index first;  // Within the line.
  Index channel;
  GroupReader<Kind> reader;
  float* target;
  Index pixel_step;
  float* weights;
  Index tap_step;
};

template <int Pixels, GroupLanes Kind, bool Correlates>
[[gnu::noinline, gnu::flatten]] void compute_block(const Block& block, Lookahead& lookahead) {
  const ChannelVectors channels = block.channels;
  const Epilogue epilogue = block.epilogue;
  float* const target = block.layout.target().data;
  const Index pixel_step = block.layout.pixel_step();
  const Index tap_step = block.layout.tap_step() * channels.group * kWidth;
  block.vectors.for_each_block(
      Kind == GroupLanes::One ? 32 / kWidth : divide_up(kLine, kWidth), [&](Range slab) {
        for (const Line* line = block.lines; line != block.lines + block.line_count; ++line) {
          for (Index first = 0; first < line->pixels; first += Pixels) {
            for (Index vector = slab.first; vector < slab.end(); ++vector) {
              lookahead.step();
              const Index channel = channels.first_channel(vector);
              const Strip<Pixels, Kind> strip{*line,
                                              first,
                                              channel,
                                              {channels.group, channel},
                                              target,
                                              pixel_step,
                                              block.weights + vector * channels.weights_each(),
                                              tap_step};
              Correlates ? strip.correlate() : strip.filter(epilogue);
            }
          }
        }
      });
}

struct StripMethod {
  Index pixels;
  void (*compute)(const Block&, Lookahead&);
};

// Chooses the length of a strip that covers a line at least cost.
template <GroupLanes Kind, bool Correlates>
StripMethod strips_for(Index line) {
  const auto cost = [&](Index pixels) { return divide_up(line, pixels) * (pixels + 2); };
  if constexpr (kWidth == 16) {
    if (cost(14) < std::min(cost(7), cost(8)) && round_up(line, 14) - line <= Lines::kMostOverhang)
      return {14, compute_block<14, Kind, Correlates>};
  }
  if (line <= 4) return {4, compute_block<4, Kind, Correlates>};
  if (cost(7) <= cost(8)) return {7, compute_block<7, Kind, Correlates>};
  return {8, compute_block<8, Kind, Correlates>};
}

template <bool Correlates>
StripMethod strips_for(GroupLanes lanes, Index line) {
  if (lanes == GroupLanes::One) return strips_for<GroupLanes::One, Correlates>(line);
  return lanes == GroupLanes::Some ? strips_for<GroupLanes::Some, Correlates>(line)
                                   : strips_for<GroupLanes::All, Correlates>(line);
}

void pack_vectors(const Convolution& problem, Range vectors, const float* weights, float* packed) {
  const ChannelVectors channels(problem);
  const Index group = channels.group, size = channels.window * group;
  for (Index vector = vectors.first; vector < vectors.end(); ++vector) {
    const Index first = channels.first_channel(vector);
    float* const to = packed + vector * channels.weights_each();
    if (problem.pass == ConvolutionPass::Forward || group == 1) {
      transpose(weights + first * size, kWidth, size, size, to, kWidth);
      continue;
    }
    // In the data gradient a lane is an input, and its group's channels are outputs.
    const Index lanes = std::min<Index>(group, kWidth);
    for (Index lane = 0; lane < kWidth; lane += lanes) {
      const Index input = (first + lane) % group;
      const float* from = weights + (first + lane - input) * size + input;
      for (Index k = 0; k < group; ++k) {
        for (Index tap = 0; tap < channels.window; ++tap, from += group)
          copy(from, lanes, to + (tap * group + k) * kWidth + lane);
      }
    }
  }
}

// What the three passes share.
class DepthwisePass {
 public:
  DepthwisePass(const Convolution& problem, const Arrays& arrays, Team& team)
      : problem_(problem),
        arrays_(arrays),
        team_(team),
        channels_(problem),
        block_rows_(rows_per_block()),
        lines_(problem, arrays, block_rows_,
               channels_.group == 1 ? kLongestRun : kLongestRunOfGroups, team),
        strips_(problem.pass == ConvolutionPass::WeightGradient
                    ? strips_for<true>(channels_.lanes(), lines_.longest())
                    : strips_for<false>(channels_.lanes(), lines_.longest())),
        grid_(team.threads(), problem.batch * lines_.target().height, lines_.target().width,
              problem.inputs, 0, channels_.unit(), arrays.are_packed),
        packed_size_(channels_.covering({0, problem.inputs}).count * channels_.weights_each()) {}

  void compute_map() const {
    const auto own_weights = team_.reserve_each(arrays_.are_packed ? 0 : packed_size_);
    const Index width = lines_.target().width;
    grid_.run(team_, 0, [&](int thread, const Grid::Cell& cell) {
      float* const weights = arrays_.are_packed ? arrays_.weights : own_weights[thread];
      if (!arrays_.are_packed)
        pack_vectors(problem_, channels_.covering(cell.columns), arrays_.weights, weights);
      lines_.prepare(thread);
      grid_.take_blocks(
          team_, thread, 0, block_rows_, arrays_.are_packed, [&](Range rows, Range columns) {
            compute(thread, rows, columns, weights);
            finish_block(arrays_, thread, {rows.first * width, rows.count * width}, columns);
          });
    });
  }

  // Short sums in floats are added up in doubles.
  void compute_weight_gradient() const {
    constexpr Index kPixelsOfShortSum = 1024;
    const Index each = channels_.weights_each();
    const auto sums = team_.reserve(grid_.row_parts(), packed_size_);
    const auto totals = team_.reserve<double>(grid_.row_parts(), packed_size_);
    grid_.run(team_, 0, [&](int thread, const Grid::Cell& cell) {
      const Range vectors = channels_.covering(cell.columns);
      float* const sum = sums[cell.row_part] + vectors.first * each;
      double* const total = totals[cell.row_part] + vectors.first * each;
      lines_.prepare(thread);
      cell.rows.for_each_block(divide_up(kPixelsOfShortSum, problem_.x.output), [&](Range rows) {
        clear(sum, vectors.count * each);
        compute(thread, rows, cell.columns, sums[cell.row_part]);
        const bool adds = rows.first > cell.rows.first;
        for (Index i = 0; i < vectors.count * each; ++i) total[i] = (adds ? total[i] : 0) + sum[i];
      });
    });
    team_.run([&](int thread) {
      const Range columns =
          Range{0, problem_.inputs}.part(thread, team_.threads(), channels_.unit());
      const Range vectors = channels_.covering(columns);
      const Index size = each / kWidth;
      for (Index vector = vectors.first; vector < vectors.end(); ++vector) {
        double* const total = totals[0] + vector * each;
        float* const sum = sums[0] + vector * each;
        for (Index part = 1; part < grid_.row_parts(); ++part) {
          for (Index i = 0; i < each; ++i) total[i] += totals[part][vector * each + i];
        }
        for (Index i = 0; i < each; ++i) sum[i] = static_cast<float>(total[i]);
        transpose(sum, size, kWidth, kWidth,
                  arrays_.weights + channels_.first_channel(vector) * size, size);
      }
    });
  }

 private:
  // Two blocks of both maps fit the second cache.
  Index rows_per_block() const {
    const auto& [pass, batch, inputs, outputs, y, x, groups] = problem_;
    const Index floats = (x.output + y.stride * x.input) * inputs;
    const Index rows =
        divide_up(32 << 10, floats) * (pass == ConvolutionPass::DataGradient ? y.stride : 1);
    return std::max(rows, groups < inputs ? divide_up(48, x.output) : 1);
  }

  void compute(int thread, Range all_rows, Range columns, float* weights) const {
    const Index height = lines_.target().height;
    const Range vectors = channels_.covering(columns);
    for (Range rows{all_rows.first, 0}; rows.end() < all_rows.end();) {
      rows = {rows.end(),
              std::min({block_rows_, height - rows.end() % height, all_rows.end() - rows.end()})};
      const Index lines = rows.count * lines_.lines_per_row();
      Lookahead lookahead(height,
                          lines * divide_up(lines_.longest(), strips_.pixels) * vectors.count);
      if (!maps_stay_in_cache(problem_) && columns.count == problem_.inputs) {
        const Range next{rows.end(), block_rows_};
        lookahead.add(lines_.source(), next, problem_.y.window / 2 * problem_.y.dilation, false);
        lookahead.add(lines_.target(), next, 0, problem_.pass != ConvolutionPass::WeightGradient);
      }
      strips_.compute({lines_, channels_, lines_.of_rows(thread, rows), lines, vectors, weights,
                       arrays_.epilogue},
                      lookahead);
    }
  }

  const Convolution& problem_;
  const Arrays& arrays_;
  Team& team_;
  ChannelVectors channels_;
  Index block_rows_;
  Lines lines_;
  StripMethod strips_;
  Grid grid_;
  Index packed_size_;
};

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index convolve_depthwise<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, const Arrays& arrays,
                                              int threads, void* workspace) {
  using namespace LOCKSTEP_SIMD;
  Team team(threads, workspace);
  const DepthwisePass pass(problem, arrays, team);
  problem.pass == ConvolutionPass::WeightGradient ? pass.compute_weight_gradient()
                                                  : pass.compute_map();
  return team.reserved_bytes();
}

template <>
Index pack_for_depthwise<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, Packing /*packing*/,
                                              const float* weights, float* copy) {
  using namespace LOCKSTEP_SIMD;
  const ChannelVectors channels(problem);
  const Range vectors = channels.covering({0, problem.outputs});
  if (copy != nullptr) pack_vectors(problem, vectors, weights, copy);
  return vectors.count * channels.weights_each();
}

}  // namespace lockstep::cpu
