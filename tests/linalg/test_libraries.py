"""Large eigh, svd and qr: finding cuSOLVER, doing without it, and NumPy's failures."""

import ctypes
import platform
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmlet as gl
from gemmlet import _nvidia
from support.dropin import build, library

CSRC = Path(__file__).parents[2] / "csrc"
PACKAGE = Path(gl._native.__file__).parent
ON_CPU = {name: partial(getattr(gl.linalg, name), device="cpu") for name in ("eigh", "svd", "qr")}
HIDE_CUSOLVER = """
        from gemmlet import _nvidia
        find = _nvidia.find
        _nvidia.find = lambda name: (None, "hidden") if name == "cusolver" else find(name)
"""

with_cuda = pytest.mark.skipif(not gl._native.cuda_build(), reason="needs a build with CUDA")
every_function = pytest.mark.parametrize("name", ON_CPU)


@pytest.fixture
def stack():
    return np.random.default_rng(0).standard_normal((5, 40, 40))


@pytest.fixture
def cusolver():
    path, why = _nvidia.find("cusolver")
    return path or pytest.skip(why)


@every_function
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_matrix_that_is_not_finite_spoils_no_other(stack, name, value):
    expected = ON_CPU[name](stack)
    stack[3, 7, 2] = value
    before = stack.copy()
    for found, wanted in zip(ON_CPU[name](stack, check=False), expected, strict=True):
        assert_array_equal(np.delete(found, 3, 0), np.delete(wanted, 3, 0))
        assert_array_equal(np.isnan(found[3]), wanted[3] != 0)
    assert_array_equal(stack, before)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_the_first_failure_is_named_in_a_long_stack(name):
    a = np.zeros((2, 150, 33, 33), np.float32)
    a[1, [141, 149], 0, 0] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"\(1, 141\)"):
        ON_CPU[name](a)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_a_matrix_that_does_not_converge_spoils_no_other(stack, name, monkeypatch):
    expected, real = ON_CPU[name](stack), getattr(np.linalg, name)

    def choosy(a, *arguments):
        if (a == stack[2, 0, 0]).any():
            raise np.linalg.LinAlgError
        return real(a, *arguments)

    monkeypatch.setattr(np.linalg, name, choosy)
    for found, wanted in zip(ON_CPU[name](stack, check=False), expected, strict=True):
        wanted[2] = np.nan
        assert_array_equal(found, wanted)
    with pytest.raises(np.linalg.LinAlgError, match=r"did not converge.*\(2,\)"):
        ON_CPU[name](stack)


@every_function
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_other_exceptions_propagate(stack, name, error, monkeypatch):
    def fail(*_):
        raise error("from NumPy")

    monkeypatch.setattr(np.linalg, name, fail)
    with pytest.raises(error, match="from NumPy"):
        ON_CPU[name](stack, check=False)


@every_function
def test_overflow_is_silent_whatever_numpy_is_told(name):
    with np.errstate(all="raise"):
        results = ON_CPU[name](np.full((40, 40), 3e38, np.float32))
    assert any(np.isinf(x).any() for x in results)


@pytest.mark.parametrize("uplo", "LU")
def test_the_other_triangle_may_hold_anything(stack, uplo):
    named = np.tri(40, dtype=bool) if uplo == "L" else np.tri(40, dtype=bool).T
    values, _ = ON_CPU["eigh"](np.where(named, stack, np.nan), uplo)
    assert_allclose(values, np.linalg.eigvalsh(stack, uplo), atol=1e-12)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the traps' numbers are x86's")
def test_no_trap_fires_in_numpy(run_python):
    run_python("""
        import ctypes, numpy as np, gemmlet as gl
        a, libm = np.full((40, 40), 1e308), ctypes.CDLL("libm.so.6")
        libm.feenableexcept(13)
        gl.linalg.qr(a, device="cpu")
        assert libm.fedisableexcept(13) == 13
    """)


def test_the_least_work_goes_to_numpy_too():
    assert gl.explain(gl.linalg.qr, np.ones((33, 1))).kernel == "numpy"
    assert_allclose(gl.linalg.svd(np.ones((36, 1)), compute_uv=False), [6])


def test_from_c_it_takes_a_gpu_or_says_why_not(tmp_path):
    source = tmp_path / "main.c"
    source.write_text("""
        #include <gemmlet.h>
        #include <stdio.h>
        int main(void) {
            double a[36] = {3, [35] = 4}, s = 0;
            gl_array x = {a, GL_F64, 2, {36, 1}}, y = {&s, GL_F64, 1, {1}};
            gl_svd(&x, 0, &y, 0, 0, &(gl_options){.place = GL_ON_CPU});
            puts(gl_error_message());
            if (gl_svd(&x, 0, &y, 0, 0, 0)) return puts(gl_error_message()) < 0;
            return printf("%.6g\\n", s) < 0;
        }
    """)
    lib = PACKAGE / "lib"
    program = build(
        str(source), f"-I{PACKAGE}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lgemmlet"
    )
    on_cpu, anywhere = subprocess.check_output([program], text=True).splitlines()
    assert "need NumPy" in on_cpu
    if gl.devices()[1:]:
        assert anywhere == "5" or "gemmlet[cusolver]" in anywhere
    else:
        assert anywhere == on_cpu


def test_the_declarations_agree_with_nvidias(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    source = tmp_path / "check.c"
    source.write_text("""
        #if __has_include(<cusolverDn.h>)
        #include <cusolverDn.h>
        #include "cuda/vendor/cusolver_abi.h"
        _Static_assert(+GL_CUSOLVER_ALLOC_FAILED == +CUSOLVER_STATUS_ALLOC_FAILED, "");
        _Static_assert(+GL_CUSOLVER_EXECUTION_FAILED == +CUSOLVER_STATUS_EXECUTION_FAILED, "");
        _Static_assert(+GL_CUSOLVER_LOWER == +CUBLAS_FILL_MODE_LOWER, "");
        _Static_assert(CUSOLVER_EIG_MODE_NOVECTOR == 0 && CUSOLVER_EIG_MODE_VECTOR == 1, "");
        #else
        #error header is absent
        #endif
    """)
    command = ["nvcc", f"-I{CSRC}", "-c", source, "-o", tmp_path / "check.o"]
    child = subprocess.run(command, capture_output=True, text=True)
    if "header is absent" in child.stderr:
        pytest.skip("needs cuSOLVER's header")
    assert child.returncode == 0, child.stderr


def test_a_library_that_is_not_found_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    for name, extra in ("cusolver", "cusolver"), ("cublasLt", "cublas"):
        path, why = _nvidia.find(name)
        assert path is None and f"pip install 'gemmlet[{extra}]'" in why


@with_cuda
def test_show_config_names_the_copy_that_python_finds(cusolver, capsys):
    major = ctypes.c_int()
    ctypes.CDLL(cusolver).cusolverGetProperty(0, ctypes.byref(major))
    gl.show_config()
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.startswith(f"cuSOLVER {major.value}.")
    assert Path(row.partition(" at ")[2]).samefile(cusolver)


@with_cuda
def test_an_incomplete_library_is_passed_over(run_python):
    path = library("cublas.c", "-DLT")
    code = f"""
        from gemmlet import _nvidia
        _nvidia.find = lambda name: ({path!r}, "")
        print(*gl._native.nvidia_libraries()["cuSOLVER"])
    """
    version, where = run_python(code).split(maxsplit=1)
    assert "libcusolver" in where if int(version) else "lacks cusolverGetProperty" in where


def test_no_other_call_loads_cusolver(device, run_python):
    code = f"""
        x = np.eye(40)
        gl.matmul(x, x, device={device!r}), gl.linalg.eigh(x, device="cpu")
        gl.linalg.solve(x, x, device={device!r}), gl.linalg.svd(x[:8, :8], device={device!r})
        with open("/proc/self/maps") as maps:
            print("libcusolver" in maps.read())
    """
    assert run_python(code) == "False\n"


@pytest.mark.gpu
def test_without_cusolver_the_error_says_what_to_install(run_python):
    code = f"""{HIDE_CUSOLVER}
        try:
            gl.linalg.eigh(np.eye(40), device="cuda")
        except gl.DeviceError as error:
            print(error)
        print(gl.linalg.eigh(np.eye(1500)).eigenvalues.sum())
    """
    error, total = run_python(code).splitlines()
    assert "pip install 'gemmlet[cusolver]'" in error and total == "1500.0"


@pytest.mark.gpu
@every_function
def test_a_capture_is_refused_and_left_intact(cusolver, name):
    torch = pytest.importorskip("torch")
    a, graph = torch.eye(40, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="cannot be captured"):
            getattr(gl.linalg, name)(a, check=False)
        a += 1
    graph.replay()
    assert a[0, 0].item() == 2
