#include "predictor/dealer.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <cmath>

namespace lockstep::predictor {

using namespace std::chrono_literals;

Dealer::Dealer(ProcessGroup& world, std::vector<Index> parts, Index inputs, std::string unit)
    : world_(world), parts_(std::move(parts)), inputs_(inputs), unit_(std::move(unit)) {
  if (world.size() > 1 && world.is_root())
    server_.emplace(1).add([this](const std::stop_token& stop) { answer_others(stop); });
}

std::optional<Index> Dealer::take() {
  if (world_.is_root()) return next_part();
  tell(kRequest);
  const std::string answer = world_.receive(0, kRequest, {}).bytes;
  return answer.empty() ? std::nullopt : std::optional<Index>(std::stoll(answer));
}

void Dealer::advance(Index inputs) {
  if (world_.is_root()) return count(inputs);
  untold_ += inputs;
  if (Clock::now() - last_report_ > 1s) tell(kProgress);
}

void Dealer::finish() {
  if (world_.size() == 1) return;
  if (!world_.is_root()) {
    tell(kFinished);
    world_.receive(0, kFinished, {});
    return;
  }
  server_->wait_until([&] { return others_have_finished_.load(); });
  for (int rank = 1; rank < world_.size(); ++rank) world_.send(rank, kFinished, "", {});
}

void Dealer::tell(Tag tag) {
  world_.send(0, tag, std::to_string(std::exchange(untold_, 0)), {});
  last_report_ = Clock::now();
}

void Dealer::answer_others(const std::stop_token& stop) {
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

std::optional<Index> Dealer::next_part() {
  const std::lock_guard lock(mutex_);
  return given_ < parts_.size() ? std::optional(parts_[given_++]) : std::nullopt;
}

// Lines come soon at first, and then every half minute.
void Dealer::count(Index inputs) {
  using Seconds = std::chrono::duration<double>;
  const std::lock_guard lock(mutex_);
  done_ += inputs;
  const Clock::time_point now = Clock::now();
  const Seconds elapsed = now - start_;
  const bool is_due = now - last_report_ >= std::clamp<Seconds>(elapsed / 4, 2s, 30s);
  if (inputs == 0 || !(is_due || done_ == inputs_)) return;
  last_report_ = now;
  const double rate = static_cast<double>(done_) / elapsed.count();
  const Index left = std::llround(static_cast<double>(inputs_ - done_) / rate);
  LOG(INFO) << fmt::format("{} of {} {} ({}%), {:.1f} a second, {}:{:02}:{:02} left", done_,
                           inputs_, unit_, 100 * done_ / inputs_, rate, left / 3600, left / 60 % 60,
                           left % 60);
}

}  // namespace lockstep::predictor
