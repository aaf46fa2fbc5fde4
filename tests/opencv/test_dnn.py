"""OpenCV's dnn module, an independent reader of Caffe's files, computes what the trainer does."""

import os
import re
import subprocess
import tempfile
import unittest
from collections import defaultdict
from pathlib import Path

try:
    import cv2
    import numpy as np
except ImportError:
    cv2 = None

HERE = Path(__file__).resolve().parent
SOURCE = Path(os.environ.get("LOCKSTEP_SOURCE", HERE.parents[1]))
TRAINER = Path(os.environ.get("LOCKSTEP_BIN", SOURCE / "bin")).resolve() / "trainer"
CORPUS = SOURCE.resolve().parent / "shared" / "corpus"
MTCNN = CORPUS / "kpzhang93-MTCNN_face_detection_alignment/MTCNNv1/model"
SLIM = CORPUS / "Linzaer-Ultra-Light-Fast-Generic-Face-Detector-1MB/Slim-320"
TOLERANCE = 1e-4

# Either way of declaring an input, with the name of its blob.
INPUT_FIELDS = r'input: "(\w+)"(?:\s*input_dim: \d+)+'
INPUT_LAYER = r'layer {[^{}]*type: "Input"\s*top: "(\w+)"\s*input_param {\s*shape {[^}]*}\s*}\s*}'
INPUT = re.compile(f"{INPUT_FIELDS}|{INPUT_LAYER}")

DATA = """
layer {
  name: "source" type: "DummyData" top: "data" top: "target"
  dummy_data_param {
    shape { dim: [8, 3, 17, 15] } shape { dim: [8, 5] }
    data_filler { type: "gaussian" mean: 0.3 } data_filler { type: "uniform" }
  }
}
"""
LOSS = 'layer { name: "loss" type: "EuclideanLoss" bottom: "prob" bottom: "target" top: "loss" }'
SOLVER = """
net: "train.prototxt" base_lr: 0.05 momentum: 0.9 lr_policy: "fixed" max_iter: 20
random_seed: 1 snapshot_prefix: "trained" solver_mode: CPU
"""


def needs(holds, reason):
    if not holds:
        raise unittest.SkipTest(f"SKIPPED, since {reason}")


def with_input(net, images):
    """The net's text, with a Parameter layer that holds the images in place of its input."""
    shape = f"shape {{ dim: {list(images.shape)} }}"

    def layer(match):
        return (
            f'layer {{ name: "images" type: "Parameter" top: "{match[1] or match[2]}" '
            f"parameter_param {{ {shape} }} blobs {{ {shape} data: {images.ravel().tolist()} }} }}"
        )

    text, count = INPUT.subn(layer, net.read_text())
    assert count == 1, f"{net} has {count} inputs"
    return text


def opencv_outputs(net, weights, images, blobs):
    """OpenCV names a result after its layer, so each blob is looked up as its last writer."""
    writers = {}
    for layer in re.split(r"\blayer\s*{", net.read_text())[1:]:
        for top in re.findall(r'top: "(.*?)"', layer):
            writers[top] = re.search(r'name: "(.*?)"', layer)[1]
    model = cv2.dnn.readNetFromCaffe(str(net), str(weights))
    model.setInput(images)
    return dict(zip(blobs, model.forward([writers[blob] for blob in blobs])))


class OpenCvAgrees(unittest.TestCase):
    def setUp(self):
        needs(cv2, "this Python has no cv2. Set LOCKSTEP_OPENCV_PYTHON in CMake to one that has")
        needs(hasattr(cv2.dnn, "readNetFromCaffe"), "this OpenCV does not read Caffe's files")
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def trainer(self, *arguments):
        run = subprocess.run([TRAINER, *arguments], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(run.returncode, 0, run.stderr)
        return run.stderr

    def our_outputs(self, net, weights, images):
        fed = self.write("fed.prototxt", with_input(net, images))
        log = self.trainer("test", "--model", fed, "--weights", weights, "--iterations", "1")
        outputs = defaultdict(list)
        for blob, value in re.findall(r"\] Batch 0, (\S+) = (\S+)", log):
            outputs[blob].append(float(value))
        return outputs

    def expect_same_outputs(self, net, weights, shape, output_count):
        images = np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)
        ours = self.our_outputs(net, weights, images)
        self.assertEqual(len(ours), output_count)
        for blob, values in opencv_outputs(net, weights, images, list(ours)).items():
            theirs = values.ravel()
            self.assertEqual(len(ours[blob]), theirs.size, blob)
            self.assertGreater(np.ptp(theirs), 100 * TOLERANCE, f"{blob} is too flat to tell")
            distance = np.max(np.abs(ours[blob] - theirs) / (1 + np.abs(theirs)))
            print(f"{weights.name}: {blob} differs by {distance:.1e}")
            self.assertLessEqual(distance, TOLERANCE, blob)

    def test_on_trained_models(self):
        needs(CORPUS.is_dir(), f"there is no corpus in {CORPUS}")
        for model, shape, output_count in [
            (MTCNN / "det1", (2, 3, 41, 36), 2),
            (MTCNN / "det2", (4, 3, 24, 24), 2),
            (MTCNN / "det3", (4, 3, 48, 48), 3),
            (SLIM / "slim-320", (1, 3, 240, 320), 2),
        ]:
            with self.subTest(model.name):
                net, weights = model.with_suffix(".prototxt"), model.with_suffix(".caffemodel")
                self.expect_same_outputs(net, weights, shape, output_count)

    def test_on_our_snapshot(self):
        net = HERE / "bvlc_layers.prototxt"
        self.write("train.prototxt", INPUT.sub(DATA, net.read_text()) + LOSS)
        self.trainer("train", "--solver", self.write("solver.prototxt", SOLVER))
        self.expect_same_outputs(net, self.folder / "trained_iter_20.caffemodel", (4, 3, 17, 15), 2)


if __name__ == "__main__":
    unittest.main()
