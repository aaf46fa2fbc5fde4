# The simulated GPU: a library that scripts/simulate-gpu preloads. It is never installed.
set(simulated_libraries CUDA::cuda_driver CUDA::cudart CUDA::cublasLt nvidia::cudnn nvidia::nccl)
list(TRANSFORM simulated_libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE files)
add_custom_command(OUTPUT unknown_calls.c
  COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DLIBRARIES=${files}" -DOUTPUT=unknown_calls.c
          -P "${CMAKE_CURRENT_SOURCE_DIR}/unknown_calls.cmake"
  DEPENDS unknown_calls.cmake ${files} VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.cpp libraries/*.cpp ptx/*.cpp)
add_library(gpu_simulator SHARED ${sources} unknown_calls.c)
compile_in_batches(gpu_simulator)
# Its soname is the driver's, so that whatever opens the driver gets the simulator.
set_target_properties(gpu_simulator PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/simulator")
# For the test of what is said about the toolkit's stub.
add_custom_command(TARGET gpu_simulator POST_BUILD VERBATIM COMMAND "${CMAKE_COMMAND}" -E
  create_symlink $<TARGET_FILE:CUDA::cuda_driver> $<TARGET_FILE_DIR:gpu_simulator>/stub)
target_include_directories(gpu_simulator
  PRIVATE .. "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
foreach(library IN LISTS simulated_libraries)
  target_include_directories(gpu_simulator
    SYSTEM PUBLIC $<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
# Every process of a command loads it, shells too. So it takes no sanitizer, and needs only glibc.
target_compile_options(gpu_simulator PRIVATE ${LOCKSTEP_WARNINGS}
  -O3 -march=native -fopenmp-simd -ffp-contract=off -fno-math-errno)
target_link_libraries(gpu_simulator
  PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(gpu_simulator PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
