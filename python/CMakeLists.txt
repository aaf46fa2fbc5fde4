# The Python package. PYTHONPATH=<build>/python imports it without installing.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.Embed)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package "${CMAKE_CURRENT_BINARY_DIR}/lockstep")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/lockstep" lockstep/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/lockstep/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${LOCKSTEP_BIN_DIR}" "${package}/bin" SYMBOLIC)

# Any release of Protobuf reads descriptors, whereas generated code suits only a few.
file(GLOB schemas CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/proto/*.proto")
add_custom_command(OUTPUT "${package}/schema.pb"
  COMMAND protobuf::protoc --include_imports "--descriptor_set_out=${package}/schema.pb"
    "-I${PROJECT_SOURCE_DIR}" ${schemas}
  DEPENDS ${schemas} VERBATIM)
add_custom_target(lockstep_python ALL DEPENDS "${package}/schema.pb")

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${bindings})
target_link_libraries(_core PRIVATE lockstep_predictor system::gflags MPI::MPI_CXX OpenMP::OpenMP_CXX
  ${CMAKE_DL_LIBS})
target_compile_definitions(_core PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}"
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(lockstep_python _core)

# What a program loads for its first Python layer.
if(Python_Development.Embed_FOUND AND NOT Python_LIBRARIES MATCHES "\\.a$")
  add_library(lockstep_embedding MODULE embedding/start_python.cpp)
  target_link_libraries(lockstep_embedding PRIVATE lockstep Python::Python)
  target_compile_definitions(lockstep_embedding
    PRIVATE LOCKSTEP_PYTHON_EXECUTABLE="${Python_EXECUTABLE}")
  set_target_properties(lockstep_embedding PROPERTIES OUTPUT_NAME lockstep_python)
  add_dependencies(lockstep_python lockstep_embedding)
else()
  message(STATUS "${Python_EXECUTABLE} has no shared libpython, so trainer gets no Python layers")
endif()
