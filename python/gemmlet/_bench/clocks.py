"""Interleaved timing. Each clock returns the median seconds of every call that it is given."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import median
from typing import Any

from threadpoolctl import threadpool_limits

import gemmlet as gl

from .results import OURS

Call = Callable[[], Any]
Mode = Callable[[], AbstractContextManager[Any]]

EVENT_ROUNDS = 20
EVENT_SECONDS = 0.03  # for each contender
WALL_ROUNDS = 3
WALL_SECONDS = 0.15
FLUSH_BYTES = 1 << 30
BLAS_USERS = ("NumPy", "SciPy", "scikit-learn", "faiss")
BLAS_SPIN_SECONDS = 0.12


class EventClock:
    """CUDA events round each call, on PyTorch's current stream, with L2 emptied before it."""

    def __init__(self, torch: Any, flush_bytes: int = FLUSH_BYTES) -> None:
        self._cuda = torch.cuda
        # Summing this evicts L2 and leaves no dirty cache line for the timed call to write back.
        # It is far larger than L2 so that the call is queued before the sum ends: otherwise the
        # events would time Python.
        nbytes = min(flush_bytes, torch.cuda.get_device_properties(0).total_memory // 16)
        self._flush = torch.ones(nbytes // 4, dtype=torch.float32, device="cuda")

    def __call__(self, calls: Mapping[str, Call], effort: float) -> dict[str, float]:
        stream = self._cuda.current_stream()
        events = [[self._cuda.Event(enable_timing=True) for _ in "ab"] for _ in 2 * list(calls)]
        samples: dict[str, list[float]] = {name: [] for name in calls}
        running = list(calls)
        for done in range(1, max(3, round(EVENT_ROUNDS * effort)) + 1):
            # A call early in a round takes up to a microsecond longer than the same call late in
            # it. So a round goes there and back, a sample is the mean of the two, and the lead
            # passes round.
            running = running[1:] + running[:1]
            turns = list(zip(running + running[::-1], events, strict=False))
            for name, (start, end) in turns:
                self._flush.sum()
                start.record(stream)
                calls[name]()
                end.record(stream)
            stream.synchronize()
            for name in running:
                both = [start.elapsed_time(end) for turn, (start, end) in turns if turn == name]
                samples[name].append(sum(both) / 2e3)
            if done >= 3:
                running = [name for name in running if sum(samples[name]) < EVENT_SECONDS * effort]
        return {name: median(times) for name, times in samples.items()}


def others_cpu_seconds() -> float:
    """The processor time that other processes have used, from an arbitrary start."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - time.process_time()


def wall_samples(call: Call, finish: Call, repeats: int = 1, seconds: float = 0) -> list[float]:
    """The time of a call: once, and then again until `seconds` have passed."""
    samples = []
    finish()
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in range(repeats):
            result = call()
        finish()
        end = time.perf_counter()
        del result  # unmapping a large result is not part of the call
        samples.append((end - start) / repeats)
        if end >= deadline:
            return samples


def in_turns(
    names: Iterable[str], turn: Callable[[str], list[float]], rounds: int, seconds: float = 0
) -> dict[str, list[float]]:
    """Every contender's samples, from turns whose order reverses each round.

    There are at least `rounds`, and more until `seconds` have passed since the first one ended.
    """
    samples: dict[str, list[float]] = {name: [] for name in names}
    order, done, deadline = list(samples), 0, 0.0
    while done < rounds or time.monotonic() < deadline:
        for name in order:
            samples[name] += turn(name)
        order, done, deadline = order[::-1], done + 1, deadline or time.monotonic() + seconds
    return samples


def wall_clock(
    calls: Mapping[str, Call],
    effort: float,
    finish: Call,
    repeats: int = 1,
    mode: Mode = nullcontext,
) -> dict[str, float]:
    """Time `repeats` calls and then `finish`, which waits for the device. gemmlet's are in `mode`.

    Contenders take turns in blocks rather than call by call, since a BLAS's threads spin for a
    while after each product and would take cores from whoever came next.
    """
    seconds = WALL_SECONDS * effort
    spent = dict.fromkeys(calls, 0.0)
    spinning = uses_blas = any(name.startswith(BLAS_USERS) for name in calls)

    def turn(name: str) -> list[float]:
        nonlocal spinning
        if spent[name] > max(4 * seconds, 0.5):
            return []
        if spinning and gl.get_num_threads() > 1:
            time.sleep(BLAS_SPIN_SECONDS)
        with mode() if name == OURS else nullcontext():
            times = wall_samples(
                calls[name], finish, repeats, min(seconds, WALL_SECONDS) / WALL_ROUNDS
            )
        spent[name] += sum(times) * repeats
        spinning = name.startswith(BLAS_USERS)
        return times

    with threadpool_limits(gl.get_num_threads(), "blas") if uses_blas else nullcontext():
        samples = in_turns(calls, turn, max(WALL_ROUNDS, round(WALL_ROUNDS * effort)))
    return {name: median(times) for name, times in samples.items()}
