"""The scripts of examples/python, on images whose class is the row that is lit."""

import importlib.util
import re
import struct
import sys
import unittest

import numpy as np
from support import HERE, PROGRAMS, Case, run

EXAMPLES = HERE.parents[1] / "examples" / "python"


def striped(labels):
    images = np.zeros((len(labels), 28, 28), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[4 + 2 * label : 6 + 2 * label] = 255
    return images


class ExamplesTest(Case):
    def example(self, name, *arguments, **options):
        return run(sys.executable, "-B", EXAMPLES / name, *arguments, **options).stdout

    @unittest.skipUnless(importlib.util.find_spec("PIL"), "SKIPPED: no Pillow")
    def test_the_tutorials_train_classify_and_operate(self):
        from PIL import Image

        labels = np.arange(100, dtype=np.uint8) % 10
        idx = self.folder / "images", self.folder / "labels"
        idx[0].write_bytes(struct.pack(">4i", 2051, 100, 28, 28) + striped(labels).tobytes())
        idx[1].write_bytes(struct.pack(">2i", 2049, 100) + labels.tobytes())
        for part in ("train", "test"):
            run(PROGRAMS / "convert_mnist_data", *idx, self.folder / part)
        Image.fromarray(striped([6])[0]).resize((56, 56)).save(self.folder / "six.png")

        folder = self.folder / "lenet"
        self.assertRegex(self.example("solving.py", self.folder, folder, 30), r"accuracy 1.00\n$")
        text = self.example("classification.py", folder, self.folder / "six.png")
        self.assertRegex(text, r"(?s)^class 6: .*over ten crops: class [567]")
        text = self.example("net_surgery.py", folder)
        self.assertLess(float(re.search(r"\(10, 5, 5\).* off by (\S+)", text)[1]), 1e-5)
        sharp, blurred = map(float, re.search(r"from (\S+) to (\S+)", text).groups())
        self.assertAlmostEqual(blurred, sharp / 5, delta=0.015)  # A mean of 25.

    def test_two_ranks_fit_the_line_of_one(self):
        one, two = (self.example("data_parallel.py", ranks=ranks) for ranks in (1, 2))
        self.assertEqual(one, two)
        np.testing.assert_allclose([float(x) for x in one.split()[2::2]], [3, -1], atol=0.1)
