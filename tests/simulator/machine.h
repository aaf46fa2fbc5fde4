// The simulator's state in one process, and the way from CUDA's C functions into it.
//
// One mutex guards all of it, and the GPUs' work runs under that mutex too. So the simulator has no
// concurrency of its own, however many threads call it.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <typeindex>

#include "core/handle.h"
#include "simulator/control.h"
#include "simulator/fault.h"
#include "simulator/host.h"
#include "simulator/scheduler.h"

namespace lockstep::simulator {

// What a handle stands for. It belongs to the GPU that was current when it was made.
struct Object : AbstractBase {
  int gpu = -1;
};

class Machine {
 public:
  // The visible GPUs. CUDA_VISIBLE_DEVICES is read once, at the first call.
  const std::vector<Uuid>& gpus();
  void forget_gpus();
  void select(int gpu);
  // Unlike in CUDA, a new thread has no current GPU, so that relying on the default is a Fault.
  int current_gpu() const;
  GpuUsage& usage(int gpu) { return usage_[gpu]; }

  template <class Handle>
  Handle add(std::shared_ptr<Object> object) {
    object->gpu = current_gpu();
    ++usage_[object->gpu].objects;
    objects_[++last_handle_] = std::move(object);
    return std::bit_cast<Handle>(last_handle_);
  }

  // Throws Fault unless the handle is that of a live T, of any GPU.
  template <class T>
  std::shared_ptr<T> find(const void* handle) const {
    const auto found = objects_.find(address_of(handle));
    auto object = found != objects_.end() ? std::dynamic_pointer_cast<T>(found->second) : nullptr;
    require(object != nullptr, "{} is not a live {}", handle, T::kNoun);
    return object;
  }

  // The same, and the object's GPU must be current.
  template <class T>
  T& use(const void* handle) const {
    T& object = *find<T>(handle);
    require(object.gpu == current_gpu(), "the {} belongs to GPU {}, but GPU {} is current",
            T::kNoun, object.gpu, current_gpu());
    return object;
  }

  template <class T>
  bool any_of(const auto& predicate) const {
    return std::ranges::any_of(objects_, [&](const auto& entry) {
      const auto* const object = dynamic_cast<const T*>(entry.second.get());
      return object != nullptr && predicate(*object);
    });
  }

  template <class T>
  void destroy(const void* handle) {
    --usage_[use<T>(handle).gpu].objects;
    objects_.erase(address_of(handle));
  }

  // The one T of this process, for what only one part of the simulator keeps.
  template <class T>
  T& state() {
    std::shared_ptr<void>& kept = states_[typeid(T)];
    if (kept == nullptr) kept = std::make_shared<T>();
    return *static_cast<T*>(kept.get());
  }

  // Like Scheduler::submit. The work is sure to run, even if the host never asks about it.
  VectorClock submit(int queue, VectorClock after, std::shared_ptr<const Operation> operation);
  // Whether the point is reached. A thread that only glances at it, and goes on submitting work,
  // always hears no. Otherwise the GPU's speed would decide whether that work is ordered.
  bool query(const VectorClock& point);
  // Other threads go on meanwhile, so `point` is a copy.
  void wait(VectorClock point);
  // Lets other threads and processes go on for a moment.
  void yield();

  // Prints the fault and aborts, unless a test keeps faults.
  void report(std::string_view call, const Fault& fault);

  std::mutex mutex;
  Control control;
  Memory memory;
  Scheduler scheduler{memory};

 private:
  [[noreturn]] void run_neglected_work();

  std::optional<std::vector<Uuid>> gpus_;
  std::map<int, GpuUsage> usage_;
  std::map<Address, std::shared_ptr<Object>> objects_;
  std::map<std::type_index, std::shared_ptr<void>> states_;
  std::map<std::thread::id, VectorClock> asked_since_submitting_;
  Address last_handle_ = 100;  // CUDA has names for the streams 0, 1 and 2.
  std::condition_variable has_work_;
  std::once_flag starts_thread_;
  bool host_is_waiting_ = false;
};

Machine& machine();

[[noreturn]] void end_process(const std::string& message);

// The body of an entry point. `body` takes the machine, and returns a status or nothing. `failure`
// is the status after a fault that a test keeps, or where a test asks for one.
template <class Status>
Status api_call(std::string_view name, Status failure, const auto& body) {
  Machine& state = machine();
  const std::scoped_lock lock(state.mutex);
  if (state.control.failing_call == name) {
    state.control.failing_call.clear();
    return failure;
  }
  try {
    if constexpr (std::is_void_v<decltype(body(state))>) {
      body(state);
      return Status{};
    } else {
      return body(state);
    }
  } catch (const Fault& fault) {
    state.report(name, fault);
    return failure;
  }
}

// A function of one of NVIDIA's own libraries, which the program must have loaded.
void* real_symbol(const std::string& library, const char* name);
bool is_in_nvidia_library(const void* code);

}  // namespace lockstep::simulator
