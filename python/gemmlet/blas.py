"""GEMM, SYRK, HERK and SYMV, with the signatures and behaviour of `scipy.linalg.blas`.

As in SciPy, operands are host arrays and are cast to the routine's type, and new matrices are in
Fortran order. Unlike there, no operand is copied for its layout, so an overwrite flag writes into
any writable array of the right type. None for an optional argument means its default. Every bad
argument is a ValueError or a TypeError.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import gemmlet as gl
from gemmlet import _native
from gemmlet._host_arrays import is_transpose
from gemmlet._peers import cast_on_host

__all__ = ["cgemm", "cherk", "dgemm", "dsymv", "dsyrk", "sgemm", "ssymv", "ssyrk", "zgemm", "zherk"]


def _flag(name: str, value: int | None, largest: int) -> bool:
    if value is not None and value not in range(largest + 1):
        raise ValueError(f"{name} must be from 0 to {largest}, not {value!r}")
    return bool(value)


def _matrix(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """A view with two axes. As in Fortran, a vector is a column."""
    if array.ndim > 2:
        raise ValueError(f"{name} must be a matrix, but has shape {array.shape}")
    return array if array.ndim == 2 else array.reshape(-1, 1)


def _strided(name: str, array: NDArray[Any], n: int, offset: int, step: int) -> NDArray[Any]:
    """A view of BLAS's n elements, which a negative increment takes from the far end."""
    if array.size != max(array.shape, default=1):
        raise ValueError(f"{name} must be a vector, but has shape {array.shape}")
    if step == 0:
        raise ValueError(f"inc{name} must not be 0")
    end = offset + _span(n, step)
    if offset < 0 or end > array.size:
        raise ValueError(
            f"{name} has {array.size} elements, which does not hold n={n} of them "
            f"at off{name}={offset}, inc{name}={step}"
        )
    return array.reshape(-1)[offset : end : abs(step)][:: 1 if step > 0 else -1]


def _span(n: int, step: int) -> int:
    return (n - 1) * abs(step) + 1 if n else 0


def _addend(c: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    addend = _matrix("c", c)
    if addend.shape != shape:
        raise ValueError(f"c has shape {c.shape}, but the product has shape {shape}")
    return addend


def _in_place(c: NDArray[Any], given: ArrayLike, overwrite: int | None) -> bool:
    """A cast's own copy is passed over, since a new result is in Fortran order."""
    return bool(overwrite) and c.flags.writeable and (c is given or not c.flags.owndata)


def _gemm(
    dtype: type[np.inexact[Any]],
    alpha: complex,
    a: ArrayLike,
    b: ArrayLike,
    beta: complex | None,
    c: ArrayLike | None,
    trans_a: int | None,
    trans_b: int | None,
    overwrite_c: int | None,
) -> NDArray[Any]:
    # One cast serves both factors of a symmetric product, which keeps it so.
    cast = cast_on_host(a, "a", dtype)
    other = cast if b is a else cast.T if is_transpose(a, b) else cast_on_host(b, "b", dtype)
    left, right = _matrix("a", cast), _matrix("b", other)
    left = left.T if _flag("trans_a", trans_a, 2) else left
    right = right.T if _flag("trans_b", trans_b, 2) else right
    keywords: dict[str, Any] = {"alpha": alpha, "conj_a": trans_a == 2, "conj_b": trans_b == 2}
    shape = left.shape[0], right.shape[1]
    if c is None:
        return np.asarray(gl.gemm(left, right, trans_c=True, **keywords)).T

    given, c = c, cast_on_host(c, "c", dtype)
    addend, beta = _addend(c, shape), 0.0 if beta is None else beta
    out = c if _in_place(c, given, overwrite_c) else np.empty(c.shape, dtype, order="F")
    gl.gemm(left, right, addend, beta=beta, out=_matrix("c", out), **keywords)
    return out


def _update(
    dtype: type[np.inexact[Any]],
    alpha: complex,
    a: ArrayLike,
    beta: complex | None,
    c: ArrayLike | None,
    trans: int | None,
    lower: int | None,
    overwrite_c: int | None,
) -> NDArray[Any]:
    """SYRK or, for a complex type, HERK."""
    alpha, beta = complex(alpha).real, 0.0 if beta is None else complex(beta).real
    matrix = _matrix("a", cast_on_host(a, "a", dtype))
    hermitian = matrix.dtype.kind == "c"
    if hermitian and trans == 1:
        raise ValueError("trans must be 0 or, for the conjugate transpose, 2, not 1")
    transposed, is_lower = _flag("trans", trans, 2), _flag("lower", lower, 1)
    n, k = matrix.T.shape if transposed else matrix.shape
    if c is None:
        c, beta = np.zeros((n, n), dtype, order="F"), 0.0
    else:
        given, c = c, cast_on_host(c, "c", dtype)
        c = c if _in_place(c, given, overwrite_c) else c.copy("F")
    out = _addend(c, (n, n))
    if beta != 1 or (alpha and k):  # else BLAS leaves even the diagonal's imaginary parts
        update = _native.herk if hermitian else _native.syrk
        update(matrix, out, out, alpha=alpha, beta=beta, trans_a=transposed, lower=is_lower)
    return c


def _symv(
    dtype: type[np.floating[Any]],
    alpha: float,
    a: ArrayLike,
    x: ArrayLike,
    beta: float | None,
    y: ArrayLike | None,
    offx: int | None,
    incx: int | None,
    offy: int | None,
    incy: int | None,
    lower: int | None,
    overwrite_y: int | None,
) -> NDArray[Any]:
    alpha, beta = float(alpha), 0.0 if beta is None else beta
    offx, offy = offx or 0, offy or 0
    incx, incy = 1 if incx is None else incx, 1 if incy is None else incy
    matrix = _matrix("a", cast_on_host(a, "a", dtype))
    n = len(matrix)
    vector = _strided("x", cast_on_host(x, "x", dtype), n, offx, incx)
    if y is None:
        y, beta = np.zeros(max(offy, 0) + _span(n, incy), dtype), 0.0
    else:
        y = cast_on_host(y, "y", dtype)
        y = y if overwrite_y and y.flags.writeable else y.copy()
    out = _strided("y", y, n, offy, incy)
    gl.symv(matrix, vector, out, alpha=alpha, beta=beta, lower=_flag("lower", lower, 1), out=out)
    return y


def sgemm(
    alpha: float,
    a: ArrayLike,
    b: ArrayLike,
    beta: float | None = 0.0,
    c: ArrayLike | None = None,
    trans_a: int | None = 0,
    trans_b: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.float32]:
    """Return `alpha * op(a) @ op(b) + beta * c` in float32.

    A `trans` of 1 or 2 transposes its operand. `overwrite_c` lets the result be written over `c`.
    """
    return _gemm(np.float32, float(alpha), a, b, beta, c, trans_a, trans_b, overwrite_c)


def dgemm(
    alpha: float,
    a: ArrayLike,
    b: ArrayLike,
    beta: float | None = 0.0,
    c: ArrayLike | None = None,
    trans_a: int | None = 0,
    trans_b: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.float64]:
    """`sgemm` in float64."""
    return _gemm(np.float64, float(alpha), a, b, beta, c, trans_a, trans_b, overwrite_c)


def cgemm(
    alpha: complex,
    a: ArrayLike,
    b: ArrayLike,
    beta: complex | None = 0.0,
    c: ArrayLike | None = None,
    trans_a: int | None = 0,
    trans_b: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.complex64]:
    """`sgemm` in complex64, where a `trans` of 2 is the conjugate transpose."""
    return _gemm(np.complex64, complex(alpha), a, b, beta, c, trans_a, trans_b, overwrite_c)


def zgemm(
    alpha: complex,
    a: ArrayLike,
    b: ArrayLike,
    beta: complex | None = 0.0,
    c: ArrayLike | None = None,
    trans_a: int | None = 0,
    trans_b: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.complex128]:
    """`cgemm` in complex128."""
    return _gemm(np.complex128, complex(alpha), a, b, beta, c, trans_a, trans_b, overwrite_c)


def ssyrk(
    alpha: float,
    a: ArrayLike,
    beta: float | None = 0.0,
    c: ArrayLike | None = None,
    trans: int | None = 0,
    lower: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.float32]:
    """Return `c`, with `alpha * a @ a.T + beta * c` in its upper (or lower) triangle, in float32.

    A `trans` of 1 or 2 takes `a.T @ a`. The other triangle is that of `c`, or zeros without it.
    `overwrite_c` lets the result be written over `c`.
    """
    return _update(np.float32, alpha, a, beta, c, trans, lower, overwrite_c)


def dsyrk(
    alpha: float,
    a: ArrayLike,
    beta: float | None = 0.0,
    c: ArrayLike | None = None,
    trans: int | None = 0,
    lower: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.float64]:
    """`ssyrk` in float64."""
    return _update(np.float64, alpha, a, beta, c, trans, lower, overwrite_c)


def cherk(
    alpha: complex,
    a: ArrayLike,
    beta: complex | None = 0.0,
    c: ArrayLike | None = None,
    trans: int | None = 0,
    lower: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.complex64]:
    """`ssyrk` in complex64, with the conjugate transpose; `trans` is 0 or 2.

    The imaginary parts of `alpha`, `beta` and the diagonal of `c` are ignored.
    """
    return _update(np.complex64, alpha, a, beta, c, trans, lower, overwrite_c)


def zherk(
    alpha: complex,
    a: ArrayLike,
    beta: complex | None = 0.0,
    c: ArrayLike | None = None,
    trans: int | None = 0,
    lower: int | None = 0,
    overwrite_c: int | None = 0,
) -> NDArray[np.complex128]:
    """`cherk` in complex128."""
    return _update(np.complex128, alpha, a, beta, c, trans, lower, overwrite_c)


def ssymv(
    alpha: float,
    a: ArrayLike,
    x: ArrayLike,
    beta: float | None = 0.0,
    y: ArrayLike | None = None,
    offx: int | None = 0,
    incx: int | None = 1,
    offy: int | None = 0,
    incy: int | None = 1,
    lower: int | None = 0,
    overwrite_y: int | None = 0,
) -> NDArray[np.float32]:
    """Return `y` with `alpha * A @ x + beta * y` in the elements that `offy` and `incy` select.

    A is the symmetric float32 matrix given by the upper (or lower) triangle of `a`.
    `overwrite_y` lets the result be written over `y`.
    """
    return _symv(np.float32, alpha, a, x, beta, y, offx, incx, offy, incy, lower, overwrite_y)


def dsymv(
    alpha: float,
    a: ArrayLike,
    x: ArrayLike,
    beta: float | None = 0.0,
    y: ArrayLike | None = None,
    offx: int | None = 0,
    incx: int | None = 1,
    offy: int | None = 0,
    incy: int | None = 1,
    lower: int | None = 0,
    overwrite_y: int | None = 0,
) -> NDArray[np.float64]:
    """`ssymv` in float64."""
    return _symv(np.float64, alpha, a, x, beta, y, offx, incx, offy, incy, lower, overwrite_y)
