// The words of the training log. Tools parse those that Caffe prints too.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/net.h"
#include "net/weights.h"

namespace lockstep {

// " (* 0.3 = 0.21 loss)", or nothing for an output without a weight.
std::string weighted_suffix(float value, float loss_weight);

// "    Train net output #0: loss = 0.7 (* 1 = 0.7 loss)", for each element.
void log_outputs(std::string_view phase, const std::vector<Output>& outputs);

void log_loaded_layers(const std::string& path, const LoadedLayers& layers);

// The effective batch, the epochs and the batch norms.
void log_training_setup(const Net& net, int ranks, int iter_size, int max_iter);

// Says so if a test is not one pass over its set.
void log_test_setup(int number, const Net& net, std::optional<int> iterations);

}  // namespace lockstep
