"""bfloat16 products by AVX512-BF16 and AMX, above all of data that those would flush to zero."""

from itertools import product

import numpy as np
import pytest

import gemmlet as gl
from support.operands import Operand, assert_equal, bits, exact, integers, normal
from support.targets import EVERY_ISA

pytestmark = pytest.mark.parametrize("backend", EVERY_ISA, indirect=True)

LAYOUTS = [("", ""), ("col", "col"), ("padded", "col padded"), ("strided", "reversed")]


def multiply(a, b, layouts=("", "")):
    a, b = (
        Operand(exact(x).astype(integers(1, "bfloat16").dtype), "cpu", layout)
        for x, layout in zip((a, b), layouts, strict=True)
    )
    return gl.gemm(a.array, b.array, out_dtype="float32", kernel="packed", device="cpu")


@pytest.fixture
def threads():
    before = gl.get_num_threads()
    yield gl.set_num_threads
    gl.set_num_threads(before)


@pytest.mark.parametrize("layouts", LAYOUTS, ids=" x ".join)
@pytest.mark.parametrize(
    "exponents", [(-133, 60), (60, -133), (-70, -70), (-126, -1), (0, 0)], ids=str
)
def test_subnormal_inputs_terms_and_sums(backend, layouts, exponents):
    a = np.ldexp(exact(integers((55, 37), seed=1)), exponents[0])
    b = np.ldexp(exact(integers((37, 70), seed=2)), exponents[1])
    assert_equal(multiply(a, b, layouts), a @ b)


@pytest.mark.parametrize("exponent", range(-115, -110))
def test_normal_terms_that_cancel_to_their_last_bit(backend, exponent):
    """129 * 129 - 128 * 130 is 1, and that is subnormal from an exponent of -113 down."""
    a = np.tile(np.ldexp([129.0, -128.0], -7 - 50), (30, 8))
    b = np.tile(np.ldexp([129.0, 130.0], exponent - 7 + 50), (30, 8)).T
    assert_equal(multiply(a, b), np.full((30, 30), 8 * 2.0 ** (exponent - 14)))


@pytest.mark.parametrize("layouts", LAYOUTS[:2], ids=" x ".join)
def test_one_subnormal_anywhere(backend, layouts):
    """At the ends and in the middle of several blocks, and in either half of a duo."""
    m, n, k = 101, 83, 601
    for i, term in product((0, 50, -1), (0, 301, 599, 600)):
        for a_has_it in True, False:
            a, b = exact(integers((m, k), seed=1)), exact(integers((k, n), seed=2))
            tiny, other = (a, b) if a_has_it else (b.T, a.T)
            tiny[i], other[term] = 0, 2
            tiny[i, term] = 2.0**-130
            assert_equal(multiply(a, b, layouts), a @ b)


@pytest.mark.parametrize("layouts", LAYOUTS, ids=" x ".join)
@pytest.mark.parametrize("k", [2, 3, 17, 32, 33])
def test_infinities_and_nan_reach_only_their_own_outputs(backend, layouts, k):
    for factor in 1.0, 2.0**-130:
        a, b = np.ones((30, k)), np.ones((k, 40))
        a[3, -1], a[5, 0], b[-1, 7], b[0, 9] = np.inf, np.nan, -np.inf, np.inf
        b[-1, 11], b[-1, 13], a[20, -1] = factor, 0, 0
        with np.errstate(invalid="ignore"):
            expected = (a[:, :, None] * b).sum(1)
        assert_equal(multiply(a, b, layouts), expected.astype(np.float32))


@pytest.mark.parametrize("is_gram", [False, True])
def test_a_subnormal_changes_no_other_bit(backend, threads, is_gram):
    """It sends one block the slow way, and the thread count decides what else is in that block."""
    a, b = normal((300, 1100), "bfloat16", seed=1), normal((1100, 600), "bfloat16", seed=2)
    a = b.T if is_gram else a
    results = []
    for count, value in (1, 0.0), (1, 2.0**-130), (5, 2.0**-130):
        threads(count)
        a[130, 700] = value
        results.append(bits(gl.gemm(a, b, out_dtype="float32", device=backend)))
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


def test_a_few_terms_of_many_columns_are_widened(backend):
    a, b = np.ldexp(exact(integers((50, 6), seed=1)), -130), exact(integers((6, 512), seed=2))
    assert_equal(multiply(a, b), a @ b)


@pytest.mark.parametrize("layouts", [*LAYOUTS[:2], ("", "col")], ids=" x ".join)
@pytest.mark.parametrize(
    "shape", [(31, 65, 16), (97, 33, 1153), (40, 700, 250), (70, 50, 9001)], ids=str
)
def test_edges_of_slabs_steps_and_splits(backend, layouts, shape):
    m, n, k = shape
    a, b = exact(integers((m, k), seed=1)), exact(integers((k, n), seed=2))
    assert_equal(multiply(a, b, layouts), a @ b)


def test_a_few_rows_times_transposed_weights(backend):
    x, w = integers((40, 300), "bfloat16", seed=1), integers((333, 300), "bfloat16", seed=2)
    bias = integers(333, seed=3)
    result = gl.gemm(x, w.T, bias=bias, out_dtype="float32", device=backend)
    assert_equal(result, exact(x) @ exact(w).T + exact(bias))


PERMISSION = """
    import ctypes, hashlib
    from support.operands import normal

    libc, stack = ctypes.CDLL(None), ctypes.create_string_buffer(8192)

    def takes_small_stack():
        return libc.sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, 8192), None) == 0

    assert not {has_stack} or takes_small_stack()
    a, b = normal((100, 700), "bfloat16", seed=1), normal((700, 90), "bfloat16", seed=2)
    result = gl.gemm(a, b, out_dtype="float32", device="cpu")
    gl.testing.assert_gemm_close(result, a, b)
    print(hashlib.sha1(result).hexdigest(), takes_small_stack())
"""


def test_tiles_may_be_forbidden_or_refused_and_change_no_bit(backend, run_python):
    if gl._native.cpu_info()[1] != "amx":
        pytest.skip("needs AMX")
    unasked, asked, refused = (
        run_python(PERMISSION.format(has_stack=has_stack), GEMMLET_AMX=asks).split()
        for asks, has_stack in [("0", False), ("", False), ("", True)]
    )
    assert unasked[0] == asked[0] == refused[0]
    assert unasked[1] == refused[1] == "True"
