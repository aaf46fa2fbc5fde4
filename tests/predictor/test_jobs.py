"""Ranks, pipelines, reruns and faults."""

import io
import os
import re
import resource
import shutil
import signal
import time
from pathlib import Path

from project import (
    BODY,
    TRANSFORM,
    Image,
    PredictorTest,
    expect_close,
    forward,
    harness,
    input_layer,
    make_weights,
    np,
    pixels,
    prepared,
    save_weights,
)

FLAGS = ["--part_size=5", "--batch_size=3", "--blobs=prob,sum/out", "--top_k=2"]
GOOD = [i for i in range(23) if i not in (4, 11)]


class JobsTest(PredictorTest):
    def setUp(self):
        super().setUp()
        self.write_images(23)
        self.write("images/04.png", (self.folder / "images/04.png").read_bytes()[:150])
        self.write("images/11.png", b"")

    def wait_for_receipts(self, job, count):
        receipts = self.folder / "out/receipts"
        harness.wait_until(lambda: len(list(receipts.glob("*"))) >= count, lambda: job.log)

    def test_bad_images_are_listed_and_all_rank_counts_write_the_same(self):
        self.assertRegex(self.predict(*FLAGS), r"23 of 23 inputs \(100%\).* 0:00:00 left")
        expected = forward(prepared([pixels(i) for i in GOOD]))
        expect_close(self.array("prob"), expected["prob"])
        expect_close(self.array("sum_out"), expected["sum/out"])
        self.assertEqual(self.column("image_path"), [f"{i:02}.png" for i in GOOD])
        self.assertEqual(self.column("index"), GOOD)
        self.assertEqual(self.column("image_path", "failures.jsonl"), ["04.png", "11.png"])
        self.assertIn("empty", self.column("error", "failures.jsonl")[1])
        for ranks in (2, 3):
            self.predict(*FLAGS, ranks=ranks, output=f"out{ranks}")
            self.assertEqual(self.contents(f"out{ranks}"), self.contents())

    def test_ranks_must_share_the_folder_and_the_inputs(self):
        self.write("other/0.png", pixels(0))
        for named, pattern in [
            ({"output": "elsewhere"}, "rank 1.*a disk that all hosts share"),
            ({"input": "other"}, "differs between the ranks"),
        ]:
            job = self.start_unlike(self.command(), self.command(**named))
            self.expect_one_error(job, 60, pattern)

    def test_threads_do_not_change_the_files(self):
        self.predict(*FLAGS)
        self.run_to_end(["env", "OMP_NUM_THREADS=3", *self.command(*FLAGS, output="three")], 0)
        self.assertEqual(self.contents("three"), self.contents())

    def test_pipelines_write_what_one_rank_does(self):
        self.predict(*FLAGS)
        log = self.predict(*FLAGS, "--pipeline", ranks=2, output="two")
        self.assertRegex(log, r'(?s)Rank 0 has layers "conv1" to.*Rank 1 has layers .* to "prob"')
        self.assertEqual(self.contents("two"), self.contents())
        # "conv1" passes by the second stage.
        log = self.predict(*FLAGS, "--pipeline", "--cuts=conv2,sum", ranks=3, output="three")
        self.assertIn('Rank 1 has layers "conv2" to "tanh"', log)
        self.assertEqual(self.contents("three"), self.contents())
        self.assertIn("3 ranks, connected by " + ("NCCL" if harness.ON_GPU else "MPI"), log)

    def test_tensor_parallel_ranks_share_the_hidden_units(self):
        head = """layer { name: "act" type: "ReLU" bottom: "fc" top: "act" }
          layer { name: "out" type: "InnerProduct" bottom: "act" top: "out"
            inner_product_param { num_output: 3 bias_term: false } }"""
        self.write("net.prototxt", input_layer([1, 3, 8, 8], TRANSFORM) + BODY + head)
        matrix = np.random.default_rng(2).normal(0, 0.5, (3, 7)).astype("<f4")
        save_weights(self.folder / "net.safetensors", make_weights() | {"out.weight": matrix})
        ranks = 2 if harness.ON_GPU else 4  # There may be only three GPUs.
        log = self.predict("--tensor_parallel=2", "--part_size=5", "--batch_size=3", ranks=ranks)
        self.assertIn("Each 2 ranks share", log)
        hidden = np.maximum(forward(prepared([pixels(i) for i in GOOD]))["fc"], 0)
        expect_close(self.array("out"), hidden @ matrix.T)
        self.expect_refusal("takes 2 ranks, but the job has 1", "--tensor_parallel=2")

    def test_batches_that_overtake_one_another_in_a_pipeline_keep_their_rows(self):
        layers = [
            f"""layer {{ name: "{top}" type: "Power" bottom: "{bottom}" top: "{top}"
              power_param {{ scale: 2 shift: 1 }} }}"""
            for bottom, top in [("data", "a"), ("a", "b"), ("b", "c")]
        ]
        self.write("chain.prototxt", input_layer([1, 3]) + "\n".join(layers))
        rows = np.arange(600, dtype="<f4").reshape(200, 3)
        np.save(self.folder / "rows.npy", rows)
        flags = ["--pipeline", "--cuts=b,c", "--batch_size=1"]
        command = self.command(*flags, model="chain.prototxt", weights="", input="rows.npy")
        self.run_to_end(["env", "OMP_NUM_THREADS=3", *command], 3)
        np.testing.assert_array_equal(self.array("c"), 8 * rows + 7)

    def test_a_fault_in_a_later_stage_ends_the_job(self):
        self.write(
            "ids.prototxt",
            input_layer([1, 2])
            + """layer { name: "first" type: "ReLU" bottom: "data" top: "ids" }
            layer { name: "embed" type: "Embed" bottom: "ids" top: "embed"
              embed_param { input_dim: 5 num_output: 2 bias_term: false } }""",
        )
        save_weights(self.folder / "net.safetensors", {"embed.weight": np.ones((5, 2), "<f4")})
        np.save(self.folder / "ids.npy", [[1, 2]] * 40 + [[1, 9]] + [[1, 2]] * 40)
        flags = ["--pipeline", "--cuts=embed"]
        self.expect_refusal("rank 1.*embed", *flags, ranks=2, model="ids.prototxt", input="ids.npy")
        self.assertNotIn("embed/embed_0.npy", self.contents())

    def test_a_killed_job_keeps_its_parts_and_ends_with_the_same_files(self):
        self.predict(*FLAGS, output="whole")
        with self.stuck("12.png"):
            job = self.start(self.command(*FLAGS), ranks=2)
            self.wait_for_receipts(job, 2)
            self.expect_refusal("process .* holds .*Wait for that job", *FLAGS)
            os.kill(job.rank(1), signal.SIGKILL)
            self.assertNotEqual(job.finish(30), 0)
        self.assertEqual(self.stamps("*/*_2.*") | self.stamps("failures.jsonl"), {})
        finished = self.stamps("[!.]*/*_[01].*")
        self.assertRegex(self.predict(*FLAGS, ranks=3), "[123] of 5 parts to do")
        self.assertEqual(self.contents(), self.contents("whole"))
        self.assertEqual(self.stamps("*/*_[01].*"), finished)

    def test_a_lost_disk_ends_the_job_and_a_rerun_completes_it(self):
        self.predict(*FLAGS, output="whole")
        image = (self.folder / "images/12.png").read_bytes()
        with self.stuck("12.png") as path:
            job = self.start(["env", "LOCKSTEP_LOADER_THREADS=1", *self.command(*FLAGS)], ranks=0)
            self.wait_for_receipts(job, 2)
            with path.open("wb") as pipe:
                (self.folder / "images").rename(self.folder / "gone")
                pipe.write(image)
            self.expect_one_error(job, 60, r"images/1\d.png could be read before.*disk")
            (self.folder / "gone").rename(self.folder / "images")
        # For a GPU, other threads may have read the rest of that part before the disk went.
        self.assertRegex(self.predict(*FLAGS), "[23] of 5 parts to do")
        self.assertEqual(self.contents(), self.contents("whole"))

    def test_a_free_rank_takes_the_parts_and_a_stuck_file_is_named(self):
        with self.stuck("01.png"):
            command = self.command("--part_size=5", "--batch_size=1", "--collective_timeout=3")
            job = self.start(["env", "LOCKSTEP_LOADER_THREADS=1", *command], ranks=2)
            self.expect_one_error(job, 60, "stuck on the file images/01.png")
        self.assertEqual(len(self.stamps("receipts/*")), 4)

    def test_ranks_that_wait_for_a_slow_one_are_no_stall(self):
        file = io.BytesIO()
        Image.fromarray(pixels(0, 480, 480)).save(file, "BMP")
        self.write("list.txt", "images/00.png\nimages/01.png\n" + "images/00.png\n" * 300)
        with self.stuck("01.png") as path:
            command = self.command("--collective_timeout=2", "--part_size=999", input="list.txt")
            job = self.start(command, ranks=2)
            job.wait_for("1 of 1 part to do")
            with path.open("wb", buffering=0) as pipe:
                for start in range(0, file.tell(), 1 << 16):
                    pipe.write(file.getvalue()[start : start + (1 << 16)])
                    time.sleep(0.3)
            self.assertEqual(job.finish(), 0, job.log)
        self.assertEqual(len(self.array("prob")), 302)

    def test_a_part_that_lacks_any_of_its_files_is_done_again(self):
        self.predict(*FLAGS)
        whole = self.contents()
        (self.folder / "out/sum_out/sum_out_0.npy").unlink()
        self.write("out/metadata/metadata_1.jsonl", "{")
        self.write("out/receipts/receipts_2.jsonl", "{")
        self.assertIn("3 of 5 parts to do", self.predict(*FLAGS))
        self.assertEqual(self.contents(), whole)
        self.assertIn("0 of 5 parts to do", self.predict(*FLAGS))

    def test_mended_images_are_read(self):
        self.predict(*FLAGS)
        self.write("images/11.png", pixels(11))
        self.assertIn("1 computed, and 21 kept", self.predict(*FLAGS))
        self.assertEqual(self.column("index", "failures.jsonl"), [4])
        self.assertEqual(len(self.array("prob")), 22)

    def test_the_folder_of_another_job_is_refused_and_left_alone(self):
        self.predict(*FLAGS)
        before = self.contents()
        save_weights(self.folder / "other.safetensors", make_weights(2))
        self.expect_refusal("other weights", *FLAGS, weights="other.safetensors")
        self.expect_refusal("preprocessing", *FLAGS, "--rgb")
        self.expect_refusal("part_size: 5 there, and 6 here", *FLAGS, "--part_size=6")
        self.expect_refusal("half", *FLAGS, "--half")
        shutil.copytree(self.folder / "images", self.folder / "moved")
        self.assertIn("0 of 5", self.predict(*FLAGS, "--batch_size=2", input="moved"))
        self.assertEqual(self.contents(), before)
        (self.folder / "out/manifest.json").unlink()
        self.expect_refusal("no manifest.json", *FLAGS)

    def test_arrays_without_their_receipts_are_not_mixed_with_another_job(self):
        self.predict(*FLAGS)
        for file in [*self.folder.glob("out/receipts/*"), *self.folder.glob("out/metadata/*")]:
            file.unlink()
        self.expect_refusal("part_size: 5 there", *FLAGS, "--part_size=23")

    def test_a_folder_of_format_1_is_resumed(self):
        shutil.copytree(Path(__file__).with_name("format_1"), self.folder, dirs_exist_ok=True)
        for i in range(3):
            harness.write_bitmap(self.folder / f"{i}.bmp", 4, i)
        self.write("list.txt", "0.bmp 0\nlost.bmp 1\n1.bmp 2\n2.bmp 1\n")
        flags = ["--part_size=2", "--top_k=1", "--half", "--resize=4", "--mean_value=1,2,3"]
        self.assertIn("1 of 2 parts to do", self.predict(*flags, input="list.txt", weights=""))
        images = np.array([Image.open(self.folder / f"{i}.bmp") for i in range(3)])
        expect_close(self.array("pool")[..., 0, 0], images.max((1, 2))[:, ::-1] - [1, 2, 3], 0)
        self.assertEqual(self.column("image_path", "failures.jsonl"), ["lost.bmp"])

        self.write("out/manifest.json", '{"format": 3}')
        self.expect_refusal("format 3.*later", *flags, input="list.txt", weights="")

    def test_a_full_disk_leaves_no_part_and_the_job_can_go_on(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        job = self.start(self.command(*FLAGS), ranks=0, preexec_fn=limit)
        self.expect_one_error(job, 60, r"cannot write out/sum_out/sum_out_\d.npy.*Make room")
        self.assertEqual(list(self.contents()), ["manifest.json"])
        self.predict(*FLAGS)
        self.assertEqual(len(self.array("sum_out")), 21)

    def test_memory_does_not_grow_with_the_inputs(self):
        self.write("net.prototxt", input_layer([1, 3, 32, 32]))
        self.write("one.bmp", pixels(0, 32, 32))

        def peak_kilobytes(count):
            self.write("list.txt", "one.bmp\n" * count)
            flags = ["--blobs=data", "--part_size=99999"]
            command = self.command(*flags, input="list.txt", output=f"out{count}")
            # Allocators otherwise keep much of what was freed, such as the simulator's arrays.
            frugal = ["ASAN_OPTIONS=quarantine_size_mb=1:detect_leaks=0"]
            frugal += ["MALLOC_MMAP_THRESHOLD_=131072"]
            job = self.start(["env", *frugal, *command], 0)
            peak = 0
            while job.process.poll() is None:
                status = Path(f"/proc/{job.process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
                time.sleep(0.001)
            self.assertIn(f"has {count} rows", job.log)
            return peak

        # The further rows take 60 MB. Both counts fill the queue of a GPU's large batches.
        peak_kilobytes(100)  # On a GPU, the first run also holds the compiler of its kernels.
        self.assertLess(peak_kilobytes(8000) - peak_kilobytes(3000), 8000)
