# shellcheck shell=bash
# Cases in interactive shells, in steps, and in jobs whose nodes differ.

# Puts two commands on the PATH, beside our programs. `train NAME` trains, with NAME as its snapshot
# prefix. `where NAME` makes a rank note its number, its node and its GPUs.
prepare_commands() {
  [[ ! -d commands ]] || return 0
  [[ -f solver.prototxt ]] || write_solver
  mkdir commands
  cat >commands/train <<'END'
#!/bin/sh
exec trainer --cpu --solver solver.prototxt --set "snapshot_prefix: '$1'"
END
  cat >commands/where <<'END'
#!/bin/sh
echo "$PMIX_RANK@$(hostname):$CUDA_VISIBLE_DEVICES" >>"$1.ranks"
END
  chmod +x commands/*
  export PATH=$PWD/commands:$LOCKSTEP_BIN:$PATH
}

# usage: expect_ranks NAME RANK@NODE:GPUS...
expect_ranks() {
  local got
  got=$(sort "$1.ranks" | xargs) || true
  [[ $got == "${*:2}" ]] || fail "the ranks of $1 are: $got"
}

expect_one_rank() {
  [[ -f $1_iter_20.caffemodel ]] || fail "$1 did not train"
  ! cmp -s {plain,"$1"}_iter_20.caffemodel || fail "$1 trained on two ranks"
}

# usage: type_into_shell NAME COMMAND LINE
# Runs COMMAND on a terminal, and types LINE into the shell that it opens.
type_into_shell() {
  prepare_commands
  echo "{ $3; } </dev/null; exit" | SHELL=/bin/sh timeout 100 script -qec "$2" /dev/null \
    >"$1.log" 2>&1 || fail "this failed in the shell of $2: $3"
}

# usage: in_job NAME SALLOC_FLAGS SCRIPT
in_job() {
  prepare_commands
  # shellcheck disable=SC2086
  timeout --kill-after=5 100 salloc --quiet --partition=both $2 sh -ec "$3" </dev/null \
    >"$1.log" 2>&1 || fail "this failed in a job of $2: $3"
}

queue_is_empty() { [[ -z $(squeue --noheader) ]]; }

# usage: in_batch_job NAME SBATCH_FLAGS SCRIPT
in_batch_job() {
  prepare_commands
  # shellcheck disable=SC2086
  sbatch --quiet --partition=both $2 --output="$1.log" --wrap "$3"
  await 100 queue_is_empty
}

the_programs_work_in_the_shell_of_srun() {
  local plugin
  for plugin in none pmi2 pmix; do
    type_into_shell "$plugin" "srun --mpi=$plugin --gres=gpu:2 --ntasks-per-node=2 --pty sh" \
      "train $plugin-alone && predictor --version && launcher -- train $plugin"
    expect_one_rank "$plugin-alone"
    grep -q 'step has 2 tasks, but' "$plugin.log" || fail "the lone rank gave no warning"
    expect_plain_weights "$plugin"
  done
  type_into_shell nested 'srun -p both --mpi=pmix --nodes=2 --ntasks=2 --pty sh' \
    'srun --overlap train nested && launcher --starter mpirun -- train mpirun-shell &&
      ! srun --overlap --mpi=none train unconnected'
  expect_plain_weights nested
  expect_plain_weights mpirun-shell
  [[ ! -f unconnected_iter_20.caffemodel ]] || fail "a step of the shell trained without MPI"
  type_into_shell no-tasks 'srun --gres=gpu:2 --pty sh' 'launcher -- where no-tasks'
  expect_ranks no-tasks 0@node-a:0,1 1@node-a:0,1
}

a_script_under_srun_pty_is_no_interactive_shell() {
  prepare_commands
  printf '%s\n' '#!/bin/bash' 'train wrapped' 'exit $?' >commands/wrapper
  chmod +x commands/wrapper
  local command
  for command in wrapper 'timeout 60 train wrapped' 'bash -c "cd .; train wrapped && true"'; do
    ! timeout 60 script -qec "srun --mpi=none --ntasks=2 --pty $command" /dev/null </dev/null \
      >wrapped.log 2>&1 || fail "$command succeeded without MPI"
    [[ ! -f wrapped_iter_20.caffemodel ]] || fail "$command trained alone"
  done
  type_into_shell timed "srun --mpi=pmix --ntasks=2 --pty sh -c 'timeout 60 train timed; true'" :
  expect_plain_weights timed
  type_into_shell inner "srun --ntasks=2 --pty sh -c 'bash --rcfile /dev/null; true'" 'train inner'
  expect_one_rank inner
}

the_shell_of_salloc_stands_for_its_whole_job() {
  type_into_shell salloc 'salloc -p both --nodes=2 --ntasks-per-node=1 --gres=gpu:1' \
    'train salloc-alone && launcher -- train salloc && launcher -- where salloc'
  expect_one_rank salloc-alone
  expect_plain_weights salloc
  expect_ranks salloc 0@node-a:0 1@node-b:0
}

a_step_keeps_the_launcher_on_its_own_nodes_and_gpus() {
  in_job step '--nodes=2 --ntasks-per-node=2 --gres=gpu:2' '
    srun -N1 -n1 -w node-b launcher -- train step
    srun -N1 -n1 -w node-b launcher --starter srun -- where step
    srun -N1 -n1 -w node-b --ntasks-per-node=1 --gres=gpu:1 launcher -- where one-gpu'
  expect_plain_weights step
  expect_ranks step 0@node-b:0,1 1@node-b:0,1
  expect_ranks one-gpu 0@node-b:0
  in_job all-cpus '-w node-a -n1 -c2 --gres=gpu:2' '
    srun -n1 -c2 --gres=gpu:1 launcher -- where all-cpus'
  expect_ranks all-cpus 0@node-a:0
  in_job preserved '--nodes=2 --ntasks-per-node=2 --gres=gpu:2' '
    srun -N1 -n1 -w node-b --preserve-env launcher -- where preserved'
  expect_ranks preserved 0@node-b:0,1 1@node-b:0,1
  type_into_shell part 'salloc -p both -N2 -n4 --gpus=4 srun -N1 -n2 -w node-b --gpus=2 --pty sh' \
    'launcher -- where part'
  expect_ranks part 0@node-b:0,1 1@node-b:0,1
}

unequal_gpus_get_a_rank_each() {
  local all=('0@node-a:0,1' '1@node-a:0,1' '2@node-b:0,1,2' '3@node-b:0,1,2' '4@node-b:0,1,2')
  in_job five --gpus=5 '
    launcher -- where five
    launcher --exclude node-b -- where two
    launcher -- train five'
  in_batch_job three --gpus=5 '
    launcher --exclude node-a -- where three
    launcher --starter mpirun -- where five-mpirun
    launcher --starter mpirun --exclude node-a -- where three-mpirun'
  expect_ranks five-mpirun "${all[@]}"
  expect_ranks three {0,1,2}@node-b:0,1,2
  expect_ranks three-mpirun {0,1,2}@node-b:0,1,2
  expect_ranks five "${all[@]}"
  expect_ranks two "${all[@]:0:2}"
  grep -q 'Rank 4: node-b, CPU' five.log || fail "five ranks did not train together"
  type_into_shell five-shell 'salloc -p both --gpus=5' 'launcher -- where five-shell'
  expect_ranks five-shell "${all[@]}"
  type_into_shell four 'salloc -p both --nodes=2 --gpus=4' 'launcher --starter mpirun -- where four'
  expect_ranks four 0@node-a:0,1 1@node-a:0,1 2@node-b:0,1 3@node-b:0,1
}

tasks_for_each_gpu_get_a_rank_each() {
  in_batch_job per-gpu '-w node-a --gpus=2 --ntasks-per-gpu=1' 'launcher -- where per-gpu'
  expect_ranks per-gpu {0,1}@node-a:0,1
  in_batch_job spread '--nodes=2 --ntasks=4 --ntasks-per-gpu=1' '
    launcher -- where spread
    launcher --starter mpirun -- where spread-mpirun
    launcher --exclude node-a -- where spread-part'
  expect_ranks spread-part {0,1}@node-b:0,1
  expect_ranks spread {0,1}@node-a:0,1 {2,3}@node-b:0,1
  expect_ranks spread-mpirun {0,1}@node-a:0,1 {2,3}@node-b:0,1
}

# It waits for the ranks, and not for srun. In Slurm 22.05, the components of a step race for one
# thread of srun's PMIx plugin, and srun then never ends.
a_heterogeneous_job_is_refused_with_a_remedy_that_works() {
  # shellcheck disable=SC2016
  in_job components '-w node-a : --partition=both -w node-b' '
    ! launcher --error_file refusal -- train refused || exit
    : >ended
    $(grep -o "srun [^\`]*" refusal) sh -c "train components && echo >>ended" &
    while kill -0 $! && [ "$(wc -l <ended)" != 2 ]; do sleep 0.1; done
    kill -KILL $! || true
    [ "$(wc -l <ended)" = 2 ]'
  grep -q heterogeneous refusal || fail "the error does not name the cause"
  expect_plain_weights components
}

tasks_without_mpi_do_not_train() {
  prepare_commands
  ! timeout 60 srun -p both --nodes=2 --mpi=none train none >none.log 2>&1 || fail "none succeeded"
  grep -q '^error: srun started 2 tasks without MPI' none.log || fail "the cause is not named"
  # Debian builds Open MPI without PMI-2, and Open MPI says so itself.
  ! timeout 60 srun -p both --nodes=2 --mpi=pmi2 train pmi2 >pmi2.log 2>&1 || fail "pmi2 succeeded"
  grep -q 'PMI support' pmi2.log || fail "the cause is not named"
  ! timeout 60 script -qec 'srun --ntasks=2 --pty train pty' /dev/null </dev/null >pty.log 2>&1 ||
    fail "the tasks of srun --pty succeeded"
  ! grep Iteration none.log pmi2.log pty.log || fail "a task trained"
}

one_task_trains_alone_whatever_its_plugin() {
  in_job one --ntasks=1 '
    srun --mpi=pmi2 train one-pmi2
    srun --mpi=pmix sh -c "train one-first && train one-second"'
  expect_one_rank one-pmi2
  expect_one_rank one-second
}

# sbatch passes on all the variables of the step.
a_job_from_a_step_does_not_take_that_step_for_its_own() {
  type_into_shell submitted 'srun --mpi=pmix --ntasks=2 --pty sh' \
    'sbatch -p both -w node-b --ntasks=2 --gres=gpu:2 --array=0 --output=array.log \
      --wrap "train array-alone && launcher -- where array"'
  await 60 queue_is_empty
  expect_one_rank array-alone
  expect_ranks array 0@node-b:0,1 1@node-b:0,1
}
