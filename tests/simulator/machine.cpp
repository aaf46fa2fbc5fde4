#include "simulator/machine.h"

#include <cuda.h>
#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

namespace lockstep::simulator {
namespace {

using namespace std::chrono_literals;

thread_local int gpu_of_thread = -1;

}  // namespace

void end_process(const std::string& message) {
  std::fprintf(stderr, "simulated GPU: %s.\n", message.c_str());
  std::signal(SIGABRT, SIG_DFL);  // A test framework would go on, with the machine still locked.
  std::abort();
}

const std::vector<Uuid>& Machine::gpus() {
  if (!gpus_) gpus_ = visible_gpus();
  return *gpus_;
}

void Machine::forget_gpus() {
  gpus_.reset();
  for (auto& [gpu, usage] : usage_) usage.has_context = false;
}

void Machine::select(int gpu) {
  gpu_of_thread = gpu;
  usage_[gpu].has_context = true;
}

int Machine::current_gpu() const {
  require(gpu_of_thread >= 0, "this thread has selected no GPU");
  return gpu_of_thread;
}

VectorClock Machine::submit(int queue, VectorClock after,
                            std::shared_ptr<const Operation> operation) {
  std::call_once(starts_thread_,
                 [this] { std::thread([this] { run_neglected_work(); }).detach(); });
  asked_since_submitting_.erase(std::this_thread::get_id());
  if (scheduler.is_idle()) has_work_.notify_one();
  return scheduler.submit(queue, std::move(after), std::move(operation));
}

bool Machine::query(const VectorClock& point) {
  if (scheduler.has_observed(point)) return true;
  VectorClock& asked = asked_since_submitting_[std::this_thread::get_id()];
  if (asked.covers(point) && scheduler.observe(point)) return true;
  asked.merge(point);
  host_is_waiting_ = true;
  if (!scheduler.work_towards(point)) yield();
  return false;
}

void Machine::wait(VectorClock point) {  // NOLINT(performance-unnecessary-value-param)
  while (!query(point)) continue;
}

void Machine::yield() {
  mutex.unlock();
  std::this_thread::sleep_for(20us);
  mutex.lock();
}

// Other ranks may need this one's part of a collective while its host is busy elsewhere.
void Machine::run_neglected_work() {
  sigset_t all_signals;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_BLOCK, &all_signals, nullptr);
  for (std::unique_lock lock(mutex);;) {
    has_work_.wait(lock, [this] { return !scheduler.is_idle(); });
    host_is_waiting_ = false;
    has_work_.wait_for(lock, 3ms, [] { return false; });
    try {
      if (!host_is_waiting_) scheduler.work_towards(scheduler.end_of(-1));
    } catch (const Fault& fault) {
      report("the GPU's work", fault);
    }
  }
}

void Machine::report(std::string_view call, const Fault& fault) {
  const std::string message = fmt::format("in {}: {}", call, fault.what());
  if (!control.keeps_faults) end_process(message);
  control.faults.push_back(message);
}

Machine& machine() {
  // It is never destroyed, since its thread and the program's destructors outlive main.
  static Machine* const kMachine = new Machine;
  return *kMachine;
}

void* real_symbol(const std::string& library, const char* name) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  void* const symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (symbol == nullptr)
    end_process(fmt::format("the program has loaded no {} with {}", library, name));
  return symbol;
}

bool is_in_nvidia_library(const void* code) {
  Dl_info file{};
  if (dladdr(code, &file) == 0) return false;
  const std::string library = std::filesystem::path(file.dli_fname).filename();
  return std::ranges::any_of(
      std::array{"libcudnn", "libcublas", "libcudart", "libnccl", "libnvrtc"},
      [&](const char* start) { return library.starts_with(start); });
}

}  // namespace lockstep::simulator

using namespace lockstep::simulator;

Control* lockstep_simulator_control() { return &machine().control; }

void lockstep_simulator_reset() {
  const std::scoped_lock lock(machine().mutex);
  machine().forget_gpus();
}

void lockstep_simulator_usage(int gpu, GpuUsage* usage) {
  const std::scoped_lock lock(machine().mutex);
  *usage = machine().usage(gpu);
  usage->objects += machine().memory.allocation_count(gpu);
}

// The build makes each function of NVIDIA's that is not simulated call this. Their real libraries
// try the driver as they start and plan, and get the status that the toolkit's stub gives.
extern "C" int unknown_call(const char* name, const void* caller) {
  const bool is_of_the_driver = name[0] == 'c' && std::isupper(name[2]) != 0;
  if (is_of_the_driver && is_in_nvidia_library(caller)) return CUDA_ERROR_STUB_LIBRARY;
  end_process(fmt::format("{} is not simulated. Add it to tests/simulator", name));
}
