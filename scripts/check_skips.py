"""usage: check_skips.py LOG...

Fails if the output of `ctest --verbose`, or of another test, has a skip that .ci/skips lacks.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ALLOWED = Path(__file__).parents[1] / ".ci/skips"
START = re.compile(r"\s*Start +(\d+): (\S+)")
OUTPUT = re.compile(r"(\d+): (.*)")
# Ours, unittest's, and CTest's. Boost.Test's own count includes what a filter has left out.
SKIP = re.compile(r"SKIPPED|\.\.\. skipped |expected failure|\*\*\*(Skipped|Not Run)|^Ran 0 tests")


def allowed_skips(text: str) -> list[re.Pattern[str]]:
    """Each line that is no comment is a pattern for `TEST: the skip's line`."""
    lines = (line.strip() for line in text.splitlines())
    return [re.compile(line) for line in lines if line and not line.startswith("#")]


def skips_in(log: str) -> Iterator[str]:
    """Puts the name of its CTest entry, or else "-", in front of each."""
    names: dict[str, str] = {}
    for line in log.splitlines():
        if start := START.match(line):
            names[start[1]] = start[2]
        output = OUTPUT.match(line)
        name, text = (names.get(output[1], "-"), output[2]) if output else ("-", line)
        if SKIP.search(text) and not text.startswith("Test command: "):
            yield f"{name}: {text.strip()}"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    allowed = allowed_skips(ALLOWED.read_text())
    skips = [
        skip for log in sys.argv[1:] for skip in skips_in(Path(log).read_text(errors="replace"))
    ]
    refused = dict.fromkeys(skip for skip in skips if not any(rule.match(skip) for rule in allowed))
    if refused:
        sys.exit(
            "\n".join(["error: these tests skipped, which .ci/skips does not allow:", *refused])
        )


if __name__ == "__main__":
    main()
