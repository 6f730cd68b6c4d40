"""gl.attention from Python: kinds of array, placement, errors, memory and bits."""

import pickle

import numpy as np
import pytest

import gemmlet as gl
from support.attention import Case, assert_within, expected
from support.callers import CALLERS
from support.operands import WRITABLE_KINDS, assert_equal, bits, put

GROUPED = Case((2, 4, 9, 8), (2, 2, 11, 8), mask=(2, 1, 9, 11))


def both(q, k, v, grad, mask, **keywords):
    out = gl.attention(q, k, v, mask=mask, **keywords)
    return out, *gl._native.attention_backward(q, k, v, out, grad, mask=mask, **keywords)


def ones(*shape, dtype="f4"):
    return np.broadcast_to(np.ones((), dtype), shape)


@pytest.mark.parametrize("caller", CALLERS)
def test_every_caller_gets_its_own_kind(caller):
    caller.skip_if_absent()
    arrays = GROUPED.arrays()
    q, k, v, _, mask = (caller.wrap(put(x, caller.memory)) for x in arrays)
    stream = "object" if caller.device == "cuda" else None
    out = caller.call(gl.attention, q, k, v, mask=mask, name_device=False, stream=stream)
    assert_within([caller.values(out, "float32")], expected(*arrays))


def test_jax_arrays(jax, device):
    arrays = GROUPED.arrays()
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    results = both(*(jax.device_put(x, jax.devices(device)[0]) for x in arrays))
    assert all(isinstance(x, jax.Array) for x in results)
    assert_within(results, expected(*arrays))


@pytest.mark.parametrize("hold", WRITABLE_KINDS.values(), ids=WRITABLE_KINDS)
@pytest.mark.parametrize("kind", ["bool", "-inf", "float64"])
def test_strange_host_arrays(device, hold, kind):
    arrays = Case((37, 20), (41, 20), mask=(37, 41), kind=kind).arrays()
    assert_within(both(*map(hold, arrays), device=device), expected(*arrays))


def test_a_mask_may_be_a_list(device):
    q, k, v, grad, _ = Case((2, 4), (3, 4)).arrays()
    for mask in [True, False, True], [0.5, 0, -np.inf], False:
        assert_within(
            both(q, k, v, grad, mask, device=device), expected(q, k, v, grad, np.array(mask))
        )


def test_a_tensor_made_from_a_list_of_bools_is_still_a_boolean_mask(device):
    q, k, v = np.zeros((1, 1), "f4"), np.zeros((2, 1), "f4"), np.float32([[3], [5]])
    for flags, dtype in ([True, False], None), ([True, False], bool), ([1, 0], "bool"):
        assert_equal(
            gl.attention(q, k, v, mask=gl.asarray(flags, dtype=dtype, device=device)), [[3]]
        )
    assert gl.asarray([True, False], dtype="float64").numpy().tolist() == [1, 0]
    assert gl.matmul([True, True], [True, True]) == 2


def test_any_byte_but_0_is_true(backend):
    q, k, v, grad, _ = Case((2, 4), (40, 4)).arrays()
    flags = (np.arange(40) % 3 * 127).astype("u1")
    assert_within(
        both(q, k, v, grad, flags.view(bool), device=backend), expected(q, k, v, grad, flags > 0)
    )


def test_a_tensor_holds_a_mask(device):
    mask = np.random.default_rng(0).random((3, 70, 90)) < 0.5
    for view in mask, mask.mT, mask[::-1, 1::2, :67], mask[1, 2]:
        tensor = gl.asarray(view, device=device)
        assert tensor.dtype == bool
        for copy in tensor, gl.convert(tensor, "bool"), pickle.loads(pickle.dumps(tensor)):
            assert_equal(copy, view)
        assert_equal(gl.convert(tensor.T, "bool"), view.T)
    with pytest.raises(TypeError, match="cannot convert bool to float32"):
        gl.convert(tensor, "float32")


@pytest.mark.gpu
@pytest.mark.parametrize("on_gpu", [0, 4])
def test_one_input_on_the_gpu_puts_the_result_there(on_gpu):
    arrays = GROUPED.arrays()
    results = both(*(put(x, "cuda" if i == on_gpu else "cpu") for i, x in enumerate(arrays)))
    assert all(x.device == "cuda:0" for x in results)
    assert_within(results, expected(*arrays))


@pytest.mark.gpu
def test_host_arrays_beyond_the_memory_limit(memory_limit):
    arrays = Case((8, 1000, 64)).arrays()
    gl.zeros(1, device="cuda")
    assert gl.explain(gl.attention, *arrays[:3]).device == "cuda:0"
    memory_limit(3 << 20)
    assert_within([gl.attention(*arrays[:3])], expected(*arrays))
    with pytest.raises(MemoryError, match="set_memory_limit"):
        gl.attention(*arrays[:3], device="cuda")


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "q is float64, but attention takes float32", {"q": ones(4, 5, 8, dtype="f8")}),
        (TypeError, "v is float16", {"v": ones(2, 7, 3, dtype="f2")}),
        (TypeError, "mask is int64.*mask != 0", {"mask": ones(7, dtype="i8")}),
        (TypeError, "mask is int64", {"mask": [1, 1, 1, 1, 0, 0, 0]}),
        (TypeError, "mask is complex64", {"mask": ones(7, dtype="c8")}),
        (TypeError, "scale must be real", {"scale": 1j}),
        (TypeError, "scale", {"scale": "one"}),
        (ValueError, "must be finite", {"scale": np.nan}),
        (ValueError, "must be finite", {"scale": 1e39}),
        (ValueError, r"length, d\).*\(8,\), \(2, 7, 8\) and \(2, 7, 3\)", {"q": ones(8)}),
        (ValueError, "at most 14 axes", {"q": ones(*[1] * 13, 5, 8)}),
        (ValueError, "last axes of q and k", {"k": ones(2, 7, 9)}),
        (ValueError, "a row for each key", {"v": ones(2, 6, 3)}),
        (ValueError, "number of heads", {"q": ones(3, 5, 8)}),
        (ValueError, "number of heads", {"v": ones(4, 7, 3)}),
        (ValueError, "must broadcast", {"q": ones(3, 4, 5, 8), "k": ones(2, 2, 7, 8)}),
        (ValueError, r"mask has shape \(2, 5, 7\).*\(4, 5, 7\)", {"mask": ones(2, 5, 7)}),
        (ValueError, "mask has shape", {"mask": ones(3, 4, 5, 7)}),
        (ValueError, "unknown kernel 'flash'; use 'auto' or 'blocked'", {"kernel": "flash"}),
        (ValueError, "too large", {"q": ones(2**30, 8), "k": (k := ones(2**30, 8)), "v": k}),
        (MemoryError, None, {"q": ones(2**46, 8)}),
        (MemoryError, None, {"k": (k := ones(2**48, 8)), "v": k}),
    ],
)
def test_bad_input(device, error, message, changes):
    arguments = {"q": ones(4, 5, 8), "k": ones(2, 7, 8), "v": ones(2, 7, 3), **changes}
    with pytest.raises(error, match=message):
        gl.attention(**arguments, device=device)


def test_the_cpu_has_no_fused_kernel():
    with pytest.raises(ValueError, match="'fused' cannot run this operation on the CPU"):
        gl.attention(*GROUPED.arrays()[:3], kernel="fused", device="cpu")


def test_fourteen_axes():
    arrays = Case((*[2] * 11, 4, 1, 2), (*[1, 2] * 5, 1, 2, 2, 2), causal=True).arrays()
    arrays = [x if x is None else np.asfortranarray(x) for x in arrays]
    assert_within(both(*arrays, causal=True, device="cpu"), expected(*arrays, causal=True))


def test_memory_grows_with_the_lengths(device):
    def workspace(length):
        x = put(np.zeros((2, length, 8), "f4"), device)
        plan = gl.explain(gl.attention, x, x, x, device=device, kernel="blocked")
        assert (plan.kernel, plan.copies) == ("blocked", ())
        return plan.workspace_bytes

    assert 0 < workspace(2**17) <= 2.1 * workspace(2**16) < 2**33


@pytest.mark.parametrize(
    "case", [Case((1, 700, 32), causal=True), Case((3, 4, 250, 16), (3, 2, 900, 16))], ids=str
)
def test_bits_repeat_on_any_number_of_threads(device, case):
    arrays, threads = (
        [x if x is None else put(x, device) for x in case.arrays()],
        gl.get_num_threads(),
    )
    runs = []
    try:
        for count in 1, 3, 16:
            gl.set_num_threads(count)
            runs.append(both(*arrays, **case.options, device=device))
    finally:
        gl.set_num_threads(threads)
    for first, *others in zip(*runs, strict=True):
        assert all(np.array_equal(bits(first), bits(x)) for x in others)
    assert_within(runs[0], expected(*case.arrays(), **case.options))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_capture(torch):
    case = Case((2, 4, 300, 32), (2, 2, 300, 32), mask=(300,), causal=True)
    tensors, graph = [torch.tensor(x).cuda() for x in case.arrays()], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both(*tensors, causal=True)
    gl.empty_cache()
    for there, here in zip(tensors, arrays := case.arrays(seed=1), strict=True):
        there.copy_(torch.tensor(here))
    graph.replay()
    assert_within([x.cpu() for x in results], expected(*arrays, causal=True))
