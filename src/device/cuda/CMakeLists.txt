# liblockstep_cuda12.so or liblockstep_cuda13.so, which load_gpu_backend() opens on demand.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# The frontend only builds descriptors, and optimising it would double the time that it takes to
# compile.
add_library(lockstep_cudnn_graphs OBJECT attention_graph.cpp convolution_graph.cpp frontend.cpp)
compile_in_batches(lockstep_cudnn_graphs)
target_compile_options(lockstep_cudnn_graphs PRIVATE -O0)
target_compile_definitions(lockstep_cudnn_graphs PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_include_directories(lockstep_cudnn_graphs SYSTEM PRIVATE "${CUDNN_FRONTEND_INCLUDE_DIR}")
target_link_libraries(lockstep_cudnn_graphs PUBLIC lockstep nvidia::cudnn CUDA::cudart nvidia::nvrtc)

# The headers of generated kernels go into the module as text, each after those that it includes.
set(headers fusion/prelude.cuh block_size.h ../../kernels/half.h ../../kernels/pack.h
  ../../kernels/combinations.h ../../kernels/functions.h fusion/thread.cuh)
list(TRANSFORM headers PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
add_custom_command(OUTPUT fusion_headers.inc
  COMMAND "${CMAKE_COMMAND}" "-DHEADERS=${headers}" -DOUTPUT=fusion_headers.inc
          -P "${CMAKE_CURRENT_SOURCE_DIR}/fusion/embed_headers.cmake"
  DEPENDS fusion/embed_headers.cmake ${headers} VERBATIM)
add_custom_target(lockstep_fusion_headers DEPENDS fusion_headers.inc)
add_dependencies(generated_sources lockstep_fusion_headers)

# A library of its own, so that the tests can call the very same objects.
add_library(lockstep_cuda_host STATIC
  attention_plans.cpp capture.cpp convolution_plan.cpp convolutions.cpp cuda_streams.cpp
  cudnn_library.cpp geometry.cpp gpu.cpp inventory.cpp libraries.cpp matrix_products.cpp memory.cpp
  nccl_communicators.cpp nccl_transport.cpp
  fusion/compiler.cpp fusion/generator.cpp fusion/geometry.cpp fusion/kernel_cache.cpp
  fusion/loaded_kernel.cpp)
add_dependencies(lockstep_cuda_host lockstep_fusion_headers)
target_include_directories(lockstep_cuda_host SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
compile_in_batches(lockstep_cuda_host)
target_link_libraries(lockstep_cuda_host
  PUBLIC lockstep_cudnn_graphs CUDA::cublasLt nvidia::nccl ${CMAKE_DL_LIBS})

add_library(lockstep_cuda MODULE
  cached_attention.cu cuda_backend.cpp cuda_device.cpp kernel_routine.cu narrow_products.cu
  fusion/fused_kernels.cpp fusion/totals.cu)
set_target_properties(lockstep_cuda PROPERTIES OUTPUT_NAME lockstep_cuda${CUDAToolkit_VERSION_MAJOR})
target_compile_definitions(lockstep_cuda PRIVATE "LOCKSTEP_CUDA_ARCH=\"${LOCKSTEP_CUDA_ARCH}\"")
target_link_libraries(lockstep_cuda PRIVATE lockstep_cuda_host)
target_link_options(lockstep_cuda PRIVATE LINKER:--no-undefined)
