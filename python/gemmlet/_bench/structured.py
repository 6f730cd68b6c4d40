"""Rows whose operands have a structure: a matrix times its own transpose, or times a stack."""

import math
from functools import partial

import gemmlet as gl

from .arenas import Arena, Shape, conj_flags, conjugated, is_complex
from .checks import product_check
from .workloads import Row, Trial, flops_of


def gram(
    rows: int, cols: int, dtype: str = "float32", *, of_rows: bool = False, batch: int = 0
) -> Row:
    """`x.T @ x`, or `x @ x.T`, conjugated if x is complex. The result must be exactly symmetric.

    Its rate counts the operations of the whole product, so that it compares with a GEMM's.
    """
    lead = (batch,) if batch else ()
    n, k = (rows, cols) if of_rows else (cols, rows)
    conj = "ab"[of_rows] if is_complex(dtype) else ""

    def build(arena: Arena) -> Trial:
        x, out = arena.random((*lead, rows, cols), dtype), arena.empty((*lead, n, n), dtype)
        a, b = (x, x.mT) if of_rows else (x.mT, x)
        ours = partial(gl.gemm_batched if batch else gl.gemm, a, b, out=out, **conj_flags(conj))
        result = arena.values(ours(device=arena.device))
        result, mirrored = conjugated(result, result.mT, conj)
        if not (result == mirrored).all():
            raise AssertionError("the result is not exactly symmetric")
        return Trial(
            ours,
            arena.product_peers(a, b, out, conj),
            product_check(arena, a, b, dtype, conj=conj),
            [out],
            flops=flops_of(max(batch, 1) * n * n * k, dtype),
        )

    transposed = "x.H" if conj else "x.T"
    name = f"x @ {transposed}" if of_rows else f"{transposed} @ x"
    return Row(f"{dtype} {name}, x {rows}x{cols}" + (f", batch {batch}" if batch else ""), build)


def _applied(name: str, shape: Shape, dtype: str) -> Row:
    """One square matrix times each of a stack of this shape."""
    side = shape[1]

    def build(arena: Arena) -> Trial:
        matrix, state = arena.random((side, side), dtype), arena.random(shape, dtype)
        out = arena.empty(shape, dtype)
        nbytes = 2 * gl.asarray(out).dtype.itemsize * math.prod(shape)
        return Trial(
            partial(gl.gemm_batched, matrix, state, out=out),
            arena.product_peers(matrix, state, out),
            product_check(arena, matrix, state, dtype),
            [out],
            limits=arena.floor(nbytes),
            nbytes=nbytes,
        )

    return Row(name, build)


def gate(qubits: int, lowest: int, width: int = 1, dtype: str = "complex64") -> Row:
    """A gate on `width` neighbouring qubits of a state vector, above the `lowest` others."""
    shape = (1 << qubits - lowest - width, 1 << width, 1 << lowest)
    return _applied(f"{dtype} {width}-qubit gate at {lowest} of {qubits}", shape, dtype)


def shared_matrix(side: int, count: int, dtype: str = "float32") -> Row:
    return _applied(f"{dtype} {side}x{side} times {count} vectors", (count, side, 1), dtype)
