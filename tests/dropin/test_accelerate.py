"""`gl.accelerate()` in a Python program. test_run.py has the ways in which one can bind a BLAS."""

import ctypes
import itertools
import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import gemmlet as gl
from gemmlet.testing import assert_gemm_close
from support.dropin import (
    GEMMLET,
    LAZY,
    LETTERS,
    TAKEN,
    TYPES,
    UPDATES,
    counts,
    library,
    mock,
    rows,
    totals,
)
from support.operands import assert_equal, assert_symmetric, integers, normal


def multiply(m=5, n=7, k=6):
    assert (np.ones((m, k)) @ np.ones((k, n)) == k).all()


# Python's libraries.

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "padded rows": lambda x: np.pad(x, 1, constant_values=np.nan)[1:-1, 1:-1],
    "padded columns": lambda x: np.pad(x.T.copy(), 1, constant_values=np.nan)[1:-1, 1:-1].T,
}


@pytest.mark.parametrize("dtype", LETTERS.values())
@pytest.mark.parametrize("product", [np.matmul, np.dot])
def test_numpy(dtype, product):
    a, b = normal((67, 129), dtype, 1), normal((129, 35), dtype, 2)
    for left, right, out in itertools.product(LAYOUTS.values(), repeat=3):
        into = out(np.full((67, 35), np.nan, dtype)) if product is np.matmul else None
        with gl.accelerate(always=True) as on:
            result = product(left(a), right(b), out=into)
        assert counts(on) == (1, 0)
        assert_gemm_close(result, a, b)


@pytest.mark.parametrize("dtype", LETTERS.values())
def test_numpys_product_with_its_own_transpose(dtype):
    for layout in LAYOUTS.values():
        x = layout(normal((129, 35), dtype))
        with gl.accelerate(always=True) as on:
            result = x.T @ x
        ((routine, *rest),) = rows(on.report())
        assert "syrk" in routine and rest == [dtype, "35x35x129", 1, TAKEN]
        assert_gemm_close(result, x.T, x, worst_case=True)
        assert_symmetric(result)


def test_numpys_batches_and_contractions():
    a, b = integers((3, 9, 8), seed=1), integers((8, 7), seed=2)
    with gl.accelerate(always=True) as on:
        results = a @ b, np.tensordot(a, b, 1), np.einsum("bik,kj", a, b, optimize=True)
    assert counts(on) == (3, 0)
    for result in results:
        assert_equal(result, np.einsum("bik,kj", a, b, dtype="f8"))


@pytest.mark.parametrize("always", [False, True])
def test_a_large_product_goes_to_a_gpu_or_says_why_not(always, pools):
    a, b = integers((1024, 2048), seed=1), integers((2048, 1024), seed=2)
    expected = a.astype("f8") @ b.astype("f8")
    with gl.accelerate(always=always) as on:
        result = a @ b
    assert_equal(result, expected)
    ((_, _, shape, calls, outcome),) = rows(on.report())
    assert (shape, calls) == ("1024x1024x2048", 1)
    if outcome == "taken: on the GPU":
        assert len(gl.devices()) > 1
    else:
        assert outcome == TAKEN if always else re.match("passed on: .*(GPU|CUDA)", outcome)


@pytest.mark.parametrize("dtype", LETTERS.values())
def test_scipy(dtype):
    gemm = pytest.importorskip("scipy.linalg").get_blas_funcs("gemm", dtype=dtype)
    a, b, c = normal((33, 70), dtype, 1), normal((70, 18), dtype, 2), normal((33, 18), dtype, 3)
    for trans_a, trans_b, layout in itertools.product(range(3), range(3), LAYOUTS.values()):
        left, right = (layout([x, x.T, x.T.conj()][t]) for x, t in [(a, trans_a), (b, trans_b)])
        with gl.accelerate(always=True) as on:
            result = gemm(0.5, left, right, -2, layout(c), trans_a, trans_b)
        assert counts(on) == (1, 0)
        assert_gemm_close(result, a, b, c, alpha=0.5, beta=-2)


@pytest.mark.parametrize("name", UPDATES)
def test_scipys_updates_agree_with_its_own_blas(name):
    update = getattr(pytest.importorskip("scipy.linalg.blas"), name)
    a, c = integers((33, 33), LETTERS[name[0]], 1), integers((33, 33), LETTERS[name[0]], 2)
    for trans, lower in itertools.product([0, 2 if "herk" in name else 1], [0, 1]):
        with gl.accelerate(always=True) as on:
            result = update(0.5, a, -2, c, trans, lower)
        assert counts(on) == (1, 0)
        assert_equal(result, update(0.5, a, -2, c, trans, lower))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("order", "CF")
def test_scikit_learn_from_its_own_threads(dtype, order):
    cluster = pytest.importorskip("sklearn.cluster")
    centres, labels = 10 * normal((4, 12), dtype, 1), np.arange(2000) % 4
    points = np.array(centres[labels] + normal((2000, 12), dtype, 2), order=order)
    with gl.accelerate(always=True) as on:
        model = cluster.KMeans(4, init=centres, n_init=1).fit(points)
    assert on.taken >= 8 and on.passed == 0
    assert_equal(model.labels_, labels)
    means = points.reshape(-1, 4, 12).mean(0, dtype="f8")
    assert (abs(model.cluster_centers_ - means) < 1000 * np.finfo(dtype).eps).all()


def test_libraries_keep_their_idea_of_their_blas(run_python):
    printed = run_python("""
        import threadpoolctl

        def idea():
            return threadpoolctl.threadpool_info(), np.show_config("dicts")

        before = idea()
        on = gl.accelerate(always=True)
        np.ones((5, 6)) @ np.ones((6, 7))
        print(on.taken, idea() == before, len(before[0]) > 1)
    """)
    assert printed == "1 True True\n"


def test_threadpoolctl_still_limits_threads():
    with gl.accelerate(always=True) as on, threadpoolctl.threadpool_limits(1, "blas"):
        multiply()
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    assert {pool["num_threads"] for pool in pools} == {1}
    assert counts(on) == (1, 0)


def test_libraries_loaded_before_meanwhile_and_between(run_python):
    plugins = [library("caller.c", mock(number), LAZY) for number in (1, 2, 3, 4)]
    printed = run_python(f"""
        import ctypes, os

        def load(path):
            dlopen = ctypes.CDLL(None).dlopen  # since CDLL binds everything at once
            dlopen.restype = ctypes.c_void_p
            return ctypes.CDLL(path, handle=dlopen(path.encode(), os.RTLD_LAZY)).ask

        paths = {plugins}
        bound, unbound = load(paths[0]), load(paths[1])
        print(bound())
        with gl.accelerate(always=True):
            meanwhile = load(paths[2])
            print(bound())
        between = load(paths[3])
        asks = bound, unbound, meanwhile, between
        print(*(ask() for ask in asks))
        with gl.accelerate(always=True) as on:
            print(*(ask() for ask in asks))
            from scipy.linalg.blas import dgemm
            before = on.taken
            print(before, dgemm(2, np.ones((3, 3)), np.ones((3, 3))).min(), on.taken - before)
    """)
    assert printed.split("\n") == ["1", f"{GEMMLET}", "1 2 3 4", "0 0 0 0", "8 6.0 1", ""]


# Starting and stopping.


def test_counts_run_from_the_start_to_the_stop():
    multiply()
    on = gl.accelerate(always=True)
    try:
        assert counts(on) == (0, 0)
        multiply()
        assert repr(on) == "<gemmlet is on: 1 calls taken, 0 passed on>"
    finally:
        on.stop()
    on.stop()
    with gl.accelerate() as later:
        multiply()
    assert (counts(on), counts(later)) == ((1, 0), (0, 1))
    assert repr(on) == "<gemmlet is off: 1 calls taken, 0 passed on>"
    with gl.accelerate():
        state = "still on, by run or another accelerate()"
        assert repr(on) == f"<gemmlet is {state}: 1 calls taken, 0 passed on>"
    with pytest.raises(RuntimeError, match="has been stopped"), on:
        pass


def test_calls_to_accelerate_nest_and_stop_in_any_order():
    with gl.accelerate() as first:
        multiply()
        with gl.accelerate(always=True) as second:
            multiply()
        multiply()
        with gl.accelerate(always=True) as third:
            first.stop()
            multiply()
    assert [counts(on) for on in (first, second, third)] == [(1, 2), (1, 0), (1, 0)]


def test_an_exception_stops_it():
    ask = ctypes.CDLL(library("caller.c", mock()), os.RTLD_DEEPBIND).ask
    with pytest.raises(KeyError), gl.accelerate(always=True):
        raise KeyError(ask())
    assert ask() == 1


def test_many_starts_with_more_shapes_than_are_kept():
    for m, n in itertools.product(range(2, 52), repeat=2):
        with gl.accelerate(always=m % 2) as on:
            multiply(m, n)
        assert [row[2:4] for row in rows(on.report())] == [(f"{m}x{n}x6", 1)]
        assert on.taken == m % 2


def test_threads_are_all_counted():
    def work(seed):
        a, b = integers((40 + seed, 50), seed=seed), integers((50, 60), seed=seed + 8)
        expected = np.einsum("ik,kj", a, b, dtype="f8")
        for _ in range(200):
            assert_equal(a @ b, expected)

    with gl.accelerate(always=True) as on, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert counts(on) == (1600, 0)


def test_threads_start_and_stop():
    def work(seed):
        for _ in range(100):
            with gl.accelerate(always=True) as on:
                multiply(5 + seed)
            assert on.taken >= 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with gl.accelerate() as on:
        multiply()
    assert counts(on) == (0, 1)


def test_a_forked_child_runs_as_before_until_it_starts_anew(run_python):
    printed = run_python(f"""
        import ctypes, os, sys, warnings
        warnings.simplefilter("ignore")
        ask = ctypes.CDLL({library("caller.c", mock())!r}).ask
        a, b = np.ones((300, 300)), np.ones((300, 300))
        with gl.accelerate(always=True) as on:
            print(ask(), (a @ b).min(), flush=True)
            if child := os.fork():
                print(os.wait()[1], ask(), on.taken)
            else:
                print(ask(), on)
        if not child:
            with gl.accelerate(always=True) as on:
                print(ask(), (a @ b).min(), on.taken)
    """)
    assert printed.splitlines() == [
        "0 300.0",
        "1 <gemmlet is off: 3 calls taken, 0 passed on>",
        "0 300.0 3",
        "0 0 5",
    ]


def test_spawned_workers_start_their_own(run_python):
    printed = run_python("""
        import functools, multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        code = "(on := gl.accelerate(always=True)) and ((a @ b).min(), on.taken)"
        setup = "import numpy as np, gemmlet as gl; a, b = np.ones((2, 9, 9)); print(*%s)" % code
        with gl.accelerate(always=True) as on:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(exec, setup, {}).result()
        print(on.taken)
    """)
    assert printed == "9.0 1\n0\n"


@pytest.mark.parametrize("always", ["yes", None, 1.0])
def test_always_takes_a_truth_value(always):
    with pytest.raises(TypeError, match="always takes True or False"):
        gl.accelerate(always=always)


# The report.


def test_the_report_puts_the_most_work_first():
    with gl.accelerate() as on:
        multiply(30, 20, 10)
        with gl.accelerate(always=True):
            for _ in range(100):
                multiply()
    report = on.report()
    assert [row[1:] for row in rows(report)] == [
        ("float64", "5x7x6", 100, TAKEN),
        ("float64", "30x20x10", 1, "passed on: it is too small for a GPU"),
    ]
    assert report.endswith("\ngemmlet took 100 of 101 calls")
    assert repr(report) == str(report)


@pytest.mark.parametrize("side", [10, 70])
def test_a_long_report_sums_up_the_rest(side):
    with gl.accelerate() as on:
        for m, n in itertools.product(range(side + 1, 1, -1), repeat=2):
            multiply(m, n)
    *listed, rest = rows(on.report())
    assert (len(listed), listed[0][2]) == (40, f"{side + 1}x{side + 1}x6")
    assert rest[2:4] == ("others", side**2 - 40)
    assert totals(on.report()) == [(0, side**2)]


def test_many_small_shapes_do_not_hide_a_larger_one():
    with gl.accelerate() as on:
        for m, n in itertools.product(range(2, 72), repeat=2):
            multiply(m, n)
        multiply(80, 80, 10)
    assert rows(on.report())[0][2:4] == ("80x80x10", 1)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists() or gl.devices()[1:], reason="needs no GPU")
@pytest.mark.parametrize("side", [500, 1500])
def test_the_report_says_when_there_is_no_gpu(side, run_python):
    code = f"""
        a, b = np.ones((2, {side}, {side}))
        with gl.accelerate() as on:
            a @ b
        print(on.report())
    """
    ((*_, outcome),) = rows(run_python(code, OMP_NUM_THREADS="1"))
    assert outcome == "passed on: no GPU is available"


def test_the_report_names_a_bypassed_library_beside_calls_that_were_taken(run_python):
    printed = run_python(f"""
        import ctypes
        ctypes.CDLL({mock()!r}).sgemm_
        with gl.accelerate(always=True) as on:
            np.ones((5, 6)) @ np.ones((6, 7))
        print(on.report())
    """)
    assert "\nNot seen: any calls to built through addresses that dlsym" in printed
    assert totals(printed) == [(1, 1)]


def test_before_any_other_import_there_is_no_warning(run_python):
    code = "print(__import__('gemmlet').accelerate().report())"
    printed = run_python(
        f"import os, sys; os.execv(sys.executable, [sys.executable, '-c', {code!r}])"
    )
    assert re.match(
        r"gemmlet saw no call to GEMM, SYRK, HERK or a solver in lib\S*(blas|mkl)", printed
    )
    assert ".so" not in printed and "Other routines are not counted" in printed
    assert "is out of reach.\nNot seen: any calls to lib" in printed
    assert printed.endswith("before the first accelerate().\ngemmlet took 0 of 0 calls\n")


def test_when_nothing_can_be_intercepted():
    """That takes a NumPy without a BLAS, so here the package is cut down to need no NumPy."""
    code = f"""
        import ctypes, sys, types, warnings

        package = sys.modules["gemmlet"] = types.ModuleType("gemmlet")
        package.__path__ = {list(gl.__path__)}
        package._native = types.SimpleNamespace(__file__={gl._native.__file__!r})
        from gemmlet._accelerate import accelerate

        try:
            accelerate(always=True)
        except RuntimeWarning as error:
            print(error)
        warnings.simplefilter("ignore")
        with accelerate(always=True) as on:
            ask = ctypes.CDLL({library("caller.c", mock())!r}).ask
            print(ask(), on.taken)
        print(ask())
    """
    command = [sys.executable, "-Werror", "-c", textwrap.dedent(code)]
    printed = subprocess.check_output(command, text=True, timeout=120)
    assert printed.startswith("Nothing can be intercepted so far: no loaded library exports")
    assert printed.endswith("loaded later will still be intercepted.\n0 2\n1\n")
