// Makes a net of one Input out of a deploy net or a training net, without opening any source.
#pragma once

#include <optional>

#include "formats/caffe/net_file.h"
#include "lockstep/shape.h"

namespace lockstep::predictor {

// Losses, metrics and all that needs labels are gone. A SoftmaxWithLoss leaves its Softmax, and a
// SigmoidCrossEntropyLoss its Sigmoid, with the top "prob".
class ServedNet {
 public:
  // Without blobs, it gives those that no layer reads. Throws Error unless they need one input.
  ServedNet(NetDescription net, std::vector<std::string> blobs);

  // The Input or data layer, and its top.
  const proto::LayerParameter& source() const { return source_; }

  // With the batch. Only an Input layer has one.
  const std::optional<Shape>& declared() const { return declared_; }

  const std::vector<std::string>& outputs() const { return outputs_; }
  // The one of them that the net computes last.
  const std::string& last_output() const { return last_output_; }
  // Of the file's layers, other than its sources.
  std::uint32_t checksum() const { return checksum_; }
  // That of the file's last loss or metric that has one.
  std::optional<int> ignored_label() const { return ignored_label_; }

  NetDescription taking(const Shape& input) const;

 private:
  void choose_input(const std::vector<LayerDescription>& sources);

  NetDescription net_;
  proto::LayerParameter source_;
  std::string input_;
  std::optional<Shape> declared_;
  std::vector<std::string> outputs_;
  std::string last_output_;
  std::uint32_t checksum_ = 0;
  std::optional<int> ignored_label_;
};

}  // namespace lockstep::predictor
