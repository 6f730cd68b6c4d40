"""Ctrl-C stops a call on host arrays within a second, however much work broadcasting makes."""

import pytest

# `ones` takes no memory, so no transfer paces the work.
ENDLESS = {
    "hermitian": "gl.gemm(z := ones(2000, 2**28, dtype='c8'), z, trans_b=True, conj_b=True, **on)",
    "complex": "gl.gemm(ones(2000, 2**28, dtype='c8'), ones(2**28, 2000, dtype='c8'), **on)",
    "symmetric": "gl.gemm(y := ones(2000, 2**32), y.T, **on)",
    "real": "gl.gemm(ones(2000, 2**32), ones(2**32, 2000), **on)",
    "float64": "gl.gemm(ones(2000, 2**32, dtype='f8'), ones(2**32, 1000, dtype='f8'), **on)",
    "dot": "gl.matmul(ones(2**50), ones(2**50), **on)",
    "batch": "gl.gemm_batched(ones(1000, 64, 2**32), ones(1000, 2**32, 64), **on)",
    "list": "gl.gemm_batched([ones(64, 2**40)] * 3, ones(2**40, 64), **on)",
    "symv": "gl.symv(ones(2**22, 2**22), ones(2**22, 4), **on)",
    "nearest": "gl.nearest(ones(1000, 128), ones(2**40, 128), **on)",
    "attention": "gl.attention(ones(2**19, 8), y := ones(2**21, 8), y, **on)",
    "gradients": "gl._native.attention_backward(y := ones(4, 2**19, 8), y, y, y, y, **on)",
}


def seconds_to_stop(run_python, call, device):
    """From the signal until the call has raised, and then until a further call has finished."""
    printed = run_python(f"""
        import signal, time

        def ones(*shape, dtype="f4"):
            return np.broadcast_to(np.ones((), dtype), shape)

        on, x = dict(device={device!r}), np.ones((2000, 2000), "f4")
        gl.gemm(x, x, **on)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        sent = time.monotonic() + 0.5
        try:
            {call}
        except KeyboardInterrupt:
            print(time.monotonic() - sent)
        assert (gl.gemm(x[:9], x, **on) == 2000).all()
        print(time.monotonic() - sent)
    """)
    return [float(line) for line in printed.split()]


@pytest.mark.parametrize("name", ENDLESS)
def test_a_call_stops_and_leaves_little_queued(run_python, device, name):
    stopped, idle = seconds_to_stop(run_python, ENDLESS[name], device)
    assert stopped < 1 and idle < 10


@pytest.mark.gpu
def test_a_long_plan_stops(run_python):
    z = "gl.from_pointer((one := gl.zeros(1, 'c8', **on)).ptr, (2000, 2**44), 'c8', strides=(0, 0))"
    call = f"gl.explain(gl.gemm, z := {z}, z, trans_b=True, conj_b=True)"
    stopped, _ = seconds_to_stop(run_python, call, "cuda")
    assert stopped < 1
