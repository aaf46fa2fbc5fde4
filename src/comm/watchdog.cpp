#include "comm/watchdog.h"

#include <chrono>
#include <condition_variable>

#include "comm/communicator.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollInterval = 100ms;
// Most mistakes fail on every rank, and then rank 0's own words, which name no rank, are better.
constexpr auto kHeadStart = 300ms;
// After this long, rank 0 is taken to be dead.
constexpr auto kPatience = 10s;

}  // namespace

Watchdog::Watchdog(MPI_Comm parent, Handler handler)
    : channel_(parent), handler_(std::move(handler)) {
  if (channel_.rank() == 0 && channel_.size() > 1) {
    listener_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  }
}

void Watchdog::report(const std::string& message) {
  if (channel_.rank() == 0) return handle(message);
  const std::string text = fmt::format("rank {} ({}): {}", channel_.rank(), host_name(), message);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(text.data(), mpi_count(std::ssize(text)), MPI_CHAR, 0, 0, channel_, &request);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (int sent = 0; std::chrono::steady_clock::now() < deadline;) {
    MPI_Test(&request, &sent, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(1ms);
  }
  handle(text);
}

void Watchdog::listen(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  MPI_Status status;
  for (int arrived = 0; arrived == 0; MPI_Iprobe(MPI_ANY_SOURCE, 0, channel_, &arrived, &status)) {
    if (alarm.wait_for(lock, stop, kPollInterval, [&] { return stop.stop_requested(); })) return;
  }
  int length = 0;
  MPI_Get_count(&status, MPI_CHAR, &length);
  std::string message(length, '\0');
  MPI_Recv(message.data(), length, MPI_CHAR, status.MPI_SOURCE, 0, channel_, MPI_STATUS_IGNORE);
  std::this_thread::sleep_for(kHeadStart);
  handle(message);
}

void Watchdog::handle(const std::string& message) { std::call_once(handled_, handler_, message); }

}  // namespace lockstep
