add_dependencies(tests predictor convert_imageset compute_image_mean)
add_test(NAME predictor
  COMMAND "${LOCKSTEP_OPENCV_PYTHON}" -B -m unittest discover -v -s "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(predictor PROPERTIES
  TIMEOUT 600 ENVIRONMENT "${environment};ASAN_OPTIONS=detect_leaks=0")
