// The exception for everything that a user can get wrong.
#pragma once

#include <stdexcept>

namespace lockstep {

// Its text says where the fault is, what it is and what to do about it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep
