find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS unit_test_framework)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(LOCKSTEP_OPENCV_PYTHON "${Python3_EXECUTABLE}" CACHE FILEPATH
  "A Python that has cv2, PIL and tensorboard, for the comparisons with those")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
set(LOCKSTEP_TEST_DATA "${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_custom_target(tests)

# Test programs find their data in the folder `data` beside them.
set(data "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/data")
file(GLOB net_scripts CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/benchmarks/*.py")
file(MAKE_DIRECTORY "${data}")
add_custom_command(OUTPUT "${data}/unpacked"
  COMMAND "${CMAKE_COMMAND}" -E tar xf "${LOCKSTEP_TEST_DATA}/golden.tar.xz"
  COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/benchmarks/make_nets.py" benchmarks
  COMMAND "${CMAKE_COMMAND}" -E touch unpacked
  DEPENDS "${LOCKSTEP_TEST_DATA}/golden.tar.xz" ${net_scripts}
  WORKING_DIRECTORY "${data}" VERBATIM)
add_custom_target(test_data DEPENDS "${data}/unpacked")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support OBJECT ${support_sources})
add_dependencies(test_support test_data)
compile_in_batches(test_support)
target_include_directories(test_support PUBLIC .)
target_compile_options(test_support PUBLIC -O0)
# These two go through every number of whole nets.
set_source_files_properties(support/device_arrays.cpp support/reference_device.cpp
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(test_support
  PUBLIC lockstep Boost::unit_test_framework nlohmann_json::nlohmann_json system::lmdb)
target_precompile_headers(test_support PRIVATE <boost/test/unit_test.hpp>
  <boost/test/data/test_case.hpp> <filesystem> <fmt/format.h> <proto/solver.pb.h>)

function(add_test_program name)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support)
  target_precompile_headers(${name} REUSE_FROM test_support)
  compile_in_batches(${name})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  add_dependencies(tests ${name})
endfunction()

add_test_program(unit_tests unit/* unit/data/images)
target_link_libraries(unit_tests PRIVATE lockstep_launcher JPEG::JPEG ZLIB::ZLIB ${CMAKE_DL_LIBS})
add_test_program(rank_tests ranks)
add_test_program(corpus_tests corpus)
add_test_program(program_tests programs)
target_link_libraries(program_tests PRIVATE lockstep_launcher)
add_dependencies(program_tests trainer convert_mnist_data extract_features convert_imageset compute_image_mean)

# For gpu-check. On the CPU it only shows that it has every kernel.
add_executable(kernel_bandwidth gpu/kernel_bandwidth.cpp)
target_compile_options(kernel_bandwidth PRIVATE -O0)
target_link_libraries(kernel_bandwidth PRIVATE lockstep)
add_dependencies(tests kernel_bandwidth)
add_test(NAME kernel_bandwidth COMMAND kernel_bandwidth --cpu --small)

if(LOCKSTEP_CUDA)
  add_subdirectory(simulator)
  # The probes are a library, since nvcc should see neither Boost nor a precompiled header.
  add_library(cuda_probes STATIC gpu_back_end/probes.cu)
  target_include_directories(cuda_probes PRIVATE .)
  target_link_libraries(cuda_probes PRIVATE lockstep_cuda_host)
  set_target_properties(cuda_probes PROPERTIES CUDA_ARCHITECTURES 75-virtual)
  # The simulator comes first, so that its functions replace NVIDIA's.
  add_test_program(cuda_tests gpu_back_end)
  target_link_libraries(cuda_tests PRIVATE gpu_simulator cuda_probes lockstep_cuda_host)
  add_dependencies(cuda_tests lockstep_cuda)
endif()

add_executable(image_probe opencv/image_probe.cpp)
target_link_libraries(image_probe PRIVATE lockstep)
add_dependencies(tests image_probe)

add_test(NAME unit COMMAND unit_tests)
add_test(NAME few_threads COMMAND "${CMAKE_COMMAND}" -E env OMP_THREAD_LIMIT=2 OMP_DYNAMIC=true
  $<TARGET_FILE:unit_tests> --run_test=cpu_device)
add_test(NAME ranks COMMAND "${MPIEXEC_EXECUTABLE}" -np 3 $<TARGET_FILE:rank_tests>)
add_test(NAME sixteen_ranks COMMAND "${MPIEXEC_EXECUTABLE}" -np 16 $<TARGET_FILE:rank_tests>
  --run_test=invariance/all_ranks_split_a_batch_of_35)
add_test(NAME jobs COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B -m unittest discover -v
  -s "${CMAKE_CURRENT_SOURCE_DIR}/jobs")
add_test(NAME examples
  COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/examples/test_examples.py" -v)
add_test(NAME programs COMMAND program_tests)
add_test(NAME corpus COMMAND corpus_tests)
add_test(NAME opencv
  COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/opencv/test_opencv.py" -v)
add_test(NAME opencv_images
  COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/opencv/test_images.py" -v)
# It starts the probe hundreds of times, and each would wait for UCX to hook the allocator.
set_tests_properties(opencv_images PROPERTIES TIMEOUT 600
  ENVIRONMENT "LOCKSTEP_IMAGE_PROBE=$<TARGET_FILE:image_probe>;UCX_MEM_EVENTS=no")
add_test(NAME benchmarks
  COMMAND Python3::Interpreter -B -m unittest discover -v -s "${CMAKE_CURRENT_SOURCE_DIR}/benchmarks")
add_test(NAME install
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/scripts/test_install.py" -v)
set(environment
  BOOST_TEST_REPORT_LEVEL=short BOOST_TEST_COLOR_OUTPUT=0 "LOCKSTEP_BIN=${LOCKSTEP_BIN_DIR}" "MPIRUN=${MPIEXEC_EXECUTABLE}"
  "LOCKSTEP_SOURCE=${PROJECT_SOURCE_DIR}" "LOCKSTEP_CACHE_DIR=${PROJECT_BINARY_DIR}/cache"
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
set_tests_properties(unit ranks sixteen_ranks jobs examples programs corpus opencv
  PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")

add_dependencies(program_tests launcher)
add_test(NAME two_hosts COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/cluster/two-hosts")
add_test(NAME slurm COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/cluster/slurm")
set_tests_properties(two_hosts slurm PROPERTIES
  TIMEOUT 300 ENVIRONMENT "LOCKSTEP_BIN=${LOCKSTEP_BIN_DIR}" SKIP_REGULAR_EXPRESSION "^SKIPPED")

# Open MPI leaks, in plugins that it has unloaded by the time that a suppression could name them.
set_property(TEST ranks sixteen_ranks jobs examples programs two_hosts slurm
  APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

foreach(folder IN ITEMS compatibility docs)
  add_test(NAME ${folder} COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B -m unittest discover -v
    -s "${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
endforeach()
set_tests_properties(compatibility docs PROPERTIES TIMEOUT 300
  ENVIRONMENT "${environment};PYTHONPATH=${PROJECT_BINARY_DIR}/python;ASAN_OPTIONS=detect_leaks=0")

foreach(folder IN ITEMS predictor python transformers onnx packages gpu)
  add_subdirectory(${folder})
endforeach()
