"""Options, markers and fixtures for the whole suite."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import gemmlet as gl
from support import operands
from support.targets import BACKENDS

# JAX would otherwise take most of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Compute capability, multiprocessors, bytes of L2 and of a block's shared memory, and whether there
# are memory pools. -1 keeps the real card's.
STAND_INS = {
    "t4": (75, 40, 4 << 20, 64 << 10, 1),
    "a100": (80, 108, 40 << 20, 163 << 10, 1),
    "rtx4090": (89, 128, 72 << 20, 99 << 10, 1),
    "no-pools": (-1, -1, -1, -1, 0),
}


def pytest_addoption(parser):
    parser.addoption("--stand-in", choices=STAND_INS, help="pass the GPU off as another")
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, rather than skip, tests that need a GPU"
    )
    parser.addoption(
        "--no-guard-bands",
        action="store_true",
        help="end each GPU allocation with its operand, so that memcheck sees reads beyond it",
    )


def pytest_configure(config):
    if card := config.getoption("--stand-in"):
        os.environ["GEMMLET_STAND_IN"] = " ".join(map(str, STAND_INS[card]))
    if config.getoption("--no-guard-bands"):
        operands.GUARD_BYTES = 0
    if getattr(config.option, "numprocesses", None):
        # Each worker's NumPy would otherwise keep a thread spinning on every core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda:0" not in gl.devices():
        if item.config.getoption("--require-gpu"):
            pytest.fail("no usable GPU; gemmlet.show_config() says why", pytrace=False)
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def torch(device):
    module = pytest.importorskip("torch")
    if device == "cuda" and not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return module


@pytest.fixture
def pools(request):
    """Without them, a call that frees scratch waits for the GPU, and the drop-in has none."""
    if request.config.getoption("--stand-in") == "no-pools":
        pytest.skip("needs memory pools")


@pytest.fixture
def hopper(pools):
    """A GPU on which the drop-in takes large float32 products."""
    if gl.device_info("cuda").capability != (9, 0):
        pytest.skip("needs Hopper's fp16x2 kernel")


@pytest.fixture
def gpu_for_host(pools):
    """A running GPU, and a CPU so slow that the GPU is predicted faster for modest host arrays."""
    if not gl._native.nvidia_libraries()["cuSOLVER"][0]:
        pytest.skip("needs cuSOLVER")
    gl.asarray(np.ones(1), device="cuda")
    threads = gl.get_num_threads()
    gl.set_num_threads(1)
    gl._native.force_cpu_isa("portable")
    yield
    gl._native.force_cpu_isa(gl._native.cpu_isas()[0])
    gl.set_num_threads(threads)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Like `device`, but gives "cpu" once for each instruction set, with that set in force."""
    name, _, isa = request.param.partition("_")
    best = gl._native.cpu_isas()[0]
    gl._native.force_cpu_isa(isa or best)
    yield name
    gl._native.force_cpu_isa(best)


@pytest.fixture
def memory_limit():
    """`gl.set_memory_limit`, undone after the test."""
    yield gl.set_memory_limit
    gl.set_memory_limit(None)


@pytest.fixture
def run_python(request):
    """Runs code in a fresh interpreter, which must exit cleanly, and returns what it printed.

    The code finds `np` and `gl` imported, and can import `support`, its test's module and the
    benchmarks. Keywords are added to its environment.
    """

    def run(code, timeout=120, **environment):
        path = [os.path.dirname(__file__), str(request.path.parent)]
        path += map(str, request.config.getini("pythonpath"))
        path += filter(None, [os.environ.get("PYTHONPATH")])
        child = subprocess.run(
            [sys.executable, "-c", "import numpy as np, gemmlet as gl\n" + textwrap.dedent(code)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path), **environment},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert (child.returncode, child.stderr) == (0, ""), child.stdout + child.stderr
        return child.stdout

    return run
