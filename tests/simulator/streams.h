// CUDA's streams, events and graphs, on top of the scheduler's queues.
#pragma once

#include <cuda_runtime_api.h>

#include <thread>

#include "simulator/machine.h"

namespace lockstep::simulator {

struct Stream;

// Work that was captured. Each stream that took part is a branch, and the clocks count in branches.
struct Graph : Object {
  static constexpr const char* kNoun = "graph";

  struct Node {
    int branch;
    VectorClock after;
    std::shared_ptr<const Operation> operation;
  };

  std::vector<Node> nodes;  // In the order in which they were captured.
  int branches = 0;
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Stream*> branches;  // The first began it. None, once it has ended.
  std::vector<Graph::Node> nodes;
  VectorClock end;  // Of all nodes.
  bool is_invalid = false;
};

// A point in the scheduler's queues or, if it has a capture, in the branches of that.
struct Position {
  VectorClock clock;
  std::shared_ptr<Capture> capture;
};

struct Event : Object {
  static constexpr const char* kNoun = "event";

  Position position;
  bool is_timed = false;
  std::shared_ptr<Index> ticks;  // When its last record was reached. Null before the first.
};

struct Stream : Object {
  static constexpr const char* kNoun = "stream";

  explicit Stream(int own_gpu) : queue(machine().scheduler.open_queue(own_gpu)) { gpu = own_gpu; }
  ~Stream() override { machine().scheduler.close_queue(queue); }

  bool is_capturing() const { return tail.capture != nullptr; }
  void enqueue(Operation operation);
  void record(Event& event);
  void wait(const Event& event);

  void begin_capture(cudaStreamCaptureMode mode);
  // Null if the capture was invalidated.
  std::shared_ptr<Graph> end_capture();

  int queue;
  bool is_default = false;
  Position tail;
  VectorClock tail_before_capture;
};

// Throws Fault unless the stream's GPU is current. Null and cudaStreamLegacy are the default
// stream.
Stream& use_stream(cudaStream_t handle);

class ExecutableGraph : public Object {
 public:
  static constexpr const char* kNoun = "executable graph";

  explicit ExecutableGraph(const Graph& graph);
  ~ExecutableGraph() override;

  void launch(Stream& stream);
  bool uses(const void* communicator) const;

 private:
  std::vector<Graph::Node> nodes_;
  std::vector<int> queues_;  // By branch.
  VectorClock last_launch_;
};

// For calls that CUDA forbids during a capture of this thread, or a global one of any thread.
void require_captures_allow_call();
// For calls that wait for the whole GPU, which no capture on it survives.
void require_no_capture_on(int gpu);

}  // namespace lockstep::simulator
