#include "data/prefetcher.h"

namespace lockstep {

Prefetcher::Prefetcher(Source& source, const ReadingPlan& plan, std::vector<Slot> slots)
    : source_(source),
      plan_(plan),
      slots_(std::move(slots)),
      samples_(slots_.size()),
      worker_([this](const std::stop_token& stop) { work(stop); }) {}

Index Prefetcher::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return taken_ < filled_ || failure_; });
  if (taken_ == filled_) std::rethrow_exception(failure_);
  return samples_[taken_++ % slots_.size()];
}

void Prefetcher::give_back() {
  const std::lock_guard lock(mutex_);
  ++given_back_;
  changed_.notify_all();
}

void Prefetcher::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_room = [&] { return filled_ < given_back_ + slots_.size(); };
  while (!failure_ && changed_.wait(lock, stop, has_room) && !stop.stop_requested()) {
    const std::size_t slot = filled_ % slots_.size();
    lock.unlock();
    try {
      samples_[slot] = fill(slots_[slot], stop);
      lock.lock();
      ++filled_;
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    changed_.notify_all();
  }
}

Index Prefetcher::fill(Slot tops, const std::stop_token& stop) {
  const std::vector<Shape> shapes = source_.shapes();
  const Part part = plan_.part_of(plan_.cursor.next_size());
  for (Index i = part.first; i < part.end && !stop.stop_requested(); ++i) {
    const Index position = plan_.cursor.position + i;
    source_.read(plan_.order.sample_at(position), plan_.augmentation.with(position), tops);
    for (std::size_t top = 0; top < tops.size(); ++top) tops[top] += shapes[top].count();
  }
  plan_.cursor.advance();
  return part.end - part.first;
}

}  // namespace lockstep
