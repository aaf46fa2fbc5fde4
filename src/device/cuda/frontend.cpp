#include "device/cuda/frontend.h"

#include <set>

#include "core/error.h"

namespace lockstep::cuda {
namespace {

using frontend::graph::Tensor_attributes;

void check(frontend::error_t status) {
  if (status.is_bad()) throw Error(status.get_message());
}

frontend::DataType_t element_type(DataType type) {
  if (type == DataType::BFloat16) return frontend::DataType_t::BFLOAT16;
  return type == DataType::Float16 ? frontend::DataType_t::HALF : frontend::DataType_t::FLOAT;
}

Tensor_attributes& describe(Tensor_attributes& tensor, const CudnnArrayForm& form) {
  return tensor.set_uid(form.id)
      .set_dim(form.extents)
      .set_stride(form.strides)
      .set_data_type(element_type(form.type))
      .set_alignment(kCudnnAlignment);
}

}  // namespace

std::shared_ptr<CudnnGraph> start_graph(DataType type, const CudnnTarget& target) {
  auto graph = std::make_shared<CudnnGraph>();
  graph->set_io_data_type(element_type(type))
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT)
      .set_sm_version(target.capability);
  return graph;
}

CudnnArray add_input(CudnnGraph& graph, const CudnnArrayForm& form) {
  Tensor_attributes tensor;
  return graph.tensor(describe(tensor, form));
}

void set_output(const CudnnArray& array, const CudnnArrayForm& form) {
  describe(*array, form).set_output(true);
}

std::vector<CudnnPlan> engines_of(const std::shared_ptr<CudnnGraph>& graph,
                                  const CudnnTarget& target, const std::vector<Note>& unwanted) {
  check(graph->validate());
  check(graph->build_operation_graph(target.handle));
  check(graph->create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK}));
  graph->deselect_numeric_notes(unwanted);
  std::vector<CudnnPlan> engines;
  std::set<std::string> names;  // The two heuristics overlap.
  for (Index i = 0; i < graph->get_execution_plan_count(); ++i) {
    const CudnnPlan engine(graph, i);
    if (names.insert(engine.engine()).second) engines.push_back(engine);
  }
  return engines;
}

std::string CudnnPlan::engine() const {
  std::string name;
  check(graph_->get_plan_name_at_index(index_, name));
  return name;
}

bool CudnnPlan::is_compiled_at_run_time() const {
  std::vector<frontend::BehaviorNote_t> notes;
  check(graph_->get_behavior_notes_for_plan_at_index(index_, notes));
  return std::ranges::count(notes, frontend::BehaviorNote_t::RUNTIME_COMPILATION) > 0;
}

std::optional<std::string> CudnnPlan::refusal_to_build() const {
  auto status = graph_->build_plan_at_index(index_);
  return status.is_good() ? std::nullopt : std::optional(status.get_message());
}

Index CudnnPlan::workspace_bytes() const {
  Index bytes = 0;
  check(graph_->get_workspace_size_plan_at_index(index_, bytes));
  return bytes;
}

void CudnnPlan::enqueue(cudnnHandle_t handle, CudnnAddresses& addresses, void* workspace) const {
  auto status = graph_->execute_plan_at_index(handle, addresses, workspace, index_);
  if (status.is_good()) return;
  fail("cuDNN could not run its engine {} ({}). Set CUDNN_LOGLEVEL_DBG=2 to see why.", engine(),
       status.get_message());
}

}  // namespace lockstep::cuda
