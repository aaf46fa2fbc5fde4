// A net on one rank: its parameters, its sources, and the programs that it is compiled to.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "distributed/process_group.h"
#include "net/net_data.h"
#include "net/provenance.h"
#include "net/top_map.h"

namespace lockstep::inline net {

class HostLayer;
class Workbench;

class Net {
 public:
  // `description` has been through select_layers. A test net uses the weights of `training`'s
  // layers of the same names.
  Net(NetDescription description, const NetSettings& settings, Executor& executor,
      ProcessGroup& world, const Net* training = nullptr);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  ~Net();

  const NetDescription& description() const { return parts_.description; }
  const ParameterStore& parameters() const { return parts_.parameters; }
  ParameterStore& parameters() { return parts_.parameters; }
  // For the shapes that the description gives, before any pass.
  const NetGraph& outline() const { return outline_; }
  TopMap top_map() const;
  // How many batches the sources keep in the host's memory, for the losses' divisors.
  int batches_kept() const { return parts_.divisors.empty() ? 0 : parts_.settings.iter_size; }
  const Executor& executor() const { return executor_; }
  ProcessGroup& world() const { return world_; }

  // What Work::Update does. Set it before compiling that.
  void set_updater(const Updater& updater) { updater_ = &updater; }

  // The most recently used programs are cached.
  std::shared_ptr<CompiledNet> compile(const Request& request);
  // The same for the next batch, which may be short or have images of another size.
  std::shared_ptr<CompiledNet> compile_next(Request request);

  // Takes no memory, and gives no program to run.
  CompiledNet plan(Request request);

  // Enqueues a pass over the next batch. All ranks call this together.
  void run(const CompiledNet& program, MicroStep pass = {});

  // These two are in net_iteration.cpp, and all ranks call them together.
  //
  // Precedes the iter_size passes of an iteration, and returns the request for each of them. Where
  // a loss's divisor needs that, it reads all their batches and counts them.
  Request begin_iteration(Request request);
  // Enqueues all passes of an iteration, for its report alone.
  void forward_iteration();

  // From its first use on, or if the net has host layers, it sees to the inputs of all passes.
  Workbench& workbench();
  // Whether shapes may change from pass to pass and rank to rank, so that each needs compile_next.
  bool varies() const;
  // Null for any other kind of layer.
  HostLayer* host_layer(int layer) const;
  // From now on, uses the weights of `lender`'s layers of the same names, which must outlive it.
  void borrow_weights(const Net& lender);

  NetData& data() { return data_; }
  // Gives a MemoryData layer the samples of all ranks, and starts at their first. Only those that a
  // resumed snapshot had too go on at its place.
  void set_arrays(const std::string& layer, Tensor data, Tensor labels);
  Index report_floats() const { return parameters().report_floats(); }
  // Waits for the last pass.
  std::vector<float> read_report();
  // Throws Error, on all ranks, if the report says that one of them met a bad label.
  void raise_faults(std::span<const float> report);

  // Gives all ranks rank 0's weights and running statistics.
  void broadcast_weights();
  // The same for any array of the device.
  void broadcast(float* array, Index count);

  // In samples of all ranks.
  const BatchCursor& cursor() const { return cursor_; }
  void seek(Index position);
  // From now on, samples are shuffled and random numbers are drawn as in a net made with this key.
  void reseed(RandomKey key);

  // These three are in carried_state.cpp. The first may wait for the device.
  proto::CarriedState carried_state();
  // Returns to an earlier carried_state() of this rank.
  void rewind(const proto::CarriedState& state);
  // Goes on from those of a job with any number of ranks. All ranks call this together.
  void resume(const std::vector<proto::CarriedState>& by_rank);

  // If set, it runs each step in which a pass takes samples, which may fail on one rank alone.
  // Those come before the pass changes anything, and check the labels that they bring.
  std::function<void(const std::function<void()>& step)> input_guard;

  // Of the first source, if there is one.
  std::optional<Index> epoch_size() const;
  // By layer.
  const std::map<int, OpenSource>& sources() const { return parts_.sources; }

 private:
  friend class Workbench;

  Request for_next_batch(Request request);
  // Returns the batch's position.
  Index take_batch(const CompiledNet& program);
  void take_input(const std::function<void()>& step) const;
  // Under an input guard, throws Error if a layer would refuse one of these values of a top.
  void check_labels(int layer, int top, std::span<const float> values) const;
  void await_batch();
  void run_passes(const Request& request);
  void count_divisors();
  void set_first_weights();
  void check_ranks_agree();

  Executor& executor_;
  ProcessGroup& world_;
  NetParts parts_;
  NetGraph outline_;
  BatchCursor cursor_;
  const Updater* updater_ = nullptr;
  std::list<std::shared_ptr<CompiledNet>> programs_;
  // Apart, or an iteration's many small ones would evict those that are costly to compile.
  std::list<std::shared_ptr<CompiledNet>> counting_programs_;
  NetData data_;
  std::multimap<TopId, LabelSite> label_readers_;  // Of the tops that get to them unchanged.
  // By MemoryData layer: the checksum of its arrays and, until the first pass, of a snapshot's.
  std::map<std::string, std::uint32_t> arrays_checksums_;
  std::map<std::string, std::uint32_t> resumed_arrays_checksums_;
  std::unique_ptr<Workbench> workbench_;
};

}  // namespace lockstep::inline net
