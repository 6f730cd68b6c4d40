"""Time each solver of cuBLAS and cuSOLVER at random sizes, unchanged and under gl.accelerate().

csrc/cuda/linalg/plan_gain.c is fitted to the times of `--always`. Without that option, no call
should be slower. It needs PyTorch and a GPU.
"""

import argparse
import math
import random
import statistics
import time
from collections import defaultdict
from ctypes import byref, c_int
from typing import NamedTuple

import torch

import gemmlet as gl
from solver_calls import SIGNATURES, Solvers, is_batched, is_listed

SOLVE, TRIANGLES = {"trans": (0, 1)}, {"uplo": (0, 1)}
TRSM, SPECTRUM = SOLVE | TRIANGLES | {"side": (0, 1)}, {"job": (0, 1)}

# How many calls a round draws, the longest side, the most right-hand sides, and the options.
DRAWS = {
    "?trsm_v2": (40, 12000, 100_000, TRSM),
    "?trsmBatched": (70, 512, 1000, TRSM),
    "Xpotrf": (16, 16384, 0, TRIANGLES),
    "?potrfBatched": (25, 1024, 0, TRIANGLES),
    "Xpotrs": (20, 12000, 10000, TRIANGLES),
    "?potrsBatched": (15, 1024, 1, TRIANGLES),
    "?getrf": (8, 12000, 0, {}),
    "?getrfBatched": (30, 512, 0, {}),
    "?getrs": (20, 12000, 10000, SOLVE),
    "?getrsBatched": (50, 512, 300, SOLVE),
    "?getriBatched": (20, 512, 0, {}),
    "?matinvBatched": (10, 32, 0, {}),
    "Xsyevd": (6, 32, 0, SPECTRUM),
    "?syevjBatched": (14, 32, 0, SPECTRUM),
    "XsyevBatched": (12, 32, 0, SPECTRUM),
    "?gesvdjBatched": (14, 32, 0, SPECTRUM),
    "?geqrf": (7, 32, 0, {}),
    "?geqrfBatched": (18, 32, 0, {}),
    "?orgqr": (7, 32, 0, {}),
}


class Case(NamedTuple):
    name: str
    dtype: str
    batch: int
    m: int  # the rows of `a`, or of its triangle
    n: int
    rights: int
    options: dict


def cases(seed, wanted=()):
    """Lengths are even in their logarithms, and a third are round. A stack has at most 2^25
    elements."""
    rng = random.Random(seed)

    def length(least, most):
        exponent = rng.uniform(math.log2(least), math.log2(max(least, most)))
        return min(
            max(least, most), round(2 ** (round(exponent) if rng.random() < 1 / 3 else exponent))
        )

    for name, (count, longest, widest, options) in DRAWS.items():
        if wanted and not any(part in name for part in wanted):
            continue
        for _ in range(count):
            m = n = length(2, longest)
            if ("qr" in name or "svd" in name) and rng.random() < 0.4:
                n = length(1, m)
            rights = widest and length(1, min(widest, 2**26 // n))
            most = min(2**25 // (m * max(n, rights)), 2**13 if "job" in options else 2**21)
            batch = length(2, most) if is_batched(name) else 1
            chosen = {key: rng.choice(values) for key, values in options.items()}
            yield Case(name, rng.choice(("float32", "float64")), batch, m, n, rights, chosen)


def prepare(solvers, case):
    """The call, and a function that restores what it overwrites."""
    name, dtype, batch, m, n, rights, options = case
    like = {"dtype": getattr(torch, dtype), "device": "cuda"}
    inputs = {"a": torch.randn(batch, n, m, **like)}
    if any(stem in name for stem in ("trs", "tri", "potrf")):
        inputs["a"].mul_(0.25 / n**0.5).diagonal(dim1=1, dim2=2).add_(2)
    if "b" in SIGNATURES[name]:
        inputs["b"] = torch.randn(batch, rights or n, n, **like)
    arrays = {key: torch.empty_like(x) for key, x in inputs.items()}
    if "values" in SIGNATURES[name]:
        arrays["values"] = torch.ones(batch, n, **like)
    if "svd" in name:
        arrays |= {"u": torch.empty(batch, m, m, **like), "v": torch.empty(batch, n, n, **like)}

    def addresses(x):
        step = x.nbytes // batch
        return torch.arange(batch, device="cuda").mul_(step).add_(x.data_ptr())

    words = {key: addresses(x) if is_listed(name) else x for key, x in arrays.items()}
    words["info"] = torch.empty(batch, dtype=torch.int32, device="cuda")
    if "pivots" in SIGNATURES[name]:  # each is half way down the rows that are left
        doubled = torch.arange(n + 2, 2 * n + 2, dtype=torch.int32, device="cuda")
        words["pivots"] = (doubled // 2).repeat(batch)
    lengths = {"lda": m, "ldu": m, "ldv": n, "k": n, "rights": rights, "batch": batch}
    if "trsm" in name:
        m, n = (rights, n) if options["side"] else (n, rights)
    given = {key: x.data_ptr() for key, x in words.items()} | options | lengths
    call = solvers.bind(name, dtype, m=m, n=n, ldb=m, host_info=byref(c_int()), **given)
    call.words = words

    def restore():
        for key, x in inputs.items():
            arrays[key].copy_(x)

    return call, restore


def microseconds(solvers, case):
    """From the call to the end of its work: the least of two to five."""
    call, restore = prepare(solvers, case)
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times[1:]) < 5e-4):
        restore()
        torch.cuda.synchronize()
        start = time.perf_counter()
        status = call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        assert status == 0, (case, status)
    return 1e6 * min(times)


def timings(solvers, listed, always):
    """Each case, its time without the switch and with it, and whether it was taken."""
    theirs = [microseconds(solvers, case) for case in listed]
    with gl.accelerate(always=always) as on:
        for case, original in zip(listed, theirs, strict=True):
            before = on.taken
            yield case, original, microseconds(solvers, case), on.taken > before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the routines' names")
    parser.add_argument("--always", action="store_true", help="take every call, and list each")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=100)
    args = parser.parse_args()
    solvers, speeds = Solvers(), defaultdict(list)
    print(gl.device_info("cuda").name)
    for seed in range(args.seed, args.seed + args.rounds):
        listed = list(cases(seed, args.names))
        for case, theirs, ours, is_taken in timings(solvers, listed, args.always):
            for name in (case.name, "all taken") if is_taken else ("passed on",):
                speeds[name].append(theirs / ours)
            if args.always or (is_taken and ours > max(1.05 * theirs, theirs + 2)):
                print(*case, f"{theirs:.1f} µs, then {ours:.1f}", flush=True)
    for name, found in speeds.items():
        median = statistics.median(found)
        print(f"{name:16}{len(found):5} calls, median {median:6.2f}x, worst {min(found):.2f}x")


if __name__ == "__main__":
    main()
