"""Host values that are not plain NumPy arrays: numbers, lists, buffers and data frames."""

import numbers
import sys
from typing import Any

import numpy as np


def is_numbers(obj: Any) -> bool:
    return isinstance(obj, list | tuple | numbers.Number | np.bool_)


def is_transpose(a: Any, b: Any) -> bool:
    """Whether both are NumPy arrays, and one is the other's own memory transposed."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    alike = (a.dtype, a.shape, a.strides) == (b.dtype, b.shape[::-1], b.strides[::-1])
    return alike and a.ctypes.data == b.ctypes.data


def _from_pandas(obj: Any) -> Any:
    """Left to itself, pandas gives objects for nullable columns, and for booleans among numbers."""
    held = set(obj.dtypes) if obj.ndim == 2 else {obj.dtype}
    plain = {getattr(dtype, "numpy_dtype", dtype) for dtype in held}
    numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in plain)
    if not numeric or (plain == held and len(held) <= 1):
        return np.asarray(obj)
    dtype = np.result_type(*plain)
    if dtype.kind in "fc":
        return obj.to_numpy(dtype, na_value=np.nan)
    return obj.to_numpy(np.float64, na_value=np.nan) if np.any(obj.isna()) else obj.to_numpy(dtype)


def as_ndarray(obj: Any, name: str, to_write: bool) -> Any:
    if isinstance(obj, np.ndarray):
        return obj
    if to_write:
        try:
            shared = obj if hasattr(obj, "__array_interface__") else memoryview(obj)
        except TypeError:
            shared = None
        if shared is None or isinstance(obj, np.generic):
            raise TypeError(f"{name} must be an array to write to, not {type(obj).__name__}")
        return np.asarray(shared, copy=False)
    pd = sys.modules.get("pandas")
    if pd and isinstance(obj, pd.DataFrame | pd.Series | pd.api.extensions.ExtensionArray):
        return _from_pandas(obj)
    array = np.asarray(obj)
    if not is_numbers(obj) or isinstance(obj, np.inexact):
        return array
    # Integers beyond 64 bits, and fractions, arrive as objects.
    for dtype, kinds, family in (float, "biuf", numbers.Real), (complex, "c", numbers.Complex):
        if array.dtype.kind in kinds or all(isinstance(x, family) for x in array.flat):
            return array.astype(dtype, copy=False)
    return array
