"""gemmlet.dask, in this process and on a cluster of two."""

import os

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmlet as gl
from support.operands import integers

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def normal(shape, dtype="float32"):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_same_search(lazy, expected):
    for array, result, wanted in zip(lazy, da.compute(*lazy), expected, strict=True):
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        assert_array_equal(result, wanted, strict=True)


def test_on_a_cluster_of_two_processes():
    a, b = normal((300, 500)), normal((500, 200))
    queries, points = integers((10, 3)), integers((500, 3), seed=1)
    product = gl.dask.matmul(da.from_array(a, (100, 130)), da.from_array(b, (70, 64)))
    search = gl.dask.nearest(da.from_array(queries, 4), da.from_array(points, 70), 9)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        result = product.compute()
        assert_same_search(search, gl.nearest(queries, points, 9))
        pids = client.run(os.getpid).values()
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    gl.testing.assert_gemm_close(result, a, b)
    assert len({*pids, os.getpid()}) == 3
    assert all(tasks)


@pytest.mark.parametrize("inner_chunks", [(50, 50), (7, 11), (50, 1), (1, 50)])
def test_chunks_are_aligned_and_the_outer_ones_kept(inner_chunks):
    a, b = normal((9, 50)), normal((50, 10))
    product = gl.dask.matmul(
        da.from_array(a, (4, inner_chunks[0])), da.from_array(b, (inner_chunks[1], 3))
    )
    assert product.chunks == ((4, 4, 1), (3, 3, 3, 1))
    gl.testing.assert_gemm_close(product.compute(), a, b)


@pytest.mark.parametrize(
    ("a_type", "b_type", "out_dtype", "expected"),
    [
        ("float16", "float16", None, "float16"),
        ("float16", "float16", "float32", "float32"),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, None, "bfloat16"),
        ("float16", ml_dtypes.bfloat16, None, "float32"),
        ("float32", "float64", None, "float64"),
        ("float64", "float64", "float16", "float16"),
        ("complex64", ml_dtypes.bfloat16, None, "complex64"),
        ("complex64", "float64", None, "complex128"),
        ("complex128", "complex64", "complex64", "complex64"),
        ("float32", "float32", "complex64", "complex64"),
    ],
)
def test_types_are_those_of_gemm(a_type, b_type, out_dtype, expected):
    a, b = normal((6, 40), a_type), normal((40, 5), b_type)
    product = gl.dask.matmul(da.from_array(a, 4), b, out_dtype=out_dtype)
    result = product.compute()
    assert product.dtype.name == result.dtype.name == expected
    gl.testing.assert_gemm_close(result, a, b)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize(
    ("factors", "conjugate"),
    [
        (lambda x: (x.T, x), False),
        (lambda x: (x, x.T), False),
        (lambda x: (x.conj().T, x), True),
        (lambda x: (x, x.T.conj()), True),
    ],
)
def test_a_symmetric_product_takes_half_of_the_blocks(dtype, factors, conjugate, monkeypatch):
    x, gemm, calls = normal((50, 40), dtype), gl.gemm, []
    product = gl.dask.matmul(*factors(da.from_array(x, (17, 14))))
    monkeypatch.setattr(gl, "gemm", lambda *ab, **rest: calls.append(1) or gemm(*ab, **rest))
    result = product.compute()
    assert len(calls) == 6 * 3
    assert_array_equal(result, result.conj().T if conjugate else result.T)
    gl.testing.assert_gemm_close(result, *factors(x))


def test_numpy_factors_that_are_one_memory():
    x = normal((50, 40), "complex64")
    result = gl.dask.matmul(x.T, x).compute()
    assert_array_equal(result, result.T)
    gl.testing.assert_gemm_close(result, x.T, x)


def test_partial_sums_are_wider_than_float16():
    a = da.from_array(np.float16([[300, 1, 300]]), 1)
    b = da.from_array(np.float16([[300], [1], [-300]]), 1)
    assert_array_equal(gl.dask.matmul(a, b).compute(), np.float16([[1]]), strict=True)


def test_an_empty_inner_axis_gives_zeros():
    assert_array_equal(gl.dask.matmul(da.ones((3, 0)), da.ones((0, 2))).compute(), np.zeros((3, 2)))


def test_bad_arguments_are_refused_before_anything_is_computed():
    square = da.ones((4, 4), chunks=2)
    with pytest.raises(ValueError, match=r"\(4, 1\) by \(4, 4\)"):
        gl.dask.matmul(square[:, :1], square)
    with pytest.raises(ValueError, match="two matrices"):
        gl.dask.matmul(square[0], square)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        gl.dask.matmul(square, square[square[:, 0] > 0])
    with pytest.raises(ValueError, match="precision"):
        gl.dask.matmul(square, square, precision="fast")
    with pytest.raises(TypeError, match="int64"):
        gl.dask.matmul(square.astype("int64"), square)


def test_a_dask_array_is_not_silently_computed_whole():
    with pytest.raises(TypeError, match=r"gl\.dask\.matmul"):
        gl.matmul(da.ones((4, 4)), np.ones((4, 4)))


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize(
    ("chunks", "k"),
    [(-1, 5), ((64, 2), 1), ((3, 4), 20), (((1, 0, 150, 49), 1), 60), (37, 200)],
)
def test_a_search_keeps_the_order_of_ties_infinities_and_nan(metric, chunks, k):
    queries, points = integers((7, 4)), integers((200, 4), seed=1)
    queries[3, 0] = points[::9, 1] = np.nan
    points[5::31, 2] = np.inf
    lazy = gl.dask.nearest(
        da.from_array(queries, 3), da.from_array(points, chunks), k, metric=metric
    )
    assert lazy[0].chunks == lazy[1].chunks == ((3, 3, 1), (k,))
    assert_same_search(lazy, gl.nearest(queries, points, k, metric=metric))


def test_a_search_by_cosine():
    queries, points = normal((5, 8)), normal((90, 8))
    lazy = gl.dask.nearest(queries, da.from_array(points, 7), 10, metric="cosine")
    scores, indices = gl.nearest(queries, points, 10, metric="cosine")
    assert_array_equal(lazy[1].compute(), indices)
    np.testing.assert_allclose(lazy[0].compute(), scores, rtol=0, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize(
    ("shape", "query_type", "point_type"),
    [
        ((6,), "float16", "float16"),
        ((2, 6), ml_dtypes.bfloat16, "float16"),
        ((0, 6), "float32", "float64"),
        ((2, 0), "float64", "float32"),
        ((2, 6), "uint8", "int8"),
        ((2, 300), "uint8", "uint8"),
    ],
)
def test_a_search_has_the_shapes_and_types_of_nearest(shape, query_type, point_type):
    queries, points = integers(shape, query_type), integers((30, shape[-1]), point_type, 1)
    lazy = gl.dask.nearest(queries, da.from_array(points, 4), np.int8(6))
    assert_same_search(lazy, gl.nearest(queries, points, 6))


def test_lists_and_frames_are_read_as_the_direct_functions_read_them():
    import pandas as pd

    queries, points = [[0, 0], [5, 5]], [[3, 4], [0, 1], [1, 0]]
    expected = gl.nearest(queries, points, 2)
    rows = da.from_array(np.float64(points))
    for form in (
        points,
        pd.DataFrame(points, dtype="Float64"),
        pd.Series(list(np.float64(points))),
        list(rows),
    ):
        assert_same_search(gl.dask.nearest(queries, form, 2), expected)
    assert_same_search(gl.dask.nearest((5, 5), rows), gl.nearest((5, 5), points))
    assert_array_equal(
        gl.dask.matmul(points, queries).compute(), gl.matmul(points, queries), strict=True
    )


def test_a_bad_search_is_refused_before_anything_is_computed():
    points = da.ones((4, 3), chunks=2)
    with pytest.raises(ValueError, match=r"\(4, 2\) and \(4, 3\)"):
        gl.dask.nearest(points[:, :2], points)
    with pytest.raises(ValueError, match="only 4 points"):
        gl.dask.nearest(points, points, 5)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        gl.dask.nearest(points, points[points[:, 0] > 0])
    with pytest.raises(ValueError, match="metric"):
        gl.dask.nearest(points, points, metric="l1")
    with pytest.raises(TypeError, match="int64"):
        gl.dask.nearest(points, points.astype("int64"))
