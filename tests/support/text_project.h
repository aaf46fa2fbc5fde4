// A small decoder with its packed texts, to train.
#pragma once

#include "support/training.h"

namespace lockstep::test {

// Makes `solver.prototxt`, its net and its tokens in a scratch folder. Unchanged, it takes 6 steps
// of 5 examples, which have 1 to 20 tokens. The head shares the embedding's weights.
class TextProject : public Project {
 public:
  static constexpr int kVocabulary = 24;

  TextProject();

  // Example i has lengths[i] tokens, of which the first third is not scored.
  static void write_tokens(const std::string& folder, const std::vector<int>& lengths);
};

}  // namespace lockstep::test
