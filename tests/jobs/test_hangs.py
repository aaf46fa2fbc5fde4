"""A job that cannot go on ends, and says why. One that can is left alone."""

import os
import signal
import subprocess
import time
from pathlib import Path

from harness import FOREVER, HOST, RESTARTER, JobTest, trainer, write_project


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Hangs(JobTest):
    def put_pipe_in_list(self):
        os.mkfifo(self.folder / "pipe.bmp")
        with (self.folder / "list.txt").open("a") as lines:
            lines.write("pipe.bmp 0\n")

    def test_a_stopped_rank_is_named_with_the_collective(self):
        for rank in (1, 0):
            job = self.start(trainer(f"{FOREVER} collective_timeout: 3"))
            job.wait_for("Iteration 100,")
            os.kill(job.rank(rank), signal.SIGSTOP)
            self.expect_one_error(
                job,
                3 + 10,
                rf"rank {rank} \({HOST}\) did not reach the .*all-\w+ of ",
                r"in iteration \d+ within 3 s",
            )

    def test_a_killed_rank_ends_the_job_and_the_last_snapshot_loads(self):
        job = self.start(trainer(f"{FOREVER} snapshot: 30 snapshot_keep: 2"))
        job.wait_for("Iteration 100,")
        os.kill(job.rank(1), signal.SIGKILL)
        self.assertNotEqual(job.finish(10), 0)
        self.expect_newest_snapshot_loads()

    def test_a_fault_in_a_loader_ends_the_job_and_the_last_snapshot_loads(self):
        job = self.start(trainer(f"{FOREVER} snapshot: 30 snapshot_keep: 2"))
        job.wait_for("Iteration 100,")
        (self.folder / "7.bmp").unlink()
        self.expect_one_error(job, 10, "list.txt:8: ")
        self.expect_newest_snapshot_loads()

    def test_a_stuck_loader_is_named_with_its_file(self):
        self.put_pipe_in_list()
        for ranks in (0, 2):
            job = self.start(trainer(f"{FOREVER} collective_timeout: 2"), ranks)
            self.expect_one_error(job, 30, "data loader", f"list.txt:31, {self.folder}/pipe.bmp")

    def test_sigint_ends_a_stuck_job_whose_threads_sleep_meanwhile(self):
        self.put_pipe_in_list()
        job = self.start(trainer(FOREVER), ranks=1)
        job.wait_for("Iteration 0,")
        rank = job.rank(0)
        time.sleep(1)
        before = processor_seconds(rank)
        time.sleep(2)
        self.assertLess(processor_seconds(rank) - before, 0.1)
        os.kill(rank, signal.SIGINT)
        self.expect_one_error(job, 15, "pipe.bmp")

    def test_a_file_that_blocks_the_start_is_named(self):
        os.mkfifo(self.folder / "pipe")
        job = self.start(
            trainer("collective_timeout: 2 net: 'pipe'", "--set_layer", "a: name: 'b'")
        )
        self.expect_one_error(job, 30, "stuck on the file pipe")

    def test_a_rank_that_never_starts_mpi_ends_the_job(self):
        job = self.start_unlike(trainer("collective_timeout: 2"), ["sleep", "99"])
        self.expect_one_error(job, 30, "the start of MPI", HOST, "NCCL_SOCKET_IFNAME")

    def test_a_long_test_is_no_stall_and_can_be_stopped(self):
        tests = "test_interval: 30 test_iter: 2000000000 test_initialization: false"
        job = self.start(trainer(f"{FOREVER} collective_timeout: 2 {tests}"))
        job.wait_for("Testing net")
        time.sleep(4)
        os.kill(job.rank(1), signal.SIGTERM)
        self.assertEqual(job.finish(), 0, job.log)
        self.assertIn("Test interrupted.", job.log)
        self.assertEqual(self.snapshots(), [30])

    def test_a_stuck_snapshot_lets_training_go_on_and_is_named_at_the_stop(self):
        job = self.start(trainer(f"{FOREVER} collective_timeout: 2"))
        job.wait_for("Iteration 50,")
        root = job.rank(0)
        job.signal_all(signal.SIGSTOP)
        # Writing blocks on a pipe, under whichever name it starts within the next iterations.
        now = int(job.log.rsplit("Iteration ", 1)[1].split()[0].rstrip(","))
        (self.folder / "run.partial").mkdir()
        for iteration in range(now, now + 500):
            os.mkfifo(self.folder / f"run.partial/run_iter_{iteration}.caffemodel.{root}.partial")
        time.sleep(3)  # Nor does the time count in which the whole job is suspended.
        os.kill(root, signal.SIGUSR1)
        job.signal_all(signal.SIGCONT)
        job.wait_for(f"Iteration {now + 600},")
        os.kill(root, signal.SIGTERM)
        self.expect_one_error(job, 30, r"rank 0 .*stuck on the file \S*run_iter_\d+.caffemodel")

    def test_a_log_that_nobody_reads_ends_the_job(self):
        command = trainer(f"{FOREVER} display: 1 collective_timeout: 2")
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE) as process:
            try:
                self.assertEqual(process.wait(40), 1)
            finally:
                process.kill()

    def test_a_stuck_sample_that_is_only_read_ahead_hides_nothing(self):
        os.mkfifo(self.folder / "pipe.bmp")
        in_order = ["--set_layer", "data: image_data_param { batch_size: 1 shuffle: false }"]
        (self.folder / "list.txt").write_text("0.bmp 0\n1.bmp 1\npipe.bmp 0\n")
        self.run_to_end(trainer("max_iter: 2", *in_order), ranks=0)
        (self.folder / "1.bmp").write_text("no image")
        self.expect_one_error(self.start(trainer("", *in_order), ranks=0), 30, "list.txt:2: ")

    def test_a_stuck_job_that_is_killed_is_not_restarted(self):
        self.put_pipe_in_list()
        job = self.start([*RESTARTER, *trainer(FOREVER, "--cpu")], ranks=0)
        job.wait_for("Iteration 0,")
        time.sleep(1)
        os.kill(job.rank(1), signal.SIGINT)
        self.assertEqual(job.finish(30), 76, job.log)
        self.assertNotIn("Restart", job.log)


class Agreement(JobTest):
    def start_pair(self, name, old, new, *flags):
        write_project(self.folder / "other")
        path = self.folder / "other" / name
        path.write_bytes(path.read_bytes().replace(old, new))
        command = trainer("", *flags)
        return self.start_unlike(command, ["env", "-C", "other", *command])

    def test_what_differs_between_the_ranks_is_named(self):
        for name, old, new, message in (
            (
                "solver.prototxt",
                b"0.001",
                b"0.002",
                "solver differs.*base_lr: 0.001.*rank 1.*0.002",
            ),
            (
                "net.prototxt",
                b"kernel_size: 3",
                b"kernel_size: 5",
                'net.prototxt:5: layer "conv".*kernel_size: 5',
            ),
            ("list.txt", b"29.bmp 1\n", b"", 'layer "data".*30 samples.*29 samples'),
        ):
            with self.subTest(name):
                self.expect_one_error(self.start_pair(name, old, new), 30, message, HOST)

    def test_so_are_weights(self):
        self.run_to_end(trainer("snapshot: 10"), ranks=0)
        (self.folder / "other").mkdir()
        (self.folder / "other/run_iter_20.caffemodel").write_bytes(self.weights("run_iter_10"))
        job = self.start_pair("list.txt", b"", b"", "--weights", "run_iter_20.caffemodel")
        self.expect_one_error(job, 30, "run_iter_20.caffemodel differs.*rank 1")
