// Ordered queues of work on a device, and what can be put into them.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string_view>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::inline device {

// A point in a stream. One that was never recorded counts as reached.
class Event : public AbstractBase {
 public:
  // Blocks the host until the point of the latest record is reached.
  virtual void synchronize() = 0;
  // Whether that point is reached. A device that works only while the host drives it runs up to it.
  virtual bool reached() {
    synchronize();
    return true;
  }
  // Both events must have been made with Timing::On, and be reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

enum class Timing { Off, On };

// Work that the host does on a stream's behalf, such as a call of MPI.
class HostTask : public AbstractBase {
 public:
  virtual void start() = 0;
  // Advances the work, and says whether it is complete.
  virtual bool finished() { return true; }
  // What the watchdog calls a task that waits for other ranks.
  virtual std::string_view name() const { return {}; }
};

class Stream;

// A kernel, library call or collective with its arguments, planned once and enqueued many times.
class Routine : public AbstractBase {
 public:
  virtual Index workspace_bytes() const { return 0; }
  // The workspace is scratch memory that the stream's routines share.
  virtual void enqueue(Stream& stream, void* workspace) = 0;
};

class Stream : public AbstractBase {
 public:
  // Either side may be device or host memory, and must stay valid until the copy has run.
  virtual void copy(void* destination, const void* source, Index bytes) = 0;
  virtual void clear(void* destination, Index bytes) = 0;
  virtual void submit(HostTask& task) = 0;
  virtual void record(Event& event) = 0;
  // Holds later work back until the point of the event's latest record.
  virtual void wait(Event& event) = 0;
  // Blocks the host until the stream is empty.
  virtual void synchronize() = 0;

  // Gathers what `enqueue` puts into this stream, and into others that branch off and rejoin it,
  // into one routine without a workspace. None of it runs now. Null if the device cannot do that,
  // or the work needs the host.
  virtual std::unique_ptr<Routine> capture(const std::function<void()>& /*enqueue*/,
                                           bool /*has_collectives*/) {
    return nullptr;
  }
};

// For destructors: waits for a stream's work, so that the memory it uses can be freed.
inline void synchronize_noexcept(Stream& stream) noexcept {
  try {
    stream.synchronize();
  } catch (const std::exception&) {
    // A broken device has raised its error before, or will again.
  }
}

// A routine that the host runs.
class HostRoutine : public Routine, public HostTask {
 public:
  void enqueue(Stream& stream, void* workspace) final {
    workspace_ = workspace;
    stream.submit(*this);
  }

 protected:
  void* workspace() const { return workspace_; }

 private:
  void* workspace_ = nullptr;
};

}  // namespace lockstep::inline device
