# Each folder of tests is the CTest entry of the same name, and FOLDER_VARIANT runs a part of a folder
# in another way. The folders fixtures, simulator and support hold what the tests share.
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS unit_test_framework)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(LOCKSTEP_OPENCV_PYTHON "${Python3_EXECUTABLE}" CACHE FILEPATH
  "The interpreter of the tests in Python, with the packages of tests/requirements.txt")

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
# Optimised, since they loop over every number of whole nets.
set_source_files_properties(support/device_arrays.cpp support/random_fusions.cpp
  support/reference_device.cpp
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
target_link_libraries(unit_tests PRIVATE lockstep_launcher JPEG::JPEG TIFF::TIFF GIF::GIF ZLIB::ZLIB
  ${CMAKE_DL_LIBS})
add_test_program(rank_tests ranks)
target_link_libraries(rank_tests PRIVATE MPI::MPI_CXX)
add_test_program(corpus_tests corpus)
add_test_program(program_tests programs)
target_link_libraries(program_tests PRIVATE lockstep_launcher)
add_dependencies(program_tests
  trainer launcher convert_mnist_data extract_features convert_imageset compute_image_mean)

# A benchmark for gpu-check. On the CPU, its test only checks that it calls every kernel.
add_executable(kernel_bandwidth kernel_bandwidth/kernel_bandwidth.cpp)
target_compile_options(kernel_bandwidth PRIVATE -O0)
target_link_libraries(kernel_bandwidth PRIVATE lockstep)
add_dependencies(tests kernel_bandwidth)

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
add_executable(trainer_probe packages/trainer_probe.cpp)
target_link_libraries(trainer_probe PRIVATE lockstep MPI::MPI_CXX)
add_dependencies(tests trainer_probe predictor)

set(here "${CMAKE_CURRENT_SOURCE_DIR}")
set(environment
  BOOST_TEST_REPORT_LEVEL=short BOOST_TEST_COLOR_OUTPUT=0 "LOCKSTEP_BIN=${LOCKSTEP_BIN_DIR}" "MPIRUN=${MPIEXEC_EXECUTABLE}"
  "LOCKSTEP_SOURCE=${PROJECT_SOURCE_DIR}" "LOCKSTEP_CACHE_DIR=${PROJECT_BINARY_DIR}/cache"
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_pml=ob1  # Otherwise each job spends 0.2 s looking for a fabric.
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
# Open MPI leaks, in plugins that it has unloaded by the time that a suppression could name them.
set(allow_leaks ASAN_OPTIONS=detect_leaks=0)
set(import_lockstep "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
set(discover -B -m unittest discover -v -s)
set(unittest "${LOCKSTEP_OPENCV_PYTHON}" ${discover})

# usage: add_entry(NAME COMMAND... [VARIABLES NAME=VALUE...])
function(add_entry name)
  cmake_parse_arguments(PARSE_ARGV 1 entry "" "" VARIABLES)
  add_test(NAME ${name} COMMAND ${entry_UNPARSED_ARGUMENTS})
  # An mpirun that ends can remove the session folder that another entry's has just made.
  set(sessions "OMPI_MCA_orte_tmpdir_base=${CMAKE_CURRENT_BINARY_DIR}/sessions/${name}")
  set(variables ${environment} ${sessions} ${entry_VARIABLES})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${variables}")
endfunction()

# `make test` runs two entries at a time, since most wait or use one core. These have more busy ranks
# than a small machine has cores, so they run alone, and first.
function(run_alone)
  set_tests_properties(${ARGN} PROPERTIES RUN_SERIAL ON COST 1000)
endfunction()

function(add_skipped_entry name reason)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "SKIPPED: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^SKIPPED")
endfunction()

add_entry(unit unit_tests)
add_entry(unit_few_threads unit_tests --run_test=cpu_device
  VARIABLES OMP_THREAD_LIMIT=2 OMP_DYNAMIC=true)
add_entry(ranks "${MPIEXEC_EXECUTABLE}" -np 3 $<TARGET_FILE:rank_tests> VARIABLES ${allow_leaks})
add_entry(ranks_sixteen "${MPIEXEC_EXECUTABLE}" -np 16 $<TARGET_FILE:rank_tests>
  --run_test=invariance/all_ranks_split_a_batch_of_35 VARIABLES ${allow_leaks})
run_alone(ranks ranks_sixteen)
add_entry(programs program_tests VARIABLES ${allow_leaks})
add_entry(corpus corpus_tests)
add_entry(kernel_bandwidth kernel_bandwidth --cpu --small)

foreach(folder IN ITEMS benchmarks scripts)
  add_test(NAME ${folder} COMMAND Python3::Interpreter ${discover} "${here}/${folder}")
endforeach()
foreach(folder IN ITEMS jobs predictor)
  add_entry(${folder} ${unittest} "${here}/${folder}" VARIABLES ${allow_leaks})
endforeach()
foreach(folder IN ITEMS compatibility docs)
  add_entry(${folder} ${unittest} "${here}/${folder}" VARIABLES ${import_lockstep} ${allow_leaks})
endforeach()
# It starts the probe hundreds of times, and each would wait for UCX to hook the allocator.
add_entry(opencv ${unittest} "${here}/opencv"
  VARIABLES "LOCKSTEP_IMAGE_PROBE=$<TARGET_FILE:image_probe>" UCX_MEM_EVENTS=no)

foreach(folder IN ITEMS python onnx examples models)
  if(TARGET lockstep_python)
    add_dependencies(tests lockstep_python)
    get_directory_property(python DIRECTORY "${PROJECT_SOURCE_DIR}/python" DEFINITION Python_EXECUTABLE)
    add_entry(${folder} "${python}" ${discover} "${here}/${folder}"
      VARIABLES ${import_lockstep} GLOG_minloglevel=2)
  else()
    add_skipped_entry(${folder} "LOCKSTEP_PYTHON is off")
  endif()
endforeach()

foreach(folder IN ITEMS two_hosts slurm)
  add_test(NAME ${folder} COMMAND "${here}/${folder}/run")
  set_tests_properties(${folder} PROPERTIES TIMEOUT 300
    ENVIRONMENT "LOCKSTEP_BIN=${LOCKSTEP_BIN_DIR};${allow_leaks}" SKIP_REGULAR_EXPRESSION "^SKIPPED")
endforeach()

set(packaging ${allow_leaks} "LOCKSTEP_BUILD=${PROJECT_BINARY_DIR}"
  "LOCKSTEP_PROBE=$<TARGET_FILE:trainer_probe>" "CMAKE=${CMAKE_COMMAND}" "CXX=${CMAKE_CXX_COMPILER}")
if(LOCKSTEP_SANITIZE)
  list(APPEND packaging CXXFLAGS=-fsanitize=${LOCKSTEP_SANITIZE})
elseif(LOCKSTEP_PYTHON)
  list(APPEND packaging "MODULE_PYTHON=${LOCKSTEP_OPENCV_PYTHON}")
endif()
add_entry(packages Python3::Interpreter -B -m unittest -v test_cmake_package test_trainer_api
  VARIABLES ${packaging})
set_tests_properties(packages PROPERTIES WORKING_DIRECTORY "${here}/packages")
if(LOCKSTEP_PYTHON AND NOT LOCKSTEP_SANITIZE)
  add_entry(packages_wheel "${LOCKSTEP_OPENCV_PYTHON}" -B "${here}/packages/test_wheel.py" -v
    VARIABLES ${packaging})
  set_tests_properties(packages packages_wheel PROPERTIES RESOURCE_LOCK install_manifest)
else()
  add_skipped_entry(packages_wheel "it needs LOCKSTEP_PYTHON, and no sanitizer.")
endif()

if(LOCKSTEP_CUDA)
  include(simulated_gpu.cmake)
else()
  add_skipped_entry(gpu "this build has no CUDA back end")
endif()
