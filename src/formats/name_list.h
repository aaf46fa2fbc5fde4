// Many millions of paths or keys, in little memory.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::inline formats {

// Front coding: each name stores only what differs from the previous name, and each block of names
// starts with a whole name.
class NameList {
 public:
  Index size() const { return size_; }
  std::string operator[](Index index) const;
  void push_back(std::string_view name);

 private:
  std::vector<std::string> blocks_;
  std::string last_;
  Index size_ = 0;
};

}  // namespace lockstep::inline formats
