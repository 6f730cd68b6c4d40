"""Stand-ins for PyTorch's fused kernels, which run below autograd.

Each takes its operator's arguments, and returns the call that it has done, or None. Results have
the original's shapes and strides, so compiled code cannot tell them apart, and PyTorch's backward
pass can follow gemmlet's forward one.
"""

import math
import weakref
from typing import Any

import torch
from torch import Tensor

from .offers import BACKWARD, FORWARD, FUSED, NO_RIVAL, Call, are_alike, heads_inside, offer

DROPOUT, MASK_GRADIENT = "it has dropout", "its mask needs a gradient"
_SUMS_ALIGNMENT = 32


class _Note:
    """What a forward pass leaves on the memory of its log-sum-exps, for the backward pass.

    gemmlet's takes each softmax again, where PyTorch's trusts those sums. Ring attention relies on
    that: it merges the results of several calls, and passes them with the keys of one.
    """

    __slots__ = "__weakref__", "shares_queries", "signature"

    def __init__(self, q: Tensor, k: Tensor, out: Tensor, log_sums: Tensor) -> None:
        self.signature = self._signature(k, out, log_sums)
        queries = q.untyped_storage()
        other = queries._gemmlet_user() if hasattr(queries, "_gemmlet_user") else None
        self.shares_queries = other is not None
        if other:
            other.shares_queries = True
        queries._gemmlet_user = weakref.ref(self)
        log_sums.untyped_storage()._gemmlet_note = self

    @staticmethod
    def _signature(k: Tensor, out: Tensor, log_sums: Tensor) -> tuple[Any, ...]:
        version = 0 if log_sums.is_inference() else log_sums._version
        return k.shape, out.data_ptr(), log_sums.data_ptr(), version

    @classmethod
    def vouches_for(cls, k: Tensor, out: Tensor, log_sums: Tensor) -> bool:
        note = getattr(log_sums.untyped_storage(), "_gemmlet_note", None)
        if not note or note.signature != cls._signature(k, out, log_sums):
            return False
        if not note.shares_queries:
            return True
        node = torch._C._current_autograd_node()  # compiled code may merge in place, unrecorded
        return node is not None and node.name().startswith("ScaledDotProduct")


def _backward(
    rival: int,
    tensors: tuple[Any, ...],
    causal: bool,
    scale: float | None,
    objection: str | None,
) -> Call | None:
    grad, q, k, v, mask, out, log_sums = tensors
    if grad is None or log_sums is None:
        return None
    if not objection:
        if not _Note.vouches_for(k, out, log_sums):
            objection = "it may not follow a forward pass of gemmlet's"
        elif not are_alike(q, out, grad):
            objection = "an argument is illegal"
    call = offer(BACKWARD, rival, q, k, v, mask, causal, objection)
    if not call:
        return None
    gradients = [heads_inside(x, *x.shape) for x in (q, k, v)]
    return call if call.backward(scale, out, grad, gradients) else None


def efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Call | None:
    objection = DROPOUT if dropout_p else None
    if attn_bias is not None and attn_bias.stride()[-1:] != (1,):
        objection = "an argument is illegal"
    call = offer(FORWARD, FUSED, query, key, value, attn_bias, is_causal, objection)
    if not call:
        return None
    batch, heads, rows, _ = query.shape
    out = heads_inside(query, batch, heads, rows, value.shape[3])
    if compute_log_sumexp:
        padding = -rows % _SUMS_ALIGNMENT
        shape = batch, heads, rows + padding
        log_sums = query.new_full(shape, math.inf) if padding else query.new_empty(shape)
        _Note(query, key, out, log_sums)
    else:
        log_sums = query.new_empty((batch, heads, 0))
    if not call.forward(scale, out, log_sums if compute_log_sumexp else None):
        return None
    # Dropout's seed and offset are not read, but a CUDA graph's outputs must be on the GPU.
    home = query.device if query.is_cuda and torch.cuda.is_current_stream_capturing() else "cpu"
    seed = torch.empty((), dtype=torch.int64, device=home)
    call.results = out, log_sums, seed, torch.empty_like(seed)
    return call


def efficient_backward(
    grad_out_: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    philox_seed: Tensor,
    philox_offset: Tensor,
    dropout_p: float,
    grad_input_mask: list[bool],
    is_causal: bool = False,
    scale: float | None = None,
) -> Call | None:
    needs_gradient = attn_bias is not None and grad_input_mask[3]
    objection = DROPOUT if dropout_p else MASK_GRADIENT if needs_gradient else None
    tensors = grad_out_, query, key, value, attn_bias, out, logsumexp
    call = _backward(FUSED, tensors, is_causal, scale, objection)
    if call:
        call.results = *call.results, None
    return call


def with_four_axes(x: Tensor | None) -> Any:
    return x if x is None or x.ndim >= 4 else x[(None,) * (4 - x.ndim)]


def on_cpu(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Call | None:
    objection = DROPOUT if dropout_p else None
    mask = with_four_axes(attn_mask)
    call = offer(FORWARD, NO_RIVAL, query, key, value, mask, is_causal, objection)
    if not call:
        return None
    batch, heads, rows, _ = query.shape
    call.results = torch.empty_like(query), query.new_empty((batch, rows, heads)).mT
    _Note(query, key, *call.results)
    return call if call.forward(scale, *call.results) else None


def on_cpu_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Call | None:
    tensors = grad_out, query, key, value, with_four_axes(attn_mask), out, logsumexp
    return _backward(NO_RIVAL, tensors, is_causal, scale, DROPOUT if dropout_p else None)
