add_test(NAME transformers
  COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B -m unittest discover -v -s "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(transformers PROPERTIES TIMEOUT 600
  ENVIRONMENT "${environment};PYTHONPATH=${PROJECT_BINARY_DIR}/python;ASAN_OPTIONS=detect_leaks=0")
