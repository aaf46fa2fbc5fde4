"""Times `lockstep embed` on texts of mixed lengths, beside sentence-transformers."""

from __future__ import annotations

import argparse
import random
import re
import shutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import flags
import report
from measurement import (
    DEFAULT_THREADS,
    Measurement,
    interleaved,
    require_agreement,
    run,
    run_benchmark,
)


def sentences(count: int) -> list[str]:
    """Sentences and table rows of the manual, drawn at random."""
    manual = "\n\n".join(page.read_text() for page in sorted(flags.TOP.glob("docs/*.md")))
    pieces = (" ".join(piece.split()) for piece in re.split(r"(?<=\.)\s|\n\n|\n(?=\|)", manual))
    return random.Random(1).choices(list(filter(None, pieces)), k=count)


def compare(options: argparse.Namespace, scratch: Path) -> None:
    from sentence_transformers import SentenceTransformer

    texts, output = sentences(options.texts), scratch / "out"
    (scratch / "texts.txt").write_text("\n".join(texts))
    peer, vectors = SentenceTransformer(options.model, device="cpu"), {}

    def ours() -> float:
        shutil.rmtree(output, ignore_errors=True)
        given = [f"--model={options.model}", f"--input={scratch}/texts.txt", f"--output={output}"]
        start = time.perf_counter()
        run([sys.executable, "-m", "lockstep", "embed", "--cpu", *given], DEFAULT_THREADS)
        return len(texts) / (time.perf_counter() - start)

    def theirs(batch_size: int) -> float:
        start = time.perf_counter()
        vectors[batch_size] = peer.encode(texts, batch_size=batch_size)
        return len(texts) / (time.perf_counter() - start)

    sides: dict[str, Measurement] = {"Lockstep": ours}
    sides |= {f"sentence-transformers, batch {n}": partial(theirs, n) for n in options.batch_sizes}
    rates = interleaved(sides, options.rounds, "texts/s")
    written = np.concatenate([np.load(path) for path in sorted(output.glob("embeddings/*"))])
    require_agreement(options.model, written, vectors[options.batch_sizes[0]])
    medians = {side: statistics.median(own) for side, own in rates.items()}
    rows = [[side, f"{x:,.0f}", f"{medians['Lockstep'] / x:.2f}"] for side, x in medians.items()]
    tokens = statistics.mean(map(len, peer.tokenizer(texts, truncation=True).input_ids))
    setup = {
        "Texts": f"{len(texts)}, of {tokens:.0f} tokens on average",
        **report.setup_of("torch", "sentence-transformers"),
        "Rounds": f"{options.rounds}. Only Lockstep's time includes starting up and writing files",
    }
    print(report.table([["Side", "Texts/s", "Lockstep / side"], *rows], setup))


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="or a folder"
    )
    parser.add_argument("--texts", type=flags.count, default=6000, help="in a measurement")
    parser.add_argument("--batch_sizes", type=flags.counts, default="32", help="of the peer")
    flags.add_rounds(parser, 3)
    options = parser.parse_args()
    flags.require_packages(parser, "sentence_transformers", "lockstep")
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
