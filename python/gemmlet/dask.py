"""Products of Dask arrays: Dask schedules the blocks and gemmlet multiplies them."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

import gemmlet as gl
from gemmlet._host_arrays import is_transpose

try:
    import dask.array as da
    from dask.array.utils import meta_from_array
except ImportError as error:
    raise ImportError(
        'gemmlet.dask needs Dask: pip install "gemmlet[dask]"', name="dask"
    ) from error

__all__ = ["matmul"]

_Precision = Literal["full", "ieee", "tf32", "half"]


def _block_product(a: Any, b: Any, sum_dtype: str, precision: _Precision) -> Any:
    # Asked on the worker, which need not have the client's devices.
    device = "cuda" if len(gl.devices()) > 1 else "cpu"
    return gl.gemm(a, b, out_dtype=sum_dtype, precision=precision, device=device)[:, None, :]


def _rounded(block: Any, result_dtype: str) -> Any:
    return gl.convert(block, result_dtype)


def _flip(x: Any, conjugate: bool) -> Any:
    return x.conj().T if conjugate else x.T


def _is_flip(a: Any, b: Any, conjugate: bool) -> bool:
    """Dask names an array after the operations that make it."""
    return a.shape == b.shape[::-1] and any(
        x.name in (_flip(y, conjugate).name, (y.T.conj() if conjugate else y.T).name)
        for x, y in ((a, b), (b, a))
    )


def _mirrored_block(block: Any, conjugate: bool) -> Any:
    above, diagonal = np.triu(block, 1), np.diag(block)
    return above + _flip(above, conjugate) + np.diag(diagonal.real if conjugate else diagonal)


def _mirrored(x: Any, conjugate: bool) -> Any:
    """The matrix that the upper triangle defines. No task for a block below it will run."""
    rows = []
    for i in range(x.numblocks[0]):
        row = [x.blocks[i, i].map_blocks(_mirrored_block, conjugate, meta=meta_from_array(x))]
        before = [_flip(x.blocks[:i, i], conjugate)] if i > 0 else []
        after = [x.blocks[i, i + 1 :]] if i + 1 < x.numblocks[0] else []
        rows.append(da.concatenate(before + row + after, axis=1))
    return da.concatenate(rows)


def matmul(a: Any, b: Any, /, *, out_dtype: Any = None, precision: _Precision = "full") -> Any:
    """Return the lazy product of two matrices, each a Dask array or something Dask can wrap.

    Each worker multiplies its blocks on its current GPU, or on its CPU if it has none. Chunks that
    differ along the shared axis are split until they match. Partial products are added in float32
    (float64 if an operand or the result is), and rounded once to the type that `gemm` would give.
    `x.T @ x` is exactly symmetric, and `x.conj().T @ x` Hermitian, from half of the blocks.
    """
    transposed, a = is_transpose(a, b), da.asarray(a)
    b = a.T if transposed else da.asarray(b)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"expected two matrices, but the shapes are {a.shape} and {b.shape}")
    if math.isnan(a.shape[1] + b.shape[0]):
        raise ValueError("the length of the shared axis is unknown: call compute_chunk_sizes()")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: the inner lengths differ")

    # An empty product gives the result's type, and refuses bad types and options before any task.
    empties = np.empty((0, 0), a.dtype), np.empty((0, 0), b.dtype)
    dtype = gl.gemm(*empties, out_dtype=out_dtype, precision=precision, device="cpu").dtype
    sum_dtype = np.result_type(*(np.promote_types(t, "f4") for t in (a.dtype, b.dtype, dtype))).name

    partial_products = da.blockwise(
        partial(_block_product, sum_dtype=sum_dtype, precision=precision),
        "ikj",
        *(a, "ik"),
        *(b, "kj"),
        adjust_chunks={"k": 1},
        meta=meta_from_array(a, ndim=3, dtype=sum_dtype),
        token="gemmlet-matmul",
    )
    total = partial_products.sum(axis=1)
    for conjugate in (False, True):
        if total.size and _is_flip(a, b, conjugate):
            total = _mirrored(total, conjugate)
    if dtype == total.dtype:
        return total
    return total.map_blocks(_rounded, dtype.name, meta=meta_from_array(total, dtype=dtype))
