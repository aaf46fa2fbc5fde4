#include "support/random_fusions.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "support/device_arrays.h"

namespace lockstep::test {
namespace {

double rounded_to(DataType type, double value) {
  float bits = 0;
  const TypedPointer place(&bits, type);
  place.set(0, static_cast<float>(value));
  return place[0];
}

class FusionBuilder {
 public:
  FusionBuilder(unsigned seed, const std::vector<Index>& extents, int row_axes) : random_(seed) {
    fusion_.extents = extents;
    fusion_.row_axes = row_axes;
  }

  FusionExample build() {
    is_dense_ = one_in(2);
    half_ = one_in(2) ? DataType::BFloat16 : DataType::Float16;
    const bool reduces_columns = one_in(2) && fusion_.columns() <= Fusion::kMostReducedColumns;
    const int overwritten = load(0);
    if (one_in(4)) load(kColumns);
    load(0);
    for (int more = below(4); more > 0; --more) load(one_in(2) ? rows() : random_());
    for (int more = 2 + below(7); more > 0; --more) {
      if (reduces_columns && one_in(3)) {
        const int operand = recent();
        apply(Function::Subtract, {operand, reduce_columns(operand)});
      } else if (one_in(8)) {
        add({.kind = Instruction::Round, .operands = {recent()}, .type = half_});
      } else {
        apply_any();
      }
    }
    const int result = last();
    const int totals = one_in(2) ? 1 + below(3) : 0;
    for (int total = 0; total < totals; ++total) reduce_rows(total == 0 ? result : any());
    if (reduces_columns && one_in(2)) store(reduce_columns(any()), array(kColumns, any_type()));
    if (totals == 0 || one_in(2)) store(result, array(0, any_type()));
    if (one_in(3)) store(any(), array(0, any_type()));
    if (one_in(2)) store(result, fusion_.instructions[overwritten].array);
    return {fusion_, storages_};
  }

 private:
  using Axes = unsigned;  // A bit for each.
  static constexpr Axes kColumns = 1;

  Axes rows() const { return ((1U << fusion_.row_axes) - 1) << 1; }
  int below(int count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  DataType any_type() { return one_in(2) ? half_ : DataType::Float32; }
  Reduction any_reduction() { return one_in(3) ? Reduction::Largest : Reduction::Sum; }
  int last() const { return results_.back(); }
  int any() { return results_[random_() % results_.size()]; }
  int recent() { return one_in(3) ? any() : last(); }

  int array(Axes repeated, DataType type) {
    std::vector<int> order(fusion_.extents.size());
    std::iota(order.begin(), order.end(), 0);
    const auto is_odd = [&] { return !is_dense_ && one_in(3); };
    if (is_odd()) std::swap(order[0], order[random_() % order.size()]);
    if (one_in(4)) std::swap(order[1], order.back());
    std::vector<Index> strides(order.size());
    Index count = 1;
    for (const int axis : order) {
      if ((repeated >> axis & 1) != 0) continue;
      strides[axis] = count;
      count = count * fusion_.extents[axis] + (is_odd() ? 1 + below(4) : 0);
    }
    const Index offset = is_odd() ? 1 + below(4) : 0;
    std::vector<float> values(offset + count);
    std::mt19937 numbers(random_());
    // Multiples of 1/32 in [-2, 2), which every type holds.
    for (float& value : values) value = static_cast<float>(numbers() % 128) / 32 - 2;
    storages_.push_back({type, offset, std::move(values)});
    fusion_.arrays.push_back({{nullptr, type}, std::move(strides)});
    return static_cast<int>(storages_.size()) - 1;
  }

  int add(const Instruction& instruction) {
    results_.push_back(static_cast<int>(fusion_.instructions.size()));
    fusion_.instructions.push_back(instruction);
    return last();
  }

  int load(Axes repeated) {
    return add({.kind = Instruction::Load, .array = array(repeated, any_type())});
  }

  int constant(float number) { return add({.kind = Instruction::Constant, .number = number}); }

  int apply(Function function, std::array<int, 3> operands) {
    return add({.kind = Instruction::Apply, .operands = operands, .function = function});
  }

  // Keeps the operands where the function is defined and small.
  void apply_any() {
    using enum Function;
    const auto function = static_cast<Function>(below(kFunctionCount));
    std::array operands{recent(), any(), any()};
    const auto positive = [&](int x) { return apply(Add, {apply(Sigmoid, {x}), constant(0.5F)}); };
    if (function == Log || function == Sqrt || function == Power)
      operands[0] = positive(operands[0]);
    if (function == Exp) operands[0] = apply(AtMost, {operands[0], constant(1.5F)});
    if (function == Divide || function == Power) operands[1] = positive(operands[1]);
    apply(function, operands);
    // A comparison would hide the errors of all that came before it.
    if (function == Greater || function == Equal) apply(Add, {last(), operands[0]});
  }

  int reduce_columns(int operand) {
    const Reduction reduction = any_reduction();
    add({.kind = Instruction::ReduceColumns, .operands = {operand}, .reduction = reduction});
    if (reduction == Reduction::Largest) return last();
    const int sum = last();
    results_.pop_back();
    return apply(Function::Multiply, {sum, constant(1 / static_cast<float>(fusion_.columns()))});
  }

  void reduce_rows(int operand) {
    fusion_.instructions.push_back({.kind = Instruction::ReduceRows,
                                    .operands = {operand},
                                    .reduction = any_reduction(),
                                    .array = array(rows(), DataType::Float32)});
  }

  void store(int operand, int to) {
    fusion_.instructions.push_back(
        {.kind = Instruction::Store, .operands = {operand}, .array = to});
  }

  std::mt19937 random_;
  bool is_dense_ = false;
  DataType half_ = DataType::BFloat16;
  Fusion fusion_;
  std::vector<FusionExample::Storage> storages_;
  std::vector<int> results_;
};

double exactly(Function function, double a, double b, double c) {
  const auto normal = [&] { return std::erfc(-a / std::numbers::sqrt2) / 2; };
  const double scale = std::sqrt(2 / std::numbers::pi);
  const auto tangent = [&] { return std::tanh(scale * (a + 0.044715 * a * a * a)); };
  switch (function) {
    case Function::Copy: return a;
    case Function::Relu: return std::max(a, 0.0);
    case Function::Exp: return std::exp(a);
    case Function::Log: return std::log(a);
    case Function::Sqrt: return std::sqrt(a);
    case Function::Tanh: return std::tanh(a);
    case Function::Sigmoid: return 1 / (1 + std::exp(-a));
    case Function::Gelu: return a * normal();
    case Function::GeluSlope: return normal() + a * std::exp(-a * a / 2) * scale / 2;
    case Function::TanhGelu: return a * (1 + tangent()) / 2;
    case Function::TanhGeluSlope: {
      const double t = tangent();
      return (1 + t + a * (1 - t * t) * scale * (1 + 3 * 0.044715 * a * a)) / 2;
    }
    case Function::Add: return a + b;
    case Function::Subtract: return a - b;
    case Function::Multiply: return a * b;
    case Function::Divide: return a / b;
    case Function::Power: return std::pow(a, b);
    case Function::AtMost: return std::min(a, b);
    case Function::AtLeast: return std::max(a, b);
    case Function::Greater: return a > b ? 1 : 0;
    case Function::Equal: return a == b ? 1 : 0;
    case Function::Where: return a > 0 ? b : c;
  }
  return NAN;
}

constexpr double kUlp = 0x1p-23;

// The error that a function adds to those of its operands.
double own_error(Function function, double result) {
  using enum Function;
  if (function == Copy || function == Relu || function >= AtMost) return 0;
  if (function >= Add && function <= Divide) return kUlp * std::abs(result);
  return 16 * kUlp * (1 + std::abs(result));
}

// Tries each corner of the box that the operands may lie in.
Bounded bounded_result(Function function, const std::array<Bounded, 3>& operands) {
  const auto& [a, b, c] = operands;
  Bounded result{exactly(function, a.value, b.value, c.value)};
  const double slack = a.error + b.error + c.error;
  for (int corner = 0; slack > 0 && corner < 1 << operand_count(function); ++corner) {
    const auto at = [&](int i) {
      return operands[i].value + ((corner >> i & 1) != 0 ? 1 : -1) * operands[i].error;
    };
    const double moved = exactly(function, at(0), at(1), at(2));
    result.error = std::max(result.error, std::abs(moved - result.value));
  }
  if (function == Function::Equal && slack > 0 && std::abs(a.value - b.value) <= slack)
    result.error = 1;
  result.error += own_error(function, result.value);
  return result;
}

Bounded bounded_rounding(DataType type, Bounded x) {
  if (type == DataType::Float32) return x;
  const double value = rounded_to(type, x.value);
  return {value, std::max(rounded_to(type, x.value + x.error) - value,
                          value - rounded_to(type, x.value - x.error))};
}

Bounded bounded_total(Reduction reduction, const Bounded* terms, Index count, Index stride) {
  Bounded total{reduction == Reduction::Sum ? 0 : -INFINITY};
  for (Index i = 0; i < count; ++i) {
    const auto [value, error] = terms[i * stride];
    if (reduction == Reduction::Sum) {
      total = {total.value + value, total.error + error + 16 * kUlp * std::abs(value)};
    } else {
      total = {std::max(total.value, value), std::max(total.error, error)};
    }
  }
  return total;
}

}  // namespace

FusionExample random_fusion(unsigned seed, const std::vector<Index>& extents, int row_axes) {
  return FusionBuilder(seed, extents, row_axes).build();
}

std::vector<std::vector<double>> FusionExample::run(Device& device) const {
  const auto stream = device.make_stream(Priority::Normal);
  Fusion placed = fusion;
  std::vector<Buffer> buffers;
  for (const auto& [type, offset, values] : storages) {
    std::vector<float> staged(values.size());
    for (Index i = 0; i < std::ssize(values); ++i)
      TypedPointer(staged.data(), type).set(i, values[i]);
    const Index bytes = std::ssize(values) * size_of(type);
    const Buffer buffer = device.allocate(bytes, Memory::Device);
    stream->copy(buffer.get(), staged.data(), bytes);
    stream->synchronize();
    placed.arrays[buffers.size()].start = TypedPointer(buffer.get(), type) + offset;
    buffers.push_back(buffer);
  }
  const std::unique_ptr<Routine> routine = device.plan(placed);
  const Buffer workspace = device.allocate(routine->workspace_bytes(), Memory::Device);
  routine->enqueue(*stream, workspace.get());

  std::vector<std::vector<double>> results;
  for (const auto& [type, offset, values] : storages) {
    const Index count = std::ssize(values);
    const auto bytes =
        download_bytes(*stream, buffers[results.size()].get(), count * size_of(type));
    std::vector<double>& result = results.emplace_back();
    for (Index i = 0; i < count; ++i) result.push_back(number_at(bytes.data(), type, i));
  }
  return results;
}

std::vector<std::vector<Bounded>> expected_results(const FusionExample& example) {
  const auto& [extents, row_axes, arrays, instructions] = example.fusion;
  const auto product = [&](Index axes) {
    return std::reduce(extents.begin(), extents.begin() + axes, Index{1}, std::multiplies{});
  };
  const Index columns = extents[0];
  const Index group_size = product(1 + row_axes);
  const Index count = product(std::ssize(extents));

  std::vector<std::vector<Bounded>> memory;
  for (const FusionExample::Storage& storage : example.storages) {
    std::vector<Bounded>& numbers = memory.emplace_back();
    for (const float value : storage.values) numbers.push_back({value});
  }
  std::vector results(instructions.size(), std::vector<Bounded>(count));
  for (std::size_t index = 0; index < instructions.size(); ++index) {
    const Instruction& step = instructions[index];
    const auto element = [&](Index i) -> Bounded& {
      Index place = example.storages[step.array].offset;
      for (std::size_t axis = 0; axis < extents.size(); i /= extents[axis++])
        place += i % extents[axis] * arrays[step.array].strides[axis];
      return memory[step.array][place];
    };
    const std::vector<Bounded>& first = results[step.operands[0]];
    std::vector<Bounded>& result = results[index];
    for (Index i = 0; i < count; ++i) {
      switch (step.kind) {
        case Instruction::Load: result[i] = element(i); break;
        case Instruction::Constant: result[i] = {step.number}; break;
        case Instruction::Apply: {
          std::array<Bounded, 3> operands;
          for (int k = 0; k < step.operand_count(); ++k) operands[k] = results[step.operands[k]][i];
          // A value compares equal to itself, whatever its error.
          if ((step.function == Function::Greater || step.function == Function::Equal) &&
              step.operands[0] == step.operands[1])
            operands = {};
          result[i] = bounded_result(step.function, operands);
          break;
        }
        case Instruction::Round: result[i] = bounded_rounding(step.type, first[i]); break;
        case Instruction::ReduceColumns:
          result[i] = i % columns == 0 ? bounded_total(step.reduction, &first[i], columns, 1)
                                       : result[i - 1];
          break;
        case Instruction::Store:
          element(i) = bounded_rounding(arrays[step.array].start.type, first[i]);
          break;
        case Instruction::ReduceRows:
          if (i % group_size < columns)
            element(i) = bounded_total(step.reduction, &first[i], group_size / columns, columns);
          break;
      }
    }
  }
  return memory;
}

}  // namespace lockstep::test
