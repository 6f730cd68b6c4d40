"""Routines that are found with dlsym, and what the drop-in offers of them, without a GPU."""

import functools
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

import gemmlet as gl
from gemmlet import _nvidia
from gemmlet._accelerate import LIBRARY
from support.dropin import (
    GEMMLET,
    HERE,
    NOW,
    answers,
    check,
    habits,
    launch,
    library,
    mock,
    program,
    rows,
    run,
    totals,
)


def finder(expression, *arguments):
    return library("caller.c", f"-DLOOK_UP(name)={expression}", *arguments, "-ldl")


def by_handle():
    return finder(f'dlsym(dlopen("{mock(2)}", RTLD_LAZY), name)')


def by_default_in_its_own_scope():
    return finder("dlsym(RTLD_DEFAULT, name)", mock(2))


def by_next_after_itself():
    return finder("dlsym(RTLD_NEXT, name)", "mock.c", "-DNUMBER=3", mock(2))


def by_origin_in_its_runpath():
    beside = Path(mock(2)).parent.name
    runpath = f"-Wl,--enable-new-dtags,-rpath,$ORIGIN/../{beside}"
    return finder('dlsym(dlopen("built", RTLD_LAZY), name)', runpath)


def by_version():
    script = Path(mock(2)).with_name("versions.map")
    script.write_text("BLAS_2 { global: *; };")
    blas = mock(2, f"-Wl,--version-script={script}")
    return finder(f'dlvsym(dlopen("{blas}", RTLD_LAZY), name, "BLAS_2")')


FINDERS = [
    by_handle,
    by_default_in_its_own_scope,
    by_next_after_itself,
    by_origin_in_its_runpath,
    by_version,
]


@pytest.mark.parametrize("make", FINDERS)
def test_under_run(make):
    command = program(), make(), "now", "ask", "ask"
    assert answers(launch(*command)) == [2, 2]
    check(*command, mocks=[2, 2])


@pytest.mark.parametrize("make", FINDERS)
@pytest.mark.parametrize("is_loaded_first", [False, True])
def test_under_accelerate(make, is_loaded_first, run_python):
    printed = run_python(f"""
        import ctypes

        if {is_loaded_first}:
            ctypes.CDLL({make()!r})
        with gl.accelerate(always=True) as on:
            ask = ctypes.CDLL({make()!r}).ask
            print(ask(), on.taken)
        print(ask())
    """)
    assert printed == f"{GEMMLET} 2\n2\n"


def test_ctypes_on_numpys_own_blas(run_python):
    printed = run_python("""
        import ctypes, threadpoolctl

        pools = threadpoolctl.threadpool_info()
        blas = ctypes.CDLL(next(x["filepath"] for x in pools if x["internal_api"] != "gemmlet"))
        a, b, c = np.ones((3, 9, 9))
        with gl.accelerate(always=True) as on:
            names = "scipy_cblas_dgemm64_", "cblas_dgemm64_", "cblas_dgemm"
            gemm = next(blas[name] for name in names if hasattr(blas, name))
            n, one = ctypes.c_int64(9), ctypes.c_double(1)
            gemm(101, 111, 111, n, n, n, one, a.ctypes, n, b.ctypes, n, one, c.ctypes, n)
        print(c.min(), c.max(), on.taken)
    """)
    assert printed == "10.0 10.0 1\n"


# With offers.c in place of libgemmlet.


@functools.cache
def dropin_beside_a_mock():
    csrc = HERE.parents[2] / "csrc"
    offers = library("offers.c", f"-I{csrc}", f"-I{csrc}/include", "-ldl", name="libgemmlet.so.1")
    return shutil.copy(LIBRARY, Path(offers).parent)


def mocked(*command, options=("--report",), **environment):
    child = run(
        *options,
        "env",
        f"LD_PRELOAD={dropin_beside_a_mock()}",
        *command,
        env=os.environ | environment,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return child


@pytest.mark.parametrize("where", ["thread", "coroutine"])
def test_an_offer_has_a_large_stack(where):
    child = mocked(habits("caller.c", mock()), where, options=["--report", "--always"])
    assert totals(child.stderr) == [(4, 4)]


def test_who_may_start_cuda(tmp_path):
    script = """
        import os, subprocess, sys
        import numpy as np

        a, b = np.ones((2, 512, 512))
        a @ b
        if sys.argv[1:] == ["command"]:
            print("pid", os.getpid(), flush=True)
            subprocess.run([sys.executable, __file__, "worker"])
            subprocess.run(["sh", "-c", '"$@"; true', "sh", sys.executable, __file__])
        if sys.argv[1:] == ["worker"]:
            import gemmlet
            with gemmlet.accelerate():
                a @ b
            a @ b
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    child = mocked(sys.executable, tmp_path / "script.py", "command", options=[])
    command, pid, worker, accelerated, worker_again, by_shell = child.stdout.splitlines()
    number = pid.split()[1]
    assert command == by_shell == f"host 1 {number}"
    assert worker == worker_again == f"host 0 {number}"
    assert accelerated == "host 1 0"


with_cuda = pytest.mark.skipif(not gl._native.cuda_build(), reason="needs a build with CUDA")


def cublas_outcomes(binding=NOW, **environment):
    """Of SGEMM and DGEMM. The program sets its environment after it has loaded cuBLAS."""
    soname = "libcublasLt.so.mock"
    lt = library("cublas.c", "-DLT", f"-Wl,-soname,{soname}", name=soname)
    cublas = library("cublas.c", lt, binding, f"-Wl,-rpath,{Path(lt).parent}", name="libcublas.so")
    code = f"""
        import ctypes, os

        dlopen = ctypes.CDLL(None).dlopen  # since CDLL binds everything at once
        dlopen.restype = ctypes.c_void_p
        cublas = ctypes.CDLL({cublas!r}, handle=dlopen({cublas.encode()}, os.RTLD_LAZY))
        os.environ.update({environment})
        x = (ctypes.c_double * 9)(1, 1)
        for gemm in cublas.cublasSgemm_v2, cublas.cublasDgemm_v2:
            print(gemm(x, 0, 0, 2, 3, 4, x, x, 2, x, 4, x, x, 2))
        print(ctypes.c_int.in_dll(cublas, "reached").value)
    """
    child = mocked(sys.executable, "-c", textwrap.dedent(code))
    found = {row[0]: row[4] for row in rows(child.stderr)}
    outcomes = found.pop("cublasSgemm_v2"), found.pop("cublasDgemm_v2")
    # Each reached cuBLASLt once, from libgemmlet or from cuBLAS, and that call was not seen.
    assert (answers(child), found) == ([*("passed" in x for x in outcomes), 2], {})
    return outcomes


TAKEN = "taken: by the mock"


@with_cuda
@pytest.mark.parametrize("binding", [NOW, "-Wl,-z,lazy"])
def test_calls_of_cublas_and_of_gemmlet_to_cublaslt_are_not_seen(binding):
    single, double = cublas_outcomes(binding, CUBLAS_EMULATE_DOUBLE_PRECISION="1")
    assert single == TAKEN and double.startswith("passed on")


@with_cuda
@pytest.mark.parametrize(
    ("name", "value", "passed"),
    [
        ("CUBLAS_EMULATE_SINGLE_PRECISION", "1", (True, False)),
        ("CUBLAS_EMULATE_DOUBLE_PRECISION", "1", (False, True)),
        ("CUBLAS_BATCH_INVARIANCE_FLAGS", "8", (True, True)),
        ("CUBLAS_BATCH_INVARIANCE_FLAGS", "0x4", (True, True)),
    ],
)
def test_cublas_keeps_the_calls_that_its_environment_governs(name, value, passed):
    expected = tuple(f"passed on: {name} is set" if x else TAKEN for x in passed)
    assert cublas_outcomes(**{name: value}) == expected
    assert cublas_outcomes(**{name: "0"}) == (TAKEN, TAKEN)


@with_cuda
def test_tf32_that_the_program_sets_late():
    assert cublas_outcomes(NVIDIA_TF32_OVERRIDE="1")[0] == "taken: as TF32"


@with_cuda
@pytest.mark.parametrize(
    ("layout_bytes", "operation_bytes", "attribute", "outcome"),
    [
        (64, 256, None, TAKEN),
        (64, 184, None, TAKEN),
        (512, 512, None, TAKEN),
        (64, 256, 7, "does not know"),
        (512, 512, 7, "does not know"),
        (512, 512, 9, "does not know"),
    ],
)
def test_descriptors_of_any_headers(layout_bytes, operation_bytes, attribute, outcome):
    """With the real cuBLASLt. Each descriptor ends where memory does, and starts out as rubbish."""
    path, why = _nvidia.find("cublasLt")
    if not path:
        pytest.skip(why)
    code = f"""
        import ctypes, mmap
        from ctypes import byref, c_int64, c_void_p

        lt, pages = ctypes.CDLL({path!r}), []

        def descriptor(kind, size, *arguments):
            pages.append(mmap.mmap(-1, 2 * mmap.PAGESIZE))
            pages[-1].write(b"\\x77" * mmap.PAGESIZE)
            end = ctypes.addressof(ctypes.c_char.from_buffer(pages[-1], mmap.PAGESIZE))
            assert not ctypes.CDLL(None).mprotect(c_void_p(end), mmap.PAGESIZE, 0)
            made = c_void_p(end - size)
            assert not lt[f"cublasLt{{kind}}Init_internal"](made, c_int64(size), *arguments)
            return made

        layout = descriptor("MatrixLayout", {layout_bytes}, 0, *map(c_int64, [8, 8, 8]))
        operation = descriptor("MatmulDesc", {operation_bytes}, 68, 0)
        value = byref(c_int64(64)), c_int64(8)
        if {attribute} and lt.cublasLtMatrixLayoutSetAttribute(layout, {attribute}, *value):
            raise SystemExit(print("too old"))
        x, handle = (ctypes.c_float * 64)(1), (ctypes.c_char * 65536)()
        arguments = x, x, layout, x, layout, x, x, layout, x, layout
        lt.cublasLtMatmul(handle, operation, *arguments, *[c_void_p()] * 4)
    """
    child = mocked(sys.executable, "-c", textwrap.dedent(code))
    if child.stdout:
        pytest.skip("this cuBLASLt lacks the attribute")
    ((*row, why),) = rows(child.stderr)
    assert row == ["cublasLtMatmul", "float32", "8x8x8", 1] and outcome in why


def solver_outcomes(*calls):
    """The lines that offers and statuses print, and the report's outcomes. A call is a routine and
    its arguments, where "one" points to alpha."""
    code = f"""
        from ctypes import CDLL, byref, c_float, c_int64

        solvers = CDLL({library("solvers.c", name="libcusolver.so")!r})
        for name, *words in map(str.split, {calls}):
            words = [byref(c_float(1)) if x == "one" else c_int64(int(x)) for x in words]
            print(solvers[name](*words), flush=True)
    """
    child = mocked(sys.executable, "-c", textwrap.dedent(code))
    return child.stdout.splitlines(), sorted(row[4] for row in rows(child.stderr))


SVD_CALL = "cusolverDnSgesvdjBatched 2 1 3 5 100 4 200 300 6 400 7 500 9 600 700 10"


@with_cuda
def test_solvers_are_offered_as_problems():
    """An operand is its address, and its strides along the batch, down and across."""
    printed, outcomes = solver_outcomes(
        "cublasStrsm_v2 2 1 0 0 1 5 3 one 100 4 200 6",
        "cublasDgetrsBatched 4 1 3 2 100 4 200 300 5 one 10",
        "cusolverDnXpotrf 6 0 1 3 1 100 4 1 0 0 0 0 200",
        SVD_CALL,
    )
    assert printed[::2] == [
        "task 7 of 1 3x3, 5, upper 1 unit 1 transposed 0 stream 2; "
        "a 100 0 4 1; b 200 0 6 1; o 200 0 6 1",
        "task 6 of 10 3x3, 2, upper 0 unit 0 transposed 1 stream 4; "
        "a[] 100 0 4 1; b[] 300 0 1 5; o[] 300 0 1 5; p 200 3 1 0",
        "task 0 of 1 3x3, 0, upper 0 unit 0 transposed 0 stream 6; "
        "a 100 0 4 1; o 100 0 4 1; i 200 0 1 0",
        "task 9 of 10 5x3, 5, upper 0 unit 0 transposed 0 stream 2; "
        "a 100 20 4 1; o 400 35 1 7; v 200 3 1 0; r 300 18 6 1; i 600 1 1 0",
    ]
    assert (printed[1::2], outcomes) == (["0"] * 4, [TAKEN] * 4)


@with_cuda
def test_solvers_that_are_passed_on():
    printed, outcomes = solver_outcomes(
        "cusolverDnSpotrf 2 0 3 100 2 0 0 200",  # whose own call of another routine is not seen
        "cusolverDnXpotrf 2 0 1 3 0 100 4 1 0 0 0 0 200",
        "cusolverDnSgetrf 2 3 -1 100 3 0 300 200",
        "cusolverDnSgetrf 2 3 3 100 3 0 0 200",
        "cusolverDnSgetrf 3 3 3 100 3 0 300 200",
        "cusolverDnXgesvdjSetSortEig 700 0",
        SVD_CALL,
    )
    assert printed == ["8", *["7"] * 6]
    assert [why.removeprefix("passed on: ") for why in outcomes] == [
        "an argument is illegal",
        "an argument is illegal",
        "gemmlet does not have these types",
        "it has a setting that gemmlet does not know",
        "it has no pivots",
        "the program has asked for unsorted values",
    ]
