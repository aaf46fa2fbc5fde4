#include "simulator/libraries/tensor.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "kernels/typed_pointer.h"
#include "simulator/host.h"

namespace lockstep::simulator {
namespace {

Index spanned_bytes(const DeviceArray& array) {
  Index last = 0;
  for (std::size_t axis = 0; axis < array.extents.size(); ++axis)
    last += (array.extents[axis] - 1) * array.strides[axis];
  return (last + 1) * size_of(array.type);
}

// Cuts memory into rows of `pitch` bytes. Returns whether `right` keeps to columns beside `left`'s.
bool are_side_by_side(const DeviceArray& left, const DeviceArray& right, Index pitch) {
  const auto width_of = [&](const DeviceArray& array) {
    Index width = size_of(array.type);
    for (std::size_t axis = 0; axis < array.extents.size(); ++axis)
      width += (array.extents[axis] - 1) * (array.strides[axis] * size_of(array.type) % pitch);
    return width;
  };
  const Index column = (static_cast<Index>(right.address - left.address) % pitch + pitch) % pitch;
  return width_of(left) <= column && column + width_of(right) <= pitch;
}

// Calls `visit(index, numbers, offset)`. `reach(address, bytes)` gives the bytes of a range, which
// is the whole array unless that has gaps.
void for_each_stored(const DeviceArray& array, auto reach, auto visit) {
  const auto numbers_at = [&](Index offset, Index bytes) {
    return TypedPointer(
        const_cast<std::byte*>(reach(array.address + offset * size_of(array.type), bytes)),
        array.type);
  };
  if (spanned_bytes(array) > array.bytes()) {
    return for_each_element(array.extents, array.strides, [&](Index index, Index offset) {
      visit(index, numbers_at(offset, size_of(array.type)), 0);
    });
  }
  const TypedPointer all = numbers_at(0, spanned_bytes(array));
  for_each_element(array.extents, array.strides,
                   [&](Index index, Index offset) { visit(index, all, offset); });
}

}  // namespace

Index product_of(const Sizes& sizes) {
  return std::reduce(sizes.begin(), sizes.end(), Index{1}, std::multiplies());
}

Sizes row_major_strides(const Sizes& extents) {
  Sizes strides(extents.size());
  std::exclusive_scan(extents.rbegin(), extents.rend(), strides.rbegin(), Index{1},
                      std::multiplies());
  return strides;
}

void round_to(DataType type, Values& values) {
  if (type == DataType::BFloat16) {
    for (float& value : values) value = BFloat16::widen(BFloat16::narrow(value));
  } else if (type == DataType::Float16) {
    for (float& value : values) value = Float16::widen(Float16::narrow(value));
  }
}

void round_to_tf32(Values& values) {
  constexpr std::uint32_t kDropped = (1 << 13) - 1;
  // Some of NVIDIA's kernels round to TF32, and others truncate.
  const std::uint32_t half = settings().rounding % 2 != 0 ? 0 : (kDropped + 1) / 2;
  for (float& value : values) {
    if (!std::isnan(value))
      value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + half) & ~kDropped);
  }
}

Values DeviceArray::load(MemoryAccess& memory) const {
  Values values(product_of(extents));
  for_each_stored(
      *this, std::bind_front(&MemoryAccess::read, &memory),
      [&](Index index, TypedPointer stored, Index offset) { values[index] = stored[offset]; });
  return values;
}

void DeviceArray::store(const Values& values, MemoryAccess& memory) const {
  for_each_stored(
      *this, std::bind_front(&MemoryAccess::write, &memory),
      [&](Index index, TypedPointer stored, Index offset) { stored.set(offset, values[index]); });
}

bool DeviceArray::overlaps(const DeviceArray& other) const {
  return address < other.address + spanned_bytes(other) &&
         other.address < address + spanned_bytes(*this) &&
         std::ranges::none_of(strides, [&](Index stride) {
           return stride > 0 && are_side_by_side(*this, other, stride * size_of(type));
         });
}

}  // namespace lockstep::simulator
