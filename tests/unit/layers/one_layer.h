// The text of a net that is a single layer, from the input "x" to the top "y".
#pragma once

#include "support/nets.h"

namespace lockstep::test {

inline std::string one_layer(const Shape& shape, const std::string& fields) {
  return input("x", shape) + "layer { name: 'layer' bottom: 'x' top: 'y' " + fields + " }";
}

}  // namespace lockstep::test
