#include "data/paired_reading.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/transform.h"
#include "kernels/unpack.h"

namespace lockstep::inline data {
namespace {

static_assert(sizeof(Mix) == Mix::kFloats * sizeof(float));

bool has_quota(const ReadingPlan& plan) { return plan.source->quota().has_value(); }

bool chooses_mixes(const ReadingPlan& plan) {
  return plan.source->transform() != nullptr && plan.source->transform()->mixes();
}

void require_same_groups(const Dataset& first, const Dataset& second) {
  for (Index i = 0; i < first.size(); ++i) {
    if (first.listed_number(i) == second.listed_number(i)) continue;
    fail("{} and {} are not both in the foreground. Give both layers the same thresholds.",
         first.place(i), second.place(i));
  }
}

Mix mix_of_image(Sample& image) {
  const Shape& shape = image.fields[kPixelsField].shape;
  const ImageEdits& edits = *image.elements<ImageEdits>(kEditsField);
  const auto share = [&](std::int32_t pixels, int axis) {
    return static_cast<float>(pixels) / static_cast<float>(shape[axis]);
  };
  return {.own_share = *image.elements(kOwnShareField),
          .own_weight = edits.own_weight,
          .top = share(edits.pasted.top, 1),
          .left = share(edits.pasted.left, 2),
          .bottom = share(edits.pasted.bottom, 1),
          .right = share(edits.pasted.right, 2)};
}

void impose_mix(const Mix& mix, Sample& image) {
  const Shape& shape = image.fields[kPixelsField].shape;
  const auto pixels = [&](float share, int axis) {
    return static_cast<std::int32_t>(std::lround(share * static_cast<float>(shape[axis])));
  };
  const Box box{pixels(mix.top, 1), pixels(mix.left, 2), pixels(mix.bottom, 1),
                pixels(mix.right, 2)};
  ImageEdits& edits = *image.elements<ImageEdits>(kEditsField);
  edits.pasted = is_map(shape) ? box : Box();
  edits.own_weight = is_map(shape) ? mix.own_weight : mix.own_share;
}

void share_mix(const std::vector<ReadingPlan>& plans, std::vector<Sample>& parts) {
  const Mix mix = mix_of_image(parts[std::ranges::find_if(plans, chooses_mixes) - plans.begin()]);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (plans[i].source->transform() != nullptr) impose_mix(mix, parts[i]);
    *parts[i].add<Mix>(mix_field()) = mix;
  }
}

}  // namespace

bool is_map(const Shape& sample) {
  const int rank = sample.rank();
  return rank >= 2 && sample[rank - 2] > 1 && sample[rank - 1] > 1;
}

void align_plans(std::span<ReadingPlan* const> plans) {
  SampleOrder order = plans[0]->order;
  Index start = 0;
  const Dataset* grouped = nullptr;
  for (const ReadingPlan* plan : plans) {
    if (!order.shuffle) order.shuffle = plan->order.shuffle;
    if (!order.quota) order.quota = plan->order.quota;
    if (!order.balance) order.balance = plan->order.balance;
    start = std::max(start, plan->cursor.position);
    if (!has_quota(*plan)) continue;
    if (grouped != nullptr) require_same_groups(*grouped, *plan->source);
    grouped = plan->source.get();
  }
  for (ReadingPlan* plan : plans) {
    plan->order = order;
    plan->cursor.position = start;
    plan->augmentation = plans[0]->augmentation;
  }
}

ReadingPlan joined_plan(std::vector<ReadingPlan> plans) {
  if (plans.size() == 1) return std::move(plans[0]);
  // The shared order numbers the samples as the data set with the quota does.
  const auto grouped = std::ranges::find_if(plans, has_quota);
  ReadingPlan joined = grouped != plans.end() ? *grouped : plans[0];
  joined.fields.clear();
  for (const ReadingPlan& plan : plans) {
    joined.fields.insert(joined.fields.end(), plan.fields.begin(), plan.fields.end());
    joined.shapes_vary |= plan.shapes_vary;
  }
  joined.paired = std::move(plans);
  return joined;
}

Index paired_index(const ReadingPlan& joined, const ReadingPlan& plan, Index index) {
  return has_quota(plan) ? index : joined.source->listed_number(index);
}

std::vector<ReadRequest> paired_requests(const ReadingPlan& joined, const ReadRequest& request) {
  std::vector<ReadRequest> requests;
  RandomKey key = request.key;
  for (const ReadingPlan& plan : joined.paired) {
    requests.push_back(
        {.index = paired_index(joined, plan, request.index), .key = key, .is_paired = true});
    key = plan.source->preferred_key(requests.back());
  }
  for (ReadRequest& own : requests) own.key = key;
  return requests;
}

Sample joined_sample(const ReadingPlan& joined, Index index, std::vector<Sample> parts) {
  if (joined.mixes) share_mix(joined.paired, parts);
  Sample sample{.index = index};
  for (Sample& part : parts) {
    std::ranges::move(part.fields, std::back_inserter(sample.fields));
    std::ranges::move(part.arrays, std::back_inserter(sample.arrays));
  }
  return sample;
}

}  // namespace lockstep::inline data
