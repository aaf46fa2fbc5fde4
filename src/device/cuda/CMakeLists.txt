# liblockstep_cuda.so, which load_gpu_backend() opens on demand.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# A library of its own, so that the tests plan with the very same objects. The frontend only builds
# descriptors, and optimising it would double the time that it takes to compile.
add_library(lockstep_cudnn_graphs OBJECT attention_graph.cpp convolution_graph.cpp frontend.cpp)
compile_in_batches(lockstep_cudnn_graphs)
target_compile_options(lockstep_cudnn_graphs PRIVATE -O0)
target_compile_definitions(lockstep_cudnn_graphs PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(lockstep_cudnn_graphs SYSTEM PRIVATE "${CUDNN_FRONTEND_INCLUDE_DIR}")
target_link_libraries(lockstep_cudnn_graphs PUBLIC lockstep nvidia::cudnn CUDA::cudart nvidia::nvrtc)
add_library(lockstep_cudnn_plans STATIC attention_plans.cpp convolution_plan.cpp)
target_link_libraries(lockstep_cudnn_plans PUBLIC lockstep_cudnn_graphs)

# The tests link these against a fake of CUDA's runtime.
add_library(lockstep_cuda_runtime OBJECT capture.cpp cuda_streams.cpp gpu.cpp memory.cpp)
target_include_directories(lockstep_cuda_runtime SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(lockstep_cuda_runtime PUBLIC lockstep)

add_library(lockstep_cuda MODULE
  convolutions.cpp cuda_backend.cpp cuda_device.cpp cudnn_library.cpp geometry.cpp inventory.cpp
  kernel_routine.cu libraries.cpp matrix_products.cpp nccl_collectives.cpp nccl_communicators.cpp)
target_compile_definitions(lockstep_cuda PRIVATE "LOCKSTEP_CUDA_ARCH=\"${LOCKSTEP_CUDA_ARCH}\"")
target_link_libraries(lockstep_cuda
  PRIVATE lockstep_cuda_runtime lockstep_cudnn_plans CUDA::cublasLt nvidia::nccl ${CMAKE_DL_LIBS})
target_link_options(lockstep_cuda PRIVATE LINKER:--no-undefined)

# Kernels call constexpr functions of the standard library, such as std::array's.
set(flags --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(LOCKSTEP_WERROR)
  list(APPEND flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
target_compile_options(lockstep_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
