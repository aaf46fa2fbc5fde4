#include "device/cuda/capture.h"

#include <glog/logging.h>

#include <cstdlib>

#include "device/cuda/cuda_streams.h"
#include "lockstep/error.h"

namespace lockstep::cuda {
namespace {

using CapturedGraph = Handle<cudaGraph_t, cudaGraphDestroy>;

class GraphRoutine final : public Routine {
 public:
  GraphRoutine(const Gpu& gpu, const CapturedGraph& graph, bool has_collectives)
      : gpu_(gpu), has_collectives_(has_collectives) {
    // Without the flag, the gradients' exchange would lose its stream's priority.
    check(cudaGraphInstantiateWithFlags(OutPointer(executable_), graph.get(),
                                        cudaGraphInstantiateFlagUseNodePriority),
          "prepare a graph");
  }

  ~GraphRoutine() override { gpu_.select(); }

  // An event inside the graph would serve both passes that are under way, and so could not tell
  // where the first one is. The watchdog therefore sees the whole graph as one collective.
  void enqueue(Stream& stream, void* /*workspace*/) override {
    static const std::string kName = "the all-reduces of a replayed step";
    if (has_collectives_) gpu_.mark(WaitReason::Device, kName, stream);
    check(cudaGraphLaunch(executable_.get(), select(stream)), "launch a graph");
    if (has_collectives_) gpu_.mark(WaitReason::Ranks, kName, stream);
  }

 private:
  const Gpu& gpu_;
  bool has_collectives_;
  Handle<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

CapturedGraph gather(Stream& stream, const std::function<void()>& enqueue) {
  const auto turn = hold_off_captures();
  // In the global mode, an allocation by a loader or another session would spoil the capture.
  check(cudaStreamBeginCapture(select(stream), cudaStreamCaptureModeThreadLocal),
        "start a capture");
  CapturedGraph graph;
  try {
    enqueue();
  } catch (...) {
    // A query voids the capture. Its end then releases streams that have not rejoined, too.
    cudaStreamQuery(select(stream));
    cudaStreamEndCapture(select(stream), OutPointer(graph));
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(select(stream), OutPointer(graph)), "end a capture");
  return graph;
}

}  // namespace

std::unique_ptr<Routine> capture_graph(const Gpu& gpu, Stream& stream,
                                       const std::function<void()>& enqueue, bool has_collectives) {
  const char* const setting = std::getenv("LOCKSTEP_CUDA_GRAPHS");
  if (setting != nullptr && std::string_view(setting) == "0") return nullptr;
  try {
    return std::make_unique<GraphRoutine>(gpu, gather(stream, enqueue), has_collectives);
  } catch (const NeedsTheHost&) {
    return nullptr;
  } catch (const Error& error) {
    // A fault that has nothing to do with the capture comes again when the work is enqueued.
    // It is no warning, since only rank 0 logs those.
    LOG(ERROR) << "Going on without a CUDA graph, which is slower: " << error.what();
    return nullptr;
  }
}

bool is_capturing(Stream& stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(select(stream), &status), "look at a stream");
  return status != cudaStreamCaptureStatusNone;
}

std::unique_lock<std::mutex> hold_off_captures() {
  static std::mutex turn;
  return std::unique_lock(turn);
}

}  // namespace lockstep::cuda
