# The checks of the CUDA back end that need no GPU.
add_library(cuda_test_main OBJECT main.cpp)
target_compile_definitions(cuda_test_main PUBLIC BOOST_TEST_DYN_LINK)
target_link_libraries(cuda_test_main PUBLIC lockstep_settings Boost::unit_test_framework)

function(add_cuda_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE cuda_test_main)
  add_dependencies(tests ${name})
endfunction()

# The emulator needs no CUDA toolkit. It does not link liblockstep.so, whose inline functions have
# the CPU's Pack.
set(sanitizers -fsanitize=address,alignment,signed-integer-overflow -fno-sanitize-recover=all)
add_library(cuda_emulator STATIC
  emulator.cpp fiber.cpp "${PROJECT_SOURCE_DIR}/src/device/cuda/geometry.cpp")
target_compile_definitions(cuda_emulator PUBLIC LOCKSTEP_EMULATED_GPU)
target_compile_options(cuda_emulator PUBLIC ${sanitizers} -Og -g1 -Wno-unknown-pragmas)
target_link_options(cuda_emulator PUBLIC ${sanitizers})
target_link_libraries(cuda_emulator PUBLIC lockstep_settings)

add_cuda_test_program(cuda_skeletons_test
  large_domains_test.cpp planted_faults_test.cpp skeletons_test.cpp)
add_cuda_test_program(cuda_kernels_test kernel_examples.cpp kernels_test.cpp)
foreach(name cuda_skeletons_test cuda_kernels_test)
  target_link_libraries(${name} PRIVATE cuda_emulator)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# For gpu-check. On the CPU it only shows that it has every kernel.
add_executable(kernel_bandwidth kernel_bandwidth.cpp)
target_compile_options(kernel_bandwidth PRIVATE -O0)
target_link_libraries(kernel_bandwidth PRIVATE lockstep)
add_dependencies(tests kernel_bandwidth)
add_test(NAME cuda_kernel_bandwidth COMMAND kernel_bandwidth --cpu)

if(NOT LOCKSTEP_CUDA)
  return()
endif()

configure_file(h100-device-properties.json "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/data/" COPYONLY)
add_executable(cuda_plans_test attention_plan_test.cpp convolution_plan_test.cpp
  net_plans_test.cpp product_parts_test.cpp tuning_test.cpp)
target_link_libraries(cuda_plans_test PRIVATE test_support lockstep_cudnn_plans)
compile_in_batches(cuda_plans_test)
add_dependencies(tests cuda_plans_test)
add_test(NAME cuda_plans_test COMMAND cuda_plans_test)

add_cuda_test_program(cuda_current_device_test current_device_test.cpp fake_runtime.cpp)
target_compile_options(cuda_current_device_test PRIVATE -O0)
target_link_libraries(cuda_current_device_test PRIVATE lockstep_cuda_runtime Threads::Threads)
add_test(NAME cuda_current_device_test COMMAND cuda_current_device_test)

# A process loads one driver, so each case runs alone, with the folder of its name searched first.
add_library(cuda_old_driver MODULE old_driver.c)
set_target_properties(cuda_old_driver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY old_driver)
add_cuda_test_program(cuda_no_gpu_test no_gpu_test.cpp)
target_link_libraries(cuda_no_gpu_test PRIVATE lockstep)
add_dependencies(cuda_no_gpu_test lockstep_cuda cuda_old_driver)
set(drivers own_driver old_driver)
find_file(stub libcuda.so HINTS "${CUDAToolkit_LIBRARY_DIR}/stubs" NO_DEFAULT_PATH NO_CACHE)
if(stub)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/stub_driver")
  file(CREATE_LINK "${stub}" "${CMAKE_CURRENT_BINARY_DIR}/stub_driver/libcuda.so.1" SYMBOLIC)
  list(APPEND drivers stub_driver)
  add_test(NAME cuda_attention_test COMMAND cuda_plans_test --run_test=with_stub)
  set_tests_properties(cuda_attention_test PROPERTIES ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/stub_driver")
endif()
foreach(driver ${drivers})
  add_test(NAME cuda_${driver}_test COMMAND cuda_no_gpu_test --run_test=${driver})
  set(search_first "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/${driver}")
  set_tests_properties(cuda_${driver}_test PROPERTIES
    ENVIRONMENT_MODIFICATION "${search_first};CUDA_VISIBLE_DEVICES=set:-1")
endforeach()
