if(NOT TARGET lockstep_python)
  add_test(NAME onnx COMMAND "${CMAKE_COMMAND}" -E echo "SKIPPED: LOCKSTEP_PYTHON is off")
  set_tests_properties(onnx PROPERTIES SKIP_REGULAR_EXPRESSION "^SKIPPED")
  return()
endif()
get_directory_property(python DIRECTORY "${PROJECT_SOURCE_DIR}/python" DEFINITION Python_EXECUTABLE)
add_test(NAME onnx COMMAND "${python}" -B -m unittest discover -v -s "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(onnx PROPERTIES TIMEOUT 600
  ENVIRONMENT "${environment};PYTHONPATH=${PROJECT_BINARY_DIR}/python;GLOG_minloglevel=2")
