"""Refusals: the right exception, a message that quotes the facts, nothing written or printed."""

import numpy as np
import pytest

import gemmlet as gl
from support.operands import Operand, assert_equal, put


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


GEMM = {"a": ones(5, 7), "b": ones(7, 3), "out": (5, 3)}
SYMV = {"a": ones(5, 5), "x": ones(5), "out": (5,)}
CONVERT = {"x": ones(5, 3), "dtype": "float32", "out": (5, 3)}


@pytest.fixture
def refuses(device, capfd):
    """Checks a refusal by a call and by its `explain`. `out` is given as a shape."""

    def check(exception, quoted, operation, arguments):
        out = Operand.poisoned(arguments["out"], "float32", device)
        arguments = {
            name: put(x, device) if type(x) is np.ndarray and x.dtype == np.float32 else x
            for name, x in arguments.items()
        } | {"out": out.array}
        first = [arguments.pop(name) for name in "ab"] if operation is gl.matmul else []
        for call, prefix in ((operation, []), (gl.explain, [operation])):
            with pytest.raises(exception) as caught:
                call(*prefix, *first, **arguments)
            for text in quoted:
                assert text in str(caught.value)
        out.assert_untouched()
        assert capfd.readouterr() == ("", "")

    return check


def listed(*rows):
    """Parameters named after the arguments that they change."""
    return [pytest.param(*row, id=",".join(row[0])) for row in rows]


@pytest.mark.parametrize(
    ("change", "quoted"),
    listed(
        ({"b": ones(6, 3)}, ["(5, 7)", "(6, 3)"]),
        ({"trans_a": True}, ["7", "5"]),
        ({"a": ones(7)}, ["(7,)"]),
        ({"a": ones(2, 5, 7)}, ["(2, 5, 7)", "gemm_batched"]),
        ({"a": 2.0}, []),
        ({"c": ones(3, 5)}, ["(3, 5)", "(5, 3)"]),
        ({"c": ones(2, 5, 3)}, ["(2, 5, 3)"]),
        ({"c": ones(4), "beta": 0}, ["(4,)"]),
        ({"bias": ones(5)}, ["(5,)", "(5, 3)"]),
        ({"out": (3, 5)}, ["(3, 5)", "(5, 3)"]),
        ({"out": (1, 5, 3)}, ["(1, 5, 3)"]),
        ({"trans_c": True}, ["(3, 5)", "(5, 3)"]),
        ({"beta": 0.5}, ["c=out"]),
        ({"out_dtype": "float16"}, ["float16", "float32"]),
        ({"activation": "tanh"}, ["tanh", "relu"]),
        ({"precision": "fast"}, ["fast", "tf32"]),
        ({"kernel": "quick"}, ["quick"]),
        ({"kernel": "auto\0"}, []),
        ({"device": "tpu"}, ["tpu"]),
        ({"device": "cuda:x"}, ["cuda:x"]),
        ({"device": "cuda:-1"}, ["cuda:-1"]),
        ({"a": [[1, 2], [3]]}, ["a is ragged", "a[1] has shape (1,)"]),
    ),
)
def test_gemm_values(refuses, change, quoted):
    refuses(ValueError, quoted, gl.gemm, GEMM | change)


@pytest.mark.parametrize(
    ("change", "quoted"),
    listed(
        *(({"a": ones(5, 7, dtype=t)}, [t]) for t in ("int32", "int64", "uint8", "bool", "object")),
        ({"b": ones(7, 3, dtype=np.clongdouble)}, ["complex256"]),
        ({"b": ones(7, 3, dtype=np.longdouble)}, []),
        ({"c": ones(5, 3, dtype="int32")}, ["int32"]),
        ({"bias": ones(3, dtype="int64")}, ["int64"]),
        ({"a": np.ma.masked_array(ones(5, 7))}, ["ask"]),
        ({"a": None}, []),
        ({"a": {}}, []),
        ({"a": object()}, []),
        ({"a": [[1j] * 7] * 5}, ["a is complex", "out is float32"]),
        ({"bias": 1j}, ["bias is complex"]),
        ({"alpha": "2"}, []),
        ({"alpha": 1j}, ["alpha is complex"]),
        ({"beta": np.complex64(1j), "c": ones(5, 3)}, ["beta is complex"]),
        ({"alpha": np.ones(2, complex)}, ["alpha must be a number"]),
        ({"out_dtype": np.clongdouble}, ["complex256"]),
        ({"conj_a": "C"}, ["True or False"]),
        ({"transpose": True}, ["transpose"]),
        ({"iterated": True}, ["iterated"]),
    ),
)
def test_gemm_types(refuses, change, quoted):
    refuses(TypeError, quoted, gl.gemm, GEMM | change)


@pytest.mark.parametrize(
    ("change", "quoted"),
    listed(
        ({"a": ones(5, 4)}, ["(5, 4)"]),
        ({"a": ones(2, 5, 5)}, ["(2, 5, 5)"]),
        ({"x": ones(4)}, ["(4,)", "(5, 5)"]),
        ({"x": ones(5, 1, 1)}, ["(5, 1, 1)"]),
        ({"y": ones(4)}, ["(4,)"]),
        ({"out": (5, 1)}, ["(5, 1)"]),
        ({"beta": 2}, ["y=out"]),
        ({"kernel": "quick"}, ["quick"]),
    ),
)
def test_symv_values(refuses, change, quoted):
    refuses(ValueError, quoted, gl.symv, SYMV | change)


def test_other_operations(refuses):
    batches = {"a": ones(2, 5, 7), "b": ones(4, 7, 3), "out": (2, 5, 3)}
    for operation in (gl.gemm_batched, gl.matmul):
        refuses(ValueError, ["(2, 5, 7)", "(4, 7, 3)"], operation, batches)
        refuses(TypeError, ["int64"], operation, GEMM | {"a": ones(5, 7, dtype="int64")})
    refuses(ValueError, ["(7,)"], gl.gemm_batched, GEMM | {"b": ones(7)})
    refuses(TypeError, ["int32"], gl.symv, SYMV | {"x": ones(5, dtype="int32")})
    refuses(ValueError, ["(5, 3)", "(3, 5)"], gl.convert, CONVERT | {"out": (3, 5)})
    refuses(ValueError, ["float16", "float32"], gl.convert, CONVERT | {"dtype": "float16"})
    refuses(ValueError, ["float16", "float32"], gl.to_half, {"x": ones(5), "out": (5,)})
    refuses(TypeError, ["int32"], gl.convert, CONVERT | {"x": ones(5, 3, dtype="int32")})


def test_what_has_no_complex_form(device):
    real, z = put(ones(2, 2), device), put(ones(2, 2, dtype="complex64"), device)
    for quoted, call in [
        ("symv takes real", lambda: gl.symv(z, real)),
        ("symv takes real", lambda: gl.symv(real, real, z)),
        ("symv takes real", lambda: gl.symv(real, real, alpha=1j)),
        ("symv takes real", lambda: gl.symv(real, real, out=z)),
        ("activation needs a real result", lambda: gl.gemm(z, real, activation="relu")),
        ("activation needs a real", lambda: gl.gemm(real, real, alpha=1j, activation="gelu")),
        ("activation needs a real", lambda: gl.gemm_batched([real], [z], activation="silu")),
        ("b is complex.*out_dtype is float64", lambda: gl.matmul(real, z, out_dtype="float64")),
        ("lose the imaginary parts", lambda: gl.convert(z, "float64")),
        ("lose the imaginary parts", lambda: gl.to_half(z)),
        (r"Tensor are x\.numpy\(\)\.real", lambda: gl.to_half(gl.asarray(z))),
        ("lose the imaginary parts", lambda: gl.asarray(z, dtype="float32")),
    ]:
        with pytest.raises(TypeError, match=quoted):
            call()


def test_types_that_no_operation_gives():
    for source, dtype in [
        ("float32", "int32"),
        ("int64", "int32"),
        ("float32", "uint8"),
        ("uint8", "int8"),
        ("int8", "int32"),
        ("uint8", "complex64"),
    ]:
        with pytest.raises(TypeError, match=dtype):
            gl.convert(ones(3, dtype=source), dtype)
    for keywords in ({"out_dtype": "int32"}, {"out": ones(2, 2, dtype="int32")}):
        with pytest.raises(TypeError, match="int32"):
            gl.gemm(ones(2, 2), ones(2, 2), **keywords)
    with pytest.raises((TypeError, ValueError), match="float17"):
        gl.empty(3, "float17")


def test_sparse_arrays():
    sparse = pytest.importorskip("scipy.sparse")
    for kind in (sparse.csr_array, sparse.coo_matrix):
        with pytest.raises(TypeError, match="sparse"):
            gl.gemm(kind(np.eye(3)), np.eye(3))


def test_wrong_argument_counts():
    x = ones(2, 2)
    for arguments, keywords in [((), {}), ((x,), {}), ((x, x, x, 1.0), {}), ((x, x), {"a": x})]:
        with pytest.raises(TypeError):
            gl.gemm(*arguments, **keywords)


def test_out_that_cannot_be_written():
    x, locked = ones(2, 2), ones(2, 2)
    locked.flags.writeable = False
    for out in (locked, memoryview(locked), gl.asarray(locked)):
        with pytest.raises(ValueError, match=r"read.?only"):
            gl.gemm(x, x, out=out)
    for out in ([[0.0, 0.0], [0.0, 0.0]], 0.0):
        with pytest.raises((TypeError, ValueError)):
            gl.gemm(x, x, out=out)
    with pytest.raises((TypeError, ValueError)):
        gl.matmul(x[0], x[0], out=np.float32(0))
    assert_equal(locked, x)


@pytest.mark.parametrize("strides", [(0, 4), (4, 0), (4, 4), (8, 4), (-8, 4), (12, 2), (16, 8)])
def test_out_that_overlaps_itself(device, strides):
    memory, x = gl.zeros(64, device=device), put(ones(3, 3), device)
    out = gl.from_pointer(memory.ptr + 64, (3, 3), "float32", strides=strides, device=device)
    for call in (gl.gemm, gl.symv, lambda a, _, out: gl.from_half(a, out)):
        with pytest.raises(ValueError, match="overlap"):
            call(x, x, out=out)
    assert not memory.numpy().any()


def test_over_16_dimensions():
    x = ones(*[1] * 17)
    for call in (gl.asarray, gl.to_half, lambda x: gl.matmul(x, x), lambda x: gl.zeros(x.shape)):
        with pytest.raises(ValueError, match=r"16.*17|17.*16"):
            call(x)


def test_gpu_kernels_are_not_for_the_cpu():
    with pytest.raises(ValueError, match="cublas"):
        gl.gemm(ones(2, 2), ones(2, 2), kernel="cublas", device="cpu")


def test_bad_settings():
    for call, value in [(gl.set_num_threads, 0), (gl.set_num_threads, -1), (gl.device_info, "tpu")]:
        with pytest.raises(ValueError, match=str(value)):
            call(value)
    with pytest.raises(TypeError):
        gl.set_num_threads(1.5)


@pytest.mark.gpu
def test_a_device_other_than_the_operands(capfd):
    x = gl.zeros((2, 2), device="cuda")
    with pytest.raises(ValueError, match=r"cuda:0.*cpu|cpu.*cuda:0"):
        gl.gemm(x, x, device="cpu")
    with pytest.raises((ValueError, gl.DeviceError), match="cuda:63"):
        gl.gemm(x, x, device="cuda:63")
    with pytest.raises(gl.DeviceError, match="cuda:63"):
        gl.gemm(ones(2, 2), ones(2, 2), device="cuda:63")
    with pytest.raises(TypeError, match="stream"):
        gl.gemm(x, x, stream="default")
    if "cuda:1" in gl.devices():
        with pytest.raises(ValueError, match=r"cuda:0.*cuda:1"):
            gl.gemm(x, x.to("cuda:1"))
    assert capfd.readouterr() == ("", "")
