#include "simulator/streams.h"

#include <utility>

namespace lockstep::simulator {
namespace {

struct StreamTable {
  std::map<int, Stream> default_streams;  // By GPU.
  std::vector<std::shared_ptr<Capture>> open_captures;
};

StreamTable& stream_table() { return machine().state<StreamTable>(); }

void join(const std::shared_ptr<Capture>& capture, Stream& stream) {
  require(!stream.is_default, "the default stream cannot be captured");
  stream.tail_before_capture = std::exchange(stream.tail, {{}, capture}).clock;
  capture->branches.push_back(&stream);
}

}  // namespace

void Stream::enqueue(Operation operation) {
  auto shared = std::make_shared<const Operation>(std::move(operation));
  if (!is_capturing()) {
    // Such work would run once, now, and be missing from the graph.
    if (is_default) require_captures_allow_call();
    tail.clock = machine().submit(queue, tail.clock, std::move(shared));
    return;
  }
  Capture& capture = *tail.capture;
  const auto branch =
      static_cast<int>(std::ranges::find(capture.branches, this) - capture.branches.begin());
  capture.nodes.push_back({branch, tail.clock, std::move(shared)});
  tail.clock.advance(branch, capture.end[branch] + 1);
  capture.end.merge(tail.clock);
}

void Stream::record(Event& event) {
  if (event.is_timed && !is_capturing()) {
    event.ticks = std::make_shared<Index>();
    enqueue({"an event", 0,
             [ticks = event.ticks](MemoryAccess&) { *ticks = machine().scheduler.ticks(); }});
  }
  event.position = tail;
}

void Stream::wait(const Event& event) {
  const auto& [clock, capture] = event.position;
  if (capture != nullptr) {
    require(!capture->branches.empty(), "the event was last recorded in a capture that has ended");
    if (!is_capturing()) join(capture, *this);
  }
  require(capture == tail.capture || (capture == nullptr && clock.size() == 0),
          "a captured stream waits for an event from outside of its capture");
  tail.clock.merge(clock);
}

void Stream::begin_capture(cudaStreamCaptureMode mode) {
  require(!is_capturing(), "the stream is already being captured");
  join(stream_table().open_captures.emplace_back(std::make_shared<Capture>(Capture{mode})), *this);
}

std::shared_ptr<Graph> Stream::end_capture() {
  const auto [reached, capture] = tail;
  require(capture != nullptr && capture->branches.front() == this,
          "the stream did not begin a capture");
  require(capture->thread == std::this_thread::get_id(), "another thread began the capture");
  auto graph = std::make_shared<Graph>();
  graph->nodes = std::exchange(capture->nodes, {});
  graph->branches = static_cast<int>(capture->branches.size());
  for (Stream* branch : std::exchange(capture->branches, {}))
    branch->tail = {branch->tail_before_capture};
  std::erase(stream_table().open_captures, capture);
  if (capture->is_invalid) return nullptr;
  require(reached.covers(capture->end), "a stream that branched off has not rejoined the capture");
  return graph;
}

Stream& use_stream(cudaStream_t handle) {
  if (handle != nullptr && handle != cudaStreamLegacy) return machine().use<Stream>(handle);
  const int gpu = machine().current_gpu();
  Stream& stream = stream_table().default_streams.try_emplace(gpu, gpu).first->second;
  stream.is_default = true;
  return stream;
}

ExecutableGraph::ExecutableGraph(const Graph& graph) : nodes_(graph.nodes) {
  for (int branch = 0; branch < graph.branches; ++branch)
    queues_.push_back(machine().scheduler.open_queue(graph.gpu));
}

ExecutableGraph::~ExecutableGraph() {
  for (const int queue : queues_) machine().scheduler.close_queue(queue);
}

void ExecutableGraph::launch(Stream& stream) {
  require(!stream.is_capturing(), "a graph is launched into a capture");
  VectorClock& end = stream.tail.clock;
  end.merge(last_launch_);  // The launches of one graph never overlap.
  const VectorClock start = end;
  std::vector<std::vector<VectorClock>> after_node(queues_.size());  // By branch.
  for (const Graph::Node& node : nodes_) {
    VectorClock after = start;
    for (int branch = 0; branch < node.after.size(); ++branch) {
      if (node.after[branch] > 0) after.merge(after_node[branch][node.after[branch] - 1]);
    }
    end.merge(after_node[node.branch].emplace_back(
        machine().submit(queues_[node.branch], std::move(after), node.operation)));
  }
  last_launch_ = end;
}

bool ExecutableGraph::uses(const void* communicator) const {
  return std::ranges::any_of(nodes_, [&](const Graph::Node& node) {
    return node.operation->communicator == communicator;
  });
}

void require_captures_allow_call() {
  for (const auto& capture : stream_table().open_captures) {
    require(capture->thread != std::this_thread::get_id(), "this is forbidden during a capture");
    require(capture->mode != cudaStreamCaptureModeGlobal,
            "this is forbidden while another thread captures in the global mode");
  }
}

void require_no_capture_on(int gpu) {
  for (const auto& capture : stream_table().open_captures) {
    require(capture->branches.front()->gpu != gpu,
            "this waits for the whole GPU, which is forbidden during any thread's capture");
  }
}

}  // namespace lockstep::simulator
