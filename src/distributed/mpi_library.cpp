#include "distributed/mpi_library.h"

#include "distributed/mpi_handle.h"

#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

namespace lockstep::inline distributed {

bool mpi_is_cuda_aware() {
#ifdef MPIX_CUDA_AWARE_SUPPORT
  return MPIX_Query_cuda_support() == 1;
#else
  return false;
#endif
}

Library mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  int started = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length));
  check_mpi(MPI_Initialized(&started));
  const std::string_view version = text.data();
  const char* support = "CUDA support shows under mpirun";
  if (started != 0) support = mpi_is_cuda_aware() ? "CUDA-aware" : "not CUDA-aware, nor need it be";
  return {"MPI", fmt::format("{}, {}", version.substr(0, version.find_first_of(",\n")), support),
          library_path(MPI_Init)};
}

}  // namespace lockstep::inline distributed
