// What to say about a layer type, a field or a value that Lockstep does not have: which fork it
// comes from, or what it is a typo of.
#pragma once

#include <google/protobuf/descriptor.h>

#include <string>

namespace lockstep::inline formats {

// Registering a layer type calls this. The parser must know the types, since an unknown field in a
// layer of an unknown type is no mistake of its own.
void declare_layer_type(const std::string& type);
bool is_layer_type(const std::string& type);

// Each returns whole sentences, to follow a place.
std::string unknown_type_text(const std::string& type);
// For a type in the old `layers` form, such as CONVOLUTION3D.
std::string unknown_v1_type_text(const std::string& type);
std::string unknown_field_text(const google::protobuf::Descriptor& block, const std::string& field);
std::string unknown_value_text(const std::string& field, const std::string& value);

}  // namespace lockstep::inline formats
