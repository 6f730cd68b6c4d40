"""Time NumPy's stacks and float16 products unchanged, and under gl.accelerate()."""

import sys
from contextlib import nullcontext
from functools import partial

import numpy as np

import gemmlet as gl
from gemmlet._bench.clocks import in_turns, wall_samples

MODES = {"unchanged": nullcontext, "gemmlet": gl.accelerate}


def calls():
    """Each one's name, the speed that it must reach, and the call."""
    rng = np.random.default_rng(0)
    for count, side in (100_000, 3), (2000, 16):
        root = rng.standard_normal((count, side, side + 2))
        a, stack = root @ root.mT, f"{count:,} of {side}x{side}"
        yield f"solve, {stack}", 1, partial(np.linalg.solve, a, root[..., :1])
        for name in "inv", "cholesky", "det", "eigh", "svd", "qr":
            bar = 5 if (name, side) == ("inv", 3) else 1
            yield f"{name}, {stack}", bar, partial(getattr(np.linalg, name), a)
    for percent, bar in (10, 1), (100, 0.97):
        root = rng.standard_normal((100_000, 3, 5))
        root[rng.random(len(root)) < percent / 100, 2] = 0
        yield f"eigh, 3x3, {percent}% of rank 2", bar, partial(np.linalg.eigh, root @ root.mT)
    for dtype, shape, bar in [
        ("float64", (100_000, 3, 3), 3),
        ("float32", (100_000, 3, 3), 3),
        ("float16", (512, 512), 100),
    ]:
        a, b = rng.standard_normal((2, *shape)).astype(dtype)
        yield f"a @ b, {dtype} {shape}", bar, partial(np.matmul, a, b)
    for shape in (64, 2, 2), (64, 4, 4), (2000, 8, 8), (2000, 16, 16):
        a, b = rng.standard_normal((2, *shape))
        yield f"a @ b, {shape}, passed on", 0.97, partial(np.matmul, a, b)
        yield f"a @ a.mT, {shape}, passed on", 0.97, partial(np.matmul, a, a.mT)
    diagonal = rng.standard_normal((4, 32, 1)) * np.eye(32)
    yield "eigvalsh, 4 diagonals, passed on", 0.97, partial(np.linalg.eigvalsh, diagonal)
    yield "inv, one 3x3, passed on", 0.97, partial(np.linalg.inv, np.eye(3))


def turn(call, mode):
    with MODES[mode]():
        return wall_samples(call, lambda: None, seconds=1e-3)


def main():
    print(f"{gl.device_info('cpu').name}, {gl.get_num_threads()} threads, NumPy {np.__version__}")
    misses = 0
    for name, bar, call in calls():
        before, after = map(min, in_turns(list(MODES), partial(turn, call), 3, 1).values())
        is_met = before / after >= bar
        misses += not is_met
        print(
            f"{name:36}{before * 1e3:10.4f} ms{before / after:8.2f}x{'' if is_met else '  MISSED'}"
        )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
