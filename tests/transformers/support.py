"""What the tests of the transformer examples and the maker of their fixtures share."""

import contextlib
import io
import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

from workspace import BIN, MPIRUN, SOURCE, WorkspaceTest  # noqa: F401

FIXTURES = Path(__file__).resolve().parent / "fixtures"
PROMPTS = ["the cat sits on", "a", "", "a big red dog and the"]
QUERY = "a photo of a cat"

sys.path.insert(0, str(SOURCE / "examples/transformers"))


def photos():
    """Gives smooth images that differ in colour and shape."""
    corners = np.random.RandomState(1).randint(0, 256, (5, 2, 2, 3)).astype(np.uint8)
    sizes = [(36, 24), (24, 48), (30, 30), (40, 24), (12, 12)]
    return [Image.fromarray(own).resize(sizes[i], Image.BILINEAR) for i, own in enumerate(corners)]


def expected(fixture):
    with np.load(FIXTURES / fixture / "expected.npz") as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}


class ScriptTest(WorkspaceTest):
    def script(self, name, *arguments):
        """Runs an example in this process, which saves its imports, and returns what it printed."""
        path = SOURCE / "examples" / name
        output, self.messages = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "argv", [str(path), *map(str, arguments)]),
            mock.patch.object(sys, "path", [str(path.parent), *sys.path]),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(self.messages),
        ):
            runpy.run_path(str(path), run_name="__main__")
        return output.getvalue()

    def refused(self, message, name, *arguments):
        with self.assertRaises(SystemExit) as raised:
            self.script(name, *arguments)
        self.assertRegex(f"{self.messages.getvalue()}{raised.exception.code}", message)

    def write_net(self, checkpoint, *flags):
        net = self.folder / "net.prototxt"
        self.script("transformers/write_net.py", checkpoint, net, *flags)
        return net

    def edited(self, fixture, file="config.json", **settings):
        """Gives a copy of a checkpoint with other settings."""
        copy = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(FIXTURES / fixture, copy, dirs_exist_ok=True)
        (copy / file).write_text(json.dumps({**json.loads((copy / file).read_text()), **settings}))
        return copy

    def assert_close(self, actual, wanted, tolerance):
        self.assertEqual(actual.shape, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance, equal_nan=False)
