// Shapes as tuples, and tensors as NumPy arrays.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>

#include "bindings.h"
#include "lockstep/tensor.h"

namespace lockstep::python {

using HostArray = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

inline Shape shape_of(const auto& array) {
  return Shape(std::vector<Index>(array.shape_ptr(), array.shape_ptr() + array.ndim()));
}

inline std::vector<std::size_t> extents_of(const Shape& shape) {
  return {shape.extents().begin(), shape.extents().end()};
}

// Gives Python the ownership of a value.
template <class T>
nb::capsule owning(T value) {
  return {std::make_unique<T>(std::move(value)).release(),
          [](void* owned) noexcept { std::default_delete<T>()(static_cast<T*>(owned)); }};
}

}  // namespace lockstep::python

namespace nanobind::detail {

template <>
struct type_caster<lockstep::Shape> {
  NB_TYPE_CASTER(lockstep::Shape, const_name("tuple[int, ...]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      value = lockstep::Shape(nanobind::cast<std::vector<lockstep::Index>>(source));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static handle from_cpp(const lockstep::Shape& shape, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) {
    return nanobind::tuple(nanobind::cast(shape.extents())).release();
  }
};

template <>
struct type_caster<lockstep::Tensor> {
  NB_TYPE_CASTER(lockstep::Tensor, const_name("numpy.ndarray"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) {
    lockstep::python::HostArray array;
    if (!try_cast(source, array, false)) return false;
    value = {lockstep::python::shape_of(array),
             std::vector(array.data(), array.data() + array.size())};
    return true;
  }

  static handle from_cpp(lockstep::Tensor tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    const auto extents = lockstep::python::extents_of(tensor.shape);
    tensor.values.reserve(1);  // An empty array needs an address too.
    float* const values = tensor.values.data();
    return ndarray<numpy, float>(values, extents.size(), extents.data(),
                                 lockstep::python::owning(std::move(tensor.values)))
        .cast(rv_policy::reference)
        .release();
  }
};

}  // namespace nanobind::detail
