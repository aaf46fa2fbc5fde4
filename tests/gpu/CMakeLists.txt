# The tests again, with simulated GPUs as their device, and those that only a GPU can take.
if(NOT LOCKSTEP_CUDA)
  add_test(NAME gpu COMMAND "${CMAKE_COMMAND}" -E echo "SKIPPED: this build has no CUDA back end")
  set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "^SKIPPED")
  return()
endif()
add_dependencies(tests gpu_simulator lockstep_cuda)

set(gpu_environment ${environment} LOCKSTEP_TEST_DEVICE=gpu ASAN_OPTIONS=detect_leaks=0
  "LOCKSTEP_SIMULATOR=$<TARGET_FILE:gpu_simulator>" "LOCKSTEP_BUILD=${PROJECT_BINARY_DIR}"
  "PYTHONPATH=${PROJECT_BINARY_DIR}/python")

function(add_gpu_test name gpus)
  add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/scripts/simulate-gpu" --gpus ${gpus} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${gpu_environment}")
  # A step that fails to be captured still gives the right result.
  if(NOT name STREQUAL gpu_back_end)
    set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "without a CUDA graph")
  endif()
endfunction()

set(tests "${PROJECT_SOURCE_DIR}/tests")
set(unittest "${LOCKSTEP_OPENCV_PYTHON}" -B -m unittest discover -v -s)
add_gpu_test(gpu_back_end 8 $<TARGET_FILE:cuda_tests>)
# The suites that are left out use no device.
add_gpu_test(gpu_unit 2 $<TARGET_FILE:unit_tests> --run_test=!mutation,formats,images,sources,cpu_device)
add_gpu_test(gpu_ranks 4 "${MPIEXEC_EXECUTABLE}" -np 4 $<TARGET_FILE:rank_tests>
  --run_test=!planted_faults)
add_gpu_test(gpu_shared 1 "${MPIEXEC_EXECUTABLE}" -np 3 $<TARGET_FILE:rank_tests>
  --run_test=!planted_faults,random_nets)
add_gpu_test(gpu_one_communicator 3 env NCCL_LAUNCH_ORDER_IMPLICIT=0
  "${MPIEXEC_EXECUTABLE}" -np 3 $<TARGET_FILE:rank_tests> --run_test=invariance/thirteen*)
add_gpu_test(gpu_programs 4 ${unittest} "${tests}/gpu")
add_gpu_test(gpu_jobs 3 ${unittest} "${tests}/jobs" -k test_resuming -k Carried -k a_bad_sample -k a_killed_rank -k a_fault_in_a_loader)
# Which rows a rerun keeps does not depend on the device.
add_gpu_test(gpu_predictor 3 ${unittest} "${tests}/predictor"
  -k test_inputs -k test_jobs -k test_independent_rows)
if(TARGET lockstep_python)
  add_gpu_test(gpu_python 3 env GLOG_minloglevel=2 ${unittest} "${tests}/python")
endif()
add_gpu_test(gpu_two_hosts 2 "${tests}/cluster/two-hosts" two_gpus_on_each_host_train_as_the_cpu_does)
add_gpu_test(gpu_slurm 2 "${tests}/cluster/slurm" a_gpu_for_each_task_trains_as_the_cpu_does)
set_tests_properties(gpu_two_hosts gpu_slurm PROPERTIES SKIP_REGULAR_EXPRESSION "^SKIPPED")
