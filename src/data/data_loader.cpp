#include "data/data_loader.h"

#include <algorithm>

#include "core/progress_tracker.h"

namespace lockstep::inline data {

DataLoader::DataLoader(ReadingPlan plan, const std::vector<BatchBuffers>& buffers, int threads)
    : plan_(std::move(plan)) {
  for (const BatchBuffers& room : buffers) {
    Batch& batch = slots_.emplace_back().batch = {.fields = plan_.batch_fields(), .arrays = room};
    batch.arrays.resize(batch.fields.size());
    // A spare row that no partner takes is unpacked too, where the pixels are labels.
    const Part largest = plan_.part_of(plan_.cursor.batch);
    const Index rows = plan_.rows_for(largest.end - largest.first);
    for (std::size_t i = 0; plan_.mixes && i < room.size(); ++i)
      std::fill_n(room[i], rows * batch.fields[i].bytes(), std::byte{0});
  }
  const std::lock_guard lock(mutex_);  // Or the first worker would move the cursor as it is copied.
  for (int i = 0; i < threads; ++i) {
    const auto is_reading = std::make_shared<std::atomic<bool>>();
    const auto body = [this, own = plan_, is_reading](const std::stop_token& stop) {
      work(stop, own, *is_reading);
    };
    workers_.push_back({is_reading, std::jthread(body)});
  }
}

const DataLoader::Batch* DataLoader::next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const Slot& wanted = slot(taken_);
  const auto is_ready = [&] { return taken_ < opened_ && wanted.done == wanted.jobs.size(); };
  if (!is_ready() && !has_batch_.wait_for(lock, patience, is_ready)) return nullptr;
  if (!wanted.failures.empty()) std::rethrow_exception(wanted.failures.begin()->second);
  return &wanted.batch;
}

const DataLoader::Batch& DataLoader::await_next() {
  constexpr std::chrono::milliseconds kPoll(100);
  const Batch* batch = next(kPoll);
  while (batch == nullptr) {
    const Index read = samples_read_;
    const std::string sample = oldest_reading();
    const BlockingScope wait(WaitReason::Sample, sample);
    while (batch == nullptr && read == samples_read_) batch = next(kPoll);
  }
  return *batch;
}

DataLoader::~DataLoader() {
  constexpr std::chrono::seconds kPatience(3);
  for (Worker& worker : workers_) worker.thread.request_stop();
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  std::unique_lock lock(mutex_);
  has_batch_.wait_until(lock, deadline, [&] { return in_hand_.empty(); });
  for (Worker& worker : workers_) {
    if (worker.is_reading->exchange(false)) worker.thread.detach();
  }
}

void DataLoader::give_back() {
  const std::lock_guard lock(mutex_);
  ++given_back_;
  has_work_.notify_all();
}

std::string DataLoader::oldest_reading() {
  const std::lock_guard lock(mutex_);
  return in_hand_.empty() ? "" : location_of(*plan_.source, plan_.order.sample_at(in_hand_[0]));
}

bool DataLoader::has_unclaimed_job() {
  return opened_ > 0 && slot(opened_ - 1).claimed < slot(opened_ - 1).jobs.size();
}

void DataLoader::open_next_batch() {
  Slot& next = slot(opened_++);
  const Part part = plan_.part_of(plan_.cursor.next_size());
  const Index start = plan_.cursor.position + part.first;
  plan_.cursor.advance();
  next.samples = part.end - part.first;
  next.batch.rows = plan_.rows_for(next.samples);
  next.batch.skipped.clear();
  next.jobs.clear();
  next.claimed = next.done = 0;
  for (Index row = 0; row < next.samples; ++row) next.jobs.push_back({row, start + row});
  for (Index row = 0; plan_.mixes && row < next.samples; ++row) {
    const Index position = (start + row) ^ 1;
    Index partner = position - start;
    if (partner < 0 || partner >= next.samples) {
      partner = std::ssize(next.jobs);
      next.jobs.push_back({partner, position});
    }
    reinterpret_cast<float*>(next.batch.arrays.back())[row] = static_cast<float>(partner);
  }
  if (next.jobs.empty()) has_batch_.notify_all();
}

void DataLoader::work(const std::stop_token& stop, const ReadingPlan& plan,
                      std::atomic<bool>& is_reading) {
  std::unique_lock lock(mutex_);
  const auto can_go_on = [&] {
    return has_unclaimed_job() || opened_ < given_back_ + slots_.size();
  };
  while (has_work_.wait(lock, stop, can_go_on) && !stop.stop_requested()) {
    if (!has_unclaimed_job()) {
      open_next_batch();
      continue;
    }
    Slot& own = slot(opened_ - 1);
    const auto [row, position] = own.jobs[own.claimed++];
    in_hand_.push_back(position);
    is_reading = true;
    lock.unlock();

    Sample sample;
    std::vector<std::string> skipped;
    std::exception_ptr failure;
    try {
      sample = plan.read_at(position, skipped);
    } catch (...) {
      failure = std::current_exception();
    }
    if (!is_reading.exchange(false)) return;
    if (!failure) store(std::move(sample), own, row);

    lock.lock();
    in_hand_.erase(std::ranges::find(in_hand_, position));
    ++samples_read_;
    if (failure) own.failures[row] = failure;
    // A partner in a spare row is counted by the rank that it belongs to.
    if (!skipped.empty() && row < own.samples) own.batch.skipped[row] = std::move(skipped);
    if (++own.done == own.jobs.size() || stop.stop_requested()) has_batch_.notify_all();
  }
}

void DataLoader::store(Sample sample, Slot& slot, Index row) const {
  if (plan_.shapes_vary) {
    slot.kept = std::move(sample);
    slot.batch.fields = slot.kept.fields;
    slot.batch.index = slot.kept.index;
    for (std::size_t i = 0; auto& array : slot.kept.arrays) slot.batch.arrays[i++] = array.data();
    return;
  }
  for (std::size_t i = 0; const auto& array : sample.arrays)
    std::ranges::copy(array, slot.batch.arrays[i++] + row * std::ssize(array));
}

}  // namespace lockstep::inline data
