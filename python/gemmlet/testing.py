"""Check a product, search, solve or factorisation, from any library, by the accuracy contract.

Tolerances are derived from the operands, so there is no `rtol` to tune.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gemmlet
from gemmlet._contract import Sums, rounding_bound
from gemmlet._hard_inputs import DTYPES, HARD_INPUTS, finfo, hard_inputs
from gemmlet._neighbours import Judge
from gemmlet._options import METRICS, PRECISIONS, Metric, Precision, check_choice
from gemmlet._peers import is_torch
from gemmlet._residuals import JUDGES, THRESHOLD

__all__ = [
    "HARD_INPUTS",
    "assert_backward_stable",
    "assert_gemm_close",
    "assert_nearest_close",
    "assert_symv_close",
    "hard_inputs",
    "residual_ratios",
]

_Array = NDArray[Any]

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


class _Term(NamedTuple):
    """One real term of a result, to be multiplied by i to the `power`."""

    power: int
    value: _Array
    size: _Array  # its share of S
    magnitude: _Array | None = None  # |A||B|, if it is a product


def assert_gemm_close(
    result: Any,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    worst_case: bool = False,
    alpha: complex = 1.0,
    beta: complex | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_c: bool = False,
    conj_a: bool = False,
    conj_b: bool = False,
    bias: Any = None,
    activation: Literal["relu", "gelu", "silu", "gelu_exact"] | None = None,
    precision: Precision = "full",
    **ignored: Any,
) -> None:
    """Raise AssertionError unless `result` is `activation(alpha * a @ b + beta * c + bias)`.

    Operands and keywords are those of `gemm`, `gemm_batched` (lists included) or `matmul`, on any
    device; `c` must hold the values that it had before the call. With
    S = |alpha||A||B| + |beta||C| + |bias| and u the unit roundoff of the sums, each element may
    be off by (16 + 4 sqrt(k)) u S, the bound for zero-mean random data, plus one rounding to the
    type of `result`. `worst_case=True` allows (k + 16) u S, which holds for any data.
    Real and imaginary parts are checked apart, each as the real sum that it is.
    """
    __tracebackhide__ = True
    _check_keywords(ignored)
    check_choice("activation", activation, (None, "relu", *_GATES))
    check_choice("precision", precision, PRECISIONS)
    beta = _default_beta(beta, c, "c")

    for label, (got, left, right, addend, offset) in _products(result, a, b, c, bias):
        left, right = _to_host(left, conj_a), _to_host(right, conj_b)
        left, right = left.mT if trans_a else left, right.mT if trans_b else right
        if trans_c:
            left, right = right.mT, left.mT
        terms = [(beta, addend), (1.0, offset)]
        expected = _expect(left, right, alpha, terms, activation, precision, worst_case)
        _compare_parts(label, _to_host(got), expected)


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
    _compare_parts("result", _to_host(result), expected)


def assert_nearest_close(
    result: Any, queries: Any, points: Any, k: int = 1, *, metric: Metric = "l2", **ignored: Any
) -> None:
    """Raise AssertionError unless `result` is the `(scores, indices)` of the k best points.

    The arguments are those of `nearest`, on any device. Each score must be within its error bound,
    the scores must be sorted, and no point that is surely better than the last may be left out. So
    points that tie, or are too close for rounding to tell apart, may come in either order.
    """
    __tracebackhide__ = True
    _check_keywords(ignored)
    check_choice("metric", metric, METRICS)
    queries, points = map(_as_numpy, (queries, points))
    k = operator.index(k)
    if any(
        x.dtype.kind == "c" or x.dtype.name not in (*DTYPES, "uint8", "int8")
        for x in (queries, points)
    ):
        raise TypeError("queries and points must be real floats, uint8 or int8")
    if queries.ndim > 2 or points.ndim != 2 or queries.shape[-1:] != points.shape[1:]:
        raise ValueError(
            "queries must have shape (q, d) or (d,), and points (n, d), "
            f"not {queries.shape} and {points.shape}"
        )
    if not 1 <= k <= len(points):
        raise ValueError(f"k must be from 1 to the number of points, {len(points)}, not {k}")
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise AssertionError("the result must be a pair, (scores, indices)")

    scores, indices = map(_fetched, result)
    if fault := Judge(queries, points, metric).verdict(scores, indices, k).fault:
        raise AssertionError(fault)


def residual_ratios(
    result: Any, function: Callable[..., Any] | str, /, *args: Any, **keywords: Any
) -> dict[str, _Array]:
    """LAPACK's test ratios for `result`, as the value of `function(*args, **keywords)`.

    `function` is one of `gemmlet.linalg`, or its name. Each ratio is a residual over the rounding
    error that a backward stable method may leave, and has an element for each matrix of the stack.
    Under 30 is right. NaN, or a broken rule such as the order of eigenvalues, gives infinity.
    """
    name = function if isinstance(function, str) else function.__name__
    check_choice("function", name, tuple(JUDGES))
    for keyword in ("check", "device", "stream"):
        keywords.pop(keyword, None)
    with np.errstate(all="ignore"):
        ratios = JUDGES[name](
            *map(_fetched, (result, *args)), **{key: _fetched(x) for key, x in keywords.items()}
        )
    return {what: np.where(np.isnan(ratio), np.inf, ratio) for what, ratio in ratios.items()}


def assert_backward_stable(
    result: Any, function: Callable[..., Any] | str, /, *args: Any, **keywords: Any
) -> None:
    """Raise AssertionError unless every one of `residual_ratios` is under 30."""
    __tracebackhide__ = True
    faults = []
    for what, ratios in residual_ratios(result, function, *args, **keywords).items():
        if failed := np.count_nonzero(ratios >= THRESHOLD):
            worst = [int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape)]
            where = f" at {worst}; {failed} of {ratios.size} matrices fail" if worst else ""
            faults.append(f"the ratio for {what} is {ratios.max():.3g}{where}")
    if faults:
        name = getattr(function, "__name__", function)
        raise AssertionError("\n".join([f"{name} has ratios of {THRESHOLD:g} or more", *faults]))


def _fetched(x: Any) -> Any:
    """An argument or result of `gemmlet.linalg`, with NumPy arrays in place of any others."""
    if isinstance(x, str | int | np.bool_):
        return x
    if isinstance(x, tuple) and all(hasattr(item, "shape") for item in x):
        return tuple(map(_fetched, x))
    return _as_numpy(x)


def _check_keywords(keywords: dict[str, Any]) -> None:
    for name in keywords:
        if name not in _IGNORED_KEYWORDS:
            raise TypeError(f"unexpected keyword argument {name!r}")


def _default_beta(beta: complex | None, addend: Any, name: str) -> complex:
    if beta and addend is None:
        raise ValueError(f"beta={beta} needs {name}: pass a copy taken before the call")
    return float(addend is not None) if beta is None else beta


def _detached(x: Any) -> Any:
    """A check reads values alone, so it loses no derivative."""
    return x.detach() if is_torch(type(x)) else x


def _as_numpy(operand: Any) -> _Array:
    return gemmlet.asarray(_detached(operand)).numpy()


def _to_host(operand: Any, conjugate: bool = False) -> _Array:
    array = _as_numpy(operand)
    if array.dtype.name not in DTYPES:
        raise TypeError(f"expected an array of {', '.join(DTYPES)}, not of {array.dtype}")
    return array.conj() if conjugate and array.dtype.kind == "c" else array


def _parts(x: _Array) -> list[_Array]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def _is_list_of_arrays(operand: Any) -> bool:
    numbers = (list, tuple, int, float, complex, np.generic)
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
    alpha: complex,
    addends: list[tuple[complex, Any]],
    activation: str | None,
    precision: str,
    worst_case: bool,
) -> list[_Expected]:
    """Applies the contract to `activation(alpha * a @ b + the sum of factor * addend)`.

    The answer is for the real part and, if anything adds to that, the imaginary part.
    """
    alpha, addends = _detached(alpha), [(_detached(factor), x) for factor, x in addends]
    sums = Sums({a.real.dtype.name, b.real.dtype.name}, precision)
    k = a.shape[-1] * min(len(_parts(a)), len(_parts(b)))

    terms = _terms(a, b, alpha, addends, sums.type)
    expected = []
    for part in range(1 + any(term.power % 2 for term in terms)):
        value = scale = scaled_product = magnitude = np.zeros(terms[0].value.shape)
        for term in (term for term in terms if term.power % 2 == part):
            value, scale = (
                value + (term.value if term.power < 2 else -term.value),
                scale + term.size,
            )
            if term.magnitude is not None:
                scaled_product, magnitude = scaled_product + term.size, magnitude + term.magnitude
        bound = sums.bound(scale, k, worst_case, alpha)
        if sums.tf32:
            bound += _TF32_PRODUCT_ERROR * scaled_product
        unpromised = np.isfinite(value) & (np.maximum(scale, magnitude) > float(sums.limits.max))
        bound = np.where(np.isfinite(value), bound, 0.0)
        expected.append(_activated(_Expected(value, bound, unpromised), activation, sums.roundoff))
    if activation and len(expected) > 1:
        raise TypeError("an activation needs a real result")
    return expected


def _terms(
    a: _Array, b: _Array, alpha: complex, addends: list[tuple[complex, Any]], sum_type: type[Any]
) -> list[_Term]:
    """Multiplies out the parts. The first term has the shape of the product."""

    def factors(scalar: complex) -> list[tuple[int, float]]:
        rounded = (float(sum_type(x)) for x in (complex(scalar).real, complex(scalar).imag))
        return [(power, x) for power, x in enumerate(rounded) if x != 0]

    if not factors(alpha):
        a, b = np.zeros(a.shape), np.zeros(b.shape)
    multiply = _float64_product if sum_type is np.float64 else np.matmul
    terms = []
    for (i, x), (j, y) in itertools.product(enumerate(_parts(a)), enumerate(_parts(b))):
        product = multiply(x.astype(np.float64), y.astype(np.float64))
        magnitude = _sizes(x) @ _sizes(y)
        for power, factor in factors(alpha) or [(0, 0.0)]:
            terms.append(_Term(i + j + power, factor * product, abs(factor) * magnitude, magnitude))
    for scalar, operand in addends:
        for power, factor in [] if operand is None else factors(scalar):
            for i, x in enumerate(_parts(_to_host(operand))):
                value = factor * x.astype(sum_type).astype(np.float64)
                terms.append(_Term(i + power, value, np.abs(value)))
    return terms


def _activated(expected: _Expected, activation: str | None, u: float) -> _Expected:
    value, bound, unpromised = expected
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
    least = float(finfo(x.dtype).smallest_normal) if x.itemsize == 2 else 0.0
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


def _compare_parts(label: str, result: _Array, expected: list[_Expected]) -> None:
    __tracebackhide__ = True
    shape = np.broadcast_shapes(*(part.value.shape for part in expected))
    if result.shape != shape:
        raise AssertionError(f"{label} has shape {result.shape}, expected {shape}")
    if result.dtype.kind != "c":
        if len(expected) > 1:
            raise AssertionError(f"{label} is {result.dtype}, expected a complex type")
        return _compare(label, result, expected[0])

    zero = _Expected(np.zeros(shape), np.zeros(shape), expected[0].unpromised)
    real, imag = expected if len(expected) > 1 else (expected[0], zero)
    # Which part an infinity turns to NaN depends on whether zeros are multiplied, so either may.
    lost = ~(np.isfinite(real.value) & np.isfinite(imag.value)) & ~np.isfinite(result)
    for name, part in ("real", real), ("imag", imag):
        excused = part._replace(unpromised=part.unpromised | lost)
        _compare(f"{label}.{name}", getattr(result, name), excused)


@np.errstate(all="ignore")
def _compare(label: str, result: _Array, expected: _Expected) -> None:
    __tracebackhide__ = True
    value, bound, unpromised = expected
    largest = np.abs(value) + bound
    half_spacing = rounding_bound(largest, result.dtype)
    bound = bound + np.where(np.isfinite(value), half_spacing, 0.0)

    got = result.astype(np.float64)
    error = np.abs(got - value)
    good = (error <= bound) | unpromised
    if good.all():
        return
    may_overflow = largest - half_spacing >= float(finfo(result.dtype).max)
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
