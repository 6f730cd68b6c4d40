"""Other libraries' ways of doing the same work. None is needed, and each starts on first call."""

import ctypes
import importlib
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import gemmlet as gl
from gemmlet._options import Metric

Peers = dict[str, Callable[[], Any]]

_CUBLAS_LOWER, _CUBLAS_UPPER = 0, 1
_PINNED_BYTES = 64 << 20
_BLOCK_SCORES, _BLOCK_POINTS = 1 << 30, 1 << 20  # the most in a block of PyTorch's search


def optional(name: str) -> Any:
    """The module, or None if it is not installed."""
    return importlib.import_module(name) if find_spec(name.partition(".")[0]) else None


def _if_installed(package: str, peers: Peers) -> Peers:
    return peers if find_spec(package) else {}


def _cublas_succeeded(status: int) -> None:
    if status:
        raise RuntimeError(f"cuBLAS returned status {status}")


@cache
def _cublas(atomics: bool) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    handle = ctypes.c_void_p()
    _cublas_succeeded(library.cublasCreate_v2(ctypes.byref(handle)))
    _cublas_succeeded(library.cublasSetAtomicsMode(handle, int(atomics)))
    return library, handle


def cublas_symv(a: Any, x: Any, out: Any, lower: bool) -> Peers:
    """cublasSsymv in both of its modes, on the default stream. `a` is contiguous."""
    n = a.shape[0]
    by_rows = gl.asarray(a).strides[1] == 4
    triangle = _CUBLAS_LOWER if lower != by_rows else _CUBLAS_UPPER
    a_ptr, x_ptr, out_ptr = (ctypes.c_void_p(gl.asarray(array).ptr) for array in (a, x, out))
    one, zero = ctypes.pointer(ctypes.c_float(1)), ctypes.pointer(ctypes.c_float(0))

    def ssymv(atomics: bool) -> Any:
        library, handle = _cublas(atomics)
        _cublas_succeeded(
            library.cublasSsymv_v2(handle, triangle, n, one, a_ptr, n, x_ptr, 1, zero, out_ptr, 1)
        )
        return out

    return {"cuBLAS": lambda: ssymv(False), "cuBLAS atomics": lambda: ssymv(True)}


def scipy_symv(a: Any, x: Any, lower: bool) -> Peers:
    """SciPy's BLAS, always given Fortran order so that it need not copy."""
    if not a.flags.f_contiguous:
        a, lower = a.T, not lower
    blas = cache(lambda: optional("scipy.linalg.blas"))
    return _if_installed("scipy", {"SciPy": lambda: blas().ssymv(1.0, a, x, lower=lower)})


def cupy_views(*arrays: Any) -> list[Any]:
    import cupy

    return [cupy.from_dlpack(array) for array in arrays]


def cupy_convert(x: Any, out: Any) -> Peers:
    views = cache(lambda: cupy_views(out, x))

    def convert() -> Any:
        import cupy

        cupy.copyto(*views())
        return out

    return _if_installed("cupy", {"CuPy": convert})


def cupy_round_trip(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> Peers:
    def multiply() -> Any:
        import cupy

        return cupy.asnumpy(cupy.asarray(a) @ cupy.asarray(b))

    return _if_installed("cupy", {"CuPy": multiply})


@cache
def _pinned_and_device_bytes() -> tuple[Any, Any]:
    import torch

    pinned = torch.ones(_PINNED_BYTES, dtype=torch.uint8).pin_memory()
    return pinned, pinned.cuda()


def pcie_transfer(nbytes: int) -> Peers:
    """The link's limit: `nbytes` moved one way from pinned memory."""

    def transfer() -> None:
        import torch

        pinned, device = _pinned_and_device_bytes()
        for remaining in range(nbytes, 0, -_PINNED_BYTES):
            device[:remaining].copy_(pinned[:remaining], non_blocking=True)
        torch.cuda.synchronize()

    return _if_installed("torch", {"PCIe": transfer})


def cpu_searches(queries: Any, points: Any, k: int) -> Peers:
    """By squared distance. Building an index is not timed."""

    @cache
    def model() -> Any:
        brute = optional("sklearn.neighbors").NearestNeighbors
        return brute(n_neighbors=k, algorithm="brute", metric="sqeuclidean").fit(points)

    @cache
    def index() -> Any:
        flat = optional("faiss").IndexFlatL2(points.shape[1])
        flat.add(points)
        return flat

    return {
        **_if_installed("sklearn", {"scikit-learn": lambda: model().kneighbors(queries)}),
        **_if_installed("faiss", {"faiss": lambda: index().search(queries, k)}),
    }


def tensor(array: Any) -> Any:
    """Any array's memory, as PyTorch's."""
    import torch

    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(gl.asarray(array))


def torch_search(queries: Any, points: Any, k: int, metric: Metric, device: str) -> Peers:
    """`addmm` and `topk` in blocks. The points' norms are not timed: an index keeps them."""
    import torch

    there = partial(torch.as_tensor, device=device)
    norms = torch.linalg.vector_norm(there(points), dim=1)
    squares = norms * norms
    if metric == "cosine":
        points = there(points) / norms[:, None]

    def best(scores: Any) -> Any:
        if k == 1:
            return (torch.min if metric == "l2" else torch.max)(scores, 1, keepdim=True)
        return scores.topk(min(k, scores.shape[1]), largest=metric != "l2")

    def search_block(q: Any, x: Any) -> tuple[Any, Any]:
        found = []
        for start in range(0, len(x), _BLOCK_POINTS):
            part = slice(start, start + _BLOCK_POINTS)
            if metric == "l2":
                scores, indices = best(torch.addmm(squares[part], q, x[part].T, alpha=-2))
            else:
                scores, indices = best(q @ x[part].T)
            found.append((scores, indices + start if start else indices))
        if len(found) > 1:
            scores, indices = _joined(found, 1)
            scores, places = best(scores)
            indices = indices.gather(1, places)
        return scores, indices

    def search() -> tuple[Any, Any]:
        q, x = there(queries), there(points)
        if metric == "cosine":
            q = torch.nn.functional.normalize(q)
        blocks = q.split(_BLOCK_SCORES // min(len(x), _BLOCK_POINTS))
        scores, indices = _joined([search_block(block, x) for block in blocks], 0)
        if metric == "l2":
            scores += (q * q).sum(1, keepdim=True)
        if isinstance(queries, np.ndarray):
            return scores.cpu().numpy(), indices.cpu().numpy()
        return scores, indices

    return {"PyTorch": search}


def _joined(results: list[tuple[Any, Any]], axis: int) -> tuple[Any, Any]:
    import torch

    if len(results) == 1:
        return results[0]
    scores, indices = zip(*results, strict=True)
    return torch.cat(scores, axis), torch.cat(indices, axis)


def cpu_linalg(name: str, args: list[Any]) -> Peers:
    """NumPy and, for one matrix, SciPy's bare LAPACK on operands that are in Fortran order."""
    found: Peers = {}
    if hasattr(np.linalg, name):
        found["NumPy"] = partial(getattr(np.linalg, name), *args)
    if not find_spec("scipy") or getattr(args[0], "ndim", 0) != 2:
        return found
    a, *b = map(np.asfortranarray, args)

    def routine(stem: str) -> Any:
        return optional("scipy.linalg").get_lapack_funcs(stem, [a])

    def inverse() -> Any:
        lu, pivots, _ = routine("getrf")(a)
        workspace = int(routine("getri_lwork")(len(a))[0])
        return routine("getri")(lu, pivots, workspace, overwrite_lu=True)[0]

    calls: Peers = {
        "cholesky": lambda: routine("potrf")(a, lower=True)[0],
        "cho_solve": lambda: routine("potrs")(a, *b, lower=True)[0],
        "solve": lambda: routine("gesv")(a, *b)[2],
        "solve_triangular": lambda: routine("trtrs")(a, *b)[0],
        "inv": inverse,
    }
    return found | {"SciPy's LAPACK": calls[name]}


def _from_zero(lu: Any, pivots: Any) -> tuple[Any, Any]:
    return lu, pivots - 1


def torch_linalg(name: str, args: list[Any]) -> Peers:
    """By the functions that do not wait for the GPU, where PyTorch has them."""
    import torch

    linalg, a, b = torch.linalg, args[0], args[-1]
    if name == "qr":
        return {"geqrf": partial(torch.geqrf, a)}
    if name == "lu_solve":
        return {"PyTorch": partial(linalg.lu_solve, a[0], a[1] + 1, b)}
    calls: Peers = {
        "cholesky": lambda: linalg.cholesky_ex(a)[0],
        "cho_solve": lambda: torch.cholesky_solve(b, a),
        "solve": lambda: linalg.solve_ex(a, b)[0],
        "solve_triangular": lambda: linalg.solve_triangular(a, b, upper=True),
        "inv": lambda: linalg.inv_ex(a)[0],
        "lu_factor": lambda: _from_zero(*linalg.lu_factor_ex(a)[:2]),
    }
    return {"PyTorch": calls.get(name) or partial(getattr(linalg, name), a)}
