"""The quantum Fourier transform of Shor's algorithm, simulated on a state vector, on every device.

Each step applies a gate to two qubits. Its phases are controlled by the qubits already done, so it
is a batch of complex 4 x 4 products. The state is checked against NumPy's FFT, and its peaks give
the period that factors a number.
"""

import math
import time
from fractions import Fraction

import numpy as np

import gemmlet as gl

NUMBER, BASE = 247, 2
SIDE = 4  # of a gate


def periodic_state(qubits):
    """An even superposition of the exponents x for which BASE**x % NUMBER is 1."""
    powers = np.ones(1, np.int64)
    for qubit in range(qubits):
        powers = np.concatenate([powers, powers * pow(BASE, 2**qubit, NUMBER) % NUMBER])
    return ((powers == 1) / math.sqrt(np.sum(powers == 1))).astype(np.complex64)


def controlled_gates(count):
    """A gate for each of the `count` values that the finished qubits can take."""
    control, row, column = np.ogrid[:count, :SIDE, :SIDE]
    turns = column * (control + count * row) / (count * SIDE)
    return (np.exp(2j * np.pi * turns) / math.sqrt(SIDE)).astype(np.complex64)


def transform(state, spare, circuit):
    """Overwrites both vectors, and returns the one that holds the result."""
    for gates in circuit:
        count = gates.shape[0]
        # Writing the new qubits ahead of the finished ones does the work of the circuit's swaps.
        out = spare.reshape(SIDE, count, -1).transpose(1, 0, 2)
        gl.gemm_batched(gates, state.reshape(count, SIDE, -1), out=out)
        state, spare = spare, state
    return state


def factors(amplitudes, shots=20):
    """Measures the state. Each outcome is close to a multiple of its length over the period."""
    odds = np.abs(amplitudes.astype(np.complex128)) ** 2
    outcomes = np.random.default_rng(0).choice(len(odds), shots, p=odds / odds.sum())
    guesses = (Fraction(int(x), len(odds)).limit_denominator(NUMBER).denominator for x in outcomes)
    period = min(guess for guess in guesses if pow(BASE, guess, NUMBER) == 1)
    return [math.gcd(pow(BASE, period // 2) + step, NUMBER) for step in (-1, 1)]


def main(devices, qubits=22):
    start = periodic_state(qubits)
    expected = np.fft.ifft(start.astype(np.complex128), norm="ortho")
    gates = [controlled_gates(SIDE**step) for step in range(qubits // 2)]
    for device in devices:
        circuit = [gl.asarray(x, device=device) for x in gates]
        for _ in range(2):  # the first run loads the kernels
            state, spare = (gl.asarray(start.copy(), device=device) for _ in range(2))
            gl.synchronize(device)
            began = time.perf_counter()
            state = transform(state, spare, circuit)
            gl.synchronize(device)
            milliseconds = 1e3 * (time.perf_counter() - began)
        error = np.linalg.norm(state.numpy() - expected)
        p, q = factors(state.numpy())
        print(f"{device}: {milliseconds:.2f} ms, {error:.1e} from NumPy's; {NUMBER} = {p} x {q}")
        assert error < 1e-6 and p * q == NUMBER and 1 not in (p, q)


if __name__ == "__main__":
    main(gl.devices())
