// Seeded random nets, which together have almost every layer type.
#pragma once

#include <set>
#include <string>

#include "support/nets.h"

namespace lockstep::test {

inline constexpr int kRandomNets = 150;

struct RandomNet {
  std::string text = R"(layer { name: "data" type: "DummyData" top: ["X0", "L"] dummy_data_param {
      shape { dim: [1, 4, 8, 8] } data_filler { type: "gaussian" }
      shape { dim: [1] } data_filler { type: "uniform" max: 2 } } })";
  std::set<std::string> types{"DummyData"};
};

RandomNet random_net(int seed);
// Of these pieces, in the notation that random_nets.cpp explains.
RandomNet net_of_pieces(const std::vector<std::string>& pieces);

// Of one pass over the settings' global batch, or else one of 13.
Tensors loss_and_gradients(const std::string& text, Context context, int seed, NetSetup setup = {},
                           Precision precision = Precision::Fp32);

}  // namespace lockstep::test
