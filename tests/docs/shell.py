"""Runs the manual's commands as its reader would."""

import os
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ["LOCKSTEP_BIN"]).resolve()
HAS_PACKAGE = Path(os.environ["PYTHONPATH"], "lockstep").exists()


def run_shell(command, folder):
    """Returns all that the command printed, and fails the test unless it succeeds."""
    path = [PROGRAMS, Path(sys.executable).parent, Path(os.environ["MPIRUN"]).parent]
    environment = {**os.environ, "PATH": ":".join([*map(str, path), os.environ["PATH"]])}
    process = subprocess.run(
        command, shell=True, cwd=folder, env=environment, text=True, timeout=120,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    if process.returncode != 0:
        raise AssertionError(f"{command} ended with {process.returncode}:\n{process.stdout}")
    return process.stdout
