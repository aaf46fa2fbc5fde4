# shellcheck shell=bash
# For tests that start hosts or daemons. They run in namespaces and a scratch folder of their own,
# so they reach no network, and their processes, links and mounts end with them.

skip() {
  echo "SKIPPED: $0, since $*"
  exit 0
}

# Shows the logs too, the newest last.
fail() {
  # shellcheck disable=SC2011
  ls -tr ./*.log | xargs tail -n 40
  echo "FAILED: $*"
  exit 1
}

need() {
  for program; do command -v "$program" >/dev/null || skip "$program is not installed"; done
}

# usage: await SECONDS COMMAND...
await() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" 2>/dev/null; do
    ((SECONDS < deadline)) || fail "this never came true: $*"
    sleep 0.1
  done
}

# Starts the script again inside, with the same arguments.
enter_sandbox() {
  if [[ -n ${SANDBOX:-} && $$ == 1 ]]; then
    cd "$SANDBOX" || exit
    ip link set lo up
    return
  fi
  local isolate=(unshare --net --uts --ipc --pid --fork --kill-child --mount-proc)
  need ip unshare
  ((EUID == 0)) || skip "only root can make its namespaces"
  "${isolate[@]}" ip link add one type veth peer two 2>/dev/null ||
    skip "this machine does not allow network namespaces"
  LOCKSTEP_BIN=$(realpath "${LOCKSTEP_BIN:-$source/bin}")
  SANDBOX=$(mktemp -d)
  trap 'rm -rf "$SANDBOX"' EXIT
  export LOCKSTEP_BIN SANDBOX TMPDIR=$SANDBOX OMP_NUM_THREADS=1
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  unset "${!SLURM_@}" CUDA_VISIBLE_DEVICES
  "${isolate[@]}" "$(realpath "$0")" "$@"
  exit
}

run_cases() {
  local name
  for name; do
    "$name"
    echo "passed: $name"
  done
}

# usage: name_hosts 'ADDRESS NAME'...
name_hosts() {
  printf '%s\n' '127.0.0.1 localhost' "$@" >hosts
  mount --bind hosts /etc/hosts
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /dev/shm
}

# We become node-a, at 192.0.2.1. A virtual cable leads to the network namespace node-b.
join_two_hosts() {
  hostname node-a
  ip netns add node-b
  ip link add cable type veth peer name cable netns node-b
  ip address add 192.0.2.1/24 dev cable
  ip -n node-b address add 192.0.2.2/24 dev cable
  ip link set cable up
  ip -n node-b link set cable up
  ip -n node-b link set lo up
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self
}

# A net with batch norm, on random numbers. Two ranks sum in one order, so their runs are identical.
write_solver() {
  cat >solver.prototxt <<'END'
solver_mode: CPU random_seed: 1 base_lr: 0.01 momentum: 0.9 lr_policy: "fixed"
max_iter: 20 display: 10
net_param {
  layer { name: "data" type: "DummyData" top: "x" top: "y" dummy_data_param {
    shape { dim: 6 dim: 64 } shape { dim: 6 dim: 64 } data_filler { type: "gaussian" } } }
  layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
    inner_product_param { num_output: 64 weight_filler { type: "xavier" } } }
  layer { name: "norm" type: "BatchNorm" bottom: "fc" top: "fc" }
  layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }
}
END
  "$LOCKSTEP_BIN/launcher" --np 2 -- "$LOCKSTEP_BIN/trainer" --cpu --solver solver.prototxt \
    --set 'snapshot_prefix: "plain"' >plain.log 2>&1 || fail "the run on one host failed"
}

expect_plain_weights() {
  cmp plain_iter_20.caffemodel "$1_iter_20.caffemodel" || fail "$1 ends with other weights"
}

# The losses of a log are those of the run on one host's CPU.
expect_plain_losses() {
  paste <(grep -oP 'Iteration \d+[ ,].*loss = \K\S+' plain.log) \
    <(grep -oP 'Iteration \d+[ ,].*loss = \K\S+' "$1") |
    awk 'NF != 2 || ($1 - $2)^2 > (1e-4 * $1)^2 { wrong = 1 } END { exit wrong || NR != 3 }' ||
    fail "$1 has other losses"
}

# usage: expect_fault_in LOG TEXT
# The launcher's --error_file, named `fault`, has TEXT, and the log shows that message only once.
expect_fault_in() {
  grep -qF "$2" fault || fail "the launcher did not get the fault"
  [[ $(grep -F "$(<fault)" "$1") == "error: $(<fault)" ]] || fail "$1 shows the fault otherwise"
}

source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
