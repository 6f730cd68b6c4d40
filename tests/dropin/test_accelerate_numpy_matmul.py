"""NumPy's matmul, with and without the switch."""

from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gemmlet as gl
from support.dropin import rows
from support.numpy_loops import (
    LAYOUTS,
    TAKEN,
    assert_left_to_numpy,
    compare,
    definite,
    normal,
    outcome,
)
from support.operands import assert_equal

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}
TOLERANCES |= {"complex64": 1e-5, "complex128": 1e-13}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_products_of_stacks(dtype, layout):
    check = partial(compare, np.matmul, tolerance=TOLERANCES[dtype])
    a, b = (LAYOUTS[layout](normal(40, *shape, dtype=dtype)) for shape in [(3, 5), (5, 4)])
    assert check(a, b) == check(a, a.mT) == {TAKEN}
    assert check(a, normal(5, dtype=dtype)) == check(normal(5, dtype=dtype), b) == {TAKEN}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_products_are_taken_unasked_only_where_they_gain(dtype):
    check = partial(compare, np.matmul, tolerance=TOLERANCES[dtype], always=False)
    a = normal(5000, 3, 3, dtype=dtype)
    assert check(a, a[::-1]) == {TAKEN}
    assert TAKEN not in check(a[:2], a[2:4]) | check(a[0], a[1])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [x for x in TOLERANCES if x != "float16"])
def test_stacks_that_are_passed_on_keep_their_bits_and_are_counted_once(dtype, layout):
    a, b = (LAYOUTS[layout](normal(40, *shape, dtype=dtype)) for shape in [(9, 11), (11, 10)])
    first = a.reshape(-1, 9, 11)[0]
    for operands in (a, b), (a, a.mT), (b.mT, a.mT), (a, first.T), (first, b), (a, b[..., :1]):
        assert_left_to_numpy(np.matmul, *operands, always=False)
    with gl.accelerate() as on:
        a @ b
    assert {row[0] for row in rows(on.report())} == {"numpy.matmul"}


def test_a_stack_that_is_passed_on_keeps_its_warnings():
    a = np.ones((9, 12, 12))
    a[-1] = 1e300
    assert outcome(np.matmul, a, a)[1]
    assert_left_to_numpy(np.matmul, a, a, always=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_wide_gram_matrix_is_taken_with_its_mirroring(dtype):
    check = partial(compare, tolerance=TOLERANCES[dtype], always=False)
    x = normal(2051, 18, dtype=dtype)
    with threadpool_limits(4, "blas"):
        for y in x, np.asfortranarray(x), x[::-1, ::2]:
            assert check(np.matmul, y, y.T) == {TAKEN}
            with gl.accelerate():
                gram = y @ y.T
            gl.testing.assert_gemm_close(gram, y, y.T)
            assert_equal(gram, gram.T)
        assert not check(np.matmul, x, x.copy().T) | check(np.matmul, x[:2000], x[:2000].T)
        x[:, 0] = np.finfo(dtype).max
        assert outcome(np.matmul, x, x.T)[1]
        assert_left_to_numpy(np.matmul, x, x.T, always=False)
    with threadpool_limits(1, "blas"):
        assert not check(np.matmul, x[:-1], x[:-1].T)


def test_float16_products_are_taken_unasked():
    a, b = normal(70, 90, dtype="float16"), normal(90, 50, dtype="float16")
    check = partial(compare, np.matmul, tolerance=2e-3, always=False, errors="ignore")
    assert check(a, b) == check(a, b[:, 0]) == check(a.ravel(), a.ravel()) == {TAKEN}


def test_products_into_their_own_operand():
    def square(a):
        a = a.copy()
        return np.matmul(a, a, out=a)

    assert compare(square, normal(100, 3, 3)) == {TAKEN}


@pytest.mark.parametrize("errors", ["warn", "raise"])
@pytest.mark.parametrize("layout", ["dense", "spaced"])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_floating_point_errors_of_products(dtype, layout, errors):
    limits = np.finfo(dtype)
    ones = np.ones((30_000, 2, 2), dtype)
    for first, second in [(limits.max, 2), (np.inf, 0), (np.nan, 1), (limits.tiny, limits.tiny)]:
        a, b = LAYOUTS[layout](ones.copy()), ones.copy()
        a[-1], b[-1] = first, second
        assert np.isnan(first) or outcome(np.matmul, a, b)[1]
        if (dtype, first) == ("float16", limits.tiny):
            assert compare(np.matmul, a, b, tolerance=0, always=False, errors=errors) == {TAKEN}
        else:
            assert_left_to_numpy(np.matmul, a, b, always=False, errors=errors)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_exact_zeros_raise_nothing(dtype):
    a = np.tile(np.eye(3, dtype=dtype), (100, 1, 1))
    assert compare(np.matmul, a, a.copy(), tolerance=0, errors="raise") == {TAKEN}


@pytest.mark.parametrize(("factor", "underflows"), [(0.5, False), (0.001, True)])
def test_only_rounded_subnormal_float16_underflows(factor, underflows):
    a, b = np.full((40, 40), 2.0**-14, "f2"), np.eye(40, dtype="f2") * factor
    assert bool(outcome(np.matmul, a, b)[1]) == underflows
    assert compare(np.matmul, a, b, tolerance=0) == {TAKEN}


@pytest.mark.gpu
def test_a_large_float16_product_goes_to_a_running_gpu(gpu_for_host):
    x = np.sign(definite(1500)).astype("f2")
    with gl.accelerate() as on:
        product = x @ x
    assert_equal(product, (x.astype("f4") @ x.astype("f4")).astype("f2"))
    assert [row[4] for row in rows(on.report())] == ["taken: on the GPU"]
