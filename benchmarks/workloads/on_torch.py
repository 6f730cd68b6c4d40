"""Models of timm and GPyTorch, and PyTorch's own routines."""

import torch

from workloads.tensors import ARRAYS, inference, seeded, training

__all__ = ["ARRAYS"]


@seeded
def vit(s, dtype):
    """DINOv2's shape, with layers that are not scaled down to nothing."""
    import timm

    side = 14 * s(37)
    model = timm.create_model(
        "vit_base_patch14_dinov2", img_size=side, depth=s(12, 1), init_values=1.0
    )
    return inference(model.to(dtype), torch.randn(s(8), 3, side, side).to(dtype))


@seeded
def resnet(s, dtype):
    import timm

    images = torch.randn(s(64), 3, s(224, 32), s(224, 32))
    return inference(timm.create_model("resnet50").to(dtype), images.to(dtype))


@seeded
def exact_gp(s, dtype):
    """A step of training by Cholesky, rather than by conjugate gradients."""
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    x = torch.rand(s(10_000), 8).to(dtype)
    y = (4 * x).sin().sum(1) + 0.1 * torch.randn(len(x))
    model = Model(x, y).to(dtype)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def loss():
        with gpytorch.settings.fast_computations(False, False, False):
            return -likelihood(model(x), y)

    return training(model, loss, *model.parameters())


@seeded
def kalman_filters(s, dtype):
    """Ten steps of tracking a position and a velocity in space."""
    count, eye = s(100_000), torch.eye(6, dtype=dtype)
    motion, seen = eye + 0.1 * torch.ones(3, dtype=dtype).diag(3), eye[:3]
    noise = (0.5 + torch.rand(count, 3, dtype=dtype)).diag_embed()
    readings = torch.randn(10, count, 3, 1, dtype=dtype)

    def step():
        x, covariance = eye.new_zeros(count, 6, 1), eye.expand(count, 6, 6)
        for reading in readings:
            x, covariance = motion @ x, motion @ covariance @ motion.T + 0.01 * eye
            cross = seen @ covariance
            gain = torch.linalg.solve(cross @ seen.T + noise, cross).mT
            x, covariance = x + gain @ (reading - seen @ x), covariance - gain @ cross
        return x

    return step


@seeded
def tiny_products(s, dtype):
    t = torch.randn(s(4096) ** 2, 4, 4, dtype=dtype)
    return lambda: t @ t @ t.mT


@seeded
def complex_product(s, dtype):
    a, b = torch.view_as_complex(torch.randn(2, s(4096), s(4096), 2, dtype=dtype))
    return lambda: a @ b


def covariances(count, dtype):
    roots = torch.randn(count, 8, 16, dtype=dtype)
    return roots @ roots.mT


@seeded
def stack_solves(s, dtype):
    a, linalg = covariances(s(500_000), dtype), torch.linalg
    b = torch.randn(len(a), 8, 1, dtype=dtype)
    return lambda: linalg.solve(a, b)[..., 0] + linalg.inv(a)[:, -1] * linalg.cholesky(a)[:, -1]


@seeded
def stack_spectra(s, dtype, function, place_of_values):
    a = covariances(s(16_384), dtype)
    return lambda: getattr(torch.linalg, function)(a)[place_of_values]
