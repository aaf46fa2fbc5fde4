// Batches that were read ahead, kept until their passes take them.
#pragma once

#include <deque>
#include <utility>

namespace lockstep::inline net {

template <class Batch>
class Recording {
 public:
  // Drops what an iteration that failed has left, and keeps each batch from here on.
  void mark() {
    batches_.clear();
    is_marked_ = true;
  }
  void rewind() { is_marked_ = false; }

  // After rewind(), the kept batches in their order. Otherwise a new one from `read`.
  Batch take(const auto& read) {
    if (is_marked_) return batches_.emplace_back(read());
    if (batches_.empty()) return read();
    Batch oldest = std::move(batches_.front());
    batches_.pop_front();
    return oldest;
  }

 private:
  std::deque<Batch> batches_;
  bool is_marked_ = false;
};

}  // namespace lockstep::inline net
