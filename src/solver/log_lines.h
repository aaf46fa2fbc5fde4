// The words of the training log. Tools parse those that Caffe prints too.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/net.h"
#include "net/weights.h"
#include "solver/config.h"

namespace lockstep::inline solver {

// A text for each number of the outputs: "loss = 0.7 (* 0.3 = 0.21 loss)", without the parenthesis
// if the output has no weight, or "recall = 0.9 (cat)" for a metric's result for a named class.
std::vector<std::string> output_texts(const Net& net, const std::vector<Output>& outputs);

// "    Train net output #0: loss = 0.7 (* 1 = 0.7 loss)", for each number.
void log_outputs(std::string_view phase, const Net& net, const std::vector<Output>& outputs);

// Caffe's debug_info, from a program that has kept all tops and their gradients.
void log_debug_info(const Net& net, const CompiledNet& program);

void log_loaded_layers(const std::string& path, const LoadedLayers& layers);

// The effective batch, the epochs, the trained parameters and the batch norms.
void log_training_setup(const Net& net, int ranks, int iter_size, int max_iter);

// The classes by label, if they have names.
void log_classes(const Net& net);

// Warns of what Caffe allows, but what is likely to waste a run.
void log_likely_mistakes(const SolverConfig& config, const Net& net);

// Says what has changed since the snapshot. `batch` is the effective one.
void log_resumption(const std::string& path, const proto::SolverState& state, int ranks,
                    Index batch);

// Says how many samples of each set a test of `iterations` batches reads, and warns unless that is
// one pass over the set. `test` starts the sentence, and `remedy` follows a warning.
void log_test_coverage(std::string_view test, const Net& net, std::optional<int> iterations,
                       std::string_view remedy);

// The coverage of a solver's test net, and which of its outputs are one rank's.
void log_test_setup(int number, const Net& net, std::optional<int> iterations);

}  // namespace lockstep::inline solver
