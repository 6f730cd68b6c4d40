"""Kernel ridge regression on scikit-learn's handwritten digits, on every device.

Conjugate gradients solve (K + ridge I) W = Y for all ten classes at once, with one `symv` a step.
The digits are from the UCI repository, by E. Alpaydin. Needs scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge

import gemmlet as gl

GAMMA = 0.2
RIDGE = 0.1
TRAINING_SAMPLES = 1400


def rbf_kernel(x, y, device):
    xx, yy = (x * x).sum(axis=1, keepdims=True), (y * y).sum(axis=1)
    squares = gl.gemm(x, y, xx, alpha=-2, trans_b=True, bias=yy, activation="relu", device=device)
    return np.exp(-GAMMA * squares)


def solve(kernel, targets, tolerance=1e-5):
    """The weights and the number of steps. The kernel stays on its device; vectors visit it."""
    weights, residual, direction = np.zeros_like(targets), targets.copy(), targets.copy()
    image = np.empty_like(targets)
    squares = initial = (residual**2).sum(axis=0)
    for step in range(1, len(targets)):
        gl.symv(kernel, direction, direction, beta=RIDGE, out=image)
        length = squares / (direction * image).sum(axis=0)
        weights += length * direction
        residual -= length * image
        previous, squares = squares, (residual**2).sum(axis=0)
        if (squares < tolerance**2 * initial).all():
            return weights, step
        direction = residual + squares / previous * direction
    raise RuntimeError("conjugate gradients did not converge")


def main(devices):
    images, labels = load_digits(return_X_y=True)
    train, test = np.split(images / 16, [TRAINING_SAMPLES])
    targets = np.eye(10)[labels[:TRAINING_SAMPLES]]
    expected = KernelRidge(alpha=RIDGE, kernel="rbf", gamma=GAMMA).fit(train, targets).predict(test)
    train, test, targets = (x.astype(np.float32) for x in (train, test, targets))

    for device in devices:
        kernel = gl.asarray(rbf_kernel(train, train, device), device=device)
        weights, steps = solve(kernel, targets)
        scores = gl.gemm(rbf_kernel(test, train, device), weights, device=device)
        np.testing.assert_allclose(scores, expected, rtol=0, atol=2e-4)
        right = np.mean(scores.argmax(axis=1) == labels[TRAINING_SAMPLES:])
        print(f"{device}: scikit-learn's scores after {steps} steps; {right:.1%} of digits right")


if __name__ == "__main__":
    main(gl.devices())
