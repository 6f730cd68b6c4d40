"""Guarded operands for the solves and factorisations of cuBLAS and cuSOLVER."""

from ctypes import byref, c_int

import numpy as np

import gemmlet as gl
from solver_calls import SIGNATURES, is_listed
from support.operands import Operand, element_strides, fetch


def routines(*stems):
    return [name for name in SIGNATURES if any(stem in name for stem in stems)]


def pivot_type(name):
    return np.int64 if name.startswith("X") else np.int32


def on_gpu(array):
    return gl.asarray(array, device="cuda")


class Call:
    """One call, on copies of NumPy stacks, with guard bands round each.

    `layout` may be "padded". With "gapped" too, listed matrices lie in reverse order, with gaps.
    Lengths come from the arrays, unless they are given.
    """

    def __init__(self, solvers, name, a, layout="", **given):
        batch, m, n = a.shape
        arrays = {"a": a} | {key: x for key, x in given.items() if isinstance(x, np.ndarray)}
        has_one_info = "potrs" in name or "getrs" in name
        arrays["info"] = np.full(1 if has_one_info else batch, 77, np.int32)
        if "pivots" in SIGNATURES[name]:
            pivots = arrays.get("pivots", np.full((batch, min(m, n)), -7))
            arrays["pivots"] = pivots.astype(pivot_type(name))
        if "values" in SIGNATURES[name]:
            arrays.setdefault("values", np.full((batch, min(m, n)), np.nan, a.dtype))
        if "b" in arrays and "trsm" in name:
            m, n = arrays["b"].shape[1:]
        self._host_info = c_int(77)
        words = {"m": m, "n": n, "batch": batch, "host_info": byref(self._host_info)}
        words["rights"] = arrays.get("b", a).shape[-1]
        self._operands, self._lists, self._name = {}, [], name
        for key, values in arrays.items():
            listed = is_listed(name) and values.dtype.kind == "f"
            words |= self._place(key, values, layout, listed)
        plain = {key: x for key, x in given.items() if not isinstance(x, np.ndarray)}
        self.queue = solvers.bind(name, a.dtype.name, **words | plain)

    def _place(self, key, values, layout, listed):
        order = slice(None, None, -1 if listed and "gapped" in layout else 1)
        layout = layout if listed else layout.replace("gapped", "")
        layout = f"col {layout}" if values.ndim == 3 else ""
        operand = Operand(values[order], "cuda", layout)
        self._operands[key] = operand, order
        strides, address = element_strides(values.shape, layout), operand.array.ptr
        if listed:
            offsets = np.arange(len(values))[order] * strides[0] * values.itemsize
            self._lists.append(on_gpu(address + offsets))
            address = self._lists[-1].ptr
        return {key: address, f"ld{key}": strides[-1]}

    def read(self, guarded=True):
        gl.synchronize("cuda")
        found = {
            key: (operand.read() if guarded else np.array(fetch(operand.array)))[order]
            for key, (operand, order) in self._operands.items()
        }
        if "host_info" in SIGNATURES[self._name]:
            found["info"] = np.array([self._host_info.value])
        return found

    def __call__(self, guarded=True):
        gl.synchronize("cuda")
        return {"status": self.queue()} | self.read(guarded)
