"""Puts the stand-ins in PyTorch's dispatcher, in front of its own kernels, and takes them out."""

import atexit
import ctypes
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DisableTorchFunction

from . import fused, offers, unfused
from . import update as update_under_lock
from .offers import dropin

_aten = torch.ops.aten
StandIn = Callable[..., offers.Call | None]

# The stand-ins for each dispatch key. The math route has one kernel for all devices, and must keep
# it so: tracing would leave an operator whole if a device had a kernel of its own for it.
_COMPOSITE = "CompositeImplicitAutograd"
_STAND_INS: dict[str, dict[Any, Any]] = {
    "CUDA": {
        _aten._scaled_dot_product_efficient_attention.default: fused.efficient,
        _aten._scaled_dot_product_efficient_attention_backward.default: fused.efficient_backward,
    },
    "CPU": {
        _aten._scaled_dot_product_flash_attention_for_cpu.default: fused.on_cpu,
        _aten._scaled_dot_product_flash_attention_for_cpu_backward.default: fused.on_cpu_backward,
    },
    _COMPOSITE: {_aten._scaled_dot_product_attention_math.default: unfused.attend},
}

_is_awake = False  # the GPU has had a call that is worth a kernel in Python
_libraries: dict[str, Any] = {}
_kept: list[Any] = []  # every kernel, since another thread may be in one that is removed


def _hide_from_compiler(function: Any) -> None:
    """Does what torch.compiler.disable does, but costs a call nothing, and imports no compiler."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _kernel_of(stand_in: StandIn, original: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        with DisableTorchFunction():
            call = stand_in(*arguments, **keywords)
            if call is None:
                return original(keys, *arguments, **keywords)
            if call.needs_check:
                call.check(functools.partial(original, keys, *arguments, **keywords))
            return call.results

    _hide_from_compiler(kernel)
    return kernel


def _is_understood(operator: Any, stand_in: StandIn, key: str) -> bool:
    """Whether it has the expected arguments, and no kernel of the program's own."""
    code, name = stand_in.__code__, operator.name().replace("::", "/")
    arguments = tuple(argument.name for argument in operator._schema.arguments)
    is_overridden = f"{name}/{key}" in torch.library._impls
    return arguments == code.co_varnames[: code.co_argcount] and not is_overridden


def _register(key: str) -> None:
    if not all(_is_understood(*row, key) for row in _STAND_INS[key].items()):
        raise NotImplementedError
    device = "CPU" if key == _COMPOSITE else key
    library = _libraries[key] = torch.library.Library("aten", "IMPL", key)
    for operator, stand_in in _STAND_INS[key].items():
        kernel = _kernel_of(stand_in, torch.library.get_kernel(operator, device).call_boxed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            library.impl(operator, kernel, with_keyset=True)
        _kept.append(torch.library.get_kernel(operator, device))
    # Or PyTorch would refuse a kernel that the program registers later.
    torch.library._impls -= library._op_impls
    library._op_impls.clear()


def _wake() -> bool:
    """See csrc/dropin/python/torch_watch.h."""
    global _is_awake
    _is_awake = True
    update_under_lock()
    return "CUDA" in _libraries


_hide_from_compiler(_wake)
_hide_from_compiler(unfused.Derivatives.backward)
_waker = ctypes.CFUNCTYPE(ctypes.c_bool)(_wake)
_core = ctypes.c_void_p(ctypes.CDLL(torch._C.__file__)._handle)
atexit.register(dropin.gl_dropin_unwatch_attention)


def update() -> None:
    global _is_awake
    offers.load()
    on_gpu = torch.version.cuda is not None and dropin.gl_dropin_is_on()
    on_cpu = dropin.gl_dropin_is_always()
    _is_awake = on_gpu and (_is_awake or not dropin.gl_dropin_watch_attention(_core, _waker))
    wanted = {_COMPOSITE: on_gpu or on_cpu, "CPU": on_cpu, "CUDA": _is_awake}
    try:
        for key in [key for key in _libraries if not wanted[key]]:
            _libraries.pop(key)._destroy()
        for key in wanted:
            if wanted[key] and key not in _libraries:
                _register(key)
    finally:
        if _is_awake or not on_gpu:
            dropin.gl_dropin_unwatch_attention()
