"""float32 on 16-bit tensor cores, by either kernel: its error beside SGEMM's, and its range."""

from itertools import product

import numpy as np
import pytest

import gemmlet as gl
from support.driver import green_stream
from support.operands import assert_equal, assert_within, bits, exact, integers, normal, put
from support.targets import skip_if_absent

pytestmark = pytest.mark.gpu

U = 2.0**-24
SHAPE = (200, 300, 500)  # partial tiles on both sides, and a partial step of k


@pytest.fixture(params=["fp16x2", "onchip"])
def kernel(request):
    skip_if_absent(request.param)
    return request.param


@pytest.fixture
def gemm(kernel):
    def multiply(a, b, **keywords):
        return gl.gemm(put(a, "cuda"), put(b, "cuda"), kernel=kernel, **keywords).numpy()

    return multiply


# The largest errors in docs/accuracy.md, in units of U |A||B|, at k = 64 and at k = 4096.
MEASURED = {
    "normal": {"fp16x2": (2.0, 0.4), "onchip": (1.4, 1.0)},
    "uniform": {"fp16x2": (1.6, 0.4), "onchip": (1.2, 0.8)},
    "positive": {"fp16x2": (3.8, 4.8), "onchip": (2.7, 12.2)},
    "lognormal": {"fp16x2": (10.2, 4.7), "onchip": (3.4, 14.6)},
    "heavy_tailed": {"fp16x2": (9.7, 14.3), "onchip": (7.3, 21.8)},
    "softmax": {"fp16x2": (9.2, 13.1), "onchip": (6.1, 18.5)},
    "scaled": {"fp16x2": (1.6, 0.4), "onchip": (1.6, 1.0)},
    "identity": {"fp16x2": (0, 0), "onchip": (0, 0)},
    "integers": {"fp16x2": (0, 0), "onchip": (0, 0)},
    "rbf": {"fp16x2": (5.5, 5.2), "onchip": (5.5, 16.1)},
    "timestamp": {"fp16x2": (4.1, 0.7), "onchip": (4.1, 1.8)},
    "one_hot": {"fp16x2": (0, 3.5), "onchip": (0, 4.8)},
    "masked": {"fp16x2": (5.8, 2.0), "onchip": (5.8, 4.6)},
}
MEASURED["cancelling"] = MEASURED["small_imaginary"] = MEASURED["normal"]  # as their elements are


def expected_error(kind, kernel, k):
    """A power law through the two measurements, and the second from there on."""
    short, long = MEASURED[kind][kernel]
    if kind in ("timestamp", "one_hot", "masked"):  # a few terms make each sum, whatever k is
        return max(short, long)
    along = min(np.log2(k / 64) / 6, 1)
    return short ** (1 - along) * long**along


@pytest.mark.parametrize("kind", gl.testing.HARD_INPUTS)
@pytest.mark.parametrize(
    ("side", "k"), [(384, 64), (384, 256), (256, 4096), (32, 65536), (1024, 1024)]
)
def test_error_is_as_published(kind, kernel, side, k):
    skip_if_absent("cublas")
    a, b = gl.testing.hard_inputs(kind, side, side, k)
    expected, scale = exact(a) @ exact(b), np.abs(exact(a)) @ np.abs(exact(b))
    a, b = put(a, "cuda"), put(b, "cuda")

    def largest_error(kernel):
        error = np.abs(exact(gl.gemm(a, b, kernel=kernel)) - expected)
        return np.max(error / (scale + 2.0**-100)) / U  # underflow is another matter

    error = largest_error(kernel)
    # The table is Hopper's. Other cards add sums of 16 terms, not 32, and so round twice as often.
    roundings = 1 if gl.device_info("cuda").capability == (9, 0) else 2
    assert error <= 1.25 * roundings**0.5 * expected_error(kind, kernel, k)
    assert error <= max(largest_error("cublas"), 16)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 130, 33), (129, 1, 31), SHAPE, (3, 5, 9000)])
def test_small_integers_are_exact(gemm, shape):
    m, n, k = shape
    a, b = integers((m, k), seed=1), integers((k, n), seed=2)
    assert_equal(gemm(a, b), a @ b)


@pytest.mark.parametrize("k", [1, 2, 3, 8, 31, 32])
def test_contract_at_short_k(gemm, k):
    """Here the decomposition's own roundings are most of the bound."""
    a, b = gl.testing.hard_inputs("heavy_tailed", 256, 256, k)
    assert_within(gemm(a, b), a, b, k + 16)


@pytest.mark.parametrize("binades", [20, 30, 40, 100])
def test_identity_keeps_every_element(gemm, binades):
    exponents = np.random.default_rng(0).integers(-binades, 1, (300, 300))
    x, eye = np.ldexp(normal((300, 300)), exponents), np.eye(300, dtype=np.float32)
    assert_equal(gemm(x, eye), x)
    assert_equal(gemm(eye, x), x)


@pytest.mark.parametrize(("left", "right"), [(124, -124), (-140, 120), (-70, -70), (58, 58)])
def test_extreme_scales(gemm, left, right):
    m, n, k = SHAPE
    a, b = np.ldexp(normal((m, k), seed=1), left), np.ldexp(normal((k, n), seed=2), right)
    result = gemm(a, b)
    assert np.count_nonzero(result) > result.size // 2
    assert_within(result, a, b, 16)


def test_the_ends_of_float32_survive(gemm):
    limits = np.finfo(np.float32)
    values = np.float32([limits.max, -limits.max, limits.tiny, limits.smallest_subnormal, 65520])
    assert_equal(gemm(np.diag(values), np.eye(5, dtype=np.float32)), np.diag(values))
    assert_equal(gemm(values[None], np.eye(5, dtype=np.float32)), values[None])


def test_overflow_gives_infinity(gemm):
    a = np.float32([[3e38, 3e38], [-3e38, -3e38], [1, 2]])
    assert_equal(gemm(a, np.ones((2, 1), np.float32)), [[np.inf], [-np.inf], [3]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("k", [40, 700])
def test_infinities_and_nans_propagate(gemm, dtype, k):
    a, b = integers((150, k), dtype, 1), integers((k, 140), seed=2)
    a[3, 5], a[4, 5], a[4, -1], a[130, 0] = np.inf, np.inf, -np.inf, np.nan
    b[7, 9], b[-1, 135] = -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", exact(a), exact(b))
    assert np.isposinf(expected).any()
    assert np.isneginf(expected).any()
    assert_equal(gemm(a, b), expected)


def test_zeros_stay_exact(gemm):
    a, b = np.triu(normal((300, 300), seed=1)), np.triu(normal((300, 300), seed=2))
    a[17], b[:, 200] = 0, 0
    result = gemm(a, b)
    assert not result[(np.abs(a) @ np.abs(b)) == 0].any()
    assert_within(result, a, b, 16)


@pytest.mark.parametrize(
    ("left", "right"), list(product(["float16", "bfloat16", "float32"], repeat=2))
)
def test_mixed_types(gemm, left, right):
    m, n, k = SHAPE
    a, b = normal((m, k), left, 1), normal((k, n), right, 2)
    a[0, :3] = 65504, 2.0**-24, 2.0**-14  # the ends of float16 in one row
    assert_within(gemm(a, b, out_dtype="float32"), a, b, 64 if left == right else 32)


@pytest.mark.parametrize("kind", ["normal", "heavy_tailed", "scaled"])
@pytest.mark.parametrize("shape", [(1700, 1500, 300), (100, 100, 9000)])
def test_bits_repeat(kernel, kind, shape):
    a, b = (put(x, "cuda") for x in gl.testing.hard_inputs(kind, *shape))
    first, *others = (bits(gl.gemm(a, b, kernel=kernel)) for _ in range(4))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("multiprocessors", [2, 16])
def test_a_green_context_need_not_have_room_for_large_clusters(kernel, multiprocessors):
    skip_if_absent("fp16x2")
    a, b = integers((128, 2048), seed=1), integers((2048, 128), seed=2)
    x, y = put(a, "cuda"), put(b, "cuda")
    with green_stream(multiprocessors) as stream:
        for k in (512, 1024, 2048):
            assert_equal(gl.gemm(x[:, :k], y[:k], kernel=kernel, stream=stream), a[:, :k] @ b[:k])
        gl.synchronize()
