"""The hardware that a benchmark runs on."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

PEAK_ROUNDS = 5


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


def peak_flops() -> float | None:
    """Gives the FP32 operations a second of all cores at once. None without a C++ compiler."""
    return _best_sum_over_cores("peak")


def memory_bandwidth() -> float | None:
    """Gives the bytes a second that all cores read at once. None without a C++ compiler."""
    return _best_sum_over_cores("bandwidth")


def _best_sum_over_cores(name: str) -> float | None:
    compiler = os.environ.get("CXX", "c++")
    with tempfile.TemporaryDirectory() as scratch:
        source, program = Path(__file__).with_name(f"{name}.cpp"), Path(scratch, name)
        options = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast"]
        try:
            subprocess.run([compiler, *options, source, "-o", program], check=True)
        except (OSError, subprocess.CalledProcessError):
            print(f"{compiler} cannot compile {source}, so the {name} is unknown.", file=sys.stderr)
            return None
        return max(_sum_over_cores(program) for _ in range(PEAK_ROUNDS))


def _sum_over_cores(program: Path) -> float:
    copies = [
        subprocess.Popen(
            program, stdout=subprocess.PIPE, preexec_fn=partial(os.sched_setaffinity, 0, [core])
        )
        for core in usable_cores()
    ]
    return sum(float(copy.communicate()[0]) for copy in copies)
