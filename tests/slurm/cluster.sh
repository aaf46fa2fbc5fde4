# shellcheck shell=bash
# Starts a real Slurm in the sandbox. Its nodes have made-up GPUs: node-a two, and node-b three.
# shellcheck source=tests/support/sandbox.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/sandbox.sh"
PATH=$PATH:/usr/sbin
need slurmctld slurmd sbatch munged script
(($(env -u OMP_NUM_THREADS nproc) >= 2)) || skip "it needs two cores"

nodes_are_idle() { [[ $(sinfo -h -p both -o %t) == idle ]]; }

start_slurm() {
  name_hosts '192.0.2.1 node-a' '192.0.2.2 node-b'
  join_two_hosts
  mkdir /run/munge state spool
  head -c 128 /dev/urandom >munge.key
  chmod 600 munge.key
  munged --force --key-file "$PWD/munge.key" --log-file "$PWD/munge.out" --seed-file "$PWD/seed"
  mknod /run/gpu0 c 1 3
  mknod /run/gpu1 c 1 5
  mknod /run/gpu2 c 1 7
  printf 'NodeName=%s Name=gpu File=/run/gpu[0-%s]\n' node-a 1 node-b 2 >gres.conf
  local hardware
  hardware=$(slurmd -C | head -n 1 | cut -d ' ' -f 2-)
  export SLURM_CONF=$PWD/slurm.conf
  cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=node-a
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmdPidFile=$PWD/spool/pid
TmpFS=$PWD/spool
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
LaunchParameters=use_interactive_step
AuthInfo=cred_expire=5
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node-a $hardware Gres=gpu:2
NodeName=node-b $hardware Gres=gpu:3
PartitionName=low Nodes=node-a PriorityTier=1 Default=YES
PartitionName=high Nodes=node-a PriorityTier=2
PartitionName=both Nodes=node-a,node-b PriorityTier=1
END
  slurmctld -D >slurmctld.log 2>&1 &
  await 20 grep -q 'Running as primary' slurmctld.log
  slurmd -D >slurmd-a.log 2>&1 &
  nsenter --net=/run/netns/node-b unshare --uts --mount \
    sh -c 'hostname node-b; mount -t tmpfs tmpfs spool; exec slurmd -D' >slurmd-b.log 2>&1 &
  await 20 nodes_are_idle
}
