"""Gaussian mixture models fitted by expectation–maximisation (EM), and Mahalanobis distances."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real, Shaped

from cytojax.ops.windows import to_float

CovarianceType = Literal["full", "diagonal", "shrunk"]

# Variances are in standardised units, in which each feature has variance 1.
_VARIANCE_FLOOR = 1e-6
_SEED_VARIANCE = 1e-3
_SEED_CANDIDATE_COUNT = 3
_SEED_SUBSAMPLE_ROWS = 20_000
_MIN_LOG_DENSITY_RATIO = -50  # Smaller ratios lead to subnormal numbers, whose arithmetic is slow.
_CPU_CHUNK_ROWS = 4096  # The intermediate values of a chunk fit into the CPU's cache.
_ACCELERATOR_CHUNK_ROWS = 2**20

_einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)


class Mixture(NamedTuple):
    """A Gaussian mixture model, as `gmm_fit` returns it."""

    weights: Array
    """The mixing proportions, of shape `(components,)`. They sum to 1."""
    means: Array
    """The component means, of shape `(components, features)`."""
    covariances: Array
    """The covariance matrices, of shape `(components, features, features)` for every covariance type."""
    log_likelihood: Array
    """The weighted mean of the natural log density over the fitted rows, a scalar."""
    converged: Array
    """Whether EM reached `tolerance`, a boolean scalar. If it is false, raise `iterations` or fit fewer components."""


class _Parameters(NamedTuple):
    """The first three fields of a `Mixture`, in standardised units."""

    weights: Array
    means: Array
    covariances: Array


class _SufficientStatistics(NamedTuple):
    """The E step's sums over rows, weighted by responsibility and taken about the current component means."""

    counts: Array
    """The effective number of rows of each component, of shape `(components,)`."""
    first_moments: Array
    """The sum of the deviations from each mean, of shape `(components, features)`."""
    second_moments: Array
    """The sum of the deviations' outer products, of shape `(components, features, features)`."""
    log_likelihood: Array
    """The weighted sum of the log densities."""


class _EMState(NamedTuple):
    """The loop state of EM, in which `log_likelihood` belongs to `parameters`."""

    parameters: _Parameters
    next_parameters: _Parameters
    log_likelihood: Array
    converged: Array
    iteration: int | Array


@jax.jit
def mahalanobis(
    x: Real[ArrayLike, "n d"], mean: Real[ArrayLike, " d"], cov: Real[ArrayLike, "d d"]
) -> Float[Array, " n"]:
    """Compute the Mahalanobis distance of each row from a mean.

    The gradient is finite at the mean. Matrix products use full precision on accelerators.

    Args:
        x: A table of shape `(n, features)`. A single point must also be 2-D.
        mean: A vector of shape `(features,)`.
        cov: The covariance matrix (not its inverse), of shape `(features, features)`.

    Returns:
        Float distances of shape `(n,)`, in standard deviations. They are NaN unless `cov` is positive definite.

    Examples:
        >>> mahalanobis(jnp.array([[6, 4]]), jnp.zeros(2), jnp.diag(jnp.array([4, 1]))).tolist()
        [5.0]
    """
    x = to_float(x)
    means = to_float(mean)[None]
    whitening, _ = _compute_whitening(to_float(cov)[None])
    squared = _compute_squared_distances(x, means, whitening)[0]
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


@jax.jit
def gmm_log_density(x: Real[ArrayLike, "n d"], mixture: Mixture) -> Float[Array, " n"]:
    """Evaluate the natural logarithm of a Gaussian mixture's density at each row.

    Args:
        x: A table of shape `(n, features)`.
        mixture: A mixture over the same features, such as the result of `gmm_fit`.

    Returns:
        Float log densities of shape `(n,)`, as from scikit-learn's `GaussianMixture.score_samples`.

    Examples:
        >>> standard_normal = Mixture(jnp.ones(1), jnp.zeros((1, 1)), jnp.ones((1, 1, 1)), 0.0, True)
        >>> round(gmm_log_density(jnp.zeros((1, 1)), standard_normal).item(), 3)
        -0.919
    """
    whitening, log_normalisers = _compute_whitening(mixture.covariances)
    squared = _compute_squared_distances(to_float(x), mixture.means, whitening)
    return jax.nn.logsumexp((jnp.log(mixture.weights) + log_normalisers)[:, None] - squared / 2, axis=0)


def gmm_aic(mixture: Mixture, samples: Real[ArrayLike, "..."], *, covariance: CovarianceType = "full") -> Array:
    """Compute Akaike's information criterion (AIC) of a fitted mixture: `2k − 2 ln L`, for `k` free parameters.

    Args:
        mixture: The result of `gmm_fit`. Its fields may have leading batch axes.
        samples: The number of fitted rows, or the sum of their weights. It is a scalar or has the batch shape.
        covariance: The covariance type that was passed to `gmm_fit`, which the mixture does not record. `"shrunk"` has
            as many parameters as `"full"`.

    Returns:
        The criterion, as a float scalar or with the batch shape. Among fits to the same data, the lowest is best.

    Examples:
        >>> mixture = Mixture(jnp.ones(1), jnp.zeros((1, 1)), jnp.ones((1, 1, 1)), jnp.array(-1.5), True)
        >>> gmm_aic(mixture, 100).item()
        304.0
    """
    component_count, feature_count = mixture.means.shape[-2:]
    covariance_entry_count = feature_count if covariance == "diagonal" else feature_count * (feature_count + 1) // 2
    # Each component has a weight, a mean and a covariance, and the weights are constrained to sum to 1.
    parameter_count = component_count * (1 + feature_count + covariance_entry_count) - 1
    return 2 * parameter_count - 2 * jnp.multiply(samples, mixture.log_likelihood)


@jax.jit(static_argnames=("components", "covariance", "restarts"))
def gmm_fit(
    key: PRNGKeyArray,
    x: Real[ArrayLike, "n d"],
    *,
    components: int,
    covariance: CovarianceType = "full",
    weights: Shaped[ArrayLike, " n"] | None = None,
    restarts: int = 1,
    start: Mixture | tuple[ArrayLike, ...] | None = None,
    iterations: Real[ArrayLike, ""] = 200,
    tolerance: Real[ArrayLike, ""] = 1e-4,
    prior_samples: Real[ArrayLike, ""] | None = None,
) -> Mixture:
    """Fit a Gaussian mixture model by expectation–maximisation (EM).

    The features are standardised internally, so their offsets and scales cost no precision. To keep each covariance
    matrix invertible, 1e-6 times the data's variances is added to its diagonal. Matrix products use full precision on
    accelerators.

    Args:
        key: A JAX random key for the k-means++ initialisation.
        x: A table of shape `(n, features)`. A single feature must also be 2-D.
        components: The number of Gaussian components. Static.
        covariance: `"full"`, `"diagonal"` or `"shrunk"`. The last shrinks each full matrix towards the diagonal matrix
            of the data's variances. Static.
        weights: Non-negative frequency weights or a boolean mask, of shape `(n,)`. With weights, the cross-validation
            folds of one table can be batched under `vmap`. None gives each row a weight of 1.
        restarts: The number of initialisations. The fit with the highest likelihood is returned. Static.
        start: Initial `(weights, means, covariances)` with the shapes of those fields of `Mixture`, or a `Mixture`. If
            it is given, `key` and `restarts` are not used.
        iterations: The maximum number of EM iterations.
        tolerance: EM stops when the mean log-likelihood changes by less than this.
        prior_samples: The weight of the shrinkage target for `"shrunk"`, as a number of additional rows. The default is
            `features + 2`.

    Returns:
        The fitted mixture in the units of `x`. Check its `converged` field.

    Raises:
        ValueError: If `x` is empty, `components` or `restarts` is less than 1, or `covariance` is unknown.

    Examples:
        >>> mixture = gmm_fit(jax.random.key(0), jnp.array([[0.0], [2], [50], [52]]), components=2)
        >>> mixture.means[:, 0].sort().round().tolist(), mixture.converged.item()
        ([1.0, 51.0], True)
    """
    x = to_float(x)
    if covariance not in get_args(CovarianceType):
        raise ValueError(f"covariance={covariance!r} is unknown; expected one of {get_args(CovarianceType)}.")
    if components < 1 or restarts < 1:
        raise ValueError(f"components={components} and restarts={restarts} must both be at least 1.")
    if x.size == 0:
        raise ValueError(f"x has shape {x.shape}; expected at least one row and one feature.")

    row_weights = jnp.ones(len(x), x.dtype) if weights is None else jnp.asarray(weights).astype(x.dtype)
    # Without the barrier, XLA spends seconds of compilation on constant-folding sums of a million ones.
    row_weights = lax.optimization_barrier(row_weights)
    x, data_mean, data_std, data_variance = _standardise_features(x, row_weights)
    covariance_scale = (data_std.T * data_std)[None]
    feature_count = x.shape[1]

    if covariance != "shrunk":
        prior_samples = 0
    elif prior_samples is None:
        prior_samples = feature_count + 2
    run_step = partial(
        _run_em_step,
        prior_samples=prior_samples,
        prior_covariance=jnp.diag(data_variance[0] > 0).astype(x.dtype)[None],
        row_chunks=_split_into_chunks(x),
        weight_chunks=_split_into_chunks(row_weights[:, None]),
        diagonal=covariance == "diagonal",
    )

    def fit_from_seeds(seed_key: Array) -> Mixture:
        # With narrow components, the first step assigns each row to its nearest seed.
        covariances = jnp.broadcast_to(
            _SEED_VARIANCE * jnp.eye(feature_count, dtype=x.dtype), (components, feature_count, feature_count)
        )
        seeds = _Parameters(
            jnp.ones(components, x.dtype), _draw_seeds(seed_key, x, row_weights, components), covariances
        )
        initial, _ = run_step(seeds)
        # That step already gives the exact solution for a single component.
        return _run_em(run_step, initial, iterations if components > 1 else 0, tolerance, x)

    if start is not None:
        start_weights, start_means, start_covariances = map(to_float, start[: len(_Parameters._fields)])
        initial = _Parameters(start_weights, (start_means - data_mean) / data_std, start_covariances / covariance_scale)
        fit = _run_em(run_step, initial, iterations, tolerance, x)
    elif restarts == 1:
        fit = fit_from_seeds(key)
    else:
        fits = jax.vmap(fit_from_seeds)(jax.random.split(key, restarts))
        fit = jax.tree.map(lambda field: field[jnp.nanargmax(fits.log_likelihood)], fits)

    converged = (fit.converged | (components == 1)) & jnp.isfinite(fit.log_likelihood)
    return Mixture(
        weights=fit.weights,
        means=data_mean + fit.means * data_std,
        covariances=fit.covariances * covariance_scale,
        log_likelihood=fit.log_likelihood - jnp.log(data_std).sum(),
        converged=converged,
    )


def _standardise_features(x: Array, row_weights: Array) -> tuple[Array, Array, Array, Array]:
    """Return `x` standardised under `row_weights`, and its `(1, features)` mean, standard deviation and variance.

    The standard deviation of a constant feature is replaced by 1.
    """
    # Subtracting one of the rows first keeps the sums precise on a large offset.
    reference_row = x[row_weights.argmax()]
    fractions = (row_weights / row_weights.sum())[:, None]
    x = jnp.where(fractions > 0, x - reference_row[None], 0)
    mean_offset = jnp.sum(fractions * x, axis=0, keepdims=True)
    variance = jnp.sum(fractions * (x - mean_offset) ** 2, axis=0, keepdims=True)
    std = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    return (x - mean_offset) / std, reference_row[None] + mean_offset, std, variance


def _get_max_chunk_rows() -> int:
    """Return the number of rows to process at a time on the default backend."""
    return _CPU_CHUNK_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_ROWS


def _split_into_chunks(table: Array) -> Array:
    """Reshape an `(n, columns)` `table` to equal chunks of shape `(chunks, columns, rows)`, padded with zeros."""
    row_count, column_count = table.shape
    chunk_count = math.ceil(row_count / _get_max_chunk_rows())
    chunk_rows = math.ceil(row_count / chunk_count)
    padded = jnp.pad(table, [(0, -row_count % chunk_rows), (0, 0)])
    return padded.reshape(-1, chunk_rows, column_count).swapaxes(1, 2)


def _compute_whitening(covariances: Array) -> tuple[Array, Array]:
    """Return the inverse Cholesky factor of each of `covariances`, and the log of each Gaussian's peak density."""
    lower = lax.linalg.cholesky(covariances, symmetrize_input=False)
    feature_count = lower.shape[-1]
    identity = jnp.broadcast_to(jnp.eye(feature_count, dtype=lower.dtype), lower.shape)
    half_log_determinants = jnp.log(jnp.diagonal(lower, axis1=1, axis2=2)).sum(axis=1)
    log_normalisers = -half_log_determinants - feature_count / 2 * math.log(2 * math.pi)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True), log_normalisers


def _sum_whitened_squares(deviations: Array, whitening: Array) -> Array:
    """Convert `(components, features, n)` `deviations` from the means to `(components, n)` squared distances."""
    return jnp.sum(_einsum("kij,kjn->kin", whitening, deviations) ** 2, axis=1)


def _compute_squared_distances(x: Array, means: Array, whitening: Array) -> Array:
    """Compute the `(components, n)` squared Mahalanobis distances of the rows of `x` from `means`, chunk by chunk."""
    chunk_rows = _get_max_chunk_rows()

    def measure_rows(rows: Array) -> Array:
        return _sum_whitened_squares(rows.T[None] - means[..., None], whitening)

    def fill_chunk(chunk_index: Array, squared: Array) -> Array:
        # Dynamic slices are clamped, so the last chunk overlaps the previous one and `x` needs no padded copy.
        rows = lax.dynamic_slice_in_dim(x, chunk_index * chunk_rows, chunk_rows)
        return lax.dynamic_update_slice_in_dim(squared, measure_rows(rows), chunk_index * chunk_rows, axis=1)

    if len(x) <= chunk_rows:
        return measure_rows(x)
    zeros = jnp.zeros_like(measure_rows(x[:1]), shape=(len(means), len(x)))
    return lax.fori_loop(0, math.ceil(len(x) / chunk_rows), fill_chunk, zeros)


def _draw_seeds(key: Array, x: Array, row_weights: Array, component_count: int) -> Array:
    """Draw `component_count` rows of `x` by greedy k-means++, which keeps the best of several candidates for each."""
    if len(x) >= 2 * _SEED_SUBSAMPLE_ROWS:
        x = x[jax.random.choice(key, len(x), (_SEED_SUBSAMPLE_ROWS,), p=row_weights / row_weights.sum())]
        row_weights = jnp.ones(_SEED_SUBSAMPLE_ROWS, x.dtype)

    squared_to_nearest = jnp.ones(len(x), x.dtype)
    seeds: list[Array] = []
    for draws in jax.random.uniform(key, (component_count, _SEED_CANDIDATE_COUNT), x.dtype):
        cumulative = jnp.cumsum(row_weights * (squared_to_nearest + 1e-9))
        candidates = x[jnp.sum(cumulative[None] < (1 - draws[:, None]) * cumulative[-1], axis=1)]
        squared = jnp.sum((x[None] - candidates[:, None]) ** 2, axis=2)
        best_index: int | Array = 0
        if seeds:
            squared = jnp.minimum(squared, squared_to_nearest[None])
            best_index = jnp.argmin(jnp.sum(squared * row_weights[None], axis=1))
        squared_to_nearest = squared[best_index]
        seeds.append(candidates[best_index])
    return jnp.stack(seeds)


def _run_em_step(
    parameters: _Parameters,
    *,
    row_chunks: Array,
    weight_chunks: Array,
    prior_samples: ArrayLike,
    prior_covariance: Array,
    diagonal: bool,
) -> tuple[_Parameters, Array]:
    """Return the updated parameters and the mean log-likelihood of `parameters`, from one pass over `row_chunks`."""
    statistics = _compute_sufficient_statistics(parameters, row_chunks, weight_chunks)
    means = parameters.means
    feature_count = means.shape[1]
    total_count = statistics.counts.sum()
    identity = jnp.eye(feature_count, dtype=means.dtype)[None]
    counts = (statistics.counts + 1e-12 * total_count)[:, None, None]

    mean_shifts = statistics.first_moments[..., None] / counts
    second_moments = statistics.second_moments / counts
    covariances = second_moments - mean_shifts * mean_shifts.swapaxes(1, 2)
    # This term covers rounding error, which could otherwise give a singular covariance a negative eigenvalue.
    covariances += 2 * feature_count * jnp.finfo(means.dtype).eps * second_moments * identity
    entry_mask = identity if diagonal else 1
    covariances = (counts * covariances * entry_mask + prior_samples * prior_covariance) / (counts + prior_samples)
    covariances += _VARIANCE_FLOOR * identity

    updated = _Parameters(counts[:, 0, 0] / counts.sum(), means + mean_shifts[..., 0], covariances)
    return updated, statistics.log_likelihood / total_count


def _compute_sufficient_statistics(
    parameters: _Parameters, row_chunks: Array, weight_chunks: Array
) -> _SufficientStatistics:
    """Run the E step for `parameters` on the outputs of `_split_into_chunks`, and sum over the chunks."""
    whitening, log_normalisers = _compute_whitening(parameters.covariances)

    def sum_chunk(rows: Array, row_weights: Array) -> _SufficientStatistics:
        deviations = rows[None] - parameters.means[..., None]
        log_peaks = (jnp.log(parameters.weights) + log_normalisers)[:, None]
        log_densities = log_peaks - _sum_whitened_squares(deviations, whitening) / 2
        max_log_density = log_densities.max(axis=0, keepdims=True)
        ratios = jnp.exp(jnp.maximum(log_densities - max_log_density, _MIN_LOG_DENSITY_RATIO))
        ratio_sum = ratios.sum(axis=0, keepdims=True)
        responsibilities = ratios * (row_weights / ratio_sum)
        weighted_deviations = responsibilities[:, None] * deviations
        log_likelihood = jnp.sum(row_weights * (max_log_density + jnp.log(ratio_sum)))
        return _SufficientStatistics(
            counts=responsibilities.sum(axis=1),
            first_moments=weighted_deviations.sum(axis=2),
            second_moments=_einsum("kin,kjn->kij", weighted_deviations, deviations),
            log_likelihood=log_likelihood,
        )

    if len(row_chunks) == 1:
        return sum_chunk(row_chunks[0], weight_chunks[0])
    per_chunk = lax.map(lambda chunk: sum_chunk(*chunk), (row_chunks, weight_chunks))
    return jax.tree.map(lambda field: field.sum(axis=0), per_chunk)


def _run_em(
    run_step: Callable[[_Parameters], tuple[_Parameters, Array]],
    initial: _Parameters,
    max_iterations: ArrayLike,
    tolerance: ArrayLike,
    x: Array,
) -> Mixture:
    """Repeat `run_step` from `initial` until the log-likelihood changes by less than `tolerance`."""

    def should_continue(state: _EMState) -> Array:
        return jnp.less_equal(state.iteration, max_iterations) & ~state.converged

    def update_state(state: _EMState) -> _EMState:
        next_parameters, log_likelihood = run_step(state.next_parameters)
        return _EMState(
            parameters=state.next_parameters,
            next_parameters=next_parameters,
            log_likelihood=log_likelihood,
            converged=jnp.abs(log_likelihood - state.log_likelihood) < tolerance,
            iteration=state.iteration + 1,
        )

    # Under `shard_map`, the initial loop state must vary with the data, so it derives from `x`.
    negative_infinity = jnp.full_like(x, -jnp.inf, shape=())
    initial = jax.tree.map(lambda field: field + jnp.zeros_like(x, shape=field.shape), initial)
    state = _EMState(initial, initial, log_likelihood=negative_infinity, converged=negative_infinity > 0, iteration=0)
    state = lax.while_loop(should_continue, update_state, state)
    return Mixture(*state.parameters, state.log_likelihood, state.converged)
