"""The programs that programs.py times. None of them knows of gemmlet.

Each is a function in one of these modules. It is given a `Setting` and its own arguments, builds
its data from fixed seeds, and returns a step. The step does the same work each time, and returns an
array that depends on all of it. A module's `ARRAYS` says how to handle those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Setting:
    device: str = "cuda"
    shrink: int = 1  # above 1, the programs are only being tried out
    dtype: str = "float32"

    def __call__(self, length, least=2):
        return max(length // self.shrink, min(least, length))


@dataclass(frozen=True)
class Program:
    name: str
    module: str
    function: str
    arguments: tuple = ()
    bar: float = 0.97  # the least speed that the project accepts
    dtype: str = "float32"
    is_routine: bool = False  # one call of a library, rather than a model or an estimator
    is_weighed: bool = False  # it is also run with TF32, and its errors found from float64's result
    tolerance: float = 0  # of the relative difference that the switch makes; 0 is the type's own


@dataclass(frozen=True)
class Arrays:
    to_numpy: Callable = np.array
    wait: Callable = lambda: None  # for the device
    rest: Callable = lambda: None  # gives idle memory back, for the other processes

    def sample(self, array, count=1 << 16):
        """About that many of its values, at an odd step."""
        flat = array.reshape(-1)
        return self.to_numpy(flat[:: len(flat) // count | 1])


def rows(module, *programs, **shared):
    return [
        Program(name, module, function, **shared | options) for name, function, options in programs
    ]


def of(*arguments, **options):
    return {"arguments": arguments, **options}


STACK = "500,000 of 8x8"

PROGRAMS = [
    *rows(
        "language",
        ("GPT-2 training, 8 x 1024 tokens", "gpt2_training", of(0.0, bar=2.3)),
        ("GPT-2 training with dropout", "gpt2_training", of(0.1, bar=1.9)),
        ("BERT, 64 x 128 tokens", "bert", of(64, 128, bar=2.5, is_weighed=True)),
        ("Llama, 8192 tokens", "llama", of(16, bar=3.2)),
        ("Llama with grouped heads", "llama", of(4, bar=6)),
        ("GPT-2 training with dropout, in bfloat16", "gpt2_training", of(0.1, dtype="bfloat16")),
        ("BERT in bfloat16", "bert", of(64, 128, dtype="bfloat16")),
        ("BERT on one sentence", "bert", of(1, 32)),
    ),
    *rows(
        "on_torch",
        ("timm ViT-B, 8 x 1370 tokens", "vit", of(bar=3, is_weighed=True)),
        ("timm ResNet-50, 64 images", "resnet", of()),
        ("GPyTorch exact regression, 10,000 rows", "exact_gp", of(bar=2.5, tolerance=1e-3)),
        ("100,000 Kalman filters in PyTorch", "kalman_filters", of(bar=4, dtype="float64")),
    ),
    *rows("graphs", ("torch-geometric GCN training", "gcn_training", of(tolerance=1e-3))),
    *rows("compiled", ("compiled MLP, 8192 wide", "mlp", of(bar=4, is_weighed=True))),
    *rows("on_jax", ('Flax transformer at "highest"', "transformer", of(bar=2))),
    *rows(
        "estimators",
        ("scikit-learn KernelRidge, 6000 rows", "kernel_ridge", of(bar=1.7, dtype="float64")),
        ("scikit-learn Gaussian process, 4000 rows", "gaussian_process", of(dtype="float64")),
        ("scikit-learn Ridge, 60000 x 2048", "ridge", of(bar=1.3)),
        ("scikit-learn PCA, 60000 x 2048", "pca", of(bar=1.3)),
        ("scikit-learn KMeans, 200,000 x 32", "k_means", of(tolerance=1e-3)),
        ("statsmodels OLS, 10,000 x 1000", "least_squares", of(dtype="float64")),
    ),
    *rows(
        "on_torch",
        ("PyTorch t @ t @ t.mT, 2^24 of 4x4", "tiny_products", of(bar=25)),
        ("PyTorch complex64 a @ b, 4096³", "complex_product", of(bar=3.5)),
        (f"PyTorch solve, inv and cholesky, {STACK}", "stack_solves", of(bar=3)),
        ("PyTorch eigh, 16,384 of 8x8", "stack_spectra", of("eigh", 0, bar=10)),
        ("PyTorch svd, 16,384 of 8x8", "stack_spectra", of("svd", 1, bar=10)),
        is_routine=True,
    ),
    *rows(
        "on_cupy",
        ("CuPy a @ b, 8192³", "product", of(bar=3.5)),
        ("CuPy solve, 16384²", "solve", of(bar=1.9)),
        ("CuPy cholesky, 16384²", "cholesky", of(bar=2.2)),
        (f"CuPy solve, inv and cholesky, {STACK}", "stack_solves", of(bar=3)),
        ("CuPy eigh, 16,384 of 8x8", "stack_eigh", of(bar=10)),
        is_routine=True,
    ),
    *rows(
        "on_numpy",
        ("NumPy a @ b, 6144³", "product", of(bar=10, dtype="float32")),
        ("NumPy x @ x.T, 6000 x 128", "gram", of()),
        ("NumPy solve, 6000²", "solve", of(bar=8)),
        ("NumPy inv, 4000²", "inv", of(bar=8)),
        ("NumPy cholesky, 6000²", "cholesky", of(bar=8)),
        ("NumPy eigh, 3000²", "eigh", of(bar=8)),
        ("NumPy svd, 3000²", "svd", of(bar=2.5)),
        ("NumPy qr, 3000²", "qr", of()),
        ("SciPy eigh, 2000²", "scipy_eigh", of()),
        ("NumPy fft2, 2048²", "fft", of()),
        is_routine=True,
        dtype="float64",
    ),
]
