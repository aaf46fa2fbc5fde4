// Small language models with random weights, to generate from.
#pragma once

#include "inference/generation_engine.h"
#include "support/files.h"

namespace lockstep::test {

// Makes `net.prototxt` and `net.safetensors` in a scratch folder.
class DecoderProject : public Scratch {
 public:
  static constexpr int kVocabulary = 37;

  // "llama" has 3 groups of 2 heads, rotations, a window, LoRA and a tied head. "gpt" has 3 heads
  // whose query, key and value are one product, a table of 320 positions, and the logits of all
  // tokens. Any other text is the net itself.
  explicit DecoderProject(const std::string& net);

  static GenerationEngine engine(const Context& context, const GeneratorOptions& options = {}) {
    return {context, "net.prototxt", {"net.safetensors"}, options};
  }
};

// Prompts of mixed lengths. Every other request samples, with all filters.
std::vector<Request> mixed_requests(int count);

// Submits one more request after each step, and returns the tokens of each.
std::vector<std::vector<Token>> answer_all(GenerationEngine& engine,
                                           const std::vector<Request>& requests);

}  // namespace lockstep::test
