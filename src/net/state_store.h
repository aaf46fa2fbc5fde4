// What a net carries on its device from one pass to the next: the states of recurrent layers, and
// the caches of decoding.
#pragma once

#include <map>

#include "compiler/net_info.h"
#include "runtime/executor.h"

namespace lockstep::inline net {

// A state has one array for each shape that a live program needs, and one of them is current. So
// programs with the same shape work on the same memory, and nothing is copied between them. A pass
// in another shape than the last starts from zeros, since its streams are other ones.
class StateStore {
 public:
  StateStore(const NetInfo& net, Executor& executor) : net_(net), executor_(executor) {}

  // Returns the array for a program that has the state in this shape.
  Buffer array(StateKey key, const Shape& shape);
  // Makes that array the current one, before the program runs.
  void activate(StateKey key, const Shape& shape);

  // Waits for the device. Before the first pass, a state is zeros in the description's shape.
  Tensor read(StateKey key) const;
  void write(StateKey key, const Tensor& values);
  // Has all states start from zeros again.
  void clear();

  // A cache has one size and one address for as long as the store lives. It is never cleared, so
  // on a CPU it takes pages only as far as it is used.
  void* cache(StateKey key, Index bytes);

 private:
  struct Current {
    Shape shape;
    Buffer array;
  };

  const NetInfo& net_;
  Executor& executor_;
  std::map<std::pair<StateKey, Shape>, std::weak_ptr<std::byte>> arrays_;
  std::map<StateKey, Current> current_;
  std::map<StateKey, std::pair<Buffer, Index>> caches_;  // With their bytes.
};

}  // namespace lockstep::inline net
