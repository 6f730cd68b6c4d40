"""LAPACK's eigenvalues, singular values and QR, beside those of SciPy's own library."""

from functools import partial

import numpy as np
import pytest

import gemmlet as gl
from support.dropin import TYPES, rows
from support.lapack_calls import DOUBTFUL, scipy_linalg
from support.operands import assert_equal, exact, normal

lapack = scipy_linalg.lapack
each_type = pytest.mark.parametrize("dtype", TYPES)


@pytest.fixture
def unit(device, request):
    """A length that suits the device: only a GPU takes matrices past a side of 32."""
    if device == "cuda":
        request.getfixturevalue("gpu_for_host")
    return 250 if device == "cuda" else 4


def outcomes(call):
    with gl.accelerate(always=True) as on:
        results = call()
    found = {row[4] for row in rows(on.report()) if "_lwork" not in row[0]}
    return results, found - {"passed on: it asks for the size of a workspace"}


def taken(call, device):
    results, found = outcomes(call)
    assert found == {f"taken: on the {'GPU' if device == 'cuda' else 'CPU'}"}
    return results


def assert_close(found, expected, dtype):
    limit = (200 + 4 * max(found.shape)) * np.finfo(dtype).eps * np.abs(expected).max()
    assert found.shape == expected.shape and np.abs(found - expected).max() <= limit


def assert_orthonormal(columns):
    assert_close(exact(columns).T @ exact(columns), np.eye(columns.shape[1]), columns.dtype)


def symmetric(side, dtype):
    x = normal((side, side), dtype)
    return x + x.T


@each_type
@pytest.mark.parametrize(
    ("driver", "lower", "part"),
    [("ev", True, None), ("evd", False, None), ("evr", True, None), ("evr", False, [2, 6])],
)
def test_eigh(device, unit, dtype, driver, lower, part):
    a = symmetric(3 * unit + 1, dtype)
    given = np.tril(a) if lower else np.triu(a)
    call = partial(scipy_linalg.eigh, given, lower=lower, driver=driver, subset_by_index=part)
    values, vectors = taken(call, device)
    expected = np.linalg.eigvalsh(exact(a))[slice(part[0], part[1] + 1) if part else slice(None)]
    assert values.dtype == vectors.dtype == dtype
    assert_close(values, expected, dtype)
    assert_close(taken(partial(call, eigvals_only=True), device), expected, dtype)
    assert_close(exact(a) @ exact(vectors), exact(vectors) * expected, dtype)
    assert_orthonormal(vectors)


def test_syevr_bounds_the_supports(device, unit):
    a = symmetric(3 * unit, "float64")
    work, integers, _ = lapack.dsyevr_lwork(len(a))
    *_, count, supports, info = taken(
        partial(lapack.dsyevr, a, lwork=int(work), liwork=integers), device
    )
    assert (count, supports.tolist(), info) == (len(a), [1, len(a)] * len(a), 0)


@each_type
@pytest.mark.parametrize(
    ("driver", "shape", "full"),
    [("gesdd", (3, 2), True), ("gesdd", (2, 3), False), ("gesvd", (2, 3), True)],
)
def test_svd(device, unit, dtype, driver, shape, full):
    a = normal((shape[0] * unit, shape[1] * unit + 1), dtype)
    call = partial(scipy_linalg.svd, a, full, lapack_driver=driver)
    u, s, vh = taken(call, device)
    expected = np.linalg.svdvals(exact(a))
    assert (u.shape[1], len(vh)) == (a.shape if full else (len(s), len(s)))
    assert_close(s, expected, dtype)
    assert_close(taken(partial(call, compute_uv=False), device), expected, dtype)
    assert_close(exact(u[:, : len(s)]) * s @ exact(vh[: len(s)]), a, dtype)
    assert_orthonormal(u)
    assert_orthonormal(vh.T)


@each_type
@pytest.mark.parametrize(
    ("shape", "mode"), [((5, 4), "full"), ((5, 4), "economic"), ((4, 5), "full")]
)
def test_qr(device, unit, dtype, shape, mode):
    a = normal((shape[0] * unit + 1, shape[1] * unit), dtype)
    q, r = taken(partial(scipy_linalg.qr, a, mode=mode), device)
    assert_close(exact(q) @ exact(r), a, dtype)
    assert_close(r, scipy_linalg.qr(a, mode=mode)[1], dtype)
    assert_orthonormal(q)


@each_type
def test_qr_of_a_matrix_of_ones(device, unit, dtype):
    a = np.ones((4 * unit, 4 * unit), dtype)
    q, r = outcomes(partial(scipy_linalg.qr, a))[0]
    assert_close(exact(q) @ exact(r), a, dtype)
    assert_orthonormal(q)


@pytest.mark.parametrize("function", [scipy_linalg.eigh, scipy_linalg.svd])
def test_a_graded_matrix_is_left_to_the_original(unit, function):
    a = symmetric(2 * unit, "float64")
    a[3], a[:, 3] = 0, 0
    results, found = outcomes(partial(function, a))
    assert found == {DOUBTFUL}
    for x, y in zip(results, function(a), strict=True):
        assert_equal(x, y)


def test_results_that_the_original_would_not_write_stay_as_they_were():
    a = np.eye(5) + 0.1
    a[2, 2] = np.nan
    call = partial(scipy_linalg.eigh, a, check_finite=False)
    results, found = outcomes(call)
    assert found == {DOUBTFUL}
    for x, y in zip(results, call(), strict=True):
        np.testing.assert_array_equal(x, y)


def test_what_else_is_passed_on():
    a = symmetric(9, "float64")
    for call, reason in [
        (partial(lapack.dgeqrf, a, lwork=9), "its workspace is less than the original asks for"),
        (
            partial(lapack.dsyevr, a, range="V"),
            "rounding may decide how many values are in its range",
        ),
        (
            partial(lapack.dgeqrf, a * np.inf, lwork=999),
            "a value is not finite, or is near overflow or underflow",
        ),
    ]:
        results, found = outcomes(call)
        assert found == {f"passed on: {reason}"}
        assert_equal(results[0], call()[0])
