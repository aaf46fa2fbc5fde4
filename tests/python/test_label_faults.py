"""The error for a label out of range names the sample that has it."""

import re
import shutil
import tarfile
from pathlib import Path

import lockstep
import numpy as np
from data_files import DataCase, hdf5_list, image_list, mask_list, save_image, scores, source
from support import PROGRAMS, dense, layer, run

BLANKS = np.zeros((12, 4, 4))
LABELS = [0, 1, 2, 0, 1, 2, 0, 7, 2, 0, 1, 2]
BAD_LINE = "images.txt:8, images/7.png"
LOSS = layer("loss", "SoftmaxWithLoss", "scores y")
HEAD = dense("scores", "x", 3) + LOSS
COMPUTED = layer("same", "Power", "y") + HEAD.replace('"y"', '"same"')


def masks_with_a_seven(*numbers):
    masks = BLANKS.copy()
    masks[list(numbers), 2, 1] = 7
    return masks


class LabelFaultTest(DataCase):
    def relative(self, text):
        return text.replace(f"{self.folder}/", "")

    def messages(self, net, fields=""):
        """The errors of training, which checks labels before a pass, and of a net on its own."""
        with self.assertRaises(lockstep.Error) as trained:
            self.solver(net, fields).step(12)
        alone = self.net(net, lockstep.TRAIN)
        with self.assertRaises(lockstep.Error) as alone_error:
            for _ in range(12):
                alone.forward()
        return [self.relative(str(error.exception)) for error in (trained, alone_error)]

    def expect_named(self, sample, net, fields=""):
        for message in self.messages(net, fields):
            self.assertRegex(message, rf"\): {re.escape(sample)}: there is a label 7, but")

    def test_each_kind_of_source_names_its_sample(self):
        image_list("images", BLANKS, LABELS)
        self.expect_named(BAD_LINE, source("ImageData", "images", "x y", "shuffle: true") + HEAD)

        run(PROGRAMS / "convert_imageset", "./", "images.txt", "records.db")
        self.expect_named("records.db, record 7", source("Data", "records", "x y") + HEAD)

        hdf5_list("rows", x=BLANKS, y=LABELS)
        self.expect_named("rows.h5, row 7", source("HDF5Data", "rows", "x y") + HEAD)

        with tarfile.open("shard.tar", "w") as shard:
            for i, label in enumerate(LABELS):
                shard.add(f"images/{i}.png", f"{i}.png")
                shard.add(self.write("label", str(label)), f"{i}.cls")
        shards = source("ImageData", "shard", "x y").replace(".txt", ".tar")
        self.expect_named("shard.tar, 7.png", shards + HEAD)

        shutil.copytree("images", "other")
        self.write("clips.txt", "images 2 0\nother 2 7\nimages 2 1\n")
        clips = source("VideoData", "clips", "x y", 'modality: RGB name_pattern: "%d.png"')
        self.expect_named("clips.txt:2, other", clips + HEAD)

    def test_a_class_folder_without_an_output(self):
        for name in "abcd":
            Path("set").mkdir(exist_ok=True)
            save_image(f"set/{name}/only.png", BLANKS[0])
        for message in self.messages(source("ImageData", "set", "x y").replace(".txt", "") + HEAD):
            self.assertIn("set/d/only.png: there is a label 3", message)

    def test_masks_name_their_line(self):
        mask_list("masks", masks_with_a_seven(7))
        line = "masks.txt:8, masks/7.png"
        self.expect_named(line, source("SegData", "masks", "x y") + scores(3) + LOSS)

    def test_a_paired_layer_names_its_own_sample(self):
        image_list("images", BLANKS)
        images = source("ImageData", "images", "x", "shuffle: true")
        hdf5_list("rows", y=LABELS)
        self.expect_named("rows.h5, row 7", images + source("HDF5Data", "rows", "y") + HEAD)
        image_list("masks", 2 * masks_with_a_seven(7) + 10)
        masks = source("ImageData", "masks", "y", transform="mean_value: 10 scale: 0.5")
        for fields in "", "iter_size: 3":
            self.expect_named("masks.txt:8, masks/7.png", images + masks + scores(3) + LOSS, fields)

    def test_a_mixed_partner_from_the_next_batch_is_named(self):
        image_list("images", BLANKS, LABELS)
        mixed = source("ImageData", "images", "x y", transform="mixup_alpha: 1", batch=7)
        self.expect_named(BAD_LINE, mixed + HEAD)

    def test_a_replacement_is_named_and_not_the_sample_that_it_replaces(self):
        image_list("images", BLANKS[:2], [0, 7])
        Path("images/0.png").unlink()
        images = source("ImageData", "images", "x y", rest="skip_unreadable: true", batch=1)
        self.expect_named("images.txt:2, images/1.png", images + HEAD)

    def test_ids_for_an_embedding(self):
        ids = np.zeros((12, 5))
        ids[9, 3] = 7
        hdf5_list("rows", x=ids)
        embed = layer("table", "Embed", "x", rest="embed_param { input_dim: 4 num_output: 1 }")
        self.expect_named("rows.h5, row 9", source("HDF5Data", "rows", "x") + embed)
        for message in self.messages(source("HDF5Data", "rows", "x") + embed):
            self.assertRegex(message, r"0 to 3\. Number the ids from 0, or raise input_dim\.$")

    def test_a_column_is_not_blamed_on_a_sample_that_has_the_value_in_another(self):
        hdf5_list("rows", x=BLANKS, pair=np.transpose([12 * [7], LABELS]))
        net = source("HDF5Data", "rows", "x pair") + layer("cut", "Slice", "pair", "other y")
        self.expect_named("rows.h5, row 7", net + HEAD)

    def test_cropped_masks_name_those_that_have_the_value(self):
        net = source("SegData", "masks", "x whole") + scores(3)
        net += layer("y", "Crop", "whole scores") + LOSS
        mask_list("masks", masks_with_a_seven(7))
        self.expect_named("masks.txt:8, masks/7.png", net)
        mask_list("masks", masks_with_a_seven(5, 7))
        for message in self.messages(net):
            self.assertIn("one of these samples", message)
            self.assertEqual(re.findall(r"masks.txt:(\d+)", message), ["6", "8"])

    def test_computed_labels_list_their_own_batch_though_a_later_one_is_bad_too(self):
        image_list("images", BLANKS, [*LABELS[:-1], 9])
        for message in self.messages(source("ImageData", "images", "x y") + COMPUTED):
            self.assertRegex(message, "a label 7, .* no sample can be named for sure")
            self.assertEqual(re.findall(r"images.txt:(\d+)", message), ["5", "6", "7", "8"])

    def test_a_test_net_and_the_test_command_name_the_sample_of_any_rank(self):
        image_list("good", BLANKS, 12 * [0])
        image_list("images", BLANKS, LABELS)
        net = source("ImageData", "good", "x y", rest="include { phase: TRAIN }", batch=2)
        net += source("ImageData", "images", "x y", rest="include { phase: TEST }", batch=2) + HEAD
        self.net(net).save("weights.caffemodel")
        for command in (
            ("train", "--solver", self.solver_file(net, "test_interval: 1")),
            ("test", "--model", "net.prototxt", "--weights", "weights.caffemodel"),
        ):
            done = run(PROGRAMS / "trainer", *command, ranks=2, check=False)
            self.assertRegex(
                self.relative(done.stderr), f"error: .*: {BAD_LINE}: there is a label 7"
            )
