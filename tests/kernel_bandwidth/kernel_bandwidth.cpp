// usage: kernel_bandwidth --gpu | --cpu [--small]
// Prints the bytes a second that each kernel moves, as a share of what a plain copy does. Small
// arrays only show that the program works.
#include <fmt/format.h>

#include <set>
#include <utility>

#include "core/error.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/stopwatch.h"
#include "device/fusion.h"
#include "device/gpu_backend.h"
#include "kernels/kernel.h"

namespace lockstep::cuda {
namespace {

// Makes a call's arrays, and counts each as moved once.
class Bench {
 public:
  explicit Bench(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  template <class T>
  T* upload(const std::vector<T>& values) {
    const auto bytes = static_cast<Index>(values.size() * sizeof(T));
    void* const array = allocate(bytes);
    stream_->copy(array, values.data(), bytes);
    stream_->synchronize();
    return static_cast<T*>(array);
  }

  // Not zeros, since a GPU divides by those slowly.
  TypedPointer numbers(Index count, DataType type) {
    const TypedPointer array(allocate(count * size_of(type)), type);
    Elementwise fill{
        .function = Function::Copy, .operands = {upload<float>({0.5F})}, .result = array};
    fill.rows.column_strides.back() = 1;
    const auto routine = device_->plan(KernelCall{fill, {1, count}});
    const Buffer workspace = device_->allocate(routine->workspace_bytes(), Memory::Device);
    routine->enqueue(*stream_, workspace.get());
    stream_->synchronize();
    return array;
  }

  float* floats(Index count) { return numbers(count, DataType::Float32).floats(); }
  double* doubles(Index count) { return upload(std::vector<double>(count, 1)); }

  std::uint8_t* bytes(Index count) {
    void* const array = allocate(count);
    stream_->clear(array, count);
    return static_cast<std::uint8_t*>(array);
  }

  // For an array that is read and then written.
  TypedPointer updated(Index count, DataType type = DataType::Float32) {
    moved_ += count * size_of(type);
    return numbers(count, type);
  }

  void measure_copy(Index bytes) {
    struct Copy final : Routine {
      void enqueue(Stream& stream, void* /*workspace*/) override { stream.copy(to, from, size); }
      void* to = nullptr;
      void* from = nullptr;
      Index size = 0;
    } copy;
    copy.to = this->bytes(bytes);
    copy.from = this->bytes(bytes);
    copy.size = bytes;
    report(fmt::format("A copy on {}", device_->description()), copy);
  }

  void measure(const std::string& name, const Kernel& kernel, Domain domain) {
    measured_.insert(kernel.index());
    report(name, *device_->plan(KernelCall{kernel, domain}));
  }

  void measure(const std::string& name, const Fusion& fusion) {
    report(name, *device_->plan(fusion));
  }

  void require_all_kernels() const {
    for (std::size_t index = 0; index < std::variant_size_v<Kernel>; ++index) {
      if (!measured_.contains(index))
        fail("kernel_bandwidth.cpp needs a call of kernel {}.", index);
    }
  }

 private:
  void* allocate(Index bytes) {
    moved_ += bytes;
    return arrays_.emplace_back(device_->allocate(bytes, Memory::Device)).get();
  }

  void report(const std::string& name, Routine& routine) {
    const double seconds = least_seconds(*device_, *stream_, routine);
    const auto bytes = static_cast<double>(std::exchange(moved_, 0));
    if (copy_rate_ == 0) copy_rate_ = bytes / seconds;
    fmt::print("{:8.1f} MB {:9.1f} us {:7.1f} GB/s {:4.0f}%  {}\n", bytes / 1e6, seconds * 1e6,
               bytes / seconds / 1e9, 100 * bytes / seconds / copy_rate_, name);
    arrays_.clear();
  }

  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_ = device_->make_stream(Priority::Normal);
  std::vector<Buffer> arrays_;
  Index moved_ = 0;
  double copy_rate_ = 0;
  std::set<std::size_t> measured_;
};

// Maps are as in ResNet-50, and rows of tokens as in ViT-B.
constexpr Index kSide = 56;
constexpr Index kChannels = 128;
constexpr Index kFeatures = 768;

struct Cases {
  Index positions() const { return batch * kSide * kSide; }
  Index count() const { return positions() * kChannels; }
  TypedPointer map() const { return bench.numbers(count(), type); }
  float* channels() const { return bench.floats(kChannels); }

  std::string typed(const char* name) const {
    return fmt::format("{}{}", name, type == DataType::Float32 ? "" : ", BF16");
  }

  void measure(const char* name, const Kernel& kernel, Domain domain) const {
    bench.measure(typed(name), kernel, domain);
  }

  // Each has the loads and stores of its kind of kernel, and little arithmetic.
  void fusions() const {
    using enum Instruction::Kind;
    const auto measure_after_product = [&](const char* name, Index columns, Fusion::Array result,
                                           std::initializer_list<Instruction> rest) {
      Fusion fusion{.extents = {columns, count() / columns},
                    .arrays = {{map(), {1, columns}}, {bench.floats(columns), {1, 0}}, result},
                    .instructions = {{.kind = Load, .array = 0},
                                     {.kind = Load, .array = 1},
                                     {Apply, {0, 1}, Function::Multiply}}};
      fusion.instructions.insert(fusion.instructions.end(), rest);
      bench.measure(typed(name), fusion);
    };
    measure_after_product("Fused scale", kChannels, {map(), {1, kChannels}},
                          {{.kind = Store, .operands = {2}, .array = 2}});
    measure_after_product("Fused sum over rows", kChannels, {channels(), {1, 0}},
                          {{.kind = ReduceRows, .operands = {2}, .array = 2}});
    measure_after_product("Fused norm of each row", kFeatures, {map(), {1, kFeatures}},
                          {{ReduceColumns, {2}},
                           {Apply, {2, 3}, Function::Subtract},
                           {.kind = Store, .operands = {4}, .array = 2}});
  }

  void element_by_element() const {
    const Domain all{1, count()};
    Elementwise sum{.function = Function::Add, .operands = {map(), map()}, .result = map()};
    sum.rows.column_strides.fill(1);
    measure("Elementwise", sum, all);
    const Index bytes = count() / kMaskBits;
    const Domain mask{bytes / kChannels, kChannels};
    measure("MakeMask", MakeMask{{}, map(), bench.bytes(bytes), kChannels}, mask);
    measure("ApplyMask", ApplyMask{{}, bench.bytes(bytes), map(), map(), kChannels}, mask);
  }

  template <Skeleton Over, class Combination>
  void reduce(const char* name) const {
    constexpr bool kOverRows = Over == Skeleton::ReduceRows;
    Reduce<Over, Combination> kernel{.operand = map(),
                                     .result = kOverRows ? channels() : bench.floats(positions()),
                                     .rows = {.axes = 1},
                                     .results_per_group = kOverRows ? kChannels : 1};
    kernel.rows.strides[0] = {kChannels};
    measure(name, kernel,
            kOverRows ? Domain{positions(), kChannels} : Domain{1, kChannels, positions()});
  }

  void batch_norm() const {
    const Domain domain{positions(), kChannels};
    measure("ChannelMoments",
            ChannelMoments{{}, map(), bench.doubles(2 * kChannels + 1), positions(), kChannels},
            domain);
  }

  void row_by_row() const {
    const Index tokens = count() / kFeatures;
    const auto matrix = [&] { return bench.numbers(tokens * kFeatures, type); };
    const auto column = [&] { return bench.floats(tokens); };
    const auto scores = [&] {
      return LabelledScores{matrix(), column(), column(), column(), kFeatures};
    };
    const Domain groups{1, kFeatures, tokens};
    const Domain rows{tokens, kFeatures};
    measure("LogLikelihood", LogLikelihood{{}, scores(), column()}, groups);
    measure("LogLikelihoodGradient", LogLikelihoodGradient{{}, scores(), column(), matrix()}, rows);
    measure("Take", Take{{}, picks(tokens), matrix(), bench.floats(tokens * kFeatures)}, rows);
    const PadOrCrop pad{{}, {matrix(), tokens, kFeatures - 1}, {matrix(), tokens, kFeatures}};
    measure("PadOrCrop", pad, pad.domain());
    softmax_by_parts();
  }

  // Of GPT-2's vocabulary.
  void softmax_by_parts() const {
    constexpr Index kClasses = 50257, kPitch = 50304, kParts = 256;
    const Index rows = divide_up(count(), kPitch);
    const auto column = [&] { return bench.floats(rows); };
    const auto parts = [&](Index classes, Index pitch) {
      return SoftmaxParts{{},    bench.numbers(rows * pitch, type), classes,
                          pitch, bench.floats(rows * kParts),       bench.floats(rows * kParts),
                          kParts};
    };
    measure("SoftmaxParts", parts(kClasses, kPitch), {rows, kParts});
    const SoftmaxParts of = parts(1, 1);  // It reads only one score of each row.
    const LabelledScores scores{of.scores, column(), column(), column(), 1};
    measure("LogLikelihoodOfParts", LogLikelihoodOfParts{{}, {{}, scores, column()}, of},
            {1, kParts, rows});
  }

  // Of each slice once.
  TakeGeometry picks(Index slices) const {
    std::vector<float> indices(slices);
    for (Index i = 0; i < slices; ++i) indices[i] = static_cast<float>(i * 7919 % slices);
    return {bench.upload(indices), Divisor(slices), slices, kFeatures};
  }

  // Maxima of windows of 3, at stride 2.
  template <int Axes>
  void pooling(const char* name, const char* gradient_name) const {
    constexpr Index kInputs = Axes == 2 ? kSide : 14;
    PoolingGeometry<Axes> geometry{.channels = kChannels};
    geometry.axes.fill({Divisor(kInputs), Divisor(kInputs / 2), Divisor(2), 3, 0});
    const Index inputs = batch * kInputs * kInputs * (Axes == 2 ? 1 : kInputs);
    const Index outputs = inputs >> Axes;
    const auto x = [&] { return bench.numbers(inputs * kChannels, type); };
    const auto y = [&] { return bench.numbers(outputs * kChannels, type); };
    const auto winners = [&] { return MaxPoolIndices{.taps = bench.bytes(outputs * kChannels)}; };
    measure(name, PoolWindows<Axes>{{}, geometry, x(), y(), winners()}, {outputs, kChannels});
    measure(gradient_name, PoolGradient<Axes>{{}, geometry, y(), winners(), x()},
            {inputs, kChannels});
  }

  void tiled_pooling() const {
    PoolingGeometry<2> geometry{.channels = kChannels};
    geometry.axes.fill({Divisor(kSide), Divisor(kSide / 2), Divisor(2), 2, 0});
    const Index outputs = count() / 4;
    measure(
        "TiledPoolGradient",
        TiledPoolGradient{{}, geometry, bench.numbers(outputs, type), bench.bytes(outputs), map()},
        {positions() / 4, kChannels});
  }

  // Each image has one region, which covers it.
  void regions() const {
    constexpr Index kBins = 7;
    const auto geometry = [&] {
      std::vector<float> images;
      std::vector<float> boxes;
      for (Index i = 0; i < batch; ++i) {
        images.push_back(static_cast<float>(i));
        boxes.insert(boxes.end(), {0, 0, kSide - 1, kSide - 1});
      }
      return RoiGeometry{bench.upload(images),
                         bench.upload(boxes),
                         1,
                         batch,
                         kSide,
                         kSide,
                         kChannels,
                         kBins,
                         kBins};
    };
    const auto bins = [&] { return bench.floats(batch * kBins * kBins * kChannels); };
    measure("RoiPool", RoiPool{{}, geometry(), map().floats(), bins(), bins()},
            {batch * kBins * kBins, kChannels});
    measure("RoiPoolGradient, with all of its sparse result counted",
            RoiPoolGradient{{}, geometry(), bins(), bins(), map().floats()}, {batch, kChannels});
  }

  void inputs() const {
    constexpr int kPixels = 224;
    constexpr Index kLine = Index{3} * kPixels;
    const Index lines = batch * kPixels;
    constexpr Index kBlocks = kPixels / 2;
    measure("SpaceToDepth",
            SpaceToDepth{.axes = {{{},
                                   {Divisor(kBlocks), Divisor(2), kPixels},
                                   {Divisor(kBlocks), Divisor(6), kLine}}},
                         .space = bench.floats(lines * kLine),
                         .depth = bench.numbers(batch * kBlocks * kBlocks * 16, DataType::BFloat16),
                         .columns = 16},
            {batch * kBlocks * kBlocks, 16});
    measure("UnpackImages",
            UnpackImages{
                .bytes = bench.bytes(lines * kLine),
                .edits = bench.upload(std::vector(batch, ImageEdits{{0, 0, kPixels, kPixels}})),
                .means = bench.floats(kLine),
                .scales = bench.floats(kLine),
                .result = bench.floats(lines * kLine),
                .height = Divisor(kPixels),
                .columns = kLine,
                .channels = 3},
            {lines, kLine});
    measure("RandomFill",
            RandomFill{.result = map().floats(),
                       .pass = pass(),
                       .distribution = Distribution::gaussian(0, 1),
                       .sample_size = count() / batch},
            {batch, count() / batch});
    measure(
        "CheckIndices",
        CheckIndices{
            {}, map().floats(), map().floats(), bench.floats(1), bench.floats(2), 1, 2, NAN, true},
        {1, count()});
    measure("Cast",
            Cast{.integers = bench.upload(std::vector<std::int32_t>(count(), 1)),
                 .result = map().floats(),
                 .raised = bench.floats(1),
                 .fault_site = bench.floats(1),
                 .refused = bench.upload<std::int32_t>({0})},
            {1, count()});
  }

  void updates() const {
    const Index blocks = count() / kParameterBlock;
    const auto updated = [&] { return bench.updated(count()).floats(); };
    measure("UpdateWeights",
            UpdateWeights{.settings = {.momentum = 0.9F},
                          .weights = updated(),
                          .gradients = map().floats(),
                          .history = updated(),
                          .multipliers = bench.floats(2 * blocks),
                          .pass = pass()},
            {blocks, kParameterBlock});
    measure("AverageWeights", AverageWeights{{}, map().floats(), updated(), pass()}, {1, count()});
    const Index tokens = 32 * batch;
    const auto sorted = [&] {
      std::vector<Pick> all(tokens);
      for (std::int32_t i = 0; i < tokens; ++i) all[i] = {i, i};
      return bench.upload(all);
    };
    measure("MergePicks", MergePicks{{}, picks(tokens), sorted(), 256, sorted()}, {1, tokens});
    measure("AddPicks",
            AddPicks{{},
                     picks(tokens),
                     sorted(),
                     bench.floats(tokens * kFeatures),
                     bench.updated(tokens * kFeatures).floats()},
            {tokens, kFeatures});
  }

  void decoding() const {
    constexpr Index kPairs = 64, kVocabulary = 49152;
    measure("Rotations",
            Rotations{{},
                      bench.floats(batch),
                      bench.floats(kPairs),
                      bench.floats(4 * batch * kPairs),
                      kPairs,
                      1},
            {batch, kPairs});
    const float* const rows = bench.upload(std::vector<float>(1));
    measure("RecordTokens", RecordTokens{{}, bench.floats(1), rows, bench.floats(1)}, {1, 1});
    const SamplingRow settings{.temperature = 1, .top_k = 50, .top_p = 0.9F};
    measure("SampleTokens",
            SampleTokens{{},
                         bench.floats(batch * kVocabulary),
                         bench.upload(std::vector(batch, settings)),
                         nullptr,
                         bench.floats(2 * batch * kVocabulary),
                         bench.floats(batch),
                         kVocabulary},
            {batch, kVocabulary});
  }

  // Their time is that of a launch.
  void tiny_ones() const {
    measure("BatchStatistics",
            BatchStatistics{{},
                            bench.doubles(2 * kChannels + 1),
                            channels(),
                            channels(),
                            bench.floats(2),
                            channels(),
                            channels(),
                            nullptr,
                            kChannels,
                            1e-5F},
            {1, kChannels});
    measure("AdjustLossScale",
            AdjustLossScale{
                .state = bench.floats(AdjustLossScale::kStateFloats),
                .factors = reinterpret_cast<UpdateFactors*>(bench.floats(UpdateFactors::kFloats)),
                .scale_after_skip = bench.floats(1),
                .squared_norm = bench.floats(1),
                .pass = pass()},
            {1, 1});
  }

  const PassScalars* pass() const { return bench.upload<PassScalars>({{.rate = 0.1F}}); }

  Bench& bench;
  Index batch;
  DataType type;
};

void measure_all(Bench& bench, Index batch) {
  const Cases full{bench, batch, DataType::Float32};
  bench.measure_copy(full.count() * Index{sizeof(float)});
  for (const Cases& cases : {full, Cases{bench, batch, DataType::BFloat16}}) {
    cases.element_by_element();
    cases.fusions();
    cases.reduce<Skeleton::ReduceRows, Sum>("Sum over rows");
    cases.reduce<Skeleton::ReduceRows, Largest>("Maximum over rows");
    cases.reduce<Skeleton::ReduceColumns, Sum>("Sum over columns");
    cases.reduce<Skeleton::ReduceColumns, Largest>("Maximum over columns");
    cases.batch_norm();
    cases.row_by_row();
    cases.pooling<2>("PoolWindows", "PoolGradient");
    cases.tiled_pooling();
    cases.pooling<3>("PoolWindows in 3D", "PoolGradient in 3D");
  }
  full.regions();
  full.inputs();
  full.updates();
  full.decoding();
  full.tiny_ones();
  bench.require_all_kernels();
}

}  // namespace
}  // namespace lockstep::cuda

int main(int argc, char** argv) {
  using namespace lockstep;
  const bool is_small = argc == 3 && argv[2] == std::string_view("--small");
  const std::string_view flag = argc == 2 || is_small ? argv[1] : "";
  try {
    if (flag != "--gpu" && flag != "--cpu") fail("give --gpu or --cpu.");
    const bool on_gpu = flag == "--gpu";
    cuda::Bench bench(on_gpu ? load_gpu_backend().open(0) : make_cpu_device(1));
    cuda::measure_all(bench, is_small ? 1 : 256);
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
