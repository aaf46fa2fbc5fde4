# What `cmake --install` gives, and the part of the wheel that python/ does not. Both can be moved.
#
#   The prefix   bin/lockstep-* -> libexec/lockstep/*   lib/   include/lockstep/
#   The wheel    lockstep/bin/*                         lockstep/lib/
include(CMakePackageConfigHelpers)

function(targets_in folder wanted_type result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(NOT type STREQUAL wanted_type)
      list(REMOVE_ITEM targets ${target})
    endif()
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

targets_in(tools EXECUTABLE programs)
set(libraries lockstep)
if(LOCKSTEP_CUDA)
  list(APPEND libraries lockstep_cuda)
endif()

# Other people's libraries stay where the build found them, such as conda-env/ or a cluster's MPI.
set_property(TARGET ${programs} ${libraries} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
set_property(TARGET ${libraries} PROPERTY INSTALL_RPATH $ORIGIN ${CMAKE_BUILD_RPATH})
set_property(TARGET ${programs}
  PROPERTY INSTALL_RPATH $ORIGIN/../lib $ORIGIN/../../lib ${CMAKE_BUILD_RPATH})
if(LOCKSTEP_PYTHON)
  targets_in(python MODULE_LIBRARY modules)
  set_property(TARGET ${modules} APPEND PROPERTY INSTALL_RPATH ${CMAKE_BUILD_RPATH})
endif()

install(TARGETS ${libraries} DESTINATION lib)
install(TARGETS ${programs} DESTINATION libexec/lockstep)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/package")
foreach(program IN LISTS programs)
  set(link "${PROJECT_BINARY_DIR}/package/lockstep-${program}")
  file(CREATE_LINK ../libexec/lockstep/${program} "${link}" SYMBOLIC)
  install(FILES "${link}" DESTINATION bin)
endforeach()
install(DIRECTORY include/lockstep DESTINATION include)

set(version_file "${PROJECT_BINARY_DIR}/package/LockstepConfigVersion.cmake")
write_basic_package_version_file("${version_file}" COMPATIBILITY SameMajorVersion)
install(FILES cmake/LockstepConfig.cmake "${version_file}" DESTINATION lib/cmake/Lockstep)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS ${libraries} DESTINATION lockstep/lib ${in_wheel})
install(TARGETS ${programs} DESTINATION lockstep/bin ${in_wheel})
install(FILES scripts/wheel/_lockstep_programs.py DESTINATION . ${in_wheel})
