"""A rerun on other inputs leaves what a fresh run would, and computes only what is new."""

import dataclasses
import itertools
import json
import os
import random
import re
import shutil
import tarfile
import zlib

from project import BIN, PredictorTest, expect_close, harness, input_layer, np, pixels

POOL = """layer { name: "same" type: "Power" bottom: "data" top: "same" }
layer { name: "pool" type: "Pooling" bottom: "same" top: "pool"
  pooling_param { pool: MAX kernel_size: 4 stride: 4 } }"""
FLAGS = ["--blobs=data,pool", "--part_size=2", "--batch_size=3"]


@dataclasses.dataclass
class Item:
    name: str
    seed: int
    label: int


def planes(seeds):
    return np.array([pixels(seed) for seed in seeds])[..., ::-1].transpose(0, 3, 1, 2)


class RerunTest(PredictorTest):
    def setUp(self):
        super().setUp()
        self.write("net.prototxt", input_layer([1, 3, 8, 8]) + POOL)

    def computed(self, *flags, **named):
        return int(re.search(r"(\d+) computed", self.predict(*flags, **named))[1])

    def expect_fresh(self, *flags, **named):
        shutil.rmtree(self.folder / "fresh", ignore_errors=True)
        self.predict(*flags, output="fresh", **named)
        self.assertEqual(self.contents(), self.contents("fresh"))

    def backups(self):
        return sorted(path.name for path in self.folder.glob("out.*"))


class RandomEditsTest(RerunTest):
    """Each `write_` method stores the items under `disk`, and returns the flags that read them."""

    def write_folder(self, disk, items):
        for item in items:
            self.write(f"{disk}/{item.name}.bmp", pixels(item.seed))
            self.write(f"{disk}/{item.name}.txt", f"caption {item.label}")
        self.write(f"{disk}/5.bmp", b"BM")
        return [f"--input={disk}", "--half", "--normalize", "--top_k=2"]

    def write_list(self, disk, items):
        self.write_folder(disk, items)
        lines = [f"{disk}/{item.name}.bmp {item.label}\n" for item in items]
        lines.insert(3, f"{disk}/lost.bmp 0\n")
        self.write(f"{disk}/list", "".join(lines))
        return [f"--input={disk}/list"]

    def write_shards(self, disk, items):
        self.write_folder(disk, items)
        for shard, own in enumerate([items[:5], items[5:]]):
            with tarfile.open(self.folder / f"{disk}/{shard}.tar", "w") as archive:
                for item in own:
                    archive.add(self.folder / f"{disk}/{item.name}.bmp", f"{item.name}.bmp")
                    archive.add(self.write("label", str(item.label)), f"{item.name}.cls")
        return [f"--input={disk}/*.tar"]

    def write_database(self, disk, items):
        self.write_folder(disk, items)
        self.write("list", "".join(f"{item.name}.bmp {item.seed % 12}\n" for item in items))
        self.run_to_end([BIN / "convert_imageset", f"{disk}/", "list", f"{disk}/records"], ranks=0)
        return [f"--input={disk}/records"]

    def write_array(self, disk, items):
        (self.folder / disk).mkdir()
        np.save(self.folder / f"{disk}/rows.npy", planes(item.seed for item in items).copy())
        return [f"--input={disk}/rows.npy"]

    def write_clips(self, disk, items):
        for item in items:
            self.write(f"{disk}/{item.name}/1.bmp", pixels(0))  # Only the last frames differ.
            self.write(f"{disk}/{item.name}/2.bmp", pixels(item.seed))
        self.write("list", "".join(f"{item.name} 2 {item.label}\n" for item in items))
        return ["--input=list", f"--root_folder={disk}", "--segments=2", "--name_pattern=%d.bmp"]

    def play(self, write, seed, ranks=0):
        """Each round edits the items, and moves them to another disk."""
        draw, seeds = random.Random(seed), itertools.count(1)

        def new_item():
            return Item(f"{draw.randrange(10**9):09}", next(seeds), draw.randrange(12))

        # The number of parts crosses 10, at which their names get another digit.
        count, edits = (17, (4, 1)) if seed % 2 else (20, (1, 5))
        items = sorted((new_item() for _ in range(count)), key=lambda item: item.name)
        self.predict(*FLAGS, *write("disk", items))
        for number, (added, removed) in enumerate([edits, (0, 0)]):
            known = {item.seed for item in items}
            draw.choice(items).seed = next(seeds)
            draw.choice(items).label = draw.randrange(12)
            if added:
                draw.choice(items).name = new_item().name
            items = draw.sample(items, len(items) - removed) + [new_item() for _ in range(added)]
            items.sort(key=lambda item: item.name)
            flags = [*FLAGS, *write(f"disk{number}", items)]
            computed = self.computed(*flags, ranks=ranks if number == 0 else 0)
            self.assertEqual(computed, len({item.seed for item in items} - known))
            self.expect_fresh(*flags)

    def test_a_folder(self):
        self.play(self.write_folder, 1, ranks=3)

    def test_a_list(self):
        self.play(self.write_list, 2)

    def test_shards(self):
        self.play(self.write_shards, 3)

    def test_a_database(self):
        self.play(self.write_database, 4)

    def test_an_array(self):
        self.play(self.write_array, 5)

    def test_clips(self):
        self.play(self.write_clips, 6)


class ChangesTest(RerunTest):
    def test_any_row_of_a_long_array_is_checked_and_parts_follow_its_length(self):
        self.write("net.prototxt", input_layer([1, 2]))
        rows = np.arange(2 * 16400, dtype="f4").reshape(-1, 2)
        flags = ["--blobs=data", "--input=rows.npy", "--batch_size=512"]
        np.save(self.folder / "rows.npy", rows[:16000])
        self.predict(*flags)
        rows[[1, 2, 2502]] *= -1
        np.save(self.folder / "rows.npy", rows)
        self.assertIn("33 parts: 403 computed", self.predict(*flags))
        expect_close(self.array("data"), rows, 0)
        self.assertEqual(self.column("index"), list(range(16400)))

    def test_an_image_that_keeps_its_size_and_date_and_one_that_grows(self):
        for i in range(9):
            self.write(f"images/{i}.bmp", pixels(i))
        self.predict(*FLAGS)
        others = self.stamps("*/*_[124].*")
        before = (self.folder / "images/1.bmp").stat()
        os.utime(self.write("images/1.bmp", pixels(11)), ns=(0, before.st_mtime_ns))
        self.write("images/7.bmp", np.full((40, 40, 3), 255, np.uint8))
        self.assertEqual(self.computed(*FLAGS, "--pipeline", ranks=2), 2)
        expected = planes([0, 11, *range(2, 9)])
        expected[7] = 255
        expect_close(self.array("data"), expected, 0)
        self.assertEqual(self.stamps("*/*_[124].*"), others)
        self.assertEqual(self.backups(), [])

    def test_labels_come_and_go(self):
        self.write_images(3)
        best = planes(range(3)).reshape(3, 3, 2, 4, 2, 4).max((3, 5)).reshape(3, -1).argmax(1)
        flags = [*FLAGS, "--input=list", "--root_folder=images"]
        for labels, computed, accuracy in [
            (["", "", best[2]], 3, "1 of 1"),
            ([best[0], "", (best[2] + 1) % 12], 1, "1 of 2"),
            (["", "", best[2]], 0, "1 of 1"),
        ]:
            self.write("list", "".join(f"{i:02}.png {label}\n" for i, label in enumerate(labels)))
            self.assertRegex(self.predict(*flags), rf"(?s){computed} computed.*Top-1.*{accuracy}")
        self.expect_fresh(*flags)

    def test_kept_rows_that_are_not_finite_still_count(self):
        self.write("net.prototxt", input_layer([1, 2]))
        flags = ["--blobs=data", "--top_k=2", "--input=rows.npy"]
        rows = np.array([[0, 1], [np.nan, np.inf], [-np.inf, 1e-40], [0.1, -0.0]], "f4")
        np.save(self.folder / "rows.npy", rows[1:])
        self.predict(*flags)
        np.save(self.folder / "rows.npy", rows)
        self.assertRegex(self.predict(*flags), "(?s)1 computed.*infinity is in 2 rows")
        self.expect_fresh(*flags)

    def test_equal_bytes_in_another_shape_are_another_input(self):
        flags = ["--blobs=data", "--crop_size=8", "--input=rows.npy"]
        values = np.arange(3 * 8 * 10, dtype="f4")
        for shape in [(1, 3, 8, 10), (1, 3, 10, 8)]:
            np.save(self.folder / "rows.npy", values.reshape(shape))
            self.predict(*flags)
        expect_close(self.array("data"), values.reshape(shape)[:, :, 1:9], 0)

    def test_a_fingerprint_is_siphash(self):
        """The answer is from `openssl mac SIPHASH`, of "11" and then of the row with that key."""
        self.write("net.prototxt", input_layer([1, 11]))
        np.save(self.folder / "rows.npy", np.arange(11, dtype="u1")[None])
        self.predict("--blobs=data", input="rows.npy")
        words = np.array(self.lines("receipts/*")[1]["input"], "<u8")
        self.assertEqual(words.tobytes().hex(), "7d43db3d42046edf3c84411e4f698c53")

    def test_rows_of_format_1_are_kept_only_where_a_checksum_proves_them(self):
        self.write_images(6)
        self.predict(*FLAGS)
        manifest = json.loads(self.contents()["manifest.json"])
        self.write("out/manifest.json", json.dumps({**manifest, "format": 1}))
        for part, checked in enumerate([[0, 1], [2], []]):
            name = f"receipts/receipts_{part}.jsonl"
            sums = [[i, zlib.crc32(self.contents("images")[f"{i:02}.png"])] for i in checked]
            self.write(f"out/{name}", json.dumps({**self.lines(name)[0], "checksums": sums}) + "\n")
        for i in (1, 3):
            self.write(f"images/{i:02}.png", pixels(10 + i))
        self.assertEqual(self.computed(*FLAGS), 4)
        self.expect_fresh(*FLAGS)
        expect_close(self.array("data", "out.backup_1"), planes(range(6)), 0)


class AccidentsTest(RerunTest):
    def setUp(self):
        super().setUp()
        self.write_images(10)
        self.predict(*FLAGS)
        self.before = self.contents()

    def kill_at(self, image, parts, *flags, ranks=0):
        """Kills a rerun once it has so many parts, and waits for the image."""
        with self.stuck(image):
            job = self.start(["env", "LOCKSTEP_LOADER_THREADS=1", *self.command(*flags)], ranks)
            job.wait_for("parts to do")
            harness.wait_until(lambda: len(self.stamps("receipts/*")) >= parts, lambda: job.log)
            job.kill()
            job.finish()
        self.assertNotIn("failures.jsonl", self.contents())

    def test_killed_reruns_leave_no_stale_row_and_lose_none(self):
        seeds = [20, *range(10), 21]
        self.write("images/0.png", pixels(20))
        self.write("images/last.png", pixels(21))
        self.kill_at("last.png", 2, *FLAGS, ranks=2)
        for number in [path.stem[-1] for path in self.stamps("receipts/*")]:
            rows = np.load(self.folder / f"out/data/data_{number}.npy")
            expect_close(rows, planes(seeds[2 * int(number) :][:2]), 0)
        self.assertNotIn("receipts/receipts_5.jsonl", self.contents())
        self.write("images/-1.png", pixels(22))
        self.kill_at("last.png", 2, *FLAGS)
        self.assertEqual(self.computed(*FLAGS), 1)
        self.expect_fresh(*FLAGS)
        self.assertEqual(self.backups(), [])

    def test_a_backup_is_never_mixed_with_other_settings(self):
        for i in range(10):
            self.write(f"images/-{i}.png", pixels(20 + i))
        self.kill_at("-1.png", 0, *FLAGS)
        self.assertEqual(self.stamps("[!.]*/*"), {})
        self.expect_refusal("preprocessing", *FLAGS, "--rgb")
        self.assertEqual(self.computed(*FLAGS), 10)

    def test_the_rows_of_other_inputs_are_kept_beside_the_folder(self):
        for i in range(30):
            self.write(f"other/{i}.png", pixels(20 + i))
        self.assertRegex(self.predict(*FLAGS, input="other"), r"10 of 10 earlier.*out\.backup_1")
        self.expect_fresh(*FLAGS, input="other")
        other = self.contents()
        self.predict(*FLAGS)
        self.assertEqual(self.contents("out.backup_1"), self.before)
        self.assertEqual(self.contents("out.backup_2"), other)

    def test_a_disk_that_is_not_mounted_destroys_nothing(self):
        names = [f"images/{i:02}.png\n" for i in range(10)]
        self.write("list", "".join(names))
        (self.folder / "images").rename(self.folder / "mounted")
        (self.folder / "images").mkdir()
        self.expect_refusal("has no JPEG", *FLAGS)
        self.expect_refusal("no input can be read", *FLAGS, input="list")
        self.assertEqual(self.contents(), self.before)
        self.write("list", "".join(names[:5]).replace("images", "mounted") + "".join(names[5:]))
        self.assertIn("5 of 10 earlier rows", self.predict(*FLAGS, input="list"))
        self.assertEqual(self.contents("out.backup_1"), self.before)

    def test_the_rows_of_a_few_unreadable_inputs_wait_for_their_return(self):
        whole = (self.folder / "images/03.png").read_bytes()
        self.write("images/03.png", "")
        self.assertRegex(self.predict(*FLAGS), "1 of 10 earlier rows.* stay in")
        self.write("images/03.png", whole)
        self.assertEqual(self.computed(*FLAGS), 0)
        self.assertEqual(self.contents(), self.before)

    def test_a_changed_array_is_computed_again_and_a_users_numbered_file_stays(self):
        array = self.folder / "out/pool/pool_1.npy"
        array.write_bytes(self.before["pool/pool_1.npy"][:-4] + b"\1\2\3\4")
        own = self.write("out/pool/pool_128.npy", "mine")
        self.assertEqual(self.computed(*FLAGS), 2)
        self.assertEqual(self.contents(), {**self.before, "pool/pool_128.npy": own.read_bytes()})

    def test_rows_without_receipts_are_not_destroyed_nor_are_other_files(self):
        shutil.rmtree(self.folder / "out/receipts")
        notes = self.write("out/data/notes_1.npy", "mine")
        self.predict(*FLAGS, input="images/00.png")
        expect_close(self.array("data", "out.backup_1"), planes(range(10)), 0)
        self.assertEqual(notes.read_text(), "mine")
