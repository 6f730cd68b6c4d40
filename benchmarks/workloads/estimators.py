"""Estimators of scikit-learn and statsmodels, which know only the host."""

import numpy as np

from workloads import Arrays

ARRAYS = Arrays()


def regression(s, rows, columns):
    rng = np.random.default_rng(0)
    x = rng.random((s(rows, 64), s(columns, 8)), s.dtype) - 0.5
    y = np.einsum("ij,j", x, rng.standard_normal(x.shape[1], s.dtype))
    return x, y + 0.1 * rng.standard_normal(len(x), s.dtype)


def kernel_ridge(s):
    from sklearn.kernel_ridge import KernelRidge

    x, y = regression(s, 6000, 64)
    return lambda: KernelRidge(kernel="rbf").fit(x, y).dual_coef_


def gaussian_process(s):
    """With a fixed kernel: tuning it would repeat the fit dozens of times."""
    from sklearn.gaussian_process import GaussianProcessRegressor

    x, y = regression(s, 6000, 8)
    known = len(x) * 2 // 3

    def step():
        model = GaussianProcessRegressor(alpha=0.01, optimizer=None).fit(x[:known], y[:known])
        return np.stack(model.predict(x[known:], return_std=True))

    return step


def ridge(s):
    from sklearn.linear_model import Ridge

    x, y = regression(s, 60_000, 2048)
    return lambda: Ridge().fit(x, y).coef_


def pca(s):
    from sklearn.decomposition import PCA

    x, _ = regression(s, 60_000, 2048)
    return lambda: PCA(8, svd_solver="covariance_eigh").fit(x).explained_variance_


def k_means(s):
    from sklearn.cluster import KMeans

    x, _ = regression(s, 200_000, 32)
    return lambda: np.array(KMeans(64, init=x[:64], max_iter=20).fit(x).inertia_)


def least_squares(s):
    from statsmodels.regression.linear_model import OLS

    x, y = regression(s, 10_000, 1000)
    return lambda: OLS(y, x).fit().tvalues
