"""Find slow corners: every operation, by every way in, at random sizes, beside the fastest peer.

Each result is checked, and the run ends with its worst rows. It needs PyTorch and JAX.
"""

import argparse
import math
import os
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch.nn import functional

import gemmlet as gl
import ways
from gemmlet._bench import command
from gemmlet._bench.arenas import Arena, contested_host_arrays, gpu_arrays
from gemmlet._bench.peers import tensor
from gemmlet._bench.runner import Section
from gemmlet._bench.searches import search
from gemmlet._bench.solves import large, stack
from gemmlet._bench.structured import gram
from gemmlet._bench.workloads import Row, Trial, half_conversion, product, product_list, symv

BAR = 0.8
MOST = {"cpu": (2**23, 2**31), "cuda": (2**26, 2**37)}  # elements, and multiplications
REAL = ("float32", "float32", "float64", "float16", "bfloat16")
ATTENTION_ERROR = 2e-6  # in norm, for one head


def attention(batch: int, heads: int, length: int, d: int, causal: bool) -> Row:
    def build(arena: Arena) -> Trial:
        shape = batch, length, heads, d
        qkv = [tensor(arena.random(shape, "float32")).transpose(1, 2) for _ in "qkv"]
        theirs = partial(functional.scaled_dot_product_attention, is_causal=causal)
        exact = theirs(*(x[-1, -1:].double() for x in qkv))

        def check(result):
            error = (tensor(result)[-1, -1:] - exact).norm() / exact.norm()
            return math.inf if tensor(result).isnan().any() else error.item() / ATTENTION_ERROR

        ours = partial(gl.attention, *qkv, causal=causal)
        return Trial(ours, {"PyTorch": partial(theirs, *qkv)}, check)

    return Row(f"attention {batch}x{heads}x{length}x{d}{', causal' * causal}", build)


class Draw(random.Random):
    """Each kind of work is a method that returns a row, and the other ways to reach it."""

    def __init__(self, seed: int, device: str) -> None:
        super().__init__(seed)
        self.elements, self.terms = MOST[device]

    def length(self, least: float, most: float) -> int:
        return round(least * (max(most, least) / least) ** self.random())

    def sides(self, most: int) -> tuple[int, int, int]:
        while True:
            unit = self.choice((1, 1, 8))
            m, n, k = (self.length(1, most) for _ in "mnk")
            m, n, k = (x - x % unit or x for x in (m, n, k))
            if m * k + k * n + m * n <= self.elements and m * n * k <= self.terms:
                return m, n, k

    def product(self, sides=None, batch=0):
        dtype = self.choice((*REAL, "complex64", "complex128"))
        layout = self.choice(("NN", "NN", "NT", "TN", "TT"))
        row = product(*sides or self.sides(2**15), dtype, layout, batch=batch)
        narrow = dtype not in ("float64", "complex128")  # JAX holds no others by default
        return row, [ways.from_c, ways.pytorch, ways.switch, *[ways.jax] * narrow]

    def batch(self):
        m, n, k = self.sides(self.choice((16, 64, 512)))
        most = min(self.elements / (m * k + k * n + m * n), self.terms / (m * n * k))
        return self.product((m, n, k), self.length(2, most))

    def gram(self):
        while (sides := self.sides(2**15))[0] ** 2 * sides[1] > self.terms or sides[0] > 4096:
            pass
        return gram(sides[1], sides[0], self.choice(REAL)), [ways.switch]

    def list(self):
        longest = self.length(4, 200)
        count = self.length(2, min(1000, self.elements / longest**2))
        return product_list(count, self.length(1, longest), longest), []

    def symv(self):
        n = self.length(4, self.elements**0.5)
        return symv(n, layout=self.choice("NT")), [ways.from_c]

    def conversion(self):
        name, offsets = self.choice(("to_half", "from_half")), self.choices((0, 0, 1, 3), k=2)
        return half_conversion(name, self.length(16, self.elements), tuple(offsets)), [ways.from_c]

    def stack(self):
        small, solves = ("eigh", "svd", "qr"), ("solve_triangular", "cho_solve", "lu_solve")
        name = self.choice(("cholesky", "solve", "inv", "det", "lu_factor", *small, *solves))
        n = self.length(2, 32 if name in small else 200)
        elements = self.length(n * n, self.elements / (64 if name in small else 8))
        row = stack(name, n, self.choice(("float32", "float64")), elements=elements)
        return row, [ways.from_c] * (name in ("solve", "inv")) + [ways.switch] * (name != "qr")

    def solve(self):
        name = self.choice(("cholesky", "solve", "inv", "solve_triangular"))
        n = self.length(4, self.terms ** (1 / 3))
        row = large(name, n, self.choice(("float32", "float64")))
        return row, [ways.from_c] * (name in ("solve", "inv")) + [ways.switch]

    def attention(self):
        length, d = self.length(8, 4096), self.choice((16, 32, 40, 64, 64, 80, 96, 128))
        most = min(self.terms / (8 * length * length * d), self.elements / (4 * length * d))
        heads = self.length(1, min(32, most))
        row = attention(self.length(1, most / heads), heads, length, d, self.random() < 0.4)
        return row, [ways.from_c, ways.pytorch, ways.switch]

    def search(self):
        d = self.length(2, 1024)
        n = self.length(50, min(self.elements / 8 / d, 2**18))
        q = self.length(1, min(self.terms / (n * (d + 32)), 2**28 / n, 2**14))
        k = self.length(1, min(n, 2000, 2**20 / q))
        kind = self.choice(("normal", "normal", "clustered", "far tight clusters", "sorted"))
        return search(q, n, d, k, kind, self.choice(("l2", "l2", "dot", "cosine"))), [ways.from_c]

    def rows(self, count: int) -> Iterator[Row]:
        kinds = [self.product] * 4 + [self.batch, self.stack, self.search] * 2
        kinds += [self.gram, self.list, self.symv, self.conversion, self.solve, self.attention]
        for i in range(count):
            row, others = kinds[i % len(kinds)]()
            way = self.choice([ways.python] * 2 + others)
            yield ways.through(way, replace(row, bars={"": BAR}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=MOST, default="cuda")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=1000, metavar="N", help="how many to draw")
    command.add_options(parser)
    options = parser.parse_args()
    if options.device == "cuda" and len(gl.devices()) == 1:
        parser.error("there is no GPU; try --device cpu")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    rows = list(Draw(options.seed, options.device).rows(options.rows))
    arena = contested_host_arrays if options.device == "cpu" else gpu_arrays
    return command.main([Section("Random work", arena, rows, effort=0.2, swept=True)], options)


if __name__ == "__main__":
    sys.exit(main())
