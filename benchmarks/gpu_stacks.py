"""Time torch.linalg and cupy.linalg on stacks of small matrices, unchanged and under
gl.accelerate()."""

import argparse
import importlib
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np

import gemmlet as gl
from gemmlet._bench.clocks import in_turns, wall_samples

SIDES = 3, 8, 16
MODES = {"unchanged": nullcontext, "gemmlet": gl.accelerate}

# The speed that each must reach, and the length of its stack, if that is not 2^24 elements.
FUNCTIONS = {
    "solve": (3, None),
    "inv": (3, None),
    "cholesky": (3, None),
    "det": (3, None),
    "eigh": (10, 2**14),
    "svd": (10, 2**14),
    "qr": (3, 2**9),  # which both libraries finish in a loop
}


def calls(library, dtype):
    """Each one's function, side and call."""
    to_gpu = (
        partial(library.asarray, device="cuda") if library.__name__ == "torch" else library.asarray
    )
    for side in SIDES:
        root = np.random.default_rng(0).standard_normal((2**14, side, side + 2))
        matrices = to_gpu((root @ root.mT + np.eye(side)).astype(dtype))
        for name, (_, count) in FUNCTIONS.items():
            a = (
                library.tile(matrices, (2**10 // side**2, 1, 1))
                if count is None
                else matrices[:count]
            )
            operands = (a, a[..., :1] + 1) if name == "solve" else (a,)
            yield name, side, partial(getattr(library.linalg, name), *operands)


def turn(call, mode):
    with MODES[mode]():
        return wall_samples(call, partial(gl.synchronize, "cuda"), seconds=2e-3)


def best_times(call):
    """Unchanged, and under the switch."""
    return [min(times) for times in in_turns(list(MODES), partial(turn, call), 3).values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    args = parser.parse_args()
    gl.accelerate().stop()  # CuPy looks its routines up at first use
    print(gl.device_info("cuda").name)
    misses = 0
    for library in map(importlib.import_module, ("torch", "cupy")):
        for name, side, call in calls(library, args.dtype):
            theirs, ours = best_times(call)
            is_met = theirs / ours >= FUNCTIONS[name][0]
            misses += not is_met
            print(
                f"{library.__name__:6}{name:9}{side:3}{theirs * 1e3:10.3f} ms{theirs / ours:8.2f}x"
                + ("" if is_met else "  MISSED")
            )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
