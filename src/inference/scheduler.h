// Continuous batching: which tokens of which requests make up the next step. It needs no device.
#pragma once

#include <map>

#include "kernels/sampling.h"
#include "lockstep/generator.h"

namespace lockstep::inline inference {

struct SchedulerLimits {
  Index vocabulary = 0;
  Index max_length = 0;
  Index cache_tokens = 0;
  Index batch_size = 0;   // Requests that run at once, in all stages.
  Index step_tokens = 0;  // At least batch_size.
  int stages = 1;
};

// The tokens of one step, end to end.
struct DecodingBatch {
  Index size() const { return std::ssize(tokens); }

  // By token.
  std::vector<float> tokens;
  std::vector<float> positions;
  std::vector<float> cache_rows;

  // By request whose last token is among them, and which so gets a new one.
  std::vector<RequestId> requests;
  std::vector<float> last_tokens;  // Places in `tokens`.
  std::vector<SamplingRow> sampling;
};

// A request reserves adjacent rows of the cache for its prompt and its longest answer, so none is
// ever evicted. Requests start in the order in which they came.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits) {}

  const SchedulerLimits& limits() const { return limits_; }
  Index request_count() const { return std::ssize(waiting_) + std::ssize(running_); }

  // A hash of the requests that it has taken and cancelled, in their order.
  std::uint64_t fingerprint() const { return calls_.bits; }

  // Throws Error, and changes nothing, if the request cannot be served.
  RequestId submit(Request request);
  void cancel(RequestId request);

  // Gives each request that has a new token its turn, and fills the rest with prompts. The batch is
  // empty if all requests wait for earlier batches.
  DecodingBatch next_batch();
  // Takes the token that was chosen for each of a batch's requests.
  std::vector<Update> finish(const DecodingBatch& batch, const std::vector<Token>& chosen);

 private:
  struct Sequence {
    Index length() const { return std::ssize(text); }
    Index unscheduled() const { return length() - scheduled; }

    std::vector<Token> text;  // The prompt, and the answer so far.
    Index max_length;
    std::vector<Token> end_tokens;
    Sampling sampling;
    RandomKey key;
    Index scheduled = 0;  // The tokens that batches have taken.
    Index first_row = 0;
  };

  std::optional<Index> find_free_rows(Index count) const;
  void admit();
  static void add_tokens(DecodingBatch& batch, RequestId id, Sequence& sequence, Index count);

  SchedulerLimits limits_;
  RequestId next_id_ = 0;
  RandomKey calls_;
  std::map<RequestId, Sequence> waiting_;
  std::map<RequestId, Sequence> running_;
};

}  // namespace lockstep::inline inference
