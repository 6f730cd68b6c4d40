"""Offers attention to the drop-in. The structs are those of csrc/offer/attention.h."""

import ctypes
import functools
import math
import struct
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

FORWARD, BACKWARD = range(2)
NO_RIVAL, FUSED, UNFUSED = range(3)  # gl_attention_rival
_PASS, _TAKE, _CHECK = range(3)

_SIZES = struct.Struct("18q")
_SETTINGS, _OPERAND = struct.Struct("dQ"), struct.Struct("Q8q")
_ABSENT = bytes(_OPERAND.size)
_ROLES = 10
_DTYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}

# Weighing keeps the GIL, since it takes less time than handing that over.
dropin, _with_gil = ctypes.CDLL(None), ctypes.PyDLL(None)


def load() -> None:
    """For when the drop-in is there. gemmlet.torch imports this module without it."""
    for name in "is_on", "is_always", "watch_attention", "would_attend", "attend":
        getattr(dropin, f"gl_dropin_{name}").restype = ctypes.c_bool


@functools.cache
def _lasting(text: str) -> ctypes.c_void_p:
    """A copy that outlives the interpreter, as the report of `run` does."""
    dropin.strdup.restype = ctypes.c_void_p
    return ctypes.c_void_p(dropin.strdup(text.encode()))


def heads_inside(like: Tensor, batch: int, heads: int, length: int, d: int) -> Tensor:
    """A new tensor, laid out as by PyTorch's fused kernels, so that joining its heads is free."""
    strides = length * heads * d, d, heads * d, 1
    return like.new_empty_strided((batch, heads, length, d), strides)


class Call:
    """A call that gemmlet means to take."""

    __slots__ = "_inputs", "_seconds", "_sizes", "_written", "needs_check", "results"
    results: Any  # the operator's

    def __init__(self, sizes: bytes, inputs: tuple[Any, ...], needs_check: bool) -> None:
        self._sizes, self._inputs, self.needs_check = sizes, inputs, needs_check

    def forward(self, scale: float | None, out: Tensor, log_sums: Tensor | None = None) -> bool:
        """`log_sums` is (batch, heads, rows or more). False if it must be passed on after all."""
        self._written = [out]
        sums = _ABSENT
        if log_sums is not None:
            sums = _OPERAND.pack(log_sums.data_ptr(), *out.shape[:3], 1, *log_sums.stride(), 0)
        return self._run(scale, _describe(out) + sums)

    def backward(
        self, scale: float | None, out: Tensor, grad: Tensor, gradients: list[Tensor]
    ) -> bool:
        """Fills in the gradients of q, k and v, and makes them the results."""
        self.results = self._written = gradients
        return self._run(scale, b"".join(map(_describe, (out, None, grad, *self.results))))

    def _run(self, scale: float | None, rest: bytes) -> bool:
        q = self._inputs[0]
        stream = torch._C._cuda_getCurrentRawStream(q.get_device()) if q.is_cuda else 0
        settings = _SETTINGS.pack(1 / math.sqrt(q.shape[3]) if scale is None else scale, stream)
        operands = b"".join(map(_describe, self._inputs)) + rest
        offer = self._sizes + settings + operands.ljust(_ROLES * _OPERAND.size, b"\0")
        if self.needs_check and q.is_cuda and torch.cuda.is_current_stream_capturing():
            self.needs_check = False
        if not self.needs_check:
            return dropin.gl_dropin_attend(offer)  # type: ignore[no-any-return]
        taken, self._seconds = self._timed(lambda: dropin.gl_dropin_attend(offer))
        return bool(taken)

    def _timed(self, function: Callable[[], Any]) -> tuple[Any, float]:
        q = self._inputs[0]
        wait = torch.cuda.current_stream(q.device).synchronize if q.is_cuda else lambda: None
        wait()
        start = time.perf_counter()
        result = function()
        wait()
        return result, time.perf_counter() - start

    def check(self, original: Callable[[], Any]) -> None:
        """Runs the original too, for the report. Its results start with those that were written."""
        findings = 0.0, 0.0, 0.0
        dropin.gl_dropin_begin_check()
        try:
            with torch.no_grad():
                theirs, seconds = self._timed(original)
                pairs = zip(self._written, theirs, strict=False)
                difference = max(_difference(x, y) for x, y in pairs if y is not None)
            findings = self._seconds, seconds, difference
        except RuntimeError:  # such as for lack of memory; the call itself has succeeded
            pass
        finally:
            dropin.gl_dropin_end_check(self._sizes, *map(ctypes.c_float, findings))


def _difference(ours: Tensor, theirs: Tensor) -> float:
    """The largest, over the original's largest finite value."""
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    largest = (ours - theirs).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0).max()
    return float(largest and largest / theirs.nan_to_num(0, 0, 0).abs().max())


def _describe(x: Tensor | None) -> bytes:
    return _ABSENT if x is None else _OPERAND.pack(x.data_ptr(), *x.shape, *x.stride())


def are_alike(q: Tensor, *others: Tensor | None) -> bool:
    dtype, device = q.dtype, q.get_device()
    for x in others:
        if x is not None and (x.dtype != dtype or x.get_device() != device or x.ndim != 4):
            return False
    return True


def offer(
    direction: int,
    rival: int,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    objection: str | None,
) -> Call | None:
    """None if the call is passed on, which small models do often enough for each step to count."""
    try:
        sizes = _SIZES.pack(
            direction,
            rival,
            _DTYPES[q.dtype],
            q.get_device(),
            causal,
            mask is not None,
            *q.shape,
            *k.shape,
            *v.shape,
        )
    except (KeyError, struct.error):  # another type or rank
        return None
    answer = _with_gil.gl_dropin_weigh_attention(sizes, objection and _lasting(objection))
    if answer == _PASS:
        return None
    if not are_alike(q, k, v, mask):
        return offer(direction, rival, q, k, v, mask, causal, "an argument is illegal")
    return Call(sizes, (q, k, v, mask), answer == _CHECK)


def forward_sizes(rival: int, device: int, causal: bool, masked: bool, *lengths: int) -> bytes:
    """Of a float32 call, given the lengths of q, k and v."""
    return _SIZES.pack(FORWARD, rival, _DTYPES[torch.float32], device, causal, masked, *lengths)
