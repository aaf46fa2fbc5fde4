// A net as Caffe's API shows it: blobs that last and that the caller may change, passes over some
// of the layers, and host layers between those.
//
// A blob lies in the memory of the program that last gave or took it. One that its program did not
// keep is stale, and is computed again when someone asks for it.
#pragma once

#include <set>

#include "net/net.h"
#include "net/recording.h"
#include "net/saved_statistics.h"
#include "net/top_map.h"

namespace lockstep::inline net {

class Workbench {
 public:
  explicit Workbench(Net& net);

  // Of a blob that layers work on in place, these see what the last of them left.
  const Shape& shape(const std::string& name) const;
  Tensor values(const std::string& name);
  Tensor gradient(const std::string& name);
  void set_values(const std::string& name, Tensor contents);
  void set_gradient(const std::string& name, Tensor contents);

  // Whether the blob is about a whole batch, and not about each sample.
  bool is_loss_or_metric(const std::string& name) const;
  // After a test, gives its losses and metrics the values of all its batches, as the log has them.
  void show_test_results(const std::vector<Output>& results);

  // Gives the net what has changed in the blobs of host layers, and them the net's parameters.
  void exchange_host_parameters();
  // Whether whole passes may take blobs from the caller. It is the same on all ranks.
  bool takes_blobs() const { return !net_.outline().inputs.empty() || !constants_.empty(); }

  // Gives all blobs the shapes that follow from those of the inputs.
  void reshape();

  // All ranks call these three together.
  void forward(LayerRange range);
  // Starts from the gradients of the blobs that the range does not read, and from its losses. It
  // adds this rank's part to the parameters' gradients.
  void backward(LayerRange range);
  // Brings all stale blobs and gradients back, also those that need the other ranks.
  void recall_all();

  // If set, it gives the inputs of each whole pass.
  std::function<Tensors()> feeder;
  // The place in the list that the feeder's batches come from. The caller keeps it up to date.
  struct FedPlace {
    Index batches = 0;
    Index length = 0;
    bool is_resumed = false;  // It is a snapshot's, so it holds for a list that is yet to be fed.
  } fed;

  // What a layer's n-th state is for the next pass. One of another shape than the pass's is zeros.
  Tensor recurrent_state(std::pair<int, int> key) const;
  void set_recurrent_state(std::pair<int, int> key, Tensor contents);

  // Has the next whole pass put its weights aside, so that its blobs can be recalled after its
  // update.
  void keep_next_weights() { keeps_weights_ = true; }

 private:
  friend class Net;

  // In the memory of the host or the device. Without values, it is zeros.
  struct Held {
    Shape shape;
    std::shared_ptr<const float> values;
  };

  struct Slot : Held {
    bool is_stale = false;
    bool is_given = false;  // The caller has replaced what its layer gave.
  };

  struct Gradient : Held {
    int readers_from = -1;  // If it is only the part that the layers from this one on give.
  };

  // What a recurrent layer carries, around its last pass.
  struct Carried {
    Held before;
    Held after;
  };

  enum class Purpose {
    Show,     // The one run of these layers that has their effects, such as on running statistics.
    Preview,  // It comes before that one, for the sake of a host layer.
    Repeat,   // All ranks run them once more.
    Recall,   // This rank does.
  };

  // Bit for bit, so that a NaN is no change.
  static bool are_same(const Tensor& a, const Tensor& b);
  static Held hold(Tensor contents);
  static Held hold(const CompiledNet& program, Value value);
  Tensor read(const Held& held) const;
  // Whether the caller has written to a constant, which then stays as an input does.
  bool is_pinned(int top) const { return slots_[top].is_given && constants_.contains(top); }
  bool is_callers(int top) const { return map_.tops[top].is_input || is_pinned(top); }
  void carry_inputs(LayerRange range);
  LayerRange all_layers() const { return {0, static_cast<int>(map_.tops_of.size())}; }

  // In workbench_passes.cpp. Net calls the first two around the compiling of a whole pass. The
  // second returns the batch's position.
  void prepare(Request& request);
  Index load_whole(const CompiledNet& program);
  void take_fed_batch();
  void run_host_layers();
  void note_whole(const CompiledNet& program);
  void outdate(LayerRange range);
  void run_layers(LayerRange range, Purpose purpose);
  void run_host(int layer, HostStep& host);
  void exchange_parameters(int layer, HostStep& host);
  void take_host_parameters(int layer, HostStep& host);
  void describe_given(LayerRange range, Request& request) const;
  void load(const CompiledNet& program, Purpose purpose);
  void load_states(const CompiledNet& program, Purpose purpose);
  void load_batch(const CompiledNet& program);
  void copy_in(const Held& held, const CompiledNet& program, Value destination);
  std::shared_ptr<CompiledNet> run_part(const NetPart& part, Work work, Purpose purpose);
  void execute(const CompiledNet& program, Purpose purpose);

  // In workbench_counting.cpp. The batches that the feeder and the host's data layers give between
  // the first two are then given again. The others are a counting pass's prepare and load_whole.
  void mark();
  void rewind();
  void prepare_counting(Request& request);
  Index load_counting(const CompiledNet& program);

  void run_backward(LayerRange range, bool learns, Purpose purpose);
  void recall(int top, Purpose purpose = Purpose::Recall);
  void recall_gradients(Purpose purpose);
  void with_weights_of_pass(const std::function<void()>& body);

  Net& net_;
  NetParts& parts_;
  Executor& executor_;
  TopMap map_;

  std::vector<Slot> slots_;           // By top.
  std::map<std::string, int> shown_;  // The top that a name stands for.
  std::set<int> constants_;           // The tops of DummyData that Caffe fills only once.
  std::map<std::string, Gradient> gradients_;
  std::map<std::pair<int, int>, Carried> carried_;
  bool gradients_are_stale_ = false;
  int recalls_ = 0;  // Since the last pass.

  Request batch_;  // The size and the fields of the current batch.
  Index position_ = 0;
  bool wants_batch_ = false;
  std::shared_ptr<const CompiledNet> batch_holder_;
  bool is_prepared_ = false;
  Recording<Tensors> fed_batches_;
  std::map<int, Recording<std::vector<Tensor>>> host_batches_;  // By layer.

  SavedStatistics statistics_;
  Buffer weights_of_pass_;
  bool keeps_weights_ = false;
  bool has_weights_of_pass_ = false;
};

}  // namespace lockstep::inline net
