"""The prediction step P = F P Fᵀ + Q of a million Kalman filters, on every device.

Each filter tracks a position and a velocity in three dimensions and has its own time step. The
result is checked against NumPy, and timed beside PyTorch where that is installed.
"""

import timeit
from importlib.util import find_spec

import numpy as np

import gemmlet as gl


def filters(count):
    """Transitions F, covariances P and process noise Q, each of shape (count, 6, 6)."""
    rng = np.random.default_rng(0)
    dt = rng.uniform(0.01, 0.2, (count, 1, 1)).astype(np.float32)
    f = np.eye(6, dtype=np.float32) + dt * np.eye(6, k=3, dtype=np.float32)
    root = rng.standard_normal((count, 6, 6), dtype=np.float32)
    response = np.concatenate([dt**2 / 2 * np.eye(3), dt * np.eye(3)], axis=1, dtype=np.float32)
    return f, root @ root.mT, response @ response.mT


def predict(f, p, q):
    return gl.gemm_batched(gl.gemm_batched(f, p), f, q, trans_b=True)


def milliseconds(step, device):
    def finished_step():
        step()
        gl.synchronize(device)

    return 1e3 * min(timeit.repeat(finished_step, number=1, repeat=5))


def compare(device, operands, expected):
    tensors = [gl.asarray(x, device=device) for x in operands]
    np.testing.assert_allclose(predict(*tensors).numpy(), expected, rtol=1e-5, atol=1e-5)
    print(f"{device}: gemmlet takes {milliseconds(lambda: predict(*tensors), device):.2f} ms")

    if find_spec("torch"):
        import torch

        if device == "cpu" or torch.cuda.is_available():
            f, p, q = map(torch.from_dlpack, tensors)
            time = milliseconds(lambda: torch.baddbmm(q, f @ p, f.mT), device)
            print(f"{device}: PyTorch takes {time:.2f} ms")


def main(devices, count=1_000_000):
    operands = filters(count)
    f, p, q = (x.astype(np.float64) for x in operands)
    expected = f @ p @ f.mT + q
    for device in devices:
        compare(device, operands, expected)
    print(f"all {count} covariances agree with NumPy's")


if __name__ == "__main__":
    main(gl.devices())
