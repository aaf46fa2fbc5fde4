file(GLOB schemas CONFIGURE_DEPENDS *.proto)
foreach(schema IN LISTS schemas)
  get_filename_component(name "${schema}" NAME_WE)
  list(APPEND generated "${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc"
                        "${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h")
endforeach()
add_custom_command(OUTPUT ${generated}
  COMMAND protobuf::protoc "--cpp_out=${PROJECT_BINARY_DIR}" "-I${PROJECT_SOURCE_DIR}" ${schemas}
  DEPENDS ${schemas} VERBATIM)
add_custom_target(lockstep_schema DEPENDS ${generated})

add_library(lockstep_proto OBJECT ${generated})
add_dependencies(lockstep_proto lockstep_schema)
add_dependencies(generated_sources lockstep_schema)
target_include_directories(lockstep_proto SYSTEM PUBLIC "${PROJECT_BINARY_DIR}")
target_link_libraries(lockstep_proto PUBLIC protobuf::libprotobuf)
target_compile_options(lockstep_proto PRIVATE $<$<CONFIG:Release>:-O1>)
