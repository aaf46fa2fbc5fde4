"""`trainer check --data` says how often each label occurs."""

import re
from pathlib import Path

import numpy as np
from data_files import DataCase, hdf5_list, image_list, mask_list, save_image, scores, source
from support import PROGRAMS, dense, layer, run

BLANK = np.zeros((4, 4))
LOSS = layer("loss", "SoftmaxWithLoss", "scores y", rest="loss_param { ignore_label: 255 }")


class LabelCountsTest(DataCase):
    def audit(self, net, ranks=1):
        """The lines from the first table of labels on."""
        command = PROGRAMS / "trainer", "check", "--data", "--model", self.write("net", net)
        output = run(*command, ranks=ranks, check=False).stdout
        return [line.strip() for line in output[output.index("the labels of") :].splitlines()]

    def test_the_ranks_add_up_named_classes_and_point_out_an_empty_one(self):
        for name, count in ("cat", 3), ("dog", 0), ("eel", 1):
            Path("set", name).mkdir(parents=True)
            for i in range(count):
                save_image(f"set/{name}/{i}.png", BLANK)
        net = source("ImageData", "set", "x y").replace(".txt", "") + dense("scores", "x", 6) + LOSS
        self.assertEqual(
            self.audit(net, ranks=2),
            [
                'the labels of 4 samples in the top "y" of the TEST net',
                "label 0 (cat): 3 (75%)",
                "label 2 (eel): 1 (25%)",
                "No sample has 4 of the 6 classes: 1 (dog), 3 to 5.",
                "Every sample can be read.",
            ],
        )

    def test_masks_are_counted_and_checked_by_the_pixel(self):
        masks = np.zeros((2, 4, 5))
        masks[0, 0], masks[1, :2], masks[1, 3, 4] = 1, 255, 9
        wanted = ["label 0: 24 (60%)", "label 1: 5 (12.5%)", "label 9: 1 (2.5%), out of range"]
        wanted += ["label 255: 10 (25%), ignored"]
        paired = source("ImageData", "images", "x") + source("ImageData", "masks", "y")
        image_list("images", masks)
        for write, data in (mask_list, source("SegData", "masks", "x y")), (image_list, paired):
            write("masks", masks)
            lines = self.audit(data + scores(2) + LOSS)
            self.assertIn("pixel by pixel", lines[0])
            self.assertEqual(lines[1:5], wanted)
            self.assertRegex(lines[5], "masks.txt:2, .*masks/1.png: there is a label 9")

    def test_a_thousand_classes_share_their_lines(self):
        counts = np.random.default_rng(0).integers(2, 5, 1000)
        counts[[17, 400, 401, 402, 998]] = 1, 0, 0, 0, 9
        labels = np.repeat(np.arange(1000), counts)
        hdf5_list("rows", x=np.zeros((len(labels), 1)), y=labels)
        head = dense("scores", "x", 1000) + layer("loss", "SoftmaxWithLoss", "scores y")
        lines = self.audit(source("HDF5Data", "rows", "x y") + head)
        listed = re.findall(r"(\d+): (\d+)", " ".join(lines[1:-3]))
        self.assertEqual(listed, [(str(i), str(n)) for i, n in enumerate(counts) if n])
        self.assertLess(len(lines), 110)
        self.assertIn("the rarest is 17 with 1, and the commonest 998 with 9.", lines[-3])
        self.assertEqual(lines[-2], "No sample has 3 of the 1000 classes: 400 to 402.")

    def test_other_targets_are_summed_up_column_by_column(self):
        targets = [[1, 0, 0.5, 2], [1, 0, -2, np.nan], [0, 0, 3, 4], [1, 0, 0.5, 9]]
        hdf5_list("rows", x=np.zeros((4, 1)), y=targets)
        head = dense("scores", "x", 4) + layer("loss", "EuclideanLoss", "scores y")
        self.assertEqual(
            self.audit(source("HDF5Data", "rows", "x y") + head, ranks=2)[1:-1],
            [
                "column 0: 1 in 3 (75%)",
                "column 1: never 1",
                "column 2: least -2, mean 0.5, most 3",
                "column 3: least 2, mean 5, most 9, and 1 NaN or infinite",
            ],
        )

    def test_a_sliced_column_is_counted_and_checked_for_its_own_loss(self):
        hdf5_list("rows", x=np.zeros((4, 1)), pair=[[8, 0], [7, 1], [6, 1], [3, 2]])
        net = source("HDF5Data", "rows", "x pair") + layer("cut", "Slice", "pair", "age y")
        self.assertEqual(
            self.audit(net + dense("scores", "x", 2) + LOSS)[1:-1],
            [
                "column 1: label 0: 1 (25%)",
                "column 1: label 1: 2 (50%)",
                "column 1: label 2: 1 (25%), out of range",
                "column 0: least 3, mean 6, most 8",
            ],
        )

    def test_labels_that_no_layer_reads_are_counted_unless_their_sample_is_unreadable(self):
        image_list("images", 3 * [BLANK], [4, 4, 5])
        Path("images/2.png").unlink()
        lines = self.audit(source("ImageData", "images", "x y"))
        self.assertIn("of 2 samples", lines[0])
        self.assertEqual(lines[1:-1], ["label 4: 2 (100%)"])
