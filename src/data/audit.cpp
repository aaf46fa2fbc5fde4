#include "data/audit.h"

#include <cmath>
#include <map>
#include <mutex>
#include <set>

#include "core/error.h"
#include "core/parallel.h"
#include "kernels/check_indices.h"

namespace lockstep::inline data {

void check_labels(std::span<const float> labels, Index limit, std::optional<int> ignored,
                  std::string_view remedy) {
  for (const float label : labels) {
    const float index = whole_label(label);
    if (index >= 0 && index < static_cast<float>(limit)) continue;
    if (!ignored || index != static_cast<float>(*ignored))
      throw Error(bad_label_text(label, limit, remedy));
  }
}

std::string bad_label_text(float label, Index limit, std::string_view remedy) {
  if (std::isnan(whole_label(label)) && label > -1 && label < static_cast<float>(limit)) {
    return fmt::format(
        "there is a label or an id of {}, which is not a whole number. Check the data, and any "
        "scale, mean or layer that changes them on the way.",
        label);
  }
  return fmt::format("there is a label {}, but labels must be from 0 to {}. {}", label, limit - 1,
                     remedy);
}

std::vector<std::string> find_bad_samples(const ReadingPlan& plan, const Constraints& constraints,
                                          int threads,
                                          const std::function<void(const Sample&)>& observe) {
  const Dataset& source = *plan.source;
  const Part part = plan.part_of(source.size());
  std::mutex mutex;
  std::map<Index, std::string> problems;
  std::set<Fields> accepted{plan.fields};
  parallel_for(part.end - part.first, threads, [&](Index i) {
    const Index index = part.first + i;
    try {
      const Sample sample = read_sample(source, {index, plan.augmentation.with(index), true});
      plan.check_fields(sample);
      {
        const std::lock_guard lock(mutex);
        observe(sample);
      }
      at(location_of(source, index), [&] {
        for (const auto& [top, columns, limit, ignored, remedy] : constraints.labels)
          check_labels(columns.of(top_values(source, sample, top)), limit, ignored, remedy);
        // A net that takes this many shapes takes any.
        constexpr std::size_t kEnoughShapes = 100;
        const std::lock_guard lock(mutex);
        if (accepted.size() >= kEnoughShapes || accepted.contains(sample.fields)) return;
        constraints.check_fields(sample.fields);
        accepted.insert(sample.fields);
      });
    } catch (const Error& error) {
      const std::lock_guard lock(mutex);
      problems[index] = error.what();
    }
  });
  std::vector<std::string> messages;
  for (auto& [index, message] : problems) messages.push_back(std::move(message));
  return messages;
}

}  // namespace lockstep::inline data
