#include "predictor/work_queue.h"

#include <utility>

namespace lockstep::predictor {

using namespace std::chrono_literals;

WorkQueue::WorkQueue(ProcessGroup& world, std::vector<Index> parts, Index inputs, std::string unit)
    : world_(world),
      parts_(std::move(parts)),
      inputs_(inputs),
      progress_(ProgressLine::Output::Log, [unit = std::move(unit)](const Progress& progress) {
        return counting_progress_text(progress, unit);
      }) {
  progress_.update(0, inputs_);
  if (world.size() > 1 && world.is_root())
    server_.emplace(1).submit([this](const std::stop_token& stop) { serve_other_ranks(stop); });
}

std::optional<Index> WorkQueue::take() {
  if (world_.is_root()) return next_part();
  send_to_root(kRequest);
  const std::string answer = world_.receive(0, kRequest, {}).bytes;
  return answer.empty() ? std::nullopt : std::optional<Index>(std::stoll(answer));
}

void WorkQueue::advance(Index inputs) {
  if (world_.is_root()) return count(inputs);
  unreported_ += inputs;
  if (Clock::now() - last_report_ > 1s) send_to_root(kProgress);
}

void WorkQueue::finish() {
  if (world_.size() == 1) return;
  if (!world_.is_root()) {
    send_to_root(kFinished);
    world_.receive(0, kFinished, {});
    return;
  }
  server_->wait_until([&] { return others_have_finished_.load(); });
  for (int rank = 1; rank < world_.size(); ++rank) world_.send(rank, kFinished, "", {});
}

void WorkQueue::send_to_root(Tag tag) {
  world_.send(0, tag, std::to_string(std::exchange(unreported_, 0)), {});
  last_report_ = Clock::now();
}

void WorkQueue::serve_other_ranks(const std::stop_token& stop) {
  for (int working = world_.size() - 1; working > 0;) {
    const auto [rank, tag, inputs] = world_.receive(ProcessGroup::kAny, ProcessGroup::kAny, stop);
    count(std::stoll(inputs));
    if (tag == kFinished) --working;
    if (tag != kRequest) continue;
    const std::optional<Index> part = next_part();
    world_.send(rank, kRequest, part ? std::to_string(*part) : "", stop);
  }
  others_have_finished_ = true;
}

std::optional<Index> WorkQueue::next_part() {
  const std::lock_guard lock(mutex_);
  return handed_out_ < parts_.size() ? std::optional(parts_[handed_out_++]) : std::nullopt;
}

void WorkQueue::count(Index inputs) {
  const std::lock_guard lock(mutex_);
  progress_.update(done_ += inputs, inputs_);
}

}  // namespace lockstep::predictor
