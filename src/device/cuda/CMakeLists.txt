# liblockstep_cuda.so, which load_gpu_backend() opens on demand.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# A library of its own, so that the tests plan with the very same object. The frontend only builds
# descriptors, and optimising it would double the time that it takes to compile.
add_library(lockstep_convolution_plan STATIC convolution_plan.cpp)
target_compile_options(lockstep_convolution_plan PRIVATE -O0)
target_compile_definitions(lockstep_convolution_plan PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(lockstep_convolution_plan SYSTEM PRIVATE "${CUDNN_FRONTEND_INCLUDE_DIR}")
target_link_libraries(lockstep_convolution_plan
  PUBLIC lockstep nvidia::cudnn CUDA::cudart PRIVATE nvidia::nvrtc)

add_library(lockstep_cuda MODULE
  convolutions.cpp cuda_backend.cpp cuda_device.cpp cuda_streams.cpp geometry.cpp gpu.cpp
  inventory.cpp kernel_routine.cu libraries.cpp matrix_products.cpp memory.cpp nccl_collectives.cpp
  nccl_communicators.cpp)
target_compile_definitions(lockstep_cuda PRIVATE "LOCKSTEP_CUDA_ARCH=\"${LOCKSTEP_CUDA_ARCH}\"")
target_link_libraries(lockstep_cuda
  PRIVATE lockstep_convolution_plan CUDA::cublasLt nvidia::nccl ${CMAKE_DL_LIBS})
target_link_options(lockstep_cuda PRIVATE LINKER:--no-undefined)

# Kernels call constexpr functions of the standard library, such as std::array's.
set(flags --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(LOCKSTEP_WERROR)
  list(APPEND flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
target_compile_options(lockstep_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
