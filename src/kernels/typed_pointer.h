// Arrays of floats of 32 or 16 bits. Kernels compute in 32, and convert as they load and store.
#pragma once

#include "core/layout.h"
#include "kernels/half.h"

namespace lockstep::inline kernels {

// A pointer to an array of FP32, BF16 or FP16 numbers, together with that type.
struct TypedPointer {
  TypedPointer() = default;
  LOCKSTEP_HOST_DEVICE TypedPointer(const float* floats) : address(const_cast<float*>(floats)) {}
  LOCKSTEP_HOST_DEVICE TypedPointer(void* start, DataType of_elements)
      : address(start), type(of_elements) {}

  LOCKSTEP_HOST_DEVICE bool is_given() const { return address != nullptr; }
  LOCKSTEP_HOST_DEVICE bool is_half() const { return core::is_half(type); }
  LOCKSTEP_HOST_DEVICE float* floats() const { return static_cast<float*>(address); }
  LOCKSTEP_HOST_DEVICE std::uint16_t* halves() const {
    return static_cast<std::uint16_t*>(address);
  }

  LOCKSTEP_HOST_DEVICE TypedPointer operator+(Index elements) const {
    return {static_cast<char*>(address) + elements * (is_half() ? 2 : 4), type};
  }

  LOCKSTEP_HOST_DEVICE float operator[](Index i) const {
    if (!is_half()) return floats()[i];
    return type == DataType::BFloat16 ? BFloat16::widen(halves()[i]) : Float16::widen(halves()[i]);
  }

  LOCKSTEP_HOST_DEVICE void set(Index i, float value) const {
    if (is_half()) {
      halves()[i] = type == DataType::BFloat16 ? BFloat16::narrow(value) : Float16::narrow(value);
    } else {
      floats()[i] = value;
    }
  }

  void* address = nullptr;
  DataType type = DataType::Float32;
};

}  // namespace lockstep::inline kernels
