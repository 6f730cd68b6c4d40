"""Products of Dask arrays: Dask schedules the blocks and gemmlet multiplies them."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

import gemmlet as gl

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


def matmul(a: Any, b: Any, /, *, out_dtype: Any = None, precision: _Precision = "full") -> Any:
    """Return the lazy product of two matrices, each a Dask array or something Dask can wrap.

    Each worker multiplies its blocks on its current GPU, or on its CPU if it has none. Chunks that
    differ along the shared axis are split until they match. Partial products are added in float32
    (float64 if an operand or the result is), and rounded once to the type that `gemm` would give.
    """
    a, b = da.asarray(a), da.asarray(b)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"expected two matrices, but the shapes are {a.shape} and {b.shape}")
    if math.isnan(a.shape[1] + b.shape[0]):
        raise ValueError("the length of the shared axis is unknown: call compute_chunk_sizes()")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: the inner lengths differ")

    # An empty product gives the result's type, and refuses bad types and options before any task.
    empties = np.empty((0, 0), a.dtype), np.empty((0, 0), b.dtype)
    dtype = gl.gemm(*empties, out_dtype=out_dtype, precision=precision, device="cpu").dtype
    sum_dtype = "float64" if 8 in (x.itemsize for x in (*empties, dtype)) else "float32"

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
    if dtype == total.dtype:
        return total
    return total.map_blocks(_rounded, dtype.name, meta=meta_from_array(total, dtype=dtype))
