"""Attention and its gradients against float64, through the functions of gemmlet.h."""

import ctypes as c
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlet as gl
from support.attention import CASES, DATA, LOWEST, MASKS, Case, assert_within, expected
from support.c_calls import BAD_TYPE, BAD_VALUE, LIBRARY, OK, call
from support.operands import Operand, assert_equal, put
from support.targets import CPU_BACKENDS, examples, param, skip_if_absent

LAYOUTS = ("", "interleaved", "col padded gapped", "batch_last wild", "strided reversed")


@pytest.fixture
def on(backend, kernel):
    """The keywords that force a call through a kernel."""
    skip_if_absent(kernel)
    return {"device": backend, "kernel": kernel}


every_kernel = pytest.mark.parametrize(
    ("backend", "kernel"),
    [param(backend, "blocked") for backend in [*CPU_BACKENDS, "cuda"]] + [param("cuda", "fused")],
    indirect=["backend"],
)
each_device_and_kernel = pytest.mark.parametrize(
    ("device", "kernel"), [param("cpu", "auto"), param("cuda", "blocked"), param("cuda", "fused")]
)


def attend(name, device, case, *operands, kernel="auto"):
    scale = 1 / math.sqrt(max(case.q[-1], 1)) if case.scale is None else case.scale
    return call(name, device, c.c_double(scale), c.c_bool(case.causal), *operands, kernel=kernel)


def both(q, k, v, grad, **keywords):
    out = gl.attention(q, k, v, **keywords)
    return out, *gl._native.attention_backward(q, k, v, out, grad, **keywords)


def must_be_fused(q, k, v):
    """The fused kernels may refuse other shapes, such as a broadcast q in the backward pass."""
    return (
        min(x.size for x in (q, k, v)) > 0
        and max(q.shape[-1], v.shape[-1]) <= 128
        and q.ndim == k.ndim <= 4
        and q.shape[:-3] == k.shape[:-3]
        and k.shape[:-2] == v.shape[:-2]
        and q.shape[:-2] >= k.shape[:-2]
    )


def check(case, device, layouts, seed=0, kernel="auto"):
    """Each operand takes the next layout. Results start as NaN, and all lie between guard bands."""
    skip_if_absent(kernel)
    arrays = case.arrays(seed)
    placed = [(device, layouts[i % len(layouts)], i % 3 * any(layouts)) for i in range(9)]
    inputs = [x is not None and Operand(x, *p) for x, p in zip(arrays, placed, strict=False)]
    q, k, v, grad, mask = (x or None for x in inputs)
    out, *gradients = results = [
        Operand.poisoned(arrays[i].shape, "float32", *placed[5 + i]) for i in (3, 0, 1, 2)
    ]
    for name, rest, written in ("attention", [], 0), ("attention_backward", [grad, *gradients], 1):
        status = attend(name, device, case, q, k, v, mask, out, *rest, kernel=kernel)
        if status == BAD_VALUE and kernel == "fused" and not must_be_fused(*arrays[:3]):
            del results[written:]
            break
        assert status == OK, LIBRARY.gl_error_message()
    assert_within([x.read() for x in results], expected(*arrays, **case.options))
    for x in filter(None, inputs):
        x.assert_untouched()


@every_kernel
@pytest.mark.parametrize("case", CASES, ids=str)
def test_cases(backend, kernel, case):
    check(case, backend, [""], kernel=kernel)


@each_device_and_kernel
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_cases_in_other_layouts(device, kernel, layout):
    for case in CASES:
        if math.prod(case.q) < 10_000:
            check(case, device, [layout], kernel=kernel)


@every_kernel
@pytest.mark.parametrize(
    "case",
    [
        Case((2, 4, 70, 16), (2, 2, 150, 16), mask=(2, 1, 70, 150), kind="-inf"),
        Case((2, 4, 1, 8), (2, 2, 30, 8)),
        Case((3, 300, 64), causal=True, data="sharp"),
        Case((2, 3, 4), (2, 0, 4)),
        Case((2, 3, 4), (2, 5, 4), (2, 5, 0)),
    ],
    ids=str,
)
def test_log_sums_and_results_of_any_strides(on, case):
    q, k, v, grad, mask = arrays = case.arrays()
    if on["kernel"] == "fused" and not must_be_fused(q, k, v):
        return
    out, log_sums = (
        Operand.poisoned(shape, "float32", on["device"], "batch_last padded")
        for shape in (grad.shape, (*grad.shape[:-1], 1))
    )
    gl._native.attention_into(q, k, v, out.array, log_sums.array, mask=mask, **case.options, **on)
    assert_within([out.read()], expected(*arrays, **case.options))
    k = np.repeat(k, q.shape[-3] // k.shape[-3], -3)
    scores = q.astype("f8") @ k.mT / math.sqrt(q.shape[-1]) + (0 if mask is None else mask)
    if case.causal:
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)
    wanted = np.logaddexp.reduce(scores, -1, keepdims=True)
    np.testing.assert_allclose(log_sums.read(), np.nan_to_num(wanted, neginf=0), 2e-6, 3e-5)


@each_device_and_kernel
@examples(150)
@given(st.data())
def test_any_call(device, kernel, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    def broadcast(shape):
        return tuple(draw(n, n, n, 1) for n in shape)

    rows, keys = (data.draw(st.integers(1, draw(4, 40, 300))) for _ in range(2))
    d, value_d = (data.draw(st.integers(1, draw(8, 128))) for _ in range(2))
    batch, key_heads, group = draw((), (2,), (3, 2)), draw(1, 2, 3), draw(1, 1, 2, 4)
    scores = (*batch, key_heads * group, rows, keys)
    case = Case(
        (*scores[:-1], d),
        (*broadcast((*batch, key_heads)), keys, d),
        (*broadcast((*batch, key_heads)), keys, value_d),
        mask=draw(None, broadcast(scores), broadcast(scores[-2:])),
        kind=draw(*MASKS),
        causal=draw(False, True),
        scale=draw(None, None, 0.05),
        data=draw(*DATA),
    )
    check(case, device, [draw(*LAYOUTS) for _ in range(draw(1, 9))], draw(0, 1, 2), kernel)


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [100_000, 600_000, 3_000_000])
def test_a_memory_limit_only_makes_the_blocks_smaller(memory_limit, limit):
    case = Case((2, 4, 300, 32), (2, 2, 700, 32), mask=(2, 1, 300, 700), causal=limit > 10**6)
    memory_limit(limit)
    q, k, v = (put(x, "cuda") for x in case.arrays()[:3])
    assert 0 < gl.explain(gl.attention, q, k, v, kernel="blocked").workspace_bytes <= limit
    check(case, "cuda", [""], kernel="blocked")
    check(case, "cuda", [""])


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("d", [64, 128])
def test_scattered_reads_of_a_mask_change_no_bit(d):
    """They hold up reads of shared memory, whose tile must not be replaced meanwhile."""
    skip_if_absent("fused")
    *operands, mask = Case((4, 8, 1100, d), mask=(4, 1, 1100, 1100), kind="bias").arrays()
    operands, first = [put(x, "cuda") for x in operands], None
    for layout in "", "col", "strided":
        placed = Operand(mask, "cuda", layout).array
        for _ in range(10):
            results = [x.numpy() for x in both(*operands, mask=placed, kernel="fused")]
            first = first or results
            assert all(map(np.array_equal, results, first))


@every_kernel
def test_a_row_with_no_key_gives_zeros_and_adds_to_no_gradient(on):
    q, k, v, grad, _ = Case((3, 8), (20, 8)).arrays()
    for mask in np.zeros(20, bool), np.full(20, -np.inf, "f4"):
        for x in both(q, k, v, grad, mask=mask, **on):
            assert_equal(x, np.zeros(x.shape))


@every_kernel
def test_a_row_of_the_lowest_float_weighs_all_keys_alike(on):
    """Its scores are lost in the sum, and a stored log-sum-exp would lose their number too."""
    q, k, v, grad, _ = Case((3, 8), (16, 8)).arrays()
    mask = np.full(16, LOWEST)
    results = both(q, k, v, grad, mask=mask, **on)
    for x, (value, _) in zip(results, expected(q, k, v, grad, mask), strict=True):
        np.testing.assert_allclose(x, value, rtol=0, atol=2e-6)


@pytest.mark.parametrize("size", [1e5, 1e15])
@every_kernel
def test_huge_scores_select_one_value_exactly(on, size):
    q, k, v, grad, _ = Case((40, 16), (50, 16)).arrays()
    q, k = q * np.float32(size), k * np.float32(size)
    best = (q.astype("f8") @ k.T).argmax(1)
    out, dq, dk, dv = both(q, k, v, grad, **on)
    assert_equal(out, v[best])
    assert not dq.any() and not dk.any()
    np.testing.assert_allclose(dv, np.eye(50)[best].T @ grad, rtol=0, atol=2e-6)


@every_kernel
def test_the_largest_values_do_not_overflow(on):
    q, k, _, _, _ = Case((5, 8), (300, 8)).arrays()
    out = gl.attention(q / 10, k, np.full((300, 8), 3e38, "f4"), **on)
    np.testing.assert_allclose(out, 3e38, rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@every_kernel
def test_a_bad_number_spoils_only_the_rows_that_see_it(on, bad):
    q, k, v, _, _ = Case((2, 40, 8)).arrays()
    q, mask = abs(q), np.arange(40) != 7
    clean = gl.attention(q, k, v, mask=mask, causal=True, **on)
    q[0, 3, 0] = k[1, 30, 0] = k[:, 7] = bad
    k[0, 0, 0] = 1
    out = gl.attention(q, k, v, mask=mask, causal=True, **on)
    assert np.isnan(out[0, 3]).all() and np.isnan(out[1, 30:]).all()
    np.testing.assert_allclose(out[1, :30], clean[1, :30], rtol=0, atol=1e-6, equal_nan=False)
    assert np.isfinite(np.delete(out[0], 3, axis=0)).all()


def test_results_may_overwrite_inputs(device):
    case = Case((2, 230, 16), causal=True)
    arrays = case.arrays()
    q, k, v, grad = (Operand(x, device) for x in arrays[:4])
    again = Operand(arrays[2], device)
    assert attend("attention", device, case, q, k, again, None, again) == OK
    assert attend("attention_backward", device, case, q, k, v, None, again, grad, q, k, v) == OK
    assert_within([x.read() for x in (again, q, k, v)], expected(*arrays, **case.options))


def test_a_refused_call_writes_nothing(device):
    case = Case((2, 5, 4))
    q, k, v, grad = (Operand(x, device) for x in case.arrays()[:4])
    good, other, wide, short = (
        Operand.poisoned(shape, dtype, device)
        for shape, dtype in [(case.q, "f4"), (case.q, "f4"), (case.q, "f8"), ((2, 4, 4), "f4")]
    )
    backward = "attention_backward"
    for status, message, name, *operands in [
        (BAD_TYPE, b"out is float64", "attention", q, k, v, None, wide),
        (BAD_VALUE, b"out has shape", "attention", q, k, v, None, short),
        (BAD_VALUE, b"v is a null", "attention", q, k, None, None, good),
        (BAD_VALUE, b"dv has shape", backward, q, k, v, None, v, grad, good, other, short),
        (BAD_VALUE, b"grad has shape", backward, q, k, v, None, v, short, good, other, q),
        (BAD_VALUE, b"out has shape", backward, q, k, v, None, short, grad, good, other, q),
        (BAD_VALUE, b"overlaps", backward, q, k, v, None, v, grad, good, other, good),
    ]:
        assert attend(name, device, case, *operands) == status
        assert message in LIBRARY.gl_error_message()
    for x in good, other, wide, short, q:
        x.assert_untouched()
