"""Nearest neighbours among the 8x8 patches of scikit-learn's sample photographs, on every device.

Patches are stored as float16, and each tile of squared distances comes from one `gemm` call.
The photographs are by danielbuechele and vultilion, under CC BY 2.0. Needs scikit-learn and Pillow.
"""

import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images
from sklearn.neighbors import NearestNeighbors

import gemmlet as gl

SIDE = 8
NEIGHBOURS = 5
TILE = 16384


def patches(start, step):
    """One row for each patch. Pixels become -128 to 127, which float16 holds exactly."""
    rows = []
    for photo in load_sample_images().images:
        windows = sliding_window_view(photo, (SIDE, SIDE), axis=(0, 1))[start::step, start::step]
        rows.append(windows.reshape(-1, 3 * SIDE * SIDE))
    return gl.to_half(np.concatenate(rows).astype(np.float32) - 128)


def squared_norms(x):
    """|x|² of each row in float32, as a batch of row-times-column products."""
    rows = x.reshape(len(x), 1, -1)
    return gl.gemm_batched(rows, rows, trans_b=True, out_dtype="float32").reshape(-1)


def search(queries, database, device):
    """The squared distances and indices of each query's neighbours, nearest first."""
    q, x = gl.asarray(queries, device=device), gl.asarray(database, device=device)
    qq, xx = squared_norms(q).reshape(-1, 1), squared_norms(x)
    distances, indices = [], []
    for start in range(0, len(x), TILE):
        tile = slice(start, start + TILE)
        # |q - x|² = |q|² - 2 q·x + |x|²
        squares = gl.gemm(
            q,
            x[tile],
            qq,
            alpha=-2,
            trans_b=True,
            bias=xx[tile],
            activation="relu",
            out_dtype="float32",
        ).numpy()
        best = np.argpartition(squares, min(NEIGHBOURS, squares.shape[1]) - 1)[:, :NEIGHBOURS]
        distances.append(np.take_along_axis(squares, best, axis=1))
        indices.append(start + best)
    distances, indices = np.hstack(distances), np.hstack(indices)
    best = np.argsort(distances)[:, :NEIGHBOURS]
    return np.take_along_axis(distances, best, axis=1), np.take_along_axis(indices, best, axis=1)


def main(devices, step=2):
    database, queries = patches(0, step), patches(1, 24 * step)
    print(f"{len(queries)} queries among {len(database)} patches")
    exact_database, exact_queries = database.astype(np.float64), queries.astype(np.float64)
    model = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute").fit(exact_database)
    expected = model.kneighbors(exact_queries)[0] ** 2

    for device in devices:
        start = time.perf_counter()
        distances, indices = search(queries, database, device)
        seconds = time.perf_counter() - start
        # Patches can tie, so indices are judged by how far away they really are. Every sum here
        # is an integer below 2^24, so float32 makes no error at all.
        actual = ((exact_queries[:, None] - exact_database[indices]) ** 2).sum(axis=-1)
        np.testing.assert_array_equal(distances, expected.round())
        np.testing.assert_array_equal(actual, expected.round())
        print(f"{device}: the same neighbours as scikit-learn, in {seconds:.2f} s")


if __name__ == "__main__":
    main(gl.devices())
