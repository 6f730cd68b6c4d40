"""Cases of attention, their results in float64, and the bounds of docs/attention.md."""

import math
from dataclasses import dataclass

import numpy as np

from support.operands import exact

U, TINY = 2.0**-24, 2.0**-122
LOWEST = np.finfo(np.float32).min


def _outliers(q, k, v, grad):
    q[..., :1] *= 30
    k[..., :1] *= 10
    v[..., -1:] *= 1000


def _attention_sink(q, k, v, grad):
    """The first key takes nearly all of the weight, and has a small value."""
    q += 1
    k[..., :1, :] += 2
    v[..., :1, :] *= 1e-3


def _zero_sink(q, k, v, grad):
    """The same with a value of 0, so that the results are made of tiny weights."""
    q[..., -1:] = 16
    k[..., :1, -1:] = 16
    v[..., :1, :] = 0


def _decades(length, span):
    return 10 ** (span * np.cos(np.arange(length, dtype=np.float32) ** 2))


def _uneven_rows(q, k, v, grad):
    for x, span in (q, 1), (v, 3), (grad, 9):
        x *= _decades(x.shape[-2], span)[:, None]
    grad[..., ::3, :] = 0


def _uneven_channels(q, k, v, grad):
    for x, span in (q, 4), (k, -4), (v, 8), (grad, -8):
        x *= _decades(x.shape[-1], span)


def _sparse(q, k, v, grad):
    """Some results are one tiny weight times a value."""
    q *= 10
    v *= v > 1.5
    grad *= grad > 1.5


def _times(*factors):
    return lambda *arrays: [np.multiply(x, f, out=x) for x, f in zip(arrays, factors, strict=True)]


def _plus(*offsets):
    return lambda *arrays: [np.add(x, f, out=x) for x, f in zip(arrays, offsets, strict=True)]


DATA = {
    "normal": _times(1, 1, 1, 1),
    "sharp": _times(10, 5, 1, 1),
    "one-hot": _times(1e3, 1e2, 1, 1),
    "flat": _times(1e-4, 1, 1, 1),
    "outliers": _outliers,
    "sink": _attention_sink,
    "zero sink": _zero_sink,
    "uneven rows": _uneven_rows,
    "uneven channels": _uneven_channels,
    "sparse": _sparse,
    "key offset": _plus(0, 100, 0, 0),
    "value offset": _plus(0, 0, 1000, 0),
    "huge": _times(1e18, 1e-18, 1e30, 1e-20),
    "tiny": _times(1e-12, 1e12, 1e-25, 1e10),
}

# From where a key is attended to, and normal numbers.
MASKS = {
    "bool": lambda kept, _: kept,
    "bias": lambda _, noise: (3 * noise).astype("float32"),
    "-inf": lambda kept, noise: np.where(kept, noise, -np.inf).astype("float32"),
    "lowest": lambda kept, _: np.where(kept, np.float32(0), LOWEST),
    "float64": lambda kept, _: np.where(kept, 0.0, -np.inf),
    "float16": lambda kept, noise: np.where(kept, noise, -np.inf).astype("float16"),
}


@dataclass(frozen=True)
class Case:
    q: tuple
    k: tuple = None  # by default that of q
    v: tuple = None  # by default that of k
    mask: tuple = None
    kind: str = "bool"
    causal: bool = False
    scale: float = None
    data: str = "normal"
    window: int = None  # the mask keeps keys this near to their row, and not random ones

    def __str__(self):
        return " ".join(
            f"{name}={x}" for name, x in vars(self).items() if x != getattr(Case, name, 0)
        )

    def arrays(self, seed=0):
        """q, k, v, the gradient of the result, and the mask."""
        rng = np.random.default_rng(seed)
        shapes = self.q, self.k or self.q, self.v or self.k or self.q
        q, k, v = (rng.standard_normal(shape, np.float32) for shape in shapes)
        batch = np.broadcast_shapes(q.shape[:-2], *(_repeated(x, q).shape[:-2] for x in (k, v)))
        grad = rng.standard_normal((*batch, q.shape[-2], v.shape[-1]), np.float32)
        DATA[self.data](q, k, v, grad)
        if self.mask is None:
            return q, k, v, grad, None
        kept = np.asarray(rng.random(self.mask) < 0.6)
        if self.window:
            kept[...] = abs(np.subtract.outer(*map(np.arange, self.mask[-2:]))) < self.window
        if kept.ndim >= 2 and kept.shape[-2] > 1:
            kept[..., 1, :] = False
        return q, k, v, grad, np.asarray(MASKS[self.kind](kept, rng.standard_normal(self.mask)))

    @property
    def options(self):
        return {"causal": self.causal, "scale": self.scale}


def _group(x, q):
    return (
        q.shape[-3] // x.shape[-3]
        if min(x.ndim, q.ndim) > 2 and 1 < x.shape[-3] < q.shape[-3]
        else 1
    )


def _repeated(x, q):
    return x if _group(x, q) == 1 else np.repeat(x, _group(x, q), axis=-3)


def _summed(gradient, x, q):
    """Over the heads that share `x`, and the axes along which it is broadcast."""
    if _group(x, q) > 1:
        shape = gradient.shape
        gradient = gradient.reshape(*shape[:-3], x.shape[-3], _group(x, q), *shape[-2:]).sum(-3)
    gradient = gradient.sum(tuple(range(gradient.ndim - x.ndim)))
    return gradient.sum(tuple(i for i, n in enumerate(x.shape) if n == 1), keepdims=True)


def _sums(terms):
    return (16 + 4 * math.sqrt(terms)) * U


def _row_sums(x):
    return x.sum(-1, keepdims=True)


def expected(q, k, v, grad, mask=None, causal=False, scale=None):
    """The result and the three gradients, each with the bound on its error."""
    given = q, k, v
    q, k, v, grad = exact(q), exact(_repeated(k, q)), exact(_repeated(v, q)), exact(grad)
    rows, keys, d = q.shape[-2], k.shape[-2], q.shape[-1]
    scale = 1 / math.sqrt(max(d, 1)) if scale is None else scale
    scores = np.broadcast_to(scale * (q @ k.mT), (*grad.shape[:-1], keys))
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else exact(mask))
    if causal:
        scores = np.where(np.tri(rows, keys, dtype=bool), scores, -np.inf)
    seen = scores != -np.inf
    below = scores - np.nan_to_num(scores.max(-1, keepdims=True, initial=-np.inf), neginf=0)
    p = np.exp(below)
    p /= np.maximum(_row_sums(p), 1)

    slack = _sums(d) * abs(scale) * (abs(q) @ abs(k).mT)
    slack = slack + U * (16 + np.where(seen, abs(scores) + abs(below), 0))
    p_error = p * (slack + _row_sums(p * slack)) + TINY * seen
    dp, dp_error = grad @ v.mT, _sums(v.shape[-1]) * (abs(grad) @ abs(v).mT)
    centred = dp - _row_sums(p * dp)
    ds = scale * p * centred
    mean_error = _row_sums(p * (dp_error + 16 * U * abs(dp)) + p_error * abs(centred))
    ds_error = abs(scale) * (p_error * abs(centred) + p * (dp_error + mean_error)) + TINY

    def product(a, a_error, b, terms):
        return a @ b, (a_error + _sums(terms) * abs(a)) @ abs(b) + TINY

    heads = math.prod(grad.shape[:-2])
    gradients = [
        product(ds, ds_error, k, heads * keys),
        product(ds.mT, ds_error.mT, q, heads * rows),
        product(p.mT, p_error.mT, grad, heads * rows),
    ]
    return [product(p, p_error, v, keys)] + [
        (_summed(value, x, given[0]), _summed(bound, x, given[0]))
        for (value, bound), x in zip(gradients, given, strict=True)
    ]


def assert_within(results, expectations):
    __tracebackhide__ = True
    names = "out", "dq", "dk", "dv"
    for name, result, (value, bound) in zip(names, results, expectations, strict=False):
        result = exact(result)
        assert result.shape == value.shape, name
        wrong = np.argwhere(~(abs(result - value) <= bound))
        assert not wrong.size, (
            f"{name} is wrong in {len(wrong)} elements: at {(at := tuple(wrong[0]))} "
            f"it is {result[at]}, not {value[at]} ± {bound[at]}"
        )


SHAPES = [
    Case((1, 1)),
    Case((5, 3), (7, 3), (7, 2)),
    Case((2, 3, 17, 8), causal=True),
    Case((2, 3, 33, 32), (2, 3, 65, 32), causal=True),
    Case((3, 70, 16), (3, 31, 16), causal=True),
    Case((1, 2, 197, 64)),
    Case((2, 130, 80), (2, 257, 80), (2, 257, 96), scale=0.3),
    Case((1, 520, 128), causal=True),
    Case((450, 24), (1100, 24), scale=-0.2),
    Case((1300, 8), causal=True, mask=(1300,)),
    Case((3, 5), (9001, 5), mask=(9001,), kind="-inf"),
    Case((9, 200), (12, 200), (12, 150)),
    Case((700, 3, 4, 4)),
    Case((2, 9, 4), scale=0.0),
    Case((2, 130, 20), scale=0.0, causal=True),
    Case((150, 2, 70, 4), (150, 1, 140, 4)),
    *(Case((4, 330, d), (2, 200, d), causal=True) for d in (48, 72, 100)),
    Case((2, 70, 128), (2, 330, 128), (2, 330, 40), causal=True),
    # Grouped heads, and one row at a time as in decoding.
    Case((2, 8, 19, 16), (2, 2, 23, 16)),
    Case((2, 6, 19, 16), (2, 3, 19, 16), causal=True),
    Case((3, 8, 1, 64), (3, 2, 300, 64), mask=(3, 1, 1, 300)),
    Case((3, 4, 1, 8), (3, 2, 30, 8), mask=(3, 4, 1, 30), kind="bias"),
    Case((2, 4, 6, 8), (2, 1, 10, 8), mask=(6, 10)),
    Case((2, 4, 6, 8), (2, 2, 10, 8), (2, 1, 10, 3), mask=(2, 4, 6, 10)),
    # Broadcasts.
    Case((3, 2, 5, 4), (2, 7, 4)),
    Case((5, 4), (3, 2, 7, 4)),
    Case((1, 4), (3, 1, 7, 4), (1, 2, 7, 5)),
    Case((2, 1, 1, 4), (7, 4), (2, 3, 7, 5), causal=True),
    Case((2, 1, 3, 6, 5, 4), (1, 2, 3, 2, 7, 4), (2, 2, 1, 2, 7, 4), mask=(2, 1, 6, 1, 7)),
    Case((2, 5, 4), mask=()),
    Case((2, 5, 4), mask=(5, 1), kind="-inf"),
    # Something is empty.
    Case((2, 0, 4), (2, 3, 4)),
    Case((2, 3, 4), (2, 0, 4), causal=True, mask=(3, 0)),
    Case((2, 3, 0), (2, 5, 0), (2, 5, 4)),
    Case((2, 3, 4), (2, 5, 4), (2, 5, 0)),
    Case((0, 2, 3, 4), (1, 2, 5, 4)),
    Case((1, 2, 3, 4), (0, 2, 5, 4)),
    Case((2, 0, 3, 4), (2, 0, 5, 4)),
]
CASES = [
    *SHAPES,
    *(Case((2, 2, 45, 32), (2, 2, 300, 32), mask=(2, 1, 45, 300), kind=kind) for kind in MASKS),
    # Whole tiles are hidden, kept, or given one addend.
    *(Case((2, 390, 16), mask=(390, 390), kind=kind, window=140) for kind in ("bool", "lowest")),
    Case((4, 270, 128), (2, 400, 128), mask=(4, 1, 400), window=100),
    Case((1, 450, 64), mask=(450, 450), window=30, causal=True),
    *(Case((2, 150, 64), causal=causal, data=data) for data in DATA for causal in (False, True)),
]
