"""The texture assay's jitted functions: the statistics of one tile, and the Gaussian mixture classifier."""

import itertools
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cytojax import ops
from cytojax.assays.texture.settings import DecisionRule
from cytojax.ops.windows import jit_filter

GREY_LEVEL_COUNT = 256
COOCCURRENCE_LEVEL_COUNT = 8
LOCAL_STATISTICS = ("entropy", "range", "std")
LOCAL_MAP_BIN_COUNT = 4096
WAVELET_DIRECTIONS = {"x": (0, 0, 1), "y": (0, 1, 0), "xy": (0, 1, 1)}
WAVELET_SCALE_COUNT = 3
WAVELET_BAND_COUNT = len(WAVELET_DIRECTIONS) * WAVELET_SCALE_COUNT

_MAX_GREY_LEVEL = GREY_LEVEL_COUNT - 1
_MAX_LOCAL_STD = 181  # The sample standard deviation of the two values 0 and 255, rounded up.
_ENTROPY_LEVEL_COUNT = 32  # A window of 729 voxels is too small to fill a histogram of 256 levels.
_MIN_WHITENING_RIDGE = 0.02
_MAX_LOG_ODDS = 15


@jit_filter(static_argnames="statistic")
def compute_local_map_bins(grey: Array, mask: Array, core_bounds: Array, *, statistic: str) -> Array:
    """Compute a sliding-window statistic of one tile, as the index of each voxel's histogram bin.

    Args:
        grey: The tile's uint8 grey levels, `(y, x)` or `(z, y, x)`.
        mask: The ROI, as booleans of the same shape.
        core_bounds: `(2, ndim)` start and stop of the tile's core, which excludes the halo that it shares with others.
        statistic: One of `LOCAL_STATISTICS`. Its range is scaled to [0, 1].

    Returns:
        uint16 bin indices of the tile's shape. Voxels outside the ROI or the core have `LOCAL_MAP_BIN_COUNT`.
    """
    if statistic == "entropy":
        levels = grey // (GREY_LEVEL_COUNT // _ENTROPY_LEVEL_COUNT)
        values = ops.local_entropy(levels, mask, levels=_ENTROPY_LEVEL_COUNT) / np.log2(_ENTROPY_LEVEL_COUNT)
    elif statistic == "range":
        values = ops.local_range(grey, mask) / _MAX_GREY_LEVEL
    else:
        values = ops.local_std(grey, mask) / _MAX_LOCAL_STD
    bins = jnp.rint(values.clip(0, 1) * (LOCAL_MAP_BIN_COUNT - 1))
    return jnp.where(_crop_mask(mask, *core_bounds), bins, LOCAL_MAP_BIN_COUNT).astype(jnp.uint16)


@jit_filter(static_argnames="offset")
def count_cooccurrences(grey: Array, mask: Array, core_bounds: Array, *, offset: tuple[int, ...]) -> Array:
    """Return the `(8, 8)` co-occurrence counts of the voxel pairs at `offset` that start within `core_bounds`."""
    # With an `offset` along one axis, exactly those pairs fit in the core extended by `offset`.
    start, stop = core_bounds
    pair_mask = _crop_mask(mask, start, stop + jnp.array(offset))
    levels = grey // (GREY_LEVEL_COUNT // COOCCURRENCE_LEVEL_COUNT)
    return ops.cooccurrence(levels, pair_mask, offset=offset, levels=COOCCURRENCE_LEVEL_COUNT)


@jit_filter()
def sum_wavelet_details(grey: Array, mask: Array, core_bounds: Array) -> Array:
    """Return `(WAVELET_BAND_COUNT, 2)` sums of the absolute details and of their squares, within `core_bounds`."""
    plane_shape = grey.shape[-2:]
    return lax.platform_dependent(
        grey,
        mask,
        _crop_mask(mask, *core_bounds),
        cpu=partial(_sum_details_by_slab, (-1, 1, *plane_shape)),  # The arrays of one plane fit in a CPU's cache.
        default=partial(_sum_details_by_slab, (1, -1, *plane_shape)),
    )


def _sum_details_by_slab(shape: tuple[int, ...], grey: Array, mask: Array, core_mask: Array) -> Array:
    """Reshape the tile to `shape`, `(slabs, planes, y, x)`, and accumulate the sums of one slab at a time."""

    def add_slab(sums: list[tuple[Array, Array]], slab: list[Array]) -> tuple[list[tuple[Array, Array]], None]:
        slab_grey, slab_mask, slab_core_mask = slab
        details = itertools.chain.from_iterable(
            ops.directional_wavelet(slab_grey, slab_mask, direction=direction, scales=WAVELET_SCALE_COUNT)
            for direction in WAVELET_DIRECTIONS.values()
        )
        updated_sums = []
        for (total, square_total), detail in zip(sums, details, strict=True):
            magnitude = jnp.where(slab_core_mask, jnp.abs(detail), 0) * (1 / _MAX_GREY_LEVEL)
            updated_sums.append((total + magnitude, square_total + magnitude**2))
        return updated_sums, None

    slabs = [array.reshape(shape) for array in (grey, mask, core_mask)]
    zeros = jnp.zeros(slabs[0].shape[1:])
    sums, _ = lax.scan(add_slab, [(zeros, zeros)] * WAVELET_BAND_COUNT, slabs)
    return jnp.array([[total.sum(), square_total.sum()] for total, square_total in sums])


def _crop_mask(mask: Array, start: Array, stop: Array) -> Array:
    """Return `mask`, cleared outside the box from `start` to `stop`."""
    for axis, indices in enumerate(jnp.indices(mask.shape, sparse=True)):
        mask &= (indices >= start[axis]) & (indices < stop[axis])
    return mask


@jax.jit
def whiten_features(features: Array, class_weights: Array) -> tuple[Array, Array]:
    """Whiten features by the pooled within-class covariance.

    Shrinking a class's covariance towards its diagonal in the whitened space then shrinks it towards the pooled one.

    Args:
        features: `(rows, columns)` standardised features. Columns of zeros are padding.
        class_weights: `(2, rows)` weights of the rows in the control class and the tested class; 0 for padding.

    Returns:
        The `(rows, columns)` whitened points, and the `(columns, columns)` matrix that maps `features` to them.
    """
    with jax.default_matmul_precision("highest"):
        class_means = class_weights @ features / class_weights.sum(axis=1, keepdims=True)
        residuals = features - (class_weights > 0).T @ class_means
        pooled_covariance = residuals.T * class_weights.sum(axis=0)[None] @ residuals / class_weights.sum()
        ridge = _MIN_WHITENING_RIDGE + features.any(axis=0).sum() / (4 * class_weights.sum())
        identity = jnp.eye(len(pooled_covariance), dtype=features.dtype)
        cholesky_factor = jnp.linalg.cholesky(pooled_covariance + ridge * identity)
        whitening = jax.scipy.linalg.solve_triangular(cholesky_factor, identity, lower=True).T
        return features @ whitening, whitening


@jax.jit(static_argnames=("component_count", "restart_count"))
def fit_class_mixtures(
    key: Array, points: Array, class_weights: Array, *, component_count: int, restart_count: int
) -> ops.Mixture:
    """Fit a Gaussian mixture with shrunk covariances to each class.

    Args:
        key: Seeds the initial components.
        points: `(rows, columns)` from `whiten_features`.
        class_weights: `(2, rows)`, as for `whiten_features`.
        component_count: Components in each mixture.
        restart_count: Initialisations, of which the best is kept.

    Returns:
        Both mixtures, stacked along a leading class axis.
    """
    is_used = points.any(axis=0)

    def fit_mixture(weights: Array) -> ops.Mixture:
        return ops.gmm_fit(
            key,
            points,
            components=component_count,
            covariance="shrunk",
            weights=weights,
            restarts=restart_count,
            prior_samples=2 * is_used.sum() + 4,
        )

    mixtures = jax.vmap(fit_mixture)(class_weights)
    # A few subjects can agree by chance, so a variance floor keeps a class from being far narrower than the pooled one.
    class_floors = 2 / (2 + class_weights.sum(axis=1))
    floor = jnp.diag(is_used)[None, None] * class_floors[:, None, None, None]
    return mixtures._replace(covariances=mixtures.covariances + floor)


def select_class_mixture(mixtures: ops.Mixture, class_index: int) -> ops.Mixture:
    """Return the mixture at `class_index` of the stacked `mixtures` from `fit_class_mixtures`."""
    return ops.Mixture._make(field[class_index] for field in mixtures)


@jax.jit(static_argnames="rule")
def compute_decisions(points: Array, mixtures: Sequence[ops.Mixture], *, rule: DecisionRule) -> Array:
    """Compute a decision value for each point, which is positive for the tested class.

    Args:
        points: `(rows, columns)` whitened features.
        mixtures: The mixtures of the control class and the tested class.
        rule: `likelihood` compares log densities; `nearest` compares Mahalanobis distances to the nearest component.

    Returns:
        `(rows,)` values, clipped to ±15.
    """

    def score_class(mixture: ops.Mixture) -> Array:
        if rule == "likelihood":
            return ops.gmm_log_density(points, mixture)
        return -compute_component_distances(points, mixture.means, mixture.covariances).min(axis=0)

    control_mixture, tested_mixture = mixtures
    return jnp.clip(score_class(tested_mixture) - score_class(control_mixture), -_MAX_LOG_ODDS, _MAX_LOG_ODDS)


@jax.jit
def compute_component_distances(points: Array, means: Array, covariances: Array) -> Array:
    """Return the `(components, rows)` Mahalanobis distances of `points` from Gaussians of `means` and `covariances`."""
    return jax.vmap(ops.mahalanobis, in_axes=(None, 0, 0))(points, means, covariances)


@jax.jit(static_argnames="rule")
def cross_validate_candidates(
    selected: Array, candidates: Array, class_weights: Array, fold_masks: Array, *, rule: DecisionRule
) -> Array:
    """Cross-validate each candidate feature together with the selected ones, with one Gaussian for each class.

    Args:
        selected: `(rows, columns)` standardised features that are already selected, padded with columns of zeros.
        candidates: `(rows, candidates)` standardised features.
        class_weights: `(2, rows)`, as for `whiten_features`.
        fold_masks: `(folds, rows)`, 1 where a fold holds a row out and 0 elsewhere.
        rule: As for `compute_decisions`.

    Returns:
        `(candidates, rows)` held-out decision values; 0 for a row that no fold holds out.
    """

    def predict_fold(candidate: Array, fold_mask: Array) -> Array:
        train_weights = class_weights * (1 - fold_mask[None])
        points, _ = whiten_features(jnp.column_stack([selected, candidate]), train_weights)
        stacked = fit_class_mixtures(jax.random.key(0), points, train_weights, component_count=1, restart_count=1)
        mixtures = [select_class_mixture(stacked, class_index) for class_index in range(2)]
        return fold_mask * compute_decisions(points, mixtures, rule=rule)

    predict_folds = jax.vmap(predict_fold, in_axes=(None, 0))
    return jax.vmap(predict_folds, in_axes=(1, None))(candidates, fold_masks).sum(axis=1)
