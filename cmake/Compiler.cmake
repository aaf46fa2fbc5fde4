# The language, warnings and output folders of all targets.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# Every target of ours links this.
add_library(lockstep_settings INTERFACE)
target_include_directories(lockstep_settings
  INTERFACE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
set(flags -Wall -Wextra -Wshadow=local -Wno-missing-field-initializers -fno-semantic-interposition)
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(REMOVE_ITEM flags -Wshadow=local)
endif()
if(LOCKSTEP_WERROR)
  list(APPEND flags -Werror)
endif()
set(LOCKSTEP_WARNINGS ${flags})
if(LOCKSTEP_SANITIZE)
  # The first fault ends the program, so that no test passes over one. -O1 keeps its trace whole.
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  list(APPEND flags -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(lockstep_settings INTERFACE -fsanitize=${LOCKSTEP_SANITIZE})
endif()
target_compile_options(lockstep_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

# Most of a file's time goes into the same headers and templates, so a few are compiled as one.
function(compile_in_batches target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()
