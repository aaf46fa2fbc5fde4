"""The import records how images are prepared, and the predictor never guesses that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from support import SOURCE, ConversionTest, import_model, np, write_model

PREDICTOR = Path(os.environ.get("LOCKSTEP_BIN", SOURCE / "bin")).resolve() / "predictor"
NORMALIZATION = ["--mean", ".5,.4,.3", "--std", ".5,.2,.1"]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


class PreprocessingTest(ConversionTest):
    def setUp(self):
        super().setUp()
        write_model("y = Identity(x)", "float[N,3,4,4] x")
        self.pixels = np.random.default_rng(0).integers(0, 256, (12, 18, 3), np.uint8)
        Image.fromarray(self.pixels).save("a.png")

    def predict(self, source, *flags):
        """Gives the rows, or else the error."""
        shutil.rmtree("rows", ignore_errors=True)
        files = ["--model", "imported.prototxt", "--input", source, "--output", "rows"]
        done = run(PREDICTOR, "--cpu", *files, *flags)
        return done.stderr if done.returncode else np.load(next(Path("rows/y").iterdir()))

    def test_the_command_records_what_the_predictors_flags_mean(self):
        files = ["--model", "net.onnx", "--output", "imported"]
        done = run(
            sys.executable,
            "-B",
            "-m",
            "lockstep",
            "import",
            *files,
            *NORMALIZATION,
            "--resize",
            "12",
        )
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        middle = (self.pixels[4:8, 7:11] / 255 - [0.5, 0.4, 0.3]) / [0.5, 0.2, 0.1]
        np.testing.assert_allclose(self.predict("a.png")[0], middle.transpose(2, 0, 1), atol=1e-5)

    def test_a_height_and_a_width_are_recorded_too(self):
        for size in ((4, 4), (6, 8)):
            import_model("net.onnx", "imported")
            told = self.predict("a.png", "--std", ".5", "--resize", "{}x{}".format(*size))
            import_model("net.onnx", "imported", std=0.5, resize=size)
            np.testing.assert_array_equal(self.predict("a.png"), told, str(size))
            self.assertEqual(told.shape, (1, 3, 4, 4))

    def test_images_are_refused_until_something_says_how_to_normalise_them(self):
        import_model("net.onnx", "imported", resize=12)
        self.assertIn("imported without its preprocessing", self.predict("a.png"))
        self.assertFalse(Path("rows").exists())
        middle = self.pixels[4:8, 7:11].transpose(2, 0, 1)
        np.testing.assert_array_equal(self.predict("a.png", "--scale", "1", "--rgb")[0], middle)

    def test_floats_go_in_as_they_are(self):
        x = np.float32(self.pixels[None, :4, :4].transpose(0, 3, 1, 2)).copy()
        np.save("x.npy", x)
        for options in ({}, {"mean": 0.5, "resize": 8}):
            import_model("net.onnx", "imported", **options)
            np.testing.assert_array_equal(self.predict("x.npy"), x)

    def test_settings_that_cannot_be_meant_are_refused(self):
        for options, phrase in [
            ({"mean": [104, 117, 123]}, "from 0 to 1"),
            ({"mean": [0.5, 0.5]}, "3 channels"),
            ({"mean": "red"}, "takes a number"),
            ({"mean": np.nan}, "takes a number"),
            ({"std": 0}, "above 0"),
            ({"resize": 3}, "smaller images"),
            ({"resize": (8, 3)}, "smaller images"),
            ({"resize": 8.5}, "shorter side"),
            ({"resize": (8, 8, 8)}, "shorter side"),
        ]:
            with self.subTest(options):
                self.assert_refused(lambda: import_model("net.onnx", "a", **options), phrase)  # noqa: B023
        write_model("y = Relu(x)", "float[N,4,4,3] x")
        self.assert_refused(lambda: import_model("net.onnx", "a", mean=0.5), "no input of")
