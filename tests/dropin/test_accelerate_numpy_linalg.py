"""NumPy's linalg functions, with and without the switch."""

from functools import partial

import numpy as np
import pytest
from numpy import linalg

import gemmlet as gl
from support.numpy_loops import (
    FUNCTIONS,
    LAYOUTS,
    OBLONG,
    PARTLY,
    SQUARE,
    TAKEN,
    assert_left_to_numpy,
    compare,
    definite,
    normal,
    outcome,
)

MIDDLE = 57  # of a stack, where a test puts its odd matrix


def assert_some_left_to_numpy(function, *operands, which=MIDDLE, **keywords):
    assert compare(function, *operands, unchanged=which, **keywords) == {PARTLY}


@pytest.mark.parametrize("side", [1, 2, 3, 4, 7, 32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_stacks(name, side):
    assert compare(FUNCTIONS[name], definite(37, side)) == {TAKEN}


@pytest.mark.parametrize("shape", [(5, 1), (1, 5), (6, 4), (4, 6), (32, 9), (9, 32)])
@pytest.mark.parametrize("name", OBLONG)
@pytest.mark.parametrize("backend", [f"cpu_{isa}" for isa in gl._native.cpu_isas()], indirect=True)
def test_oblong_stacks(name, shape, backend):
    assert compare(OBLONG[name], normal(19, *shape)) == {TAKEN}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_layouts(name, layout):
    assert compare(FUNCTIONS[name], LAYOUTS[layout](definite(20, 5))) == {TAKEN}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_other_types(name):
    a = definite(20, 3)
    assert compare(FUNCTIONS[name], a.astype("f4"), tolerance=1e-6) == {TAKEN}
    assert compare(FUNCTIONS[name], (a * 100).astype(int)) == {TAKEN}
    assert compare(FUNCTIONS[name], a.astype(complex), tolerance=0) == set()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_large_matrices_are_taken_if_gemmlet_has_a_kernel(name):
    if name.startswith(("eig", "svd", "qr")):
        assert_left_to_numpy(FUNCTIONS[name], definite(33))
    else:
        assert compare(FUNCTIONS[name], definite(2, 70)) == {TAKEN}


@pytest.mark.parametrize("name", ["solve", "inv", "det", "cholesky", "eigh", "qr reduced"])
def test_long_stacks_are_taken_unasked(name):
    """They go in several pieces."""
    assert compare(FUNCTIONS[name], definite(70_001, 3), tolerance=1e-6, always=False) == {TAKEN}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_single_small_matrices_are_passed_on(name):
    found = compare(FUNCTIONS[name], definite(3), tolerance=0, always=False)
    assert found == {"passed on: NumPy is as fast"}


@pytest.mark.parametrize("function", [linalg.eigvalsh, linalg.svdvals])
def test_diagonal_matrices_are_passed_on(function):
    a = normal(16, 32, 1) * np.eye(32)
    assert compare(function, a, tolerance=0, always=False) == {"passed on: NumPy is as fast"}
    a[-1] = definite(32)
    assert compare(function, a, always=False) == compare(function, definite(16, 32), always=False)


@pytest.mark.parametrize("shape", [(0, 3, 3), (9, 0, 0)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_empty_stacks(name, shape):
    assert compare(FUNCTIONS[name], np.ones(shape), tolerance=0) == set()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_that_are_not_finite(name, value):
    a = definite(100, 2)  # some LAPACKs never finish a larger SVD of an infinity
    a[MIDDLE, 0, 0] = value
    (assert_left_to_numpy if "qr" in name else assert_some_left_to_numpy)(FUNCTIONS[name], a)


@pytest.mark.parametrize("side", [3, 6, 40])
@pytest.mark.parametrize("name", ["solve", "inv", "det", "slogdet", "cholesky"])
def test_singular_matrices(name, side):
    """Whether such a pivot comes out as 0 depends on the rounding, so only LAPACK can say."""
    a = definite(MIDDLE + 1, side)
    for seed in range(20):
        root = np.random.default_rng(seed).integers(-9, 10, (side, side - 1))
        a[MIDDLE] = root @ root.T * (seed > 0) / 7 ** (seed % 2)
        assert_some_left_to_numpy(FUNCTIONS[name], a)
        assert_left_to_numpy(FUNCTIONS[name], np.broadcast_to(a[MIDDLE], a.shape))


@pytest.mark.parametrize("side", [3, 10, 40])
def test_a_singular_matrix_whose_last_pivot_looks_sound(side):
    """A small pivot before it has magnified its rounding error."""
    a = definite(MIDDLE + 1, side)
    for seed in range(50):
        points = np.random.default_rng(seed).standard_normal((3 * side, side))
        points[:, -2] = points[:, 0] + 1e-4 * points[:, -1]
        a[MIDDLE] = points.T @ points
        assert_some_left_to_numpy(linalg.cholesky, a)


def test_a_small_determinant_alone_is_no_doubt():
    correlations = np.tile(0.99 + 0.01 * np.eye(30), (40, 1, 1))
    assert compare(linalg.cholesky, correlations) == {TAKEN}


@pytest.mark.parametrize("function", [SQUARE["eigh"], linalg.eigvalsh, OBLONG["svd"], linalg.cond])
def test_values_that_rounding_would_swamp(function):
    """LAPACK gives the first matrix a positive least eigenvalue, and the others one of 0."""
    a, units = definite(100, 3), np.array([1e-5, 1, 1e5])
    correlations = np.array([[1, 0.5, 0.3], [0.5, 1, 0.4], [0.3, 0.4, 1]])
    for matrix in correlations * np.outer(units, units), [[0, 0, 0], [0, 2, 1], [0, 1, 3]], 1, 0:
        a[MIDDLE] = matrix
        assert_some_left_to_numpy(function, a, always=False)


@pytest.mark.parametrize("layout", ["dense", "reversed", "Fortran"])
@pytest.mark.parametrize("name", ["det", "slogdet", "eigh", "eigvalsh", "svd", "svd values"])
def test_doubtful_matrices_cost_the_others_nothing(name, layout):
    """They come alone, in runs, at both ends, and so densely that a whole piece is left."""
    a, rng = definite(70_001, 3), np.random.default_rng(0)
    is_flat = rng.random(len(a)) < 0.05
    is_flat[:3] = is_flat[24_000:46_000] = is_flat[-1] = True
    a[is_flat, 0] = a[is_flat, :, 0] = 0
    a = LAYOUTS[layout](a)
    assert_some_left_to_numpy(FUNCTIONS[name], a, which=is_flat, tolerance=1e-6, always=False)
    assert_left_to_numpy(FUNCTIONS[name], a[is_flat], always=False)


@pytest.mark.parametrize("period", range(2, 12))
def test_a_periodic_stack_is_not_mistaken_for_a_doubtful_one(period):
    a = definite(20_000, 3)
    a[::period] = 0
    assert_some_left_to_numpy(linalg.eigvalsh, a, which=slice(0, None, period), always=False)


def test_a_bad_matrix_in_the_last_piece():
    a = definite(70_001, 3)
    a[-1] *= -1
    assert_some_left_to_numpy(linalg.cholesky, a, which=-1)
    a[-1] = 1
    assert_some_left_to_numpy(linalg.inv, a, which=-1)
    assert_some_left_to_numpy(linalg.det, a, which=-1)


def test_an_error_outlasts_the_doubtful_matrices_after_it():
    a = definite(100, 2)
    a[10], a[MIDDLE] = 0, [[1, 1], [1, 1 + 2**-50]]
    for function in linalg.inv, linalg.cholesky:
        assert "LinAlgError" in outcome(function, a)[0] and outcome(function, a[11:])[0][0].size
        assert_some_left_to_numpy(function, a)


@pytest.mark.parametrize("scale", [1e-310, 1e-120, 1e120, 1e300])
def test_determinants_out_of_range(scale):
    a = definite(100, 3)
    a[MIDDLE] *= scale
    assert outcome(linalg.det, a)[1]
    assert_some_left_to_numpy(linalg.det, a)


def test_solutions_out_of_range():
    a, b = definite(100, 3), normal(100, 3, 2)
    b[MIDDLE, 1, 1] = np.nan
    assert_some_left_to_numpy(linalg.solve, a, b)
    a[MIDDLE], b[MIDDLE] = a[0] * 1e-100, 1e300
    assert_some_left_to_numpy(linalg.solve, a, b)


def test_qr_of_zeros_and_triangles():
    a = np.triu(normal(100, 4, 3))
    a[MIDDLE] = 0
    assert compare(partial(linalg.qr, mode="raw"), a) == compare(linalg.qr, a) == {TAKEN}
