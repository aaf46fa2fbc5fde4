#include "unit/device/kernel_examples.h"

#include "support/device_arrays.h"

namespace lockstep::test {
namespace {

constexpr Index kRows = 301;

const PassScalars* example_pass(ExampleArrays& arrays) {
  return arrays.constant<PassScalars>(
      {{.position = 1000, .rate = 0.5F, .iteration = 12, .factors = {.average_gain = 0.25F}}});
}

// A matrix, a repeated row and a transposed matrix.
KernelCall elementwise(ExampleArrays& arrays, Index columns, Function function) {
  const Index count = kRows * columns;
  Elementwise kernel{
      .function = function,
      .operands = {arrays.floats(count), arrays.floats(columns), arrays.floats(count)},
      .result = arrays.floats(count),
      .rows = {.axes = 1, .column_strides = {1, 1, kRows, 1}}};
  kernel.rows.strides[0] = {columns, 0, 1, columns};
  return {kernel, {kRows, columns}};
}

// The groups are interleaved in memory, except at the widths that are to take a typed form.
template <Skeleton Over, class Combination>
KernelCall reduce(ExampleArrays& arrays, Index columns) {
  constexpr Index kGroups = 3;
  const Index results = Over == Skeleton::ReduceRows ? columns : 1;
  Reduce<Over, Combination> kernel{.operand = arrays.floats(kRows * kGroups * columns),
                                   .result = arrays.floats(kGroups * results),
                                   .rows = {.axes = 2, .extents = {Divisor(kRows)}},
                                   .results_per_group = results};
  kernel.rows.strides[0] = {kGroups * columns};
  kernel.rows.strides[1] = {columns};
  if (columns % 8 == 0) kernel.rows = {.axes = 1, .strides = {{{columns}}}};
  return {kernel, {kRows, columns, kGroups}};
}

void add_batch_norm(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index channels,
                    DataType type) {
  const Domain domain{kRows, channels};
  const auto matrix = [&] { return arrays.numbers(kRows * channels, type); };
  const auto row = [&] { return arrays.floats(channels); };
  double* moments = arrays.doubles(2 * channels + 1);
  calls.push_back({ChannelMoments{{}, matrix(), moments, kRows, channels}, domain});
  calls.push_back({BatchStatistics{{},
                                   moments,
                                   row(),
                                   row(),
                                   arrays.floats(2),
                                   row(),
                                   row(),
                                   arrays.floats(1),
                                   channels,
                                   1e-5F,
                                   0.9F,
                                   0.1F,
                                   false,
                                   true},
                   {1, channels}});
}

// Two samples, and windows of 3 with stride 2 and padding 1, of which the last hangs over.
template <int Axes>
void add_pooling(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index channels,
                 DataType type) {
  PoolingGeometry<Axes> geometry{.channels = channels};
  geometry.axes.fill({Divisor(6), Divisor(4), Divisor(2), 3, 1});
  const Index inputs = 2 * (Axes == 2 ? 6 * 6 : 6 * 6 * 6);
  const Index outputs = 2 * (Axes == 2 ? 4 * 4 : 4 * 4 * 4);
  const auto x = [&] { return arrays.numbers(inputs * channels, type); };
  const auto y = [&] { return arrays.numbers(outputs * channels, type); };
  for (const MaxPoolIndices winners :
       {MaxPoolIndices{.taps = arrays.bytes(outputs * channels)},
        MaxPoolIndices{.positions = arrays.floats(outputs * channels)}, MaxPoolIndices{}}) {
    calls.push_back({PoolWindows<Axes>{{}, geometry, x(), y(), winners}, {outputs, channels}});
    calls.push_back({PoolGradient<Axes>{{}, geometry, y(), winners, x()}, {inputs, channels}});
  }
}

// Two samples of 6x6, in windows of 2x2.
KernelCall tiled_pool_gradient(ExampleArrays& arrays, Index channels, DataType type) {
  constexpr Index kWindows = 2 * 3 * 3;
  PoolingGeometry<2> geometry{.channels = channels};
  geometry.axes.fill({Divisor(6), Divisor(3), Divisor(2), 2, 0});
  const Index count = kWindows * channels;
  return {TiledPoolGradient{{},
                            geometry,
                            arrays.numbers(count, type),
                            arrays.bytes(count),
                            arrays.numbers(4 * count, type)},
          {kWindows, channels}};
}

void add_activations(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index columns,
                     DataType type) {
  constexpr Index kMaskRows = 37;
  const Index count = kMaskRows * kMaskBits * columns;
  const auto matrix = [&] { return arrays.numbers(count, type); };

  // The others get numbers of both signs from this.
  const TypedPointer x = matrix();
  Elementwise difference{
      .function = Function::Subtract, .operands = {matrix(), matrix()}, .result = x};
  difference.rows.column_strides.fill(1);
  calls.push_back({difference, {1, count}});

  for (const Function function :
       {Function::Gelu, Function::GeluSlope, Function::TanhGelu, Function::TanhGeluSlope}) {
    calls.push_back({Elementwise{{}, function, {x}, matrix(), difference.rows}, {1, count}});
  }
  std::uint8_t* const mask = arrays.bytes(kMaskRows * columns);
  calls.push_back({MakeMask{{}, x, mask, columns}, {kMaskRows, columns}});
  calls.push_back({ApplyMask{{}, mask, matrix(), matrix(), columns}, {kMaskRows, columns}});
}

// Each row is a group of the reductions.
void add_row_kernels(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index columns,
                     DataType type) {
  const auto matrix = [&] { return arrays.numbers(kRows * columns, type); };
  const auto column = [&] { return arrays.floats(kRows); };
  std::vector<float> labels(kRows);
  for (Index row = 0; row < kRows; ++row) labels[row] = static_cast<float>(row % (columns + 1) - 1);
  const LabelledScores scores{matrix(), column(), arrays.constant(labels), column(), columns};
  calls.push_back({LogLikelihood{{}, scores, column()}, {1, columns, kRows}});
  // A total's last bit depends on the order of its sum, and could tip the rounding to 16 bits.
  LabelledScores fixed = scores;
  fixed.totals = column();
  calls.push_back({LogLikelihoodGradient{{}, fixed, column(), matrix()}, {kRows, columns}});
}

// Each row has two rounds of several loads, a round of one, and a part of a round.
void add_softmax_by_parts(std::vector<KernelCall>& calls, ExampleArrays& arrays, DataType type) {
  constexpr Index kParts = 16, kClasses = 9 * kParts + 3, kPitch = kClasses + 5;
  const auto parts = [&] {
    return SoftmaxParts{.scores = arrays.numbers(kRows * kPitch, type),
                        .classes = kClasses,
                        .pitch = kPitch,
                        .maxima = arrays.floats(kRows * kParts),
                        .totals = arrays.floats(kRows * kParts),
                        .parts = kParts};
  };
  calls.push_back({parts(), {kRows, kParts}});
  const SoftmaxParts fixed = parts();
  const LabelledScores rows{fixed.scores, arrays.floats(kRows), arrays.floats(kRows),
                            arrays.floats(kRows), kPitch};
  calls.push_back(
      {LogLikelihoodOfParts{{}, {{}, rows, arrays.floats(kRows)}, fixed}, {1, kParts, kRows}});
}

void add_padding(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index columns,
                 DataType type) {
  const auto two_of = [&](Index rows, Index width) {
    return Matrices{arrays.numbers(2 * rows * width, type), rows, width};
  };
  for (const PadOrCrop kernel :
       {PadOrCrop{{}, two_of(3, columns), two_of(5, round_up(columns, 16))},
        PadOrCrop{{}, two_of(5, columns + 3), two_of(3, columns)}})
    calls.push_back({kernel, kernel.domain(2)});
}

// Two samples of 5 x 7 positions with 3 channels, in 3 x 4 blocks of 2 x 2.
void add_space_to_depth(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index columns,
                        DataType type) {
  constexpr Index kBlocks = Index{2} * 3 * 4;
  for (const bool is_inverse : {false, true}) {
    const SpaceToDepth kernel{
        .axes = {{{}, {Divisor(3), Divisor(2), 5, 1}, {Divisor(4), Divisor(6), 21, 3}}},
        .space = arrays.numbers(Index{2} * 5 * 21, type),
        .depth = arrays.numbers(kBlocks * columns, type),
        .columns = columns,
        .is_inverse = is_inverse};
    calls.push_back({kernel, {kBlocks, columns}});
  }
}

KernelCall random_fill(ExampleArrays& arrays, Index columns) {
  return {RandomFill{.result = arrays.floats(kRows * columns),
                     .pass = example_pass(arrays),
                     .key = {7},
                     .distribution = Distribution::gaussian(0, 1),
                     .first_sample = 5,
                     .sample_size = columns},
          {kRows, columns}};
}

// Only the label 2 is out of range, so it does not matter which thread records it.
KernelCall check_indices(ExampleArrays& arrays) {
  return {CheckIndices{.labels = arrays.floats(kRows),
                       .indices = arrays.floats(kRows),
                       .raised = arrays.floats(1),
                       .fault = arrays.floats(2),
                       .site = 3,
                       .limit = 2,
                       .ignored = 0,
                       .truncates = true},
          {1, kRows}};
}

// No float equals either of the last two integers.
KernelCall cast(ExampleArrays& arrays, DataType type) {
  const std::vector<std::int32_t> integers{0, -7, 1 << 24, INT32_MIN, INT32_MAX, (1 << 24) + 1};
  const Index count = std::ssize(integers);
  return {Cast{.bytes = type == DataType::Byte ? arrays.bytes(count) : nullptr,
               .integers = arrays.constant(integers),
               .result = arrays.floats(count),
               .raised = arrays.floats(1),
               .fault_site = arrays.floats(1),
               .refused = arrays.integers(1),
               .site = -3},
          {1, count}};
}

// The arrays' values serve as indices and boxes too: some are out of range, and many repeat.
void add_decoding(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index columns) {
  const float* const positions = arrays.constant<float>({0, 3, 200000});
  calls.push_back(
      {Rotations{{}, positions, arrays.floats(columns), arrays.floats(12 * columns), columns, 2},
       {3, columns}});
  float* const history = arrays.floats(3);
  calls.push_back(
      {RecordTokens{
           {}, arrays.constant<float>({0, 9, 0}), arrays.constant<float>({2, -1, 1}), history},
       {1, 3}});
  const SamplingRow all{1.2F, 0.8F, 9, 0.7F, 0.1F, 1, 2, {5}};
  calls.push_back({SampleTokens{{},
                                arrays.numbers(2 * columns, DataType::BFloat16),
                                arrays.constant<SamplingRow>({{}, all}),
                                history,
                                arrays.constant(std::vector<float>(4 * columns)),
                                arrays.floats(2),
                                columns},
                   {2, columns}});
}

void add_indexing(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index columns) {
  const TakeGeometry picks{arrays.floats(kRows), Divisor(kRows), 2, columns};
  const auto table = [&] { return arrays.floats(3 * 2 * columns); };
  const auto picked = [&] { return arrays.floats(3 * kRows * columns); };
  calls.push_back({Take{{}, picks, table(), picked()}, {3 * kRows, columns}});
  const TypedPointer half_table = arrays.numbers(3 * 2 * columns, DataType::BFloat16);
  calls.push_back({Take{{}, picks, half_table, picked()}, {3 * kRows, columns}});
  const auto unsorted = [&] { return reinterpret_cast<Pick*>(arrays.integers(2 * kRows)); };
  const Pick* sorted = nullptr;
  for (Index length = 1; length < kRows; length *= MergePicks::kWays) {
    const MergePicks round{{}, picks, sorted, length, unsorted()};
    calls.push_back({round, {1, kRows}});
    sorted = round.merged;
  }
  calls.push_back({AddPicks{{}, picks, sorted, picked(), table()}, {3 * kRows, columns}});

  constexpr Index kRegions = 9;
  const RoiGeometry rois{
      arrays.floats(kRegions), arrays.floats(4 * kRegions), 2, kRegions, 5, 4, columns, 2, 3};
  const auto maps = [&] { return arrays.floats(3 * 5 * 4 * columns); };
  const auto bins = [&] { return arrays.floats(kRegions * 2 * 3 * columns); };
  float* winners = bins();
  calls.push_back({RoiPool{{}, rois, maps(), bins(), winners}, {kRegions * 2 * 3, columns}});
  calls.push_back({RoiPoolGradient{{}, rois, bins(), winners, maps()}, {3, columns}});
}

// Two images that are mixed with each other and with a third. Any bits will do for bytes.
void add_unpacking(std::vector<KernelCall>& calls, ExampleArrays& arrays, Index channels) {
  const ImageEdits* const edits =
      arrays.constant<ImageEdits>({{{0, 0, 5, 6}, {1, 1, 3, 4}, {2, 3, 5, 6}, 1, 1},
                                   {{1, 2, 4, 5}, {}, {}, 2, 0.75F},
                                   {{0, 0, 5, 6}}});
  const Index columns = 6 * channels;
  for (const bool of_bytes : {true, false}) {
    const float* const pixels = arrays.floats(3 * 5 * columns);
    calls.push_back(
        {UnpackImages{.bytes = of_bytes ? reinterpret_cast<const std::uint8_t*>(pixels) : nullptr,
                      .floats = pixels,
                      .edits = edits,
                      .partners = of_bytes ? arrays.floats(2) : nullptr,
                      .means = arrays.floats(5 * columns + 2),
                      .scales = arrays.floats(columns),
                      .result = arrays.floats(2 * 5 * columns),
                      .height = Divisor(5),
                      .columns = columns,
                      .channels = channels,
                      .mean_pitch = columns},
         {2 * 5, columns}});
  }
}

KernelCall update_weights(ExampleArrays& arrays, Index blocks) {
  const auto arena = [&] { return arrays.floats(blocks * kParameterBlock); };
  return {UpdateWeights{.settings = {.momentum = 0.9F,
                                     .weight_decay = 0.1F,
                                     .clip_norm = 0.25F,
                                     .max_grad_norm = 0.125F},
                        .weights = arena(),
                        .gradients = arena(),
                        .history = arena(),
                        .multipliers = arrays.floats(2 * blocks),
                        .squared_norm = arrays.floats(1),
                        .trained_squared_norm = arrays.floats(1),
                        .pass = example_pass(arrays)},
          {blocks, kParameterBlock}};
}

KernelCall adjust_loss_scale(ExampleArrays& arrays, float squared_norm) {
  return {AdjustLossScale{
              .settings = {.rule = UpdateRule::AdamW,
                           .momentum = 0.9F,
                           .square_momentum = 0.99F,
                           .delta = 0.5F},
              .state = arrays.floats(AdjustLossScale::kStateFloats),
              .factors = reinterpret_cast<UpdateFactors*>(arrays.floats(UpdateFactors::kFloats)),
              .scale_after_skip = arrays.floats(1),
              .squared_norm = arrays.constant<float>({squared_norm}),
              .pass = example_pass(arrays)},
          {1, 1}};
}

}  // namespace

void* ExampleArrays::upload(const void* values, Index bytes) {
  void* const array = buffers_.emplace_back(device_.allocate(bytes, Memory::Device)).get();
  stream_->copy(array, values, bytes);
  stream_->synchronize();
  return array;
}

void* ExampleArrays::filled(Index count, DataType type) {
  std::vector<double> bytes(count);  // Room enough for any type.
  auto state = static_cast<std::uint32_t>(arrays_.size() + 1);
  for (Index i = 0; i < count; ++i) {
    state = state * 1664525 + 1013904223;
    const float value = static_cast<float>(1 + (state >> 28)) / 8;
    if (type == DataType::Float64) {
      bytes[i] = value;
    } else if (type == DataType::Byte) {
      reinterpret_cast<std::uint8_t*>(bytes.data())[i] = static_cast<std::uint8_t>(value);
    } else if (type == DataType::Int32) {
      reinterpret_cast<std::int32_t*>(bytes.data())[i] = static_cast<std::int32_t>(value);
    } else {
      TypedPointer(bytes.data(), type).set(i, value);
    }
  }
  void* const array = upload(bytes.data(), count * size_of(type));
  arrays_.push_back({array, count, type});
  return array;
}

void ExampleArrays::run(const KernelCall& call) {
  const std::unique_ptr<Routine> routine = device_.plan(call);
  const Buffer workspace = device_.allocate(routine->workspace_bytes(), Memory::Device);
  routine->enqueue(*stream_, workspace.get());
  stream_->synchronize();
}

std::vector<ExampleArrays::DeviceTensor> ExampleArrays::read() const {
  std::vector<DeviceTensor> all;
  for (const auto& [address, count, type] : arrays_) {
    const std::vector<std::byte> bytes = download_bytes(*stream_, address, count * size_of(type));
    std::vector<double>& values = all.emplace_back(DeviceTensor{type}).values;
    for (Index i = 0; i < count; ++i) values.push_back(number_at(bytes.data(), type, i));
  }
  return all;
}

std::vector<KernelCall> kernel_examples(ExampleArrays& arrays, Index channels) {
  std::vector calls{elementwise(arrays, channels, Function::Sigmoid),
                    elementwise(arrays, channels, Function::Divide),
                    elementwise(arrays, channels, Function::Where),
                    reduce<Skeleton::ReduceRows, Sum>(arrays, channels),
                    reduce<Skeleton::ReduceRows, Largest>(arrays, channels),
                    reduce<Skeleton::ReduceColumns, Sum>(arrays, channels),
                    reduce<Skeleton::ReduceColumns, Largest>(arrays, channels),
                    random_fill(arrays, channels),
                    check_indices(arrays),
                    cast(arrays, DataType::Int32),
                    cast(arrays, DataType::Byte),
                    update_weights(arrays, channels)};
  calls.push_back(
      {AverageWeights{{}, arrays.floats(channels), arrays.floats(channels), example_pass(arrays)},
       {1, channels}});
  for (const float squared_norm : {1.0F, INFINITY})
    calls.push_back(adjust_loss_scale(arrays, squared_norm));
  add_decoding(calls, arrays, channels);
  add_indexing(calls, arrays, channels);
  add_unpacking(calls, arrays, channels);
  for (const DataType type : {DataType::Float32, DataType::BFloat16}) {
    add_batch_norm(calls, arrays, channels, type);
    add_activations(calls, arrays, channels, type);
    add_row_kernels(calls, arrays, channels, type);
    add_softmax_by_parts(calls, arrays, type);
    add_padding(calls, arrays, channels, type);
    add_space_to_depth(calls, arrays, channels, type);
    add_pooling<2>(calls, arrays, channels, type);
    calls.push_back(tiled_pool_gradient(arrays, channels, type));
  }
  add_pooling<3>(calls, arrays, channels, DataType::Float32);
  return calls;
}

}  // namespace lockstep::test
