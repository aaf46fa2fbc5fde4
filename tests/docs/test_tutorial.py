"""docs/tutorial.md works from start to end, taken from the page's own text.

A fenced block whose first line is `# NAME` is saved as that file. An indented block is run. A block
of `text` is an excerpt of the last command's output, in which only the numbers may differ.
"""

import os
import re
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from shell import HAS_PACKAGE, TOP, run_shell, stand_in_for_the_hub

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n)+)", re.MULTILINE | re.DOTALL)
NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"


def losses(log):
    """By iteration."""
    found = re.findall(rf"Iteration (\d+)[ ,].*loss = ({NUMBER})", log)
    return {int(iteration): float(loss) for iteration, loss in found}


@unittest.skipUnless(HAS_PACKAGE, "SKIPPED: the tutorial needs LOCKSTEP_PYTHON")
class TutorialTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        stand_in_for_the_hub(cls.folder)
        # Runs are compared over hundreds of steps, so they must all round as the CPU does.
        without_gpus = mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="")
        without_gpus.start()
        cls.addClassCleanup(without_gpus.stop)
        cls.outputs = {}
        cls.excerpts = []
        output = ""
        for language, text, command in BLOCK.findall((TOP / "docs/tutorial.md").read_text()):
            if command:
                output = cls.outputs[command] = run_shell("set -e\n" + command, cls.folder)
            elif name := re.match(r"# (\S+)\n", text):
                (cls.folder / name[1]).write_text(text)
            elif language == "text":
                cls.excerpts.append((text, output))

    def output_of(self, part):
        (output,) = (output for command, output in self.outputs.items() if part in command)
        return output

    def expect_same_losses(self, log, reference):
        self.assertGreaterEqual(len(losses(log)), 2, log)
        for iteration, loss in losses(log).items():
            self.assertAlmostEqual(loss, losses(reference)[iteration], delta=0.01)

    def test_the_commands_print_what_the_page_shows(self):
        self.assertTrue(self.excerpts)
        for excerpt, output in self.excerpts:
            for line in excerpt.splitlines():
                self.assertRegex(output, NUMBER.join(map(re.escape, re.split(NUMBER, line))))

    def test_both_nets_learn(self):
        self.assertLess(float(re.search(r"200: loss (\S+)", self.output_of("points.py"))[1]), 0.2)
        right = re.search(r"(\d+) of 60", self.output_of("read_predictions.py"))
        self.assertGreaterEqual(int(right[1]), 54)  # Guessing gets 20.

    def test_two_ranks_and_a_resumed_run_have_the_losses_of_one_unbroken_run(self):
        changes = 'max_iter: 300 snapshot_prefix: "unbroken"'
        unbroken = run_shell(f"trainer --solver solver.prototxt --set '{changes}'", self.folder)
        self.expect_same_losses(self.output_of("two/shapes"), unbroken)
        self.expect_same_losses(self.output_of("--resume"), unbroken)
        self.assertEqual(min(losses(self.output_of("--resume"))), 200)
