"""`accelerate`, which starts and stops libgemmlet_dropin."""

import ctypes
import functools
import os
import threading
import warnings
import weakref
from typing import Self

from gemmlet import _native

LIBRARY = os.path.join(os.path.dirname(_native.__file__), "lib/libgemmlet_dropin.so")


@functools.cache
def _dropin() -> ctypes.CDLL:
    """The functions of csrc/dropin/dropin.h."""
    # A process has one drop-in, which `run` may have brought from another installation. It is
    # global, so that libraries which are loaded later call its __gmon_start__.
    try:
        library = ctypes.CDLL(os.path.basename(LIBRARY), os.RTLD_GLOBAL | os.RTLD_NOLOAD)
    except OSError:
        library = ctypes.CDLL(LIBRARY, os.RTLD_GLOBAL)
    flag, pointer = ctypes.c_bool, ctypes.c_void_p
    for name, result, *arguments in [
        ("start", flag, flag, flag),
        ("stop", None, flag, flag),
        ("is_on", flag),
        ("snapshot", pointer),
        ("total", ctypes.c_int64, pointer, pointer, flag),
        ("report", pointer, pointer, pointer),
        ("free", None, pointer),
    ]:
        function = getattr(library, f"gl_dropin_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class _Owned(ctypes.c_void_p):
    """Memory that the drop-in has allocated."""

    def __init__(self, address: int | None) -> None:
        if not address:
            raise MemoryError
        super().__init__(address)
        weakref.finalize(self, _dropin().gl_dropin_free, address).atexit = False


class Report(str):
    """Text that a prompt or a notebook shows as it is."""

    __repr__ = str.__str__


class Acceleration:
    """What `accelerate` returns. Its counts cover every thread, from its start to its stop."""

    def __init__(self, always: bool, check: bool) -> None:
        self._options = always, check
        self._process = os.getpid()
        self._last: _Owned | None = None
        self._stopped = threading.Lock()  # acquired by the first stop(), and never released
        found = _dropin().gl_dropin_start(*self._options)
        try:
            self._first = self._now()
            if not found:
                why = self.report().rpartition("\n")[0]
                hint = "Libraries that are loaded later will still be intercepted."
                warnings.warn(f"{why}\n{hint}", RuntimeWarning, stacklevel=3)
        except BaseException:  # such as the warning, made an error: nobody could stop this later
            _dropin().gl_dropin_stop(*self._options)
            raise

    def _now(self) -> _Owned:
        return self._last or _Owned(_dropin().gl_dropin_snapshot())

    @property
    def taken(self) -> int:
        """How many calls gemmlet ran."""
        return int(_dropin().gl_dropin_total(self._first, self._now(), True))

    @property
    def passed(self) -> int:
        """How many calls it passed on to the original function."""
        return int(_dropin().gl_dropin_total(self._first, self._now(), False))

    def report(self) -> str:
        """A table of routine, type and shape: how often each was taken, or why it was not."""
        text = _Owned(_dropin().gl_dropin_report(self._first, self._now()))
        return Report(ctypes.string_at(text).decode(errors="replace"))

    def stop(self) -> None:
        """Leave later calls alone, unless another `accelerate` is still in force."""
        if self._stopped.acquire(blocking=False):
            self._last = self._now()
            if self._process == os.getpid():  # a fork has stopped it already
                _dropin().gl_dropin_stop(*self._options)

    def __enter__(self) -> Self:
        if self._last:
            raise RuntimeError("this switch has been stopped; call accelerate() again")
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "off" if self._last or self._process != os.getpid() else "on"
        if state == "off" and _dropin().gl_dropin_is_on():
            state = "still on, by run or another accelerate()"
        return f"<gemmlet is {state}: {self.taken} calls taken, {self.passed} passed on>"


def accelerate(*, always: bool = False, check: bool = False) -> Acceleration:
    """Let gemmlet take calls to BLAS, cuBLAS, NumPy's linalg and PyTorch's attention, if faster.

    It works with NumPy, SciPy, scikit-learn, PyTorch, CuPy and JAX, imported before or after. Call
    it before the first product on a GPU. It lasts until the result's `stop()`, or the end of its
    `with` block. `always` takes every call that gemmlet can do, on the CPU too, for validation.
    `check` also runs the original for the first calls of each shape, and the report compares them.
    """
    for name, value in ("always", always), ("check", check):
        if not isinstance(value, int):
            raise TypeError(f"{name} takes True or False, not {value!r}")
    return Acceleration(bool(always), bool(check))
