#include "graph/tensor_slice.h"

namespace lockstep::inline graph {

ValueSource TensorSlice::of(const Shape& whole, ValueSource source) const {
  const Index period = whole.count(axis) / sections;
  return [source = std::move(source), period, skipped = period / units * first,
          run = period / units * count](Index start, std::span<float> values) {
    while (!values.empty()) {
      const Index length = std::min(run - start % run, std::ssize(values));
      source(start / run * period + skipped + start % run, values.first(length));
      values = values.subspan(length);
      start += length;
    }
  };
}

}  // namespace lockstep::inline graph
