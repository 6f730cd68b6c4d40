"""onchip judges a tile by its first 32 terms, so the later ones here are unlike those."""

import numpy as np
import pytest

import gemmlet as gl
from support.operands import assert_equal, assert_within, exact, normal, put
from support.targets import skip_if_absent

pytestmark = pytest.mark.gpu

# On Hopper: small tiles; several for a block; large ones; narrow ones; split-K reduced in a
# cluster; and split-K reduced by a second kernel.
SHAPES = [
    (300, 50, 60, 200),
    (900, 40, 33, 193),
    (1, 1400, 1500, 200),
    (130, 120, 90, 330),
    (1, 700, 900, 650),
    (1, 130, 200, 20_000),
]


@pytest.fixture(params=SHAPES, ids=str)
def factors(request):
    skip_if_absent("onchip")
    batch, m, n, k = request.param
    return normal((batch, m, k), seed=1), normal((batch, k, n), seed=2)


def products(a, b):
    """With each factor on each side, and so in both orders in memory."""
    x, y = put(a, "cuda"), put(b, "cuda")
    yield gl.gemm_batched(x, y, kernel="onchip").numpy()
    transposed = gl.gemm_batched(y, x, trans_a=True, trans_b=True, kernel="onchip")
    yield transposed.numpy().swapaxes(1, 2)


def assert_products_within(a, b, roundings):
    __tracebackhide__ = True
    for result in products(a, b):
        assert_within(result, a, b, roundings)


def test_these_shapes_try_two_parts(factors):
    plan = gl.explain(gl.gemm_batched, *(put(x, "cuda") for x in factors), kernel="onchip")
    assert ("two float16" in plan.reason) == (gl.device_info("cuda").capability == (9, 0))


@pytest.mark.parametrize("size", [60, 1e4, 1e30])
def test_a_later_element_may_be_far_larger(factors, size):
    a, b = factors
    rng = np.random.default_rng(0)
    for x in a, b.swapaxes(1, 2):
        count = x.size // 30_000 + 2
        x[tuple(rng.integers(0, side, count) for side in x.shape)] = size**0.6
    a[-1, -1, -1] = a[0, 0, 32] = size
    assert_products_within(a, b, 32)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_later_element_may_not_be_finite(factors, value):
    a, b = factors
    a[0, 3, 40] = b[-1, -1, -1] = value
    with np.errstate(invalid="ignore"):
        expected = exact(a) @ exact(b)
    for result in products(a, b):
        np.testing.assert_allclose(result, expected, atol=1e-3)


@pytest.mark.parametrize("size", [0, 1e-3, 1e-6, 1e-9])
def test_small_rows_and_columns_keep_their_digits(factors, size):
    a, b = factors
    a[:, -1] *= size
    b[::2, :, 0] *= size
    assert_products_within(a, b, 8)


def test_tiny_terms_count_where_the_first_are_zero(factors):
    a, b = factors
    a[:, 5, :32], a[:, 5, 32:] = 0, 1e-9 * a[:, 5, 32:]
    assert_products_within(a, b, 8)


@pytest.mark.parametrize("size", [1e-5, 1e-7, 1e-9])
def test_later_elements_may_underflow_beside_large_ones(factors, size):
    a, b = factors
    a[:, :, 32:], b[:, 32:] = size * (1 + 1e-3 * a[:, :, 32:]), 30 + b[:, 32:]
    assert_products_within(a, b, 16 + min(a.shape[2], 1000) / 16)


@pytest.mark.parametrize(("left", "right"), [(-38, -38), (36, 36), (-38, 36), (60, -60), (-60, 0)])
def test_any_scale(factors, left, right):
    a, b = factors
    assert_products_within(np.ldexp(a, left), np.ldexp(b, right), 8)


def test_a_selection_with_fractions_on_both_sides_is_exact(factors):
    x, y = (np.copysign(1 + abs(z) % 1, z) for z in factors)
    a, b = np.zeros_like(x), np.zeros_like(y)
    a[:, ::2, 0], b[:, 0] = x[:, ::2, 0], np.sign(y[:, 0])
    a[:, 1::2, 16], b[:, 16] = np.sign(x[:, 1::2, 16]), y[:, 16]
    a[:, :, 31], b[:, 4] = x[:, :, 31], y[:, 4]  # these meet only zeros
    for result in products(a, b):
        assert_equal(result, exact(a) @ exact(b))


def test_whole_numbers_of_24_bits_are_exact(factors):
    a, b = np.round(3 * factors[0]), np.sign(factors[1])
    a[:, :, 0] += 2**23 + 1
    for result in products(a, b):
        assert_equal(result, exact(a) @ exact(b))
