"""What a run tells of itself."""

import importlib.util
import json
import os
import re
import time
from pathlib import Path

from harness import FOREVER, HOST, JobTest, trainer, wait_until

CURVES = {
    "train/loss",
    "train/rate",
    "test/accuracy",
    "test/loss",
    "speed/images_per_second",
    "waiting/data",
    "waiting/collectives",
}


def resident_kibibytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def fill_pipe(path, contents, job):
    """Unlike a plain open, this gives up if the job never comes to read it."""

    def has_filled():
        try:
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
                return pipe.write(contents)
        except OSError:
            return 0

    wait_until(has_filled, lambda: f"a reader of {path}:\n{job.log}")


class Watching(JobTest):
    def logged_run(self):
        changes = "max_iter: 40 display: 10 test_interval: 20"
        log = self.run_to_end(trainer(changes, "--log_dir", "new/logs"))
        lines = (self.folder / "new/logs/metrics.jsonl").read_text().splitlines()
        return log, [json.loads(line) for line in lines]

    def test_json_lines_hold_what_the_log_shows(self):
        log, rows = self.logged_run()
        self.assertEqual({name for row in rows for name in row}, CURVES | {"iteration", "time"})
        self.assertEqual(
            [
                (str(row["iteration"]), f"{row['train/loss']:g}")
                for row in rows
                if "train/loss" in row
            ],
            re.findall(r"Iteration (\d+).*, loss = (\S+)", log),
        )
        self.assertTrue(
            all(0 < row["waiting/collectives"] <= 1 for row in rows if row["iteration"] == 30)
        )

    def test_tensorboard_reads_the_same_curves(self):
        if importlib.util.find_spec("tensorboard") is None:
            print("SKIPPED: reading the event file, since tensorboard is not installed")
            self.skipTest("tensorboard is not installed")
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        _, rows = self.logged_run()
        events = EventAccumulator(str(self.folder / "new/logs")).Reload()
        self.assertEqual(set(events.Tags()["scalars"]), CURVES)
        for name in ("train/loss", "test/accuracy"):
            self.assertEqual(
                [(event.step, event.value) for event in events.Scalars(name)],
                [(row["iteration"], row[name]) for row in rows if name in row],
            )

    def test_a_trace_has_five_iterations_of_each_rank(self):
        name = 'a "quoted"\\name'
        self.run_to_end(
            trainer("", "--trace", "trace.json", "--set_layer", f"fc: name: {json.dumps(name)}")
        )
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        for rank in (0, 1):
            own = [event for event in events if event["pid"] == rank and event["ph"] == "X"]
            sums = [event for event in own if event["name"] == 'the all-reduce of "norm"']
            self.assertEqual(len(sums), 5)
            self.assertEqual(sums, sorted(sums, key=lambda event: event["ts"]))
            self.assertTrue(all(event["dur"] >= 0 for event in own))
            self.assertIn((name, "backward"), {(event["name"], event["cat"]) for event in own})

    def test_a_slow_rank_is_named(self):
        """It has two samples to the other's one."""
        (self.folder / "net.prototxt").write_text("""
            layer { name: "data" type: "DummyData" top: "data" dummy_data_param {
              shape { dim: [1, 8, 300, 300] } data_filler { type: "gaussian" } } }
            layer { name: "bias" type: "Bias" bottom: "data" top: "data" }
            layer { name: "loss" type: "Reduction" bottom: "data" top: "loss" loss_weight: 1
              reduction_param { operation: MEAN } }""")
        for display in (14, 1):
            job = self.start(trainer(f"{FOREVER} global_batch_size: 3 display: {display}"))
            job.wait_for(rf"Rank 0 \({HOST}\) is consistently slow")
            job.kill()

    def test_a_rank_that_is_starved_of_data_is_named(self):
        """Each of its images is a pipe, which is filled only a while after it is needed."""
        pipes = [self.folder / f"pipe{i}.bmp" for i in range(200)]
        for pipe in pipes:
            os.mkfifo(pipe)
        (self.folder / "list.txt").write_text("".join(f"0.bmp 0\n{p.name} 1\n" for p in pipes))
        image = (self.folder / "1.bmp").read_bytes()
        in_order = "data: image_data_param { batch_size: 1 shuffle: false }"
        job = self.start(trainer(f"{FOREVER} display: 1", "--set_layer", in_order))
        slow = rf"Rank 1 \({HOST}\) is consistently slow.*short of data"
        for iteration, pipe in enumerate(pipes):
            if re.search(slow, job.log):
                break
            time.sleep(0.05)
            fill_pipe(pipe, image, job)
            job.wait_for(f"Iteration {iteration},")
        self.assertRegex(job.log, slow)
        # One timing is no pattern: the third is that of iteration 15.
        self.assertIn("Iteration 15,", job.log.split("consistently slow")[0])

    def test_memory_stays_flat(self):
        """LOCKSTEP_ITERATIONS sets for how long."""
        if b"libasan" in Path(trainer()[0]).read_bytes():
            print("SKIPPED: flat memory, since AddressSanitizer holds on to what is freed")
            self.skipTest("a sanitizer holds on to what is freed")
        last = int(os.environ.get("LOCKSTEP_ITERATIONS", "6000"))
        changes = f"{FOREVER} display: 100 test_interval: 500 snapshot: 500 snapshot_keep: 1"
        job = self.start(trainer(changes, "--log_dir", "logs"))
        sizes = []
        for iteration in range(2000, last + 1, 500):
            job.wait_for(f"Iteration {iteration},")
            sizes.append([resident_kibibytes(job.rank(rank)) for rank in (0, 1)])
        print(f"Resident KiB of two ranks: {sizes[0]} at 2000, and {sizes[-1]} at {last}")
        for before, after in zip(sizes[0], sizes[-1], strict=True):
            self.assertLess(after - before, 1024)
