"""Writes <net>.prototxt and <net>_solver.prototxt for each benchmark net."""

import argparse
import sys

import prototxt
from nets import NETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="where to write; solvers name their nets by this path")
    directory = parser.parse_args().directory
    try:
        for net in NETS.values():
            prototxt.write_files(net, directory)
    except OSError as error:
        sys.exit(f"Cannot write the nets: {error}")


if __name__ == "__main__":
    main()
