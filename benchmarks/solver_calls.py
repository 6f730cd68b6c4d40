"""Calls the solves and factorisations of cuBLAS and cuSOLVER as a C program does."""

import ctypes
from ctypes import byref, c_int64, c_void_p
from functools import partial

import numpy as np

import gemmlet as gl
from gemmlet import _nvidia

TRSM = "side uplo trans diag m n alpha a lda b ldb"
BUFFERS = "type work bytes host host_bytes"

# The arguments after the handle, as NVIDIA's headers have them. ? is S or D.
CUBLAS = {
    "?trsm_v2": TRSM,
    "?trsm_v2_64": TRSM,
    "?trsmBatched": f"{TRSM} batch",
    "?trsmBatched_64": f"{TRSM} batch",
    "?getrfBatched": "n a lda pivots info batch",
    "?getrsBatched": "trans n rights a lda pivots b ldb host_info batch",
    "?getriBatched": "n a lda pivots b ldb info batch",
    "?matinvBatched": "n a lda b ldb info batch",
    "?geqrfBatched": "m n a lda values host_info batch",
}
CUSOLVER = {
    "?potrf": "uplo n a lda work lwork info",
    "Xpotrf": f"params uplo n type a lda {BUFFERS} info",
    "?potrfBatched": "uplo n a lda info batch",
    "?potrs": "uplo n rights a lda b ldb info",
    "Xpotrs": "params uplo n rights type a lda type b ldb info",
    "?potrsBatched": "uplo n rights a lda b ldb info batch",
    "?getrf": "m n a lda work pivots info",
    "Xgetrf": f"params m n type a lda pivots {BUFFERS} info",
    "?getrs": "trans n rights a lda pivots b ldb info",
    "Xgetrs": "params trans n rights type a lda pivots type b ldb info",
    "?syevd": "job uplo n a lda values work lwork info",
    "Xsyevd": f"params job uplo n type a lda type values {BUFFERS} info",
    "?syevjBatched": "job uplo n a lda values work lwork info syevj batch",
    "XsyevBatched": f"params job uplo n type a lda type values {BUFFERS} info batch",
    "?gesvdjBatched": "job m n a lda values u ldu v ldv work lwork info gesvdj batch",
    "?geqrf": "m n a lda values work lwork info",
    "Xgeqrf": f"params m n type a lda type values {BUFFERS} info",
    "?orgqr": "m n k a lda values work lwork info",
}
SIGNATURES = {name: text.split() for name, text in (CUBLAS | CUSOLVER).items()}

# A query of the workspace has the same arguments, without these, unless it is listed below.
NOT_IN_QUERIES = "work", "host", "pivots", "info"
QUERIES = {"?getrf": "m n a lda lwork", "?geqrf": "m n a lda lwork"}
LENGTHS = "m", "n", "k", "rights", "batch", "lda", "ldb", "ldu", "ldv"


def is_batched(name):
    return "Batched" in name


def is_listed(name):
    return is_batched(name) and "work" not in SIGNATURES[name]


class Solvers:
    """A handle of each library, and settings with their defaults."""

    def __init__(self):
        gl.accelerate().stop()  # addresses that are looked up from now on lead to the switch
        gl.synchronize("cuda")
        paths = [_nvidia.find(name)[0] for name in ("cublas", "cusolver")]
        if not all(paths):
            raise FileNotFoundError("this needs cuBLAS and cuSOLVER")
        self.cublas, self.cusolver = map(ctypes.CDLL, paths)
        self.blas, self.solver, *settings = (c_void_p() for _ in range(5))
        self.settings = dict(zip(("params", "syevj", "gesvdj"), settings, strict=True))
        assert not self.cublas.cublasCreate_v2(byref(self.blas))
        assert not self.cusolver.cusolverDnCreate(byref(self.solver))
        for kind, made in zip(("Params", "SyevjInfo", "GesvdjInfo"), settings, strict=True):
            assert not self.cusolver[f"cusolverDnCreate{kind}"](byref(made))

    def use_stream(self, stream):
        assert not self.cublas.cublasSetStream_v2(self.blas, c_void_p(stream))
        assert not self.cusolver.cusolverDnSetStream(self.solver, c_void_p(stream))

    def _bound(self, name, dtype, suffix, words, given):
        def argument(word):
            value = given[word]
            if word in LENGTHS and not name.startswith("X") and not name.endswith("_64"):
                return c_int64(value % 2**32 + (0x5A5A << 32))  # the upper half may hold anything
            return c_int64(value) if isinstance(value, int) else value

        full = name.replace("?", "SD"[dtype == "float64"]) + suffix
        if name in CUBLAS:
            return partial(self.cublas[f"cublas{full}"], self.blas, *map(argument, words))
        return partial(self.cusolver[f"cusolverDn{full}"], self.solver, *map(argument, words))

    def bind(self, name, dtype, **given):
        """A function that makes the call, and returns its status. Arrays are given by address. It
        has the workspace that the library asks for."""
        alpha = np.array(given.pop("alpha", 1), dtype).ctypes.data_as(c_void_p)
        defaults = dict.fromkeys(("side", "uplo", "trans", "diag"), 0) | {"job": 1, "alpha": alpha}
        given = defaults | self.settings | {"type": int(dtype == "float64")} | given
        words, kept = SIGNATURES[name], []
        if "work" in words:
            sizes = {word: c_int64() for word in ("lwork", "bytes", "host_bytes")}
            query = QUERIES.get(name, "").split() or [w for w in words if w not in NOT_IN_QUERIES]
            places = {word: byref(size) for word, size in sizes.items()}
            self._bound(name, dtype, "_bufferSize", query, given | places)()
            given |= {word: size.value for word, size in sizes.items()}
            # An illegal call's query may set nothing, and the original may still use a workspace.
            room = max(8 * given["lwork"] + given["bytes"], 2**19)
            kept = gl.empty(room // 4 + 1, "float32", device="cuda"), np.empty(given["host_bytes"])
            given |= {"work": kept[0].ptr, "host": kept[1].ctypes.data}
        call = self._bound(name, dtype, "", words, given)
        call.kept = kept
        return call
