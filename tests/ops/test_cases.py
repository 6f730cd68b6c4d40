"""Forces the case list through every kernel."""

import functools
import mmap
from itertools import product

import numpy as np
import pytest

import gemmlet as gl
from support.cases import CASES, COMPLEX_LISTS, SHAPES, SYMMETRIC_LISTS
from support.operands import Operand, assert_equal, element_strides, exact, integers, put
from support.problems import Problem, is_exact, keeps_symmetry, share_taken
from support.targets import (
    CPU_BACKENDS,
    KERNELS,
    TARGETS,
    accepted,
    every_kernel,
    param,
    skip_if_absent,
    takes_everything,
)

# The lists that each choosy kernel is made for, and the share of their cases that it must take.
HOMES = {
    "cublas": dict.fromkeys([*SHAPES, "complex_general", "symmetric"], 0.4),
    "fp16x2": {"general": 0.7, "complex_general": 0.5, "symmetric": 0.3},
    "onchip": dict.fromkeys(SHAPES, 0.75) | {"complex_general": 0.5, "symmetric": 0.5},
    "tma16": {"aligned": 0.7, "symmetric_aligned": 0.5},
    "tiny": {"tiny": 0.7, "complex_tiny": 0.5, "symmetric_small": 0.3},  # the CPU's
    "direct": dict.fromkeys(SHAPES, 0.9) | {"complex_tiny": 0.6, "symmetric_small": 0.6},
    "short_k": {"tiny": 0.85, "tall": 0.85, "complex_tiny": 0.5, "symmetric_small": 0.3}
    | {"odd": 0.9},
    "long_k": {"gram": 0.9, "thin": 0.9, "complex_gram": 0.5, "symmetric_small": 0.3},
    "few_rows": {"thin": 0.7, "complex_thin": 0.1},
}


@functools.lru_cache(maxsize=1)  # the tests of one list are adjacent
def problems_of(family, data, memory, step=1):
    cases = CASES[family]
    if data == "exact":
        return [Problem(case, memory, exact=True) for case in cases[::step] if is_exact(case)]
    # Exact data finds the faults of indexing, so a sample will do for those of rounding. But only
    # rounding can spoil a symmetry.
    sample = [x for i, x in enumerate(cases) if i % 3 == 0 or keeps_symmetry(x) or not is_exact(x)]
    return [Problem(case, memory, exact=False) for case in sample[::step] if not case.trap]


def list_runs():
    for family, data, (backend, kernel) in product(CASES, ("exact", "random"), TARGETS):
        if family != "large":
            yield param(backend, kernel, family, data)
        elif data == "exact" and (backend == "cuda" or kernel == "auto"):
            yield param(backend, kernel, family, data, marks=[pytest.mark.large])


@pytest.mark.parametrize(
    ("backend", "kernel", "family", "data"), list(list_runs()), indirect=["backend"]
)
def test_list(backend, kernel, family, data):
    skip_if_absent(kernel)
    problems = problems_of(family, data, backend)
    if backend == "cpu" and family in COMPLEX_LISTS | SYMMETRIC_LISTS:
        # Kernels that are slow on most shapes get a sample, of other variants in each list.
        step = {"reference": 5, "dot": 3, "skinny": 3}.get(kernel, 1)
        problems = problems[list(CASES).index(family) % step :: step]
    taken = share_taken(problems, backend, kernel)
    assert taken >= (1 if takes_everything(backend, kernel) else HOMES[kernel].get(family, 0))
    if not taken:
        pytest.skip("the kernel is made for other shapes")


def test_every_choosy_kernel_has_a_home():
    """So that none can pass, or skip, every run of the list by refusing it."""
    for device, kernels in KERNELS.items():
        for kernel in kernels:
            if not takes_everything(device, kernel):
                assert any(HOMES[kernel].get(family, 0) > 0 for family in CASES), kernel


@pytest.mark.gpu
@pytest.mark.parametrize("family", [*SHAPES, *COMPLEX_LISTS, *SYMMETRIC_LISTS, "edge"])
def test_list_in_host_memory_runs_on_the_gpu(family):
    problems = problems_of(family, "random" if family in SYMMETRIC_LISTS else "exact", "cpu", 2)
    assert share_taken(problems, "cuda", "auto") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [0, 2**19])
@pytest.mark.parametrize("kernel", ["auto", "cublas", "fp16x2", "onchip", "long_k"])
def test_list_under_a_memory_limit(memory_limit, kernel, limit):
    """Workspaces shrink to panels, or the kernels that need one stand aside."""
    skip_if_absent(kernel)
    problems = [
        p for family in ("general", "gram") for p in problems_of(family, "exact", "cuda", 3)
    ]
    memory_limit(limit)
    taken = share_taken(problems, "cuda", kernel)
    if kernel == "auto":
        assert taken == 1
    elif (kernel, limit) == ("fp16x2", 0):
        assert taken == 0
    else:
        assert taken >= 0.2


@every_kernel
def test_product_written_over_an_operand(backend, kernel):
    skip_if_absent(kernel)
    taken = 0
    for m, n in [(5, 5), (136, 72), (2056, 8), (8, 264), (1, 1)]:
        a, b = integers((m, n)), integers((n, n), seed=1)
        left = Operand(a, backend)
        if accepted(
            gl.gemm, left.array, put(b, backend), out=left.array, kernel=kernel, device=backend
        ):
            assert_equal(left.read(), exact(a) @ exact(b))
            taken += 1
    for m, k, dtype in [(5, 5, "float32"), (8, 4104, "float32"), (8, 200, "float16")]:
        a, b = integers((m, k), dtype), integers((k, m), dtype, seed=1)
        right = Operand(b, backend)
        out = right.array[:m]
        if accepted(gl.gemm, put(a, backend), right.array, out=out, kernel=kernel, device=backend):
            assert_equal(right.read(), np.vstack([exact(a) @ exact(b), b[m:]]))
            taken += 1
    assert taken


@pytest.fixture
def arena(backend):
    """The address of over 4 GiB, of which the CPU backs only the pages that are touched."""
    size = 2**32 + 2**24
    if backend == "cpu":
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        memory = gl.asarray(np.frombuffer(pages, np.float32))
    else:
        memory = gl.empty((size // 4,), device=backend)
    yield memory.ptr
    gl.synchronize(backend)


@pytest.mark.large
@every_kernel
def test_operands_that_span_over_32_bits(backend, kernel, arena):
    """Each axis in turn spans 2**32 bytes; one of length 3 has a stride of over 2**31."""
    skip_if_absent(kernel)
    shapes = [(3, 5, 4, 3), (1, 3, 40, 72), (1, 72, 40, 3), (1, 1032, 3, 3), (1, 3, 3, 2056)]
    shapes += [(1, 3, 264, 72), (3, 40, 48, 56)]
    taken = 0
    for (count, m, n, k), dtype in product(shapes, ("float16", "float32")):
        values = {
            "a": integers((count, m, k), dtype, seed=1),
            "b": integers((count, k, n), dtype, seed=2),
            "c": integers((count, m, n), dtype, seed=3),
            "out": np.full((count, m, n), np.nan, dtype),
        }
        expected = exact(values["a"]) @ exact(values["b"]) + exact(values["c"])
        for name, axis in product(values, range(3)):
            shape, size = values[name].shape, values[name].itemsize
            if not 1 < shape[axis] < 100:
                continue
            strides = [s * size for s in element_strides(shape, "col" if axis == 2 else "")]
            strides[axis] = (2**32 // (shape[axis] - 1) // 256 + 1) * 256
            arrays = {key: put(value, backend) for key, value in values.items()}
            arrays[name] = gl.from_pointer(arena, shape, dtype, strides=strides, device=backend)
            gl.convert(values[name], dtype, out=arrays[name], device=backend)
            if accepted(gl.gemm_batched, **arrays, kernel=kernel, device=backend):
                assert_equal(arrays["out"], expected)
                taken += 1
    assert taken >= 6


@pytest.mark.large
@pytest.mark.parametrize(
    ("backend", "kernel"),
    [param(CPU_BACKENDS[0], "auto"), *(param("cuda", kernel) for kernel in KERNELS["cuda"])],
    indirect=["backend"],
)
def test_result_of_two_billion_elements(backend, kernel):
    m, n = 65536, 32768
    a, b = integers((m, 1), "float16", seed=1), integers((1, n), "float16", seed=2)
    out = gl.empty((m, n), "float16", device=backend)
    nan = put(np.full(n, np.nan, np.float16), backend)
    poison = gl.from_pointer(gl.asarray(nan).ptr, (m, n), "float16", strides=(0, 2), device=backend)
    gl.convert(poison, "float16", out=out, device=backend)
    if not accepted(
        gl.gemm, put(a, backend), put(b, backend), out=out, kernel=kernel, device=backend
    ):
        assert not takes_everything(backend, kernel)
        return

    # Rows are compared round each power of two; a weighted sum on the device covers the rest.
    for row in (0, m // 4 - 1, m // 2 - 1, m - 2):
        assert_equal(out[row : row + 2], exact(a[row : row + 2]) @ exact(b))
    weights = b.T + np.float16(4)
    sums = gl.gemm(out, put(weights, backend), out_dtype="float32", device=backend)
    assert_equal(sums, exact(a) @ (exact(b) @ exact(weights)))
