from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import (
    Any,
    Literal,
    SupportsComplex,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    final,
    overload,
)

import numpy as np

from gemmlet._options import Precision
from gemmlet._report import Plan
from gemmlet.linalg import EighResult, QRResult, SlogdetResult, SVDResult

# Arrays, dtypes and streams come from many libraries, and a result has its operands' kind.
_Array: TypeAlias = Any
_DType: TypeAlias = Any
_Stream: TypeAlias = Any
_Scalar: TypeAlias = SupportsFloat | SupportsComplex
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None
_Activation: TypeAlias = Literal["relu", "gelu", "silu", "gelu_exact"] | None
_Metric: TypeAlias = Literal["l2", "dot", "cosine"]

xla_cpu_handler: object
xla_cuda_handler: object

class DeviceError(RuntimeError): ...

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    @property
    def ptr(self) -> int: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def readonly(self) -> bool: ...
    @property
    def T(self) -> Tensor: ...
    @property
    def mT(self) -> Tensor: ...
    @property
    def __array_interface__(self) -> dict[str, Any]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def transpose(self, *axes: _Shape) -> Tensor: ...
    def reshape(self, *shape: _Shape) -> Tensor: ...
    def to(self, device: str, /) -> Tensor: ...
    def astype(self, dtype: _DType, /) -> Tensor: ...
    def copy(self) -> Tensor: ...
    def numpy(self) -> np.ndarray[Any, Any]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __complex__(self) -> complex: ...
    def __bool__(self) -> bool: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Tensor: ...
    def __matmul__(self, other: _Array, /) -> _Array: ...
    def __rmatmul__(self, other: _Array, /) -> _Array: ...
    def __array__(self, dtype: _DType = None, copy: bool | None = None) -> np.ndarray[Any, Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def gemm(
    a: _Array,
    b: _Array,
    c: _Array = None,
    *,
    alpha: _Scalar = 1.0,
    beta: _Scalar | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_c: bool = False,
    conj_a: bool = False,
    conj_b: bool = False,
    bias: _Array = None,
    activation: _Activation = None,
    out: _Array = None,
    out_dtype: _DType = None,
    precision: Precision = "full",
    kernel: str = "auto",
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def gemm_batched(
    a: _Array,
    b: _Array,
    c: _Array = None,
    *,
    iterated: bool = False,
    alpha: _Scalar = 1.0,
    beta: _Scalar | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_c: bool = False,
    conj_a: bool = False,
    conj_b: bool = False,
    bias: _Array = None,
    activation: _Activation = None,
    out: _Array = None,
    out_dtype: _DType = None,
    precision: Precision = "full",
    kernel: str = "auto",
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def matmul(
    a: _Array,
    b: _Array,
    /,
    out: _Array = None,
    *,
    out_dtype: _DType = None,
    precision: Precision = "full",
    kernel: str = "auto",
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def symv(
    a: _Array,
    x: _Array,
    y: _Array = None,
    *,
    alpha: SupportsFloat = 1.0,
    beta: SupportsFloat | None = None,
    lower: bool = False,
    out: _Array = None,
    kernel: str = "auto",
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def nearest(
    queries: _Array,
    points: _Array,
    k: SupportsIndex = 1,
    *,
    metric: _Metric = "l2",
    device: str | None = None,
    stream: _Stream = None,
    kernel: str = "auto",
) -> tuple[_Array, _Array]: ...
def attention(
    q: _Array,
    k: _Array,
    v: _Array,
    *,
    mask: _Array = None,
    causal: bool = False,
    scale: SupportsFloat | None = None,
    device: str | None = None,
    stream: _Stream = None,
    kernel: str = "auto",
) -> _Array: ...
def attention_into(
    q: _Array,
    k: _Array,
    v: _Array,
    out: _Array,
    log_sums: _Array = None,
    *,
    mask: _Array = None,
    causal: bool = False,
    scale: SupportsFloat | None = None,
    device: str | None = None,
    stream: _Stream = None,
    kernel: str = "auto",
) -> _Array: ...
def attention_backward(
    q: _Array,
    k: _Array,
    v: _Array,
    out: _Array,
    grad: _Array,
    dq: _Array = None,
    dk: _Array = None,
    dv: _Array = None,
    *,
    mask: _Array = None,
    causal: bool = False,
    scale: SupportsFloat | None = None,
    device: str | None = None,
    stream: _Stream = None,
    kernel: str = "auto",
) -> tuple[_Array, _Array, _Array]: ...
def convert(
    x: _Array,
    dtype: _DType,
    *,
    out: _Array = None,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def to_half(
    x: _Array, out: _Array = None, *, device: str | None = None, stream: _Stream = None
) -> _Array: ...
def from_half(
    x: _Array, out: _Array = None, *, device: str | None = None, stream: _Stream = None
) -> _Array: ...
def syrk(
    a: _Array,
    c: _Array,
    out: _Array,
    *,
    alpha: _Scalar = 1.0,
    beta: _Scalar | None = None,
    trans_a: bool = False,
    lower: bool = False,
    kernel: str = "auto",
    device: str | None = None,
) -> _Array: ...
def herk(
    a: _Array,
    c: _Array,
    out: _Array,
    *,
    alpha: SupportsFloat = 1.0,
    beta: SupportsFloat | None = None,
    trans_a: bool = False,
    lower: bool = False,
    kernel: str = "auto",
    device: str | None = None,
) -> _Array: ...
def cholesky(
    a: _Array,
    *,
    upper: bool = False,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def cho_solve(
    factor: _Array,
    b: _Array,
    *,
    upper: bool = False,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def lu_factor(
    a: _Array, *, check: bool = True, device: str | None = None, stream: _Stream = None
) -> tuple[_Array, _Array]: ...
def lu_solve(
    lu_and_pivots: tuple[_Array, _Array],
    b: _Array,
    *,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def solve(
    a: _Array, b: _Array, *, check: bool = True, device: str | None = None, stream: _Stream = None
) -> _Array: ...
def solve_triangular(
    a: _Array,
    b: _Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def inv(
    a: _Array, *, check: bool = True, device: str | None = None, stream: _Stream = None
) -> _Array: ...
def det(
    a: _Array, *, check: bool = True, device: str | None = None, stream: _Stream = None
) -> _Array: ...
def slogdet(
    a: _Array, *, check: bool = True, device: str | None = None, stream: _Stream = None
) -> SlogdetResult: ...
def eigh(
    a: _Array,
    UPLO: Literal["L", "U", "l", "u"] = "L",
    *,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> EighResult: ...
@overload
def svd(
    a: _Array,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    *,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> SVDResult: ...
@overload
def svd(
    a: _Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
@overload
def qr(
    a: _Array,
    mode: Literal["reduced", "complete"] = "reduced",
    *,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> QRResult: ...
@overload
def qr(
    a: _Array,
    mode: Literal["r"],
    *,
    check: bool = True,
    device: str | None = None,
    stream: _Stream = None,
) -> _Array: ...
def explain(operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan: ...
def asarray(obj: _Array, *, dtype: _DType = None, device: str | None = None) -> Tensor: ...
def empty(shape: _Shape, dtype: _DType = "float32", *, device: str = "cpu") -> Tensor: ...
def zeros(shape: _Shape, dtype: _DType = "float32", *, device: str = "cpu") -> Tensor: ...
def from_pointer(
    ptr: int,
    shape: _Shape,
    dtype: _DType,
    *,
    strides: _Shape | None = None,
    device: str = "cuda",
    owner: object = None,
    readonly: bool = False,
) -> Tensor: ...
def synchronize(device: str | None = None) -> None: ...
def empty_cache() -> None: ...
def set_memory_limit(nbytes: int | None, device: str | None = None) -> None: ...
def get_memory_limit(device: str | None = None) -> int: ...
def set_num_threads(n: int, /) -> None: ...
def get_num_threads() -> int: ...
def gpu_count() -> int: ...
def gpu_info(device: str, /) -> tuple[str, tuple[int, int], int, str | None] | None: ...
def cuda_build() -> tuple[tuple[int, ...], tuple[int, ...], int, int] | None: ...
def nvidia_libraries() -> dict[str, tuple[int, str]]: ...
def cpu_info() -> tuple[str, str]: ...
def cpu_isas() -> list[str]: ...
def kernel_names() -> dict[str, list[str]]: ...
def force_cpu_isa(name: str, /) -> None: ...
def torch_route(*tensors: object) -> int: ...
def shut_down() -> None: ...
