"""Routines of CuPy."""

import cupy

from workloads import Arrays

ARRAYS = Arrays(
    cupy.asnumpy,
    cupy.cuda.runtime.deviceSynchronize,
    cupy.get_default_memory_pool().free_all_blocks,
)


def normal(s, *shape):
    return cupy.random.RandomState(0).standard_normal(shape, dtype=s.dtype)


def definite(s, *shape):
    x = normal(s, *shape, shape[-1])
    return x + x.swapaxes(-1, -2) + cupy.eye(shape[-1], dtype=s.dtype) * (5 * shape[-1] ** 0.5)


def product(s):
    a, b = normal(s, 2, s(8192), s(8192))
    return lambda: a @ b


def solve(s):
    a, b = definite(s, s(16384)), normal(s, s(16384))
    return lambda: cupy.linalg.solve(a, b)


def cholesky(s):
    a = definite(s, s(16384))
    return lambda: cupy.linalg.cholesky(a)


def stack_solves(s):
    a, b, linalg = definite(s, s(500_000), 8), normal(s, s(500_000), 8, 1), cupy.linalg
    return lambda: linalg.solve(a, b)[..., 0] + linalg.inv(a)[:, -1] * linalg.cholesky(a)[:, -1]


def stack_eigh(s):
    a = definite(s, s(16_384), 8)
    return lambda: cupy.linalg.eigh(a)[0]
