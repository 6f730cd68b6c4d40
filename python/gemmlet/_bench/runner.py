"""Check, then time, row by row. A row that fails is recorded and the rest still run."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import gemmlet as gl

from .arenas import Arena
from .clocks import BLAS_USERS, Call, others_cpu_seconds, wall_clock
from .results import OURS, Result
from .workloads import Row, Trial

_BUSY_CORES = 0.3


@dataclass(frozen=True)
class Section:
    title: str
    arena: Callable[[], Arena]
    rows: Sequence[Row]
    effort: float = 1.0  # scales the time spent on each row
    swept: bool = False  # a random sample, which is reported as a summary
    with_peers: bool = True


class DeviceLost(Exception):
    """A row left the GPU unusable for the rest of the process."""


def library_versions() -> dict[str, str]:
    names = ("gemmlet", "numpy", "scipy", "sklearn", "faiss", "torch", "cupy")
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return {name: str(version) for name, version in versions.items() if version}


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _error(arena: Arena, trial: Trial, call: Call) -> float:
    for out in trial.outputs:
        arena.poison(out)
    return trial.check(call())


def _working_peers(arena: Arena, trial: Trial, result: Result) -> dict[str, Call]:
    """Warm up and check the other contenders. One that cannot run is left out, with a note."""
    working = {}
    for name, call in (trial.peers | trial.limits).items():
        try:
            if name in trial.limits:
                call()
            elif math.isfinite(error := _error(arena, trial, call)):
                result.errors[name] = error
                if error > 1:
                    result.notes.append(f"{name} errs by {error:.3g} times gemmlet's bound")
            else:
                raise AssertionError("wrong result")
        except Exception as exception:
            result.notes.append(f"{name} left out: {_describe(exception)}")
        else:
            working[name] = call
    return working


def _measure(section: Section, arena: Arena, row: Row, effort: float, result: Result) -> None:
    trial = row.build(arena)
    if not section.with_peers:
        trial = replace(trial, peers={}, limits={})
    # Left to itself, a large call would go to a GPU.
    if arena.device == "cpu" and not trial.chooses_device:
        trial = replace(trial, ours=partial(trial.ours, device="cpu"))
    result.flops, result.nbytes = trial.flops, trial.nbytes

    def kernel() -> str:
        plan = gl.explain(trial.ours.func, *trial.ours.args, **trial.ours.keywords)
        return plan.kernel if plan.device == arena.device else f"{plan.kernel} on {plan.device}"

    result.kernel = kernel()
    ours = trial.via or trial.ours
    with trial.mode():
        error = _error(arena, trial, ours)
    if not error <= 1:
        raise AssertionError(f"wrong result: {error:.3g} times the error bound")
    result.errors[OURS] = error

    calls: dict[str, Call] = {OURS: ours, **_working_peers(arena, trial, result)}
    started, others = time.monotonic(), others_cpu_seconds()
    if trial.wall_repeats:
        result.seconds = wall_clock(
            calls, effort, arena.synchronize, trial.wall_repeats, trial.mode
        )
    else:
        result.seconds = arena.time(calls, effort)
    result.seconds = {name: t / trial.shares.get(name, 1) for name, t in result.seconds.items()}
    # A BLAS whose threads must share a core can be tens of times slower, which flatters gemmlet.
    if any(name.startswith(BLAS_USERS) for name in calls):
        result.busy = others_cpu_seconds() - others > _BUSY_CORES * (time.monotonic() - started)
    result.kernel = kernel()  # once CUDA has started, device=None may choose differently


def run(sections: Sequence[Section], effort: float = 1.0) -> Iterator[Result]:
    """Yield each row's result as it finishes."""
    for section in sections:
        if not section.rows:
            continue
        arena = section.arena()
        hardware = gl.device_info(arena.device).name
        for row in section.rows:
            result = Result(section.title, row.name, hardware, bars=dict(row.bars))
            result.charted, result.swept = row.charted, section.swept
            try:
                _measure(section, arena, row, effort * section.effort, result)
            except Exception as exception:
                result.failure = _describe(exception)
            yield result
            if result.failure:
                try:
                    gl.synchronize(arena.device)
                except gl.DeviceError as exception:
                    raise DeviceLost(f"'{row.name}' left the GPU unusable") from exception
