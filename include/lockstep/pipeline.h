// Inference of a net that is cut into stages, one for each of several devices.
#pragma once

#include <future>

#include "lockstep/model.h"

namespace lockstep {

struct PipelineOptions {
  std::vector<DeviceChoice> devices;  // Stages on the CPU with 0 threads share its cores.
  // The layers that start the second and later stages. By default, the cuts are chosen to make the
  // slowest stage as fast as possible, while each stage's weights fit its device.
  std::vector<std::string> cuts = {};
  // `precision` and `outputs` mean what they do for a Model.
  std::optional<Precision> precision = {};
  std::vector<std::string> outputs = {};
};

// Each stage works on a thread of its own. Any thread may call a Pipeline.
class Pipeline {
 public:
  // The files are as for a Model. Each device gets only its stage's weights.
  Pipeline(const std::string& net_file, const std::string& weights_file,
           const PipelineOptions& options);
  // Each model takes the outputs of the one before.
  explicit Pipeline(std::vector<Model> stages);
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  // Finishes what was submitted.
  ~Pipeline();

  const std::vector<Model>& stages() const;

  // Queues the inputs, and blocks while the first stage's queue is full. Results become ready in
  // the order of the calls. If a stage fails on these inputs, the future holds its error.
  std::future<Tensors> submit(Tensors inputs);

  // Cuts the inputs along their first axis, submits the pieces, and joins the results, which must
  // have a row for each sample.
  Tensors run(const Tensors& inputs, Index micro_batch = 1);

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
