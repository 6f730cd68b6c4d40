"""The ways in to gemmlet. Each turns a trial of a Python function into one of the same work."""

import ctypes as c
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch

import gemmlet as gl
import gemmlet.torch
from gemmlet._bench.arenas import Arena
from gemmlet._bench.peers import tensor
from gemmlet._bench.workloads import Row, Trial

TYPES = ("float32", "float64", "float16", "bfloat16", "int32", "int64", "complex64", "complex128")
METRICS = ("l2", "dot", "cosine")
STRIDED, ON_CPU, ON_GPU = 2, 1, 2
Lengths = c.c_int64 * 16


class Array(c.Structure):
    """gl_array."""

    _fields_ = tuple(
        zip(
            ("data", "dtype", "ndim", "shape", "layout", "strides", "reserved"),
            (c.c_void_p, c.c_int, c.c_int, Lengths, c.c_int, Lengths, c.c_int64 * 4),
            strict=True,
        )
    )


@cache
def _library():
    return c.CDLL(Path(gl._native.__file__).parent / "lib/libgemmlet.so.1")


def _argument(x):
    if isinstance(x, float):
        return c.c_double(x)
    if x is None or isinstance(x, int):
        return c.c_int64(x or 0)
    x = tensor(x)
    dtype = TYPES.index(str(x.dtype).removeprefix("torch."))
    return c.byref(Array(x.data_ptr(), dtype, x.ndim, tuple(x.shape), STRIDED, x.stride()))


def python(arena: Arena, trial: Trial) -> Trial:
    return trial


def from_c(arena: Arena, trial: Trial) -> Trial:
    """Through ctypes, which adds about as much to a call as a peer's own binding does."""
    name, inputs, keywords = trial.ours.func.__name__, trial.ours.args, trial.ours.keywords
    result = trial.ours(device=arena.device)
    outputs = result if isinstance(result, tuple) else (result,)
    if name in ("gemm", "gemm_batched", "symv"):
        name, arguments = name.removesuffix("_batched"), (1.0, *inputs, 0.0, None, result)
    elif name == "nearest":
        arguments = METRICS.index(keywords["metric"]), *inputs, *outputs
    elif name == "attention":
        arguments = inputs[0].shape[-1] ** -0.5, keywords["causal"], *inputs, None, result
    elif name in ("to_half", "from_half"):
        name, arguments = "convert", (*inputs, result)
    else:
        arguments = *inputs, result, arena.empty(inputs[0].shape[:-2], "int32")
    options = (c.c_int * 128)(ON_CPU if arena.device == "cpu" else ON_GPU)
    call = partial(getattr(_library(), f"gl_{name}"), *map(_argument, arguments), options)

    def via(alive=arguments):
        if status := call():
            raise RuntimeError(f"gl_{name} returned status {status}")
        return result

    return replace(trial, via=via, outputs=[tensor(outputs[0])])


def pytorch(arena: Arena, trial: Trial) -> Trial:
    """An operator beside its namesake alone, which is all that a model could call instead."""
    operands = list(map(tensor, trial.ours.args))
    if trial.ours.func is gl.attention:
        causal = trial.ours.keywords["causal"]
        ours = partial(gemmlet.torch.scaled_dot_product_attention, *operands, is_causal=causal)
        return replace(trial, via=ours)
    theirs = {"PyTorch": partial(torch.matmul, *operands)}
    return replace(trial, via=partial(gemmlet.torch.matmul, *operands), peers=theirs)


def jax(arena: Arena, trial: Trial) -> Trial:
    """Both sides are compiled, and wait for their results."""
    import jax

    import gemmlet.jax

    operands = [jax.dlpack.from_dlpack(tensor(x).contiguous()) for x in trial.ours.args]

    def compiled(matmul):
        function = jax.jit(matmul)
        return lambda: function(*operands).block_until_ready()

    return replace(
        trial,
        via=compiled(gemmlet.jax.matmul),
        peers={"JAX": compiled(partial(jax.numpy.matmul, precision="highest"))},
        check=lambda result: trial.check(torch.from_dlpack(result)),
        wall_repeats=1,
    )


def switch(arena: Arena, trial: Trial) -> Trial:
    """The first peer's call under `accelerate`, beside the same call unchanged."""
    name, call = next(iter(trial.peers.items()))
    repeats = 1 if arena.device == "cpu" else 5
    trial = replace(trial, peers={name: call}, shares={}, wall_repeats=repeats)
    return replace(trial, via=call, mode=gl.accelerate)


NAMES = {from_c: "from C", pytorch: "gemmlet.torch", jax: "gemmlet.jax", switch: "switch"}


def through(way, row: Row) -> Row:
    def build(arena: Arena) -> Trial:
        trial = row.build(arena)
        limits = {name: call for name, call in trial.limits.items() if name != "floor"}
        return way(arena, replace(trial, limits=limits))

    return replace(row, name=row.name + (f" ({NAMES[way]})" if way in NAMES else ""), build=build)
