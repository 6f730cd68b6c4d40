"""The switch's kernels for PyTorch's attention.

The drop-in loads this package by its path, into any interpreter that `run` meets. So it needs only
PyTorch and the standard library, and nothing else of gemmlet. This file may run while PyTorch is
still being imported.
"""

import ctypes
import os
import sys
import threading
from typing import Any

_lock = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


def update() -> None:
    """Registers or removes the kernels, to suit the switch. Called after each start and stop."""
    spec = getattr(sys.modules.get("torch"), "__spec__", None)
    if getattr(spec, "_initializing", False):
        _update_after_import(spec)
    elif spec:
        try:
            from . import registration  # not under the lock, which an importer may be waiting for

            with _lock:
                registration.update()
        except Exception:  # such as from a release of PyTorch that lacks what this needs
            ctypes.CDLL(None).gl_dropin_miss_attention()


def _update_after_import(spec: Any) -> None:
    """The drop-in sees only torch._C being loaded. importlib clears this flag when all is done."""
    usual = type(spec)

    class Watched(usual):  # type: ignore[misc, valid-type]
        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if name == "_initializing" and not value:
                self.__class__ = usual
                update()

    spec.__class__ = Watched
