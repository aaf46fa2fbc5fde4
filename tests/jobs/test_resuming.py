"""Signals, kills and full disks never lose a run."""

import os
import random
import re
import resource
import signal
import time

from harness import DEVICE_FLAG, FOREVER, RESTARTER, JobTest, trainer, wait_until


class Signals(JobTest):
    def running(self, changes="", *flags, ranks=2):
        job = self.start(trainer(f"{FOREVER} {changes}", *flags), ranks)
        job.wait_for("Iteration 50,")
        return job

    def test_sigusr1_to_mpirun_snapshots_and_sigterm_to_a_rank_also_stops(self):
        job = self.running("snapshot_after_train: false")
        job.process.send_signal(signal.SIGUSR1)
        first = wait_until(self.snapshots, lambda: job.log)[0]
        job.wait_for(f"Iteration {first // 50 * 50 + 100},")
        os.kill(job.rank(1), signal.SIGTERM)
        self.assertEqual(job.finish(), 0, job.log)
        self.assertIn("Optimization stopped early.", job.log)
        self.assertNotIn("Optimization Done.", job.log)

        last = self.snapshots()[-1]
        self.assertIn(f"after {last} of", job.log)
        self.run_to_end(trainer(f"max_iter: {last + 10}", "--resume"))
        self.run_to_end(trainer(f"max_iter: {last + 10} snapshot_prefix: 'whole'"))
        self.assertEqual(
            self.weights(f"run_iter_{last + 10}"), self.weights(f"whole_iter_{last + 10}")
        )

    def test_a_snapshot_asked_for_in_the_last_test_continues_the_same_run(self):
        tests = "test_interval: 50 test_initialization: false test_iter: 2000000000"
        job = self.start(trainer(f"max_iter: 50 snapshot_after_train: false {tests}"), ranks=0)
        job.wait_for("Testing net")
        job.process.terminate()
        self.assertEqual(job.finish(), 0, job.log)
        self.run_to_end(trainer("max_iter: 60", "--resume"), ranks=0)
        self.run_to_end(trainer("max_iter: 60 snapshot_prefix: 'whole'"), ranks=0)
        self.assertEqual(self.weights("run_iter_60"), self.weights("whole_iter_60"))
        self.assertIn("past the max_iter of 20", self.run_to_end(trainer("", "--resume"), ranks=0))

    def test_sigterm_to_mpirun_leaves_a_snapshot_that_loads(self):
        job = self.running("snapshot: 20 snapshot_keep: 2")
        job.process.terminate()
        job.finish()
        self.expect_newest_snapshot_loads()

    def test_caffes_flags_choose_what_sigint_and_sighup_do(self):
        for number, flags, changes, stops, saves in (
            (signal.SIGINT, [], "", True, True),
            (signal.SIGINT, [], "snapshot_after_train: false", True, False),
            (signal.SIGINT, ["--sigint_effect", "snapshot"], "", False, True),
            (signal.SIGHUP, [], "", False, True),
            (signal.SIGHUP, ["--sighup_effect=stop"], "", True, True),
            (signal.SIGHUP, ["--sighup_effect=none"], "", False, False),
        ):
            with self.subTest(f"{number.name} {flags} {changes}"):
                job = self.running(changes, *flags, ranks=0)
                job.process.send_signal(number)
                later = job.log.count("lr = ") * 50 + 200
                job.wait_for("stopped early" if stops else f"Iteration {later},")
                self.assertEqual("Snapshotting" in job.log, saves, job.log)
                job.kill()

    def test_the_launcher_tells_a_stopped_run_and_does_not_restart_it(self):
        job = self.start([*RESTARTER, *trainer(FOREVER, DEVICE_FLAG, "--resume")], ranks=0)
        job.wait_for("Iteration 50,")
        job.process.send_signal(signal.SIGUSR1)
        wait_until(self.snapshots, lambda: job.log)
        os.kill(job.rank(1), signal.SIGKILL)
        job.wait_for(r"(?s)Resuming from run_iter_.*lr = ")
        job.process.terminate()
        self.assertEqual(job.finish(), 75, job.log)
        self.assertEqual(job.log.count("Solving"), 2, job.log)
        self.assertIn(f"after {self.snapshots()[-1]} of", job.log)


class Snapshots(JobTest):
    def test_any_number_of_ranks_resumes_and_tests_together(self):
        changes = "global_batch_size: 7 test_interval: 5 "
        self.run_to_end(trainer(changes + "max_iter: 7"))
        accuracies = []
        for ranks in (2, 1, 3):
            log = self.run_to_end(trainer(changes, "--snapshot", "run_iter_7.solverstate"), ranks)
            self.assertEqual(re.findall(r"Iteration (\d+), Testing", log), ["10", "15", "20"])
            self.assertEqual(f"written by 2 ranks, and this job has {ranks}" in log, ranks != 2)
            accuracies.append(re.findall(r"accuracy = (\S+)", log))
        self.assertEqual(accuracies[1:], [accuracies[0]] * 2)

    def test_resume_starts_afresh_and_warns_of_what_it_passes_over(self):
        self.assertIn("Starting afresh", self.run_to_end(trainer("snapshot: 10", "--resume"), 0))
        whole = self.weights("run_iter_20")
        (self.folder / "run_iter_20.caffemodel").write_bytes(whole[:100])
        log = self.run_to_end(trainer("", "--resume"), 0)
        self.assertRegex(
            log, "(?s)\nW.*Passing over the snapshot run_iter_20.*Resuming from run_iter_10"
        )
        self.assertEqual(self.weights("run_iter_20"), whole)

    def test_a_run_that_will_save_nothing_says_so(self):
        self.assertIn(
            "will save nothing", self.run_to_end(trainer("snapshot_after_train: false"), 0)
        )
        self.assertNotIn("will save nothing", self.run_to_end(trainer(), 0))

    def test_a_bad_prefix_is_found_before_the_first_step(self):
        job = self.start(trainer("snapshot_prefix: 'list.txt/run'"))
        self.expect_one_error(job, 30, "list.txt/run", "Not a directory")
        self.assertNotIn("Solving", job.log)

    def test_a_failed_write_gives_its_reason_and_spares_the_last_snapshot(self):
        job = self.start(trainer(f"{FOREVER} display: 0 snapshot_keep: 1"), ranks=0)
        job.wait_for("Solving")
        job.process.send_signal(signal.SIGUSR1)
        first = wait_until(self.snapshots, lambda: job.log)
        resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (2800, 2800))
        job.process.send_signal(signal.SIGUSR1)
        self.expect_one_error(job, 30, r"run_iter_\d+.caffemodel: File too large")
        self.assertEqual(self.snapshots(), first)
        self.assertEqual(list(self.folder.glob("*.partial")), [])
        self.expect_newest_snapshot_loads()

    def test_a_fault_on_another_rank_spares_the_snapshot_under_way(self):
        (self.folder / "5.bmp").write_text("no image")
        layers = (
            "data: image_data_param { batch_size: 1 shuffle: false }"
            "; fc: inner_product_param { num_output: 200000 }"
        )
        job = self.start(trainer("snapshot: 2", "--set_layer", layers))
        # The job ends with the snapshot, and not after the minute that one may take.
        self.expect_one_error(job, 50, "rank 1 .*list.txt:6: ")
        self.assertEqual(self.snapshots(), [2])

    def test_a_second_job_cannot_take_the_prefix(self):
        first = self.start(trainer(FOREVER), ranks=0)
        first.wait_for("Solving")
        second = self.start(trainer("", "--resume"), ranks=0)
        self.expect_one_error(
            second, 30, f"another job \\(process {first.process.pid} ", "run.lock"
        )

    def test_kills_at_random_moments_do_not_change_the_run(self):
        """LOCKSTEP_KILLS sets their number. Every other job writes safetensors."""
        draws = random.Random(1)
        changes = "snapshot: 3 snapshot_keep: 2 test_interval: 12 test_iter: 1 "
        for kill in range(int(os.environ.get("LOCKSTEP_KILLS", "6"))):
            streamed = "snapshot_format: SAFETENSORS " if kill % 2 else ""
            job = self.start(trainer(changes + streamed + FOREVER, "--resume"))
            # Most fall among the snapshots, and some into the start.
            job.wait_for("Snapshotting" if draws.random() < 0.8 else "2 ranks")
            time.sleep(draws.uniform(0, 0.05))
            os.kill(draws.choice([job.rank(0), job.rank(1), job.process.pid]), signal.SIGKILL)
            job.finish(10)
            self.assertNotIn("Passing over", job.log)
            self.assertNotIn("error: ", job.log.split("Solving")[0])
        end = self.snapshots()[-1] + 10
        log = self.run_to_end(trainer(f"{changes} max_iter: {end}", "--resume"))
        self.assertNotIn("Passing over", log)
        self.run_to_end(trainer(f"max_iter: {end} snapshot_prefix: 'whole'"))
        self.assertEqual(self.weights(f"run_iter_{end}"), self.weights(f"whole_iter_{end}"))
        self.assertLessEqual(len(self.snapshots()), 3)
        self.assertEqual(list(self.folder.glob("*.partial")), [])
