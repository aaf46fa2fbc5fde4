#include "device/cuda/convolution_graph.h"

#include "device/cuda/frontend.h"

namespace lockstep::cuda {
namespace {

template <class Attributes>
Attributes window_of(const ConvolutionProblem& problem) {
  return Attributes()
      .set_convolution_mode(frontend::ConvolutionMode_t::CROSS_CORRELATION)
      .set_padding(problem.pad)
      .set_stride(problem.stride)
      .set_dilation(problem.dilation);
}

// The addend comes before the bias, as cuDNN's precompiled engines want it.
CudnnArray add_epilogue(CudnnGraph& graph, CudnnArray result, const EpilogueForm& epilogue,
                        const CudnnArrayForm& output) {
  using frontend::PointwiseMode_t;
  using frontend::graph::Pointwise_attributes;
  const auto inner = [&] {
    result->set_dim(output.extents).set_stride(output.strides);
    return result;
  };
  const auto add = [&](const CudnnArrayForm& term) {
    result = graph.pointwise(inner(), add_input(graph, term),
                             Pointwise_attributes().set_mode(PointwiseMode_t::ADD));
  };
  if (epilogue.addend)
    add({convolution_array::kAddend, output.extents, output.strides, *epilogue.addend});
  if (epilogue.bias) {
    const std::size_t rank = output.extents.size();
    CudnnArrayForm bias{convolution_array::kBias, std::vector<Index>(rank, 1),
                        std::vector<Index>(rank, output.extents[1]), output.type};
    std::swap(bias.extents[1], bias.strides[1]);
    add(bias);
  }
  if (!epilogue.relu) return result;
  auto relu = Pointwise_attributes().set_mode(PointwiseMode_t::RELU_FWD);
  if (std::isfinite(epilogue.ceiling)) relu.set_relu_upper_clip(epilogue.ceiling);
  return graph.pointwise(inner(), relu);
}

// cuDNN infers the groups from the channels of the input and the weights.
void add_convolution(CudnnGraph& graph, const ConvolutionProblem& problem,
                     const EpilogueForm& epilogue, const ConvolutionStrides& strides) {
  using namespace frontend::graph;
  using namespace convolution_array;
  const DataType type = storage_of(problem.precision);
  const CudnnArrayForm input{kInput, problem.input.extents(), strides.input, type};
  const CudnnArrayForm weights{kWeights, problem.weights.extents(), strides.weights, type};
  const CudnnArrayForm output{kOutput, problem.output.extents(), strides.output, type};
  const auto read = [&](const CudnnArrayForm& form) { return add_input(graph, form); };
  switch (problem.pass) {
    case ConvolutionPass::Forward: {
      const CudnnArray sums =
          graph.conv_fprop(read(input), read(weights), window_of<Conv_fprop_attributes>(problem));
      return set_output(add_epilogue(graph, sums, epilogue, output), output);
    }
    case ConvolutionPass::DataGradient:
      return set_output(
          graph.conv_dgrad(read(output), read(weights), window_of<Conv_dgrad_attributes>(problem)),
          input);
    case ConvolutionPass::WeightGradient:
      return set_output(
          graph.conv_wgrad(read(output), read(input), window_of<Conv_wgrad_attributes>(problem)),
          weights);
  }
}

}  // namespace

std::vector<CudnnPlan> convolution_engines(const ConvolutionProblem& problem,
                                           const EpilogueForm& epilogue,
                                           const ConvolutionStrides& strides,
                                           const CudnnTarget& target, bool only_tensor_cores) {
  const auto graph = start_graph(storage_of(problem.precision), target);
  add_convolution(*graph, problem, epilogue, strides);
  graph->deselect_workspace_greater_than(target.workspace_limit);
  std::vector unwanted{Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION};
  if (problem.precision == Precision::Fp32) unwanted.push_back(Note::TENSOR_CORE);
  // Winograd's transforms multiply the error of TF32's rounding, which Ampere brought.
  if (problem.precision == Precision::Tf32 && target.capability >= 80)
    unwanted.push_back(Note::WINOGRAD);
  if (problem.deterministic) unwanted.push_back(Note::NONDETERMINISTIC);
  std::vector<CudnnPlan> engines = engines_of(graph, target, unwanted);
  if (only_tensor_cores) graph->select_numeric_notes({Note::TENSOR_CORE});
  return engines;
}

}  // namespace lockstep::cuda
