"""The 65 texture features of a masked `(z, y, x)` volume, with SciPy and scikit-image or with CuPy."""

import numpy as np
from skimage.filters import rank

from peers import get_array_backend

_OFFSET_PX = 5
_ENTROPY_WINDOW_PX = 9
_ENTROPY_LEVEL_COUNT = 32
_COOCCURRENCE_LEVEL_COUNT = 8
_MAX_LOCAL_STD = 181
_PARTICLE_THRESHOLD = 51


def compute_features(volume, mask, *, gpu=False):
    """Return a function that computes the features of the uint8 `volume` within `mask`, with CuPy if `gpu`."""
    xp, ndimage, synchronise = get_array_backend(gpu)
    return lambda: synchronise(_compute_all_features(xp.asarray(volume), xp.asarray(mask), xp, ndimage))


def _compute_all_features(volume, mask, xp, ndimage):
    """Equalise `volume` within `mask`, and return its features in the order of `texture.FEATURES`."""
    voxel_count = mask.sum()
    values = volume[mask]
    histogram = xp.bincount(values)
    lookup_table = ((xp.cumsum(histogram) - histogram / 2) * 256 / voxel_count).clip(0, 255).astype("u1")
    grey = xp.zeros(volume.shape, "u1")
    grey[mask] = lookup_table[values]

    standard_scores = (xp.arange(len(histogram)) - values.mean()) / values.std()
    skewness = xp.sum(histogram * standard_scores**3) / voxel_count
    kurtosis = xp.sum(histogram * standard_scores**4) / voxel_count - 3
    return xp.stack(
        [
            *_iter_local_features(grey, mask, xp, ndimage),
            skewness,
            kurtosis,
            *_iter_haralick_features(grey, mask, xp),
            *_iter_particle_features(grey, mask, xp, ndimage),
            *_iter_wavelet_features(grey, mask, xp, ndimage),
        ]
    )


def _compute_local_entropy(grey, mask, xp, ndimage):
    """Return the entropy in bits of the window of `grey` around each voxel of `mask`."""
    levels = grey // (256 // _ENTROPY_LEVEL_COUNT)
    if xp is np:
        return rank.entropy(levels, np.ones((_ENTROPY_WINDOW_PX,) * 3, np.uint8), mask=mask)[mask]
    coverage = ndimage.uniform_filter(mask.astype("f4"), _ENTROPY_WINDOW_PX, mode="constant")
    entropy = 0
    for level in range(_ENTROPY_LEVEL_COUNT):
        indicator = (mask & (levels == level)).astype("f4")
        probability = ndimage.uniform_filter(indicator, _ENTROPY_WINDOW_PX, mode="constant") / coverage
        entropy = entropy - probability * xp.log2(xp.maximum(probability, 1e-9))
    return entropy[mask]


def _iter_local_features(grey, mask, xp, ndimage):
    """Yield the mean, median, entropy and standard deviation of each local map of `grey` within `mask`."""
    local_range = ndimage.maximum_filter(grey, 3).astype(int) - ndimage.minimum_filter(xp.where(mask, grey, 255), 3)
    count, total, square_total = (
        27 * ndimage.uniform_filter(mask * grey.astype(float) ** power, 3, mode="constant")[mask] for power in range(3)
    )
    local_std = xp.sqrt(xp.maximum(square_total - total**2 / count, 0) / xp.maximum(count - 1, 1))
    local_entropy = _compute_local_entropy(grey, mask, xp, ndimage) / np.log2(_ENTROPY_LEVEL_COUNT)
    for values in (local_entropy, local_range[mask] / 255, local_std / _MAX_LOCAL_STD):
        probabilities = xp.bincount(xp.rint(values.clip(0, 1) * 4095).astype(int) // 16) / len(values)
        entropy = -xp.sum(probabilities * xp.log2(xp.maximum(probabilities, 1e-12))) / 8
        yield from (values.mean(), xp.median(values), entropy, values.std())


def _iter_haralick_features(grey, mask, xp):
    """Yield the contrast, correlation, energy and homogeneity of `grey` within `mask`, along each axis."""
    level_count = _COOCCURRENCE_LEVEL_COUNT
    row, column = xp.indices((level_count, level_count))
    for axis in range(3):
        levels = xp.moveaxis(grey // (256 // level_count), axis, 0)
        roi = xp.moveaxis(mask, axis, 0)
        pair_codes = (level_count * levels[:-_OFFSET_PX] + levels[_OFFSET_PX:])[roi[:-_OFFSET_PX] & roi[_OFFSET_PX:]]
        counts = xp.bincount(pair_codes, minlength=level_count**2).reshape(level_count, level_count)
        probabilities = (counts + counts.T) / (2 * counts.sum())
        mean = xp.sum(probabilities * row)
        yield xp.sum(probabilities * (row - column) ** 2)
        yield xp.sum(probabilities * (row - mean) * (column - mean)) / xp.sum(probabilities * (row - mean) ** 2)
        yield xp.sum(probabilities**2)
        yield xp.sum(probabilities / (1 + abs(row - column)))


def _iter_particle_features(grey, mask, xp, ndimage):
    """Yield the dark particles of `grey` per 1,000 voxels of `mask`, in 12, 6 and 3 size classes."""
    labels, _ = ndimage.label(mask & (grey < _PARTICLE_THRESHOLD))
    sizes = xp.bincount(labels.ravel())[1:]
    counts, _ = xp.histogram(sizes, xp.array([*2 ** np.arange(12), 2**40]))
    densities = counts * 1000 / mask.sum()
    for class_count in (12, 6, 3):
        yield from densities.reshape(class_count, -1).sum(axis=1)


def _iter_wavelet_features(grey, mask, xp, ndimage):
    """Yield the mean and standard deviation of each absolute wavelet detail of `grey` within `mask`."""
    values = grey.astype("f4")
    weights = mask.astype("f4")
    for y_step, x_step in ((0, 1), (1, 0), (1, 1)):
        smoothed = values
        for dilation in (1, 2, 4):
            taps = xp.zeros((1, 2 * dilation * y_step + 1, 2 * dilation * x_step + 1))
            taps[0, 0, 0] = 0.25
            taps[0, -1, -1] = 0.25
            neighbour_weights = ndimage.correlate(weights, taps, mode="constant")
            neighbour_sums = ndimage.correlate(smoothed, taps, mode="constant")
            detail = weights * (neighbour_weights * smoothed - neighbour_sums)
            smoothed = smoothed - detail
            magnitudes = xp.abs(detail[mask]) / 255
            yield from (magnitudes.mean(), magnitudes.std())
