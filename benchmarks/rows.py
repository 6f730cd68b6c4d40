"""Every speed target and its bar, with samples of other transposes and of neighbouring shapes."""

import math
import random
from collections.abc import Iterator

from gemmlet._bench.arenas import Arena, contested_host_arrays, gpu_arrays, host_arrays_on_gpu
from gemmlet._bench.runner import Section
from gemmlet._bench.searches import growth, search
from gemmlet._bench.solves import large, stack
from gemmlet._bench.structured import gate, gram, shared_matrix
from gemmlet._bench.workloads import (
    Row,
    distances,
    half_conversion,
    hard_product,
    interleaved_batch,
    layer,
    mirrored_product,
    mixed_product,
    one_call,
    placement,
    product,
    product_list,
    round_trip,
    symv,
    tiny_batch,
    transposed_to_half,
)

LAYOUTS = ("NN", "NT", "TN", "TT")
DTYPES = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
CONVERSIONS = ("to_half", "from_half")
MILLION = 1_000_000
AT_MOST_5_PERCENT_SLOWER = 1 / 1.05


def cube(n: int, dtype: str = "float32", layout: str = "NN") -> Row:
    return product(n, n, n, dtype, layout)


def skinny(m: int, n: int, k: int, dtype: str = "float32", layout: str = "NN") -> Row:
    return product(m, n, k, dtype, layout, floor=True)


def core() -> Iterator[Row]:
    for dtype in ("float16", "bfloat16", "float64"):
        yield cube(4096, dtype).bar(cuBLAS=0.97).chart(dtype == "float16")
    yield cube(4096, "float16", "NT").bar(cuBLAS=0.97)
    yield product(3072, 5120, 2048, "bfloat16", "TN").bar(cuBLAS=0.97)
    yield cube(2000, "float64", "TT").bar(cuBLAS=0.97)

    for lower in (False, True):
        yield symv(4096, lower=lower).bar(cuBLAS=1.2)
        yield symv(8192, lower=lower).bar(cuBLAS=1.05).chart(not lower)
        for n in (16384, 16385, 32768):
            yield symv(n, lower=lower).bar(cuBLAS=0.95, floor=0.9)
    yield symv(6001).bar(cuBLAS=1.05)

    for name in CONVERSIONS:
        yield half_conversion(name, 1 << 28).bar(floor=0.95).chart(name == "from_half")
        for offsets in ((1, 1), (1, 0), (0, 3)):
            yield half_conversion(name, 1 << 28, offsets).bar(floor=0.9)
    yield transposed_to_half(16384, 16384).bar(floor=0.75).chart()
    yield transposed_to_half(10001, 20003).bar(floor=0.75)


def float32() -> Iterator[Row]:
    for n, bar in {1024: 1.3, 2048: 2.4, 4096: 3.2, 8192: 3.5}.items():
        yield cube(n).bar(cuBLAS=bar).chart(n >= 2048)
    for layout in LAYOUTS[1:]:
        yield cube(4096, layout=layout).bar(cuBLAS=3.2)
    yield cube(1536, layout="NT").bar(cuBLAS=1.3)
    yield cube(3000, layout="TN").bar(cuBLAS=2.4)
    yield cube(4097).bar(cuBLAS=3)
    yield product(6000, 5000, 7001).bar(cuBLAS=3)
    for layout in ("NN", "NT"):
        yield product(4096, 50257, 768, layout=layout).bar(cuBLAS=2.8)
    for layout in ("NN", "TN"):
        yield product(1024, 1024, 65536, layout=layout).bar(cuBLAS=2)
    yield product(1000, 1000, 1000, batch=32).bar(cuBLAS=1.8)
    yield product(960, 1100, 1030, layout="NT", batch=12).bar(cuBLAS=1.8)
    yield product(4096, 4096, 4096, spread=4).bar(cuBLAS=0.85)
    yield distances(1024, 262144, 128).bar(PyTorch=3.5).chart()


def float32_sweep() -> Iterator[Row]:
    rng = random.Random(3)
    for _ in range(100):
        multiple = rng.choice((1, 1, 8, 64))
        m, n, k = (multiple * math.ceil(2 ** rng.uniform(6, 13) / multiple) for _ in range(3))
        yield product(m, n, k, layout=rng.choice(LAYOUTS)).bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)


def middle() -> Iterator[Row]:
    yield cube(512).bar(cuBLAS=1.5)
    yield product(700, 900, 650, layout="NT").bar(cuBLAS=1.45)
    yield product(1024, 1024, 1024, layout="NT").bar(cuBLAS=2.3)
    yield product(512, 768, 768).bar(cuBLAS=1.35)
    for layout in ("NN", "NT"):
        yield product(64, 8192, 8192, layout=layout).bar(cuBLAS=1.4)
        yield product(128, 8192, 8192, layout=layout).bar(cuBLAS=2.1)
    yield product(1 << 20, 128, 128).bar(cuBLAS=1.8)
    for layout in ("NN", "TN"):
        yield product(128, 128, 1 << 20, layout=layout).bar(cuBLAS=1.4)
    yield product(256, 256, 256, batch=512).bar(cuBLAS=1.6).chart()
    yield product(1024, 64, 1024, batch=96).bar(cuBLAS=1.5)
    for n, bar in {40: 0.7, 64: 0.9, 96: 0.7, 128: 0.8}.items():
        yield tiny_batch(n, n, n).bar(floor=bar)
    for dtype in ("float32", "float16"):
        for n in (33, 45, 50, 56, 65, 75, 80, 90, 101, 112, 127):
            yield tiny_batch(n, n, n, dtype).bar(floor=0.6)
    for layout in LAYOUTS:
        yield tiny_batch(77, 77, 77, "float16", layout).bar(floor=0.55)
        yield product(345, 3375, 508, "float16", layout).bar(cuBLAS=0.95)

    yield hard_product(16384, 2048, 32, "timestamp").bar(cuBLAS=0.95)
    yield hard_product(50_000, 1000, 40, "scaled").bar(cuBLAS=0.95)
    for kind in ("rbf", "one_hot", "scaled", "timestamp", "masked", "-inf mask"):
        yield hard_product(4096, 4096, 4096, kind).bar(cuBLAS=1.2)
    for m, n, k in ((1024, 1024, 1024), (1536, 1536, 1536), (8192, 8192, 256), (4096, 4096, 128)):
        for kind in ("scaled", "one_hot", "masked"):
            yield hard_product(m, n, k, kind).bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)

    for m, n, k in ((1152, 1152, 1152), (1536, 1536, 1536), (4096, 4096, 4096), (4096, 4096, 128)):
        for kind in ("identity", "whole"):  # which must be exact
            yield hard_product(m, n, k, kind).bar(cuBLAS=1)
    for kind in ("audio", "pixels"):  # which look as though they might have to be
        yield hard_product(4096, 4096, 4096, kind).bar(cuBLAS=3.2)

    yield layer(262144, 256, 32, "float32", None).bar(PyTorch=0.97)
    yield layer(128, 768, 768, "bfloat16", None).bar(PyTorch=0.9)
    yield layer(8192, 3072, 768, "float16", "gelu").bar(PyTorch=1.1).chart()
    yield layer(8192, 3072, 768, "float16", "relu").bar(PyTorch=1.1)
    yield product(6, 3, 672, layout="NT", batch=9781).bar(cuBLAS=0.95)
    yield product(4, 3, 315, "float16", batch=789).bar(cuBLAS=0.95)
    yield product(334, 226, 117670, "float16", "TT").bar(cuBLAS=0.95)
    yield product_list(64, 256, 256, "float16").bar(PyTorch=8)


def middle_sweep() -> Iterator[Row]:
    """float32 with sides of 33 to 4096, half of it in batches of up to 256 MB."""
    rng = random.Random(5)
    for _ in range(200):
        multiple, batched = rng.choice((1, 8, 8, 64)), rng.random() < 0.5
        sides = (33 * (31 if batched else 124) ** rng.random() for _ in range(3))
        m, n, k = (multiple * math.ceil(side / multiple) for side in sides)
        batch = max(2, round(2 ** rng.uniform(22, 26) / (m * k + k * n + m * n))) * batched
        row = product(m, n, k, layout=rng.choice(LAYOUTS), batch=batch)
        yield row.bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)


def awkward_shapes() -> Iterator[Row]:
    for dtype in ("float32", "float16"):
        for n in (2, 3, 4, 6, 8, 12, 16, 24, 32):
            yield (
                tiny_batch(n, n, n, dtype).bar(floor=0.8).chart(dtype == "float32" and n in (3, 8))
            )
    yield tiny_batch(3, 3, 3, layout="NT").bar(floor=0.8)
    yield tiny_batch(16, 16, 16, layout="TN").bar(floor=0.8)
    yield tiny_batch(8, 8, 8, "bfloat16", "TT").bar(floor=0.8)
    yield tiny_batch(4, 4, 4, "float64").bar(floor=0.8)
    for m, n, k in ((5, 5, 5), (3, 1, 3), (7, 5, 3), (9, 20, 13), (31, 29, 30), (1, 32, 32)):
        yield tiny_batch(m, n, k).bar(floor=0.65)
    yield shared_matrix(6, 100_000).bar(cuBLAS=3)
    yield tiny_batch(17, 6, 11, "float16", "NT").bar(floor=0.65)

    yield skinny(1 << 24, 3, 3).bar(floor=0.8).chart()
    for layout in ("NN", "NT"):
        yield skinny(1 << 22, 16, 16, layout=layout).bar(floor=0.8)
        yield skinny(8, 8192, 8192, layout=layout).bar(floor=0.8)
    for layout in ("NN", "TN"):
        yield skinny(16, 16, 1 << 22, layout=layout).bar(floor=0.8).chart(layout == "NN")
    yield skinny(1 << 23, 5, 7).bar(floor=0.65)
    yield skinny(1 << 22, 13, 10, layout="TN").bar(floor=0.65)
    yield skinny(3, 11, 1 << 23, layout="TN").bar(floor=0.65)
    yield skinny(13, 8191, 8200).bar(floor=0.65)
    yield skinny(16, 8192, 8192, layout="NT").bar(floor=0.65)
    yield skinny(8192, 5, 8192).bar(floor=0.65)

    yield cube(4095, "float16").bar(cuBLAS=3).chart()
    for layout in ("NN", "NT"):
        yield product(4096, 50257, 768, "float16", layout).bar(cuBLAS=3)
    yield skinny(8, 50257, 768, "float16").bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)
    yield cube(4095, "bfloat16", "NT").bar(cuBLAS=2.5)
    yield product(3001, 5003, 4099, "float16", "TN").bar(cuBLAS=2.5)
    yield mixed_product(4096, "float16", "float32").bar(PyTorch=3.2)
    yield mixed_product(4096, "float32", "float16").bar(PyTorch=3.2)
    yield interleaved_batch(16, 1 << 14, 256, 8).bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)
    yield interleaved_batch(1 << 19, 8, 8, 8).bar(floor=0.65)
    yield product_list(2000, 8, 128).bar(PyTorch=8).chart()


def small_and_skinny_sweep() -> Iterator[Row]:
    """Half are batches of tiny matrices; the rest are tall, Gram and few-row products."""
    rng = random.Random(4)
    for kind in ("tiny",) * 100 + ("tall",) * 34 + ("gram",) * 33 + ("thin",) * 33:
        dtype, layout = rng.choice(DTYPES), rng.choice(LAYOUTS)
        p, q = rng.randint(1, 16), rng.randint(1, 16)
        long = rng.randint(1 << 24, 1 << 25) // max(p, q)
        if kind == "tiny":
            m, n, k = (rng.randint(1, 32) for _ in range(3))
            row = tiny_batch(m, n, k, dtype, layout)
        elif kind == "tall":
            row = skinny(long, p, q, dtype, layout)
        elif kind == "gram":
            row = skinny(p, q, long, dtype, layout)
        else:
            row = skinny(p, rng.randint(4096, 8192), rng.randint(4096, 8192), dtype, layout)
        floor = {"floor": 0.65} if kind == "tiny" or dtype == "float32" else {}
        yield row.bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER, **floor)


def complex_products() -> Iterator[Row]:
    for layout in ("NN", "NT", "CN", "TC"):
        yield cube(4096, "complex64", layout).bar(cuBLAS=3.5).chart(layout == "NN")
    yield cube(4097, "complex64").bar(cuBLAS=3)
    yield cube(3001, "complex64", "NC").bar(cuBLAS=3)
    yield product(5003, 3001, 4099, "complex64", "CT").bar(cuBLAS=3)
    for n in (256, 512, 1024, 2048):
        yield cube(n, "complex64").bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)
    yield product(64, 64, 64, "complex64", batch=4096).bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)
    yield cube(4096, "complex128").bar(cuBLAS=0.97)
    yield product(3001, 2500, 2049, "complex128", "CN").bar(cuBLAS=0.97)

    for dtype, elements in zip(COMPLEX, (1 << 24, 1 << 23), strict=True):
        for n in (2, 3, 4, 5, 8, 12, 16):
            row = tiny_batch(n, n, n, dtype, elements=elements)
            yield row.bar(floor=0.8).chart((dtype, n) == ("complex64", 4))
    yield tiny_batch(3, 3, 3, "complex64", "NC", elements=1 << 24).bar(floor=0.8)

    for row in (
        gate(24, 0),
        gate(24, 3),
        gate(24, 12, 2),
        gate(24, 20, 4),
        gate(23, 10, dtype="complex128"),
        skinny(8192, 1, 8192, "complex64"),
        skinny(8192, 1, 8192, "complex64", "CN"),
        skinny(4096, 1, 8192, "complex128"),
    ):
        yield row.bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)


def complex_sweep() -> Iterator[Row]:
    rng = random.Random(6)
    for _ in range(24):
        multiple, dtype = rng.choice((1, 1, 8, 64)), rng.choices(COMPLEX, (3, 1))[0]
        m, n, k = (multiple * math.ceil(2 ** rng.uniform(4, 12) / multiple) for _ in range(3))
        layout = rng.choice("NNTC") + rng.choice("NNTC")
        yield product(m, n, k, dtype, layout).bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)


def symmetric_products() -> Iterator[Row]:
    """The peer is cuBLAS's GEMM, which is what PyTorch calls for these."""
    yield gram(8192, 8192).bar(cuBLAS=7).chart()
    yield gram(8192, 8192, of_rows=True).bar(cuBLAS=7)
    yield gram(200_000, 2048).bar(cuBLAS=5)
    for dtype in ("float64", "float16", "bfloat16"):
        yield gram(8192, 8192, dtype).bar(cuBLAS=1.6)
    yield gram(4096, 4096, "complex64").bar(cuBLAS=3.5)
    yield gram(4097, 5001).bar(cuBLAS=3)

    for row in (
        gram(4096, 4096, "complex128"),
        gram(5000, 3000, "float64", of_rows=True),
        gram(4097, 5001, "float16"),
        gram(1800, 1800, "float16"),
        *(gram(n, n, dtype) for n in (512, 2048) for dtype in ("float32", "float64", "float16")),
        gram(1024, 1024, "complex64"),
        gram(100_000, 256),
        gram(4096, 128, of_rows=True),
        gram(512, 256, batch=256),
        gram(256, 64, "bfloat16", of_rows=True, batch=256),
    ):
        yield row.bar(cuBLAS=AT_MOST_5_PERCENT_SLOWER)


def searches() -> Iterator[Row]:
    usual = (10_000, MILLION, 128)
    for kind in ("normal", "clustered"):
        yield search(*usual, 10, kind).bar(PyTorch=10).chart(kind == "normal")
        yield search(*usual, 100, kind).bar(PyTorch=7)
        yield search(4096, MILLION, 768, 10, kind).bar(PyTorch=8)
        yield search(MILLION, 4096, 128, 1, kind).bar(PyTorch=6).chart(kind == "normal")
        yield search(16, MILLION, 768, 10, kind).bar(PyTorch=1.25)
    for kind in ("all ties", "far tight clusters", "sorted"):
        yield search(*usual, 10, kind).bar(PyTorch=0.8)
    yield search(*usual, 10, metric="dot").bar(PyTorch=10)
    yield search(*usual, 10, metric="cosine").bar(PyTorch=10)
    yield search(*usual, 10, from_host=True).bar(PyTorch=3)
    yield search(3000, 2500, 64, 400).bar(PyTorch=1)
    yield search(1000, 100_000, 128, 5000).bar(PyTorch=1)
    for k in (1000, 10_000):
        yield search(1, MILLION, 128, k).bar(PyTorch=0.9)
    for k in (1, 10, 500):
        yield search(60, 58_166, 330, k).bar(PyTorch=0.9)
    for metric in ("l2", "dot"):
        yield search(2000, 100_000, 768, 10, "all ties", metric).bar(PyTorch=0.9)
    yield search(2000, 100_000, 128, 1, "far tight clusters").bar(PyTorch=0.9)
    yield search(200_000, 1024, 128, 1, "far tight clusters").bar(PyTorch=0.9)
    yield growth(10_000, 10 * MILLION, 128, 10).bar(tenths=0.9)


def search_sweep() -> Iterator[Row]:
    rng = random.Random(7)
    for _ in range(16):
        n, d = round(2 ** rng.uniform(10, 20)), round(2 ** rng.uniform(2, 9))
        q, k = math.ceil(2 ** rng.uniform(20, 28) / n), rng.choice((1, 1, 5, 10, 32, 100, 500))
        kind, metric = (
            rng.choice(("normal", "clustered")),
            rng.choice(("l2", "l2", "dot", "cosine")),
        )
        yield search(q, n, d, k, kind, metric).bar(PyTorch=AT_MOST_5_PERCENT_SLOWER)


def _stack(name: str, n: int, dtype: str = "float32") -> Row:
    """With the bar of its function and side."""
    row, wide = stack(name, n, dtype), dtype == "float64"
    if name == "qr":
        return row.bar(geqrf=2)
    if name in ("eigh", "svd"):
        bars = {8: (30, 120), 16: (10, 20), 32: (4, 5)}
        bar = bars[min(side for side in bars if side >= n)][name == "svd"]
        return row.bar(floor=0.5) if n <= 3 else row.bar(PyTorch=bar)
    if n <= 8:
        return row.bar(floor=0.75 if n <= 4 else 0.6)
    if n > 32:
        return row.bar(PyTorch={"cholesky": 3, "solve": 6, "inv": 5}[name])
    if name == "inv":
        return row.bar(PyTorch=8)
    return row.bar(floor=(0.6 if name == "cholesky" else 0.35) / (2 if wide else 1))


def stacks() -> Iterator[Row]:
    for n in (3, 8, 16, 32):
        for name in ("cholesky", "solve", "inv", "eigh", "svd", "qr"):
            yield _stack(name, n).chart(n == 3 and name in ("inv", "svd"))
    for n in (64, 128, 256):
        for name in ("cholesky", "solve", "inv"):
            yield _stack(name, n)


def large_solves() -> Iterator[Row]:
    for n, bar in {8192: 3, 16384: 3.3}.items():
        yield large("solve_triangular", n).bar(PyTorch=bar)
    for n, bar in {8192: 1.5, 16384: 2.5, 32768: 3.2}.items():
        yield large("cholesky", n).bar(PyTorch=bar).chart(n == 16384)
    yield large("cholesky", 16384, rbf=True).bar(PyTorch=2.2)
    yield large("solve", 16384).bar(PyTorch=1.8)
    yield large("inv", 16384).bar(PyTorch=2.4)
    for n, dtype in ((4096, "float32"), (1001, "float32"), (4096, "float64")):
        for name in ("solve_triangular", "cholesky", "solve", "inv"):
            yield large(name, n, dtype).bar(PyTorch=0.97)
    yield large("solve_triangular", 8192, vector=True).bar(PyTorch=0.97)
    yield large("cho_solve", 2048).bar(PyTorch=0.97)


def other_stacks() -> Iterator[Row]:
    for n in (2, 4, 5, 11, 23, 47):
        for name in ("cholesky", "solve", "inv"):
            yield _stack(name, n)
    for name, n in (("eigh", 6), ("svd", 6), ("eigh", 12), ("svd", 23)):
        yield _stack(name, n)
    for name in ("cholesky", "solve", "inv", "eigh", "svd"):
        yield _stack(name, 3, "float64")
    for name, n in (("inv", 8), ("cholesky", 16), ("solve", 16), ("cholesky", 32), ("solve", 32)):
        yield _stack(name, n, "float64")
    for name in ("solve_triangular", "lu_solve", "cho_solve"):
        yield from (_stack(name, n) for n in (4, 16))


def calls() -> Iterator[Row]:
    yield one_call(16, "PyTorch").bar(PyTorch=1.4).chart()
    yield one_call(16, "CuPy").bar(CuPy=1.8)


def round_trips() -> Iterator[Row]:
    for n in (4096, 8192):
        yield round_trip(n, n, n).bar(CuPy=3).chart(n == 8192)
    yield round_trip(4096, 4096, 4096, "TT", numpy=False).bar(CuPy=3)
    yield round_trip(16384, 2048, 2048, numpy=False).bar(CuPy=2.5)
    yield round_trip(2048, 2048, 16384, numpy=False).bar(CuPy=2.5)


def placements() -> Iterator[Row]:
    for n in (16, 32, 64, 128, 256, 384, 512, 768, 1024, 2048, 4096, 8192):
        yield placement(n).bar(explicit=1 / 1.3)


def cpu() -> Iterator[Row]:
    for dtype in ("float32", "float64"):
        for n in (256, 512, 1024, 2048):
            yield cube(n, dtype).bar(NumPy=0.9)
        yield cube(257, dtype).bar(NumPy=0.85)
        yield product(1537, 769, 1023, dtype, "NT").bar(NumPy=0.85)
    for layout in LAYOUTS[1:]:
        yield cube(1024, layout=layout).bar(NumPy=0.9)
    for dtype in ("float16", "bfloat16"):
        yield cube(1024, dtype).bar(NumPy=0.8)
        yield cube(2048, dtype, "NT").bar(NumPy=0.8)

    yield tiny_batch(3, 3, 3, elements=1 << 22).bar(NumPy=5)
    for m, n, k in (
        (2, 2, 2),
        (4, 4, 4),
        (3, 1, 3),
        (7, 5, 3),
        (8, 8, 8),
        (12, 12, 12),
        (16, 16, 16),
        (32, 32, 32),
    ):
        yield tiny_batch(m, n, k, elements=1 << 22).bar(NumPy=2)
    yield tiny_batch(6, 6, 6, "float64", "NT", elements=1 << 22).bar(NumPy=2)

    for name in CONVERSIONS:
        yield half_conversion(name, 1 << 24).bar(NumPy=6)
    for layout in "NT":
        yield symv(3001, layout=layout).bar(SciPy=1)
        yield symv(8192, layout=layout).bar(SciPy=1)
    yield mirrored_product(8192, 1, 8192).bar(contiguous=0.7)
    yield mirrored_product(100003, 3, 301).bar(contiguous=0.7)
    yield one_call(4, "NumPy", with_out=False).bar(NumPy=1)
    yield one_call(4, "NumPy").bar(NumPy=1)


def cpu_complex_and_symmetric() -> Iterator[Row]:
    """NumPy calls SYRK for a real `x.T @ x`, and GEMM for a conjugated one."""
    for dtype in COMPLEX:
        yield cube(256, dtype).bar(NumPy=0.85)
        yield cube(1024, dtype).bar(NumPy=0.85)
        yield product(769, 515, 1023, dtype, "CT").bar(NumPy=0.85)
    yield tiny_batch(4, 4, 4, "complex64", elements=1 << 21).bar(NumPy=0.85)
    for layout in ("NN", "TN"):
        yield skinny(2048, 1, 2048, "complex64", layout).bar(NumPy=0.85)
        yield skinny(512, 1, 512, "complex128", layout).bar(NumPy=0.8)
    for dtype in ("float32", "float64"):
        yield gram(2048, 2048, dtype).bar(NumPy=0.85)
        yield gram(20_000, 256, dtype).bar(NumPy=0.85)
        yield gram(1001, 515, dtype, of_rows=True).bar(NumPy=0.85)
    yield gram(1024, 1024, "complex64").bar(NumPy=0.85)


def cpu_searches() -> Iterator[Row]:
    for kind in ("normal", "clustered"):
        yield search(1000, 100_000, 128, 10, kind).bar(**{"scikit-learn": 1, "faiss": 1})


def cpu_beside_pytorch() -> Iterator[Row]:
    for n, layout in ((1024, "NN"), (2048, "NN"), (2048, "NT"), (4096, "NN")):
        yield cube(n, "bfloat16", layout).bar(PyTorch=0.9)
    for m, n, k in ((512, 512, 512), (64, 4096, 4096), (16, 4096, 4096), (2048, 2048, 16)):
        yield product(m, n, k, "bfloat16", "NT").bar(PyTorch=0.9)
    for n in (1024, 3072):
        yield cube(n).bar(NumPy=0.9, PyTorch=0.9)
    yield product(100_000, 1, 3).bar(NumPy=0.9)
    yield search(1000, 2500, 64, 400).bar(PyTorch=0.9)
    yield search(200, 50_000, 128, 5000).bar(PyTorch=0.9)
    yield search(1000, 20_000, 128, 10, "all ties").bar(faiss=0.9)


def cpu_solves() -> Iterator[Row]:
    for n in (3, 4, 7, 16):
        for name in ("cholesky", "solve", "inv", "eigh", "svd", "qr"):
            row = stack(name, n, "float64", elements=1 << 21)
            yield row.bar(NumPy=8 if n <= 4 and name != "cholesky" else 3)
    for n, dtype in ((2048, "float32"), (2048, "float64"), (501, "float64")):
        yield large("solve_triangular", n, dtype).bar(SciPy=0.7)
        for name in ("cholesky", "solve", "inv"):
            yield large(name, n, dtype).bar(NumPy=1, SciPy=0.7)


def _sweep(title: str, rows: Iterator[Row]) -> Section:
    return Section(title, gpu_arrays, list(rows), effort=0.5, swept=True)


GROUPS = {
    "core": [Section("Core", gpu_arrays, list(core()))],
    "float32": [
        Section("float32 on tensor cores", gpu_arrays, list(float32())),
        _sweep("Random float32 shapes", float32_sweep()),
    ],
    "middle": [
        Section("Middle shapes, wide data and epilogues", gpu_arrays, list(middle())),
        _sweep("Random middle shapes", middle_sweep()),
    ],
    "shapes": [
        Section("Awkward shapes", gpu_arrays, list(awkward_shapes())),
        _sweep("Random small and skinny shapes", small_and_skinny_sweep()),
    ],
    "complex": [
        Section("Complex products", gpu_arrays, list(complex_products())),
        _sweep("Random complex shapes", complex_sweep()),
    ],
    "symmetric": [Section("Symmetric products", gpu_arrays, list(symmetric_products()))],
    "nearest": [
        Section("Nearest neighbours", gpu_arrays, list(searches())),
        _sweep("Random searches", search_sweep()),
    ],
    "linalg": [
        Section("Stacks of small matrices", gpu_arrays, list(stacks()), effort=0.5),
        Section("Large solves", gpu_arrays, list(large_solves()), effort=0.5),
        Section("Stacks of other sides and types", gpu_arrays, list(other_stacks()), effort=0.5),
    ],
    "python": [
        Section("The cost of a call", gpu_arrays, list(calls())),
        Section("Host arrays through the GPU", host_arrays_on_gpu, list(round_trips())),
        Section("Choosing the device", host_arrays_on_gpu, list(placements()), effort=0.4),
    ],
    "cpu": [
        Section("CPU", Arena, list(cpu())),
        Section("CPU, complex and symmetric", Arena, list(cpu_complex_and_symmetric())),
        Section("CPU, nearest neighbours", Arena, list(cpu_searches())),
        Section("CPU, beside PyTorch", contested_host_arrays, list(cpu_beside_pytorch())),
        Section("CPU, solves and factorisations", Arena, list(cpu_solves())),
    ],
}
