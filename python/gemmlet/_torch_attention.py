"""Attention for PyTorch: the operators `gemmlet::attention` and `gemmlet::attention_backward`."""

import ctypes
import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.backends.cuda import SDPAParams, can_use_efficient_attention, mem_efficient_sdp_enabled
from torch.fx import Proxy
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value
from torch.nn import functional
from torch.overrides import handle_torch_function
from torch.utils._python_dispatch import _disable_current_modes

import gemmlet as gl
from gemmlet._torch_dispatch import Derivatives, define, with_rank
from gemmlet._torch_switch.offers import FUSED, UNFUSED, forward_sizes

_refusal_of_attention = ctypes.PyDLL(gl._native.__file__).gl_refusal_of_attention
_refusal_of_attention.restype = ctypes.c_void_p

# Another subclass, such as CausalBias or DTensor, may have its own rule for the namesake.
_PLAIN = Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, by gemmlet where that is faster."""
    tensors = query, key, value, attn_mask
    if any(isinstance(x, Proxy) for x in tensors):  # torch.fx records the call as one node
        options = dropout_p, is_causal, scale, enable_gqa
        return handle_torch_function(scaled_dot_product_attention, tensors, *tensors, *options)
    served = dropout_p == 0 and _serves(*tensors, is_causal, scale, enable_gqa)
    if served and _pays(*tensors, is_causal):
        return _attention(*tensors, is_causal, scale)
    return functional.scaled_dot_product_attention(
        *tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _serves(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: Any, grouped: bool
) -> bool:
    """Whether the operator means the same as the namesake, which raises its own errors."""
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    if not all(
        type(x) in _PLAIN and x.layout == torch.strided and not x.is_nested for x in tensors
    ):
        return False
    if mask is not None and (
        causal or mask.requires_grad or mask.dtype not in (torch.bool, torch.float32)
    ):
        return False
    return (
        all(x.dtype == torch.float32 and x.ndim == 4 for x in (q, k, v))
        and not isinstance(q.shape[0], Tensor)  # as it is under torch.jit.trace
        and all(x.device == q.device for x in tensors)
        and not torch._C._is_any_autocast_enabled()
        and (scale is None or abs(scale) < 1e38)
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and (
            q.shape[1] == k.shape[1]
            or (grouped and k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0)
        )
    )


def _pays(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> bool:
    """A length that is symbolic counts as long, so that one graph serves them all."""
    if not q.is_cuda:
        return False
    batch, rows, keys = (
        guard_scalar(n) if has_static_value(n) else usual
        for n, usual in ((q.shape[0], 4), (q.shape[2], 2048), (k.shape[2], 2048))
    )
    heads, key_heads, d, value_d = (
        guard_scalar(n) for n in (q.shape[1], k.shape[1], q.shape[3], v.shape[3])
    )
    lengths = batch, heads, rows, d, batch, key_heads, keys, d, batch, key_heads, keys, value_d
    return bool(_is_predicted_faster(q.device, bool(causal), mask is not None, *lengths))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_predicted_faster(device: torch.device, causal: bool, masked: bool, *lengths: int) -> bool:
    """By the switch's rule."""
    if not mem_efficient_sdp_enabled():
        return False
    _, heads, _, d, _, key_heads, *_, value_d = lengths
    rival = FUSED if _is_fused(device, heads != key_heads, d, value_d) else UNFUSED
    sizes = forward_sizes(rival, device.index, causal, masked, *lengths)
    return not _refusal_of_attention(sizes, False)


@functools.cache
def _is_fused(device: torch.device, grouped: bool, d: int, value_d: int) -> bool:
    """Whether PyTorch's efficient kernel, which is enabled, takes such heads."""
    with _disable_current_modes():
        q, k, v = (
            torch.empty(1, heads, 8, n, dtype=torch.float32, device=device)
            for heads, n in ((2 + 2 * grouped, d), (2, d), (2, value_d))
        )
        return bool(can_use_efficient_attention(SDPAParams(q, k, v, None, 0.0, False, grouped)))


def _keywords(q: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> dict[str, Any]:
    device = "cpu" if q.is_cpu else None  # the planner would be free to start CUDA
    return {"mask": mask, "causal": causal, "scale": scale, "device": device}


def _compute(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    return gl._native.attention_into(q, k, v, _describe(q, k, v), **_keywords(q, *options))


def _compute_backward(*arguments: Any) -> Any:
    gradients, keywords = _describe_backward(*arguments), _keywords(arguments[0], *arguments[5:])
    return gl._native.attention_backward(*arguments[:5], *gradients, **keywords)


def _empty(like: Tensor, shape: Any) -> Tensor:
    """With the heads inside the rows, as from PyTorch's kernel, so that joining them is free."""
    if len(shape) < 3:
        return like.new_empty(shape)
    order = *range(len(shape) - 3), len(shape) - 2, len(shape) - 3, len(shape) - 1
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def _batch_shape(q: Any, k: Any, v: Any) -> tuple[Any, ...]:
    """From shapes. If q has several heads, the result has as many."""
    if len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and q[1] != 1:
        return q[0], q[1]  # broadcast_shapes is slow
    if len(q) > 2 and q[-3] != 1:
        return (*torch.broadcast_shapes(q[:-3], k[:-3], v[:-3]), q[-3])
    return tuple(torch.broadcast_shapes(q[:-2], k[:-2], v[:-2]))


def _describe(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return _empty(q, (*_batch_shape(q.shape, k.shape, v.shape), q.shape[-2], v.shape[-1]))


def _describe_backward(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(_empty(x, x.shape) for x in arguments[:3])


def _count_flops(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> Any:
    return 2 * math.prod(_batch_shape(q, k, v)) * q[-2] * k[-2] * (q[-1] + v[-1])


def _count_backward_flops(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> Any:
    return 2 * math.prod(_batch_shape(q, k, v)) * q[-2] * k[-2] * (3 * q[-1] + 2 * v[-1])


def _mapped(info: Any, axes: Any, tensors: Any) -> list[Any]:
    """Each with the mapped axis first, where it cannot be taken for the heads."""
    moved: list[Any] = [
        x
        if x is None
        else x.expand(info.batch_size, *x.shape)
        if axis is None
        else x.movedim(axis, 0)
        for x, axis in zip(tensors, axes, strict=False)
    ]
    rank = max(x.ndim for x in moved[:3])
    return [x if x is None else with_rank(x, rank, at=1) for x in moved]


def _vmap(info: Any, axes: Any, *arguments: Any) -> tuple[Tensor, int]:
    return _attention(*_mapped(info, axes, arguments[:4]), *arguments[4:]), 0


def _vmap_backward(info: Any, axes: Any, *arguments: Any) -> tuple[Any, Any]:
    gradients = _backward(*_mapped(info, axes, arguments[:6]), *arguments[6:])
    return tuple(
        gradient.flatten(0, gradient.ndim - x.ndim - (axis is None))
        for gradient, x, axis in zip(gradients, arguments, axes, strict=False)
    ), (0, 0, 0)


def _refuse(*_: Any) -> Any:
    raise NotImplementedError(
        "gemmlet's attention has only first derivatives in reverse mode, as PyTorch's fused "
        "kernels have; call it under torch.nn.attention.sdpa_kernel(SDPBackend.MATH) for others"
    )


class _Attention(Derivatives):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *operands, causal, scale, done = arguments
        if ctx.needs_input_grad[3]:
            raise NotImplementedError("gemmlet::attention has no derivative for its mask")
        out = done[0] if done else _compute(*arguments[:-1])
        ctx.save_for_backward(*operands, out)
        ctx.options = causal, scale
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, mask, out = ctx.saved_tensors
        if grad.layout != torch.strided:
            grad = grad.to_dense()
        return (*_backward(q, k, v, out, grad, mask, *ctx.options), None, None, None, None)

    jvp = staticmethod(_refuse)


class _Backward(Derivatives):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        return arguments[-1][0] if arguments[-1] else _compute_backward(*arguments[:-1])

    backward = jvp = staticmethod(_refuse)


# Exported programs store these names and schemas.
_OPTIONS = "Tensor? mask, bool causal, float? scale"
_attention = define(
    f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> Tensor",
    _compute,
    _Attention,
    _describe,
    _vmap,
    _count_flops,
)
_backward = define(
    f"attention_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor grad, {_OPTIONS})"
    " -> (Tensor, Tensor, Tensor)",
    _compute_backward,
    _Backward,
    _describe_backward,
    _vmap_backward,
    _count_backward_flops,
)
