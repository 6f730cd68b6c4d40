"""Judges a search for nearest neighbours by its contract."""

import numpy as np

from gemmlet._neighbours import Judge
from support.operands import bits, fetch

TERMS = 2**24  # that a reference may cost. A larger search is judged by a sample of its queries


class Truth(Judge):
    """The judge behind `assert_nearest_close`, held to gemmlet's own types and order of ties."""

    def __init__(self, queries, points, metric, exact=False):
        (q, d), is_double = queries.shape, 8 in (queries.itemsize, points.itemsize)
        count = TERMS // (len(points) * (d + 16)) // (4 if is_double else 1)
        rows = np.linspace(0, q - 1, min(q, max(count, 2))).round()
        super().__init__(queries, points, metric, rows, exact=exact, by_index=True)
        if queries.itemsize == points.itemsize == 1 and metric != "cosine":
            a, b = (
                np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]) for x in (queries, points)
            )
            terms = np.subtract.outer(a, b) ** 2 if metric == "l2" else abs(np.outer(a, b))
            is_double = d * terms.max() > 2**24
        self.types = np.float64 if is_double else np.float32, np.int64

    def check(self, result, k):
        __tracebackhide__ = True
        scores, indices = map(fetch, result)
        assert (scores.dtype, indices.dtype) == self.types, "wrong types"
        if fault := self.verdict(scores, indices, k).fault:
            raise AssertionError(fault)


def assert_identical(result, expected):
    """The same neighbours, and the same bits in their scores."""
    __tracebackhide__ = True
    (scores, indices), (their_scores, their_indices) = map(fetch, result), map(fetch, expected)
    assert (scores.shape, scores.dtype) == (their_scores.shape, their_scores.dtype)
    differs = (indices != their_indices) | (bits(scores) != bits(their_scores))
    if differs.any():
        at = tuple(np.argwhere(differs)[0].tolist())
        raise AssertionError(
            f"not identical: {differs.sum()} in {differs.any(axis=-1).sum()} queries, first at "
            f"{list(at)}: point {indices[at]} with {scores[at]!s} ({bits(scores)[at]:#x}), not "
            f"{their_indices[at]} with {their_scores[at]!s} ({bits(their_scores)[at]:#x})"
        )


def sorted_in_float64(queries, points, k, metric="l2"):
    """What a search among small integers must return, by "l2" or "dot"."""
    queries, points = queries.astype(np.float64), points.astype(np.float64)
    scores = np.einsum("qd,nd->qn", queries, points)
    if metric == "l2":
        scores = (queries**2).sum(1)[:, None] + (points**2).sum(1) - 2 * scores
    indices = np.argsort(scores if metric == "l2" else -scores, kind="stable")[:, :k]
    return np.take_along_axis(scores, indices, 1), indices
