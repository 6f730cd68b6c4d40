"""A stand-in for PyTorch's math route, which stores all of the scores. Grouped heads take it in
some releases, as do tensors with three axes.

That route is made of other operators. So this runs above autograd, and has to allow all that they
do: derivatives of any order, and changes in place to the inputs and the result.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._guards import CompileContext
from torch.utils._pytree import tree_map_only

from . import offers
from .fused import DROPOUT, MASK_GRADIENT, with_four_axes
from .offers import BACKWARD, FORWARD, FUSED, UNFUSED, Call, offer

_Key, _Keys = torch._C.DispatchKey, torch._C.DispatchKeySet
_MATH = torch.ops.aten._scaled_dot_product_attention_math.default
_original = functools.partial(  # this module is imported before any kernel is registered
    torch.library.get_kernel(_MATH, "CPU").call_boxed,
    _Keys(_Key.CPU),
)
_PLAIN = functools.reduce(
    _Keys.add,
    (_Key.CPU, _Key.AutogradCPU, _Key.AutocastCPU, _Key.CUDA, _Key.AutogradCUDA, _Key.AutocastCUDA),
    _Keys(_Key.ADInplaceOrView),
).raw_repr()


def _are_plain(*tensors: Tensor | None) -> bool:
    """Whether they have their own memory, and no mode, subclass or tracer is following them."""
    return not torch._C._len_torch_dispatch_stack() and not any(
        x is not None and torch._C._dispatch_keys(x).raw_repr() & ~_PLAIN for x in tensors
    )


def _are_transformed(*tensors: Tensor | None) -> bool:
    """A compiled graph keeps no record of its dual level, so each tensor is asked for a tangent."""
    return torch._C._are_functorch_transforms_active() or any(
        x is not None and not x.is_inference() and torch._unpack_dual(x, 0)[1] is not None
        for x in tensors
    )


class _Weights(Tensor):  # type: ignore[misc]
    """The operator's second result, which is computed only if it is used. Few callers keep it."""

    compute: Callable[[], Tensor]

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, _Weights._value, (args, kwargs or {}))
        return function(*args, **kwargs)

    def _value(self) -> Tensor:
        if "value" not in vars(self):
            self.value = self.compute()
        return self.value


class Derivatives(torch.autograd.Function):  # type: ignore[misc]
    """Attaches derivatives to the result in `done`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *inputs, ctx.causal, ctx.scale, done = arguments
        ctx.save_for_backward(*inputs, *done)
        return done[0].clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, mask, out = ctx.saved_tensors
        if torch.compiler.is_compiling():  # by compiled autograd
            options = {"is_causal": ctx.causal, "scale": ctx.scale, "enable_gqa": True}
            gradients = torch.func.vjp(lambda *x: _MATH(*x, mask, **options)[0], *inputs)[1](grad)
        else:
            gradients = _by_gemmlet(ctx, grad, inputs, mask, out) or _by_pytorch(
                ctx, grad, inputs, mask
            )
        return *gradients, None, None, None, None


def _by_gemmlet(ctx: Any, grad: Tensor, inputs: list[Tensor], mask: Any, out: Tensor) -> Any:
    if not _are_plain(grad, *inputs, mask, out) or _are_transformed(grad):
        return None
    q, k, v = inputs
    objection = "it is differentiated again" if torch.is_grad_enabled() else None
    call = offer(BACKWARD, UNFUSED, q, k, v, mask, ctx.causal, objection)
    if not call:
        return None
    call.needs_check = False  # the original would have to redo its forward pass
    gradients = [x.new_empty(x.shape) for x in inputs]
    return call.backward(ctx.scale, out, grad, gradients) and gradients


def _by_pytorch(ctx: Any, grad: Tensor, inputs: list[Tensor], mask: Any) -> Any:
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
        inputs = [x if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        out, _ = _original(*inputs, mask, 0.0, ctx.causal, scale=ctx.scale, enable_gqa=True)
        return torch.autograd.grad(out, inputs, grad, create_graph=again)


def _copy_of_mask(mask: Tensor | None) -> Tensor | None:
    if mask is None:
        return None
    return mask[tuple(slice(None) if step else slice(1) for step in mask.stride())].clone()


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    dropout_mask: Tensor | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Call | None:
    if not (query.is_cuda or (query.is_cpu and offers.dropin.gl_dropin_is_always())):
        return None
    rank = query.ndim
    if not (rank == key.ndim == value.ndim and rank in (3, 4)):
        return None
    if attn_mask is not None and (is_causal or attn_mask.ndim > rank):
        return None
    objection = _objection(query, attn_mask, dropout_p != 0 or dropout_mask is not None)
    inputs = query, key, value, attn_mask

    def weigh() -> Tensor:
        return _original(*inputs, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)[1]

    if not _are_plain(*inputs):
        is_wanted = enable_gqa and rank == 4 and _is_worth_compiling(query, key, value)
        if objection or not is_wanted or _are_transformed(*inputs):
            return None
        traced = Call(b"", (), needs_check=False)
        traced.results = _ungrouped(*inputs, is_causal, scale), weigh()  # if unused, it is dropped
        return traced
    if not enable_gqa and key.shape[-3] not in (1, query.shape[-3]):
        return None
    if not objection and _are_transformed(*inputs):
        objection = "it has a tangent, or is under torch.func"
    if call := _compute(*inputs, is_causal, scale, objection):
        weights = torch.empty(0).as_subclass(_Weights)
        weights.compute = weigh
        call.results = call.results, weights
    return call


def _objection(q: Tensor, mask: Tensor | None, has_dropout: bool) -> str | None:
    backends = torch.backends.cuda
    if not (backends.mem_efficient_sdp_enabled() if q.is_cuda else backends.flash_sdp_enabled()):
        return "the math route was asked for"
    if has_dropout:
        return DROPOUT
    if mask is not None and mask.requires_grad and torch.is_grad_enabled():
        return MASK_GRADIENT
    return "autocast is on" if torch.is_autocast_enabled(q.device.type) else None


def _compute(*arguments: Any) -> Call | None:
    *tensors, causal, scale, objection = arguments
    q, k, v, mask = map(with_four_axes, tensors)
    call = offer(FORWARD, UNFUSED, q, k, v, mask, causal, objection)
    if not call or not call.forward(scale, out := q.new_empty((*q.shape[:3], v.shape[3]))):
        return None
    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        copies = q.clone(), k.clone(), v.clone(), _copy_of_mask(mask)
        out = Derivatives.apply(*copies, causal, scale, [out])
    call.results = out if tensors[0].ndim == 4 else out[0]
    return call


def _is_worth_compiling(*tensors: Tensor) -> bool:
    """Whether torch.compile is tracing grouped heads that gemmlet would take if they were not."""
    if not CompileContext.try_get() or torch.compiler.is_exporting():
        return False
    if getattr(torch._dynamo.config, "trace_autograd_ops", False):  # it may differentiate twice
        return False
    if not all(x.dtype == torch.float32 and not x.is_nested for x in tensors):
        return False
    q, k, v = ([n if isinstance(n, int) else n.node.hint for n in x.shape] for x in tensors)
    if not all(q + k + v) or not q[1] > k[1] == v[1] or q[1] % k[1]:
        return False
    k[1] = v[1] = q[1]
    device = tensors[0].device.index if tensors[0].is_cuda else -1
    sizes = offers.forward_sizes(FUSED, device, False, False, *q, *k, *v)
    return bool(offers.dropin.gl_dropin_would_attend(sizes))


def _ungrouped(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: Any
) -> Tensor:
    """By operators of PyTorch's own, so that the graph and its caches hold without the switch."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    if mask is not None:
        # A row of the lowest float weighs its keys alike here, but has none in the fused kernel.
        mask = with_four_axes(mask)
        top = mask.amax(-1, keepdim=True)
        is_low = (top < -2e38) & (top > -math.inf)
        q, mask = q.masked_fill(is_low, 0), mask - torch.where(is_low, top, 0)
    out = torch.ops.aten.scaled_dot_product_attention(q, k, v, mask, 0.0, causal, scale=scale)
    return out.contiguous()
