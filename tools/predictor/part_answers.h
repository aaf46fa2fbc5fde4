// Turns the parts of a job into requests, and their answers into the parts' files.
#pragma once

#include "predictor/output_folder.h"
#include "predictor/row_cache.h"
#include "predictor/work_queue.h"

namespace lockstep::predictor {

// The token ids of a sample of open_token_dataset.
std::vector<Token> prompt_of(const Sample& sample);

struct Prompt {
  Index index;
  std::vector<Token> tokens;
};

// Answers come in any order, so a part stays in memory until it has its last one, and is then
// written whole. Every such part has a request under way, which bounds their number.
class PartAnswers {
 public:
  PartAnswers(const OutputFolder& folder, InputReader& reader, WorkQueue& queue, int threads)
      : folder_(folder),
        reader_(reader),
        queue_(queue),
        cache_(folder.backups().parts(), threads) {}

  // Takes parts from the queue until one has prompts that no earlier run has answered, and returns
  // those. Returns none once the queue is empty.
  std::vector<Prompt> take_prompts();
  // Takes what a step has added to the answer to the prompt of this index.
  void add(Index index, const Update& update);

  // How many answers came from add().
  Index computed() const { return computed_; }

 private:
  struct Entry {
    LoadedInput input;
    Row row;
  };

  struct OpenPart {
    std::vector<Entry> entries;
    Index unanswered = 0;
  };

  std::vector<Prompt> open(Index part);
  void write(Index part);

  const OutputFolder& folder_;
  InputReader& reader_;
  WorkQueue& queue_;
  RowCache cache_;
  std::map<Index, OpenPart> open_;
  Index computed_ = 0;
};

}  // namespace lockstep::predictor
