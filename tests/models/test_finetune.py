"""`lockstep finetune` trains as PyTorch does, and leaves a model and a report."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from unittest import mock

import numpy as np
from lockstep import models
from safetensors.numpy import load_file
from support import BIN, CLASSES, FIXTURES, ScriptTest, expected, labelled_photos

# The recipe of make_fixtures.py.
AS_PYTORCH = ["--steps=6", "--batch_size=8", "--no_shuffle", "--no_augment", "--eval_data=none"]
AS_PYTORCH += ["--learning_rate=0.002", "--warmup_steps=2", "--weight_decay=0.5"]
SHORT = ["--steps=4", "--batch_size=8"]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


class FinetuneTest(ScriptTest):
    def setUp(self):
        super().setUp()
        self.paths, self.labels = [], []
        for number, (photo, label) in enumerate(labelled_photos()):
            self.paths.append(f"photos/{CLASSES[label]}/{number:02}.png")
            self.labels.append(label)
            (self.folder / self.paths[-1]).parent.mkdir(parents=True, exist_ok=True)
            photo.save(self.folder / self.paths[-1])

    def words(self, fixture, *flags, data="photos", output="run"):
        return "finetune", "--model", FIXTURES / fixture, "--data", data, "--output", output, *flags

    def tune(self, *arguments, **options):
        return self.in_process(*self.words(*arguments, **options))

    def curve(self, name="train/loss", run="run"):
        return np.array([line[name] for line in self.lines(f"{run}/metrics.jsonl") if name in line])

    def scores(self, source, model="run/model"):
        self.in_process("predict", "--model", model, "--input", source, "--output=predicted")
        scores = self.rows("predicted/scores")
        shutil.rmtree(self.folder / "predicted")
        return scores

    def tensors(self, run="run"):
        return load_file(self.folder / run / "model/model.safetensors")

    def config(self):
        return json.loads((self.folder / "run/model/config.json").read_text())

    def table(self, header, labels, name="table.csv"):
        rows = (f"{path},{label}" for path, label in zip(self.paths, labels))
        (self.folder / name).write_text("\n".join([f"file,{header}", *rows]))
        return name


class OnEachDeviceTest(FinetuneTest):
    def test_a_resnet_has_the_losses_and_the_result_of_pytorch(self):
        self.tune("timm_resnet", *AS_PYTORCH)
        self.assert_close(self.curve(), expected("timm_resnet")["losses"], 1e-4)
        self.write_photos()
        self.assert_close(self.scores("images"), expected("timm_resnet")["tuned_logits"], 1e-3)
        source = load_file(FIXTURES / "timm_resnet/model.safetensors")
        shapes = [{name: x.shape for name, x in own.items()} for own in (source, self.tensors())]
        self.assertEqual(*shapes)

    def test_an_imported_efficientnet_has_them_too(self):
        def export(_, path, flags):
            for suffix in (".onnx", ".json"):
                shutil.copy(
                    FIXTURES / f"timm_efficientnet/export{suffix}", path.with_suffix(suffix)
                )

        with (
            mock.patch.object(models.ImportedTimmModel, "_export", export),
            mock.patch("lockstep.models.timm_import.find_spec"),
        ):
            self.tune("timm_efficientnet", *AS_PYTORCH, "--eval_data=photos")
            self.assert_close(self.curve(), expected("timm_efficientnet")["losses"], 1e-4)
            self.write_photos()
            net = ["--model=run/net.prototxt", "--weights=run/model", "--blobs=scores"]
            self.command(BIN / "predictor", *net, "--input=images", "--output=out")
            # A bias that only batch norms read has no gradient, and Adam moves it by the rounding.
            wanted = expected("timm_efficientnet")["tuned_logits"]
            self.assert_close(self.rows("out/scores"), wanted, 5e-3)
            (self.folder / "photos/green").rename(self.folder / "photos/lime")
            self.tune("timm_efficientnet", "--steps=1", "--learning_rate=0", output="renewed")
        head = self.tensors("renewed")["classifier.weight"]
        self.assertAlmostEqual(head.std(), 0.01, delta=0.004)

    def test_ranks_and_micro_batches_do_not_change_the_run(self):
        self.tune("dinov2", *SHORT, "--learning_rate=0.01")
        flags = [*SHORT, "--learning_rate=0.01", "--micro_batch_size=2"]
        log = self.lockstep(*self.words("dinov2", *flags, output="two"), ranks=2)
        self.assertIn("2 a rank x 2 ranks x iter_size 2", log)
        self.assertEqual(len(self.curve()), 4)
        for name in ("train/loss", "test/loss", "test/accuracy"):
            self.assert_close(self.curve(name, "two"), self.curve(name), 1e-4)
        keys = (FIXTURES / "dinov2/classifier_keys.txt").read_text().split()
        self.assertEqual(sorted(self.tensors("two")), keys)


class ResultTest(FinetuneTest):
    def test_the_default_run_leaves_the_best_model_and_a_report(self):
        printed = self.tune("resnet", "--learning_rate=0.02")
        self.assertEqual(len(self.curve()), 100)
        self.assertIn("Accuracy 100.0% on 6 validation images", printed)
        self.assertEqual(list(self.config()["id2label"].values()), CLASSES)
        held, trained = (
            (self.folder / f"run/{x}.csv").read_text().splitlines()[1:]
            for x in ("validation", "train")
        )
        self.assertEqual((len(held), len(trained), len({*held, *trained})), (6, 18, 24))
        self.assertEqual(self.scores("run/validation.csv").argmax(1).tolist(), [0, 0, 1, 1, 2, 2])

    def test_the_model_is_that_of_the_best_test_and_not_the_last(self):
        # What it learns from the folders is wrong for these labels.
        wrong = self.table("kind", [CLASSES[label - 1] for label in self.labels])
        flags = [
            "--eval_data",
            wrong,
            "--steps=60",
            "--learning_rate=0.01",
            "--set=test_interval: 1 snapshot: 1",
        ]
        self.tune("vit_classifier", *flags)
        accuracies = self.curve("test/accuracy")
        self.assertGreater(accuracies.max(), accuracies[-1])
        right = self.scores("photos").argmax(1) == (np.array(self.labels) - 1) % 3
        self.assertAlmostEqual(right.mean(), accuracies.max(), places=6)

        page = Page(self.folder / "run/report.html")
        self.assertEqual(page.tags.count("img"), (~right).sum())
        self.assertNotIn("script", page.tags)
        self.assertLessEqual({*CLASSES, "Precision", "Confusion matrix"}, set(page.texts))

    def test_frozen_tensors_keep_their_bits_even_in_half_precision(self):
        flags = ["--freeze=layer[12].*", "--freeze=bn1.bias", "--precision=BF16"]
        self.tune("timm_resnet", *SHORT, *flags)
        source = load_file(FIXTURES / "timm_resnet/model.safetensors")
        for name, tensor in self.tensors().items():
            is_kept = re.match(r"layer[12]|bn1\.(bias|running)|.*tracked", name)
            self.assertEqual(tensor.tobytes() == source[name].tobytes(), bool(is_kept), name)

    def test_freezing_all_trains_the_head_alone(self):
        log = self.lockstep(*self.words("vit_classifier", *SHORT, "--freeze=*"))
        self.assertRegex(log, r"Trained parameters: 51 of \d{4}\n")
        self.assertAlmostEqual(self.curve("train/rate")[0], 3e-3)

    def test_a_table_of_several_labels(self):
        table = self.table("red,not green", [f"{int(k == 0)},{int(k != 2)}" for k in self.labels])
        printed = self.tune("resnet", "--learning_rate=0.02", "--balance=weights", data=table)
        self.assertIn("Mean F1 100.0%", printed)
        self.assertEqual(self.config()["problem_type"], "multi_label_classification")
        self.assertEqual(self.config()["id2label"], {"0": "red", "1": "not green"})
        self.assertEqual((self.scores("photos")[::8] > 0).tolist(), [[1, 1], [0, 1], [0, 0]])

    def test_a_regression_answers_in_the_units_of_its_table(self):
        years = [1900 + 50 * label for label in self.labels]
        table = self.table("year", years)
        self.command_refused(
            "--task classes or --task regression", *self.words("resnet", data=table)
        )
        printed = self.tune("resnet", "--learning_rate=0.02", "--task=regression", data=table)
        errors = np.abs(self.scores("photos")[:, 0] - years)
        self.assertLess(errors.mean(), 10)
        held = (self.folder / "run/validation.csv").read_text()
        reported = float(re.search(r"Mean absolute error (\S+)", printed)[1])
        self.assertAlmostEqual(errors[[path in held for path in self.paths]].mean(), reported, 2)

    def test_numbers_name_their_classes_in_training_and_in_predictions(self):
        table = self.table("kind", [(2, 10, 1)[label] for label in self.labels])
        self.tune("resnet", "--learning_rate=0.02", "--task=classes", data=table)
        self.assertEqual(list(self.config()["id2label"].values()), ["1", "2", "10"])
        for number, source in enumerate((table, "run/validation.csv")):
            log = self.lockstep(
                "predict", "--model=run/model", "--input", source, f"--output={number}"
            )
            self.assertIn('Top-1 accuracy of "scores" = 1 ', log)
        self.assertNotIn(
            "accuracy", self.lockstep("embed", "--model=run/model", "--input", table, "--output=e")
        )

    def test_a_dry_run_writes_what_trainer_takes_and_binds_no_later_run(self):
        self.tune("timm_resnet", *SHORT, "--dry_run", "--balance=sampling")
        self.command_refused(
            "run has no model yet", "predict", "--model=run/model", "--input=photos", "--output=out"
        )
        solver = ["--solver=run/solver.prototxt", "--set=snapshot_prefix: 'own'"]
        log = self.command(BIN / "trainer", *solver, "--log_dir=own")
        self.assertIn("The snapshot that tested best is own", log)
        self.tune("timm_resnet", "--dry_run", "--seed=3")
        self.tune("timm_resnet", *SHORT, "--balance=sampling")
        self.assert_close(self.curve(), self.curve(run="own"), 1e-6)


class ResumingTest(FinetuneTest):
    def test_files_of_the_users_own_are_not_replaced(self):
        words = self.words("resnet", *SHORT, "--dry_run")
        self.in_process(*words)
        self.command_refused("is also an input", *self.words("resnet", data="run/train.csv"))
        with (self.folder / "run/net.prototxt").open("a") as net:
            net.write("# Mine.\n")
        self.command_refused("net.prototxt was edited", *words)
        (self.folder / "run/run.json").write_text('{"status": "COMPLETED"}')
        self.command_refused("not of this Lockstep", *words)

    def test_other_images_under_the_same_names_are_other_data(self):
        self.tune("resnet", *SHORT)
        for number, path in enumerate(self.paths):
            with (self.folder / path).open("ab") as image:
                image.write(b"changed")
            if number == 0:
                self.tune("resnet", *SHORT)
        self.command_refused("differs in --data", *self.words("resnet", *SHORT))

    def test_the_same_command_goes_on_with_other_ranks(self):
        flags = ["--steps=400", "--batch_size=4", "--learning_rate=0.0005", "--cpu"]
        words = [sys.executable, "-m", "lockstep", *self.words("vit_classifier", *flags)]
        metrics = self.folder / "run/metrics.jsonl"
        with subprocess.Popen(words, cwd=self.folder) as job:
            self.addCleanup(job.kill)
            while job.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.005)
            job.send_signal(signal.SIGSTOP)
            self.command_refused("Wait for that job", *self.words("vit_classifier", *flags))
            job.send_signal(signal.SIGTERM)
            job.send_signal(signal.SIGCONT)
        self.assertEqual(job.returncode, 128 + signal.SIGTERM)
        self.assertLess(len(self.curve()), 400)
        log = self.lockstep(*self.words("vit_classifier", *flags, "--micro_batch_size=1"), ranks=2)
        self.assertIn("Resuming from", log)
        self.tune("vit_classifier", *flags, output="whole")
        self.assert_close(self.curve(), self.curve(run="whole"), 1e-3)

    def test_another_run_is_refused_and_the_folder_stays(self):
        self.tune("resnet", *SHORT)
        files = {path: path.read_bytes() for path in self.folder.glob("run/**/*.*")}
        self.command_refused("another run. It differs in --model,", *self.words("dinov2", *SHORT))
        self.command_refused("--seed, which was 0", *self.words("resnet", *SHORT, "--seed=1"))
        self.command_refused("did not write", *self.words("resnet", output="photos"))
        (self.folder / self.paths[0]).rename(self.folder / "aside.png")
        self.command_refused("differs in --data", *self.words("resnet", *SHORT))
        self.assertEqual(
            {path: path.read_bytes() for path in self.folder.glob("run/**/*.*")}, files
        )

        (self.folder / "aside.png").rename(self.folder / self.paths[0])
        shutil.rmtree(self.folder / "run/model")
        self.tune("resnet", *SHORT)
        weights = self.folder / "run/model/model.safetensors"
        self.assertEqual(weights.read_bytes(), files[weights])


class MemoryTest(FinetuneTest):
    BATCH = ("--steps=1", "--batch_size=512")

    def limited(self, fixture, share, *flags, **options):
        """Leaves it this share of what the whole batch needs beyond the fixed part."""
        whole = self.lockstep(*self.words(fixture, *self.BATCH, output="whole"))
        total, blobs = map(float, re.search(r"rank: (\S+) MiB.*blobs (\S+),", whole).groups())
        limit = str(round(total - (1 - share) * blobs))
        words = self.words(fixture, *self.BATCH, *flags)
        return self.lockstep(*words, LOCKSTEP_MEMORY_LIMIT=limit, **options), limit

    def test_a_batch_that_does_not_fit_is_split(self):
        log, _ = self.limited("vit_classifier", 0.2, ranks=2)
        self.assertRegex(log, r"To fit the memory, each rank takes (64|32) examples at once\n")
        self.assert_close(self.curve(), self.curve(run="whole"), 1e-5)

    def test_batch_norm_is_split_only_on_request(self):
        log, limit = self.limited("timm_resnet", 0.2, status=1)
        (batch,) = re.findall(r"would change the run. --batch_size (\d+) fits", log)
        for flag, text in (
            (f"--batch_size={batch}", "iter_size 1"),
            ("--micro_batch_size=32", "changes the run"),
        ):
            words = self.words("timm_resnet", *self.BATCH, flag, output=flag[2:])
            self.assertIn(text, self.lockstep(*words, LOCKSTEP_MEMORY_LIMIT=limit))


class DataTest(FinetuneTest):
    def test_bad_images_lone_images_and_odd_names_are_taken_care_of(self):
        photos, image = self.folder / "photos", (self.folder / self.paths[0]).read_bytes()
        (photos / "green/cut.png").write_bytes(image[:200])
        for name in ("10", "empty"):
            (photos / name).mkdir()
        (photos / "10/lone.png").write_bytes(image)
        odd = ['a, "b".png', " c.png", "d\ne.png", "f\\g.png", os.fsdecode(b"caf\xe9.png")]
        for name in odd:
            (photos / "green" / name).write_bytes(image)
        log = self.lockstep(*self.words("resnet", *SHORT))
        self.assertRegex(log, "An image is left out: .*green/cut.png")
        self.assertIn("one image are trained but not validated: 10\n", log)
        self.assertIn('"empty" has no images', log)
        self.assertIn("for 4 classes on 23 images, with 7 for validation", log)
        self.assertEqual(list(self.config()["id2label"].values()), ["10", *CLASSES])

    def test_validation_images_take_the_labels_of_training(self):
        shutil.copytree(self.folder / "photos/green", self.folder / "held/green")
        self.tune("resnet", *SHORT, "--eval_data=held", "--dry_run")
        rows = (self.folder / "run/validation.csv").read_text().splitlines()[1:]
        self.assertEqual([row[-2:] for row in rows], [",2"] * 8)
        (self.folder / "held/green").rename(self.folder / "held/lime")
        self.command_refused('has "lime", which photos', *self.words("resnet", "--eval_data=held"))

    def test_data_that_cannot_be_meant_is_refused(self):
        for part in ("one/green", "parts/train", "parts/val"):
            shutil.copytree(self.folder / "photos/green", self.folder / part)
        table = self.folder / self.table("kind", ["café", "tea"] * 12, "latin.csv")
        table.write_bytes(table.read_text().encode("cp1252"))
        for data, message in [
            ("one", 'only the class "green"'),
            ("one/green", "Give each class a folder"),
            ("parts", "look like parts of a data set"),
            (
                self.table("id,kind", [f"{i},{i % 3}" for i in range(24)], "ids.csv"),
                '"id" has whole',
            ),
            ("latin.csv", r'"caf\\xe9" is not UTF-8'),
            ("absent", "no list or folder absent"),
            (self.table("a,b", ["1,0"] * 24), "have the same labels"),
        ]:
            with self.subTest(data):
                self.command_refused(message, *self.words("resnet", data=data))
                self.assertFalse((self.folder / "run").exists())

    def test_flags_that_cannot_be_followed_are_refused(self):
        for fixture, flag, message in [
            (
                "resnet",
                "--freeze=layer1",
                "'layer1' matches no tensor. They have names like resnet",
            ),
            ("resnet", "--freeze=classifier.*", "always learns"),
            ("resnet", "--set=base_rate: 1", "--set: .*base_rate"),
            ("resnet", "--set=iter_size: 2", "Give --micro_batch_size"),
            ("resnet", "--epochs=0", "would be 0 steps"),
            ("resnet", "--task=regression", "has named classes"),
            ("gpt2", "--seed=1", "cannot classify images"),
            (self.edited("dinov2", attention_probs_dropout_prob=0.1), "--seed=1", "dropout_prob"),
        ]:
            with self.subTest(flag):
                self.command_refused(message, *self.words(fixture, flag))
                self.assertFalse((self.folder / "run").exists())
