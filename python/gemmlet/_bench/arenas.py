"""Where a row's operands live, and so which library makes them, competes and keeps the time."""

import math
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

import gemmlet as gl
from gemmlet._options import Metric

from . import peers
from .clocks import FLUSH_BYTES, Call, EventClock, wall_clock
from .peers import Peers, tensor

Shape = tuple[int, ...]

# Host data repeats with this period, a prime so that no two rows of a matrix are alike. Drawing
# every element afresh would take longer than the products.
_PERIOD = 262_147


def numpy_dtype(name: str) -> np.dtype[Any]:
    return gl.empty((0,), name).dtype


def is_complex(dtype: object) -> bool:
    """Of a type's name, or any library's type."""
    return "complex" in str(dtype)


def _nan(out: Any) -> complex:
    return complex(math.nan, math.nan) if is_complex(out.dtype) else math.nan


def conjugated(a: Any, b: Any, conj: str) -> tuple[Any, Any]:
    """`conj` names the factors to conjugate. NumPy copies those, and PyTorch makes views."""
    return a.conj() if "a" in conj else a, b.conj() if "b" in conj else b


def conj_flags(conj: str) -> dict[str, Any]:
    return {f"conj_{name}": True for name in conj}


class Arena:
    """NumPy arrays, multiplied on the CPU. Subclasses put them on a GPU."""

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self._rng = np.random.default_rng(0)

    def random(self, shape: Shape, dtype: str) -> Any:
        """Standard normal values."""
        draw = partial(self._rng.standard_normal, min(math.prod(shape), _PERIOD))
        period: Any = draw() + 1j * draw() if is_complex(dtype) else draw()
        return np.resize(period.astype(numpy_dtype(dtype)), shape)

    def empty(self, shape: Shape, dtype: str) -> Any:
        return np.empty(shape, numpy_dtype(dtype))

    def poison(self, out: Any) -> None:
        out[...] = _nan(out)

    def values(self, array: Any) -> Any:
        """An operand or a NumPy array, as the kind of array in which results are checked."""
        return array

    def operand(self, values: Any) -> Any:
        """The reverse of `values`."""
        return values

    def cast(self, values: Any, dtype: str) -> Any:
        return values.astype(numpy_dtype(dtype))

    def to_numpy(self, values: Any) -> Any:
        return values

    def synchronize(self) -> None:
        """Wait for queued work."""

    def time(self, calls: Mapping[str, Call], effort: float) -> dict[str, float]:
        return wall_clock(calls, effort, self.synchronize)

    def product_peers(self, a: Any, b: Any, out: Any, conj: str = "") -> Peers:
        if out.itemsize > 2:
            return {"NumPy": partial(np.matmul, *conjugated(a, b, conj), out)}
        # NumPy's own 16-bit loop would take minutes.
        return {"NumPy float32": partial(np.matmul, *(x.astype("f4") for x in (a, b, out)))}

    def symv_peers(self, a: Any, x: Any, out: Any, lower: bool) -> Peers:
        return peers.scipy_symv(a, x, lower)

    def convert_peers(self, x: Any, out: Any) -> Peers:
        def convert() -> Any:
            np.copyto(out, x)
            return out

        return {"NumPy": convert}

    def search_peers(self, queries: Any, points: Any, k: int, metric: Metric) -> Peers:
        return peers.cpu_searches(queries, points, k) if metric == "l2" else {}

    def linalg_peers(self, name: str, args: list[Any]) -> Peers:
        return peers.cpu_linalg(name, args)

    def floor(self, nbytes: int) -> Peers:
        """An elementwise sum of two arrays that moves `nbytes` in all."""
        x, y, total = self.random((3, -(-nbytes // (12 * 64)) * 64), "float32")
        return {"floor": partial(self._add, x, y, out=total)}

    def read_floor(self, nbytes: int) -> Peers:
        """A sum over `nbytes`, where a library has one that runs at the speed of memory."""
        return {}

    _add: Any = np.add


class ContestedArena(Arena):
    """NumPy arrays, with PyTorch as a further peer."""

    def values(self, array: Any) -> Any:
        return array if isinstance(array, np.ndarray) else gl.asarray(array).numpy()

    def product_peers(self, a: Any, b: Any, out: Any, conj: str = "") -> Peers:
        import torch

        theirs = partial(torch.matmul, *conjugated(tensor(a), tensor(b), conj), out=tensor(out))
        alike = super().product_peers(a, b, out, conj) if out.itemsize > 2 else {}
        return alike | {"PyTorch": theirs}

    def convert_peers(self, x: Any, out: Any) -> Peers:
        return super().convert_peers(x, out) | {"PyTorch": partial(tensor(out).copy_, tensor(x))}

    def search_peers(self, queries: Any, points: Any, k: int, metric: Metric) -> Peers:
        theirs = peers.torch_search(queries, points, k, metric, "cpu")
        return super().search_peers(queries, points, k, metric) | theirs

    def linalg_peers(self, name: str, args: list[Any]) -> Peers:
        tensors = [tuple(map(tensor, x)) if isinstance(x, tuple) else tensor(x) for x in args]
        theirs = {} if name == "qr" else peers.torch_linalg(name, tensors)
        return super().linalg_peers(name, args) | theirs


class TensorArena(Arena):
    """gemmlet's own tensors, which need no other library. Results are checked on the host."""

    def random(self, shape: Shape, dtype: str) -> Any:
        return gl.asarray(super().random(shape, dtype), device=self.device)

    def empty(self, shape: Shape, dtype: str) -> Any:
        return gl.empty(shape, dtype, device=self.device)

    def poison(self, out: Any) -> None:
        gl.convert(np.full(out.shape, _nan(out), out.dtype), out.dtype, out=out)

    def values(self, array: Any) -> Any:
        return array.numpy() if isinstance(array, gl.Tensor) else array

    def operand(self, values: Any) -> Any:
        return gl.asarray(values, device=self.device)

    def synchronize(self) -> None:
        gl.synchronize(self.device)

    def product_peers(self, a: Any, b: Any, out: Any, conj: str = "") -> Peers:
        flags = conj_flags(conj)
        return {"cuBLAS": partial(gl.gemm_batched, a, b, out=out, kernel="cublas", **flags)}

    def symv_peers(self, a: Any, x: Any, out: Any, lower: bool) -> Peers:
        return peers.cublas_symv(a, x, out, lower)

    def convert_peers(self, x: Any, out: Any) -> Peers:
        return peers.cupy_convert(x, out)

    def search_peers(self, queries: Any, points: Any, k: int, metric: Metric) -> Peers:
        return {}

    def linalg_peers(self, name: str, args: list[Any]) -> Peers:
        return {}

    def floor(self, nbytes: int) -> Peers:
        return {}


class TorchArena(Arena):
    """PyTorch tensors on the first GPU: made and checked there, and timed by CUDA events."""

    def __init__(self, flush_bytes: int = FLUSH_BYTES) -> None:
        import torch

        super().__init__("cuda:0")
        self.torch = torch
        self._add = torch.add
        self._clock = EventClock(torch, flush_bytes)
        torch.manual_seed(0)
        # Plain cuBLAS: the same accuracy as is asked of gemmlet.
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def random(self, shape: Shape, dtype: str) -> Any:
        return self.empty(shape, dtype).normal_()

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=self.device)

    def values(self, array: Any) -> Any:
        return self.torch.as_tensor(array, device=self.device)

    def cast(self, values: Any, dtype: str) -> Any:
        return values.to(getattr(self.torch, dtype))

    def to_numpy(self, values: Any) -> Any:
        return values.cpu().numpy()

    def synchronize(self) -> None:
        self.torch.cuda.synchronize()

    def time(self, calls: Mapping[str, Call], effort: float) -> dict[str, float]:
        return self._clock(calls, effort)

    def product_peers(self, a: Any, b: Any, out: Any, conj: str = "") -> Peers:
        name = "matmul" if a.ndim != b.ndim else "bmm" if a.ndim == 3 else "mm"
        return {"cuBLAS": partial(getattr(self.torch, name), *conjugated(a, b, conj), out=out)}

    def symv_peers(self, a: Any, x: Any, out: Any, lower: bool) -> Peers:
        return peers.cublas_symv(a, x, out, lower)

    def convert_peers(self, x: Any, out: Any) -> Peers:
        return {"PyTorch": partial(out.copy_, x), **peers.cupy_convert(x, out)}

    def search_peers(self, queries: Any, points: Any, k: int, metric: Metric) -> Peers:
        return peers.torch_search(queries, points, k, metric, self.device)

    def linalg_peers(self, name: str, args: list[Any]) -> Peers:
        return peers.torch_linalg(name, args)

    def read_floor(self, nbytes: int) -> Peers:
        return {"floor": self.random((nbytes // 4,), "float32").sum}


def contested_host_arrays() -> Arena:
    return ContestedArena() if peers.optional("torch") else Arena()


def host_arrays_on_gpu() -> Arena:
    """NumPy arrays, for rows that send them through the GPU."""
    return Arena("cuda:0")


@cache
def gpu_arrays() -> Arena:
    """The best equipped arena for operands that stay on the GPU."""
    torch = peers.optional("torch")
    return TorchArena() if torch and torch.cuda.is_available() else TensorArena("cuda:0")
