// Which layers give and read a net's tops. A top goes by its place in NetGraph::tops, so one that a
// layer overwrites in place is two tops of one name.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "net/net_graph.h"

namespace lockstep::inline net {

// The layers [first, end).
struct LayerRange {
  bool has(int layer) const { return layer >= first && layer < end; }

  int first;
  int end;
};

struct TopMap {
  struct Top {
    bool is_read_in(LayerRange range) const;
    // Whether the range takes it from an earlier layer.
    bool enters(LayerRange range) const { return layer < range.first && is_read_in(range); }

    std::string name;
    int layer;
    bool is_input;
    bool needs_gradient;  // By Caffe's rule: something is learned before it, or force_backward.
    std::vector<int> readers;
  };

  TopMap(const NetParts& net, const NetGraph& outline);

  // Throws Error if there is none.
  const std::vector<int>& named(const std::string& name) const;

  std::vector<Top> tops;
  std::map<std::string, std::vector<int>> by_name;
  // By layer.
  std::vector<std::vector<int>> bottoms_of;
  std::vector<std::vector<int>> tops_of;
  std::vector<std::vector<bool>> propagates;  // To each bottom.
};

}  // namespace lockstep::inline net
