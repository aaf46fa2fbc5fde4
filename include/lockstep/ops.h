// The operations that layers are written in. Each one adds a step to the net's graph, and brings
// its own gradient and kernels. Shapes that do not fit throw Error.
#pragma once

#include <functional>
#include <vector>

#include "lockstep/shape.h"
#include "lockstep/tensor.h"

namespace lockstep::inline graph {

class Graph;

// An array of floats that the net will compute. Its axes are in Caffe's order. It is a handle, and
// must not be kept past the call of the layer's function.
class Value {
 public:
  Value() = default;  // Empty.

  const Shape& shape() const;
  explicit operator bool() const { return graph_ != nullptr; }

  // For Lockstep's own use.
  Value(Graph& graph, int id) : graph_(&graph), id_(id) {}
  Graph& graph() const { return *graph_; }
  int id() const { return id_; }

 private:
  Graph* graph_ = nullptr;
  int id_ = -1;
};

using Values = std::vector<Value>;

// A value or a number. One operand of each operation must be a value.
struct Operand {
  Operand(Value array) : value(array) {}
  Operand(double scalar) : number(static_cast<float>(scalar)) {}
  Operand(int scalar) : number(static_cast<float>(scalar)) {}
  Operand(Index scalar) : number(static_cast<float>(scalar)) {}

  Value value;
  float number = 0;
};

// Element-wise operations. Shapes broadcast as in NumPy.
Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator-(Value x);
Value square(Value x);
Value sqrt(Value x);
Value pow(Value x, double exponent);
Value exp(Value x);
Value log(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value relu(Value x);
enum class GeluForm { Exact, Tanh };
Value gelu(Value x, GeluForm form = GeluForm::Exact);
// Comparisons give 1 or 0, and have no gradient.
Value greater(Operand a, Operand b);
Value equal(Operand a, Operand b);
// Gives `then` where the condition is positive, and `otherwise` elsewhere.
Value where(Value condition, Operand then, Operand otherwise);

// Adds a constant to the graph that `beside` belongs to.
Value constant(Value beside, Tensor contents);
// Returns x, but lets no gradient flow through.
Value stop_gradient(Value x);

// Returns y with a custom gradient: x gets `rule` of the result's gradient, and y gets none.
Value with_gradient(Value y, Value x, std::function<Value(Value)> rule);

Value reshape(Value x, const Shape& shape);
// Axis i of the result is axis order[i] of x.
Value transpose(Value x, const std::vector<int>& order);
// The slices at these indices, whose axes replace `axis`. An index out of range gives zeros.
Value take(Value x, int axis, Value indices);
Value broadcast(Value x, const Shape& shape);
Value concat(const Values& parts, int axis);
Values split(Value x, int axis, const std::vector<Index>& sizes);

// A reduced axis stays, with size 1.
using Axes = std::vector<int>;
Axes axes_from(int first, Value x);
Value sum(Value x, const Axes& axes);
Value mean(Value x, const Axes& axes);
// The maximum over the axes. It has no gradient.
Value largest(Value x, const Axes& axes);
// Sums all elements into a scalar.
Value sum(Value x);

Value softmax(Value x, int axis);
// Standardises x over its last axes, as many as the scale and the shift have, and then applies the
// scale and the shift.
Value layer_norm(Value x, Value scale, Value shift, float epsilon);

// matmul multiplies the matrices in the last two axes, after these transposes. Any earlier axes
// must be the same in both factors, unless the right factor is a single matrix.
struct Transposes {
  bool left = false;
  bool right = false;
};
Value matmul(Value left, Value right, Transposes transposes = {});

// Scaled dot-product attention of samples x tokens x features. The heads split the features.
struct AttentionSettings {
  Index heads = 1;
  bool causal = false;  // A token sees only itself and earlier ones.
};
// `key_ranges` is samples x queries x 2, or samples x 1 x 2: the first and the last key that each
// query sees. A query that sees no key gives zeros.
Value attention(Value query, Value key, Value value, AttentionSettings settings,
                Value key_ranges = {});

// One entry for each spatial axis, which follow batch and channels. Pooling takes one to three.
struct Window {
  std::vector<Index> size;
  std::vector<Index> stride;
  std::vector<Index> pad;
  std::vector<Index> dilation;  // For convolutions only.
};

// The weights are outputs x inputs of a group x the window's size.
Value convolution(Value x, Value weights, const Window& window);

// The transpose of a convolution with these weights.
Value transposed_convolution(Value x, Value weights, const Window& window, Index groups = 1);

enum class Rounding { Up, Down };  // How the number of windows is rounded.

struct Maxima {
  Value values;
  Value positions;  // Where each window's first maximum is, within its sample and channel.
};
Maxima max_pool(Value x, const Window& window, Rounding rounding);
Value average_pool(Value x, const Window& window, Rounding rounding);

}  // namespace lockstep::inline graph
