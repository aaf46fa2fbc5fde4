// Inference of a net that is cut into stages, one for each of several devices.
#pragma once

#include <future>

#include "lockstep/model.h"

namespace lockstep {

struct PipelineOptions {
  std::vector<DeviceChoice> devices;  // Stages on the CPU with 0 threads share its cores.
  // The layers that start the second and later stages. Empty: the cuts that make the slowest stage
  // fastest, among those whose weights fit the devices.
  std::vector<std::string> cuts = {};
  // These two are as for a Model.
  std::optional<Precision> precision = {};
  std::vector<std::string> outputs = {};
};

// Each stage works on a thread of its own. Any thread may call it.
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

  // Waits while the first stage has enough to do. Results are ready in the order of the calls, and
  // each has the error of the stage that failed on it, if one did.
  std::future<Tensors> submit(Tensors inputs);

  // Cuts the inputs along their first axis, submits the pieces, and joins the results, which must
  // have a row for each sample.
  Tensors run(const Tensors& inputs, Index micro_batch = 1);

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
