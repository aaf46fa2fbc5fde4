#include "graph/ops/elementwise.h"

namespace lockstep::inline graph {
namespace {

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast_shape(b, a);
  std::vector<Index> extents = a.extents();
  for (int axis = -b.rank(); axis < 0; ++axis) {
    if (a[axis] == 1) {
      extents[a.axis(axis)] = b[axis];
    } else if (b[axis] != 1 && b[axis] != a[axis]) {
      fail("the shapes {} and {} do not fit together.", a, b);
    }
  }
  return Shape(std::move(extents));
}

Value apply(Function function, std::initializer_list<Operand> operands) {
  const auto* array =
      std::ranges::find_if(operands, [](const Operand& x) { return bool(x.value); });
  if (array == operands.end()) fail("one operand must be a value.");
  Graph& graph = array->value.graph();
  Values inputs;
  Shape shape;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.value ? operand.value : graph.scalar(operand.number));
    shape = broadcast_shape(shape, inputs.back().shape());
  }
  return graph.add(std::make_shared<ElementwiseOp>(function), inputs, shape);
}

// Undoes broadcasting, by summing over the axes that were broadcast.
Value sum_to(Value gradient, const Shape& shape) {
  const Shape& whole = gradient.shape();
  const int added = whole.rank() - shape.rank();
  Axes axes;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (whole[axis] != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
  }
  return reshape(sum(gradient, axes), shape);
}

// The gradient of each operand, still in the shape of the result y.
Values operand_gradients(Function function, const Values& x, Value y, Value dy) {
  switch (function) {
    case Function::Copy: return {dy};
    case Function::Relu: return {where(y, dy, 0)};
    case Function::Exp: return {dy * y};
    case Function::Log: return {dy / x[0]};
    case Function::Sqrt: return {0.5 * dy / y};
    case Function::Tanh: return {dy * (1 - square(y))};
    case Function::Sigmoid: return {dy * y * (1 - y)};
    case Function::Gelu: return {dy * apply(Function::GeluSlope, {x[0]})};
    case Function::TanhGelu: return {dy * apply(Function::TanhGeluSlope, {x[0]})};
    case Function::Add: return {dy, dy};
    case Function::Subtract: return {dy, -dy};
    case Function::Multiply: return {dy * x[1], dy * x[0]};
    case Function::Divide: return {dy / x[1], -dy * y / x[1]};
    case Function::Power: return {dy * x[1] * apply(Function::Power, {x[0], x[1] - 1})};
    case Function::AtMost: return {where(greater(x[0], x[1]), 0, dy)};
    case Function::AtLeast: return {where(greater(x[1], x[0]), 0, dy)};
    case Function::Where: return {Value(), where(x[0], dy, 0), where(x[0], 0, dy)};
    case Function::GeluSlope:
    case Function::TanhGeluSlope:
    case Function::Greater:
    case Function::Equal: break;
  }
  return {};
}

}  // namespace

Values ElementwiseOp::gradient(const Backward& node) const {
  Values gradients = operand_gradients(function(), node.inputs, node.outputs[0], node.gradients[0]);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) gradients[i] = sum_to(gradients[i], node.inputs[i].shape());
  }
  return gradients;
}

// Only these functions keep half precision. The others often give small differences, probabilities
// or masks for indices, which need FP32.
bool ElementwiseOp::passes_type(int input) const {
  using enum Function;
  constexpr std::array kPassing{Copy,          Relu, Gelu,     GeluSlope, TanhGelu,
                                TanhGeluSlope, Add,  Multiply, AtMost,    AtLeast};
  return function() == Where ? input > 0 : std::ranges::count(kPassing, function()) > 0;
}

AxisRole ElementwiseOp::axis_role(const Graph& graph, const Node& node, int input, int axis) const {
  const int added = graph[node.outputs[0]].shape.rank() - graph[node.inputs[input]].shape.rank();
  return {AxisRole::Parallel, axis + added};
}

void MapOp::lower(Lowering& node) const {
  const Shape& shape = node.output().shape();
  std::vector<View> operands;
  for (int i = 0; i < node.input_count(); ++i)
    operands.emplace_back(node.input(i), indexing(node.input(i).info, shape));
  launch_elementwise(node, function_, shape, operands, View(node.output()));
}

Value at_most(Value x, double ceiling) { return apply(Function::AtMost, {x, ceiling}); }
Value at_least(Value x, double floor) { return apply(Function::AtLeast, {x, floor}); }

Value operator+(Operand a, Operand b) { return apply(Function::Add, {a, b}); }
Value operator-(Operand a, Operand b) { return apply(Function::Subtract, {a, b}); }
Value operator*(Operand a, Operand b) { return apply(Function::Multiply, {a, b}); }
Value operator/(Operand a, Operand b) { return apply(Function::Divide, {a, b}); }
Value operator-(Value x) { return x * -1; }
Value square(Value x) { return x * x; }
Value sqrt(Value x) { return apply(Function::Sqrt, {x}); }
Value exp(Value x) { return apply(Function::Exp, {x}); }
Value log(Value x) { return apply(Function::Log, {x}); }
Value tanh(Value x) { return apply(Function::Tanh, {x}); }
Value sigmoid(Value x) { return apply(Function::Sigmoid, {x}); }
Value relu(Value x) { return apply(Function::Relu, {x}); }
Value gelu(Value x, GeluForm form) {
  return apply(form == GeluForm::Tanh ? Function::TanhGelu : Function::Gelu, {x});
}
Value greater(Operand a, Operand b) { return apply(Function::Greater, {a, b}); }
Value equal(Operand a, Operand b) { return apply(Function::Equal, {a, b}); }

Value pow(Value x, double exponent) {
  if (exponent == 0) return where(x, 1, 1);
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  if (exponent == -0.75) {  // LRN's usual exponent. Square roots are far cheaper than powers.
    const Value root = sqrt(x);
    return 1 / (root * sqrt(root));
  }
  return apply(Function::Power, {x, exponent});
}

Value where(Value condition, Operand then, Operand otherwise) {
  return apply(Function::Where, {condition, then, otherwise});
}

Value broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (broadcast_shape(x.shape(), shape) != shape) fail("{} does not fill {}.", x.shape(), shape);
  return x.graph().add(std::make_shared<ElementwiseOp>(Function::Copy), {x}, shape);
}

}  // namespace lockstep::inline graph
