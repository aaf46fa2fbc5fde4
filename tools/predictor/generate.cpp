#include "predictor/generate.h"

#include <glog/logging.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.h"
#include "data/datasets/open_dataset.h"
#include "distributed/agreement.h"
#include "inference/generation_engine.h"
#include "io/file.h"
#include "net/weight_file.h"
#include "predictor/job_steps.h"
#include "predictor/part_answers.h"
#include "predictor/sizing.h"

namespace lockstep::predictor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prompt, index, tokens)

namespace {

std::vector<std::string> weights_files(const GenerationJobOptions& options) {
  std::vector<std::string> files{options.weights};
  if (options.adapter) files.push_back(*options.adapter);
  return files;
}

// Each copy of the model answers other parts. Only the root of a copy, its leader, reads and writes
// files. The other ranks follow it: they submit the prompts that it sends them, and take the same
// steps. A follower sleeps while it waits for a message, so a copy that has finished leaves the
// cores to those that have not.
class Generation {
 public:
  Generation(ProcessGroup& world, const GenerationJobOptions& options)
      : options_(options),
        context_(make_job_context(world, options.device, false)),
        engine_(context_, options.model, weights_files(options), options.generator) {
    check({0});  // Bad settings would otherwise count as a failure of each prompt.
  }

  void run() { copy_->is_root() ? lead() : follow(); }

 private:
  Request request_for(Prompt prompt) const {
    Request request = options_.request;
    request.prompt = std::move(prompt.tokens);
    request.index = prompt.index;
    return request;
  }

  // Throws Error if the engine would refuse the prompt. Any thread may call it.
  void check(std::vector<Token> prompt) const {
    Scheduler(engine_.limits()).submit(request_for({0, std::move(prompt)}));
  }

  void lead() {
    if (leaders_.is_root()) options_.input.tokenize();
    leaders_.barrier();
    InputReader reader(open_token_dataset(options_.input.tokens, options_.input.source));
    reader.allow_shapes([this](const Sample& sample) { check(prompt_of(sample)); });
    reader.locate_errors();
    if (options_.request.sampling.temperature > 0) reader.fingerprint_indices();

    const RowFormat format(options_.detokenize);
    const Manifest manifest = manifest_for(reader, format);
    require_agreement(leaders_, {{"the job", manifest.text()}});
    LOG(INFO) << fmt::format(
        "{}, in batches of up to {}, on {} of the model", counted(manifest.inputs, "prompt"),
        engine_.limits().batch_size,
        leaders_.size() == 1 ? "1 copy" : fmt::format("{} copies", leaders_.size()));
    OutputFolder folder(options_.output, manifest);
    const Index computed =
        fill(folder, open_folder(leaders_, folder, reader, context_.loader_threads), reader);
    if (leaders_.is_root()) finish_folder(folder, computed);
    tell_followers({});
  }

  void follow() {
    answer_all(
        hear_leader(), [&] { return hear_leader().get<std::vector<Prompt>>(); },
        [](Index /*index*/, const Update& /*update*/) {});
    hear_leader();
  }

  Manifest manifest_for(const InputReader& reader, const RowFormat& format) const {
    AnswerSettings settings{.request = options_.request};
    if (options_.adapter) settings.adapter = weights_checksum(*options_.adapter);
    return {.inputs = reader.dataset().size(),
            .names = reader.names_checksum(),
            .net = ModelFile(options_.model, {}).checksum(),
            .weights = weights_checksum(options_.weights),
            .precision = engine_.precision(),
            .settings = settings,
            .format = format,
            .part_size = prompts_per_part(reader.dataset().size())};
  }

  // Returns how many answers all copies computed.
  Index fill(const OutputFolder& folder, const std::vector<Index>& parts, InputReader& reader) {
    // A copy that filled its batch with more than its share would leave the others idle.
    const Index prompts = all_gather(leaders_, folder.input_count(parts)).front();
    const Index batch_size =
        std::clamp<Index>(divide_up(prompts, leaders_.size()), 1, engine_.limits().batch_size);
    tell_followers(batch_size);

    WorkQueue queue(leaders_, parts, prompts, "prompts");
    PartAnswers answers(folder, reader, queue, context_.loader_threads);
    const auto take_prompts = [&] {
      std::vector<Prompt> taken = answers.take_prompts();
      tell_followers(taken);
      return taken;
    };
    answer_all(batch_size, take_prompts,
               [&](Index index, const Update& update) { answers.add(index, update); });
    queue.finish();
    const std::vector<Index> computed = all_gather(leaders_, answers.computed());
    return std::reduce(computed.begin(), computed.end());
  }

  // All ranks of a copy call this together. It takes more prompts whenever fewer than `batch_size`
  // requests are under way, until it gets none.
  void answer_all(Index batch_size, const std::function<std::vector<Prompt>()>& take_prompts,
                  const std::function<void(Index index, const Update&)>& on_update) {
    std::map<RequestId, Index> indices;
    for (bool has_more = true; has_more || !engine_.is_idle();) {
      if (has_more && engine_.request_count() < batch_size) {
        const std::vector<Prompt> prompts = take_prompts();
        for (const Prompt& prompt : prompts)
          indices[engine_.submit(request_for(prompt))] = prompt.index;
        has_more = !prompts.empty();
        continue;
      }
      for (const Update& update : engine_.step()) {
        on_update(indices.at(update.request), update);
        if (update.finish_reason) indices.erase(update.request);
      }
    }
  }

  void tell_followers(const nlohmann::json& message) const {
    for (int rank = 1; rank < copy_->size(); ++rank) copy_->send(rank, 0, message.dump(), {});
  }

  nlohmann::json hear_leader() const {
    return nlohmann::json::parse(copy_->receive(0, 0, {}).bytes);
  }

  const GenerationJobOptions& options_;
  Context context_;
  GenerationEngine engine_;
  // A group of its own keeps the job's messages apart from the engine's.
  std::unique_ptr<ProcessGroup> copy_ = engine_.groups().model().split(0);
  ProcessGroup& leaders_ = engine_.groups().data();  // Only a leader uses it.
};

}  // namespace

void generate(ProcessGroup& world, const GenerationJobOptions& options) {
  Generation(world, options).run();
}

}  // namespace lockstep::predictor
