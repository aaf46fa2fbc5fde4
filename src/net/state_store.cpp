#include "net/state_store.h"

#include <glog/logging.h>

namespace lockstep::inline net {

Buffer StateStore::array(StateKey key, const Shape& shape) {
  std::erase_if(arrays_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<std::byte>& known = arrays_[{key, shape}];
  Buffer array = known.lock();
  if (!array) known = array = executor_.allocate_zeros(shape.count() * size_of(DataType::Float32));
  return array;
}

void StateStore::activate(StateKey key, const Shape& shape) {
  Current& current = current_[key];
  if (current.array && current.shape == shape) return;
  executor_.compute().synchronize();  // The old array may be freed here.
  current = {shape, array(key, shape)};
  executor_.compute().clear(current.array.get(), shape.count() * size_of(DataType::Float32));
}

void* StateStore::cache(StateKey key, Index bytes) {
  auto& [array, size] = caches_[key];
  if (!array) caches_[key] = {executor_.device().allocate(bytes, Memory::Device), bytes};
  CHECK_EQ(size, bytes);
  return array.get();
}

void StateStore::clear() {
  for (const auto& [key, current] : current_)
    executor_.compute().clear(current.array.get(),
                              current.shape.count() * size_of(DataType::Float32));
}

Tensor StateStore::read(StateKey key) const {
  if (!current_.contains(key)) return Tensor(net_.forward().states.at(key).shape());
  const auto& [shape, array] = current_.at(key);
  return {shape, executor_.download(array.get(), shape.count())};
}

void StateStore::write(StateKey key, const Tensor& values) {
  activate(key, values.shape);
  executor_.upload(current_.at(key).array.get(), values.values);
}

}  // namespace lockstep::inline net
