#include "net/saved_statistics.h"

namespace lockstep::inline net {

void SavedStatistics::save() {
  discard();
  Index bytes = 0;
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.request.role != ParameterRole::Statistic) continue;
    bytes += static_cast<Index>(
        statistics_.emplace_back(parameter.weights(), parameter.request.shape.count())
            .size_bytes());
  }
  if (!copy_ && bytes > 0) copy_ = executor_.allocate_zeros(bytes);
  for (float* saved = elements<float>(copy_); const std::span<float> own : statistics_) {
    executor_.compute().copy(saved, own.data(), static_cast<Index>(own.size_bytes()));
    saved += own.size();
  }
}

void SavedStatistics::restore() {
  for (const float* saved = elements<float>(copy_); const std::span<float> own : statistics_) {
    executor_.compute().copy(own.data(), saved, static_cast<Index>(own.size_bytes()));
    saved += own.size();
  }
  discard();
}

}  // namespace lockstep::inline net
