#include "simulator/libraries/cudnn_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "simulator/libraries/cudnn_operations.h"
#include "simulator/libraries/products.h"
#include "simulator/machine.h"

namespace lockstep::simulator {
namespace {

using Attribute = Descriptor::Attribute;

// Integers and truth values are only ever virtual, and are kept as floats.
DataType type_of(cudnnDataType_t type, bool is_virtual) {
  if (type == CUDNN_DATA_BFLOAT16) return DataType::BFloat16;
  if (type == CUDNN_DATA_HALF) return DataType::Float16;
  require(type == CUDNN_DATA_FLOAT || is_virtual, "tensors of the type {} are not simulated",
          static_cast<int>(type));
  return DataType::Float32;
}

struct GraphTensor : DeviceArray {
  bool is_in_memory;
  std::optional<Values> values;
};

// The tensor's values, repeated along the axes where it has one element.
Values broadcast(const GraphTensor& tensor, const Sizes& extents) {
  Sizes steps = row_major_strides(tensor.extents);
  steps.insert(steps.begin(), extents.size() - steps.size(), 0);
  for (auto own = tensor.extents.rbegin(); own != tensor.extents.rend(); ++own) {
    if (*own == 1) steps.rbegin()[own - tensor.extents.rbegin()] = 0;
  }
  Values values(product_of(extents));
  for_each_element(extents, steps,
                   [&](Index index, Index from) { values[index] = tensor.values->at(from); });
  return values;
}

using Operands = std::vector<const GraphTensor*>;

Values pointwise(const Descriptor& function, const Operands& operands, const Sizes& extents) {
  std::array<Values, 3> values;
  for (std::size_t i = 0; i < operands.size(); ++i) values[i] = broadcast(*operands[i], extents);
  auto& [x, b, t] = values;
  const auto each = [&x = x](auto compute) {
    for (Index i = 0; i < std::ssize(x); ++i) x[i] = static_cast<float>(compute(i));
    return std::move(x);
  };
  const auto with_b = [&, &x = x, &b = b](auto combine) {
    return each([&](Index i) { return combine(x[i], b.at(i)); });
  };
  switch (const auto mode = function.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)) {
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_ADD: return with_b(std::plus());
    case CUDNN_POINTWISE_SUB: return with_b(std::minus());
    case CUDNN_POINTWISE_MUL: return with_b(std::multiplies());
    case CUDNN_POINTWISE_DIV: return with_b(std::divides());
    case CUDNN_POINTWISE_CMP_GE: return with_b(std::greater_equal());
    case CUDNN_POINTWISE_EXP: return each([&](Index i) { return std::exp(values[0][i]); });
    case CUDNN_POINTWISE_LOG: return each([&](Index i) { return std::log(values[0][i]); });
    case CUDNN_POINTWISE_BINARY_SELECT:
      return each([&](Index i) { return values[values[2].at(i) != 0 ? 0 : 1][i]; });
    case CUDNN_POINTWISE_GEN_INDEX: {
      const auto axis = function.one<Index>(CUDNN_ATTR_POINTWISE_AXIS);
      const Index step = row_major_strides(extents).at(axis);
      return each([&](Index i) { return i / step % extents[axis]; });
    }
    case CUDNN_POINTWISE_RELU_FWD: {
      const float floor = function.real(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, 0);
      const float ceiling = function.real(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, INFINITY);
      const bool keeps_nan =
          function.one<int>(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) == CUDNN_PROPAGATE_NAN;
      return each([&](Index i) {
        const float value = values[0][i];
        return std::isnan(value) && !keeps_nan ? floor : std::clamp(value, floor, ceiling);
      });
    }
    default: fault("cuDNN's pointwise mode {} is not simulated", static_cast<int>(mode));
  }
}

Values reduction(const Descriptor& function, const GraphTensor& x, const Sizes& extents) {
  const auto kind = function.one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
  const bool sums = kind == CUDNN_REDUCE_TENSOR_ADD;
  require(sums || kind == CUDNN_REDUCE_TENSOR_MAX, "cuDNN's reduction {} is not simulated",
          static_cast<int>(kind));
  Sizes steps = row_major_strides(extents);
  for (std::size_t axis = 0; axis < steps.size(); ++axis) steps[axis] *= extents[axis] > 1 ? 1 : 0;
  Values totals(product_of(extents), sums ? 0 : -INFINITY);
  for_each_element(x.extents, steps, [&](Index index, Index to) {
    const float value = (*x.values)[index];
    totals[to] = sums ? totals[to] + value : std::max(totals[to], value);
  });
  return totals;
}

// The same memory under other extents and strides.
Values reinterpreted(const Values& values, const Sizes& extents, const Sizes& strides,
                     const Sizes& new_extents, const Sizes& new_strides) {
  Values stored(1 + std::inner_product(extents.begin(), extents.end(), strides.begin(), Index{0}));
  for_each_element(extents, strides,
                   [&](Index index, Index offset) { stored[offset] = values[index]; });
  Values result(product_of(new_extents));
  for_each_element(new_extents, new_strides,
                   [&](Index index, Index offset) { result[index] = stored.at(offset); });
  return result;
}

// Tensor cores take both factors in the narrower one's type.
Values batched_product(Values left, Values right, DataType type, const Sizes& left_extents,
                       Index columns) {
  round_to(type, left);
  round_to(type, right);
  const Index rows = left_extents.end()[-2];
  const Index depth = left_extents.back();
  const Index batch = std::ssize(left) / (rows * depth);
  require(std::ssize(right) == batch * depth * columns,
          "a product that broadcasts is not simulated");
  return multiply(left, right, {batch, rows, columns, depth});
}

// Attention's forward pass as one operation. Returns the output and the logarithms of the sums.
std::vector<Values> sdpa_forward(const Operands& operands) {
  const GraphTensor &query = *operands[0], &key = *operands[1], &value = *operands[2];
  const float scale = operands.size() > 3 ? operands[3]->values->at(0) : 1;
  Sizes turned = key.extents;
  Sizes steps = row_major_strides(turned);
  const Index keys = turned[2];
  std::swap(turned[2], turned[3]);
  std::swap(steps[2], steps[3]);
  Values scores = batched_product(
      *query.values,
      reinterpreted(*key.values, key.extents, row_major_strides(key.extents), turned, steps),
      query.type, query.extents, keys);
  Values log_sums;
  for (auto row = scores.begin(); row != scores.end(); row += keys) {
    const float largest = scale * *std::max_element(row, row + keys);
    const float total = std::transform_reduce(row, row + keys, 0.0F, std::plus(), [&](float score) {
      return std::exp(scale * score - largest);
    });
    log_sums.push_back(largest + std::log(total));
    std::transform(row, row + keys, row,
                   [&](float score) { return std::exp(scale * score - log_sums.back()); });
  }
  return {batched_product(scores, *value.values, value.type, {query.extents[2], keys},
                          value.extents[3]),
          log_sums};
}

class GraphRun {
 public:
  GraphRun(std::shared_ptr<const Descriptor> graph, const Engine& engine, const Descriptor& pack)
      : graph_(std::move(graph)),
        engine_(engine),
        workspace_(pack.one<Address>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)) {
    // cuDNN aligns it further by itself, and NVIDIA's frontend relies on that.
    if (engine.workspace_bytes > 0) require_aligned(workspace_, 4, "cuDNN's workspace");
    for (const auto& operation : operations()) {
      require_simulated(*operation);
      const Signature signature = signature_of(*operation);
      if (signature.name != nullptr) name_ = signature.name;
      for (const Attribute input : signature.inputs) bind(*operation, input, pack);
      for (const Attribute output : signature.outputs) bind(*operation, output, pack);
      for (const Index id : ids_of(*operation, signature.outputs)) written_.insert(id);
    }
    for (const Index output : written_) require_apart(output);
  }

  std::string name() const { return "cuDNN " + name_; }

  Index bytes() const {
    Index total = 0;
    for (const auto& [id, tensor] : tensors_) total += tensor.is_in_memory ? tensor.bytes() : 0;
    return total;
  }

  void operator()(MemoryAccess& memory) const {
    memory.clobber(workspace_, engine_.workspace_bytes);
    std::map<Index, GraphTensor> tensors = tensors_;
    for (auto& [id, tensor] : tensors) {
      if (tensor.is_in_memory && !written_.contains(id)) tensor.values = tensor.load(memory);
    }
    for (const auto& operation : operations()) {
      const Signature signature = signature_of(*operation);
      Operands operands;
      for (const Index id : ids_of(*operation, signature.inputs)) {
        require(tensors.at(id).values.has_value(), "an operation comes before one that it needs");
        operands.push_back(&tensors.at(id));
      }
      const std::vector<Index> outputs = ids_of(*operation, signature.outputs);
      std::vector<Values> results = compute(*operation, operands, tensors.at(outputs[0]));
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        GraphTensor& output = tensors.at(outputs[i]);
        round_to(output.type, output.values.emplace(std::move(results[i])));
        if (output.is_in_memory) output.store(*output.values, memory);
      }
    }
    memory.clobber(workspace_, engine_.workspace_bytes);  // In case an output lies there.
  }

 private:
  const std::vector<std::shared_ptr<Descriptor>>& operations() const {
    return graph_->children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  }

  static std::vector<Index> ids_of(const Descriptor& operation,
                                   const std::vector<Attribute>& tensors) {
    std::vector<Index> ids;
    for (const Attribute tensor : tensors) {
      if (operation.has_child(tensor))
        ids.push_back(operation.child(tensor).one<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID));
    }
    return ids;
  }

  void bind(const Descriptor& operation, Attribute attribute, const Descriptor& pack) {
    if (!operation.has_child(attribute)) return;
    const Descriptor& described = operation.child(attribute);
    const auto id = described.one<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    const bool is_virtual = described.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0;
    const bool is_by_value = described.one<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0;
    GraphTensor& tensor = tensors_[id] = {
        {0, type_of(described.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE), is_virtual),
         described.all<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS),
         described.all<Index>(CUDNN_ATTR_TENSOR_STRIDES)},
        !is_virtual && !is_by_value};
    if (is_virtual) return;
    const Sizes ids = pack.all<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    require(std::ranges::count(ids, id) == 1, "the variant pack lacks the tensor {}", id);
    tensor.address = pack.all<Address>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                         .at(std::ranges::find(ids, id) - ids.begin());
    if (is_by_value) {
      require(tensor.type == DataType::Float32, "only floats are simulated as values of the host");
      tensor.values = {*std::bit_cast<const float*>(tensor.address)};
    } else {
      require_aligned(tensor.address, described.one<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                      "a tensor");
    }
  }

  void require_apart(Index output) const {
    const GraphTensor& written = tensors_.at(output);
    for (const auto& [id, other] : tensors_) {
      require(
          id == output || !written.is_in_memory || !other.is_in_memory || !written.overlaps(other),
          "the output tensor {} overlaps the tensor {}", output, id);
    }
  }

  Values convolution(const Descriptor& window, Convolved result, const Operands& operands,
                     const GraphTensor& output) const {
    std::vector extents{operands[0]->extents, operands[1]->extents};
    extents.insert(extents.begin() + static_cast<int>(result), output.extents);
    const int version = settings().cudnn_version.value_or(static_cast<int>(CUDNN_VERSION));
    require(output.extents.size() < 5 || version < 90800 || version >= 91600 ||
                (!engine_.uses_tensor_cores && output.type == DataType::Float32),
            "cuDNN 9.8 to 9.15 can get this 3D convolution wrong");
    std::array factors{*operands[0]->values, *operands[1]->values};
    if (engine_.uses_tensor_cores && operands[0]->type == DataType::Float32)
      std::ranges::for_each(factors, round_to_tf32);
    return convolve({extents[0], extents[1], extents[2],
                     window.all<Index>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                     window.all<Index>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                     window.all<Index>(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                     engine_.is_deterministic ? 0 : machine().scheduler.ticks()},
                    result, factors[0], factors[1]);
  }

  std::vector<Values> compute(const Descriptor& operation, const Operands& operands,
                              const GraphTensor& output) const {
    const GraphTensor& x = *operands.at(0);
    switch (operation.kind) {
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return {convolution(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC),
                            Convolved::Output, operands, output)};
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return {convolution(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC),
                            Convolved::Input, operands, output)};
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return {convolution(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC),
                            Convolved::Weights, operands, output)};
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return {batched_product(*x.values, *operands[1]->values,
                                x.type != DataType::Float32 ? x.type : operands[1]->type, x.extents,
                                output.extents.back())};
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return {pointwise(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR), operands,
                          output.extents)};
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return {reduction(operation.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC), x, output.extents)};
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return {reinterpreted(*x.values, x.extents, x.strides, output.extents, output.strides)};
      default: return sdpa_forward(operands);
    }
  }

  std::shared_ptr<const Descriptor> graph_;
  Engine engine_;
  Address workspace_;
  std::string name_;
  std::map<Index, GraphTensor> tensors_;  // By id. Only those that came by value have values.
  std::set<Index> written_;
};

}  // namespace

Operation cudnn_operation(const std::shared_ptr<const Descriptor>& graph, const Engine& engine,
                          const Descriptor& variant_pack) {
  const GraphRun run(graph, engine, variant_pack);
  return {run.name(), run.bytes(), run, true};
}

}  // namespace lockstep::simulator
