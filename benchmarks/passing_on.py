"""Time what the switch adds to a small call that it passes on. It needs a GPU and PyTorch."""

import sys
from functools import partial
from statistics import median

import numpy as np
import torch

import gemmlet as gl
from gemmlet._bench.clocks import in_turns, wall_samples
from workloads.worker import MODES, OURS, UNCHANGED

MOST_ADDED_SECONDS = 0.5e-6


def turn(call, mode):
    """It is so short that the host's speed is the same for both modes."""
    measure = partial(wall_samples, call, lambda: None, seconds=100e-6)
    with MODES[mode]():
        measure()
        return [median(measure())]


def main():
    x, out = torch.randn(2, 512, 512, device="cuda", dtype=torch.bfloat16)
    (a, b), bias, misses = np.ones((2, 16, 16), "f4"), x[0], 0
    for name, call in {
        "cublasGemmEx": partial(torch.mm, x, x, out=out),
        "cublasLtMatmul": partial(torch.addmm, bias, x, x, out=out),
        "cblas_sgemm": partial(np.matmul, a, b),
    }.items():
        with gl.accelerate() as on:
            call()
        assert (on.taken, on.passed, name in on.report()) == (0, 1, True), on.report()
        samples = in_turns([UNCHANGED, OURS], partial(turn, call), 3, 4)
        added = median(np.subtract(samples[OURS], samples[UNCHANGED]))
        misses += added >= MOST_ADDED_SECONDS
        print(f"passing on {name} adds {added * 1e6:.2f} µs")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
