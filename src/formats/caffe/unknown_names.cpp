#include "formats/caffe/unknown_names.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "formats/caffe/forks.h"
#include "proto/net.pb.h"

namespace lockstep::inline formats {
namespace {

constexpr std::string_view kBlockSuffix = "_param";
constexpr std::string_view kSeeLayers = " docs/layers.md lists those that are there.";

std::set<std::string>& declared_types() {
  static std::set<std::string> types;
  return types;
}

// The short names of unrelated layers are often one letter apart, as SELU and ELU are.
bool is_typo_of_type(std::string_view typed, std::string_view known) {
  constexpr std::size_t kLongestShortName = 5;
  return std::max(typed.size(), known.size()) <= kLongestShortName
             ? is_same_but_for_a_swap(typed, known)
             : is_typo_of(typed, known);
}

std::string missing_type_text(const std::string& type, std::vector<std::string> known) {
  if (const auto fork = fork_of_type(type)) {
    return fmt::format(
        "this layer type is not supported. It is from {}. Write it as a Python layer, or end the "
        "net before it.",
        *fork);
  }
  std::erase_if(known, [&](const std::string& name) { return !is_typo_of_type(type, name); });
  return fmt::format("there is no such layer type.{}",
                     known.empty() ? kSeeLayers : suggestion(type, known));
}

}  // namespace

void declare_layer_type(const std::string& type) { declared_types().insert(type); }

bool is_layer_type(const std::string& type) { return declared_types().contains(type); }

std::string unknown_type_text(const std::string& type) {
  return missing_type_text(type, {declared_types().begin(), declared_types().end()});
}

std::string unknown_v1_type_text(const std::string& type) {
  std::vector<std::string> known;
  const auto& values = *proto::V1LayerParameter::LayerType_descriptor();
  for (int i = 0; i < values.value_count(); ++i) known.emplace_back(values.value(i)->name());
  const auto is_same = [&](const std::string& other) { return is_same_type(type, other); };
  if (const auto old = std::ranges::find_if(known, is_same); old != known.end())
    return fmt::format("the old `layers` form writes this type as {}, without quotes.", *old);
  if (const auto modern = std::ranges::find_if(declared_types(), is_same);
      modern != declared_types().end()) {
    return fmt::format(
        "the old `layers` form has no such type. Write the net with `layer`, which has \"{}\".",
        *modern);
  }
  return missing_type_text(type, known);
}

std::string unknown_field_text(const google::protobuf::Descriptor& block,
                               const std::string& field) {
  const std::string problem = fmt::format("{} has no field \"{}\".", block.name(), field);
  if (const auto fork = fork_of_field(block.name(), field)) {
    return fmt::format(
        "{} It is a setting of {}, and is not supported. docs/from-caffe.md says what is.", problem,
        *fork);
  }
  std::vector<std::string> known;
  for (int i = 0; i < block.field_count(); ++i) known.emplace_back(block.field(i)->name());
  // The suffix that all blocks of settings share must not make two of them seem alike. A name
  // that is cut short, as in pool_param, counts as a typo.
  if (field.ends_with(kBlockSuffix)) {
    const auto stem = [](std::string_view name) {
      return name.substr(0, name.rfind(kBlockSuffix));
    };
    std::erase_if(known, [&](const std::string& name) {
      return !is_typo_of_type(stem(field), stem(name)) && !name.starts_with(stem(field));
    });
  }
  const std::string remedy = suggestion(field, known);
  return problem + (remedy.empty() ? " Remove it, or move it to its block." : remedy);
}

std::string unknown_value_text(const std::string& field, const std::string& value) {
  const std::string problem = fmt::format("the field \"{}\" has no value \"{}\".", field, value);
  const auto fork = fork_of_value(value);
  if (!fork) return problem + " Check the text there.";
  return fmt::format("{} It is from {}, and is not supported. Use the default.", problem, *fork);
}

}  // namespace lockstep::inline formats
