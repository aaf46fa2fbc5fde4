"""usage: check_includes.py [ROOT]

Checks that folders include one another in one order, and that libraries stay in their folders.
The names of layer types stay in their folders too.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder includes only itself and those before it.
ORDER = [
    "include/lockstep",
    "src/core",
    "src/io",
    "src/kernels",
    "src/device",
    "src/distributed",
    "src/graph",
    "src/runtime",
    "src/formats",
    "src/data",
    "src/layers",
    "src/compiler",
    "src/net",
    "src/solver",
    "src/inference",
    "tools",
    "python",
]
FIRST_WITH_PROTOBUF = "src/formats"
CUDA_FOLDER = "src/device/cuda"

SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
PROTOBUF = re.compile(r"google/protobuf/|.*\.pb\.h$")
CUDA = re.compile(
    r"cu(da|dnn|blas|fft|rand|solver|sparse|pti|b/)|nccl|nv(rtc|ml|tx|ToolsExt)|thrust/"
    r"|cooperative_groups|driver_types|mma\.h"
)
TYPE_COMPARISON = re.compile(r'\b(layer|config)\w*(\(\))?(\.|->)type\(\) *[!=]= *"')
KNOW_LAYER_TYPES = ("src/layers", "src/formats/caffe")
STANDARD = re.compile(r"[a-z_]+$")


def folder_of(file: Path) -> str | None:
    return next((folder for folder in ORDER if file.is_relative_to(folder)), None)


def find_header(root: Path, file: Path, header: str) -> Path | None:
    """Returns its path from the root, if it is one of ours."""
    for folder in (file.parent, "include", "src", "tools", "python"):
        path = (root / folder / header).resolve()
        if path.is_file() and path.is_relative_to(root):
            return path.relative_to(root)
    return None


def objection_to_ours(file: Path, folder: str, header: Path) -> str | None:
    other = folder_of(header)
    if other is None or ORDER.index(other) > ORDER.index(folder):
        return f"{folder} may not include {other or header.parent}, which comes after it"
    if header.is_relative_to(CUDA_FOLDER) and not file.is_relative_to(CUDA_FOLDER):
        return f"the headers of {CUDA_FOLDER} stay there"
    return None


def objection_to_library(file: Path, folder: str, header: str) -> str | None:
    if folder == ORDER[0] and not STANDARD.match(header):
        return "a public header may need only the standard library"
    if PROTOBUF.match(header) and ORDER.index(folder) < ORDER.index(FIRST_WITH_PROTOBUF):
        return f"Protobuf stays out of the folders before {FIRST_WITH_PROTOBUF}"
    if CUDA.match(header) and not file.is_relative_to(CUDA_FOLDER):
        return f"CUDA's headers stay in {CUDA_FOLDER}"
    return None


def faults_in(root: Path, file: Path) -> Iterator[str]:
    folder = folder_of(file)
    if folder is None:
        yield f"{file}: its folder has no place in ORDER, in {Path(__file__).name}."
        return
    for number, line in enumerate((root / file).read_text("utf-8-sig").splitlines(), 1):
        if TYPE_COMPARISON.search(line) and not any(map(file.is_relative_to, KNOW_LAYER_TYPES)):
            yield f"{file}:{number}: ask traits_of(layer) instead of comparing the layer's type."
        if not (match := INCLUDE.match(line)):
            continue
        header = match[1]
        if ours := find_header(root, file, header):
            objection = objection_to_ours(file, folder, ours)
        else:
            objection = objection_to_library(file, folder, header)
        if objection:
            yield f"{file}:{number}: {header}: {objection}."


def main() -> None:
    root = (Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "..").resolve()
    tops = {Path(folder).parts[0] for folder in ORDER}
    files = [file for top in tops for file in (root / top).rglob("*") if file.suffix in SUFFIXES]
    if not files:
        sys.exit(f"{root} has no sources. Give the top folder of a checkout.")
    faults = [fault for file in sorted(files) for fault in faults_in(root, file.relative_to(root))]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
