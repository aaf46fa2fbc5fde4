"""Embeds images with CLIP. Flags that are not listed here go to predictor."""

from __future__ import annotations

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import lockstep

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "transformers"))

import architectures
from checkpoint import Checkpoint, CheckpointError

PREDICTOR = Path(lockstep.__file__).parent / "bin" / "predictor"


def embed(checkpoint: Checkpoint, options: argparse.Namespace, flags: list[str]) -> None:
    net = architectures.clip_image(checkpoint).net
    if checkpoint.image_processor() is None:
        raise CheckpointError(
            f"{checkpoint.folder} has no preprocessor_config.json, which says how to prepare "
            "images. Save the image processor there too."
        )
    options.output.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, since ranks on other hosts must see it too.
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt", dir=options.output.parent) as file:
        print(net, file=file, flush=True)
        command = [*options.launcher, options.predictor, "--normalize", "--half"]
        command += ["--model", file.name, "--weights", checkpoint.folder]
        command += ["--input", options.images, "--output", options.output]
        if status := subprocess.run([*command, *flags]).returncode:
            sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkpoint", help="a folder, or a name on the hub")
    parser.add_argument("images", help="a folder, a list or tar shards")
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--clip_retrieval", type=Path, metavar="FOLDER", help="a copy in its layout"
    )
    parser.add_argument("--launcher", type=shlex.split, default=[], help="such as 'mpirun -np 4'")
    parser.add_argument("--predictor", default=PREDICTOR, help="by default, the package's")
    options, flags = parser.parse_known_args()
    if options.clip_retrieval and options.clip_retrieval.exists():
        parser.error(f"{options.clip_retrieval} exists. Remove it, or choose another name.")
    try:
        checkpoint = Checkpoint(options.checkpoint)
        embed(checkpoint, options, flags)
        if options.clip_retrieval:
            from clip_retrieval_layout import write_layout  # Only this needs pyarrow.

            write_layout(options.output, options.clip_retrieval, checkpoint)
    except (CheckpointError, OSError, ValueError, lockstep.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
