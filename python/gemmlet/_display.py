"""How a Tensor prints."""

import itertools
import math

import numpy as np

from gemmlet._native import DeviceError, Tensor

_EDGE = 3
_SHOWN_WHOLE = 200  # elements
_MOST_AXES_CUT = 4  # each doubles the number of downloads


def _corners(tensor: Tensor, cut: list[bool]) -> np.ndarray:
    """The tensor with the middle of each `cut` axis reduced to one element that is never shown."""
    shape = [2 * _EDGE + 1 if c else n for c, n in zip(cut, tensor.shape, strict=True)]
    corners = np.zeros(shape, np.float32 if tensor.dtype.name == "bfloat16" else tensor.dtype)
    ends = [slice(_EDGE), slice(-_EDGE, None)]
    for key in itertools.product(*(ends if c else [slice(None)] for c in cut)):
        corners[key] = tensor[key].numpy()
    return corners


def tensor_text(tensor: Tensor) -> str:
    head = f"Tensor(shape={tensor.shape}, dtype={tensor.dtype.name}, device='{tensor.device}')"
    cut = [tensor.size > _SHOWN_WHOLE and n > 2 * _EDGE for n in tensor.shape]
    shown = math.prod(min(n, 2 * _EDGE) for n in tensor.shape)
    if tensor.size == 0 or sum(cut) > _MOST_AXES_CUT or shown > (2 * _EDGE) ** _MOST_AXES_CUT:
        return head
    try:
        corners = _corners(tensor, cut)
    except DeviceError as error:
        return f"{head}\n<{error}>"
    threshold = 0 if any(cut) else corners.size
    return f"{head}\n{np.array2string(corners, threshold=threshold, edgeitems=_EDGE)}"
