"""Products and searches of Dask arrays: Dask schedules the blocks and gemmlet computes them."""

import math
import operator
from functools import partial
from typing import Any, SupportsIndex

import numpy as np

import gemmlet as gl
from gemmlet._host_arrays import as_ndarray, is_numbers, is_pandas, is_transpose
from gemmlet._options import Metric, Precision

try:
    import dask.array as da
    from dask.array.utils import meta_from_array
except ImportError as error:
    raise ImportError(
        'gemmlet.dask needs Dask: pip install "gemmlet[dask]"', name="dask"
    ) from error

__all__ = ["matmul", "nearest"]


def _device() -> str:
    """Asked on the worker, which need not have the client's devices."""
    return "cuda" if len(gl.devices()) > 1 else "cpu"


def _as_dask(x: Any, name: str) -> Any:
    """Reads lists and frames as the other functions do. Dask stacks a list of its own arrays."""
    is_lazy = isinstance(x, list | tuple) and any(isinstance(item, da.Array) for item in x)
    if (is_numbers(x) and not is_lazy) or is_pandas(x):
        x = as_ndarray(x, name, to_write=False)
    return da.asarray(x)


def _sum_dtype(*dtypes: Any) -> str:
    return str(np.result_type(*(np.promote_types(dtype, "f4") for dtype in dtypes)).name)


def _block_product(a: Any, b: Any, sum_dtype: str, precision: Precision) -> Any:
    return gl.gemm(a, b, out_dtype=sum_dtype, precision=precision, device=_device())[:, None, :]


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


def matmul(a: Any, b: Any, /, *, out_dtype: Any = None, precision: Precision = "full") -> Any:
    """Return the lazy product of two matrices, each a Dask array or something Dask can wrap.

    Each worker multiplies its blocks on its current GPU, or on its CPU if it has none. Chunks that
    differ along the shared axis are split until they match. Partial products are added in float32
    (float64 if an operand or the result is), and rounded once to the type that `gemm` would give.
    `x.T @ x` is exactly symmetric, and `x.conj().T @ x` Hermitian, from half of the blocks.
    """
    transposed, a = is_transpose(a, b), _as_dask(a, "a")
    b = a.T if transposed else _as_dask(b, "b")
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"expected two matrices, but the shapes are {a.shape} and {b.shape}")
    if math.isnan(a.shape[1] + b.shape[0]):
        raise ValueError("the length of the shared axis is unknown: call compute_chunk_sizes()")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: the inner lengths differ")

    # An empty product gives the result's type, and refuses bad types and options before any task.
    empties = np.empty((0, 0), a.dtype), np.empty((0, 0), b.dtype)
    dtype = gl.gemm(*empties, out_dtype=out_dtype, precision=precision, device="cpu").dtype
    sum_dtype = _sum_dtype(a.dtype, b.dtype, dtype)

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


def _block_search(queries: Any, points: Any, first: Any, k: int, metric: Metric) -> Any:
    """Pairs of a score and an index, in float64, which holds both exactly."""
    if len(points) == 0:
        return np.empty((len(queries), 0, 2), like=queries)
    scores, indices = gl.nearest(
        queries, points, min(k, len(points)), metric=metric, device=_device()
    )
    return np.stack([scores, indices + first.item()], axis=2)


def _best(pairs: Any, k: int, metric: Metric, **_: Any) -> Any:
    """Blocks are joined in the order of their points, so a stable sort leaves ties by index."""
    keys = pairs[:, :, :1] if metric == "l2" else -pairs[:, :, :1]
    return np.take_along_axis(pairs, np.argsort(keys, axis=1, kind="stable")[:, :k], axis=1)


def nearest(
    queries: Any, points: Any, k: SupportsIndex = 1, *, metric: Metric = "l2"
) -> tuple[Any, Any]:
    """Return the lazy scores and indices of `gl.nearest`, for Dask arrays or what Dask can wrap.

    Each worker searches a chunk of points for a chunk of queries, on its current GPU, or on its CPU
    if it has none. The best of each are merged in the order of `gl.nearest`. Compute both results
    in one call of `dask.compute`, or the search runs twice.
    """
    queries, points = _as_dask(queries, "queries"), _as_dask(points, "points")
    if math.isnan(queries.size + points.size):
        raise ValueError("the lengths of some chunks are unknown: call compute_chunk_sizes()")
    # This refuses bad shapes, types and options before any task.
    rows, columns = (np.broadcast_to(np.empty((), x.dtype), x.shape) for x in (queries, points))
    gl.explain(gl.nearest, rows, columns, k, metric=metric, device="cpu")
    dtype = gl.nearest(np.atleast_2d(rows)[:0], columns, metric=metric, device="cpu")[0].dtype
    k = operator.index(k)

    firsts = np.cumsum((0, *points.chunks[0][:-1]))
    meta = meta_from_array(queries, ndim=3, dtype="float64")
    pairs = da.blockwise(
        partial(_block_search, k=k, metric=metric),
        "qnp",
        *(da.atleast_2d(queries).rechunk({1: -1}), "qd"),
        *(points.rechunk({1: -1}), "nd"),
        *(da.from_array(firsts, 1), "n"),
        new_axes={"p": 2},
        adjust_chunks={"n": tuple(min(k, length) for length in points.chunks[0])},
        align_arrays=False,
        concatenate=True,
        meta=meta,
        token="gemmlet-nearest",
    )
    best = partial(_best, k=k, metric=metric)
    pairs = da.reduction(
        pairs, best, best, axis=1, keepdims=True, dtype="float64", output_size=k, meta=meta
    )
    if queries.ndim == 1:
        pairs = pairs[0]
    scores, indices = pairs[..., 0], pairs[..., 1]
    return scores.astype(dtype), indices.astype("int64")
