# The entries on the simulated GPU. The folders gpu_back_end and gpu_programs run only there, and any
# other gpu_FOLDER reruns the tests of FOLDER.
add_dependencies(tests gpu_simulator lockstep_cuda)

function(add_gpu_entry name gpus)
  add_entry(${name} "${PROJECT_SOURCE_DIR}/scripts/simulate-gpu" --gpus ${gpus} ${ARGN}
    VARIABLES LOCKSTEP_TEST_DEVICE=gpu ${allow_leaks} ${import_lockstep}
    "LOCKSTEP_SIMULATOR=$<TARGET_FILE:gpu_simulator>" "LOCKSTEP_BUILD=${PROJECT_BINARY_DIR}")
  # A step that fails to be captured still gives the right result, so only the log shows it.
  if(NOT name STREQUAL gpu_back_end)
    set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "without a CUDA graph")
  endif()
endfunction()

add_gpu_entry(gpu_back_end 8 $<TARGET_FILE:cuda_tests>)
# The suites that are left out use no device.
add_gpu_entry(gpu_unit 2 $<TARGET_FILE:unit_tests> --run_test=!mutation,formats,images,sources,cpu_device)
add_gpu_entry(gpu_ranks 4 "${MPIEXEC_EXECUTABLE}" -np 4 $<TARGET_FILE:rank_tests>
  --run_test=!planted_faults)
add_gpu_entry(gpu_shared 1 "${MPIEXEC_EXECUTABLE}" -np 3 $<TARGET_FILE:rank_tests>
  --run_test=!planted_faults,random_nets)
add_gpu_entry(gpu_ranks_one_communicator 3 env NCCL_LAUNCH_ORDER_IMPLICIT=0
  "${MPIEXEC_EXECUTABLE}" -np 3 $<TARGET_FILE:rank_tests> --run_test=invariance/thirteen*)
run_alone(gpu_ranks gpu_shared gpu_ranks_one_communicator)
add_gpu_entry(gpu_programs 4 ${unittest} "${here}/gpu_programs")
# The jobs in which a device's state is saved, restored or given up.
add_gpu_entry(gpu_jobs 3 ${unittest} "${here}/jobs" -k Carried -k a_snapshot_asked_for -k sigterm
  -k any_number_of_ranks -k kills_at_random -k a_failed_write -k a_bad_sample -k a_killed_rank
  -k a_fault_in_a_loader)
# Which rows a rerun keeps does not depend on the device.
add_gpu_entry(gpu_predictor 3 ${unittest} "${here}/predictor"
  -k test_inputs -k test_jobs -k test_independent_rows -k test_mixed_shapes -k test_masks)
if(TARGET lockstep_python)
  add_gpu_entry(gpu_python 3 env GLOG_minloglevel=2 ${unittest} "${here}/python")
  add_gpu_entry(gpu_models 2 ${unittest} "${here}/models" -k OnEachDevice)
endif()
add_gpu_entry(gpu_two_hosts 2 "${here}/two_hosts/run" two_gpus_on_each_host_train_as_the_cpu_does)
add_gpu_entry(gpu_slurm 2 "${here}/slurm/run" a_gpu_for_each_task_trains_as_the_cpu_does)
set_tests_properties(gpu_two_hosts gpu_slurm PROPERTIES SKIP_REGULAR_EXPRESSION "^SKIPPED")
