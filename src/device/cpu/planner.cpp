#include "device/cpu/planner.h"

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <limits>

#include "core/error.h"
#include "core/portable.h"
#include "device/cpu/method_routine.h"
#include "device/cpu/simd/half_product.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/widened_convolution.h"
#include "device/cpu/widened_product.h"
#include "device/epilogue.h"
#include "device/packed_weights.h"

namespace lockstep::cpu {
namespace {

constexpr std::array kAlgorithmNames{"library", "direct", "winograd", "depthwise"};
// Part of the cache's keys. A change to the speed of a method calls for the next number.
constexpr int kMethodsVersion = 5;

constexpr Index kMostWorkspacePerThread = 64 << 20;

// In multiply-adds.
constexpr double kLeastWorkForThreads = 1e5;
// In multiply-adds for each thread.
constexpr double kLeastWorkToTime = 5e6;
constexpr double kWorkOfTrial = 6e8;

double multiply_adds(const ConvolutionProblem& problem) {
  return static_cast<double>(problem.output.count()) *
         static_cast<double>(problem.weights.count(1));
}

double multiply_adds(const MatrixProduct& product) {
  return static_cast<double>(product.batch * product.rows * product.columns) *
         static_cast<double>(product.depth);
}

Convolution as_numbers(const ConvolutionProblem& problem) {
  const auto axis = [&](int i) -> ConvolutionAxis {
    return {problem.input[2 + i], problem.output[2 + i], problem.weights[2 + i],
            problem.stride[i],    problem.pad[i],        problem.dilation[i]};
  };
  return {problem.pass, problem.input[0], problem.input[1], problem.output[1],
          axis(0),      axis(1),          problem.groups()};
}

// The fewest floats that an algorithm would put into vectors, or 0 if it cannot take the problem.
Index vector_span(const ConvolutionProblem& problem, Algorithm algorithm) {
  if (problem.input.rank() != 4 || storage_of(problem.precision) != DataType::Float32) return 0;
  const auto [pass, batch, inputs, outputs, y, x, groups] = as_numbers(problem);
  const bool square = y.window == x.window && y.stride == x.stride && y.dilation * x.dilation == 1;
  if (algorithm == Algorithm::Depthwise) {
    if (outputs != inputs || groups == 1) return 0;
    // A vector holds whole groups, or a part of one.
    const Index group = inputs / groups;
    return std::has_single_bit(std::size_t(group)) ? inputs : group;
  }
  if (problem.groups() > 1) return 0;
  if (algorithm == Algorithm::Winograd) {
    const bool fits = square && x.stride == 1 && (x.window == 3 || x.window == 5);
    // A map smaller than the window is mostly pad, whose exact zeros the transforms would round.
    const bool filled = std::min(y.input, x.input) >= x.window;
    return fits && filled ? std::min(inputs, outputs) : 0;
  }
  if (pass != ConvolutionPass::DataGradient) return outputs;
  return x.dilation == 1 ? x.window * inputs : inputs;
}

// Returns the method with the widest vectors that the problem fills, or null.
ConvolutionMethod* find_method(const ConvolutionProblem& problem, Algorithm algorithm, int width) {
  return with_width(std::min<Index>(vector_span(problem, algorithm), width),
                    [&]<int Width>() -> ConvolutionMethod* {
                      if (algorithm == Algorithm::Direct) return convolve_directly<Width>;
                      return algorithm == Algorithm::Winograd ? convolve_winograd<Width>
                                                              : convolve_depthwise<Width>;
                    });
}

using PassRoutine = MethodRoutine<Convolution, Arrays>;

// The routine of a method whose argument of type `Operands` takes a block epilogue.
template <class Base, class Operands>
class WithBlockEpilogue final : public Base, public BlockProducer {
 public:
  using Base::Base;

  void set_epilogue(const BlockEpilogue& epilogue) override {
    this->template argument<Operands>().block_epilogue = &epilogue;
  }
};

std::unique_ptr<Routine> make_routine(ConvolutionMethod* method, const Convolution& problem,
                                      const Arrays& arrays, int threads) {
  if (problem.pass == ConvolutionPass::Forward)
    return std::make_unique<WithBlockEpilogue<PassRoutine, Arrays>>(method, problem, arrays,
                                                                    threads);
  return std::make_unique<PassRoutine>(method, problem, arrays, threads);
}

Packing packing_for(Algorithm algorithm) {
  if (algorithm == Algorithm::Direct) return Packing::OutputsFirst;
  return algorithm == Algorithm::Winograd ? Packing::Winograd : Packing::Depthwise;
}

// Points the arrays to a packed copy of their weights. The span chooses the width.
void use_packed(Arrays& arrays, PackedWeights& cache, const Convolution& problem, Packing packing,
                Index span) {
  PackingMethod* pack = with_width(span, [&]<int Width>() -> PackingMethod* {
    if (packing == Packing::Depthwise) return pack_for_depthwise<Width>;
    return packing == Packing::Winograd ? pack_for_winograd<Width> : pack_for_direct<Width>;
  });
  const std::string form = fmt::format("{} of {}x{}/{}x{} for {}", static_cast<int>(packing),
                                       problem.outputs, problem.inputs, problem.groups,
                                       problem.x.window, std::bit_floor(std::size_t(span)));
  const Index bytes = pack(problem, packing, nullptr, nullptr) * Index{sizeof(float)};
  arrays.weights = static_cast<float*>(cache.find(arrays.weights, form, bytes, [&](void* copy) {
    pack(problem, packing, arrays.weights, static_cast<float*>(copy));
  }));
  arrays.are_packed = true;
}

// Gives the system the pages that lie wholly within a part of an allocation.
void free_pages(void* start, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, start, bytes) != nullptr)
    madvise(start, bytes / page * page, MADV_DONTNEED);
}

// For a product of one matrix with constant weights, which it packs in 16 bits.
template <int Width>
std::unique_ptr<Routine> plan_half_product(const MatrixProduct& product, int threads) {
  const DataType type = storage_of(product.precision);
  const DataType packed_type = product.narrow_right.value_or(type);
  const WeightMatrix weights{{product.right, product.narrow_right.value_or(storage_of(
                                                 product.precision, product.wide.right))},
                             product.depth,
                             product.columns,
                             product.right_transposed};
  const std::string form =
      fmt::format("panels of {}x{}, {}, type {} for {}", product.depth, product.columns,
                  product.right_transposed, static_cast<int>(packed_type), Width);
  const Index bytes = pack_half_weights<Width>(weights, {}, threads) * size_of(packed_type);
  void* const packed = product.packed->find(product.right, form, bytes, [&](void* copy) {
    pack_half_weights<Width>(weights, {copy, packed_type}, threads);
  });
  free_pages(product.right, product.packed->give_up(product.right));
  return std::make_unique<WithBlockEpilogue<MethodRoutine<HalfProduct>, HalfProduct>>(
      multiply_half_weights<Width>,
      HalfProduct{.rows = product.rows,
                  .columns = product.columns,
                  .depth = product.depth,
                  .left = {product.left, storage_of(product.precision, product.wide.left)},
                  .weights = {packed, packed_type},
                  .result = {product.result, product.result_type()},
                  .left_rounding = type,
                  .result_rounding = product.rounds_result ? type : DataType::Float32,
                  .epilogue = product.epilogue},
      threads);
}

// Whether Winograd's tiles, with their transforms, cost clearly less than the plain products.
bool winograd_pays(const Convolution& problem) {
  const auto [pass, batch, inputs, outputs, y, x, groups] = problem;
  if (std::min(inputs, outputs) < 16) return false;
  const Index side = 7 - x.window;
  const Index tiles = pass == ConvolutionPass::DataGradient
                          ? divide_up(y.input, side) * divide_up(x.input, side)
                          : divide_up(y.output, side) * divide_up(x.output, side);
  const double transforms = 6.0 / static_cast<double>(inputs) + 6.0 / static_cast<double>(outputs);
  return 36 * static_cast<double>(tiles) * (1.25 + transforms) <
         static_cast<double>(y.output * x.output * y.window * x.window);
}

// The rule ignores the batch, so that a sample is rounded alike however many ranks share it.
Algorithm by_rule(const ConvolutionProblem& problem, const std::vector<Algorithm>& algorithms) {
  const auto has = [&](Algorithm algorithm) { return std::ranges::count(algorithms, algorithm); };
  if (has(Algorithm::Depthwise)) return Algorithm::Depthwise;
  if (has(Algorithm::Winograd) && winograd_pays(as_numbers(problem))) return Algorithm::Winograd;
  // Overlapping windows add to the input so often that a few outputs cannot pay for it.
  const bool shallow = problem.pass == ConvolutionPass::DataGradient && problem.output[1] < 16 &&
                       problem.weights[-1] > problem.stride.back();
  return has(Algorithm::Direct) && !shallow ? Algorithm::Direct : Algorithm::Library;
}

CopyRows* row_copier(int width) {
  return with_width(width, []<int Width>() -> CopyRows* { return copy_rows<Width>; });
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  std::string name;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    for (const char* field : {"cpu family", "model", "CPU implementer", "CPU part"}) {
      if (line.starts_with(field)) name += line.substr(line.find(':') + 1);
    }
  }
  return name;
}

}  // namespace

Planner::Planner(int threads, InstructionSet instructions, TuningCache cache)
    : threads_(threads),
      width_(width_of(instructions)),
      multiplies_bf16_(instructions == InstructionSet::Avx512 && onednn_has_bf16()),
      library_(threads),
      cache_(std::move(cache)) {}

std::vector<Algorithm> Planner::candidates(const ConvolutionProblem& problem) const {
  std::vector algorithms{Algorithm::Library};
  for (const Algorithm algorithm : {Algorithm::Direct, Algorithm::Winograd, Algorithm::Depthwise}) {
    ConvolutionMethod* method = find_method(problem, algorithm, width_);
    if (method != nullptr &&
        method(as_numbers(problem), {}, threads_, nullptr) <= threads_ * kMostWorkspacePerThread) {
      algorithms.push_back(algorithm);
    }
  }
  return algorithms;
}

Algorithm Planner::choose(const ConvolutionProblem& problem) {
  std::vector<Algorithm> algorithms = candidates(problem);
  const Algorithm usual = by_rule(problem, algorithms);
  // A depthwise pass waits for memory, which a trial on a few samples does not show.
  const bool is_depthwise = usual == Algorithm::Depthwise && problem.weights[1] == 1;
  if (problem.tuning == Tuning::Heuristic || problem.deterministic || algorithms.size() == 1 ||
      is_depthwise || multiply_adds(problem) < kLeastWorkToTime * threads_) {
    return usual;
  }
  static const std::string machine = fmt::format("{}, oneDNN {}, methods {}", processor_name(),
                                                 onednn_library().version, kMethodsVersion);
  const std::string key =
      fmt::format("CPU{}, {} threads of {} floats: pass {} of {} * {} = {}, {} {} {}", machine,
                  threads_, width_, static_cast<int>(problem.pass), problem.input, problem.weights,
                  problem.output, problem.stride, problem.pad, problem.dilation);
  const auto remembered = cache_.find(key);
  for (const Algorithm algorithm : algorithms) {
    if (remembered == kAlgorithmNames[static_cast<int>(algorithm)]) return algorithm;
  }
  std::iter_swap(algorithms.begin(), std::ranges::find(algorithms, usual));
  const Algorithm winner = fastest(problem, algorithms);
  cache_.store(key, kAlgorithmNames[static_cast<int>(winner)]);
  return winner;
}

// Another algorithm must beat the first by more than the usual noise.
Algorithm Planner::fastest(ConvolutionProblem problem, const std::vector<Algorithm>& algorithms) {
  constexpr Index kMostFloatsPerThread = 4 << 20;
  constexpr double kMargin = 0.9;
  constexpr int kTrials = 4;
  const auto floats = static_cast<double>(problem.input.count() + problem.output.count());
  const double share =
      threads_ * std::min(kWorkOfTrial / multiply_adds(problem), kMostFloatsPerThread / floats);
  const Index batch = problem.input[0];
  const Index samples = std::clamp<Index>(static_cast<Index>(share * batch), 1, batch);
  if (share * batch < 0.1) return algorithms.front();  // Even one sample would take long.
  problem.input = problem.input.with(0, samples);
  problem.output = problem.output.with(0, samples);

  const auto device = make_cpu_device(1);
  const auto ones = [&](const Shape& shape) {
    Buffer buffer = device->allocate(shape.count() * Index{sizeof(float)}, Memory::Device);
    std::fill_n(elements<float>(buffer), shape.count(), 1.0F);
    return buffer;
  };
  const Buffer input = ones(problem.input), weights = ones(problem.weights);
  const Buffer output = ones(problem.output);
  std::vector<std::unique_ptr<Routine>> routines;
  Index workspace_bytes = 0;
  for (const Algorithm algorithm : algorithms) {
    routines.push_back(
        plan(problem, {elements<float>(input), elements<float>(weights), elements<float>(output)},
             algorithm, threads_));
    workspace_bytes = std::max(workspace_bytes, routines.back()->workspace_bytes());
  }
  const Buffer workspace = device->allocate(workspace_bytes, Memory::Device);
  const auto stream = device->make_stream(Priority::Normal);

  Algorithm winner = algorithms.front();
  double least_seconds = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < kTrials; ++trial) {
    for (std::size_t i = 0; i < routines.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      routines[i]->enqueue(*stream, workspace.get());
      stream->synchronize();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      const double seconds = time.count() * (i == 0 ? kMargin : 1);
      if (seconds >= least_seconds) continue;
      least_seconds = seconds;
      winner = algorithms[i];
    }
  }
  return winner;
}

std::unique_ptr<Routine> Planner::plan(const ConvolutionProblem& problem,
                                       const ConvolutionArrays& given, Algorithm algorithm,
                                       int threads) {
  if (algorithm == Algorithm::Library) return library_.plan(problem, given);
  Arrays arrays{static_cast<float*>(given.input), static_cast<float*>(given.weights),
                static_cast<float*>(given.output), given.epilogue};
  if (given.packed != nullptr) {
    use_packed(arrays, *given.packed, as_numbers(problem), packing_for(algorithm),
               std::min<Index>(vector_span(problem, algorithm), width_));
  }
  return make_routine(find_method(problem, algorithm, width_), as_numbers(problem), arrays,
                      threads);
}

std::unique_ptr<Routine> Planner::plan(const ConvolutionProblem& problem,
                                       const ConvolutionArrays& arrays, Device& device) {
  const int threads = multiply_adds(problem) >= kLeastWorkForThreads ? threads_ : 1;
  if (widens(storage_of(problem.precision)))
    return plan_widened(problem, arrays, widening_limits(problem, threads), *this, threads,
                        row_copier(width_));
  const Algorithm algorithm = choose(problem);
  if (algorithm != Algorithm::Library) return plan(problem, arrays, algorithm, threads);
  return with_epilogue(
      device, plan(problem, {arrays.input, arrays.weights, arrays.output}, algorithm, threads),
      problem, arrays);
}

// With a packed right factor, it is a convolution of as many images of one pixel as it has rows.
std::unique_ptr<Routine> Planner::plan(const MatrixProduct& product, Device& device) {
  const int threads = multiply_adds(product) >= kLeastWorkForThreads ? threads_ : 1;
  const bool packs = product.packed != nullptr && !product.left_transposed && product.batch == 1 &&
                     !product.accumulates;
  if (widens(storage_of(product.precision)) || product.narrow_right) {
    if (!packs) return plan_widened(product, library_, threads, row_copier(width_));
    return with_width(width_,
                      [&]<int Width>() { return plan_half_product<Width>(product, threads); });
  }
  const Index span = std::min<Index>(product.columns, width_);
  ConvolutionMethod* method =
      with_width(span, []<int Width>() -> ConvolutionMethod* { return convolve_directly<Width>; });
  if (!packs || storage_of(product.precision) != DataType::Float32 || method == nullptr)
    return with_epilogue(device, library_.plan(product, threads), product);
  constexpr ConvolutionAxis kPixel{1, 1, 1, 1, 0, 1};
  const Convolution problem{ConvolutionPass::Forward, product.rows, product.depth,
                            product.columns,          kPixel,       kPixel};
  Arrays arrays{static_cast<float*>(product.left), static_cast<float*>(product.right),
                static_cast<float*>(product.result), product.epilogue};
  use_packed(arrays, *product.packed, problem,
             product.right_transposed ? Packing::OutputsFirst : Packing::InputsFirst, span);
  free_pages(product.right, product.packed->give_up(product.right));
  return make_routine(method, problem, arrays, threads);
}

}  // namespace lockstep::cpu
