#include "inference/generation_engine.h"

#include "core/error.h"
#include "inference/decoding_stage.h"

namespace lockstep::inline inference {

GenerationEngine::GenerationEngine(const Context& context, const std::string& net_file,
                                   const std::vector<std::string>& weights_files,
                                   const GeneratorOptions& options)
    : groups_(context, {options.tensor_parallel, options.pipeline_parallel}),
      stage_(std::make_unique<DecodingStage>(context, groups_, net_file, weights_files, options)),
      scheduler_(stage_->limits()),
      in_flight_(options.pipeline_parallel - 1) {}

GenerationEngine::~GenerationEngine() = default;

Precision GenerationEngine::precision() const { return stage_->model().executor.precision(); }
Index GenerationEngine::weight_bytes() const { return stage_->model().weight_bytes(); }

std::vector<Update> GenerationEngine::step() {
  // After a fault, the scheduler counts tokens that the cache may lack.
  if (!std::exchange(is_intact_, false)) fail("this generator has failed. Make a new one.");
  require_same_calls();
  in_flight_.push_front(scheduler_.next_batch());
  const int stage = groups_.stage();
  std::vector<Token> chosen = stage_->run(in_flight_[stage]);
  if (stage > 0) stage_->receive(in_flight_[stage - 1]);
  const DecodingBatch& last = in_flight_.back();
  if (!last.requests.empty()) chosen = share(chosen);
  std::vector<Update> updates = scheduler_.finish(last, chosen);
  in_flight_.pop_back();
  is_intact_ = true;
  return updates;
}

// Otherwise the ranks would add up their slices of different texts.
void GenerationEngine::require_same_calls() const {
  const std::vector<std::uint64_t> all = all_gather(groups_.model(), scheduler_.fingerprint());
  if (std::ranges::count(all, all.front()) == std::ssize(all)) return;
  fail(
      "the ranks that share a model have submitted or cancelled different requests. Give them the "
      "same prompts and settings, in the same order.");
}

// All take the choice of one rank, since unlike processors may round a near tie differently.
std::vector<Token> GenerationEngine::share(const std::vector<Token>& chosen) const {
  const std::vector<std::string> all = groups_.model().all_gather(
      {reinterpret_cast<const char*>(chosen.data()), chosen.size() * sizeof(Token)});
  const std::string& bytes = *std::ranges::find_if_not(all, &std::string::empty);
  std::vector<Token> tokens(bytes.size() / sizeof(Token));
  std::memcpy(tokens.data(), bytes.data(), bytes.size());
  return tokens;
}

}  // namespace lockstep::inline inference
