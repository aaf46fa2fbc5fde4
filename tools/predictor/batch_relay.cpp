#include "predictor/batch_relay.h"

#include <nlohmann/json.hpp>

namespace lockstep::predictor {

void BatchRelay::send(const ModelInput& batch, const std::stop_token& stop) {
  std::vector arrays{batch.array};
  if (batch.packing) arrays.push_back(batch.packing->edits);
  nlohmann::json fields;
  for (const TensorRef& array : arrays)
    fields.push_back({array.shape.extents(), array.type, array.layout});
  announce(fields.dump(), stop);
  for (const TensorRef& array : arrays) {
    // A broadcast only reads the root's bytes.
    auto* const bytes = static_cast<std::byte*>(const_cast<void*>(array.values.get()));
    ranks_.broadcast({bytes, bytes + array.field().bytes()});
  }
}

void BatchRelay::close() { announce("", {}); }

void BatchRelay::announce(const std::string& fields, const std::stop_token& stop) {
  for (int rank = 1; rank < ranks_.size(); ++rank) ranks_.send(rank, 0, fields, stop);
}

std::optional<ModelInput> BatchRelay::receive() {
  const std::string fields = ranks_.receive(0, 0, {}).bytes;
  if (fields.empty()) return std::nullopt;
  std::vector<TensorRef> arrays;
  for (const nlohmann::json& entry : nlohmann::json::parse(fields)) {
    const Field field{Shape(entry[0].get<std::vector<Index>>()), entry[1], entry[2]};
    std::vector<std::byte>& bytes = received_.at(arrays.size());
    bytes.resize(field.bytes());
    ranks_.broadcast(bytes);
    arrays.push_back(TensorRef::viewing(field, bytes.data()));
  }
  ModelInput batch{arrays[0]};
  if (arrays.size() > 1) batch.packing = {arrays[1], normalization_};
  return batch;
}

}  // namespace lockstep::predictor
