"""gemmlet.dask, in this process and on a cluster of two."""

import os

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmlet as gl

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def normal(shape, dtype="float32"):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def test_on_a_cluster_of_two_processes():
    a, b = normal((300, 500)), normal((500, 200))
    product = gl.dask.matmul(da.from_array(a, (100, 130)), da.from_array(b, (70, 64)))
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        result = product.compute()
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
