# shellcheck shell=bash disable=SC2154
# Cases that submit examples/slurm to one node, and stop, pre-empt and requeue it.

# usage: submit NAME TRAINER_FLAG...
submit() {
  job=$(sbatch --parsable --nodes=1 --gres=gpu:2 --ntasks-per-node=2 --cpus-per-task=1 \
    --output="$1.log" "$source/examples/slurm/train.sbatch" "${@:2}")
}

job_has() { [[ $(scontrol show job "$job") == *"$1"* ]]; }
job_has_ended() { job_has JobState=COMPLETED || job_has JobState=FAILED; }
lines_in() { (($(grep -c "$2" "$1") == $3)); }

train_by() {
  [[ -f solver.prototxt ]] || write_solver
  STARTER=$2 submit "$1" --solver solver.prototxt --set "snapshot_prefix: \"$1\""
  await 60 job_has_ended
  job_has ExitCode=0:0 || fail "the job failed"
  grep -q "^launcher: .*/$1 " "$1.log" || fail "$1 did not start the job"
  expect_plain_weights "$1"
}

srun_equals_a_plain_run() { train_by srun ''; }
mpirun_equals_a_plain_run() { train_by mpirun mpirun; }

a_fault_under_srun_reaches_the_launcher() {
  ! timeout 60 salloc --quiet --ntasks=2 "$LOCKSTEP_BIN/launcher" --error_file fault -- \
    "$LOCKSTEP_BIN/trainer" --cpu --solver gone.prototxt >fault.log 2>&1 || fail "the job succeeded"
  grep -q '^launcher: .*/srun ' fault.log || fail "srun did not start the job"
  expect_fault_in fault.log gone.prototxt
}

# Its ranks run until they are stopped, take a moment to snapshot, and finish at once if resumed.
submit_endless_job() {
  mkdir -p stand-in
  ln -sf "$LOCKSTEP_BIN/launcher" stand-in
  cat >stand-in/trainer <<'END'
#!/bin/bash
snapshot=$SLURM_JOB_ID-${PMIX_RANK:-$PMI_RANK}.snapshot
if [[ $1 == --resume && -f $snapshot ]]; then exec echo resumed; fi
trap 'trap "" TERM USR2; sleep 0.5; touch $snapshot; exit $LOCKSTEP_STOP_STATUS' TERM USR2
echo "running on $CUDA_VISIBLE_DEVICES"
while :; do sleep 0.1; done
END
  chmod +x stand-in/trainer
  LOCKSTEP_BIN=$PWD/stand-in submit "$1"
  await 20 lines_in "$1.log" '^running on 0,1' 2
}

expect_to_resume() {
  await 30 job_has JobState=PENDING
  sleep 1  # Slurm refuses to start a job in the second that it ended.
  scontrol update JobId="$job" StartTime=now
  await 60 job_has_ended
  job_has Restarts=1 || fail "the job was not requeued once"
  lines_in "$1.log" '^resumed' 2 || fail "the ranks did not resume"
}

the_warning_of_the_time_limit_snapshots_and_requeues() {
  submit_endless_job warned
  scancel --batch --signal USR2 "$job"
  expect_to_resume warned
}

a_preempted_job_snapshots_and_is_requeued() {
  submit_endless_job preempted
  sbatch --quiet --partition high --exclusive --output /dev/null --wrap true
  expect_to_resume preempted
}

a_job_that_leaves_within_its_grace_time_is_requeued() {
  scontrol update PartitionName=low GraceTime=60
  submit_endless_job graced
  sbatch --quiet --partition high --exclusive --output /dev/null --wrap true
  expect_to_resume graced
  scontrol update PartitionName=low GraceTime=0
}

a_cancelled_job_snapshots_and_is_not_requeued() {
  submit_endless_job cancelled
  scancel "$job"
  await 30 job_has JobState=CANCELLED
  [[ -f $job-0.snapshot && -f $job-1.snapshot ]] || fail "there is no snapshot"
}

# Under scripts/simulate-gpu --gpus 2. Slurm shows each task its own GPU alone.
a_gpu_for_each_task_trains_as_the_cpu_does() {
  write_solver
  timeout 60 srun --mpi=pmix --ntasks=2 --gpus-per-task=1 "$LOCKSTEP_BIN/trainer" \
    --solver solver.prototxt --set 'solver_mode: GPU precision: FP32 snapshot_prefix: "tasks"' \
    >tasks.log 2>&1 || fail "the run failed"
  grep -q '2 ranks, connected by NCCL' tasks.log || fail "the ranks did not take NCCL"
  lines_in tasks.log 'Rank .: node-a, GPU 0' 2 || fail "a task saw more than its own GPU"
  expect_plain_losses tasks.log
}
