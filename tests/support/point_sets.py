"""Queries and points made to mislead a search that filters in low precision.

The GPU's filter takes a median of some points for its origin, rounds each vector to float16 under
a scale of its own, and keeps the best two of each bin of points that lie a fixed stride apart.
"""

import math
from functools import partial

import ml_dtypes
import numpy as np

# Few enough near-ties for a filter to settle them itself, and more than the usual k.
GROUP = 32


class Draw:
    """Each kind of data is a method that returns q queries and then n points, in float64."""

    def __init__(self, q, n, d, dtype, seed):
        self.rng = np.random.default_rng(seed)
        self.q, self.count, self.d = q, q + n, d
        info = ml_dtypes.finfo(dtype)
        self.eps, self.tiny, self.max = float(info.eps), float(info.tiny), float(info.max)

    def _centres(self, count):
        """For each row, one of so many normal vectors."""
        count = max(count, 1)
        return self.rng.standard_normal((count, self.d))[self.rng.integers(count, size=self.count)]

    def _some_rows(self, share):
        return self.rng.random((self.count, 1)) < share

    def _signed(self, magnitudes):
        """Groups that share their signs, so that every product of a query with its own group is
        positive. Half of the points are zero, which holds the median at the origin."""
        rows = np.sign(self._centres(self.count // GROUP // 2)) * magnitudes
        rows[self.q :] *= self._some_rows(0.5)[self.q :]
        return rows

    def normal(self, scale=1.0, offset=0.0):
        return scale * self.rng.standard_normal((self.count, self.d)) + offset

    def integers(self):
        return self.rng.integers(-3, 4, (self.count, self.d)).astype(float)

    def scaled_columns(self):
        return self.normal(10 ** self.rng.uniform(-6, 6, self.d))

    def timestamps(self):
        rows = self.normal()
        rows[:, :1] = 1.7e9 + 3e7 * rows[:, :1]
        return rows

    def heavy_tails(self):
        return self.normal(np.exp(self.normal(4)))

    def mixed_norms(self, decades=30):
        return self.normal(10 ** (decades * self.rng.uniform(-0.5, 0.5, (self.count, 1))))

    def outliers(self):
        return self.normal(np.where(self._some_rows(0.01), 1e9, 1))

    def far_queries(self):
        rows = self.normal()
        rows[: self.q] *= 1e6
        return rows

    def near_ties(self, gap=None):
        """By default, the points of a group differ in their last bit."""
        rows = self._centres(self.count // GROUP) * self.normal(gap or self.eps, 1)
        rows[: self.q : 2] += self.normal()[: self.q : 2]
        return rows

    def sphere(self):
        """Every point is nearly as far from the queries as any other."""
        rows = self.normal()
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        rows[: self.q] *= 2**-14
        return rows

    def periodic(self, period):
        """A query's neighbours are a multiple of `period` apart, and so crowd into a few bins."""
        centres = self.rng.standard_normal((period, self.d))
        return self.normal(0.05, centres[np.arange(self.count) % period])

    def worst_rounding(self):
        """All of a vector's elements lose nearly half a unit of float16, or all gain it. A few
        larger elements make the points that lose the best ones."""
        loses = self._some_rows(0.25)
        larger = loses & (self.rng.random((self.count, self.d)) < 0.05)
        halves = 1 + np.where(loses, -1, 1) * self.rng.uniform(2**-9, 2**-8, larger.shape)
        rows = self._signed(1 + 2**-11 * (halves + 2 * larger))
        rows[: self.q] *= 2
        return rows

    def positive(self):
        return self.rng.random((self.count, self.d))

    def truncated_sums(self):
        """Near-ties that float16 holds exactly, so that only the additions err."""
        common = self.rng.integers(1024, 2047, self.d)
        return self._signed((common + (self.rng.random((self.count, self.d)) < 0.01)) / 1024)

    def clusters(self, count, distance=1.0, spread=0.0):
        return self.normal(spread, distance * self._centres(count))

    def duplicates(self):
        return self._centres(self.count // 6)

    def all_ties(self):
        rows = self.normal()
        rows[self.q :] = rows[-1]
        return rows

    def in_order(self, step):
        """By any metric, each point is better than the last (step 1) or worse (step -1)."""
        start, end = np.linalg.qr(self.rng.standard_normal((max(self.d, 2), 2)))[0][: self.d].T
        angles = np.linspace(0, 1.4, self.count)[::step, None]
        rows = np.cos(angles) * start + np.sin(angles) * end
        rows[: self.q] = self.normal(0.01, end)[: self.q]
        return rows

    def zeros(self, share):
        rows = self.normal() * ~self._some_rows(share)
        rows[0] = 0
        return rows

    def sparse(self):
        return self.normal() * (self.rng.random((self.count, self.d)) < 0.05)

    def spoiled(self, values, points=0.0, queries=0.0):
        """These shares of the rows have one of `values`, in one of three columns."""
        rows = self.normal()
        shares = np.where(np.arange(self.count) < self.q, queries, points)
        chosen = np.flatnonzero(self.rng.random(self.count) < shares)
        if self.d:
            columns = self.rng.choice([0, self.d // 2, self.d - 1], len(chosen))
            rows[chosen, columns] = self.rng.choice(values, len(chosen))
        return rows


INFINITIES = (np.inf, -np.inf)
HARD_KINDS = {
    **{f"offset 1e{e}": partial(Draw.normal, offset=10.0**e) for e in (3, 5, 7)},
    "offset that leaves 12 bits": lambda x: x.normal(offset=2**-12 / x.eps),  # 1e12 in float64
    "scaled columns": Draw.scaled_columns,
    "timestamps": Draw.timestamps,
    "heavy tails": Draw.heavy_tails,
    "mixed norms": Draw.mixed_norms,
    "norms of any size": lambda x: x.mixed_norms(2 * math.log10(x.max)),
    "outliers": Draw.outliers,
    "far queries": Draw.far_queries,
    "ties in float16": partial(Draw.near_ties, gap=2**-13),
    "ties to the last bit": Draw.near_ties,
    "sphere": Draw.sphere,
    "period 128": partial(Draw.periodic, period=128),
    "period 1024": partial(Draw.periodic, period=1024),
    "worst rounding": Draw.worst_rounding,
    "positive": Draw.positive,
    "truncated sums": Draw.truncated_sums,
    "clusters": partial(Draw.clusters, count=50, spread=0.1),
    "far tight clusters": partial(Draw.clusters, count=5, distance=1e3, spread=1e-2),
    "duplicates": Draw.duplicates,
    "all ties": Draw.all_ties,
    "best last": partial(Draw.in_order, step=1),
    "best first": partial(Draw.in_order, step=-1),
    "products underflow": lambda x: x.normal(x.tiny**0.5),
    "small": lambda x: x.normal(x.tiny**0.5 * 2**6),
    "subnormals": lambda x: x.normal(x.tiny / 16),
    "large": lambda x: x.normal(x.max**0.5 / 2**8),
    "sums overflow": lambda x: x.normal((x.max / 2 / max(x.d, 1)) ** 0.5),
    "differences overflow": lambda x: x.max * (2 * x.positive() - 1),
    "some zeros": partial(Draw.zeros, share=0.1),
    "mostly zeros": partial(Draw.zeros, share=0.998),
    "sparse": Draw.sparse,
    "some NaN": partial(Draw.spoiled, values=[np.nan], points=0.02),
    "mostly NaN": partial(Draw.spoiled, values=[np.nan, -np.nan], points=0.998),
    "some infinities": partial(Draw.spoiled, values=INFINITIES, points=0.003),
    "mostly infinities": partial(Draw.spoiled, values=INFINITIES, points=0.998),
    "spoiled queries": partial(Draw.spoiled, values=[np.nan, *INFINITIES], queries=0.3),
    "all spoiled": partial(Draw.spoiled, values=[np.nan, *INFINITIES], points=1, queries=0.5),
}
KINDS = {"normal": Draw.normal, "integers": Draw.integers, **HARD_KINDS}


def _bytes(rng, shape, dtype):
    """Some rows lie at an end of the range, which makes the largest sums. Floats get int8's."""
    ends = np.iinfo("uint8" if dtype == "uint8" else "int8")
    is_random = rng.random(shape) < rng.choice([0, 0.1, 1], (shape[0], 1))
    values = (
        rng.integers(ends.min, ends.max + 1, shape),
        rng.choice([ends.min, ends.max], (shape[0], 1)),
    )
    return np.where(is_random, *values).astype(dtype)


@np.errstate(all="ignore")  # what a type cannot hold becomes infinite or zero
def point_set(kind, q, n, d, dtype="float32", query_dtype=None, seed=0):
    if kind == "bytes":
        rng = np.random.default_rng([seed, q, n, d])
        return _bytes(rng, (q, d), query_dtype or dtype), _bytes(rng, (n, d), dtype)
    rows = KINDS[kind](Draw(q, n, d, dtype, [seed, q, n, d]))
    return rows[:q].astype(query_dtype or dtype), rows[q:].astype(dtype)
