"""Gaussian mixture fits and Mahalanobis distances.

`tables` is `(tables, rows, features)`, and `initial_parameters` holds the weights, means and covariances of each table.
Each builder imports its own library, because the peak memory of its process is reported.
"""

import warnings

import numpy as np


def build_sklearn_fits(tables, initial_parameters, iteration_count):
    """Return a workload that fits each of `tables` with scikit-learn, and returns the mean log-likelihoods."""
    from sklearn.mixture import GaussianMixture

    def fit_mixture(table, weights, means, covariances):
        mixture = GaussianMixture(
            len(weights),
            max_iter=iteration_count,
            tol=0,
            init_params="random_from_data",  # The default would run k-means, whose result is not used.
            weights_init=weights,
            means_init=means,
            precisions_init=np.linalg.inv(covariances),
        )
        with warnings.catch_warnings(action="ignore"):  # With tol=0, every fit warns that it has not converged.
            return mixture.fit(table).score(table)

    return lambda: np.array(list(map(fit_mixture, tables.astype(float), *initial_parameters)))


def build_gmmx_fit(tables, initial_parameters, iteration_count):
    """Return a workload that fits the first of `tables` with gmmx, and returns the mean log-likelihood."""
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    table = jax.device_put(tables[0])
    weights, means, covariances = (parameter[0] for parameter in initial_parameters)
    model = GaussianMixtureModelJax.from_squeezed(means=means, covariances=covariances, weights=weights)
    return lambda: float(EMFitter(max_iter=iteration_count, tol=0).fit(x=table, gmm=model).log_likelihood)


def build_mahalanobis(table, mean, covariance):
    """Return a workload that whitens `table` with SciPy's Cholesky factor, which is many times faster than `cdist`."""
    from scipy import linalg

    def compute_distances():
        identity = np.eye(len(covariance), dtype=covariance.dtype)
        whitened = (table - mean) @ linalg.solve_triangular(linalg.cholesky(covariance), identity)
        return np.sqrt(np.einsum("ij,ij->i", whitened, whitened))

    return compute_distances
