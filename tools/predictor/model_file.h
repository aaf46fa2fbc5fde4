// The net of --model as the predictor runs it: a deploy net that takes one input.
#pragma once

#include <optional>

#include "compiler/deploy_net.h"
#include "layers/traits.h"

namespace lockstep::predictor {

// The Input or data layer whose place the job's inputs take.
struct InputLayer {
  bool reads(SampleStorage storage) const { return traits.data.storage == storage; }

  proto::LayerParameter config;
  LayerTraits traits;
  std::optional<Shape> shape;  // With the batch axis. Only an Input layer declares one.
};

class ModelFile {
 public:
  // Without blobs, it gives those that no layer reads. Throws Error unless they need one input.
  ModelFile(const std::string& path, std::vector<std::string> blobs);

  const InputLayer& input() const { return input_; }
  // The only batch that the net is sure to take.
  Index own_batch() const;

  const std::vector<std::string>& outputs() const { return deploy_.outputs; }
  // The output that the net computes last.
  const std::string& last_output() const { return last_output_; }
  // Covers all layers of the file but those that bring samples.
  std::uint32_t checksum() const { return checksum_; }
  // The ignore_label of the file's last loss or metric that has one.
  std::optional<int> ignored_label() const { return ignored_label_; }

  // The deploy net, for an input of this shape.
  NetDescription taking(const Shape& input) const {
    return with_inputs(deploy_.net, {{deploy_.inputs[0].name, input}});
  }

 private:
  DeployNet deploy_;
  InputLayer input_;
  std::string last_output_;
  std::uint32_t checksum_ = 0;
  std::optional<int> ignored_label_;
};

}  // namespace lockstep::predictor
