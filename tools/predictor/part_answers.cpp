#include "predictor/part_answers.h"

#include <fmt/format.h>

namespace lockstep::predictor {

std::vector<Token> prompt_of(const Sample& sample) {
  const auto* const ids = reinterpret_cast<const float*>(sample.arrays[0].data());
  return {ids, ids + sample.fields[0].shape.count()};
}

std::vector<Prompt> PartAnswers::take_prompts() {
  while (const std::optional<Index> part = queue_.take()) {
    std::vector<Prompt> prompts = open(*part);
    if (!prompts.empty()) return prompts;
    write(*part);
  }
  return {};
}

std::vector<Prompt> PartAnswers::open(Index part) {
  OpenPart& opened = open_[part];
  std::vector<Prompt> prompts;
  for (auto [index, end] = folder_.range(part); index < end; ++index) {
    auto& [input, row] = opened.entries.emplace_back(reader_.read(index));
    if (input.error) continue;
    if (const RowCache::Entry* const cached = cache_.find(input.fingerprint, false)) {
      row = cache_.read(*cached);
    } else {
      row.summary = {.input = input.fingerprint, .answer = Answer()};
      prompts.push_back({index, prompt_of(input.samples.front())});
    }
    input.samples.clear();
  }
  opened.unanswered = std::ssize(prompts);
  queue_.advance(std::ssize(opened.entries) - opened.unanswered);
  return prompts;
}

void PartAnswers::add(Index index, const Update& update) {
  const Index part = folder_.part_of(index);
  OpenPart& opened = open_.at(part);
  auto& [input, row] = opened.entries[index - folder_.range(part).first];
  if (update.token) row.summary.answer->tokens.push_back(*update.token);
  if (!update.finish_reason) return;

  row.summary.answer->finish_reason = *update.finish_reason;
  if (update.finish_reason == FinishReason::NotFinite) {
    input.error = fmt::format(
        "{}: the model's logits hold NaN or infinity. Check the weights and --precision.",
        reader_.place(index));
  } else {
    ++computed_;
  }
  if (--opened.unanswered == 0) write(part);
  queue_.advance(1);
}

void PartAnswers::write(Index part) {
  Rows rows;
  for (auto& [input, row] : open_.at(part).entries) {
    if (input.error) {
      RowFormat::add_failure(rows, input.index, input.metadata, *input.error);
    } else {
      folder_.format().add_row(rows, input.index, input.metadata, std::move(row));
    }
  }
  PartWriter writer(folder_.files(part), folder_.drafts());
  writer.append(rows);
  writer.commit();
  open_.erase(part);
}

}  // namespace lockstep::predictor
