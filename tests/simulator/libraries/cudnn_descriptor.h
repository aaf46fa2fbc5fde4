// A copy of what a program has told cuDNN about one descriptor.
#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "simulator/fault.h"

namespace lockstep::simulator {

struct Descriptor {
  using Attribute = cudnnBackendAttributeName_t;

  template <class T>
  std::vector<T> all(Attribute attribute) const {
    if (!values.contains(attribute)) return {};
    const std::vector<std::byte>& bytes = values.at(attribute);
    std::vector<T> result(bytes.size() / sizeof(T));
    std::memcpy(result.data(), bytes.data(), result.size() * sizeof(T));
    return result;
  }

  template <class T>
  T one(Attribute attribute, T otherwise = {}) const {
    const std::vector<T> given = all<T>(attribute);
    return given.empty() ? otherwise : given[0];
  }

  // Of an attribute that may be set as a float or as a double.
  float real(Attribute attribute, float otherwise) const {
    const bool is_double = values.contains(attribute) && values.at(attribute).size() == 8;
    return is_double ? static_cast<float>(one<double>(attribute)) : one(attribute, otherwise);
  }

  bool has_child(Attribute attribute) const { return children.contains(attribute); }

  const Descriptor& child(Attribute attribute) const {
    require(has_child(attribute), "a descriptor lacks the attribute {}",
            static_cast<int>(attribute));
    return *children.at(attribute).at(0);
  }

  cudnnBackendDescriptorType_t kind;
  std::map<Attribute, std::vector<std::byte>> values;
  std::map<Attribute, std::vector<std::shared_ptr<Descriptor>>> children;
};

}  // namespace lockstep::simulator
