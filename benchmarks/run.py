"""Check and time gemmlet against its speed targets. The GPU groups need PyTorch and CuPy."""

import argparse
import sys

import gemmlet as gl
from gemmlet._bench import command
from rows import GROUPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"any of {', '.join(GROUPS)}; by default, all that this machine can run",
    )
    parser.add_argument("--no-sweeps", action="store_true", help="leave out the random shapes")
    command.add_options(parser)
    options = parser.parse_args()

    possible = list(GROUPS) if len(gl.devices()) > 1 else ["cpu"]
    for group in options.groups:
        if group not in GROUPS:
            parser.error(f"there is no group '{group}': choose from {', '.join(GROUPS)}")
        if group not in possible:
            parser.error(f"'{group}' needs a GPU; `python -m gemmlet` says why none was found")
    sections = [
        section
        for group in options.groups or possible
        for section in GROUPS[group]
        if not (section.swept and options.no_sweeps)
    ]
    return command.main(sections, options)


if __name__ == "__main__":
    sys.exit(main())
