#include "compiler/weight_blocks.h"

#include <numeric>

namespace lockstep::inline compiler {
namespace {

// A block has between 1 / kBlocks and 2 / kBlocks of the weights, unless one layer has more.
constexpr Index kBlocks = 32;

// For each layer, how many blobs come from before it and are read by it or later.
std::vector<int> crossing_blobs(const NetInfo& net) {
  std::vector<int> crossing(net.all_layers().end + 1);
  for (const TopInfo& top : net.tops) {
    if (top.readers.empty()) continue;
    ++crossing[top.layer + 1];
    --crossing[top.readers.back() + 1];
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  return crossing;
}

std::vector<int> cut_into_blocks(const std::vector<Index>& sizes,
                                 const std::vector<int>& crossing) {
  const Index least = divide_up(std::reduce(sizes.begin(), sizes.end()), kBlocks);
  const int layers = static_cast<int>(sizes.size());
  std::vector<int> blocks(layers);
  for (int first = 0, block = 0; first < layers; ++block) {
    int cut = layers;
    Index held = 0;
    Index held_at_cut = 0;
    for (int layer = first; layer < layers; held += sizes[layer++]) {
      if (held < least) continue;
      // Layers without weights stay with the one before them, as an activation does.
      if (cut == layers || crossing[layer] < crossing[cut] ||
          (crossing[layer] == crossing[cut] && held == held_at_cut)) {
        cut = layer;
        held_at_cut = held;
      }
      if (sizes[layer] > 0 && held + sizes[layer] > 2 * least) break;
    }
    std::fill(blocks.begin() + std::exchange(first, cut), blocks.end(), block);
  }
  return blocks;
}

}  // namespace

ShardedWeights find_sharded_weights(const Graph& graph, const NetInfo& net,
                                    const Bindings& bindings) {
  std::map<const void*, Index> rooms;
  std::vector<Index> sizes(net.all_layers().end);
  for (const auto& [key, layer] : net.parameters.layers()) {
    for (const ParameterUse& use : net.parameters.of_layer(layer)) {
      const ParameterBinding& own = bindings.parameters[use.parameter];
      for (const void* address : own.shares) rooms[address] = own.room;
      if (!own.shares.empty()) sizes[layer] += use.shape.count();
    }
  }
  if (rooms.empty()) return {};
  ShardedWeights sharded{.blocks = cut_into_blocks(sizes, crossing_blobs(net))};
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (rooms.contains(graph[id].address)) sharded.rooms[id] = rooms.at(graph[id].address);
  }
  return sharded;
}

}  // namespace lockstep::inline compiler
