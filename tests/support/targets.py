"""The back ends and kernels that tests are forced through, and how generated tests run."""

import pytest
from hypothesis import HealthCheck, Phase, settings

import gemmlet as gl

_ISAS = gl._native.cpu_isas()
EVERY_ISA = [f"cpu_{isa}" for isa in _ISAS]
# These differ only in large bfloat16 products, so the first that is present stands for all.
_SPARE = [isa for isa in ("amx", "avx512_bf16", "avx512") if isa in _ISAS][1:]
CPU_BACKENDS = [f"cpu_{isa}" for isa in _ISAS if isa not in _SPARE]
BACKENDS = [*CPU_BACKENDS, pytest.param("cuda", marks=pytest.mark.gpu)]

KERNELS = {device: ["auto", *names] for device, names in gl._native.kernel_names().items()}

# (backend, kernel). The CPU's reference kernel is the same code under every instruction set.
TARGETS = [
    (backend, kernel)
    for backend in [*CPU_BACKENDS, "cuda"]
    for kernel in KERNELS[backend.partition("_")[0]]
    if kernel != "reference" or backend not in CPU_BACKENDS[1:]
]


def param(backend, *values, marks=()):
    """Test parameters that start with a back end, and are marked if that is the GPU."""
    return pytest.param(backend, *values, marks=[*marks, *[pytest.mark.gpu] * (backend == "cuda")])


every_kernel = pytest.mark.parametrize(
    ("backend", "kernel"), [param(*target) for target in TARGETS], indirect=["backend"]
)


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # they are small already, and shrinking on a broken GPU is slow
        suppress_health_check=list(HealthCheck),
    )


def takes_everything(device, kernel):
    return kernel in ("auto", "reference", "tiled") or (device == "cpu" and kernel != "tiny")


def skip_if_absent(kernel):
    """Skips a test of a kernel that a working GPU may lack."""
    if kernel in ("fp16x2", "tma16", "fused") and gl.device_info("cuda").capability != (9, 0):
        pytest.skip(f"the {kernel} kernel needs Hopper")
    if kernel == "onchip" and not (8, 0) <= gl.device_info("cuda").capability <= (9, 0):
        pytest.skip("the onchip kernel needs compute capability 8.0 to 9.0")
    if kernel == "few_rows" and gl.device_info("cuda").capability not in [(8, 0), (9, 0), (10, 0)]:
        pytest.skip("the few_rows kernel needs the shared memory of a data-centre GPU")
    if kernel == "cublas":
        from cuda import pathfinder

        try:
            pathfinder.load_nvidia_dynamic_lib("cublasLt")
        except pathfinder.DynamicLibNotFoundError:
            pytest.skip("needs cuBLAS")


def accepted(operation, *operands, kernel, **keywords):
    """Makes the call, and says whether the forced kernel took the problem."""
    try:
        operation(*operands, kernel=kernel, **keywords)
    except ValueError as error:
        if str(error).startswith(f"kernel '{kernel}' cannot"):
            return False
        raise
    return True
