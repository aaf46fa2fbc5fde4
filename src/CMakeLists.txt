# liblockstep.so is made of one object library for the folders without Protobuf and one for the rest.
function(add_folders name)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/skeletons.cpp$")
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PRIVATE lockstep_settings fmt::fmt system::glog)
  compile_in_batches(${name})
endfunction()

add_folders(lockstep_engine core io device device/cpu distributed graph graph/ops graph/passes runtime)
target_link_libraries(lockstep_engine PRIVATE system::dnnl ZLIB::ZLIB MPI::MPI_CXX OpenMP::OpenMP_CXX)
target_precompile_headers(lockstep_engine PRIVATE
  <algorithm> <functional> <map> <memory> <string> <unordered_map> <variant> <vector> <fmt/format.h>)

add_folders(lockstep_frontend formats formats/caffe data data/datasets data/lists layers
  compiler net solver inference)
target_link_libraries(lockstep_frontend PRIVATE lockstep_proto HDF5::HDF5 system::archive
  system::leveldb system::lmdb ZLIB::ZLIB nlohmann_json::nlohmann_json)
target_precompile_headers(lockstep_frontend PRIVATE
  <filesystem> <functional> <map> <optional> <variant> <fmt/format.h> <proto/solver.pb.h>)

add_library(lockstep SHARED)
target_link_libraries(lockstep
  PRIVATE lockstep_engine lockstep_frontend lockstep_proto ${CMAKE_DL_LIBS} Threads::Threads
  PUBLIC lockstep_settings fmt::fmt system::glog protobuf::libprotobuf)
target_include_directories(lockstep SYSTEM INTERFACE "${PROJECT_BINARY_DIR}")

# The CPU's kernels, once for each instruction set. The device picks one at run time.
if(LOCKSTEP_SANITIZE)
  # Instrumented, the flattened skeletons take ten minutes to compile. The linker keeps the first
  # copy of an inline function, which is that of the narrowest set.
  set_source_files_properties(device/cpu/skeletons.cpp PROPERTIES
    COMPILE_DEFINITIONS flatten=unused COMPILE_OPTIONS -O1)
endif()
function(add_cpu_kernels width)
  set(name lockstep_kernels_${width})
  file(GLOB methods CONFIGURE_DEPENDS device/cpu/simd/*.cpp)
  add_library(${name} OBJECT device/cpu/skeletons.cpp ${methods})
  target_compile_definitions(${name} PRIVATE LOCKSTEP_SIMD_WIDTH=${width})
  target_compile_options(${name} PRIVATE -O3 -fno-math-errno ${ARGN})
  target_link_libraries(${name} PRIVATE lockstep_settings OpenMP::OpenMP_CXX)
  target_link_libraries(lockstep PRIVATE ${name})
endfunction()

add_cpu_kernels(4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(8 -mavx2 -mfma -mf16c -mprfchw)
  add_cpu_kernels(16 -mavx512f -mavx512vl -mavx512dq -mfma -mf16c -mprfchw)
endif()

add_subdirectory(data/images)
if(LOCKSTEP_CUDA)
  add_subdirectory(device/cuda)
endif()
