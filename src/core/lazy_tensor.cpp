#include "core/lazy_tensor.h"

#include <cmath>

#include "lockstep/error.h"

namespace lockstep::inline core {

Tensor StoredTensor::read_whole() const {
  Tensor tensor(shape);
  source(0, tensor.values);
  return tensor;
}

LazyTensor in_pieces(const StoredTensor& tensor) {
  return {tensor.shape, [tensor](const ValueSink& sink) {
            for_each_piece(tensor.shape.count(), 1, [&](Index first, Index count) {
              std::vector<float> piece(count);
              tensor.source(first, piece);
              sink(first, piece);
            });
          }};
}

LazyTensor checked_for_finite(LazyTensor tensor, std::string message) {
  tensor.read = [read = std::move(tensor.read),
                 message = std::move(message)](const ValueSink& sink) {
    read([&](Index first, std::span<const float> values) {
      if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); }))
        throw Error(message);
      sink(first, values);
    });
  };
  return tensor;
}

}  // namespace lockstep::inline core
