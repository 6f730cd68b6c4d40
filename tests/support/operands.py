"""Test operands: any layout, on any device, with poison in every byte that is not an element."""

import ml_dtypes
import numpy as np

import gemmlet as gl

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # importing ml_dtypes also teaches NumPy the name

GUARD_BYTES = 1024
POISON = 0xFF  # a NaN in every float type


def _drawn(draw, dtype):
    return (draw() + 1j * draw() if np.dtype(dtype).kind == "c" else draw()).astype(dtype)


def integers(shape, dtype="float32", seed=0):
    """Values so small that sums of their products are exact, in any order."""
    rng = np.random.default_rng(seed)
    return _drawn(lambda: rng.integers(-3, 4, shape, np.int8), dtype)


def normal(shape, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)
    return _drawn(lambda: rng.standard_normal(shape), dtype)


def nans(shape, dtype):
    """NaN in every part of every element."""
    return np.full(shape, complex(np.nan, np.nan) if np.dtype(dtype).kind == "c" else np.nan, dtype)


def promoted(a, b):
    """The result type of a product, given the names of its operands' types."""
    wide = bool({a, b} & {"float64", "complex128"})
    return a if a == b else (COMPLEX if {a, b} & {*COMPLEX} else FLOATS[2:])[wide]


def put(values, device):
    """A copy of `values` on a device: a NumPy array on the CPU, a Tensor on a GPU."""
    return np.array(values) if device == "cpu" else gl.asarray(values, device=device)


def fetch(array):
    return array.numpy() if isinstance(array, gl.Tensor) else np.asarray(array)


def exact(array):
    array = fetch(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, order="C")


def parts(array):
    """A view in which the two parts of a complex number lie along a further axis."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def bits(array):
    array = parts(fetch(array))
    return array.view(f"u{array.itemsize}")


def assert_within(result, a, b, roundings):
    """Every element is within `roundings` 2^-24 |A||B|, and the underflow of a few k splits."""
    __tracebackhide__ = True
    a, b = exact(a), exact(b)
    error = np.abs(exact(result) - a @ b)
    np.testing.assert_array_less(error, roundings * 2.0**-24 * (np.abs(a) @ np.abs(b)) + 2.0**-146)


def assert_equal(result, expected):
    """Equal shapes and values. A NaN passes only where one is expected."""
    __tracebackhide__ = True
    result, expected = exact(result), exact(expected)
    if not np.array_equal(result, expected):
        dtype = np.result_type(result, expected)
        result, expected = parts(result.astype(dtype)), parts(expected.astype(dtype))
        np.testing.assert_array_equal(result, expected, strict=True)


def assert_symmetric(result, hermitian=False):
    """Not merely close. The diagonal of a Hermitian matrix is then real."""
    __tracebackhide__ = True
    result = fetch(result)
    mirrored = result.mT.conj() if hermitian else result.mT
    differing = np.argwhere(result != mirrored)
    assert not differing.size, f"{len(differing)} elements are not mirrored, from {differing[0]}"


def element_strides(shape, layout):
    """Strides for a layout, which is named by any number of these words:

    col          the last two axes are stored transposed
    interleaved  the batch axes lie between those two
    batch_last   the batch axes are the fastest
    padded       rows have 3 unused elements
    aligned      rows are padded to a multiple of 8 elements
    gapped       matrices have 5 unused elements between them
    strided      every other element is unused
    reversed     every stride is negative
    upside_down  the slower matrix stride is negative
    wild         axes of length 1 have an absurd stride
    """
    words, axes = layout.split(), list(range(len(shape)))
    batch, matrix = axes[:-2], axes[-2:][:: -1 if "col" in words else 1]
    if "interleaved" in words:
        order = matrix[:1] + batch + matrix[1:]
    else:
        order = matrix + batch if "batch_last" in words else batch + matrix

    strides, step = [0] * len(shape), 2 if "strided" in words else 1
    for position, axis in enumerate(reversed(order)):
        strides[axis], step = step, step * max(shape[axis], 1)
        if position == 0:
            step += 3 * ("padded" in words) + (-step % 8 + 8) * ("aligned" in words)
        step += 5 * (position == 1 and "gapped" in words)
        if "reversed" in words or ("upside_down" in words and axis == matrix[0]):
            strides[axis] *= -1
        if "wild" in words and shape[axis] == 1:
            strides[axis] = (-1) ** axis * (2**40 + 1)
    return strides


class Buffer:
    """A copy of flat host memory on a device, from which views are cut."""

    def __init__(self, flat, device):
        self.device, self.dtype = device, flat.dtype
        if device == "cpu":
            # As aligned as device memory is, so that an offset means the same on both.
            raw = np.empty(flat.nbytes + 256, np.uint8)
            self.memory = raw[-raw.ctypes.data % 256 :][: flat.nbytes].view(flat.dtype)
            self.memory[:] = flat
        else:
            self.memory = gl.asarray(flat, device=device)

    def view(self, start, shape, strides):
        if self.device == "cpu":
            return view_of(self.memory, start, shape, strides)
        size = self.dtype.itemsize
        return gl.from_pointer(
            self.memory.ptr + start * size,
            shape,
            self.dtype,
            strides=tuple(stride * size for stride in strides),
            device=self.device,
            owner=self.memory,
        )

    def read(self):
        return np.array(fetch(self.memory))


def view_of(flat, start, shape, strides):
    """A view of a flat NumPy array. `start` and `strides` count elements."""
    size = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, start * size, [stride * size for stride in strides])


class Operand:
    """`values` laid out between guard bands, `shift` elements past an aligned address.

    `array` is the view to pass to gemmlet.
    """

    def __init__(self, values, device, layout="", shift=0):
        values = np.asarray(values)
        strides = element_strides(values.shape, layout)
        reach = [s * max(n - 1, 0) for s, n in zip(strides, values.shape, strict=True)]
        guard = GUARD_BYTES // values.itemsize
        start = guard + shift - sum(r for r in reach if r < 0)
        length = start + sum(r for r in reach if r > 0) + 1 + guard

        self._place = (start, values.shape, strides)
        self._original = np.full(length * values.itemsize, POISON, np.uint8).view(values.dtype)
        view_of(self._original, *self._place)[...] = values
        self._buffer = Buffer(self._original, device)
        self.array = self._buffer.view(*self._place)

    @classmethod
    def poisoned(cls, shape, dtype, device, layout="", shift=0):
        return cls(nans(shape, dtype), device, layout, shift)

    def read(self):
        """The elements as they are now. Fails if anything round or between them was written."""
        flat = self._buffer.read()
        elements = view_of(flat, *self._place)
        values = elements.copy()
        elements[...] = view_of(self._original, *self._place)
        stray = np.nonzero(bits(flat) != bits(self._original))[0] - self._place[0]
        assert not stray.size, f"{stray.size} writes outside the operand, at offsets {stray[:8]}"
        return values

    def assert_untouched(self):
        assert np.array_equal(bits(self._buffer.read()), bits(self._original)), "it was written"


class Subclass(np.ndarray):
    pass


def unaligned(values):
    result = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1)
    result[...] = values
    return result


def record_field(values):
    """Strides that are no multiple of the element size."""
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", "u1")])
    records["value"] = values
    return records["value"]


# Ways in which host arrays are really held.
WRITABLE_KINDS = {
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "unaligned big-endian": lambda x: unaligned(x.astype(x.dtype.newbyteorder(">"))),
    "record field": record_field,
    "fortran": lambda x: np.array(x, order="F"),
    "matrix": lambda x: x.copy().view(np.matrix),
    "subclass": lambda x: x.copy().view(Subclass),
    "buffer": lambda x: memoryview(x.copy()),
    "strided buffer": lambda x: memoryview(np.repeat(x, 2, axis=1)[:, ::2]),
}
