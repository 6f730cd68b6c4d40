"""Nearest neighbours and a k-means step among 8x8 patches of photographs, on every device.

The photographs are scikit-learn's samples, by danielbuechele and vultilion, under CC BY 2.0.
Needs scikit-learn and Pillow.
"""

import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images
from sklearn.neighbors import NearestNeighbors

import gemmlet as gl

SIDE = 8
NEIGHBOURS = 5
CLUSTERS = 64


def patches(start, step):
    """One row for each patch, in float16, which holds pixels exactly."""
    rows = []
    for photo in load_sample_images().images:
        windows = sliding_window_view(photo, (SIDE, SIDE), axis=(0, 1))[start::step, start::step]
        rows.append(windows.reshape(-1, 3 * SIDE * SIDE))
    return gl.to_half(np.concatenate(rows).astype(np.float32))


def k_means_step(points, centres, device):
    """Returns each point's squared distance and label, and the centres moved to their means."""
    distances, labels = gl.nearest(points, centres, device=device)
    moved = centres.astype(np.float32)
    for label in np.unique(labels):
        moved[label] = points[labels[:, 0] == label].mean(axis=0, dtype=np.float64)
    return distances, labels, moved


def check(queries, points, distances, indices):
    """Every sum here is an integer below 2^24, so float32 makes no error at all."""
    queries, points = queries.astype(np.float64), points.astype(np.float64)
    model = NearestNeighbors(n_neighbors=indices.shape[1], algorithm="brute", metric="sqeuclidean")
    expected = model.fit(points).kneighbors(queries)[0]
    np.testing.assert_array_equal(distances, expected)
    # Patches can tie, so indices are judged by how far away they really are.
    np.testing.assert_array_equal(((queries[:, None] - points[indices]) ** 2).sum(-1), expected)


def main(devices, step=2):
    database, queries = patches(0, step), patches(1, 24 * step)
    centres = database[np.random.default_rng(0).choice(len(database), CLUSTERS, replace=False)]
    print(f"{len(queries)} queries among {len(database)} patches")

    for device in devices:
        start = time.perf_counter()
        distances, indices = gl.nearest(queries, database, NEIGHBOURS, device=device)
        seconds = time.perf_counter() - start
        check(queries, database, distances, indices)
        print(f"{device}: the same neighbours as scikit-learn, in {seconds:.2f} s")

        before, labels, moved = k_means_step(database, centres, device)
        check(database, centres, before, labels)
        after = gl.nearest(database, moved, device=device)[0]
        assert after.mean() < before.mean()
        print(
            f"{device}: a k-means step with {CLUSTERS} centres takes the mean squared distance "
            f"from {before.mean():.0f} to {after.mean():.0f}"
        )


if __name__ == "__main__":
    main(gl.devices())
