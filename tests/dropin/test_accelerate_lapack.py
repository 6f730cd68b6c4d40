"""The drop-in keeps the rules of TRSM and LAPACK, under each of their names."""

import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlet as gl
from support.dropin import ILLEGAL, TAKEN, TOO_SMALL, WIDE, rows
from support.lapack_calls import (
    ARGUMENTS,
    DOUBTFUL,
    DTYPES,
    OPTIONS,
    ROUTINES,
    Call,
    assert_same_estimate,
    condition_estimates,
    options_of,
    patterns_of,
    scipy_linalg,
)
from support.operands import normal
from support.targets import examples

each_routine = pytest.mark.parametrize(("stem", "pattern"), ROUTINES)


@each_routine
@pytest.mark.parametrize("letter", DTYPES)
@pytest.mark.parametrize(("n", "other"), [(1, 1), (9, 4), (5, 70), (70, 1), (67, 35)])
def test_every_option(stem, pattern, letter, n, other):
    for options in options_of(stem, pattern):
        assert Call(stem, letter, pattern, n=n, other=other, alpha=-0.3, **options)() == TAKEN


@examples(50)
@given(st.data(), st.sampled_from(ROUTINES), st.integers(1, 150), st.integers(1, 150))
def test_any_shape(data, routine, n, other):
    options = data.draw(st.sampled_from(options_of(*routine)))
    assert Call(routine[0], "d", routine[1], n=n, other=other, **options)() == TAKEN


@pytest.mark.parametrize("stem", ARGUMENTS)
def test_every_name_has_its_type_and_width(stem):
    usual = "9x9x4" if "nrhs" in ARGUMENTS[stem] else "9x9x9"
    shape = {"trsm": "9x4x9", "getrf": "4x9x9"}.get(stem, usual)
    for pattern, letter in itertools.product(patterns_of(stem), DTYPES):
        call = Call(stem, letter, pattern)
        assert call(always=False) == TOO_SMALL
        assert call.shape == shape
        assert (call(), call.shape) == (TAKEN, shape)


@pytest.mark.parametrize("stem", ARGUMENTS)
@pytest.mark.parametrize("probe", [("isamax.c", WIDE), ("ilaver.c",), ("ilaver.c", WIDE)])
def test_a_library_shows_the_width_of_its_integers(stem, probe):
    call = Call(stem, probe=probe)
    assert WIDE not in probe or call(n=9 - (1 << 32)) == ILLEGAL
    assert call() == TAKEN


def test_a_library_of_unknown_width_is_passed_on():
    assert Call("gesv", probe=())() == "passed on: its library could not be identified"


@each_routine
def test_illegal_arguments_are_passed_on(stem, pattern):
    call = Call(stem, "d", pattern)
    for name in call.arguments:
        value = call.given[name]
        if name in OPTIONS:
            assert call(**{name: "X"}) == ILLEGAL
        elif name.startswith("l"):
            assert call(**{name: 3}) == ILLEGAL
        elif name in ("m", "n", "nrhs"):
            assert call(**{name: -1}) == ILLEGAL
            assert call(**{name: 0}) == "passed on: the result is empty"
        if isinstance(value, np.ndarray) or not call.is_c:
            assert call(**{name: None}) == ILLEGAL
            assert call(always=False, **{name: None}) in (ILLEGAL, TOO_SMALL)


def test_what_else_is_passed_on():
    assert Call("getri")(lwork=-1) == "passed on: it asks for the size of a workspace"
    assert Call("trsm")(alpha=0) == "passed on: it only clears its result"
    call = Call("getrs")
    assert call(b=call.given["a"]) == "passed on: its result overlaps an operand"
    for pivot in 0, 10:
        call.given["ipiv"][3] = pivot
        assert call() == "passed on: a pivot is not the number of a row"
    huge = dict.fromkeys(["n", "lda", "ldb"], 1 << 40)
    assert Call("gesv", "d", "{}_64_")(**huge) == "passed on: it is too large"
    assert Call("gesv", n=30, other=80_000)(always=False) == TOO_SMALL


@each_routine
@pytest.mark.parametrize("letter", DTYPES)
@pytest.mark.parametrize("n", [3, 50])
def test_bad_matrices_are_left_untouched_for_the_original(stem, pattern, letter, n):
    for value in 0, np.nan:
        call = Call(stem, letter, pattern, n=n, other=n)
        call.given["a"][-1] = value
        assert call() == DOUBTFUL
    if "b" in call.arguments:
        call = Call(stem, letter, pattern, n=n)
        call.given["b"][-1, -1] = np.inf
        assert call() == DOUBTFUL


@pytest.mark.parametrize("shape", [(3, 40), (40, 3)])
def test_nan_beyond_the_last_pivot(shape):
    call = Call("getrf", other=shape[0], n=shape[1])
    call.given["a"][-1, -1] = np.nan
    assert call() == DOUBTFUL


def solve_by_lu(a, b):
    return scipy_linalg.lu_solve(scipy_linalg.lu_factor(a), b, trans=1)


def solve_by_cholesky(a, b):
    return scipy_linalg.cho_solve(scipy_linalg.cho_factor(a), b)


@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize(
    "solve",
    [
        solve_by_lu,
        solve_by_cholesky,
        partial(scipy_linalg.solve, assume_a="gen"),
        partial(scipy_linalg.solve, assume_a="pos"),
        scipy_linalg.solve_triangular,
        lambda a, b: scipy_linalg.inv(a[::-1]),
        lambda a, b: scipy_linalg.lapack.get_lapack_funcs("potri", [a])(np.triu(a))[0],
    ],
)
def test_scipy(solve, dtype):
    root, b = normal((60, 200), dtype), normal((60, 7), dtype)
    a = root @ root.T
    expected = solve(a, b)
    with gl.accelerate(always=True) as on:
        found = solve(a, b)
    assert on.taken, on.report()
    limit = 100 * np.finfo(dtype).eps * np.abs(expected).max()
    assert found.dtype == dtype and np.abs(found - expected).max() <= limit


@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize("n", [1, 2, 7, 40, 130])
def test_condition_numbers(dtype, n):
    for seed in range(10):
        for estimate in condition_estimates(n, dtype, seed):
            assert_same_estimate(estimate, always=True, outcome=TAKEN)


def test_the_original_judges_a_condition_number_near_its_limit():
    pocon = scipy_linalg.lapack.dpocon
    for last, norm in (1e-8, 1), (0, 1), (np.nan, 1), (1, np.inf):
        estimate = partial(pocon, np.diag([1, 1, last]), norm)
        assert_same_estimate(estimate, always=True, outcome=DOUBTFUL)


def test_scipy_keeps_its_errors():
    a = np.diag([1.0, 2, 0, 4])
    with gl.accelerate(always=True):
        assert scipy_linalg.lapack.dgetrf(a)[-1] == scipy_linalg.lapack.dpotrf(a)[-1] == 3
        with pytest.raises(np.linalg.LinAlgError, match="diagonal 2"):
            scipy_linalg.solve_triangular(a, a)


@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize("n", [3, 20, 100])
def test_cholesky_of_a_singular_matrix_ends_as_the_original_does(dtype, n):
    matrices = [x @ x.T for x in normal((300, n, n - 1), dtype)]
    potrf = scipy_linalg.get_lapack_funcs("potrf", matrices[:1])
    expected = [potrf(a)[1] for a in matrices]
    with gl.accelerate(always=True):
        assert [potrf(a)[1] for a in matrices] == expected
    assert any(expected)


def test_numpys_own_calls_of_lapack_are_not_seen_again():
    with gl.accelerate() as on:
        np.linalg.inv(np.eye(3))
    assert [row[0] for row in rows(on.report())] == ["numpy.linalg.inv"]
