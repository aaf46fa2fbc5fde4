"""What the tests of pretrained models and the maker of their fixtures share."""

import contextlib
import io
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from lockstep.commands import main
from PIL import Image

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

from workspace import BIN, MPIRUN, SOURCE, WorkspaceTest  # noqa: F401

FIXTURES = Path(__file__).resolve().parent / "fixtures"
QUERY = "a photo of a cat"
CLASSES = ["<script>", "blue & <b>", "green"]
TEXTS = ["the cat", QUERY, "", "a", "the big red dog runs on the small green mat and is a zebra"]
TEXTS += ["red green blue sky sea tree"[: 4 * count] for count in range(1, 8)]
SENTENCES = [
    " ".join(TEXTS[4].split()[:-1][first:][:count])
    for first, count in enumerate([9, 2, 11, 5, 1, 7, 3])
]
CHATS = [
    [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    for texts in (SENTENCES[first : first + count] for first, count in enumerate([2, 4, 2, 2, 3]))
]
# For each family of decoders, the changes to its config.json that its fixture has logits for.
DECODER_SETTINGS = {
    "llama": [
        {},
        {"rope_parameters": None, "rope_theta": 50, "rope_scaling": None},
        {
            "rope_parameters": None,
            "rope_theta": 50,
            "rope_scaling": {"type": "linear", "factor": 3},
        },
        {
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 100,
                "factor": 8,
                "low_freq_factor": 1,
                "high_freq_factor": 4,
                "original_max_position_embeddings": 32,
            }
        },
    ],
    "mistral": [{}, {"sliding_window": None}],
    "qwen2": [
        {},
        {"layer_types": None, "max_window_layers": 0},
        {"layer_types": None, "use_sliding_window": False},
    ],
    "qwen3": [
        {},
        {
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 100,
                "factor": 4,
                "original_max_position_embeddings": 16,
            }
        },
    ],
}
# The greedy answers in fixtures/answers.json: the fixture, whether with its adapter, and settings.
GENERATIONS = {
    **{name: (name, False, {}) for name in ("gpt2_bare", *DECODER_SETTINGS)},
    "gpt2_adapter": ("gpt2_bare", True, {}),
    "llama_adapter": ("llama", True, {}),
    "repetition_penalty": ("qwen2", False, {"repetition_penalty": 1.7}),
}
# Leaves a Llama room for 64 new tokens, and lets none of them end the answer.
LONG_ANSWERS = {"max_position_embeddings": 80, "eos_token_id": None}
ON_GPU = os.environ.get("LOCKSTEP_TEST_DEVICE") == "gpu"
DEVICE = ("--gpu=all", "--precision=FP32") if ON_GPU else ("--cpu",)


def photos():
    """Gives smooth images that differ in colour and shape."""
    corners = np.random.RandomState(1).randint(0, 256, (5, 2, 2, 3)).astype(np.uint8)
    sizes = [(36, 24), (24, 48), (30, 30), (40, 24), (12, 12)]
    return [Image.fromarray(own).resize(sizes[i], Image.BILINEAR) for i, own in enumerate(corners)]


def labelled_photos(each=8):
    """Gives noisy images of many sizes, each with its class, which its tint tells."""
    random = np.random.RandomState(2)
    for label, tint in enumerate([(170, 90, 90), (90, 90, 170), (90, 170, 90)]):
        for _ in range(each):
            pixels = random.randint(-80, 80, (*random.randint(20, 50, 2), 3)) + tint
            yield Image.fromarray(pixels.astype(np.uint8)), label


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

    def lockstep(self, command, *flags, device=DEVICE, **options):
        """Runs the command in `folder`, and returns all that it printed."""
        words = [sys.executable, "-m", "lockstep", command, *flags, *device]
        return self.command(*words, HF_HUB_OFFLINE="1", **options)

    def in_process(self, *words):
        """As `lockstep`, but saves the imports. It returns only what Python printed."""
        output = io.StringIO()
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(output):
            main([*map(str, words), *(DEVICE if words[0] != "net" else ())])
        return output.getvalue()

    def command_refused(self, message, *words):
        with self.assertRaises(SystemExit) as raised:
            self.in_process(*words)
        self.assertRegex(str(raised.exception.code), f"^error: .*{message}")

    def write_photos(self, name="images"):
        (self.folder / name).mkdir()
        for number, photo in enumerate(photos()):
            photo.save(self.folder / name / f"{number}.png")

    def rows(self, folder):
        return np.concatenate([np.load(part) for part in sorted((self.folder / folder).iterdir())])

    def lines(self, pattern):
        files = sorted(self.folder.glob(pattern))
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]

    def edited(self, fixture, file="config.json", **settings):
        """Gives a copy of a checkpoint with other settings."""
        copy = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(FIXTURES / fixture, copy, dirs_exist_ok=True)
        (copy / file).write_text(json.dumps({**json.loads((copy / file).read_text()), **settings}))
        return copy

    def assert_near(self, actual, wanted, tolerance):
        self.assertEqual(actual.shape, wanted.shape)
        self.assertLessEqual((np.abs(actual - wanted) / (1 + np.abs(wanted))).max(), tolerance)

    def assert_close(self, actual, wanted, tolerance):
        self.assertEqual(actual.shape, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance, equal_nan=False)
