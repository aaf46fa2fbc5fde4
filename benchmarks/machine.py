"""The hardware that a benchmark runs on."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from pathlib import Path


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def cpu_model() -> str:
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def gpu_model() -> str:
    """Names each model that is installed, since nvidia-smi and CUDA may number them differently."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return " or ".join(sorted(set(names.splitlines())))
