"""The stored form of a Tensor.

Pickles name `gemmlet._pickle.restore`, so it stays here and reads every version ever written.
Version 1 is (1, type name, shape, device, the elements as little-endian bytes in C order).
"""

from collections.abc import Callable

import numpy as np

from gemmlet._native import Tensor, empty
from gemmlet._report import devices

_VERSION = 1


def _stored_bits(tensor: Tensor) -> str:
    return f"<u{tensor.dtype.itemsize}"


def reduce(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[object, ...]]:
    bits = tensor.numpy().view(f"u{tensor.dtype.itemsize}")
    data = bits.astype(_stored_bits(tensor), copy=False).tobytes()
    return restore, (_VERSION, tensor.dtype.name, tensor.shape, tensor.device, data)


def restore(version: int, *fields: object) -> Tensor:
    if version != _VERSION:
        raise ValueError(f"this Tensor was pickled in format {version}; update gemmlet to load it")
    match fields:
        case (str(dtype), tuple(shape), str(device), bytes(data)):
            tensor = empty(shape, dtype)
        case _:
            raise ValueError("this pickle of a Tensor is damaged")
    if len(data) != tensor.nbytes:
        raise ValueError(f"a pickled {dtype} Tensor of shape {shape} has {len(data)} bytes")
    bits = tensor.numpy().view(f"u{tensor.dtype.itemsize}")
    bits[...] = np.frombuffer(data, _stored_bits(tensor)).reshape(shape)
    return tensor.to(device) if device != "cpu" and device in devices() else tensor
