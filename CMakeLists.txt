cmake_minimum_required(VERSION 3.22)
project(Lockstep VERSION 0.1.0 LANGUAGES C CXX)

option(LOCKSTEP_CPU_ONLY "Leave the CUDA back end out, even if the toolkit is there" OFF)
option(LOCKSTEP_TESTS "Offer the target `tests`" ON)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_BIN_DIR "${PROJECT_BINARY_DIR}/bin" CACHE PATH "Where the programs go")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(tools)
if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
