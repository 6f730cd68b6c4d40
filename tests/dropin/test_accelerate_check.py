"""`check`, which runs the original routine beside gemmlet's."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmlet as gl
from support.dropin import GEMMLET, NOW, answers, counts, mock, program, rows, run, totals
from support.operands import assert_equal, normal

scipy_linalg = pytest.importorskip("scipy.linalg")


def checks(report):
    """For each routine and shape, gemmlet's time, the original's and the difference."""
    row = r"^(\S+) +\S+ +((?:\d+ of )?\S+) +([\d.]+) +([\d.]+) +[\d.]+x  (.*)$"
    return {x[:2]: (float(x[2]), float(x[3]), x[4]) for x in re.findall(row, report, re.M)}


def only_difference(on):
    ((_, _, difference),) = checks(on.report()).values()
    return difference


def definite(*shape):
    root = normal((*shape, 3 * shape[-1]), "float64")
    return root @ root.mT


def with_flat_matrices(stack):
    stack[::9, 0] = stack[::9, :, 0] = 0
    return stack


A, STACK, FLAT = definite(70), definite(500, 4), with_flat_matrices(definite(500, 4))
B = normal((70, 9), "float64")
ABOVE = np.triu(np.full(A.shape, np.nan), 1)
WORK = {
    "product": lambda: A @ B,
    "complex product": lambda: (A * 1j).astype("c8") @ B.astype("c8"),
    "sum": lambda: scipy_linalg.blas.dgemm(2, A, B, 3, B),
    "triangle": lambda: scipy_linalg.blas.dsyrk(2, B, 3, A + ABOVE.T, lower=False),
    "float16": lambda: B.T.astype("f2") @ B.astype("f2"),
    "stack": lambda: STACK @ STACK[::-1],
    "inv": lambda: np.linalg.inv(STACK),
    "eigh": lambda: np.linalg.eigh(STACK),
    "doubtful svd": lambda: np.linalg.svd(FLAT),
    "trsm": lambda: scipy_linalg.blas.dtrsm(2, A, B),
    "posv": lambda: scipy_linalg.lapack.dposv(A + ABOVE.T, B),
    "gesv": lambda: scipy_linalg.lapack.dgesv(A[::-1], B),
    "getri": lambda: scipy_linalg.lapack.dgetri(A + 300 * np.eye(70), np.arange(70)),
    "trtri": lambda: scipy_linalg.lapack.dtrtri(A + ABOVE.T),
    "syevr": lambda: scipy_linalg.eigh(STACK[0], subset_by_index=[2, 3]),
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", WORK)
def test_it_changes_neither_results_nor_counts(name):
    with gl.accelerate(always=True) as plain:
        expected = [WORK[name]() for _ in range(5)][-1]
    with gl.accelerate(always=True, check=True) as on:
        found = [WORK[name]() for _ in range(5)]
    for results in found:
        for x, y in zip(as_tuple(results), as_tuple(expected), strict=True):
            assert_equal(np.asarray(x), np.asarray(y))
    assert on.taken and rows(on.report()) == rows(plain.report())
    limit = {"float16": 1e-3, "complex product": 1e-6}.get(name, 1e-12)
    assert float(only_difference(on)) <= limit
    assert not checks(plain.report())


def test_the_difference_is_relative_to_the_largest_value():
    x, y = normal((40, 3000)), normal((3000, 50))
    theirs = x @ y
    with gl.accelerate(always=True, check=True) as on:
        ours = x @ y
    expected = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert only_difference(on) == f"{expected:.1e}"


def test_the_worst_difference_is_not_hidden_by_larger_values_or_shapes():
    a = normal((1000, 4, 4), "float64")
    a[:, 3] = a[:, 2] + 1e-7 * a[:, 3]
    a[5] = np.diag([1, 1, 1, 1e-200])
    with gl.accelerate(always=True, check=True) as on:
        np.linalg.inv(a)
        assert float(only_difference(on)) > 1e-10
        for side in range(50, 95):
            np.ones((side, 70)) @ A
    assert float(re.search(r"inv +float64 +others +- +- +-  (.*)", on.report())[1]) > 1e-10


def test_qr_is_not_checked():
    with gl.accelerate(check=True) as on:
        np.linalg.qr(STACK)
    assert on.taken and not checks(on.report())


def test_the_times_are_those_of_each_routine():
    x = normal((200, 200), "float16")
    with gl.accelerate(check=True) as on:
        for _ in range(3):
            x @ x
    ((ours, theirs, _),) = checks(on.report()).values()
    assert 0 < ours < theirs and theirs > 1  # NumPy's loop takes several milliseconds


def test_run_calls_the_original_with_every_argument():
    """The mock then writes its number, beside which the product is nothing."""
    child = run("--always", "--check", program("caller.c", mock(10**8), NOW), "ask")
    assert (answers(child), totals(child.stderr)) == ([GEMMLET], [(2, 2)]), child.stderr
    found = {key: figures[-1] for key, figures in checks(child.stderr).items()}
    assert found == {("sgemm_", "2x3x4"): "1.0e+00", ("cblas_dgemm", "2x3x4"): "1.0e+00"}


def test_only_the_first_calls_of_a_shape_are_checked_and_each_start_is_afresh():
    x, y, zeros = normal((40, 3000)), normal((3000, 50)), np.zeros((40, 3000), "f4")
    with gl.accelerate(always=True, check=True) as on:
        for a in zeros, zeros, zeros, x:
            a @ y
    with gl.accelerate(always=True, check=True) as again:
        for a in zeros, x, zeros:
            a @ y
    assert float(only_difference(on)) == 0 < float(only_difference(again))


def test_calls_that_are_passed_on_are_not_checked():
    with gl.accelerate(always=True, check=True) as on, pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(np.zeros((50, 3, 3)))
    assert counts(on) == (0, 1) and "Checked" not in on.report()


def test_factors_with_other_pivots_are_not_compared():
    """Rounding decides the second pivot, between two rows that are equal in size."""
    found = set()
    for seed in range(100):
        a = normal((3, 3), "float64", seed)
        a[0, 0] = 7
        a[1:, 1] = a[1:, 0] / 7 * a[0, 1] + [0.3, -0.3]
        expected = scipy_linalg.lapack.dgetrf(a)[1]
        with gl.accelerate(always=True, check=True) as on:
            differs = (scipy_linalg.lapack.dgetrf(a)[1] != expected).any()
        assert (only_difference(on) == "other pivots") == differs
        found.add(differs)
    assert False in found


def test_threads_with_small_stacks():
    size = threading.stack_size(256 << 10)
    try:
        with gl.accelerate(always=True, check=True) as on, ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda i: np.linalg.inv(STACK[: 400 + i % 20]), range(100)))
    finally:
        threading.stack_size(size)
    assert counts(on) == (100, 0) and len(checks(on.report())) == 20
    for x in results:
        assert_equal(x[:384], results[0][:384])


def test_check_takes_a_flag():
    with pytest.raises(TypeError, match="check takes True or False"):
        gl.accelerate(check="no")


@pytest.mark.gpu
def test_a_product_of_listed_matrices():
    cupy = pytest.importorskip("cupy")
    a, b = (cupy.asarray(normal(shape)) for shape in [(30, 20), (500, 20, 9)])
    with gl.accelerate(always=True, check=True) as on:
        result = a @ b
    gl.testing.assert_gemm_close(result, a, b)
    (figures,) = checks(on.report()).values()
    assert counts(on) == (1, 0) and float(figures[-1]) < 1e-5, on.report()


@pytest.mark.gpu
def test_products_on_a_gpu(torch):
    a, b, c = torch.randn(3, 500, 500, device="cuda")
    with gl.accelerate(always=True):
        expected = c.clone()[:, :300].addmm_(a, b[:, :300]), torch.nn.functional.linear(a, b, c[0])
    with gl.accelerate(always=True, check=True) as on:
        found = c.clone()[:, :300].addmm_(a, b[:, :300]), torch.nn.functional.linear(a, b, c[0])
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = a[:100] @ b
        graph.replay()
    assert all(map(torch.equal, found, expected)) and counts(on) == (3, 0), on.report()
    gl.testing.assert_gemm_close(captured, a[:100], b)
    differences = [float(figures[-1]) for figures in checks(on.report()).values()]
    assert len(differences) == 2 and all(x < 1e-5 for x in differences), on.report()
    if gl.device_info("cuda").capability == (9, 0):  # another card may give both to cuBLAS
        assert min(differences) > 0, on.report()
