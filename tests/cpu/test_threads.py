"""The CPU back end under threads and fork."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import gemmlet as gl
from support.operands import assert_equal, bits, exact, integers, normal


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = gl.get_num_threads()
    yield
    gl.set_num_threads(before)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((301, 520), (520, 407)),
        ((5, 200_000), (200_000, 7)),
        ((60, 30_000), (30_000, 50)),
        ((3, 1500), (1500, 1500)),
        ((1500, 1500), (1500,)),
        ((200_003, 3), (3,)),
        ((50_003, 7), (7,)),
        ((100_000, 3, 3), (100_000, 3, 3)),
    ],
    ids=str,
)
def test_bits_do_not_depend_on_the_thread_count(left, right):
    a, b, results = normal(left, seed=1), normal(right, seed=2), []
    for count in (1, 2, 3, 7):
        gl.set_num_threads(count)
        assert gl.get_num_threads() == count
        results.append(gl.matmul(a, b, device="cpu"))
        assert np.array_equal(bits(results[-1]), bits(results[0]))
    gl.testing.assert_gemm_close(results[0], a, b)


def test_concurrent_calls_share_nothing():
    gl.set_num_threads(3)

    def work(seed):
        n = 250 + 7 * seed
        a = integers((n, n), seed=seed)
        a += a.T
        expected = exact(a) @ exact(a)
        for _ in range(5):
            assert_equal(gl.gemm(a, gl.to_half(a, device="cpu"), device="cpu"), expected)
            assert_equal(gl.symv(a, a[:, :3], device="cpu"), expected[:, :3])
            with pytest.raises(ValueError, match=rf"\({n}, {n}\)"):
                gl.gemm(a, a[1:])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_other_python_threads_run_during_a_long_call():
    gl.set_num_threads(1)
    a, out = np.ones((1500, 1500)), np.zeros((1500, 1500))
    worker = threading.Thread(target=gl.gemm, args=(a, a), kwargs={"out": out, "device": "cpu"})
    worker.start()
    seen_unfinished = False
    while worker.is_alive():
        first, last = out[[0, -1], [0, -1]]
        seen_unfinished |= first != 0 and last != 1500
        time.sleep(0.0005)
    assert seen_unfinished and out[-1, -1] == 1500


def test_default_thread_count(run_python):
    cores = len(os.sched_getaffinity(0))
    ask = "print(gl.get_num_threads())"
    assert run_python(ask, OMP_NUM_THREADS="1") == "1\n"
    assert 1 <= int(run_python(ask, OMP_NUM_THREADS="nonsense")) <= cores
    pinned = """
        import os, sys
        os.environ.pop("OMP_NUM_THREADS", None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        ask = "import gemmlet; print(gemmlet.get_num_threads())"
        os.execv(sys.executable, [sys.executable, "-c", ask])
    """
    assert run_python(pinned) == "1\n"


@pytest.mark.parametrize("imports", ["gemmlet, threadpoolctl", "threadpoolctl, gemmlet"])
@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpoolctl_limits_the_threads(imports, user_api):
    code = f"""if True:
        import {imports}, os, numpy
        x = numpy.ones((600, 600))
        gemmlet.set_num_threads(3)

        def threads_started():
            before = len(os.listdir("/proc/self/task"))
            gemmlet.gemm(x, x, device="cpu")
            return len(os.listdir("/proc/self/task")) - before

        with threadpoolctl.threadpool_limits(1, {user_api!r}):
            print(gemmlet.get_num_threads(), threads_started())
        print(gemmlet.get_num_threads(), threads_started())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 0\n3 2\n"


def test_threadpoolctl_lists_gemmlet_as_a_blas():
    gl.set_num_threads(3)
    ours = threadpoolctl.ThreadpoolController().select(internal_api="gemmlet")
    [info] = ours.info()
    assert info["prefix"] == "libgemmlet.so"  # other packages have a module named _native too
    assert (info["user_api"], info["num_threads"], info["version"]) == ("blas", 3, gl.__version__)
    for limit in ({"limits": 1, "user_api": "openmp"}, {"limits": 0}, {"limits": -1}):
        with ours.limit(**limit):
            assert gl.get_num_threads() == 3


def test_small_calls_start_no_threads(run_python):
    code = """
        import os
        gl.set_num_threads(4)
        x, before = np.ones((16, 16)), len(os.listdir("/proc/self/task"))
        gl.gemm(x, x), gl.symv(x, x[0]), gl.to_half(x)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(code) == "0\n"


def test_products_before_and_after_fork(run_python):
    """Forks land in the middle of another thread's products too."""
    code = """
        import os, signal, threading

        gl.set_num_threads(3)
        x, done = np.ones((400, 400), np.float32), threading.Event()

        def right():
            return (gl.gemm(x, x, device="cpu") == 400).all()

        def keep_busy():
            while not done.is_set():
                assert right()

        assert right()
        busy = threading.Thread(target=keep_busy)
        for i in range(8):
            if i == 2:
                busy.start()
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(0 if right() and right() else 1)
            print(os.waitpid(child, 0)[1], right())
        done.set()
    """
    assert run_python(code, PYTHONWARNINGS="ignore::DeprecationWarning") == "0 True\n" * 8
