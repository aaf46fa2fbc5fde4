add_executable(trainer_probe trainer_probe.cpp)
target_link_libraries(trainer_probe PRIVATE lockstep MPI::MPI_CXX)
add_dependencies(tests trainer_probe)

set(here "${CMAKE_CURRENT_SOURCE_DIR}")
add_test(NAME includes COMMAND Python3::Interpreter -B "${here}/../scripts/test_includes.py")
add_test(NAME trainer_api COMMAND Python3::Interpreter -B "${here}/test_trainer_api.py" -v)
add_test(NAME cmake_package COMMAND Python3::Interpreter -B "${here}/test_cmake_package.py" -v)
if(LOCKSTEP_PYTHON AND NOT LOCKSTEP_SANITIZE)
  add_test(NAME wheel COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B "${here}/test_wheel.py" -v)
else()
  add_test(NAME wheel
    COMMAND "${CMAKE_COMMAND}" -E echo "SKIPPED: it needs LOCKSTEP_PYTHON, and no sanitizer.")
  set_tests_properties(wheel PROPERTIES SKIP_REGULAR_EXPRESSION "^SKIPPED")
endif()

set(variables ${environment} ASAN_OPTIONS=detect_leaks=0 "LOCKSTEP_BUILD=${PROJECT_BINARY_DIR}"
  "LOCKSTEP_PROBE=$<TARGET_FILE:trainer_probe>" "CMAKE=${CMAKE_COMMAND}" "CXX=${CMAKE_CXX_COMPILER}")
if(LOCKSTEP_SANITIZE)
  list(APPEND variables CXXFLAGS=-fsanitize=${LOCKSTEP_SANITIZE})
elseif(LOCKSTEP_PYTHON)
  list(APPEND variables "MODULE_PYTHON=${LOCKSTEP_OPENCV_PYTHON}")
endif()
set_tests_properties(trainer_api cmake_package wheel PROPERTIES TIMEOUT 300 ENVIRONMENT "${variables}")
