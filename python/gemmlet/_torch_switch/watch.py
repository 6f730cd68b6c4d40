"""Decides when the efficient kernel's stand-in is needed. See csrc/dropin/python/torch_watch.h."""

import atexit
import ctypes
import threading
from collections.abc import Callable

import torch

from .offers import dropin

# Passing this many calls on from Python costs more than removing the kernel and adding it again.
_IDLE_CALLS = 32


class Watch:
    """`update` must add or remove the kernel to suit `is_awake`, and say whether it is in place."""

    def __init__(self, update: Callable[[], bool]) -> None:
        self.is_awake = self.has_woken = False
        self._update = update
        self._idle_calls = 0
        self._caller: int | None = None
        self._has_other_callers = False
        self._waker = ctypes.CFUNCTYPE(ctypes.c_bool)(self.wake)
        self._core = ctypes.c_void_p(ctypes.CDLL(torch._C.__file__)._handle)
        atexit.register(self.stop)

    def start(self) -> None:
        """Unless awake. If the calls cannot be watched, it is awake for good."""
        if not self.is_awake and not dropin.gl_dropin_watch_attention(self._core, self._waker):
            self.is_awake = self.has_woken = self._has_other_callers = True

    def stop(self) -> None:
        dropin.gl_dropin_unwatch_attention()

    def reset(self) -> None:
        self.is_awake = self.has_woken = self._has_other_callers = False
        self._caller = None

    def wake(self) -> bool:
        self.is_awake = self.has_woken = True
        self._idle_calls = 0
        return self._update()

    def is_idle_after(self, is_taken: bool) -> bool:
        """Notes a call. PyTorch cannot safely remove a kernel that another thread is entering."""
        caller = threading.get_ident()
        self._has_other_callers |= self._caller not in (None, caller)
        self._caller = caller
        self._idle_calls = 0 if is_taken else self._idle_calls + 1
        return self._idle_calls == _IDLE_CALLS and not self._has_other_callers

    def sleep(self) -> None:
        self.is_awake = False
        self._update()
