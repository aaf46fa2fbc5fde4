#include "inference/scheduler.h"

#include <cfloat>

#include "core/error.h"
#include "device/problems.h"

namespace lockstep::inline inference {
namespace {

void check(const Sampling& sampling) {
  const auto require = [](bool holds, const char* name, auto value, const char* range) {
    if (!holds) fail("{} is {}, but must be {}.", name, value, range);
  };
  const auto [penalty, temperature, top_k, top_p, min_p, seed] = sampling;
  require(penalty >= 0.01F && penalty <= 100, "repetition_penalty", penalty, "from 0.01 to 100");
  require(temperature >= 0 && temperature <= FLT_MAX, "temperature", temperature, "0 or more");
  require(top_k >= 0, "top_k", top_k, "0 or more");
  require(top_p >= 0 && top_p <= 1, "top_p", top_p, "from 0 to 1");
  require(min_p >= 0 && min_p <= 1, "min_p", min_p, "from 0 to 1");
}

void check(const std::vector<Token>& prompt, const SchedulerLimits& limits) {
  if (prompt.empty()) fail("the prompt is empty. Give it at least one token.");
  if (std::ssize(prompt) >= limits.max_length) {
    fail("the prompt has {}, but with its answer it may have at most {}. Shorten it.",
         counted(std::ssize(prompt), "token"), limits.max_length);
  }
  for (const Token token : prompt) {
    if (token < 0 || token >= limits.vocabulary)
      fail("the prompt has the token {}, but the model's are 0 to {}. Use its own tokenizer.",
           token, limits.vocabulary - 1);
  }
}

RandomKey hashed(RandomKey hash, const Request& request) {
  const auto [penalty, temperature, top_k, top_p, min_p, seed] = request.sampling;
  for (const float setting : {penalty, temperature, top_p, min_p})
    hash = hash.with(std::bit_cast<std::uint32_t>(setting));
  for (const std::vector<Token>* tokens : {&request.prompt, &request.end_tokens}) {
    for (const Token token : *tokens) hash = hash.with(token);
    hash = hash.with(tokens->size());
  }
  return hash.with(top_k).with(seed).with(request.index).with(request.max_new_tokens);
}

}  // namespace

RequestId Scheduler::submit(Request request) {
  check(request.prompt, limits_);
  check(request.sampling);
  if (request.max_new_tokens < 1)
    fail("max_new_tokens is {}, but must be 1 or more.", request.max_new_tokens);
  const Index given = std::ssize(request.prompt);
  const Index max_length = given + std::min(request.max_new_tokens, limits_.max_length - given);
  if (max_length > limits_.cache_tokens) {
    fail(
        "the prompt and its answer may have {} tokens, but the cache holds {}. Lower "
        "max_new_tokens, raise cache_tokens, or use more GPUs or a precision of 16 bits.",
        max_length, limits_.cache_tokens);
  }
  calls_ = hashed(calls_, request);
  waiting_[next_id_] = {std::move(request.prompt), max_length, std::move(request.end_tokens),
                        request.sampling, RandomKey{request.sampling.seed}.with(request.index)};
  return next_id_++;
}

// Its rows are free at once: a batch in flight reaches each stage before any later one does.
void Scheduler::cancel(RequestId request) {
  if (waiting_.erase(request) + running_.erase(request) > 0) calls_ = calls_.with(request);
}

std::optional<Index> Scheduler::find_free_rows(Index count) const {
  std::map<Index, Index> taken{{limits_.cache_tokens, 0}};  // Lengths, by their first rows.
  for (const auto& [id, sequence] : running_) taken[sequence.first_row] = sequence.max_length;
  for (Index start = 0; const auto& [first, length] : taken) {
    if (start + count <= first) return start;
    start = round_up(first + length, kCacheBlock);
  }
  return std::nullopt;
}

void Scheduler::admit() {
  while (!waiting_.empty() && std::ssize(running_) < limits_.batch_size) {
    Sequence& oldest = waiting_.begin()->second;
    const std::optional<Index> first_row = find_free_rows(oldest.max_length);
    if (!first_row) return;
    oldest.first_row = *first_row;
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

void Scheduler::add_tokens(DecodingBatch& batch, RequestId id, Sequence& sequence, Index count) {
  for (Index i = 0; i < count; ++i, ++sequence.scheduled) {
    batch.tokens.push_back(static_cast<float>(sequence.text[sequence.scheduled]));
    batch.positions.push_back(static_cast<float>(sequence.scheduled));
    batch.cache_rows.push_back(static_cast<float>(sequence.first_row + sequence.scheduled));
  }
  if (sequence.scheduled < sequence.length()) return;
  const Sampling& sampling = sequence.sampling;
  batch.requests.push_back(id);
  batch.last_tokens.push_back(static_cast<float>(batch.size() - 1));
  batch.sampling.push_back({.repetition_penalty = sampling.repetition_penalty,
                            .temperature = sampling.temperature,
                            .top_k = sampling.top_k,
                            .top_p = sampling.top_p,
                            .min_p = sampling.min_p,
                            .first_row = static_cast<std::int32_t>(sequence.first_row),
                            .length = static_cast<std::int32_t>(sequence.length()),
                            .key = sequence.key});
}

DecodingBatch Scheduler::next_batch() {
  admit();
  DecodingBatch batch;
  // Each stage of a pipeline then has as many requests to work on.
  const Index most_requests = divide_up(std::ssize(running_), limits_.stages);
  for (auto& [id, sequence] : running_) {
    if (sequence.unscheduled() == 1 && batch.size() < most_requests)
      add_tokens(batch, id, sequence, 1);
  }
  for (auto& [id, sequence] : running_) {
    if (sequence.unscheduled() > 1)
      add_tokens(batch, id, sequence,
                 std::min(sequence.unscheduled(), limits_.step_tokens - batch.size()));
  }
  return batch;
}

std::vector<Update> Scheduler::finish(const DecodingBatch& batch,
                                      const std::vector<Token>& chosen) {
  std::vector<Update> updates;
  for (std::size_t i = 0; i < batch.requests.size(); ++i) {
    const auto found = running_.find(batch.requests[i]);
    if (found == running_.end()) continue;  // It was cancelled.
    Sequence& sequence = found->second;
    Update& update = updates.emplace_back(Update{found->first});
    if (chosen[i] == kNoToken) {
      update.finish_reason = FinishReason::NotFinite;
    } else if (std::ranges::count(sequence.end_tokens, chosen[i]) > 0) {
      update.finish_reason = FinishReason::Stop;
    } else {
      update.token = sequence.text.emplace_back(chosen[i]);
      if (sequence.length() == sequence.max_length) update.finish_reason = FinishReason::Length;
    }
    if (update.finish_reason) running_.erase(found);
  }
  return updates;
}

}  // namespace lockstep::inline inference
