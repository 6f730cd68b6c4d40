"""Routines of NumPy and SciPy."""

import numpy as np
import scipy.linalg

from workloads import Arrays

ARRAYS = Arrays()


def uniform(s, *shape):
    return np.random.default_rng(shape).random([s(x) for x in shape], s.dtype) - 0.5


def definite(s, side):
    a = uniform(s, side, side)
    a += a.T
    a[np.diag_indices_from(a)] += len(a) ** 0.5
    return a


def product(s):
    a, b = uniform(s, 2, 6144, 6144)
    return lambda: a @ b


def gram(s):
    x = uniform(s, 6000, 128)
    return lambda: x @ x.T


def solve(s):
    a, b = uniform(s, 6000, 6000), uniform(s, 6000)
    return lambda: np.linalg.solve(a, b)


def inv(s):
    a = uniform(s, 4000, 4000)
    return lambda: np.linalg.inv(a)


def cholesky(s):
    a = definite(s, 6000)
    return lambda: np.linalg.cholesky(a)


def weights(values, vectors):
    """It needs an element of every vector, and does not depend on their signs."""
    return values * (1 + len(values) * vectors[0] ** 2)


def eigh(s):
    a = definite(s, 3000)
    return lambda: weights(*np.linalg.eigh(a))


def scipy_eigh(s):
    a = definite(s, 2000)
    return lambda: weights(*scipy.linalg.eigh(a))


def svd(s):
    a = uniform(s, 3000, 3000)

    def step():
        u, values, vh = np.linalg.svd(a)
        return values * (1 + len(values) * u[0] * vh[:, 0])

    return step


def qr(s):
    a = uniform(s, 3000, 3000)

    def step():
        q, r = np.linalg.qr(a)
        return q[-1] * r[:, -1]

    return step


def fft(s):
    a = uniform(s, 2048, 2048)
    return lambda: np.fft.fft2(a)
