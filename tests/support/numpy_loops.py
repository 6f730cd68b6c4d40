"""Stacks of matrices, and the comparison of a NumPy function with the switch and without."""

import warnings
from functools import partial

import numpy as np
from numpy import linalg

import gemmlet as gl
from support.dropin import TAKEN as ON_THE_CPU
from support.dropin import rows

TAKEN = "taken"  # on either device
ON_THE_GPU = "taken: on the GPU"
BUT_SOME = ", except for matrices that LAPACK must judge"
PARTLY = TAKEN + BUT_SOME


def normal(*shape, dtype="float64"):
    rng = np.random.default_rng(shape)
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if "complex" in dtype else x).astype(dtype)


def definite(*shape):
    """Well conditioned, and not quite symmetric, so that the wrong triangle would show."""
    root = normal(*shape, shape[-1] + 3)
    return root @ root.mT + np.eye(shape[-1]) + np.triu(normal(*shape, shape[-1]), 1) / 100


LAYOUTS = {
    "dense": lambda x: x,
    "by columns": lambda x: x.mT.copy().mT,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "spaced": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "two axes": lambda x: x.reshape(2, -1, *x.shape[1:])[:, 1:],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def signless(vectors, axis):
    return vectors * np.sign(vectors.sum(axis, keepdims=True))


def eigh(a, triangle):
    values, vectors = linalg.eigh(a, triangle)
    return values, signless(vectors, -2)


def svd(a, full):
    """The vectors that are unique, and the products that show the rest to be orthonormal."""
    u, s, vh = linalg.svd(a, full)
    side = s.shape[-1]
    grams = np.einsum("...ki,...kj", u, u), np.einsum("...ik,...jk", vh, vh)
    return signless(u[..., :side], -2), s, signless(vh[..., :side, :], -1), *grams


SQUARE = {
    "solve": lambda a: linalg.solve(a, np.cos(a[..., :2])),
    "solve for a vector": lambda a: linalg.solve(a, np.ones(a.shape[-1], a.dtype)),
    "inv": linalg.inv,
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "cholesky": linalg.cholesky,
    "cholesky upper": partial(linalg.cholesky, upper=True),
    "eigh": partial(eigh, triangle="L"),
    "eigh upper": partial(eigh, triangle="U"),
    "eigvalsh": linalg.eigvalsh,
    "eigvalsh upper": partial(linalg.eigvalsh, UPLO="U"),
}
OBLONG = {
    "svd": partial(svd, full=True),
    "svd reduced": partial(svd, full=False),
    "svd values": linalg.svdvals,
    **{f"qr {mode}": partial(linalg.qr, mode=mode) for mode in ("reduced", "complete", "r", "raw")},
}
FUNCTIONS = SQUARE | OBLONG


def outcome(function, *operands, errors="warn"):
    """The results as a tuple or the exception as text, and the warnings."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all=errors):
        warnings.simplefilter("always")
        try:
            results = function(*operands)
        except (linalg.LinAlgError, FloatingPointError) as error:
            results = repr(error)
    return results if isinstance(results, tuple | str) else (results,), [
        str(warning.message) for warning in caught
    ]


def compare(
    function,
    *operands,
    tolerance=1e-9,
    always=True,
    errors="warn",
    unchanged=slice(0),
    taken=(ON_THE_CPU, ON_THE_GPU),
):
    """Checks that the switch changes only rounding, and returns its outcomes in NumPy's loops.

    The results of the matrices that `unchanged` selects must keep their bits. Any outcome in
    `taken` is given as TAKEN, or as PARTLY.
    """
    before = [x.copy() for x in operands]
    expected, expected_warnings = outcome(function, *operands, errors=errors)
    with gl.accelerate(always=always) as on:
        found, found_warnings = outcome(function, *operands, errors=errors)
    assert found_warnings == expected_warnings, (found_warnings, expected_warnings)
    if isinstance(expected, str):
        assert found == expected, (found, expected)
    else:
        for x, y in zip(found, expected, strict=True):
            assert (type(x), x.dtype, x.shape, x.strides) == (type(y), y.dtype, y.shape, y.strides)
            np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)
            np.testing.assert_array_equal(np.atleast_1d(x)[unchanged], np.atleast_1d(y)[unchanged])
    for x, y in zip(operands, before, strict=True):
        np.testing.assert_array_equal(x, y)
    outcomes = {row[4] for row in rows(on.report()) if row[0].startswith("numpy.")}
    names = {x: TAKEN for x in taken} | {x + BUT_SOME: PARTLY for x in taken}
    return {names.get(x, x) for x in outcomes}


def assert_left_to_numpy(function, *operands, **keywords):
    outcomes = compare(function, *operands, tolerance=0, **keywords)
    assert outcomes and all(x.startswith("passed on") for x in outcomes), outcomes
