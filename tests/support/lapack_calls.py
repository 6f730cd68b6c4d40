"""Calls of TRSM and of LAPACK's solvers, which check their own results."""

import ctypes
import itertools
import os
from functools import partial

import numpy as np
import pytest

import gemmlet as gl
from support.dropin import NARROW_NAMES, WIDE, WIDE_NAMES, counts, library, name_of, rows
from support.operands import assert_equal, exact, normal

scipy_linalg = pytest.importorskip("scipy.linalg")

DOUBTFUL = "passed on: a matrix is not finite, or is nearly singular or indefinite"
ARGUMENTS = {
    "trsm": "side uplo trans diag m n alpha a lda b ldb",
    "trtrs": "uplo trans diag n nrhs a lda b ldb info",
    "trtri": "uplo diag n a lda info",
    "potri": "uplo n a lda info",
    "potrf": "uplo n a lda info",
    "potrs": "uplo n nrhs a lda b ldb info",
    "posv": "uplo n nrhs a lda b ldb info",
    "getrf": "m n a lda ipiv info",
    "getrs": "trans n nrhs a lda ipiv b ldb info",
    "gesv": "n nrhs a lda ipiv b ldb info",
    "getri": "n a lda ipiv work lwork info",
}
OPTIONS = {"order": "RC", "trans": "NTC", "uplo": "UL", "diag": "NU", "side": "LR"}
DTYPES = {"s": "float32", "d": "float64"}
POISON = -77  # of `info`, and of pivots that are to be written


def patterns_of(stem):
    return [x for x in NARROW_NAMES + WIDE_NAMES if stem == "trsm" or "cblas" not in x]


NAMES = "".join(
    f"X({name_of(pattern, letter + stem)})"
    for stem in ARGUMENTS
    for pattern in patterns_of(stem)
    for letter in DTYPES
)


class Call:
    """A call of a mock that only counts, on a good system whose operands are surrounded by NaN."""

    def __init__(
        self, stem, letter="d", pattern="{}_", *, n=9, other=4, probe=("isamax.c",), **options
    ):
        """`other` is the number of right-hand sides, or GETRF's m. `probe` shows the width."""
        self.stem, self.name, self.dtype = stem, name_of(pattern, letter + stem), DTYPES[letter]
        self.is_c = "cblas" in pattern
        self.arguments = ["order"] * self.is_c + ARGUMENTS[stem].split()
        self.integer = np.int64 if WIDE in probe or pattern in WIDE_NAMES else np.int32
        mock = "names.c", f"-DNAMES={NAMES}"
        original = library(*mock, "-DEXPORT", *probe)
        self.importer = ctypes.CDLL(library(*mock, original), os.RTLD_DEEPBIND)

        given = {"order": "C", "trans": "N", "uplo": "L", "diag": "N", "side": "L", "alpha": 1}
        given |= {name: value for name, value in options.items() if name in self.arguments}
        self.given, shape = given, (other, n) if given["side"] == "R" else (n, other)
        self.unread = False
        a, pivots = self.make_matrix(n, other)
        self.b = normal(shape, self.dtype, 1)
        given |= {"m": len(a), "n": n, "nrhs": other, "lwork": n}
        given |= {"m": shape[0], "n": shape[1]} if stem == "trsm" else {}
        given |= {"ipiv": pivots.astype(self.integer), "info": np.array(POISON, self.integer)}
        given["work"] = np.full(n, np.nan, self.dtype)
        for name, x in ("a", a), ("b", self.b):
            whole = np.pad(x.astype(self.dtype), 2, constant_values=np.nan)
            given[name] = np.array(whole, order="F" if given["order"] == "C" else "C")[2:-2, 2:-2]
            given[f"ld{name}"] = max(given[name].strides) // given[name].itemsize

    def make_matrix(self, n, other):
        """Sets the system's `matrix` and what is `unread`. Returns the routine's `a` and pivots."""
        x, is_lower = exact(normal((n, n), self.dtype)), self.given["uplo"] == "L"
        named, pivots = np.tri(n, dtype=bool) if is_lower else np.tri(n, dtype=bool).T, [POISON] * n
        if self.stem.startswith("tr"):
            a = np.where(named, x / n + 2 * np.eye(n), 0).astype(self.dtype)
            self.unread = ~named | np.eye(n, dtype=bool) & (self.given["diag"] == "U")
            self.matrix = np.where(self.unread, np.eye(n), a)
        elif self.stem.startswith("po"):
            self.matrix, self.unread = (x @ x.T / n + np.eye(n)).astype(self.dtype), ~named
            factor = scipy_linalg.cholesky(exact(self.matrix), is_lower)
            a = factor if self.stem in ("potrs", "potri") else self.matrix
        elif self.stem == "getrf":
            a = self.matrix = normal((other, n), self.dtype)
        else:
            a = self.matrix = (3 * np.linalg.qr(x).Q).astype(self.dtype)
            if self.stem != "gesv":
                a, pivots = scipy_linalg.lu_factor(exact(a))
                pivots += 1
        return np.where(self.unread, np.nan, a), np.array(pivots)

    def argument(self, name, value):
        if value is None or isinstance(value, np.ndarray):
            return ctypes.c_void_p(value if value is None else value.ctypes.data)
        if name in OPTIONS:
            code = 101 + 10 * list(OPTIONS).index(name) + OPTIONS[name].find(value)
            return code if self.is_c else value.encode()
        number = np.ctypeslib.as_ctypes_type(self.dtype if name == "alpha" else self.integer)(value)
        return number if self.is_c else ctypes.byref(number)

    def __call__(self, always=True, **changes):
        """Returns the outcome, having checked the results or that nothing was written."""
        values = self.given | changes
        arrays = {x: self.given[x] for x in ("a", "b", "ipiv", "work", "info")}
        wholes = {name: x if x.base is None else x.base for name, x in arrays.items()}
        before = {name: x.copy() for name, x in wholes.items()}
        slot = self.importer[f"slot_of_{self.name}"]
        slot.restype = ctypes.CFUNCTYPE(None)
        reached = ctypes.c_int.in_dll(self.importer, "reached")
        reached.value = 0
        with gl.accelerate(always=always) as on:
            slot()(*(self.argument(name, values[name]) for name in self.arguments))
        ((name, dtype, self.shape, calls, outcome),) = rows(on.report())
        assert (name, dtype, calls) == (self.name, self.dtype, 1)
        assert counts(on) == (1 - reached.value, reached.value)
        for name, expected in (self.expected() if outcome.startswith("taken") else {}).items():
            inside = before[name][2:-2, 2:-2] if name in "ab" else before[name]
            if name in "ab":
                limit = (
                    max(500, 4 * len(expected))
                    * np.finfo(self.dtype).eps
                    * np.nanmax(np.abs(expected), initial=0)
                )
                np.testing.assert_allclose(arrays[name], expected, rtol=0, atol=limit)
            inside[...] = arrays[name] if name in "ab" else expected
        for name, x in wholes.items():
            assert_equal(x, before[name])
        return outcome

    def expected(self):
        """The arrays that the routine writes, from float64."""
        given, matrix = self.given, exact(self.matrix)
        results = {"info": 0} if "info" in self.arguments else {}
        if self.stem in ("potrf", "posv"):
            factor = scipy_linalg.cholesky(matrix, given["uplo"] == "L")
            results["a"] = np.where(self.unread, np.nan, factor)
        if self.stem in ("getrf", "gesv"):
            results["a"], pivots = scipy_linalg.lu_factor(matrix)
            results["ipiv"] = [*pivots + 1, *[POISON] * (matrix.shape[1] - len(pivots))]
        if self.stem in ("trtri", "potri"):
            results["a"] = np.where(self.unread, np.nan, np.linalg.inv(matrix))
        if self.stem == "getri":
            results["a"] = np.linalg.inv(matrix)
            results["work"] = [len(matrix), *[np.nan] * (len(matrix) - 1)]
        if "b" in self.arguments:
            b, matrix = (
                given["alpha"] * exact(self.b),
                matrix if given["trans"] == "N" else matrix.T,
            )
            on_left = given["side"] == "L"
            results["b"] = np.linalg.solve(matrix, b) if on_left else b @ np.linalg.inv(matrix)
        return results


def options_of(stem, pattern):
    names = [x for x in OPTIONS if x in ARGUMENTS[stem] or (x == "order" and "cblas" in pattern)]
    return [dict(zip(names, x, strict=True)) for x in itertools.product(*map(OPTIONS.get, names))]


ROUTINES = [*((stem, "{}_") for stem in ARGUMENTS), ("trsm", "cblas_{}")]


def condition_estimates(n, dtype, seed=0):
    """Calls of GECON and POCON in SciPy's own library, with every option."""
    a = normal((n, n), dtype, seed) / np.sqrt(n, dtype=dtype) + 3 * np.eye(n, dtype=dtype)
    a = np.asfortranarray(a)
    gecon, pocon = scipy_linalg.get_lapack_funcs(["gecon", "pocon"], [a])
    return [*(partial(gecon, a, 2, x) for x in "1I"), *(partial(pocon, a, 2, x) for x in "UL")]


def assert_same_estimate(estimate, always, outcome):
    expected = estimate()
    with gl.accelerate(always=always) as on:
        found = estimate()
    assert [row[4] for row in rows(on.report())] == [outcome]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
