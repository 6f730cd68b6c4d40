"""The operands that `gemmlet.testing` offers."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import gemmlet

_Array = NDArray[Any]

finfo: Callable[[Any], Any] = ml_dtypes.finfo  # NumPy's does not know bfloat16

DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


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
    "small_imaginary": _each(lambda z, rng: z),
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
    if numpy_type.name not in DTYPES:
        raise TypeError(f"dtype must be one of {', '.join(DTYPES)}, not {numpy_type}")
    rng = np.random.default_rng(seed)
    decades = 4 if numpy_type.name == "float16" else 24
    # The parts are halves of one larger product, so that they share whatever lies along k.
    parts = 2 if numpy_type.kind == "c" else 1
    a, b = rng.standard_normal((parts * m, k)), rng.standard_normal((k, parts * n))
    top = float(finfo(numpy_type).max)
    a, b = (np.clip(x, -top, top) for x in _RECIPES[kind](a, b, rng, decades))
    if parts == 2:
        unit = 1j * float(finfo(numpy_type).eps) if kind == "small_imaginary" else 1j
        a, b = a[:m] + unit * a[m:], b[:, :n] + unit * b[:, n:]
    return a.astype(numpy_type), b.astype(numpy_type)
