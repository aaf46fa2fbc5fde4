cmake_minimum_required(VERSION 3.22)
project(Lockstep VERSION 0.1.0 LANGUAGES C CXX)

option(LOCKSTEP_CPU_ONLY "Leave the CUDA back end out, even if the toolkit is there" OFF)
option(LOCKSTEP_PYTHON "Build the Python module, for Python_EXECUTABLE" OFF)
option(LOCKSTEP_TESTS "Offer the target `tests`" ON)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "The sanitizers to build with, as -fsanitize takes them")
set(LOCKSTEP_BIN_DIR "${PROJECT_BINARY_DIR}/bin" CACHE PATH "Where the programs go")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

add_custom_target(generated_sources)  # All that a linter needs of a build.
add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(tools)
if(LOCKSTEP_PYTHON)
  if(LOCKSTEP_OPENCV_PYTHON AND NOT Python_EXECUTABLE)  # The tests must be able to import it.
    set(Python_EXECUTABLE "${LOCKSTEP_OPENCV_PYTHON}")
  endif()
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)
if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
