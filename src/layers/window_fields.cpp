#include "layers/window_fields.h"

#include <google/protobuf/reflection.h>

#include "core/error.h"

namespace lockstep::inline layers {

std::vector<Index> per_axis(const google::protobuf::Message& config, const std::string& field,
                            const std::string& stem, int axes, Index fallback) {
  const auto& access = *config.GetReflection();
  const auto find = [&](const std::string& name) {
    return config.GetDescriptor()->FindFieldByName(name);
  };
  const auto listed = access.GetRepeatedFieldRef<std::uint32_t>(config, find(field));
  const auto* height = find(stem + "_h");
  const auto* width = find(stem + "_w");
  if (access.HasField(config, height) || access.HasField(config, width)) {
    if (!listed.empty()) fail("use {0} or {1}_h and {1}_w, not both.", field, stem);
    if (axes != 2) fail("{0}_h and {0}_w need two spatial axes. Use {1}.", stem, field);
    if (fallback != 0 && access.HasField(config, height) != access.HasField(config, width)) {
      fail("give both {0}_h and {0}_w.", stem);
    }
    return {access.GetUInt32(config, height), access.GetUInt32(config, width)};
  }
  if (listed.empty() && fallback < 0 && axes > 0) fail("{} is missing.", field);
  if (listed.size() <= 1)
    return std::vector<Index>(axes, listed.empty() ? fallback : listed.Get(0));
  if (listed.size() != axes) {
    fail("there are {} values of {}, but the bottom has {} spatial axes.", listed.size(), field,
         axes);
  }
  return {listed.begin(), listed.end()};
}

}  // namespace lockstep::inline layers
