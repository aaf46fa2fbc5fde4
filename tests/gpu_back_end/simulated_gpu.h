// A fixture for the tests that work on the simulator through the back end's own streams and memory.
#pragma once

#include <boost/test/unit_test.hpp>
#include <optional>

#include "device/cuda/cuda_streams.h"
#include "device/cuda/memory.h"
#include "lockstep/error.h"
#include "simulator/control.h"
#include "support/expect.h"

namespace lockstep::cuda {

inline simulator::GpuUsage usage_of(int gpu) {
  simulator::GpuUsage usage;
  lockstep_simulator_usage(gpu, &usage);
  return usage;
}

// Sets an environment variable, or for null removes it, for as long as this exists.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    set(value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set(before_ ? before_->c_str() : nullptr); }

 private:
  void set(const char* value) { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> before_;
};

// A test fails if it causes a fault that it does not expect, or leaves something on a GPU.
class Simulator {
 public:
  Simulator() { control = {.keeps_faults = true}; }
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  ~Simulator() {
    for (const std::string& fault : std::exchange(control, {}).faults) BOOST_ERROR(fault);
    BOOST_TEST(objects() == objects_at_start_);
  }

  // The back end's Error for the call that failed is of no interest.
  std::string fault_of(const std::function<void()>& mistake) const {
    try {
      mistake();
    } catch (const Error&) {
    }
    const std::vector<std::string> faults = std::exchange(control.faults, {});
    return faults.empty() ? "" : faults.front();
  }

  void expect_fault(const std::function<void()>& mistake,
                    const std::vector<std::string>& fragments) const {
    test::expect_mentions(fault_of(mistake), fragments);
  }

  simulator::Control& control = *lockstep_simulator_control();

 private:
  static int objects() { return usage_of(0).objects + usage_of(1).objects; }

  int objects_at_start_ = objects();
};

struct SimulatedGpu : Simulator {
  ~SimulatedGpu() { synchronize_noexcept(*stream); }

  template <class T>
  T* uninitialised(Index count) {
    return elements<T>(
        buffers.emplace_back(allocate(gpu, count * Index{sizeof(T)}, Memory::Device)));
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    T* const array = uninitialised<T>(std::ssize(values));
    stream->copy(array, values.data(), std::ssize(values) * Index{sizeof(T)});
    stream->synchronize();
    return array;
  }

  template <class T>
  std::vector<T> download(const T* array, Index count) {
    std::vector<T> values(count);
    stream->copy(values.data(), array, count * Index{sizeof(T)});
    return values;
  }

  void run(Routine& routine) {
    routine.enqueue(*stream, uninitialised<std::byte>(routine.workspace_bytes()));
    stream->synchronize();
  }

  Gpu gpu{1};  // Not the one that CUDA takes by default.
  std::unique_ptr<Stream> stream = make_stream(gpu, Priority::Normal);
  std::vector<Buffer> buffers;
};

}  // namespace lockstep::cuda
