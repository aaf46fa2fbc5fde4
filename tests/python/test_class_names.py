"""A class keeps its label, whichever other classes a data set has."""

import json
import shutil
import struct

import lockstep
from support import PROGRAMS, Case, dense, layer, run

SHADES = {"ant": 10, "bee": 20, "cat": 30, "dog": 40, "eel": 50}
TRAINED = {"bee": 0, "cat": 1, "dog": 2}
TESTING = "test_interval: 1"


def one_pixel_bmp(shade):
    file_header = struct.pack("<2sIII", b"BM", 58, 0, 54)
    image_header = struct.pack("<IiiHH6I", 40, 1, 1, 1, 24, 0, 4, 0, 0, 0, 0)
    return file_header + image_header + bytes([shade] * 3 + [0])


def labels_of(net):
    """Reads a batch, which has every image. An image's shade tells its class."""
    net.forward()
    names = {shade: name for name, shade in SHADES.items()}
    shades = net.blobs["data"].data[:, 0, 0, 0] * 64
    pairs = zip(shades, net.blobs["label"].data, strict=True)
    return {names[int(shade)]: int(label) for shade, label in pairs}


class ClassNames(Case):
    def setUp(self):
        super().setUp()
        self.fill("train", *TRAINED)
        self.fill("val", *TRAINED)

    def fill(self, name, *classes):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        for kind in classes:
            (self.folder / name / kind).mkdir(parents=True)
            (self.folder / name / kind / "0.bmp").write_bytes(one_pixel_bmp(SHADES[kind]))

    def source(self, name, phase, tops="data label"):
        is_database = name.endswith("db")
        kind, block = ("Data", "data_param") if is_database else ("ImageData", "image_data_param")
        settings = f'{block} {{ source: "{self.folder / name}" batch_size: 10 }}'
        rest = f"include {{ phase: {phase} }} transform_param {{ scale: {1 / 64} }} {settings}"
        return layer(tops.split()[0], kind, tops=tops, rest=rest)

    def text(self, outputs=4, head="fc", train="train", val="val"):
        text = (self.source(train, "TRAIN") if train else "") + self.source(val, "TEST")
        text += dense("hidden", "data", 2) + dense(head, "hidden", outputs)
        return text + layer("loss", "SoftmaxWithLoss", f"{head} label")

    def snapshot(self, fields="", **options):
        solver = self.solver(self.text(**options), fields)
        solver.step(1)
        state = solver.snapshot()
        return state, state.replace(".solverstate", ".caffemodel")

    def score(self, text, weights):
        flags = ["--model", self.write("scored.prototxt", text), "--weights", weights]
        return run(
            PROGRAMS / "trainer", "test", *flags, "--iterations=1", "--minloglevel=0", check=False
        )

    def test_a_solvers_test_folder_may_lack_classes_but_not_have_others(self):
        self.fill("val", "cat", "dog")
        (self.folder / "val" / "ant").mkdir()
        solver = self.solver(self.text(), TESTING)
        self.assertEqual(labels_of(solver.test_nets[0]), {"cat": 1, "dog": 2})
        self.fill("val", "ant", "dog")
        with self.refuses('class "ant", which training does not have'):
            self.solver(self.text(), TESTING)

    def test_weights_without_names_refuse_a_test_folder_that_lacks_classes(self):
        deploy = layer("in", "Input", tops="data", rest="input_param { shape { dim: [1, 3] } }")
        weights = self.folder / "nameless.caffemodel"
        self.net(deploy + dense("hidden", "data", 2) + dense("fc", "hidden", 4)).save(weights)
        self.fill("val", "cat", "dog")
        self.assertIn("has 2 class names", self.score(self.text(train=None), weights).stderr)
        for name in ("bee", "eel"):
            (self.folder / "val" / name).mkdir()
        self.assertEqual(self.score(self.text(train=None), weights).returncode, 0)

    def test_the_predictor_labels_a_database_by_name_and_obeys_ignore_label(self):
        _, weights = self.snapshot()
        self.fill("val", "cat", "dog")
        run(PROGRAMS / "convert_imageset", "", self.folder / "val", self.folder / "db")
        text = self.text(train=None).replace(
            'top: "loss"', 'top: "loss" loss_param { ignore_label: 2 }'
        )
        flags = ["--model", self.write("served.prototxt", text), "--weights", weights, "--cpu"]
        flags += ["--input", self.folder / "db", "--output", self.folder / "out", "--minloglevel=0"]
        self.assertRegex(run(PROGRAMS / "predictor", *flags).stderr, r"Top-1 .* of 1\)")
        lines = (self.folder / "out/metadata/metadata_0.jsonl").read_text().splitlines()
        self.assertEqual([json.loads(line)["label"] for line in lines], [1, 2])

    def test_every_kind_of_weights_file_has_the_names(self):
        _, binary = self.snapshot("ema_decay: 0.9")
        _, hdf5 = self.snapshot(f'snapshot_format: HDF5 snapshot_prefix: "{self.folder}/hdf"')
        deploy = layer("in", "Input", tops="data", rest="input_param { shape { dim: [1, 3] } }")
        deploy += dense("hidden", "data", 2) + dense("fc", "hidden", 4)
        converted = self.folder / "converted.safetensors"
        self.net(deploy, weights=binary).save(converted)
        self.fill("val", "cat", "dog")
        for weights in (binary, binary.replace(".caffe", "_ema.caffe"), hdf5, converted):
            net = self.net(self.text(train=None), weights=weights)
            self.assertEqual(labels_of(net), {"cat": 1, "dog": 2}, weights)

    def test_safetensors_keep_a_name_that_is_not_utf8(self):
        (self.folder / "train/dog").rename(self.folder / "train/\udcc4")
        fields = f'snapshot_format: SAFETENSORS snapshot_prefix: "{self.folder}/run"'
        text = self.text(outputs=3, val="train")
        state = self.solver(text, fields).snapshot()
        solver = self.solver(text, fields, snapshot=state)
        self.assertEqual(labels_of(solver.net), TRAINED)

    def test_a_net_that_has_read_ahead_takes_the_labels_of_new_weights(self):
        solver = self.solver(self.text())
        solver.net.save(self.folder / "w.caffemodel")
        self.fill("val", "dog")
        for take in (lambda net: net.copy_from(self.folder / "w.caffemodel"), solver.share_weights):
            net = self.net(self.text(train=None))
            self.assertEqual(labels_of(net), {"dog": 0})
            take(net)
            self.assertEqual(labels_of(net), {"dog": 2})

    def test_trainer_test_scores_by_name(self):
        _, weights = self.snapshot()
        self.fill("val", "dog")
        wanted = self.net(self.text(train=None), weights=weights)
        self.assertEqual(labels_of(wanted), {"dog": 2})
        log = self.score(self.text(train=None), weights).stderr
        loss = float(log.rsplit("loss = ", 1)[1].split()[0])
        self.assertAlmostEqual(loss, float(wanted.blobs["loss"].data), places=4)
        self.fill("val", "eel")
        self.assertRegex(self.score(self.text(), weights).stderr, 'error: .*class "eel"')
        # Features of another task's images are as valid as ever.
        self.assertEqual(labels_of(self.net(self.text(train=None), weights=weights)), {"eel": 0})

    def test_trainer_test_scores_all_classes_of_a_large_folder(self):
        _, weights = self.snapshot()
        for kind in TRAINED:  # 50 batches of 10 would end within the first class.
            for number in range(1, 510 if kind == "bee" else 45):
                (self.folder / "val" / kind / f"{number}.bmp").write_bytes(
                    one_pixel_bmp(SHADES[kind])
                )
        flags = ["--model", self.write("scored.prototxt", self.text()), "--weights", weights]

        def log(*more):
            return run(PROGRAMS / "trainer", "test", *flags, "--minloglevel=0", *more).stderr

        self.assertIn("Running for 60 iterations", log())
        self.assertIn("Running for 50 iterations", log("--iterations=50"))

    def test_weights_without_names_go_by_the_training_folder(self):
        nameless = layer("in", "Input", tops="data", rest="input_param { shape { dim: [1, 3] } }")
        nameless += dense("hidden", "data", 2) + dense("fc", "hidden", 4)
        self.net(nameless).save(self.folder / "w.caffemodel")
        self.fill("val", "dog")
        net = self.net(self.text(), weights=self.folder / "w.caffemodel")
        self.assertEqual(labels_of(net), {"dog": 2})

    def test_a_resumed_run_gives_an_added_class_the_next_label(self):
        state, _ = self.snapshot()
        self.fill("train", "ant", "cat", "dog")
        self.fill("val", "ant", "dog")
        restored = self.solver(self.text(), TESTING)
        restored.restore(state)
        for solver in (
            restored,
            self.solver(self.text(), TESTING, snapshot=state),
            self.solver(self.text(), TESTING, resume=True),
        ):
            self.assertEqual(labels_of(solver.net), {"cat": 1, "dog": 2, "ant": 3})
            self.assertEqual(labels_of(solver.test_nets[0]), {"dog": 2, "ant": 3})
        self.fill("train", "ant", "cat", "dog", "eel")
        with self.refuses('class "eel" has been added.*--weights'):
            self.solver(self.text(), snapshot=state)

    def test_two_ranks_resume_with_the_labels_of_one(self):
        state, _ = self.snapshot("global_batch_size: 10")
        self.fill("train", "ant", *TRAINED)
        alone = self.solver(self.text(), "global_batch_size: 10", snapshot=state)
        alone.step(9)
        flags = ["--snapshot", state, "--set", f'snapshot_prefix: "{self.folder}/two"']
        run(PROGRAMS / "trainer", "--solver", self.folder / "solver.prototxt", *flags, ranks=2)
        two = self.net(self.text(), lockstep.TRAIN, weights=self.folder / "two_iter_10.caffemodel")
        self.close(two.params["fc"][0].data, alone.net.params["fc"][0].data)
        self.assertEqual(labels_of(two), {**TRAINED, "ant": 3})

    def test_fine_tuning_keeps_labels_only_with_a_classifier_that_can(self):
        _, weights = self.snapshot()
        for classes, options, wanted in (
            (("ant", "dog"), {}, {"dog": 2, "ant": 3}),
            (("ant", "dog"), {"head": "new"}, {"ant": 0, "dog": 1}),
            (("ant", "dog", "eel"), {}, {"ant": 0, "dog": 1, "eel": 2}),
            (("eel",), {}, {"eel": 0}),
        ):
            self.fill("train", *classes)
            self.fill("val", *classes)
            solver = self.solver(self.text(**options), TESTING, weights=weights)
            self.assertEqual(labels_of(solver.net), wanted)
            self.assertEqual(labels_of(solver.test_nets[0]), wanted)

    def test_two_folders_of_one_net_agree(self):
        self.fill("more", "dog")
        net = self.net(self.text() + self.source("more", "TRAIN", "x y"), lockstep.TRAIN)
        self.assertEqual(set(net.forward()["y"]), {2})

    def test_databases_keep_the_names_of_their_folders(self):
        self.fill("val", "cat", "dog")
        for name, backend in (("train", "lmdb"), ("val", "leveldb")):
            folders = [self.folder / name, self.folder / f"{name}_db"]
            run(PROGRAMS / "convert_imageset", "--backend", backend, "", *folders)
        solver = self.solver(self.text(train="train_db", val="val_db"), TESTING)
        self.assertEqual(labels_of(solver.test_nets[0]), {"cat": 1, "dog": 2})
