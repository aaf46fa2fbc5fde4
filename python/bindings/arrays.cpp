// Reads the arrays that NumPy cannot take through DLPack.
#include <cstdint>

#include "casters.h"

namespace lockstep::python {
namespace {

using BitsView = nb::ndarray<nb::numpy, const std::uint16_t>;

// Views a BF16 tensor in the host's memory as integers. Returns nothing for another type.
std::optional<BitsView> bfloat16_bits(const nb::capsule& dlpack) {
  constexpr nb::dlpack::dtype kBFloat16{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat),
                                        16, 1};
  nb::ndarray<nb::ro> tensor;
  if (!nb::try_cast(dlpack, tensor) || tensor.dtype() != kBFloat16) return std::nullopt;
  const auto extents = extents_of(shape_of(tensor));
  return BitsView(tensor.data(), extents.size(), extents.data(), owning(tensor),
                  tensor.stride_ptr());
}

}  // namespace

void bind_arrays(nb::module_& module) { module.def("bfloat16_bits", bfloat16_bits); }

}  // namespace lockstep::python
