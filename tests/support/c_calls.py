"""Calls the functions of gemmlet.h on test operands."""

import ctypes as c
from pathlib import Path

import gemmlet as gl
from support.operands import Operand

LIBRARY = c.CDLL(Path(gl._native.__file__).parent / "lib/libgemmlet.so.1")
LIBRARY.gl_error_message.restype = c.c_char_p
OK, BAD_VALUE, BAD_TYPE, BAD_MATRIX = 0, 1, 2, 6
TYPES = {"float32": 0, "float64": 1, "float16": 2, "int32": 4, "int64": 5, "bool": 8}
STRIDED, ON_CPU, ON_GPU = 2, 1, 2


class Array(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("dtype", c.c_int),
        ("ndim", c.c_int),
        ("shape", c.c_int64 * 16),
        ("layout", c.c_int),
        ("strides", c.c_int64 * 16),
        ("reserved", c.c_int64 * 4),
    )


class Options(c.Structure):
    _fields_ = (
        ("place", c.c_int),
        ("before_kernel", c.c_void_p * 6),
        ("kernel", c.c_char_p),
        ("trans_a_to_iterated", c.c_bool * 4),
        ("bias", c.c_void_p),
        ("activation_and_precision", c.c_int * 2),
        ("lower", c.c_bool),
        ("rest", c.c_int64 * 32),
    )


def describe(operand):
    if not isinstance(operand, Operand):
        return operand
    x = gl.asarray(operand.array)
    strides = tuple(stride // x.dtype.itemsize for stride in x.strides)
    return c.byref(Array(x.ptr, TYPES[x.dtype.name], x.ndim, x.shape, STRIDED, strides))


def call(name, device, *operands, lower=False, kernel=None):
    place = ON_CPU if device == "cpu" else ON_GPU
    options = Options(place, kernel=kernel and kernel.encode(), lower=lower)
    gl.synchronize(device)
    status = getattr(LIBRARY, f"gl_{name}")(*map(describe, operands), c.byref(options))
    gl.synchronize(device)
    return status
