// A kernel has this outline, where `u` counts the rows of a round, `k` the packs and `i` the lanes:
//
//   load and compute what is the same in all rows
//   for each round:
//     for u, k: load
//     for each ReduceColumns: for u, k, i: compute its operand; then combine the row's threads
//     for u, k: for i: compute what is stored or added to a run; then store
//   for each ReduceRows: combine the runs of each column's threads
//
// Each loop over lanes computes its values afresh from the loaded bits, and the compiler decides
// which to keep. All of a round's loads precede its stores, so an array may be updated in place.
#include "device/cuda/fusion/generator.h"

#include <fmt/ranges.h>

#include <bit>
#include <bitset>
#include <functional>
#include <set>

#include "io/file.h"

namespace lockstep::cuda {
namespace {

const char* name_of(DataType type) {
  return type == DataType::BFloat16  ? "BFloat16"
         : type == DataType::Float16 ? "Float16"
                                     : "Float32";
}

const char* name_of(Reduction reduction) { return reduction == Reduction::Sum ? "Sum" : "Largest"; }

// "fused_3_loads_1_store_2_totals".
std::string summary_of(const Fusion& fusion) {
  std::string summary = "fused";
  for (const auto& [kind, noun] : {std::pair{Instruction::Load, "load"},
                                   {Instruction::Apply, "op"},
                                   {Instruction::ReduceColumns, "row_total"},
                                   {Instruction::ReduceRows, "column_total"},
                                   {Instruction::Store, "store"}}) {
    const auto count = std::ranges::count(fusion.instructions, kind, &Instruction::kind);
    if (count > 0) summary += fmt::format("_{}_{}{}", count, noun, count > 1 ? "s" : "");
  }
  return summary;
}

class Generator {
 public:
  Generator(const Fusion& fusion, const FusionGeometry& geometry)
      : fusion_(fusion), geometry_(geometry), first_group_axis_(1 + fusion.row_axes) {}

  GeneratedKernel generate() && {
    argument("double*", "parts", 0);
    find_place();
    for (int array = 0; array < std::ssize(fusion_.arrays); ++array) declare_array(array);
    for (const int index : all(Instruction::Constant))
      argument("float", fmt::format("v{}", index), std::bit_cast<std::uint32_t>(at(index).number));
    hoist_invariants();
    start_runs();
    line("#pragma unroll 1");
    block(fmt::format("for (Count first = thread.first_row; first < thread.end_row; "
                      "first += {} * blockDim.y)",
                      geometry_.rows_at_once),
          [&] {
            load_rows();
            for (const int index : all(Instruction::ReduceColumns)) reduce_columns(index);
            write_rows();
          });
    finish_runs();

    const std::string rest = fmt::format("({}) {{\n{}}}\n", fmt::join(parameters_, ", "), body_);
    const std::string name = summary_of(fusion_) + '_' + checksum_text(extend_checksum(0, rest));
    const std::string text = fmt::format(
        "using namespace lockstep;\nusing namespace lockstep::cuda;\nusing Count = {};\n"
        "extern \"C\" __global__ void __launch_bounds__(kBlockThreads, 1) {}{}",
        counts_in_32_bits() ? "unsigned" : "Index", name, rest);
    return {{name, text}, std::move(arguments_)};
  }

 private:
  using Values = std::bitset<Fusion::kMostInstructions>;

  const Instruction& at(int index) const { return fusion_.instructions[index]; }
  int axes() const { return static_cast<int>(fusion_.extents.size()); }

  std::vector<int> all(Instruction::Kind kind) const {
    std::vector<int> indices;
    for (int index = 0; index < std::ssize(fusion_.instructions); ++index) {
      if (at(index).kind == kind) indices.push_back(index);
    }
    return indices;
  }

  bool counts_in_32_bits() const {
    const auto [rows, columns, groups] = geometry_.domain;
    return std::max({rows, columns, groups}) < Index{1} << 31;
  }

  // Declares a parameter, and returns its name.
  std::string argument(std::string_view type, std::string name, std::uint64_t bits) {
    parameters_.push_back(fmt::format("{} {}", type, name));
    arguments_.push_back(bits);
    return name;
  }

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    body_ += fmt::format(format, std::forward<Arguments>(arguments)...) + '\n';
  }

  void block(std::string_view head, const std::function<void()>& write_body) {
    line("{} {{", head);
    write_body();
    line("}}");
  }

  void unrolled(char counter, int count, const std::function<void()>& write_body) {
    if (count == 1) return write_body();  // The counter is the constant 0 of find_place.
    block(fmt::format("#pragma unroll\nfor (int {0} = 0; {0} < {1}; ++{0})", counter, count),
          write_body);
  }

  void for_packs(const std::function<void()>& write) { unrolled('k', geometry_.packs, write); }

  // Each loop over lanes starts with no value computed.
  void for_lanes(const std::function<void()>& write_body) {
    computed_.reset();
    unrolled('i', geometry_.lanes, write_body);
  }

  void for_rows_and_packs(const std::function<void()>& write_body) {
    unrolled('u', geometry_.rows_at_once, [&] {
      block("", [&] {
        line("const Count row = first + u * blockDim.y + threadIdx.y;");
        split("row", 1, first_group_axis_);
        for_packs(write_body);
      });
    });
  }

  // Defines the index along each of the axes [first, end), from the number that counts them all.
  void split(std::string number, int first, int end) {
    for (int axis = first; axis < end; ++axis) {
      line("const Count index{0} = {1}{2};", axis, number,
           axis + 1 < end ? fmt::format(" % extent{}", axis) : "");
      number += fmt::format(" / extent{}", axis);
    }
  }

  void find_place() {
    const std::array place{argument("Count", "columns", geometry_.domain.columns),
                           argument("Count", "rows", geometry_.domain.rows),
                           argument("Count", "groups", geometry_.domain.groups),
                           argument("Count", "tile_rows", geometry_.tile_rows),
                           argument("unsigned", "column_tiles", geometry_.tiles.columns),
                           argument("unsigned", "row_tiles", geometry_.tiles.rows)};
    for (int axis = 1; axis + 1 < axes(); ++axis)
      argument("Count", fmt::format("extent{}", axis), fusion_.extents[axis]);
    line("constexpr int u = 0, k = 0, i = 0;");
    // Totals start at the last rows, which the kernel before has left in the cache. The map after
    // them then finds the first rows there.
    line("const Thread<Count, {}, {}> thread({}, {});", geometry_.lanes, geometry_.packs,
         fusion_.has(Instruction::ReduceRows) ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x",
         fmt::join(place, ", "));
    split("thread.group", first_group_axis_, axes());
  }

  // The terms of an array's offset along the axes [first, end).
  std::string offset(int array, int first, int end) const {
    std::string terms;
    for (int axis = first; axis < end; ++axis) {
      if (fusion_.arrays[array].strides[axis] != 0)
        terms += fmt::format(" + index{1} * stride{0}_{1}", array, axis);
    }
    return terms;
  }

  bool has_columns(int array) const { return fusion_.arrays[array].strides[0] != 0; }

  void declare_array(int array) {
    const auto& [start, strides] = fusion_.arrays[array];
    for (int axis = 0; axis < axes(); ++axis) {
      const std::string name = fmt::format("stride{}_{}", array, axis);
      if (axis == 0 && (strides[0] == 0 || strides[0] == 1)) {
        line("constexpr Index {} = {};", name, strides[0]);
      } else if (strides[axis] != 0) {
        argument("Index", name, strides[axis]);
      }
    }
    argument(start.is_half() ? "std::uint16_t*" : "std::uint32_t*", fmt::format("array{}", array),
             reinterpret_cast<std::uintptr_t>(start.address));
    if (varies(fusion_.arrays[array], first_group_axis_, axes()))
      line("array{0} = array{0}{1};", array, offset(array, first_group_axis_, axes()));
  }

  std::string stored_type(int array) const {
    return fmt::format("Stored<{}, {}, {}>", name_of(fusion_.arrays[array].start.type),
                       has_columns(array) ? geometry_.lanes : 1,
                       adjacent_elements(fusion_.arrays[array], geometry_.lanes));
  }

  // The address of the thread's pack `k` of `row`, and the stride of its lanes.
  std::string pack_of(int array) const {
    return fmt::format("array{0}{1} + thread.column(k) * stride{0}_0, stride{0}_0", array,
                       offset(array, 1, first_group_axis_));
  }

  // Computes the values that are the same in all rows of a group, as far as registers are left for
  // those that the rounds use.
  void hoist_invariants() {
    constexpr std::size_t kMostHoistedFloats = 64;
    if (geometry_.domain.rows == 1 || is_small(fusion_)) return;
    Values invariant;
    std::set<int> used_by_rounds;
    for (int index = 0; index < std::ssize(fusion_.instructions); ++index) {
      const Instruction& step = at(index);
      const auto operands = std::span(step.operands).first(step.operand_count());
      invariant[index] =
          step.kind == Instruction::Load
              ? !varies(fusion_.arrays[step.array], 1, first_group_axis_)
              : step.kind < Instruction::ReduceColumns &&
                    std::ranges::all_of(operands, [&](int i) { return invariant[i]; });
      for (const int operand : operands) {
        if (!invariant[index] && invariant[operand] && at(operand).kind != Instruction::Constant)
          used_by_rounds.insert(operand);
      }
    }
    Values hoisted;
    for (const int index : used_by_rounds) {
      if ((hoisted.count() + 1) * geometry_.packs * geometry_.lanes > kMostHoistedFloats) break;
      hoisted.set(index);
      line("float hoisted{}[{}][{}];", index, geometry_.packs, geometry_.lanes);
    }
    if (hoisted.none()) return;
    block("", [&] {
      const std::vector<int> loads = loads_for(hoisted);
      declare_loads(loads);
      for_packs([&] {
        for (const int index : loads) load(index, "thread.has(k)");
        for_lanes([&] {
          for (const int index : used_by_rounds) {
            if (hoisted[index]) line("hoisted{}[k][i] = {};", index, value(index));
          }
        });
      });
    });
    hoisted_ = hoisted;
  }

  // The Loads that these instructions depend on, other than through hoisted values.
  std::vector<int> loads_for(Values needed) const {
    for (auto index = static_cast<int>(fusion_.instructions.size()); index-- > 0;) {
      if (hoisted_[index]) needed.reset(index);
      for (int i = 0; needed[index] && i < at(index).operand_count(); ++i)
        needed.set(at(index).operands[i]);
    }
    std::vector<int> loads = all(Instruction::Load);
    std::erase_if(loads, [&](int index) { return !needed[index]; });
    return loads;
  }

  void declare_loads(const std::vector<int>& loads) {
    for (const int index : loads) {
      line("{} loaded{}[{}][{}];", stored_type(at(index).array), index, geometry_.rows_at_once,
           geometry_.packs);
    }
  }

  void load(int index, std::string_view is_inside) {
    line("loaded{}[u][k].load({}, {});", index, is_inside, pack_of(at(index).array));
  }

  void load_rows() {
    Values effects;
    for (int index = 0; index < std::ssize(fusion_.instructions); ++index)
      effects[index] = at(index).kind >= Instruction::ReduceColumns;
    const std::vector<int> loads = loads_for(effects);
    declare_loads(loads);
    for_rows_and_packs([&] {
      for (const int index : loads) load(index, "thread.has(row, k)");
    });
  }

  // Returns an instruction's result for lane `i`. It first writes the code that this loop lacks.
  std::string value(int index) {
    const Instruction& step = at(index);
    if (hoisted_[index]) return fmt::format("hoisted{}[k][i]", index);
    if (step.kind == Instruction::ReduceColumns) return fmt::format("reduced{}[u]", index);
    std::string name = fmt::format("v{}", index);
    if (step.kind == Instruction::Constant || computed_[index]) return name;
    computed_.set(index);
    std::vector<std::string> operands;
    for (int i = 0; i < step.operand_count(); ++i) operands.push_back(value(step.operands[i]));
    if (step.kind == Instruction::Load) {
      line("const float {} = loaded{}[u][k][{}];", name, index,
           has_columns(step.array) ? 'i' : '0');
    } else if (step.kind == Instruction::Round) {
      line("const float {0} = {1}::widen({1}::narrow({2}));", name, name_of(step.type),
           operands[0]);
    } else {
      line("const float {} = apply<{}>({});", name, static_cast<int>(step.function),
           fmt::join(operands, ", "));
    }
    return name;
  }

  void accumulate(const std::string& total, const Instruction& step) {
    line("if (thread.has(row, k)) {0} = {1}::combine({0}, {2});", total, name_of(step.reduction),
         value(step.operands[0]));
  }

  void reduce_columns(int index) {
    const char* const combination = name_of(at(index).reduction);
    line("float reduced{}[{}];", index, geometry_.rows_at_once);
    unrolled('u', geometry_.rows_at_once,
             [&] { line("reduced{}[u] = {}::kIdentity;", index, combination); });
    for_rows_and_packs([&] { for_lanes([&] { accumulate(value(index), at(index)); }); });
    line("reduce_columns<{}>(reduced{});", combination, index);
  }

  void write_rows() {
    const std::vector<int> stores = all(Instruction::Store);
    for_rows_and_packs([&] {
      for (const int index : stores) line("float result{}[{}];", index, geometry_.lanes);
      for_lanes([&] {
        for (const int index : stores)
          line("result{}[i] = {};", index, value(at(index).operands[0]));
        for (const int index : all(Instruction::ReduceRows))
          accumulate(fmt::format("runs{}[k][i]", index), at(index));
      });
      for (const int index : stores) {
        const int array = at(index).array;
        line("if (thread.has(row, k){}) {}::store({}, result{});",
             has_columns(array) ? "" : " && thread.column(k) == 0", stored_type(array),
             pack_of(array), index);
      }
    });
  }

  void start_runs() {
    for (const int index : all(Instruction::ReduceRows)) {
      line("float runs{}[{}][{}];", index, geometry_.packs, geometry_.lanes);
      for_packs([&] {
        for_lanes(
            [&] { line("runs{}[k][i] = {}::kIdentity;", index, name_of(at(index).reduction)); });
      });
    }
  }

  void finish_runs() {
    for (const int index : all(Instruction::ReduceRows)) {
      line(
          "thread.reduce_rows<{0}>(runs{1}, reinterpret_cast<float*>(array{2}), stride{2}_0, "
          "parts);",
          name_of(at(index).reduction), index, at(index).array);
      line("parts += static_cast<Index>(groups) * row_tiles * columns;");
    }
  }

  const Fusion& fusion_;
  const FusionGeometry& geometry_;
  int first_group_axis_;
  std::vector<std::string> parameters_;
  std::vector<std::uint64_t> arguments_;
  std::string body_;
  Values hoisted_;
  Values computed_;  // In the present loop over lanes.
};

}  // namespace

GeneratedKernel generate_kernel(const Fusion& fusion, const FusionGeometry& geometry) {
  return Generator(fusion, geometry).generate();
}

}  // namespace lockstep::cuda
