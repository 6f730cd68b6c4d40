"""What a process does for programs.py. It keeps its programs between calls."""

import importlib
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from statistics import median

import gemmlet as gl
from gemmlet._bench.clocks import wall_samples

UNCHANGED, TF32, OURS = "unchanged", "TF32", "gemmlet"
TURN_SECONDS = 0.03
WARM_UP_SHRINK = 8

steps, lasting = {}, ExitStack()


@contextmanager
def tf32():
    import torch

    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


MODES = {None: nullcontext, UNCHANGED: nullcontext, TF32: tf32, OURS: gl.accelerate}


def begin(mode):
    """Puts the process in that mode for good, before it imports its libraries."""
    lasting.enter_context(MODES[mode]())


def module_of(program):
    return importlib.import_module(f"workloads.{program.module}")


def build(program, setting):
    return getattr(module_of(program), program.function)(setting, *program.arguments)


def exact_result(program, setting):
    result = module_of(program).ARRAYS.sample(build(program, replace(setting, dtype="float64"))())
    module_of(program).ARRAYS.rest()
    return result


def prepare(program, setting, mode, is_slow, reports):
    """Builds the program once, and warms it up. Returns the switch's report of that step."""
    setting = replace(setting, dtype=program.dtype)
    with MODES[mode]():
        if program not in steps:
            steps[program] = build(program, setting)
        smaller = replace(setting, shrink=setting.shrink * WARM_UP_SHRINK)
        step = build(program, smaller) if is_slow else steps[program]
        with gl.accelerate() if reports else nullcontext() as on:
            module_of(program).ARRAYS.sample(step())
    module_of(program).ARRAYS.rest()
    return on and on.report()


def turn(program, mode, warms_up):
    """The median time of a few steps, and a sample of their result."""
    arrays, step, result = module_of(program).ARRAYS, steps[program], None

    def keep():
        nonlocal result
        result = step()

    with MODES[mode]():
        if warms_up:
            step()
        seconds = median(wall_samples(keep, arrays.wait, seconds=TURN_SECONDS))
    return seconds, arrays.sample(result)


def release(program):
    """Gives its memory back, for the other processes."""
    steps.pop(program, None)
    module_of(program).ARRAYS.rest()
