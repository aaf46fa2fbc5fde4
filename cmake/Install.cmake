# What `cmake --install` gives, and what the wheel holds. Both can be moved.
#
#                Programs                               Libraries       Python package
#   The prefix   bin/lockstep-* -> libexec/lockstep/*   lib/            python/lockstep/
#   The wheel    lockstep/bin/*                         lockstep/lib/   lockstep/
include(CMakePackageConfigHelpers)

function(install_link name target destination)
  set(link "${PROJECT_BINARY_DIR}/package/${name}")
  file(CREATE_LINK ${target} "${link}" SYMBOLIC)
  install(FILES "${link}" DESTINATION ${destination})
endfunction()

function(install_python_package destination)
  install(TARGETS _core DESTINATION ${destination} ${ARGN})
  install(FILES "${PROJECT_BINARY_DIR}/python/lockstep/schema.pb" DESTINATION ${destination} ${ARGN})
  install(DIRECTORY python/lockstep/ DESTINATION ${destination} ${ARGN} PATTERN __pycache__ EXCLUDE)
endfunction()

get_directory_property(programs DIRECTORY tools BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM programs lockstep_program lockstep_launcher lockstep_predictor)
set(libraries lockstep)
foreach(module IN ITEMS lockstep_cuda lockstep_embedding)
  if(TARGET ${module})
    list(APPEND libraries ${module})
  endif()
endforeach()

# Other people's libraries stay where the build found them, such as conda-env/ or a cluster's MPI.
set_property(TARGET ${programs} ${libraries} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
set_property(TARGET ${libraries} PROPERTY INSTALL_RPATH $ORIGIN ${CMAKE_BUILD_RPATH})
set_property(TARGET ${programs}
  PROPERTY INSTALL_RPATH $ORIGIN/../lib $ORIGIN/../../lib ${CMAKE_BUILD_RPATH})

install(TARGETS ${libraries} DESTINATION lib)
install(TARGETS ${programs} DESTINATION libexec/lockstep)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/package")
foreach(program IN LISTS programs)
  install_link(lockstep-${program} ../libexec/lockstep/${program} bin)
endforeach()
install(DIRECTORY include/lockstep DESTINATION include)

set(version_file "${PROJECT_BINARY_DIR}/package/LockstepConfigVersion.cmake")
write_basic_package_version_file("${version_file}" COMPATIBILITY SameMajorVersion)
install(FILES cmake/LockstepConfig.cmake "${version_file}" DESTINATION lib/cmake/Lockstep)

if(NOT LOCKSTEP_PYTHON)
  return()
endif()
set_property(TARGET _core PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
set_property(TARGET _core PROPERTY INSTALL_RPATH $ORIGIN/lib ${CMAKE_BUILD_RPATH})
install_python_package(python/lockstep)
install_link(bin ../../libexec/lockstep python/lockstep)
install_link(lib ../../lib python/lockstep)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install_python_package(lockstep ${in_wheel})
install(TARGETS ${libraries} DESTINATION lockstep/lib ${in_wheel})
install(TARGETS ${programs} DESTINATION lockstep/bin ${in_wheel})
install(FILES scripts/wheel/_lockstep_programs.py DESTINATION . ${in_wheel})
