// A net on one rank's device: its weights, its state, and the programs that it is compiled to.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include "distributed/context.h"
#include "net/compiled_net.h"
#include "net/parameter_store.h"
#include "net/state_store.h"

namespace lockstep::inline net {

// What a program needs besides the pixels, to unpack images that a Transform has packed.
struct ImagePacking {
  TensorRef edits;                          // The bytes of an ImageEdits for each image.
  const PixelNormalization* normalization;  // It must outlive the net.
};

// What the caller gives a pass, by top: the tops of Input layers, and what the key lists as given.
struct PassInputs {
  std::map<int, TensorRef> tops;
  std::map<int, TensorRef> gradients;    // For the key's fed_gradients.
  std::map<int, ImagePacking> packings;  // For the tops that are packed images.
  // Whether the arrays stay as they are until the pass's metrics have been read. If not, enqueue()
  // waits until the device has copied them.
  bool outlive_pass = false;
};

struct PassResult {
  // Waits for the device.
  std::vector<Output> outputs() const { return program->outputs(metrics); }

  std::shared_ptr<const CompiledNet> program;  // It holds the tops and gradients that were kept.
  StepMetrics metrics;
};

// Waits for the metrics of a pass that was enqueued. Throws Error, on all ranks, if one of them has
// met a bad label. It must not outlive its net.
using PendingMetrics = std::function<StepMetrics()>;

struct NetSetup {
  NetOptions net;
  CompileOptions compile;
  WeightAccess access = WeightAccess::Training;
  PackedWeights* packed = nullptr;  // Where read-only weights keep their packed copies.
  std::size_t cached_programs = 8;
  // The bound ranks of `net.tensor`, if there are several. They then run the programs' collectives,
  // and the context's world must be one rank.
  ProcessGroup* tensor_group = nullptr;
};

// A new net is only planned: it can tell its sizes and plan programs, but has no memory. Once it is
// allocated, it compiles a program for each ProgramKey, and runs them. It takes no samples by
// itself, and knows nothing of who calls it: NetRunner brings it batches, for a Solver, a Session
// or pycaffe. A net serves one thread at a time. All ranks make, allocate and run it together.
class Net {
 public:
  // `description` has been through select_layers. A test net names its `training` net, whose
  // streams and scratch memory it then uses, and whose weights it shares for layers of the same
  // names.
  Net(NetDescription description, const Context& context, const NetSetup& setup = {},
      const Net* training = nullptr);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  ~Net() { executor_->synchronize_noexcept(); }

  const NetInfo& info() const { return info_; }
  const NetDescription& description() const { return info_.description; }
  const ParameterStore& parameters() const { return parameters_; }
  ParameterStore& parameters() { return parameters_; }
  StateStore& states() { return states_; }
  bool is_read_only() const { return setup_.access == WeightAccess::ReadOnly; }
  Executor& executor() const { return *executor_; }
  ProcessGroup& world() const { return world_; }
  // Where a pass leaves its StepMetrics, on the device.
  float* metrics() const { return parameters_.gradients() + parameters_.trainable_floats(); }

  // Takes the weights of `owner`'s layers of the same names, as ParameterStore::share_weights does.
  void share_weights(const ParameterStore& owner);
  // Throws Error if the host or the device has no room for the weights.
  void allocate();
  // Allocates, and gives the weights that it does not share their fillers' or their inline values.
  void initialize();
  // Says what Mode::Update does. Call it before planning or compiling that.
  void set_updater(const Updater& updater) { updater_ = &updater; }
  // From now on, samples are shuffled and random numbers are drawn as in a net made with this key.
  void reseed(RandomKey key);

  // Takes no memory, and gives nothing to run.
  CompiledGraph plan(const ProgramKey& key) const;
  // Asks the device's libraries, which takes about as long as compiling.
  std::array<Index, kStreamCount> workspace_bytes(const CompiledGraph& plan) const;
  // The most recently used programs are cached.
  std::shared_ptr<CompiledNet> compile(const ProgramKey& key);

  // Runs a pass, and waits for it. Throws Error if it has met a bad label.
  PassResult run(const CompiledNet& program, const PassInputs& inputs = {},
                 const MicroStep& step = {});
  // The first half of run(), for callers that go on while the device works. Only an iteration's
  // last pass has metrics, so the result is empty for the others.
  PendingMetrics enqueue(const CompiledNet& program, const PassInputs& inputs,
                         const MicroStep& step);

  // Called before the labels of a data set change, so that its readers can stop.
  std::function<void()> before_relabeling;

 private:
  // The metrics of one pass and its fault's detail, on their way to the host.
  struct Transfer {
    Buffer pinned;
    std::unique_ptr<Event> arrived;
  };

  using Cache = std::list<std::shared_ptr<CompiledNet>>;  // The most recently used comes first.

  Bindings bindings() const;
  Target target() const;
  void evict(Cache& cache);
  void copy_in(const CompiledNet& program, const PassInputs& inputs);
  std::shared_ptr<Transfer> make_transfer() const;
  // These take the position of an iteration's last batch, and the number of its passes.
  PendingMetrics fetch_metrics(Index position, int passes);
  std::string fault_text(const ForwardGraph& graph, std::span<const float> detail, Index position,
                         int passes) const;
  std::vector<float> take_fault(float* detail);

  NetSetup setup_;
  ProcessGroup& world_;
  std::shared_ptr<Executor> executor_;
  NetInfo info_;
  ParameterStore parameters_{info_, *executor_, setup_.access};
  StateStore states_{info_, *executor_};
  Buffer loss_counts_ = placeholder(info_.divisors.floats() * size_of(DataType::Float32));
  const Updater* updater_ = nullptr;
  std::vector<std::shared_ptr<Transfer>> transfers_;
  Cache programs_;
  Cache counting_programs_;  // Apart, or their many small programs would evict the costly ones.
};

// The precision that a net runs in. The CPU has no TF32, and takes FP32 for it.
Precision precision_for(std::optional<Precision> wanted, const NetDescription& net,
                        const Device& device);

}  // namespace lockstep::inline net
