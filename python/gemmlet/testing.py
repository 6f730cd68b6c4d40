"""Check a matrix product, from gemmlet or anywhere else, against gemmlet's accuracy contract.

Each element gets its own tolerance, derived from the operands, so there is no `rtol` to tune.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import gemmlet

__all__ = ["HARD_INPUTS", "assert_gemm_close", "assert_symv_close", "hard_inputs"]

_Array = NDArray[Any]

_finfo: Callable[[Any], Any] = ml_dtypes.finfo  # NumPy's does not know bfloat16

_FLOATS = ("float16", "bfloat16", "float32", "float64")

# These say where and how a call runs, not what it must return. They are accepted so that one set of
# keywords can serve a call and its check.
_IGNORED_KEYWORDS = {"out", "out_dtype", "kernel", "device", "stream", "iterated"}

# Each smooth activation is x times a gate, which rises from 0 to 1.
_GATES: dict[str, Callable[[_Array], _Array]] = {
    "gelu": lambda x: 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: 1 / (1 + np.exp(-x)),
    "gelu_exact": lambda x: 0.5 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)),
}
_GATED_SLOPE = 1.13  # none of them is steeper
_GATE_ROUNDINGS = 8  # allowed for evaluating one, each of u * |x|
_TF32_PRODUCT_ERROR = 2.0**-9  # two factors, each cut to 11 bits


class _Expected(NamedTuple):
    """The exact result, and how far from it each element may lie before its last rounding."""

    value: _Array
    bound: _Array
    unpromised: _Array  # where the contract says nothing


def assert_gemm_close(
    result: Any,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    worst_case: bool = False,
    alpha: float = 1.0,
    beta: float | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_c: bool = False,
    bias: Any = None,
    activation: Literal["relu", "gelu", "silu", "gelu_exact"] | None = None,
    precision: Literal["full", "ieee", "tf32", "half"] = "full",
    **ignored: Any,
) -> None:
    """Raise AssertionError unless `result` is `activation(alpha * a @ b + beta * c + bias)`.

    Operands and keywords are those of `gemm`, `gemm_batched` (lists included) or `matmul`, on any
    device; `c` must hold the values that it had before the call. With
    S = |alpha||A||B| + |beta||C| + |bias| and u the unit roundoff of the sums, each element may
    be off by (16 + 4 sqrt(k)) u S, the bound for zero-mean random data, plus one rounding to the
    type of `result`. `worst_case=True` allows (k + 16) u S, which holds for any data.
    """
    __tracebackhide__ = True
    _check_keywords(ignored)
    if activation not in (known := (None, "relu", *_GATES)):
        raise ValueError(f"activation must be one of {known}, not {activation!r}")
    if precision not in ("full", "ieee", "tf32", "half"):
        raise ValueError(f"precision must be 'full', 'ieee', 'tf32' or 'half', not {precision!r}")
    beta = _default_beta(beta, c, "c")

    for label, (got, left, right, addend, offset) in _products(result, a, b, c, bias):
        left, right = _to_host(left), _to_host(right)
        left, right = left.mT if trans_a else left, right.mT if trans_b else right
        if trans_c:
            left, right = right.mT, left.mT
        terms = [(beta, addend), (1.0, offset)]
        expected = _expect(left, right, alpha, terms, activation, precision, worst_case)
        _compare(label, _to_host(got), expected)


def assert_symv_close(
    result: Any,
    a: Any,
    x: Any,
    y: Any = None,
    *,
    worst_case: bool = False,
    alpha: float = 1.0,
    beta: float | None = None,
    lower: bool = False,
    **ignored: Any,
) -> None:
    """Raise AssertionError unless `result` is `alpha * A @ x + beta * y`.

    A is the symmetric matrix that the upper (or lower) triangle of `a` defines; the rest of `a`
    may hold anything. The tolerances are those of `assert_gemm_close`.
    """
    __tracebackhide__ = True
    _check_keywords(ignored)
    stored = _to_host(a)
    if stored.ndim != 2 or stored.shape[0] != stored.shape[1]:
        raise ValueError(f"a must be a square matrix, but has shape {stored.shape}")
    below = np.tri(len(stored), dtype=bool)
    matrix = np.where(below if lower else below.T, stored, stored.T)
    terms = [(_default_beta(beta, y, "y"), y)]
    expected = _expect(matrix, _to_host(x), alpha, terms, None, "full", worst_case)
    _compare("result", _to_host(result), expected)


def _check_keywords(keywords: dict[str, Any]) -> None:
    for name in keywords:
        if name not in _IGNORED_KEYWORDS:
            raise TypeError(f"unexpected keyword argument {name!r}")


def _default_beta(beta: float | None, addend: Any, name: str) -> float:
    if beta and addend is None:
        raise ValueError(f"beta={beta} needs {name}: pass a copy taken before the call")
    return float(addend is not None) if beta is None else beta


def _to_host(operand: Any) -> _Array:
    array: _Array = gemmlet.asarray(operand).numpy()
    if array.dtype.name not in _FLOATS:
        raise TypeError(f"expected an array of {', '.join(_FLOATS)}, not of {array.dtype}")
    return array


def _is_list_of_arrays(operand: Any) -> bool:
    numbers = (list, tuple, int, float, np.generic)
    return isinstance(operand, list | tuple) and not any(isinstance(x, numbers) for x in operand)


def _products(*operands: Any) -> list[tuple[str, tuple[Any, ...]]]:
    """Names each product of a call and gives its operands: one product, unless there are lists."""
    __tracebackhide__ = True
    lists = [x for x in operands if _is_list_of_arrays(x)]
    if not lists:
        return [("result", operands)]
    count = len(lists[0])
    if lists[0] is not operands[0] or len(lists) == 1 or any(len(x) != count for x in lists):
        raise AssertionError(
            "the result must be a list just when an operand is, and all of one length; "
            f"the lists have lengths {[len(x) for x in lists]}"
        )
    columns = [x if _is_list_of_arrays(x) else [x] * count for x in operands]
    return [(f"result[{i}]", row) for i, row in enumerate(zip(*columns, strict=True))]


@np.errstate(all="ignore")
def _expect(
    a: _Array,
    b: _Array,
    alpha: float,
    terms: list[tuple[float, Any]],
    activation: str | None,
    precision: str,
    worst_case: bool,
) -> _Expected:
    """Applies the contract to `activation(alpha * a @ b + the sum of factor * term)`."""
    names = {a.dtype.name, b.dtype.name}
    sum_type = np.float64 if "float64" in names else np.float32
    tf32 = precision == "tf32" and sum_type is np.float32 and "float32" in names
    half = precision == "half" and names == {"float16"}
    limits = np.finfo(np.float16 if half else sum_type)
    truncates = tf32 or (sum_type is np.float32 and names != {"float32"})
    u = float(limits.eps) * (1.0 if truncates else 0.5)

    alpha = float(sum_type(alpha))
    if alpha == 0:
        a, b = np.zeros(a.shape), np.zeros(b.shape)
    magnitude = _sizes(a) @ _sizes(b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    value = alpha * (_float64_product(a, b) if sum_type is np.float64 else a @ b)
    scale = abs(alpha) * magnitude
    for factor, operand in terms:
        if operand is not None and sum_type(factor) != 0:
            term = float(sum_type(factor)) * _to_host(operand).astype(sum_type).astype(np.float64)
            value, scale = value + term, scale + np.abs(term)

    k = a.shape[-1]
    bound = (16 + (k if worst_case else 4 * math.sqrt(k))) * u * scale
    bound += (k + 16) * max(1.0, abs(alpha)) * float(limits.smallest_normal)  # underflow
    if tf32:
        bound += _TF32_PRODUCT_ERROR * abs(alpha) * magnitude
    unpromised = np.isfinite(value) & (np.maximum(scale, magnitude) > float(limits.max))
    bound = np.where(np.isfinite(value), bound, 0.0)

    if activation == "relu":
        value = np.maximum(value, 0.0)
    elif activation:
        unpromised |= value == -np.inf  # the formula gives NaN, and its limit 0
        bound = _GATED_SLOPE * bound + _GATE_ROUNDINGS * u * np.nan_to_num(np.abs(value), posinf=0)
        value = value * _GATES[activation](value)
    return _Expected(np.asarray(value), bound, unpromised)


def _sizes(x: _Array) -> _Array:
    """Tensor cores align a 16-bit subnormal's products as if it were the smallest normal number."""
    sizes = np.abs(x.astype(np.float64))
    least = float(_finfo(x.dtype).smallest_normal) if x.itemsize == 2 else 0.0
    return np.where(sizes > 0, np.maximum(sizes, least), sizes)


def _float64_product(a: _Array, b: _Array) -> _Array:
    """`a @ b` with far less error than float64 sums have, so that it can judge them.

    The leading bits of each row and column are few enough for their product to be exact, which
    leaves only the small remainder to be rounded.
    """
    bits = (53 - a.shape[-1].bit_length()) // 2

    def leading(x: _Array, axis: int) -> _Array:
        exponent = np.frexp(np.abs(x).max(axis, keepdims=True, initial=0.0))[1]
        return np.asarray(np.ldexp(np.trunc(np.ldexp(x, bits - exponent)), exponent - bits))

    a_high, b_high = leading(a, -1), leading(b, -min(b.ndim, 2))
    product = a_high @ b_high + (a_high @ (b - b_high) + (a - a_high) @ b)
    finite = np.isfinite(product)
    return np.asarray(product if finite.all() else np.where(finite, product, a @ b))


@np.errstate(all="ignore")
def _compare(label: str, result: _Array, expected: _Expected) -> None:
    __tracebackhide__ = True
    value, bound, unpromised = expected
    if result.shape != value.shape:
        raise AssertionError(f"{label} has shape {result.shape}, expected {value.shape}")

    limits = _finfo(result.dtype)
    largest = np.abs(value) + bound
    exponent = np.frexp(np.maximum(largest, float(limits.smallest_normal)))[1]
    half_spacing = np.ldexp(float(limits.eps), exponent - 2)
    bound = bound + np.where(np.isfinite(value), half_spacing, 0.0)

    got = result.astype(np.float64)
    error = np.abs(got - value)
    good = (error <= bound) | unpromised
    if good.all():
        return
    may_overflow = largest - half_spacing >= float(limits.max)
    good |= (got == value) | (np.isnan(got) & np.isnan(value))
    good |= may_overflow & (got == np.copysign(np.inf, value))
    if good.all():
        return

    excess = np.where(good, 0.0, np.nan_to_num(error / bound, nan=np.inf, posinf=np.inf))
    worst = tuple(int(i) for i in np.unravel_index(np.argmax(excess), np.shape(good)))
    raise AssertionError(
        f"{label}: {np.count_nonzero(~good)} of {np.size(good)} elements are outside their bounds\n"
        f"worst: {list(worst)} is {float(got[worst])!r}, expected {float(value[worst])!r}; "
        f"its error is {excess[worst]:.3g} times its bound of {bound[worst]:.3g}\n"
        f"where: {_locate(np.asarray(~good))}"
    )


def _locate(failed: _Array) -> str:
    """Says which batches, rows and columns hold the failures."""
    names = (["batch"] * (failed.ndim - 2) + ["row", "column"])[: failed.ndim]
    parts = []
    for name, indices, length in zip(names, np.argwhere(failed).T, failed.shape, strict=True):
        hit = np.unique(indices)
        first, last, plural = hit[0], hit[-1], "batches" if name == "batch" else name + "s"
        if len(hit) == length:
            parts.append(f"every {name}")
        elif len(hit) == length - first:
            parts.append(
                f"the last {name if first == last else f'{len(hit)} {plural}'} of {length}"
            )
        elif first == last:
            parts.append(f"{name} {first} of {length}")
        else:
            parts.append(f"{len(hit)} of {length} {plural} from {first} to {last}")
    return ", ".join(parts) or "the only element"


def _softmax(x: _Array) -> _Array:
    weights = np.exp(x - x.max(axis=-1, keepdims=True, initial=0.0))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _scaled(
    a: _Array, b: _Array, rng: np.random.Generator, decades: float
) -> tuple[_Array, _Array]:
    d = 10.0 ** (decades * rng.uniform(-0.5, 0.5, len(b)))
    return a * d, b / d[:, None]


def _cancelling(a: _Array, b: _Array) -> tuple[_Array, _Array]:
    half = len(b) // 2
    a[:, half : 2 * half], b[half : 2 * half] = a[:, :half], -b[:half]
    return a, b


def _timestamp(a: _Array, b: _Array, decades: float) -> tuple[_Array, _Array]:
    deviation = 3e7 if decades > 4 else 30
    a[:, :1], b[:1] = deviation * (57 + a[:, :1]), b[:1] / deviation
    return a, b


def _rbf(a: _Array, b: _Array, rng: np.random.Generator) -> tuple[_Array, _Array]:
    x, y, z = (rng.standard_normal((count, 2)) @ [1, 1j] for count in (len(a), *b.shape))
    return np.exp(-8 * abs(x[:, None] - y) ** 2), np.exp(-8 * abs(y[:, None] - z) ** 2)


def _one_hot(x: _Array) -> _Array:
    return np.asarray(x == x.max(axis=-1, keepdims=True, initial=-np.inf), float)


def _masked(a: _Array, rng: np.random.Generator, decades: float) -> _Array:
    return np.where(rng.random(a.shape) < 0.1, -1e30 if decades > 4 else -1e3, a)


# Each recipe turns two standard normal matrices into operands. `decades` is the range of scales
# that suits the type.
_Recipe = Callable[[_Array, _Array, np.random.Generator, float], tuple[_Array, _Array]]


def _each(change: Callable[[_Array, np.random.Generator], _Array]) -> _Recipe:
    return lambda a, b, rng, decades: (change(a, rng), change(b, rng))


_RECIPES: dict[str, _Recipe] = {
    "normal": _each(lambda z, rng: z),
    "uniform": _each(lambda z, rng: rng.uniform(-1, 1, z.shape)),
    "positive": _each(lambda z, rng: rng.uniform(0, 1, z.shape)),
    "lognormal": _each(lambda z, rng: np.exp(z)),
    "heavy_tailed": _each(lambda z, rng: z * np.exp(4 * rng.standard_normal(z.shape))),
    "integers": _each(lambda z, rng: rng.integers(-3, 4, z.shape)),
    "softmax": lambda a, b, rng, decades: (_softmax(4 * a), b),
    "scaled": _scaled,
    "identity": lambda a, b, rng, decades: (a, np.eye(*b.shape)),
    "cancelling": lambda a, b, rng, decades: _cancelling(a, b),
    "timestamp": lambda a, b, rng, decades: _timestamp(a, b, decades),
    "rbf": lambda a, b, rng, decades: _rbf(a, b, rng),
    "one_hot": lambda a, b, rng, decades: (_softmax(12 * a), _one_hot(b)),
    "masked": lambda a, b, rng, decades: (
        _masked(a, rng, decades),
        b * (rng.random(b.shape) < 0.1),
    ),
}

HARD_INPUTS: tuple[str, ...] = tuple(_RECIPES)
"""The kinds of data that `hard_inputs` makes."""


def hard_inputs(
    kind: str, m: int, n: int, k: int, *, dtype: Any = "float32", seed: int = 0
) -> tuple[_Array, _Array]:
    """Return finite NumPy matrices of shapes (m, k) and (k, n) that expose numerical shortcuts.

    `kind` is one of `HARD_INPUTS`. The same arguments give the same values. Most kinds are not
    zero-mean random data, so check their products with `worst_case=True`.
    """
    if kind not in _RECIPES:
        raise ValueError(f"kind must be one of {', '.join(HARD_INPUTS)}, not {kind!r}")
    numpy_type = gemmlet.empty((0,), dtype).dtype
    if numpy_type.name not in _FLOATS:
        raise TypeError(f"dtype must be one of {', '.join(_FLOATS)}, not {numpy_type}")
    rng = np.random.default_rng(seed)
    decades = 4 if numpy_type.name == "float16" else 24
    a, b = _RECIPES[kind](rng.standard_normal((m, k)), rng.standard_normal((k, n)), rng, decades)
    top = float(_finfo(numpy_type).max)
    return np.clip(a, -top, top).astype(numpy_type), np.clip(b, -top, top).astype(numpy_type)
