"""Large solves and factorisations of host arrays, which the switch sends to a GPU unasked."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy import linalg

import gemmlet as gl
from support.dropin import counts, rows
from support.lapack_calls import (
    DOUBTFUL,
    DTYPES,
    ROUTINES,
    Call,
    assert_same_estimate,
    condition_estimates,
    options_of,
    scipy_linalg,
)
from support.numpy_loops import (
    FUNCTIONS,
    LAYOUTS,
    ON_THE_GPU,
    PARTLY,
    TAKEN,
    assert_left_to_numpy,
    compare,
    normal,
)
from support.operands import assert_equal

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu_for_host")]
SIDE, LAPACK_SIDE = 701, 1151
SOLVES = ["solve", "inv", "slogdet", "cholesky"]

on_the_gpu = partial(compare, always=False, tolerance=1e-7, taken=[ON_THE_GPU])


def definite(*shape):
    """Not quite symmetric, and with a determinant near 1."""
    x = normal(*shape, shape[-1]) / (4 * shape[-1] ** 0.5)
    return np.eye(shape[-1]) + x + x.mT * 0.9


def product(u, s, vh):
    return np.einsum("ik,kj", u * s, vh)


@pytest.mark.parametrize("name", [x for x in FUNCTIONS if x not in ("svd", "svd reduced")])
def test_numpy(name):
    a = definite(SIDE) + np.eye(SIDE) * 0.3
    assert on_the_gpu(FUNCTIONS[name], a) == {TAKEN}


@pytest.mark.parametrize("shape", [(600, 450), (450, 600)])
def test_oblong_matrices(shape):
    a = normal(*shape)
    assert on_the_gpu(lambda a: product(*linalg.svd(a, full_matrices=False)), a) == {TAKEN}
    assert on_the_gpu(linalg.qr, normal(*np.multiply(shape, 2))) == {TAKEN}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", [*SOLVES, "eigvalsh"])
def test_stacks(name, layout):
    a = definite(24, 261) + np.eye(261) * 0.3
    assert on_the_gpu(FUNCTIONS[name], LAYOUTS[layout](a)) == {TAKEN}


def test_one_matrix_for_a_stack_of_right_hand_sides():
    assert on_the_gpu(linalg.solve, definite(SIDE), normal(3, SIDE, 2)) == {TAKEN}


@pytest.mark.parametrize("name", SOLVES)
def test_doubtful_matrices_are_left_to_numpy(name):
    a = definite(3, SIDE) + np.eye(SIDE) * 0.3
    a[1, -1] = a[1, :, -1] = a[1, 5]
    a[1, -1, -1], a[1, :, 5], a[1, -1, 5] = a[1, 5, 5], a[1, :, -1], a[1, 5, 5]
    assert on_the_gpu(FUNCTIONS[name], a, unchanged=1) == {PARTLY}
    assert_left_to_numpy(FUNCTIONS[name], a[1], always=False)
    a[0, -1, 0] = np.nan
    assert_left_to_numpy(FUNCTIONS[name], a[0], always=False)


@pytest.mark.parametrize("place", [10, 2099])
def test_a_large_cholesky_may_fail_in_its_corner_or_after(place):
    a = np.eye(2100) + 1e-3
    assert on_the_gpu(linalg.cholesky, a) == {TAKEN}
    a[place, place] = -1
    assert_left_to_numpy(linalg.cholesky, a, always=False)


@pytest.mark.parametrize("function", [linalg.eigvalsh, linalg.svdvals])
def test_tiny_values_are_in_doubt_only_if_the_matrix_is_graded(function):
    root = normal(SIDE, 20)
    a, units = root @ root.T, np.geomspace(1, 1e-8, SIDE)
    assert on_the_gpu(function, a) == {TAKEN}
    assert_left_to_numpy(function, a * np.outer(units, units), always=False)


@pytest.mark.parametrize(("stem", "pattern"), ROUTINES)
@pytest.mark.parametrize("letter", DTYPES)
def test_lapack(stem, pattern, letter):
    every = options_of(stem, pattern)
    for options in every[:: 1 if len(every) < 5 else 5 if len(every) < 13 else 11]:
        call = Call(
            stem, letter, pattern, n=LAPACK_SIDE, other=LAPACK_SIDE - 50, alpha=-0.3, **options
        )
        assert call(always=False) == ON_THE_GPU
    call = Call(stem, letter, pattern, n=LAPACK_SIDE, other=LAPACK_SIDE)
    call.given["a"][-1] = 0
    assert call(always=False) == DOUBTFUL


def test_a_few_right_hand_sides_follow_their_factorisation():
    for stem in "posv", "gesv":
        assert Call(stem, n=LAPACK_SIDE, other=1)(always=False) == ON_THE_GPU
    assert Call("getrs", n=SIDE, other=1)(always=False).startswith("passed on")


@pytest.mark.parametrize("dtype", DTYPES.values())
def test_condition_numbers(dtype):
    for estimate in condition_estimates(1801, dtype):
        assert_same_estimate(estimate, always=False, outcome=ON_THE_GPU)


def test_threads_get_the_same_bits():
    a = definite(SIDE) + np.eye(SIDE)

    def work(_):
        return [linalg.solve(a, a), linalg.eigh(a)[1], scipy_linalg.lu_factor(a)[0]]

    with gl.accelerate() as on, ThreadPoolExecutor(3) as pool:
        first, others = work(0), list(pool.map(work, range(3)))
    assert counts(on) == (4 * 3, 0), on.report()
    for results in others:
        for x, y in zip(results, first, strict=True):
            assert_equal(x, y)


def test_the_memory_limit_holds(memory_limit):
    memory_limit(4 << 20)
    with gl.accelerate() as on:
        linalg.inv(definite(SIDE))
    assert "more of the GPU's memory" in rows(on.report())[0][4]
