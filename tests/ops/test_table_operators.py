"""Gaussian mixtures, Mahalanobis distances and Sammon's mapping, checked against scikit-learn and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.mixture import GaussianMixture

from cytojax import ops

KEY = jax.random.key(0)
START_VARIANCE = 4


def simulate_clusters(row_count=300, feature_count=4):
    """Draw a float32 table from three Gaussian clusters with correlated features."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (3, feature_count))
    mixing_matrix = rng.normal(size=(feature_count, feature_count)) + 2 * np.eye(feature_count)
    labels = rng.integers(3, size=row_count)
    return (centres[labels] + rng.normal(size=(row_count, feature_count)) @ mixing_matrix).astype(np.float32)


def build_start(x):
    """Return the weights, means and covariances of three spherical components at the first rows of `x`."""
    return np.full(3, 1 / 3), x[:3], np.stack([START_VARIANCE * np.eye(x.shape[1])] * 3)


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize(("covariance", "row_count"), [("full", 300), ("diagonal", 300), ("full", 9001)])
def test_gmm_fit_matches_scikit_learn_from_the_same_start(covariance, row_count):
    x = simulate_clusters(row_count)
    weights, means, covariances = build_start(x)
    precisions = np.linalg.inv(covariances) if covariance == "full" else np.full(means.shape, 1 / START_VARIANCE)
    reference = GaussianMixture(
        n_components=3,
        covariance_type={"full": "full", "diagonal": "diag"}[covariance],
        max_iter=40,
        tol=0,
        weights_init=weights,
        means_init=means,
        precisions_init=precisions,
    )
    reference.fit(x.astype(float))
    mixture = ops.gmm_fit(KEY, x, components=3, covariance=covariance, start=build_start(x), iterations=40, tolerance=0)
    assert mixture.log_likelihood == pytest.approx(reference.score(x), abs=1e-4)
    np.testing.assert_allclose(mixture.means, reference.means_, atol=1e-2)
    np.testing.assert_allclose(ops.gmm_log_density(x, mixture), reference.score_samples(x), atol=1e-2)
    assert ops.gmm_aic(mixture, row_count, covariance=covariance) == pytest.approx(reference.aic(x), rel=1e-4)
    assert not mixture.converged


DEGENERATE_TABLES = {
    "wide": lambda x: np.tile(x[:6], 5) + np.random.default_rng(0).normal(size=(6, 20)),
    "duplicates": lambda x: np.tile(x[:2], (150, 1)),
    "constant": lambda x: x * [1, 0, 1, 0] + 7,
    "offset": lambda x: x + 1e4,
    "collinear": lambda x: x[:, [0, 0, 1, 1]] * [1, 1e3, 1e-3, 1],
}


@pytest.mark.parametrize("case", DEGENERATE_TABLES)
@pytest.mark.parametrize("covariance", ["full", "shrunk"])
def test_gmm_fit_is_finite_and_preserves_the_mean_of_degenerate_data(case, covariance):
    x = DEGENERATE_TABLES[case](simulate_clusters()).astype(np.float32)
    mixture = ops.gmm_fit(KEY, x, components=3, covariance=covariance)
    assert all(np.isfinite(field).all() for field in mixture)
    assert np.isfinite(ops.gmm_log_density(x, mixture)).all()
    assert mixture.weights.sum() == pytest.approx(1, abs=1e-5)
    mixture_mean = np.average(mixture.means, axis=0, weights=mixture.weights)
    np.testing.assert_allclose(mixture_mean, x.mean(axis=0, dtype=float), rtol=1e-4, atol=1e-4)


def test_gmm_fit_offset_shifts_the_means_and_preserves_the_likelihood():
    original = ops.gmm_fit(KEY, simulate_clusters(), components=3, covariance="full")
    shifted = ops.gmm_fit(KEY, simulate_clusters() + 1e4, components=3, covariance="full")
    np.testing.assert_allclose(shifted.log_likelihood, original.log_likelihood, atol=1e-3)
    np.testing.assert_allclose(shifted.means - 1e4, original.means, atol=1e-2)


def test_gmm_fit_with_batched_fold_weights_matches_fits_to_the_subsets():
    x = simulate_clusters()
    fold_masks = np.arange(len(x)) % 3 != np.arange(3)[:, None]
    options = {"components": 3, "start": build_start(x), "iterations": 10, "tolerance": 0}
    batched = jax.vmap(lambda mask: ops.gmm_fit(KEY, x, weights=mask, **options))(fold_masks)
    for mask, means in zip(fold_masks, batched.means, strict=True):
        np.testing.assert_allclose(means, ops.gmm_fit(KEY, x[mask], **options).means, atol=1e-3)


def test_gmm_aic_selects_the_true_component_count():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 2)) + 8 * np.eye(3, 2)[rng.integers(3, size=900)]
    mixtures = {count: ops.gmm_fit(KEY, x, components=count, restarts=3) for count in (2, 3, 4)}
    assert min(mixtures, key=lambda count: ops.gmm_aic(mixtures[count], len(x))) == 3
    assert mixtures[3].converged


@pytest.mark.parametrize(
    ("row_count", "options", "message"),
    [(5, {"components": 0}, "components=0"), (5, {"restarts": 0}, "restarts=0"), (0, {}, r"shape \(0, 4\)")],
    ids=["components", "restarts", "empty"],
)
def test_gmm_fit_reports_an_invalid_argument_with_its_value(row_count, options, message):
    with pytest.raises(ValueError, match=message):
        ops.gmm_fit(KEY, simulate_clusters(row_count), **{"components": 2} | options)


def test_mahalanobis_matches_scipy_and_has_a_finite_gradient_at_the_mean():
    x = simulate_clusters() + 1e3
    mean = x.mean(axis=0)
    covariance = np.cov(x.T)
    expected = cdist(x, [mean], "mahalanobis", VI=np.linalg.inv(covariance))[:, 0]
    np.testing.assert_allclose(ops.mahalanobis(x, mean, covariance), expected, rtol=1e-4)
    compute_gradient = jax.jit(jax.grad(lambda rows: ops.mahalanobis(rows, mean, covariance).sum()))
    assert np.isfinite(compute_gradient(np.array([mean, x[0]]))).all()


@pytest.mark.parametrize("row_count", [4096, 4097, 32_769])
def test_mahalanobis_value_and_gradient_are_correct_across_chunks(row_count):
    @jax.jit
    def compute_with_gradient(x):
        distances, pullback = jax.vjp(lambda rows: ops.mahalanobis(rows, np.zeros(3), np.eye(3)), x)
        return distances, *pullback(jnp.ones_like(distances))

    x = np.random.default_rng(0).normal(size=(row_count, 3))
    distances, gradient = compute_with_gradient(x)
    expected = np.linalg.norm(x, axis=1)
    np.testing.assert_allclose(distances, expected, rtol=1e-4)
    np.testing.assert_allclose(gradient, x / expected[:, None], atol=1e-4)


def test_matrix_products_use_highest_precision_on_tpu():
    fit = jax.jit(lambda x: (ops.gmm_fit(KEY, x, components=2), ops.sammon(x[:4])))
    program = fit.trace(simulate_clusters()).lower(lowering_platforms=("tpu",)).as_text()
    product_lines = [line for line in program.splitlines() if "dot_general" in line]
    assert product_lines
    assert all("HIGHEST" in line for line in product_lines)


def test_sammon_recovers_planar_points_with_duplicates():
    unique_points = np.random.default_rng(0).normal(size=(30, 2)) * [1, 4]
    points = np.concatenate([unique_points, unique_points[:10]])
    embedded = ops.sammon(cdist(points, points)).points
    np.testing.assert_allclose(cdist(embedded, embedded), cdist(points, points), atol=0.02)
    assert embedded[:, 0].var() > 4 * embedded[:, 1].var()


def test_sammon_maps_identical_samples_to_the_origin():
    assert not np.any(ops.sammon(np.zeros((40, 40))).points)


def test_sammon_lowers_the_stress_of_classical_scaling():
    x = simulate_clusters(row_count=40, feature_count=6)
    distances = cdist(x, x)
    assert ops.sammon(distances).stress < 0.7 * ops.sammon(distances, iterations=1).stress
