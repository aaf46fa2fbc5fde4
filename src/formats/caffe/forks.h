// Which fork of Caffe a name comes from, for the layer types and fields that Lockstep lacks.
#pragma once

#include <optional>
#include <string_view>

namespace lockstep::inline formats {

// Each returns text such as "SSD (weiliu89/caffe)", or nothing if no known fork has the name.

// The type may be spelled as in the old `layers` form: PRIOR_BOX is PriorBox.
std::optional<std::string_view> fork_of_type(std::string_view type);
// `block` is the name of a message, such as "SolverParameter".
std::optional<std::string_view> fork_of_field(std::string_view block, std::string_view field);
// A value of an enum, such as an `engine`.
std::optional<std::string_view> fork_of_value(std::string_view value);

// Whether two names of types are the same but for case and underscores.
bool is_same_type(std::string_view a, std::string_view b);

}  // namespace lockstep::inline formats
