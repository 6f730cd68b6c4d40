"""The one list of searches for nearest neighbours, and how each is put through every kernel."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import cycle, product

import numpy as np

import gemmlet as gl
from gemmlet._options import METRICS
from support.neighbours import Truth, assert_identical
from support.operands import FLOATS, Operand, fetch
from support.point_sets import HARD_KINDS, point_set

# The others must give the bits of the first.
SEARCH_KERNELS = {
    "cpu": ("reference", "filter", "auto"),
    "cuda": ("reference", "exhaustive", "portable_filter", "filter", "sort", "auto"),
}
BYTES = "uint8", "int8"


def kernels_for(device, k):
    return ("sort", "auto") if device == "cuda" and k > 1024 else SEARCH_KERNELS[device]


@dataclass(frozen=True)
class Search:
    """A layout has the words of `operands.element_strides`, and these:

    shifted      the first element is one past an aligned address
    same_rows    the first row is broadcast
    same_cols    the first column is broadcast
    """

    q: int
    n: int
    d: int
    k: int
    metric: str = "l2"
    kind: str = "normal"
    dtype: str = "float32"
    query_dtype: str | None = None  # if it is not the points'
    queries: str = ""  # layouts
    points: str = ""
    seed: int = 0

    def __str__(self):
        given = (f for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Search({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in given)})"


def _stored(values, layout):
    rows, cols = (1 if word in layout else None for word in ("same_rows", "same_cols"))
    return values[:rows, :cols]


def _placed(values, device, layout):
    """The operand between its guard bands, and the array to pass."""
    stored = _stored(values, layout)
    operand = Operand(stored, device, layout, shift=int("shifted" in layout))
    if stored.shape == values.shape:
        return operand, operand.array
    t = gl.asarray(operand.array)
    strides = [stride * (length > 1) for stride, length in zip(t.strides, t.shape, strict=True)]
    return operand, gl.from_pointer(
        t.ptr, values.shape, t.dtype, strides=strides, device=device, owner=t
    )


class Trial:
    """A search's data and truth, which serve every back end."""

    def __init__(self, search):
        self.search = s = search
        self.layouts = s.queries, s.points
        drawn = point_set(s.kind, s.q, s.n, s.d, s.dtype, s.query_dtype, s.seed)
        self.values = [
            np.broadcast_to(_stored(x, layout), x.shape)
            for x, layout in zip(drawn, self.layouts, strict=True)
        ]

    @cached_property
    def truth(self):
        exact = self.search.kind in ("integers", "bytes") and self.search.metric != "cosine"
        return Truth(*self.values, self.search.metric, exact)

    def faults(self, device):
        """What is wrong with each kernel's result. Other layouts must not change a bit of it."""
        s = self.search
        placed = [
            _placed(x, device, layout) for x, layout in zip(self.values, self.layouts, strict=True)
        ]
        calls = {kernel: ([x for _, x in placed], kernel) for kernel in kernels_for(device, s.k)}
        if any(self.layouts):
            calls["auto, on host copies"] = [np.ascontiguousarray(x) for x in self.values], "auto"

        results = {}
        for name, (arrays, kernel) in calls.items():
            try:
                result = gl.nearest(*arrays, s.k, metric=s.metric, device=device, kernel=kernel)
                results[name] = [fetch(x) for x in result]
            except Exception as error:
                error.add_note(f"{name}: {s}")
                raise
        for fault in disagreements(results, self.truth, s.k):
            yield f"{s}, {fault}"
        for operand, _ in placed:
            operand.assert_untouched()


def disagreements(results, truth, k):
    """Of named results, which must all be right and have the bits of the first."""
    first, judged = next(iter(results.values())), set()
    for name, result in results.items():
        key = tuple(fetch(x).tobytes() for x in result)
        try:
            if key not in judged:
                truth.check(result, k)
                judged.add(key)
            assert_identical(result, first)
        except AssertionError as error:
            yield f"{name}: {error}"


def assert_none(faults):
    __tracebackhide__ = True
    faults = list(faults)
    if faults:
        raise AssertionError("\n".join([f"{len(faults)} faults", *faults[:12]]))


def _varied(shapes, **variant):
    """Each (q, n, d, k) on integers, whose ties test the order too, and on normal data."""
    for shape, exact, rounded in zip(shapes, cycle(METRICS[:2]), cycle(METRICS)):
        yield Search(*shape, exact, "integers", **variant)
        yield Search(*shape, rounded, **variant)


def _around(*edges):
    return [edge + step for edge in edges for step in (-1, 0, 1)]


def _types():
    for (dtype, query_dtype), metric in product(product(FLOATS, repeat=2), METRICS):
        d = 72 if dtype == query_dtype or metric == "l2" else 37
        yield Search(9, 600, d, 5, metric, "normal", dtype, query_dtype)
    for dtype in FLOATS:
        yield from _varied([(130, 400, 24, 1), (3, 1100, 67, 40)], dtype=dtype)


def _bytes():
    """The longest sums that float32 holds, and the next; and every way of loading."""
    for dtypes, metric, d in [
        (("uint8", "uint8"), "l2", 258),
        (("uint8", "int8"), "l2", 114),
        (("uint8", "uint8"), "dot", 258),
        (("int8", "int8"), "dot", 1024),
        (("int8", "uint8"), "dot", 514),
    ]:
        yield from (Search(9, 300, x, 7, metric, "bytes", *dtypes) for x in (d, d + 1, 2051))
    for dtype, other, metric in product(BYTES, BYTES + tuple(FLOATS), METRICS):
        yield Search(20, 400, 24, 5, metric, "bytes", dtype, other)
        yield Search(5, 200, 13, 40, metric, "bytes", other, dtype)
    for layout, dtype in zip(LAYOUTS, cycle(BYTES)):
        yield Search(40, 300, 36, 3, "l2", "bytes", dtype, queries=layout, points=layout)


LAYOUTS = ["col", "col padded", "col shifted", "padded", "aligned", "shifted", "aligned shifted"]
LAYOUTS += ["strided", "reversed", "col reversed", "upside_down", "same_rows", "same_cols"]


def _layouts():
    pairs = [pair for x in LAYOUTS for pair in ((x, ""), ("", x), (x, x))]
    shapes = cycle([(20, 520, 40, 6), (70, 300, 35, 1), (3, 700, 136, 9), (17, 260, 7, 33)])
    dtypes = cycle(["float32", "float16", "float32", "float64", "bfloat16"])
    metrics = cycle(["l2", "dot", "l2", "cosine", "l2", "cosine", "dot"])
    for (queries, points), shape, dtype, metric in zip(
        pairs, shapes, dtypes, metrics, strict=False
    ):
        yield Search(*shape, metric, dtype=dtype, queries=queries, points=points)
    for shape in [(1, 300, 9, 4), (9, 1, 9, 1), (9, 300, 1, 4)]:
        yield Search(*shape, queries="wild", points="wild")


def _hard(kind, turn):
    for i, metric in enumerate(METRICS):
        yield Search(18, 2500, 40, 10, metric, kind)
        yield Search(*[(40, 1100, 8, 1), (5, 4200, 24, 100)][(i + turn) % 2], metric, kind)
        dtype = ("float64", "float16", "bfloat16")[(i + turn) % 3]
        yield Search(6, 900, 20, (1, 7)[(i + turn + 1) % 2], metric, kind, dtype)
    yield Search(6, 900, 20, 4, "l2", kind, "float64", seed=1)


SEARCHES = {
    "queries": _varied(
        (q, 330, 12, k) for q, k in zip([1, 2, 7, *_around(16, 64, 128), 257], cycle([3, 1, 10]))
    ),
    "points": _varied(
        (19, n, 12, min(n, k))
        for n, k in zip([1, 2, 3, *_around(32, 64, 128, 256, 512, 4096)], cycle([1, 2, 10, 1, 31]))
    ),
    "widths": _varied(
        (17, 300, d, k)
        for d, k in zip([0, 0, 0, 1, 1, 2, 3, *_around(8, 32, 64, 128), 320, 769], cycle([4, 1]))
    ),
    "neighbours": _varied(
        [
            *((6, 3000, 10, k) for k in [2, *_around(32, 128, 512), 1023, 1024]),
            *((18, n, 5, n) for n in (2, 33, 129, 1000, 1024)),
            (130, 1025, 3, 1024),
        ]
    ),
    "many neighbours": [
        *_varied(
            [(3, 1025, 4, 1025), (700, 1100, 3, 1090), (9, 9000, 7, 2500), (2, 70_001, 5, 33_000)]
        ),
        *(Search(4, 5000, 6, 1500, kind=kind) for kind in ("all ties", "mostly NaN", "best last")),
        Search(4, 5000, 6, 1500, "cosine", dtype="float64"),
        # With so few queries, several blocks of a GPU sort for each.
        *(Search(3, 30_000, 3, 1500, kind=kind) for kind in ("all ties", "mostly NaN")),
        Search(2, 30_000, 3, 40, "dot", dtype="float64"),
    ],
    "bytes": _bytes(),
    "lopsided": _varied(
        [(1, 70_001, 8, 1), (2, 40_000, 16, 1024), (20_001, 20, 8, 1), (9000, 70, 3, 5)]
    ),
    "types": _types(),
    "layouts": _layouts(),
    "long sums": (
        Search(4, 260, d, k, metric, kind)
        for kind in ("positive", "truncated sums", "worst rounding")
        for metric, d, k in [("l2", 4100, 3), ("dot", 4100, 1), ("cosine", 1000, 3)]
    ),
    **{kind: _hard(kind, turn) for turn, kind in enumerate(HARD_KINDS)},
}
SEARCHES = {name: list(searches) for name, searches in SEARCHES.items()}
