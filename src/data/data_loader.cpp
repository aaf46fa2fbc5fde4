#include "data/data_loader.h"

#include <algorithm>

#include "core/progress_tracker.h"
#include "data/paired_reading.h"

namespace lockstep::inline data {

DataLoader::DataLoader(ReadingPlan plan, const std::vector<BatchBuffers>& buffers, int threads)
    : plan_(std::move(plan)), pool_(threads) {
  for (const BatchBuffers& memory : buffers) {
    Batch& batch = slots_.emplace_back().batch = {.fields = plan_.batch_fields(), .arrays = memory};
    batch.arrays.resize(batch.fields.size());
    // A spare row that no partner takes is unpacked too, where the pixels are labels.
    for (std::size_t i = 0; plan_.mixes && i < memory.size(); ++i)
      std::fill_n(memory[i], plan_.most_rows() * batch.fields[i].bytes(), std::byte{0});
  }
  const std::lock_guard lock(
      mutex_);  // Keeps the first worker from moving the cursor while the plan is copied.
  for (int i = 0; i < threads; ++i) {
    pool_.submit([this, own = plan_, lifetime = lifetime_](const std::stop_token& stop) {
      work(stop, own, *lifetime);
    });
  }
}

DataLoader::~DataLoader() {
  constexpr std::chrono::seconds kGrace(3);
  pool_.stop_within(kGrace);
  const std::lock_guard last_worker_has_left(*lifetime_);
}

const DataLoader::Batch* DataLoader::next(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  const Slot& wanted = slot(taken_);
  const auto is_ready = [&] { return taken_ < opened_ && wanted.done == wanted.jobs.size(); };
  if (!is_ready() && !has_batch_.wait_for(lock, timeout, is_ready)) return nullptr;
  if (!wanted.failures.empty()) std::rethrow_exception(wanted.failures.begin()->second);
  return &wanted.batch;
}

const DataLoader::Batch& DataLoader::await_next() {
  constexpr std::chrono::milliseconds kPoll(100);
  const Batch* batch = next(kPoll);
  while (batch == nullptr) {
    const Index read = samples_read_;
    const std::string sample = oldest_read_location();
    const BlockingScope wait(WaitReason::Sample, sample);
    while (batch == nullptr && read == samples_read_) batch = next(kPoll);
  }
  return *batch;
}

void DataLoader::give_back() {
  const std::lock_guard lock(mutex_);
  ++given_back_;
  has_work_.notify_all();
}

std::string DataLoader::oldest_read_location() {
  const std::lock_guard lock(mutex_);
  return positions_in_flight_.empty()
             ? ""
             : location_of(*plan_.source, plan_.order.sample_at(positions_in_flight_[0]));
}

bool DataLoader::has_unclaimed_job() {
  return opened_ > 0 && slot(opened_ - 1).claimed < slot(opened_ - 1).jobs.size();
}

void DataLoader::open_next_batch() {
  Slot& next = slot(opened_++);
  next.batch.skipped.clear();
  next.jobs.clear();
  next.claimed = next.done = 0;
  plan_.packs() ? plan_packed_row(next) : plan_rows(next);
  plan_.cursor.advance();
}

void DataLoader::plan_packed_row(Slot& next) {
  const BatchCursor& cursor = plan_.cursor;
  next.samples = next.batch.rows = 1;
  next.batch.fields = token_fields(cursor.next_pass().size);
  next.batch.indices.clear();
  for (const Index place : cursor.next_pass().examples[plan_.rank])
    next.batch.indices.push_back(plan_.order.sample_at(cursor.position + place));
  next.jobs.push_back({0, cursor.position, cursor.next_pass()});
}

void DataLoader::plan_rows(Slot& next) {
  const Part part = plan_.part_of(plan_.cursor.next_size());
  const Index start = plan_.cursor.position + part.first;
  next.samples = part.end - part.first;
  next.batch.rows = plan_.rows_for(next.samples);
  for (Index row = 0; row < next.samples; ++row) next.jobs.push_back({row, start + row});
  for (Index row = 0; plan_.mixes && row < next.samples; ++row) {
    const Index position = partner_position(start + row);
    Index partner = position - start;
    if (partner < 0 || partner >= next.samples) {
      partner = std::ssize(next.jobs);
      next.jobs.push_back({partner, position});
    }
    reinterpret_cast<float*>(next.batch.arrays.back())[row] = static_cast<float>(partner);
  }
  next.batch.indices.resize(next.jobs.size());
  if (next.jobs.empty()) has_batch_.notify_all();
}

void DataLoader::work(const std::stop_token& stop, const ReadingPlan& plan,
                      std::shared_mutex& lifetime) noexcept {
  std::shared_lock alive(lifetime);
  if (stop.stop_requested()) return;
  std::unique_lock lock(mutex_);
  const auto has_work = [&] {
    return has_unclaimed_job() || opened_ < given_back_ + slots_.size();
  };
  while (has_work_.wait(lock, stop, has_work) && !stop.stop_requested()) {
    if (!has_unclaimed_job()) {
      open_next_batch();
      continue;
    }
    Slot& own = slot(opened_ - 1);
    const auto [row, position, pass] = own.jobs[own.claimed++];
    positions_in_flight_.push_back(position);
    lock.unlock();
    alive.unlock();

    Sample sample;
    std::vector<std::string> skipped;
    std::exception_ptr failure;
    try {
      sample = plan.packs() ? plan.read_packed(position, pass) : plan.read_at(position, skipped);
    } catch (...) {
      failure = std::current_exception();
    }
    alive.lock();
    if (stop.stop_requested()) return;
    if (!failure) store(std::move(sample), own, row);

    lock.lock();
    positions_in_flight_.erase(std::ranges::find(positions_in_flight_, position));
    ++samples_read_;
    if (failure) own.failures[row] = failure;
    // A partner in a spare row is counted by the rank that it belongs to.
    if (!skipped.empty() && row < own.samples) own.batch.skipped[row] = std::move(skipped);
    if (++own.done == own.jobs.size()) has_batch_.notify_all();
  }
}

void DataLoader::store(Sample sample, Slot& slot, Index row) const {
  if (!plan_.packs()) slot.batch.indices[row] = sample.index;
  if (plan_.shapes_vary) {
    slot.kept = std::move(sample);
    slot.batch.fields = slot.kept.fields;
    for (std::size_t i = 0; auto& array : slot.kept.arrays) slot.batch.arrays[i++] = array.data();
    return;
  }
  for (std::size_t i = 0; const auto& array : sample.arrays)
    std::ranges::copy(array, slot.batch.arrays[i++] + row * std::ssize(array));
}

}  // namespace lockstep::inline data
