// A batch job: answers many prompts on any number of ranks, and writes a folder of JSON lines.
#pragma once

#include "distributed/context.h"
#include "predictor/rows.h"

namespace lockstep::predictor {

struct PromptFiles {
  std::string source;  // The user's file, for messages.
  std::string tokens;  // Its lines, as open_token_dataset reads them. All hosts must see it.
  // Writes `tokens`. Rank 0 calls it once the model is loaded, since it may take long, and a
  // mistake in the options should show first.
  std::function<void()> tokenize;
};

struct GenerationJobOptions {
  std::string model;
  std::string weights;
  std::optional<std::string> adapter;
  PromptFiles input;
  std::string output;
  Request request;  // The job fills in each input's prompt and index.
  Detokenizer detokenize;

  DeviceRequest device;  // In place of the generator's.
  GeneratorOptions generator;
};

// All ranks call this together.
void generate(ProcessGroup& world, const GenerationJobOptions& options);

}  // namespace lockstep::predictor
