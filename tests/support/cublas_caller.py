"""Calls cuBLAS as a C program does, through import slots."""

import copy
import ctypes
import subprocess
from contextlib import ExitStack
from ctypes import byref, c_int, c_int64, c_void_p
from functools import cached_property

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

import gemmlet as gl
from support.dropin import UPDATES
from support.operands import Operand, element_strides

TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14, "complex64": 4, "complex128": 5}
COMPUTE = {"float16": 64, "float32": 68, "pedantic": 69, "float64": 70, "tf32": 77, "emulated": 78}
COMPUTE |= {"complex64": 68, "complex128": 70, "complex_tf32": 77}
OWN_TYPES = {"S": "float32", "D": "float64", "H": "float16"}
COMPLEX_TYPES = {"C": "complex64", "Z": "complex128"}
PLAIN, TRANSPOSED, ADJOINT = range(3)


def in_both_widths(*names):
    return [*names, *(f"{name}_64" for name in names)]


FORMS = ["gemm_v2", "gemmStridedBatched"]
ANY_GEMMS = in_both_widths("GemmEx", "GemmStridedBatchedEx")
GEMMS = in_both_widths(
    "SgemmEx", "Hgemm", "HgemmStridedBatched", *(x + y for x in "SD" for y in FORMS)
)
COMPLEX_GEMMS = in_both_widths("CgemmEx", *(x + y for x in COMPLEX_TYPES for y in FORMS))
LISTED_GEMMS = in_both_widths("GemmBatchedEx", *(f"{x}gemmBatched" for x in "SDHCZ"))
SYRKS = in_both_widths(*(f"{name.title()}_v2" for name in UPDATES))
SYMVS = in_both_widths("Ssymv_v2", "Dsymv_v2")

# Attributes of cuBLASLt's descriptors, and its epilogues.
POINTER_MODE, TRANS_A, TRANS_B, EPILOGUE, BIAS, BIAS_STRIDE, MULTIPROCESSORS = 2, 3, 4, 7, 8, 10, 15
ORDER, BATCH, BATCH_STRIDE = 1, 5, 6
ACTIVATIONS, WITH_BIAS = {None: 0, "relu": 2, "gelu": 32}, 4


class Matrices(Operand):
    """A stack on the GPU, described as BLAS describes it. With `conj`, its conjugate is stored."""

    def __init__(self, values, layout="col", shift=0, conj=False):
        super().__init__(values.conj() if conj else values, "cuda", layout, shift)
        self.values, self.by_rows, self.conj = values, "col" not in layout, conj
        self.stride, *strides = element_strides(values.shape, layout)
        self.ld = strides[not self.by_rows]
        self.pointer, self.type = c_void_p(self.array.ptr), TYPES[values.dtype.name]

    @cached_property
    def listed(self):
        """The matrices' addresses on the GPU, last first."""
        offsets = np.arange(len(self.values))[::-1] * self.stride * self.values.itemsize
        return gl.asarray(self.array.ptr + offsets, device="cuda")

    def operation(self, by_rows=False):
        """What a routine with that order must do to it. None only conjugates."""
        assert self.by_rows != by_rows or not self.conj
        return ADJOINT if self.conj else TRANSPOSED if self.by_rows != by_rows else PLAIN

    def mirror(self, conj=False):
        """The same memory, transposed."""
        other = copy.copy(self)
        other.values = self.values.mT.conj() if conj else self.values.mT
        other.by_rows, other.conj = not self.by_rows, self.conj != conj
        return other


def scalar_type(compute):
    return compute if compute in TYPES else "complex64" if "complex" in compute else "float32"


def scalar(value, compute):
    """A pointer that keeps its number alive."""
    return np.array(value, scalar_type(compute)).ctypes.data_as(c_void_p)


def integer_for(name):
    """The upper half of a register that holds an int may hold anything."""
    return c_int64 if name.endswith("_64") else lambda x: c_int64(x % 2**32 + (0x5A5A << 32))


class Cublas:
    def __init__(self, folder):
        paths = [load_nvidia_dynamic_lib(name).abs_path for name in ("cublas", "cublasLt")]
        (folder / "slots.c").write_text(
            "".join(
                f"void cublas{name}(void); void *slot_of_{name}(void) {{ return cublas{name}; }}\n"
                for name in [
                    *ANY_GEMMS,
                    *GEMMS,
                    *COMPLEX_GEMMS,
                    *LISTED_GEMMS,
                    *SYRKS,
                    *SYMVS,
                    "LtMatmul",
                ]
            )
        )
        command = ["cc", "-shared", "-fPIC", "slots.c", "-o", "slots.so", *paths]
        subprocess.run(command, cwd=folder, check=True)
        self._library = ctypes.CDLL(folder / "slots.so")
        self.handle = None

    def direct(self, name, *arguments):
        assert getattr(self._library, f"cublas{name}")(*arguments) == 0, name

    def _through_slot(self, name, *arguments):
        slot = ctypes.CFUNCTYPE(c_void_p)((f"slot_of_{name}", self._library))
        return ctypes.CFUNCTYPE(c_int)(slot())(self.handle, *arguments)

    def __enter__(self):
        self.handle = c_void_p()
        self.direct("Create_v2", byref(self.handle))
        return self

    def __exit__(self, *exception):
        self.direct("Destroy_v2", self.handle)

    def gemm(self, name, alpha, a, b, beta, c, compute, algorithm=-1):
        """Returns cuBLAS's status, as the next three do."""
        integer, batched = integer_for(name), "Batched" in name
        (batch, m, n), k = c.values.shape, a.values.shape[-1]

        def matrix(x):
            typed = [x.type] * ("Ex" in name)
            if name in LISTED_GEMMS:
                return [c_void_p(x.listed.ptr), *typed, integer(x.ld)]
            return [x.pointer, *typed, integer(x.ld), *[c_int64(x.stride)] * batched]

        return self._through_slot(
            name,
            *(a.operation(), b.operation(), *map(integer, (m, n, k))),
            *(alpha, *matrix(a), *matrix(b), beta, *matrix(c)),
            *[integer(batch)] * batched,
            *[COMPUTE[compute], algorithm] * name.startswith("Gemm"),
        )

    def syrk(self, name, upper, alpha, a, beta, c):
        """Or HERK."""
        integer = integer_for(name)
        return self._through_slot(
            name,
            *(int(upper), a.operation(), *map(integer, a.values.shape[1:])),
            *(alpha, a.pointer, integer(a.ld), beta, c.pointer, integer(c.ld)),
        )

    def symv(self, name, upper, alpha, a, x, x_step, beta, y, y_step):
        integer = integer_for(name)
        return self._through_slot(
            name,
            *(int(upper), integer(a.values.shape[-1]), alpha, a.pointer, integer(a.ld)),
            *(x.pointer, integer(x_step), beta, y.pointer, integer(y_step)),
        )

    def matmul(self, alpha, a, b, beta, c, d, compute, attributes):
        """cublasLtMatmul, which takes a handle of cuBLAS too."""
        cleanup = ExitStack()

        def descriptor(kind, arguments, attributes):
            made = c_void_p()
            self.direct(f"Lt{kind}Create", byref(made), *arguments)
            cleanup.callback(self.direct, f"Lt{kind}Destroy", made)
            for attribute, value in attributes.items():
                size = c_int64(ctypes.sizeof(value))
                self.direct(f"Lt{kind}SetAttribute", made, attribute, byref(value), size)
            return made

        def matrix(x, transposed=False):
            batch, *sides = x.values.shape
            lengths = map(c_int64, [*sides[:: -1 if transposed else 1], x.ld])
            stacked = {BATCH: c_int(batch), BATCH_STRIDE: c_int64(x.stride)}
            order = {ORDER: c_int(x.by_rows != bool(transposed))}
            return x.pointer, descriptor("MatrixLayout", [x.type, *lengths], stacked | order)

        with cleanup:
            transposes = a.operation(d.by_rows), b.operation(d.by_rows)
            operation = descriptor(
                "MatmulDesc",
                [COMPUTE[compute], TYPES[scalar_type(compute)]],
                {TRANS_A: c_int(transposes[0]), TRANS_B: c_int(transposes[1]), **attributes},
            )
            return self._through_slot(
                "LtMatmul",
                *(operation, alpha, *matrix(a, transposes[0]), *matrix(b, transposes[1])),
                *(beta, *matrix(c), *matrix(d)),
                *[c_void_p()] * 4,  # no algorithm, workspace or stream
            )
