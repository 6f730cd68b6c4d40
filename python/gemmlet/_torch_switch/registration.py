"""Puts the stand-ins in PyTorch's dispatcher, in front of its own kernels, and takes them out."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DisableTorchFunction

from . import fused, offers, unfused
from . import update as update_under_lock
from .offers import dropin
from .watch import Watch

_aten = torch.ops.aten
StandIn = Callable[..., offers.Call | None]

# Each stand-in's operator and dispatch key. The math route has one kernel for all devices, and must
# keep it so: tracing would leave an operator whole if a device had a kernel of its own for it.
_COMPOSITE = "CompositeImplicitAutograd"
_PLACES: dict[StandIn, tuple[Any, str]] = {
    unfused.attend: (_aten._scaled_dot_product_attention_math.default, _COMPOSITE),
    fused.on_cpu_backward: (
        _aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
        "CPU",
    ),
    fused.on_cpu: (_aten._scaled_dot_product_flash_attention_for_cpu.default, "CPU"),
    fused.efficient_backward: (
        _aten._scaled_dot_product_efficient_attention_backward.default,
        "CUDA",
    ),
    fused.efficient: (_aten._scaled_dot_product_efficient_attention.default, "CUDA"),
}

_libraries: dict[StandIn, Any] = {}
_kernels: dict[StandIn, Any] = {}  # the latest of each, which may remove itself while it runs
_kept: list[Any] = []  # those that a stop removed, since another thread may be in one


def _hide_from_compiler(function: Any) -> None:
    """Does what torch.compiler.disable does, but costs a call nothing, and imports no compiler."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _kernel_of(stand_in: StandIn, original: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        with DisableTorchFunction():
            call = stand_in(*arguments, **keywords)
            is_idle = stand_in is fused.efficient and _watch.is_idle_after(call is not None)
            if call is None:
                results = original(keys, *arguments, **keywords)
                if is_idle and not _is_overridden(stand_in):  # by one that may call this one
                    _watch.sleep()
                return results
            if call.needs_check:
                call.check(functools.partial(original, keys, *arguments, **keywords))
            return call.results

    _hide_from_compiler(kernel)
    return kernel


def _is_overridden(stand_in: StandIn) -> bool:
    """Whether the program has a kernel of its own in that place."""
    operator, key = _PLACES[stand_in]
    return f"{operator.name().replace('::', '/')}/{key}" in torch.library._impls


def _register(stand_in: StandIn) -> None:
    (operator, key), code = _PLACES[stand_in], stand_in.__code__
    arguments = tuple(argument.name for argument in operator._schema.arguments)
    if arguments != code.co_varnames[: code.co_argcount] or _is_overridden(stand_in):
        raise NotImplementedError
    device = "CPU" if key == _COMPOSITE else key
    kernel = _kernel_of(stand_in, torch.library.get_kernel(operator, device).call_boxed)
    library = torch.library.Library("aten", "IMPL", key)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        library.impl(operator, kernel, with_keyset=True)
    _libraries[stand_in], _kernels[stand_in] = library, torch.library.get_kernel(operator, device)
    # Or PyTorch would refuse a kernel that the program registers later.
    torch.library._impls -= library._op_impls
    library._op_impls.clear()


def _follow_watch() -> bool:
    update_under_lock()
    return fused.efficient in _libraries


_watch = Watch(_follow_watch)
_hide_from_compiler(Watch.wake)
_hide_from_compiler(unfused.Derivatives.backward)


def update() -> None:
    offers.load()
    on_gpu = torch.version.cuda is not None and dropin.gl_dropin_is_on()
    on_cpu = dropin.gl_dropin_is_always()
    if on_gpu:
        _watch.start()
    else:
        _watch.reset()
    wanted: dict[StandIn, bool] = {
        unfused.attend: on_gpu or on_cpu,
        fused.on_cpu_backward: on_cpu,
        fused.on_cpu: on_cpu,
        fused.efficient_backward: _watch.has_woken,
        fused.efficient: _watch.is_awake,
    }
    try:
        for stand_in in [x for x in _libraries if not wanted[x]]:
            if not (on_gpu and stand_in is fused.efficient):  # which only this thread has called
                _kept.append(_kernels[stand_in])
            _libraries.pop(stand_in)._destroy()
        for stand_in in wanted:
            if wanted[stand_in] and stand_in not in _libraries:
                _register(stand_in)
    finally:
        if _watch.is_awake or not on_gpu:
            _watch.stop()
