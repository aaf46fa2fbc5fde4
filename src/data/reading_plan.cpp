#include "data/reading_plan.h"

#include "core/error.h"
#include "data/paired_reading.h"

namespace lockstep::inline data {

Index ReadingPlan::most_rows() const {
  const Part part = part_of(cursor.batch);
  return packs() ? 1 : rows_for(part.end - part.first);
}

Fields ReadingPlan::batch_fields() const {
  Fields all = fields;
  if (mixes) all.emplace_back();
  return all;
}

Sample ReadingPlan::read_at(Index position, std::vector<std::string>& skipped) const {
  constexpr int kMostReplacements = 100;
  ReadRequest request{order.sample_at(position), augmentation.with(position)};
  const std::span<const ReadingPlan> plans = paired.empty() ? std::span(this, 1) : paired;
  std::vector<Sample> parts;
  for (int tries = 0; parts.size() < plans.size(); ++tries) {
    parts.clear();
    const auto requests = paired.empty() ? std::vector{request} : paired_requests(*this, request);
    try {
      for (std::size_t i = 0; i < plans.size(); ++i)
        parts.push_back(read_sample(*plans[i].source, requests[i]));
    } catch (const Error& error) {
      if (!plans[parts.size()].skips_unreadable) throw;
      if (tries == kMostReplacements)
        fail("{} samples in a row are unreadable. The last is {}", tries, error.what());
      skipped.emplace_back(error.what());
      request.index = order.any_like(request.index, request.key.with("replacement").with(tries));
    }
  }
  for (std::size_t i = 0; i < plans.size(); ++i) plans[i].check_fields(parts[i]);
  return paired.empty() ? std::move(parts[0])
                        : joined_sample(*this, request.index, std::move(parts));
}

Sample ReadingPlan::read_packed(Index position, const PackedPass& pass) const {
  Sample row = padding_tokens(pass.size);
  Index used = 0;
  for (const Index place : pass.examples[rank]) {
    Sample example = read_sample(*source, {order.sample_at(position + place)});
    const Index length = source->lengths()[example.index];
    for (const TokenField field : {kTokenIds, kTokenLabels, kTokenPositions})
      std::copy_n(example.elements(field), length, row.elements(field) + used);
    std::fill_n(row.elements(kTokenExamples) + used, length, static_cast<float>(place));
    used += length;
  }
  return row;
}

void ReadingPlan::check_fields(const Sample& sample) const {
  const Field& own = sample.fields[0];
  const Field& first = fields[0];
  if (own.type != first.type)
    fail("{}: bytes and floats are mixed. Store all images alike.",
         location_of(*source, sample.index));
  if (own == first || (shapes_vary && own.shape[0] == first.shape[0])) return;
  fail("{}: the image gives {}, but the first one gives {}. {}", location_of(*source, sample.index),
       own.shape, first.shape,
       own.shape[0] == first.shape[0]
           ? "Resize them alike, or set crop_size."
           : "Store them alike or, if they are encoded, set force_color.");
}

}  // namespace lockstep::inline data
