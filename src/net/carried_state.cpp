// What a net carries from one pass to the next, besides its parameters and its place in the stream.
#include <glog/logging.h>

#include <numeric>

#include "net/net_runner.h"

namespace lockstep::inline net {
namespace {

using CarriedLayer = proto::CarriedState::Layer;

// Layers match by name, as their weights do, and those of one name by their order.
CarriedLayer named_entry(const NetDescription& net, int layer) {
  const auto name_of = [](const LayerDescription& other) { return other.config.name(); };
  CarriedLayer entry;
  entry.set_name(name_of(net.layers[layer]));
  entry.set_namesakes_before(static_cast<int>(
      std::ranges::count(net.layers.begin(), net.layers.begin() + layer, entry.name(), name_of)));
  return entry;
}

// Returns an empty entry if the state has none for this layer.
const CarriedLayer& entry_of(const proto::CarriedState& state, const NetDescription& net,
                             int layer) {
  const CarriedLayer wanted = named_entry(net, layer);
  const auto found = std::ranges::find_if(state.layer(), [&](const CarriedLayer& entry) {
    return entry.name() == wanted.name() && entry.namesakes_before() == wanted.namesakes_before();
  });
  return found != state.layer().end() ? *found : CarriedLayer::default_instance();
}

// This rank's streams of a recurrent state, of which each stored part has some rows. Zeros if the
// streams are no longer the same.
Tensor own_streams(const std::vector<Tensor>& parts, const Shape& shape, ProcessGroup& world) {
  const std::vector<Index> counts = all_gather(world, shape.count());
  std::vector<float> all;
  for (const Tensor& part : parts) all.insert(all.end(), part.values.begin(), part.values.end());
  Tensor own(shape);
  if (std::ssize(all) == std::reduce(counts.begin(), counts.end())) {
    const Index first = std::reduce(counts.begin(), counts.begin() + world.rank());
    std::copy_n(all.begin() + first, shape.count(), own.values.begin());
  } else if (!parts.empty() && std::ranges::all_of(parts, [&](const Tensor& part) {
               return part.shape == shape && part.values == parts[0].values;
             })) {
    own = parts[0];  // After a Gather, each rank has all streams.
  } else {
    LOG_IF(WARNING, !parts.empty()) << "The batch has other streams than in the snapshot, so "
                                       "recurrent layers start from zeros.";
  }
  return own;
}

// On another number of ranks, all take rank 0's state. A layer whose state differs between ranks,
// then or now, would so give them all the same samples.
void require_one_state(const NetDescription& net, int layer, HostLayer& host,
                       const std::vector<proto::CarriedState>& by_rank, ProcessGroup& world) {
  if (by_rank.empty() || !entry_of(by_rank[0], net, layer).has_python()) return;
  std::set<std::string> stored;
  for (const proto::CarriedState& state : by_rank)
    stored.insert(entry_of(state, net, layer).python());
  const std::vector<std::string> present = world.all_gather(host.state());
  if (stored.size() == 1 && std::ranges::count(present, present[0]) == world.size()) return;
  fail("{}: its state differs from rank to rank, and the snapshot is of {}. Resume on as many.",
       net.layers[layer].place(), counted(std::ssize(by_rank), "rank"));
}

}  // namespace

proto::CarriedState NetRunner::carried_state() {
  std::map<int, CarriedLayer> entries;
  const auto entry = [&](int layer) -> CarriedLayer& {
    return entries.try_emplace(layer, named_entry(net_.description(), layer)).first->second;
  };
  for (const auto& [key, value] : net_.info().forward().states)
    *entry(key.first).add_recurrent() = to_proto(net_.states().read(key));
  for (const auto& [layer, host] : net_.info().hosts) {
    if (std::string own = host->layer->state(); !own.empty())
      entry(layer).set_python(std::move(own));
  }
  for (const auto& [layer, output] : sinks_.files())
    *entry(layer).mutable_dataset() = output.extent();
  for (const auto& [layer, open] : net_.info().datasets) {
    const auto given =
        loader_.arrays_checksums().find(net_.description().layers[layer].config.name());
    if (given != loader_.arrays_checksums().end()) entry(layer).set_arrays_checksum(given->second);
  }

  proto::CarriedState state;
  for (auto& [layer, own] : entries) *state.add_layer() = std::move(own);
  if (blobs_ && blobs_->fed.batches > 0) {
    state.set_fed_batches(blobs_->fed.batches);
    state.set_fed_length(blobs_->fed.length);
  }
  return state;
}

void NetRunner::rewind(const proto::CarriedState& state) {
  for (const auto& [key, value] : net_.info().forward().states) {
    const auto& blobs = entry_of(state, net_.description(), key.first).recurrent();
    net_.states().write(
        key, key.second < blobs.size() ? from_proto(blobs[key.second]).tensor : Tensor());
  }
  for (const auto& [layer, host] : net_.info().hosts) {
    const CarriedLayer& entry = entry_of(state, net_.description(), layer);
    if (entry.has_python()) host->layer->set_state(entry.python());
  }
  for (auto& [layer, output] : sinks_.files())
    output.seek(entry_of(state, net_.description(), layer).dataset());
  if (blobs_ || state.has_fed_batches())
    blobs().fed = {.batches = state.fed_batches(), .length = state.fed_length()};
}

void NetRunner::resume(const std::vector<proto::CarriedState>& by_rank) {
  const bool has_same_ranks = std::ssize(by_rank) == net_.world().size();
  for (const auto& [layer, host] : net_.info().hosts) {
    if (!has_same_ranks)
      require_one_state(net_.description(), layer, *host->layer, by_rank, net_.world());
  }
  const proto::CarriedState& own = by_rank.empty()
                                       ? proto::CarriedState::default_instance()
                                       : by_rank[has_same_ranks ? net_.world().rank() : 0];
  rewind(own);
  if (blobs_) blobs_->fed.is_resumed = true;
  NetLoader::Checksums checksums;
  for (const CarriedLayer& entry : own.layer()) {
    if (entry.has_arrays_checksum()) checksums[entry.name()] = entry.arrays_checksum();
  }
  loader_.resume_arrays(std::move(checksums));
  if (has_same_ranks) return;
  for (const auto& [key, value] : net_.info().forward().states) {
    std::vector<Tensor> parts;
    for (const proto::CarriedState& state : by_rank) {
      const auto& blobs = entry_of(state, net_.description(), key.first).recurrent();
      if (key.second < blobs.size()) parts.push_back(from_proto(blobs[key.second]).tensor);
    }
    net_.states().write(key, own_streams(parts, value.shape(), net_.world()));
  }
}

}  // namespace lockstep::inline net
