"""Runs the manual's commands as its reader would."""

import os
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ["LOCKSTEP_BIN"]).resolve()
HAS_PACKAGE = Path(os.environ["PYTHONPATH"], "lockstep").exists()
STAND_INS = {
    "timm/resnet18.a1_in1k": "timm_resnet",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "facebook/dinov2-small": "dinov2",
    "google/vit-base-patch16-224": "vit_classifier",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
}


def stand_in_for_the_hub(folder):
    """A folder of a model's name comes before the hub, and these hold small random models."""
    for name, fixture in STAND_INS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(TOP / "tests/models/fixtures" / fixture)


def run_shell(command, folder):
    """Returns all that the command printed, and fails the test unless it succeeds."""
    path = [PROGRAMS, TOP / "tests/docs/installed", Path(sys.executable).parent]
    path.append(Path(os.environ["MPIRUN"]).parent)
    environment = {**os.environ, "PATH": ":".join([*map(str, path), os.environ["PATH"]])}
    process = subprocess.run(
        command, shell=True, cwd=folder, env=environment, text=True, timeout=120,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    if process.returncode != 0:
        raise AssertionError(f"{command} ended with {process.returncode}:\n{process.stdout}")
    return process.stdout
