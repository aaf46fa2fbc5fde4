// A fixed set of objects, each of which one thread at a time may use.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace lockstep::predictor {

template <class T>
class ObjectPool {
 public:
  // Returns its object to the pool when it ends.
  using Lease = std::unique_ptr<T, std::function<void(T*)>>;

  // All objects are added before the first is acquired.
  template <class... Arguments>
  T& add(Arguments&&... arguments) {
    return *free_.emplace_back(&objects_.emplace_back(std::forward<Arguments>(arguments)...));
  }

  int size() const { return static_cast<int>(objects_.size()); }

  // Waits until an object is free.
  Lease acquire() {
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [this] { return !free_.empty(); });
    Lease lease(free_.back(), [this](T* object) {
      const std::lock_guard again(mutex_);
      free_.push_back(object);
      freed_.notify_one();
    });
    free_.pop_back();
    return lease;
  }

 private:
  std::deque<T> objects_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<T*> free_;
};

}  // namespace lockstep::predictor
