"""Rows of `gemmlet.linalg`. Every contender allocates its results, and none checks for failure."""

import math
from functools import partial
from typing import Any

import numpy as np

import gemmlet as gl

from .arenas import Arena, numpy_dtype
from .checks import large_solve_check, stack_check
from .workloads import Row, Trial, length_name

# On a GPU, so many matrices keep PyTorch busy. Its `eigh` cannot hold the workspace for millions.
_PEERS_MATRICES = {"eigh": 1 << 14, "svd": 1 << 15}
# Operations, over n^3 and over n^2 times the number of right-hand sides.
_FLOPS = {
    "cholesky": (1 / 3, 0),
    "solve_triangular": (0, 1),
    "solve": (2 / 3, 2),
    "inv": (2, 0),
    "cho_solve": (0, 2),
}


def _matrices(arena: Arena, name: str, shape: tuple[int, ...], dtype: str, rbf: bool) -> Any:
    n = shape[-1]
    if rbf:
        x, y = arena.values(arena.random((2, n), dtype))
        a, shift = math.e ** (-8 * ((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)), 0.1
    else:
        a, shift = arena.values(arena.random(shape, dtype)), 4 * math.sqrt(n) + 20
        if name in ("cholesky", "cho_solve", "solve_triangular", "eigh"):
            a = a + a.mT
    if name in ("cholesky", "cho_solve", "solve_triangular"):
        diagonal = arena.values(np.arange(n))
        a[..., diagonal, diagonal] += shift
    return arena.operand(a)


def _arguments(
    arena: Arena, name: str, shape: tuple[int, ...], cols: int, dtype: str, rbf: bool = False
) -> list[Any]:
    a = _matrices(arena, name, shape, dtype, rbf)
    if name == "cho_solve":
        a = gl.linalg.cholesky(a, device=arena.device)
    elif name == "lu_solve":
        a = gl.linalg.lu_factor(a, check=False, device=arena.device)
    return [a, arena.random((*shape[:-1], cols), dtype)] if "solve" in name else [a]


def stack(name: str, n: int, dtype: str = "float32", *, elements: int = 1 << 25) -> Row:
    """As many n x n matrices as have so many `elements`. A solve has one right-hand side."""
    batch = elements // (n * n)
    # The matrices and the vectors that are read or written, for each of the stack.
    matrices = {"det": 1, "eigh": 2, "svd": 3, "qr": 3}.get(name, 1 if "solve" in name else 2)
    vectors = 2 if "solve" in name else int(name in ("eigh", "svd", "lu_factor"))

    def build(arena: Arena) -> Trial:
        args = _arguments(arena, name, (batch, n, n), 1, dtype)
        count = batch if arena.device == "cpu" else min(batch, _PEERS_MATRICES.get(name, batch))
        peers = arena.linalg_peers(name, args if count == batch else [args[0][:count]])
        nbytes = batch * n * (matrices * n + vectors) * numpy_dtype(dtype).itemsize
        # PyTorch's `qr` loops over the stack, so its batched first half stands in.
        half = {"geqrf": peers.pop("geqrf")} if "geqrf" in peers else {}
        return Trial(
            partial(getattr(gl.linalg, name), *args, check=False),
            peers,
            stack_check(arena, name, args),
            limits=half | (arena.floor(nbytes) if n <= 32 else {}),
            nbytes=nbytes,
            shares=dict.fromkeys(peers, count / batch),
        )

    return Row(f"{name} {dtype} {n}x{n}, batch {length_name(batch)}", build)


def large(
    name: str, n: int, dtype: str = "float32", *, rbf: bool = False, vector: bool = False
) -> Row:
    """One matrix. A solve has one right-hand side, but `solve_triangular` has n unless `vector`.

    With `rbf`, it is a kernel matrix of short length scale, whose elements span the whole range.
    """
    cols = n if name == "solve_triangular" and not vector else 1

    def build(arena: Arena) -> Trial:
        args = _arguments(arena, name, (n, n), cols, dtype, rbf)
        return Trial(
            partial(getattr(gl.linalg, name), *args, check=False),
            arena.linalg_peers(name, args),
            large_solve_check(arena, name, args, dtype),
            flops=round(n * n * (_FLOPS[name][0] * n + _FLOPS[name][1] * cols)),
        )

    return Row(f"{name} {dtype} {n}x{n}{', RBF kernel' * rbf}{', one vector' * vector}", build)
