#include "distributed/signals.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <ctime>
#include <mutex>

#include "core/error.h"
#include "core/text.h"

namespace lockstep::inline distributed {
namespace {

constinit StopFlags raised;
constinit std::atomic<std::time_t> first_interrupt = 0;

constinit std::mutex deferring;
constinit int deferrers = 0;

void request_snapshot(int /*number*/) { raised.take(SIGUSR1); }

void request_stop(int number) {
  constexpr int kGraceAfterInterrupt = 5;
  raised.take(SIGINT);
  raised.stop_grace_seconds = kGraceAfterInterrupt;
  if (number != SIGINT) return;
  // Wrappers such as `timeout` deliver one interrupt twice.
  std::time_t first = 0;
  const std::time_t now = std::time(nullptr);
  if (first_interrupt.compare_exchange_strong(first, now) || now - first < 2) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

void request_both(int number) {
  constexpr int kGraceAfterTermination = 20;  // Slurm kills after 30 seconds.
  raised.take(number);
  int none = 0;
  raised.stop_grace_seconds.compare_exchange_strong(none, kGraceAfterTermination);
}

void handle(int number, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

void handle(int number, SignalEffect effect) {
  if (effect == SignalEffect::None) return handle(number, SIG_IGN);
  handle(number, effect == SignalEffect::Stop ? request_stop : request_snapshot);
}

using Handler = void (*)(int);

Handler handler_of(int number) {
  struct sigaction action {};
  sigaction(number, nullptr, &action);
  return action.sa_handler;
}

Handler deferring_handler(int number) {
  return number == SIGINT ? request_stop : number == SIGUSR1 ? request_snapshot : request_both;
}

constexpr std::array kDeferredSignals{SIGINT, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2};

void stop_deferring() {
  for (const int number : kDeferredSignals) {
    if (handler_of(number) == deferring_handler(number)) handle(number, SIG_DFL);
  }
}

}  // namespace

void StopFlags::take(int number) {
  if (number != SIGINT) snapshot = true;
  if (number == SIGUSR1) return;
  signal = number;
  stop = true;
}

void StopFlags::withdraw_stop() {
  if (stop.exchange(false)) snapshot = false;
  signal = 0;
}

std::optional<int> stop_status(bool is_resumable) {
  const char* const wanted = std::getenv("LOCKSTEP_STOP_STATUS");
  if (wanted == nullptr) return std::nullopt;
  const int status = to_integer(wanted).value_or(-1);
  if (status < 0 || status > 255) fail("LOCKSTEP_STOP_STATUS must be a number from 0 to 255.");
  return is_resumable ? status : 128 + SIGTERM;
}

SignalEffect signal_effect(const std::string& text, const char* flag) {
  if (text == "none") return SignalEffect::None;
  if (text == "snapshot") return SignalEffect::Snapshot;
  if (text != "stop") fail("{} is stop, snapshot or none, not \"{}\".", flag, text);
  return SignalEffect::Stop;
}

StopFlags& signal_flags() { return raised; }

void catch_signals(SignalEffect of_sigint, SignalEffect of_sighup) {
  handle(SIGINT, of_sigint);
  handle(SIGHUP, of_sighup);
  handle(SIGUSR1, request_snapshot);
  handle(SIGUSR2, request_both);
  handle(SIGTERM, request_both);
}

DeferredSignals::DeferredSignals() {
  // Nobody would act on the requests in a forked process.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, stop_deferring);
  const std::lock_guard lock(deferring);
  ++deferrers;
  for (const int number : kDeferredSignals) {
    // The launcher starts its ranks with SIGUSR1 ignored.
    if (handler_of(number) == SIG_DFL || (number == SIGUSR1 && handler_of(number) == SIG_IGN))
      handle(number, deferring_handler(number));
  }
}

DeferredSignals::~DeferredSignals() {
  const std::lock_guard lock(deferring);
  if (--deferrers > 0) return;
  stop_deferring();
  if (raised.stop) std::raise(raised.signal);
}

void DeferredSignals::deliver(int number, std::optional<int> status) {
  if (const std::lock_guard lock(deferring); --deferrers == 0) {
    std::fflush(nullptr);
    if (status) std::_Exit(*status);
    handle(number, SIG_DFL);
    kill(getpid(), number);
  }
  for (;;) pause();
}

}  // namespace lockstep::inline distributed
