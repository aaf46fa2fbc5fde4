"""The commands that the manual shows run, in a small project that has the files which they name."""

import itertools
import os
import re
import shutil
import struct
import sys
import tempfile
import unittest
from pathlib import Path

from shell import HAS_PACKAGE, PROGRAMS, TOP, run_shell, stand_in_for_the_hub

sys.path.insert(0, str(TOP / "tests/compatibility"))

from store import write_photos

PAGES = [TOP / "README.md", TOP / "CONTRIBUTING.md", *sorted(TOP.glob("docs/*.md"))]
OURS = "|".join(path.name for path in PROGRAMS.iterdir())
COMMAND = re.compile(rf"(nohup )?(\S*[/-])?(mpirun|python3?|lockstep|{OURS}) ")

# These are not run here. Their flags are still checked against the program's help.
NOT_RUN = {
    r"\b[A-Z]{1,8}\b|\.\.\.|\[--": "a synopsis",
    r"--include|--free|--hostfile|--host ": "needs GPUs or hosts; see tests/two_hosts",
    r"^lockstep/|^conda-env/|lockstep-trainer": "scripts/test-bundle and tests/packages run these",
    r"benchmarks/|--segments|--masks": "takes minutes, or a data set",
}

LAYERS = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "pool5" type: "Pooling" bottom: "conv" top: "pool5"
  pooling_param { pool: AVE global_pooling: true } }
"""
FILES = {
    "deploy.prototxt": 'input: "data" input_dim: [1, 3, 12, 12]' + LAYERS,
    "net.prototxt": """layer { name: "data" type: "ImageData" top: "data" top: "label"
      image_data_param { source: "list.txt" root_folder: "photos/" batch_size: 2 }
      transform_param { crop_size: 12 scale: 0.01 } }"""
    + LAYERS
    + 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "pool5" bottom: "label" top: "loss" }',
    "solver.prototxt": 'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 2',
    "chats.jsonl": '{"prompt": "the sky is", "completion": " blue"}',
    "prompts.jsonl": '{"prompt": "the sky is"}',
    "texts.txt": "a red sky\nthe sea",
    "train.py": 'import lockstep\nlockstep.get_solver("solver.prototxt").step(1)',
}


def shown_commands():
    for page in PAGES:
        text = re.sub(r" \\\n +", " ", page.read_text())
        for line in re.findall(r"^    (\S.*)$", text, re.MULTILINE):
            if COMMAND.match(line):
                yield page.name, re.sub(r" +# .*", "", line)


def without_quotes(command):
    return re.sub(r"'[^']*'", "", command)


def needs_package(command):
    return re.search(r"python3? (?!benchmarks)|lockstep ", command)


class ManualTest(unittest.TestCase):
    def make_project(self, folder):
        (folder / "bin").symlink_to(PROGRAMS)
        write_photos(folder)
        shutil.copytree(folder / "photos", folder / "new_photos")
        listed = [line.split() for line in (folder / "list.txt").read_text().splitlines()]
        for name, label in listed:
            os.renames(folder / "photos" / name, folder / "photos" / label / name)
        (folder / "list.txt").write_text("".join(f"{k}/{name} {k}\n" for name, k in listed))
        stand_in_for_the_hub(folder)
        for name, text in FILES.items():
            (folder / name).write_text(text)
        run_shell(
            "trainer --solver solver.prototxt && mv *.caffemodel net.caffemodel && rm *state",
            folder,
        )

        # The demo, on eight blank images and with its sizes cut down.
        demo = folder / "examples/fashion_mnist"
        shutil.copytree(
            TOP / "examples/fashion_mnist", demo, ignore=shutil.ignore_patterns("data", "snapshots")
        )
        for file in demo.glob("*.prototxt"):
            file.write_text(
                re.sub(r"(batch_size|max_iter|test_iter): \d+", r"\1: 2", file.read_text())
            )
        (folder / "images").write_bytes(struct.pack(">4I", 2051, 8, 28, 28) + bytes(8 * 28 * 28))
        (folder / "labels").write_bytes(struct.pack(">2I", 2049, 8) + bytes(8))
        for part in ("train", "test"):
            run_shell(
                f"convert_mnist_data images labels {demo.relative_to(folder)}/data/{part}", folder
            )

    def test_the_commands_run(self):
        ran = 0
        with tempfile.TemporaryDirectory() as scratch:
            self.make_project(Path(scratch))
            for page, command in dict.fromkeys(shown_commands()):
                if page == "tutorial.md":  # test_tutorial.py runs that page.
                    continue
                if any(re.search(pattern, without_quotes(command)) for pattern in NOT_RUN):
                    continue
                if needs_package(command) and not HAS_PACKAGE:
                    print(f"SKIPPED: without LOCKSTEP_PYTHON, {command}")
                    continue
                with self.subTest(page=page, command=command):
                    run_shell(command, scratch)
                    ran += 1
        self.assertGreaterEqual(ran, 8)

    def test_every_flag_that_a_command_shows_exists(self):
        known = {path.name: run_shell(f"{path.name} --help", TOP) for path in PROGRAMS.iterdir()}
        for page, command in shown_commands():
            program = None
            for before, word in itertools.pairwise(["", *without_quotes(command).split()]):
                name = Path(word).name.removeprefix("lockstep-")
                if name in known:
                    program = known[name]
                elif word == "lockstep" and "--sides" not in before:
                    program = "".join(x.read_text() for x in TOP.glob("python/*/commands/*.py"))
                elif word.startswith("benchmarks/"):
                    program = "".join(path.read_text() for path in TOP.glob("benchmarks/*.py"))
                    self.assertTrue((TOP / word).exists(), word)
                elif program and (flag := re.match(r"\[?(--\w+)", word)):
                    self.assertIn(flag[1], program, f"{page}: {command}")

    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page in [*PAGES, *TOP.glob("examples/*/README.md")]:
            for target, anchor in re.findall(
                r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()
            ):
                with self.subTest(page=page, target=target, anchor=anchor):
                    file = page.parent / target if target else page
                    self.assertTrue(file.exists())
                    if anchor:
                        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                        slugs = [
                            re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
                            for text in headings
                        ]
                        self.assertIn(anchor, slugs)
