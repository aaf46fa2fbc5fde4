# What find_package(Lockstep) reads. The public headers need only the standard library, so there is
# nothing else to find.
if(TARGET Lockstep::lockstep)
  return()
endif()

get_filename_component(_lockstep_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_lockstep_prefix "${_lockstep_prefix}/../../.." ABSOLUTE)
add_library(Lockstep::lockstep SHARED IMPORTED)
set_target_properties(Lockstep::lockstep PROPERTIES
  IMPORTED_LOCATION "${_lockstep_prefix}/lib/liblockstep.so"
  IMPORTED_SONAME liblockstep.so
  INTERFACE_INCLUDE_DIRECTORIES "${_lockstep_prefix}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_20)
unset(_lockstep_prefix)
