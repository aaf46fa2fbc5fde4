// Generation: a Generator continues prompts of token ids with a causal language model.
//
//   Generator generator("llama.prototxt", {"model_folder"}, {.device = on_gpu(0)});
//   const Answer answer = generator.generate({.prompt = {504, 3575, 282}, .end_tokens = {2}});
//
// An answer depends on its request alone, and not on the batch or the ranks, but for rounding.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/model.h"

namespace lockstep {

using Token = std::int32_t;

// The settings apply in this order. Their defaults change nothing, and take the likeliest token.
struct Sampling {
  float repetition_penalty = 1;  // For the tokens of the prompt and of the answer so far.
  float temperature = 0;         // 0 is greedy.
  int top_k = 0;                 // 0 keeps all tokens.
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;
};

struct Request {
  std::vector<Token> prompt;
  Index max_new_tokens = 256;
  std::vector<Token> end_tokens = {};
  Sampling sampling = {};
  Index index = 0;  // Requests of one seed draw other random numbers if their indices differ.
};

enum class FinishReason {
  Stop,       // The model chose an end token.
  Length,     // The answer has max_new_tokens, or the text has the model's greatest length.
  Cancelled,  // Only generate() gives it.
  NotFinite,  // The logits held NaN or infinity.
};

struct Answer {
  std::vector<Token> tokens;  // Without the prompt and the end token.
  FinishReason finish_reason = FinishReason::Stop;
};

using RequestId = std::int64_t;

// What a step has added to one answer: a token, its end, or both.
struct Update {
  RequestId request = 0;
  std::optional<Token> token;
  std::optional<FinishReason> finish_reason;
};

struct GeneratorOptions {
  DeviceChoice device = on_cpu();  // This rank's.
  // By default TF32 on a GPU, and FP32 on the CPU. Weights that a file has in 16 bits stay so.
  std::optional<Precision> precision = {};
  Index batch_size = 32;  // The most requests that run at once. The others wait.
  // The most tokens of a prompt and its answer. It never raises the net's own num_positions.
  std::optional<Index> max_length = {};
  // The size of the key-value cache, as far as the device has room. By default 1,024 tokens for
  // each request of a batch, or max_length if that is more.
  std::optional<Index> cache_tokens = {};
  // Each tensor_parallel x pipeline_parallel ranks of the job share one copy of the model.
  int tensor_parallel = 1;
  int pipeline_parallel = 1;
};

// It serves one thread at a time. If ranks share the model, all ranks make their Generator
// together, and those that share a copy then make the same calls and get the same results. A fault
// of one of them ends the job, as it does for a Trainer.
class Generator {
 public:
  // The net takes samples x tokens of ids through an Input layer, and gives logits. Each of the
  // weights files is one that a Model takes. A later one, such as an adapter, adds to the earlier.
  Generator(const std::string& net_file, const std::vector<std::string>& weights_files,
            const GeneratorOptions& options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  // Runs one request to its end, while no other is under way. `on_token` gets each token as it
  // comes, and cancels the request by returning false.
  Answer generate(Request request, const std::function<bool(Token)>& on_token = {});

  // Queues a request, which joins the batch as soon as there is room. Throws Error, and changes
  // nothing, if it cannot be served.
  RequestId submit(Request request);
  // Advances all requests of the batch by a token, or by a part of their prompts.
  std::vector<Update> step();
  // The request gets no more updates. It may have ended already.
  void cancel(RequestId request);
  // Whether all requests have ended.
  bool is_idle() const;

  // What this rank's device holds.
  Index weight_bytes() const;
  Index cache_tokens() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
