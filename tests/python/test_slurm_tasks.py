"""Scripts under the variables that Slurm sets. tests/slurm runs the programs under Slurm itself."""

import sys

from support import Case, run

STEP = ("SLURM_STEP_ID=0", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=4")
PRINT_SIZE = (sys.executable, "-c", "import lockstep; print(lockstep.world_size())")


class SlurmTasks(Case):
    def test_tasks_without_mpi_are_an_error(self):
        done = run("env", *STEP, *PRINT_SIZE, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn("srun started 4 tasks without MPI", done.stderr)

    def test_a_script_in_an_interactive_shell_is_one_rank(self):
        done = run("env", *STEP, "SLURM_PTY_PORT=40000", "PMIX_RANK=0", *PRINT_SIZE)
        self.assertEqual(done.stdout, "1\n")
