"""convert, to_half and from_half. Right answers come from the formats' definitions."""

import functools
from itertools import permutations, product

import numpy as np
import pytest

import gemmlet as gl
from support.operands import FLOATS, Operand, assert_equal, bits, exact, fetch, integers, put

FRACTION_BITS = {"float16": 10, "bfloat16": 7}
PAIRS = [*product(FLOATS, repeat=2), ("int32", "int64"), ("int8", "int8")]
PAIRS += [("int8", dtype) for dtype in FLOATS]


@functools.cache
def ladder(dtype):
    """The non-negative values of a 16-bit type, indexed by their bits.

    The last, whose bits are infinity's, is the power of two that rounding treats it as.
    """
    fraction_bits = FRACTION_BITS[dtype]
    bias = 2 ** (14 - fraction_bits) - 1
    exponent, fraction = np.divmod(
        np.arange(((2 * bias + 1) << fraction_bits) + 1), 1 << fraction_bits
    )
    significand = fraction + (exponent > 0) * 2.0**fraction_bits
    return np.ldexp(significand, np.maximum(exponent, 1) - bias - fraction_bits)


def decode(codes, dtype):
    """The float64 values of 16-bit patterns."""
    values = np.concatenate(
        [ladder(dtype)[:-1], [np.inf], np.full(2**15 - len(ladder(dtype)), np.nan)]
    )
    return np.concatenate([values, -values])[codes]


def encode(values, dtype):
    """The bits of the nearest 16-bit values, with ties to even. Meaningless for NaN."""
    steps, size = ladder(dtype), np.abs(values)
    ties = (steps[:-1] + steps[1:]) / 2
    below, above = np.searchsorted(ties, size, "left"), np.searchsorted(ties, size, "right")
    return (np.where(below % 2 == 0, below, above) | np.signbit(values) << 15).astype(np.uint16)


def assert_converted(result, values, dtype):
    """`result` has the bits of float64 `values` rounded to `dtype`, and NaN where they have."""
    result, nan = fetch(result), np.isnan(values)
    assert result.dtype == dtype
    with np.errstate(all="ignore"):
        assert np.array_equal(np.isnan(result), nan)
        expected = encode(values, dtype) if dtype in FRACTION_BITS else bits(values.astype(dtype))
    wrong = (bits(result) != expected) & ~nan
    assert not wrong.any(), f"{wrong.sum()} wrong: {values[wrong][:4]} gave {result[wrong][:4]}"


def convert_every_way(source, values, dtype, device):
    """Takes the values through the contiguous, the transposing and the strided path."""
    source, values = (np.resize(x, (-(-len(x) // 264), 264)) for x in (source, values))
    for layout in ("", "col", "strided"):
        result = gl.convert(Operand(source, device, layout).array, dtype, device=device)
        assert_converted(result, values, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("source", FRACTION_BITS)
def test_all_65536_values(backend, source, dtype):
    codes = np.arange(65536, dtype=np.uint16)
    convert_every_way(codes.view(source), decode(codes, source), dtype, backend)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("source", ["uint8", "int8"])
def test_all_bytes(backend, source, dtype):
    values = np.arange(4099).astype(source)
    convert_every_way(values, values.astype("f8"), dtype, backend)


@pytest.mark.parametrize("dtype", FRACTION_BITS)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_every_rounding_boundary(backend, source, dtype):
    """Each value, each tie, and the ties' neighbours, which rounding twice gets wrong."""
    steps, limits = ladder(dtype), np.finfo(source)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source)
    extremes = np.array([limits.smallest_subnormal, limits.max, np.inf, np.nan], source)
    values = [steps[:-1].astype(source), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    values = np.concatenate([*values, extremes])
    values = np.concatenate([values, -values])
    assert values.dtype == source
    convert_every_way(values, exact(values), dtype, backend)


def test_float64_and_float32(backend):
    codes = np.random.default_rng(0).integers(0, 0x7F7FFFFF, 20000, np.uint32)
    codes[:4] = 0, 1, 0x7FFFFF, 0x7F7FFFFE
    singles = codes.view(np.float32)
    ties = (exact(singles) + exact((codes + 1).view(np.float32))) / 2
    ties = np.append(ties, 2.0**128 - 2.0**103)
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [1e300, -1e-300]]
    )
    convert_every_way(values, values, "float32", backend)
    convert_every_way(singles, exact(singles), "float64", backend)


def test_half_of_the_smallest_float16_and_the_next_value_up(backend):
    tie = np.float32(2.0**-25)
    values = put(np.array([tie, np.nextafter(tie, np.float32(1))]), backend)
    assert bits(gl.to_half(values, device=backend)).tolist() == [0x0000, 0x0001]


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_with_any_payload_stays_nan(backend, dtype):
    for source, infinity, width in (("f4", 0x7F800000, 23), ("f8", 0x7FF << 52, 52)):
        codes = [infinity | 1 << bit for bit in range(width)] + [infinity | (1 << width) - 1]
        values = np.array(codes * 3, source.replace("f", "u")).view(source)
        with np.errstate(invalid="ignore"):
            assert np.isnan(fetch(gl.convert(put(values, backend), dtype, device=backend))).all()


def test_int32_to_int64(backend):
    values = np.array([-(2**31), -1, 0, 2**24 + 1, 2**31 - 1] * 21, np.int32)
    result = fetch(gl.convert(put(values, backend), "int64", device=backend))
    assert result.dtype == np.int64
    assert result.tolist() == values.tolist()


def check_layouts(device, shape, types, layouts=("", ""), shifts=(0, 0)):
    values = np.random.default_rng(0).integers(-256, 257, shape).astype(types[0])
    source = Operand(values, device, layouts[0], shifts[0])
    out = Operand(np.full(shape, 999).astype(types[1]), device, layouts[1], shifts[1])
    assert gl.convert(source.array, types[1], out=out.array, device=device) is out.array
    assert_equal(out.read(), values)


@pytest.mark.parametrize("types", PAIRS, ids="-".join)
def test_lengths_offsets_and_layouts(backend, types):
    for i, length in enumerate((0, 1, 2, 7, 8, 9, 15, 17, 33, 255, 1024, 4099, 70001)):
        check_layouts(backend, (length,), types, shifts=(i % 8, 3 * i % 5))
    for layouts in [
        ("col", ""),
        ("", "col padded"),
        ("padded", "aligned"),
        ("reversed", "strided"),
    ]:
        check_layouts(backend, (67, 130), types, layouts)
    check_layouts(backend, (3, 1, 40, 33), types, ("col gapped wild", "interleaved reversed"))
    check_layouts(backend, (), types)


@pytest.mark.parametrize("types", [("float32", "float16"), ("float16", "float32")], ids="-".join)
def test_every_pair_of_offsets(backend, types):
    for shifts in product(range(8), repeat=2):
        check_layouts(backend, (2100,), types, shifts=shifts)


def test_permuted_axes(device):
    values = integers((5, 34, 3, 66))
    source = put(values, device)
    for axes in permutations(range(4)):
        assert_equal(gl.to_half(source.transpose(*axes), device=device), values.transpose(axes))
    values = integers((2,) * 16)
    assert_equal(gl.to_half(put(values, device).T, device=device), values.T)


@pytest.mark.large
def test_more_rows_than_a_grid_has(device):
    check_layouts(device, (2_200_001, 2), ("float32", "float16"), ("col", ""))
    check_layouts(device, (70_000, 3, 2), ("float16", "float32"), ("col gapped", "padded"))


def test_to_half_and_from_half(device):
    values = integers((4, 5))
    for function, dtype in ((gl.to_half, "float16"), (gl.from_half, "float32")):
        for source in FLOATS:
            result = function(put(values.astype(source), device), device=device)
            assert result.dtype == dtype
            assert_equal(result, values)
        out = put(np.zeros((4, 5), dtype), device)
        assert function(put(values, device), out, device=device) is out
        assert_equal(out, values)


def test_converting_to_the_same_type_copies(device):
    source = gl.asarray(integers(9), device=device)
    result = gl.convert(source, "float32")
    assert result.ptr != source.ptr
    assert_equal(result, source)


def test_out_may_overlap_the_input(device):
    values = integers(50_000)
    for offset, dtype, step in [(0, "float16", 2), (4, "float32", 4), (0, "float64", 8)]:
        memory = gl.asarray(np.concatenate([values, values]), device=device)
        out = gl.from_pointer(
            memory.ptr + offset, values.shape, dtype, strides=(step,), device=device
        )
        assert_equal(gl.convert(memory[:50_000], dtype, out=out, device=device), values)
    square = put(values[:40_000].reshape(200, 200), device)
    gl.convert(square.T, "float32", out=square, device=device)
    assert_equal(square, values[:40_000].reshape(200, 200).T)


@pytest.mark.gpu
@pytest.mark.parametrize(("source", "target"), [("cpu", "cpu"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_host_arrays_on_the_gpu(source, target):
    values = integers((130, 67))
    out = Operand.poisoned(values.shape, "float16", target, "padded")
    gl.to_half(Operand(values, source, "col strided").array, out.array, device="cuda")
    assert_equal(out.read(), values)
