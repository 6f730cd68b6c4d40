"""Checks cheap enough to precede every timing, most of them made where the operands are.

Each takes a result and returns its largest error over the bound that the accuracy contract gives
for zero-mean random data: at most 1 is right. Products are compared with float64 on a sample of
outputs that includes the edges, and searched everywhere for the NaN that `out` was filled with.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gemmlet as gl
from gemmlet._contract import Sums, rounding_bound
from gemmlet._neighbours import Judge
from gemmlet._options import Metric
from gemmlet._residuals import THRESHOLD

from .arenas import Arena, conjugated, is_complex, numpy_dtype

Check = Callable[[Any], float]

_TERMS = 1 << 22  # multiplications that a reference may cost
_MATRICES = 16
_QUERIES = 6
# The bound stops growing here. For a k of millions it would exceed the result, and pass zeros.
_LONGEST_K = 4096
_LU_GROWTH = 8  # how much more than a product's bound a solve by LU may leave
_SINGULAR_SHARE = 1e-5
_PARTS = {"complex64": "float32", "complex128": "float64"}


def sample(length: int, count: int) -> list[int]:
    """Up to `count` indices (two at least), the first and last among them."""
    inner = range(1, length - 1)
    chosen = random.Random(length).sample(inner, max(0, min(count - 2, len(inner))))
    return sorted({0, length - 1, *chosen})


def _compare(
    arena: Arena, exact: Any, size: Any, k: int, dtype: str, pick: Callable[[Any], Any]
) -> Check:
    exact = arena.to_numpy(exact)
    bound = Sums({dtype}).bound(arena.to_numpy(size), min(k, _LONGEST_K))
    bound = bound + rounding_bound(abs(exact) + bound, numpy_dtype(dtype))
    bound = np.where(np.isfinite(exact), bound, 1.0)  # any error there is infinite

    def check(result: Any) -> float:
        values = arena.values(result)
        if (values != values).any():
            return math.inf
        got = arena.to_numpy(arena.cast(pick(values), "float64"))
        differs = got != exact  # so that an infinity passes where it belongs
        return float((abs(got[differs] - exact[differs]) / bound[differs]).max(initial=0))

    return check


def _sums(left: Any, right: Any) -> tuple[Any, Any]:
    """Of each row of `left` times each row of `right`: the terms, and their magnitudes."""
    terms = left[..., :, None, :] * right[..., None, :, :]
    return terms.sum(-1), abs(terms).sum(-1)


def _compare_parts(
    arena: Arena, left: Any, right: Any, dtype: str, pick: Callable[[Any], Any]
) -> Check:
    """Each part of a complex product is a real product, twice as long."""

    def part(name: str, with_real: Any, with_imag: Any) -> Check:
        (x, x_size), (y, y_size) = _sums(left.real, with_real), _sums(left.imag, with_imag)
        k, size = 2 * left.shape[-1], x_size + y_size
        return _compare(arena, x + y, size, k, _PARTS[dtype], lambda z: getattr(pick(z), name))

    checks = part("real", right.real, -right.imag), part("imag", right.imag, right.real)
    return lambda result: float(np.max([check(result) for check in checks]))


def product_check(
    arena: Arena,
    a: Any,
    b: Any,
    dtype: str,
    addends: Sequence[Any] = (),
    *,
    alpha: float = 1,
    activation: Callable[[Any], Any] | None = None,
    conj: str = "",
) -> Check:
    """For `activation(alpha * a @ b + addends)`, each of which is one row or one column.

    A complex product has no epilogue. One `a` may serve a batch of `b`.
    """
    a, b = arena.values(a), arena.values(b)
    (m, k), n = a.shape[-2:], b.shape[-1]
    matrices = sample(len(b), _MATRICES) if b.ndim == 3 else slice(None)
    side = min(48, math.isqrt(_TERMS // (k * (_MATRICES if b.ndim == 3 else 1))))
    rows, cols = sample(m, side), sample(n, side)

    def pick(result: Any) -> Any:
        return result[matrices][..., rows, :][..., cols]

    wide = "complex128" if is_complex(dtype) else "float64"
    left = arena.cast((a[matrices] if a.ndim == 3 else a)[..., rows, :], wide)
    right = arena.cast(b[matrices][..., cols].mT, wide)
    if is_complex(dtype):
        left, right = conjugated(left, right, conj)
        return _compare_parts(arena, left, right, dtype, pick)
    exact, size = _sums(alpha * left, right)
    for addend in map(arena.values, addends):
        term = arena.cast(addend[cols] if addend.ndim == 1 else addend[rows], "float64")
        exact, size = exact + term, size + abs(term)
    if activation:
        exact = activation(exact)
    return _compare(arena, exact, size, k, dtype, pick)


def symv_check(arena: Arena, a: Any, x: Any, lower: bool) -> Check:
    upper = arena.values(a).mT if lower else arena.values(a)
    n = len(upper)
    rows = sample(n, 48)
    stored = arena.values(np.arange(n) >= np.array(rows)[:, None])
    symmetric_rows = upper[rows] * stored + upper[:, rows].mT * ~stored
    terms = arena.cast(symmetric_rows, "float64") * arena.cast(arena.values(x), "float64")
    return _compare(arena, terms.sum(-1), abs(terms).sum(-1), n, "float32", lambda y: y[rows])


def convert_check(arena: Arena, x: Any, dtype: str) -> Check:
    expected = arena.cast(arena.values(x), dtype)
    return lambda result: 0.0 if (arena.values(result) == expected).all() else math.inf


def search_check(arena: Arena, queries: Any, points: Any, k: int, metric: Metric) -> Check:
    """`assert_nearest_close`'s judgement, on the host, with scores for a sample of the queries."""

    def on_host(x: Any) -> Any:
        return arena.to_numpy(arena.values(x))

    judge = Judge(on_host(queries), on_host(points), metric, sample(len(queries), _QUERIES))

    def check(result: Any) -> float:
        scores, indices = map(on_host, result)
        return math.inf if np.isnan(scores).any() else judge.verdict(scores, indices, k).error

    return check


def stack_check(arena: Arena, name: str, args: list[Any]) -> Check:
    """LAPACK's ratios for a sample of the matrices. A result may be that of the first few alone."""

    def picked(x: Any, matrices: list[int]) -> Any:
        if isinstance(x, tuple):
            return tuple(picked(item, matrices) for item in x)
        return arena.to_numpy(arena.values(x)[matrices])

    def check(result: Any) -> float:
        parts = [arena.values(x) for x in (result if isinstance(result, tuple) else [result])]
        # Among millions of random matrices, a few are singular to rounding, and give NaN.
        lost = sum(int((x != x).reshape(len(x), -1).any(1).sum()) for x in parts)
        if lost > len(parts[0]) * _SINGULAR_SHARE:
            return math.inf
        matrices = sample(len(parts[0]), _MATRICES)
        got, given = picked(result, matrices), picked(tuple(args), matrices)
        ratios = gl.testing.residual_ratios(got, name, *given)
        return max(float(ratio.max()) for ratio in ratios.values()) / THRESHOLD

    return check


def large_solve_check(arena: Arena, name: str, args: list[Any], dtype: str) -> Check:
    """A sample of the residual of "cholesky", "inv" or a solve. A triangle is the upper."""
    a, b = arena.values(args[0]), arena.values(args[-1])
    n, rows, cols = len(a), sample(len(a), 48), sample(b.shape[-1], 48)

    def wide(x: Any) -> Any:
        return arena.to_numpy(x).astype(np.float64)

    target = np.equal.outer(rows, cols) if name == "inv" else wide(b[rows][:, cols])
    named = np.arange(n) >= np.array(rows)[:, None] if name == "solve_triangular" else True

    def check(result: Any) -> float:
        x = arena.values(result)
        if (x != x).any():
            return math.inf
        left, right = (x[rows], x[cols].mT) if name == "cholesky" else (a[rows], x[:, cols])
        left, right = wide(left) * named, wide(right)
        if name == "cho_solve":
            right = wide(a).T @ right
        bound = Sums({dtype}).bound((abs(left) @ abs(right)).max(0), n)
        bound *= _LU_GROWTH if name in ("inv", "solve") else 1
        return float((abs(left @ right - target) / bound).max())

    return check
