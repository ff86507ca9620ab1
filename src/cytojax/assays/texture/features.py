"""Compute the 65 texture features of one ROI, tile by tile."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage, stats

from cytojax import ops
from cytojax.assays.texture import kernels
from cytojax.assays.texture.kernels import GREY_LEVEL_COUNT, LOCAL_MAP_BIN_COUNT
from cytojax.errors import InputError

_SIZE_CLASS_COUNT = 12
_PARTICLE_BIN_COUNTS = (_SIZE_CLASS_COUNT, 6, 3)

FEATURES = [
    *(
        f"local_{statistic}_{summary}"
        for statistic in kernels.LOCAL_STATISTICS
        for summary in ("mean", "median", "entropy", "std")
    ),
    "skewness",
    "kurtosis",
    *(f"{name}_{axis}" for axis in "zyx" for name in ops.Haralick._fields),
    *(f"particles_{number}_of_{count}" for count in _PARTICLE_BIN_COUNTS for number in range(1, count + 1)),
    *(
        f"wavelet_{direction}_{scale}_{summary}"
        for direction in kernels.WAVELET_DIRECTIONS
        for scale in range(1, kernels.WAVELET_SCALE_COUNT + 1)
        for summary in ("mean", "std")
    ),
]
"""The names of the 65 features, in the order in which `extract_features` returns them."""

_MIN_VOXEL_COUNT = 64
_PARTICLE_THRESHOLD = 51  # Equalised grey levels below this are the darkest fifth of the ROI.
_MAX_QUANTISED_LEVEL = 2**16 - 1
_CHUNK_VOXEL_COUNT = 2**22
_MAX_CORE_SHAPE_BY_NDIM = {2: (640, 640), 3: (60, 160, 160)}
_TILE_SIZE_MULTIPLE = 16
_MIN_HALO_PX = 7  # The radius of the widest filter, which is the wavelet's third scale.


class _Tile(NamedTuple):
    """The arguments of the tile kernels; see `kernels.compute_local_map_bins`."""

    grey: np.ndarray
    mask: np.ndarray
    core_bounds: np.ndarray


class _RoiTotals(NamedTuple):
    """Sums over all tiles of an ROI."""

    histograms: np.ndarray
    """`(local statistics, LOCAL_MAP_BIN_COUNT)` voxel counts."""
    cooccurrences: np.ndarray
    """`(3, 8, 8)` pair counts along z, y and x."""
    wavelet_sums: np.ndarray
    """`(bands, 2)` sums of the absolute details and of their squares."""


def extract_features(image: ArrayLike, mask: ArrayLike | None = None, *, offset_px: int = 5) -> pd.Series:
    """Compute the texture features of one ROI. Voxels that are outside `mask` or not finite have no effect.

    Args:
        image: A `(z, y, x)` volume with depth first, or a `(y, x)` image, of any real dtype. In an image, the `z`
            co-occurrence features use the diagonal.
        mask: True inside the ROI, with the shape of `image`. By default, the ROI is the entire image.
        offset_px: The distance between the two voxels of a co-occurrence pair.

    Returns:
        65 values, indexed by `FEATURES`. A co-occurrence feature is NaN if no pair fits in the ROI.

    Raises:
        InputError: The shapes are invalid, or the ROI has fewer than 64 voxels or a single grey level.

    >>> extract_features(np.arange(400).reshape(20, 20) % 7).shape
    (65,)
    """
    image = np.asarray(image)
    mask = _build_roi_mask(image, mask)
    voxel_count = np.count_nonzero(mask)
    if voxel_count == 0:
        raise InputError("the ROI is empty: its mask covers no finite voxel")
    if voxel_count < _MIN_VOXEL_COUNT:
        raise InputError(f"the ROI is too small: it has {voxel_count} voxels, and the minimum is {_MIN_VOXEL_COUNT}")
    box = find_bounding_box(mask)
    roi = mask[box]
    grey, moments = _equalise_histogram(image[box], roi)
    del image
    with ThreadPoolExecutor(1) as pool:  # The host labels the particles while the device filters the tiles.
        particle_future = pool.submit(lambda: granulometry(roi & (grey < _PARTICLE_THRESHOLD)))
        totals = _accumulate_tiles(grey, roi, offset_px)
    particles_per_1000_voxels = particle_future.result() * 1000 / voxel_count
    detail_mean, detail_mean_square = totals.wavelet_sums.T / voxel_count
    detail_std = np.sqrt(np.maximum(detail_mean_square - detail_mean**2, 0))
    groups = [
        *map(_summarise_histogram, totals.histograms),
        [moments.skewness, moments.kurtosis],
        *(ops.haralick((matrix + matrix.T).astype(np.float32)) for matrix in totals.cooccurrences),
        *(particles_per_1000_voxels.reshape(count, -1).sum(axis=1) for count in _PARTICLE_BIN_COUNTS),
        np.column_stack([detail_mean, detail_std]).ravel(),
    ]
    return pd.Series(np.concatenate([np.asarray(group, float) for group in groups]), FEATURES)


def granulometry(binary: np.ndarray) -> np.ndarray:
    """Count the face-connected particles of a binary image by size.

    Args:
        binary: Booleans, in any number of dimensions.

    Returns:
        `(12,)` counts of the particles of 1, 2–3, 4–7, … and 2048 or more voxels.

    >>> granulometry(np.array([1, 0, 1, 1, 1, 0, 1], bool))[:3].tolist()
    [2, 1, 0]
    """
    labels, particle_count = ndimage.label(binary)
    sizes = np.zeros(particle_count + 1, int)
    for chunk in _split_chunks(labels):
        chunk_labels = labels[chunk][binary[chunk]]
        if chunk_labels.size:
            first_label = chunk_labels.min()
            sizes[first_label : chunk_labels.max() + 1] += np.bincount(chunk_labels - first_label)
    _, exponents = np.frexp(sizes[1:])
    return np.bincount(np.minimum(exponents, _SIZE_CLASS_COUNT) - 1, minlength=_SIZE_CLASS_COUNT)


def find_bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Return the slices that enclose the true voxels of `mask`, which must have at least one."""
    box = []
    for axis in range(mask.ndim):
        indices = np.flatnonzero(mask.any(axis=tuple(set(range(mask.ndim)) - {axis})))
        box.append(slice(indices[0], indices[-1] + 1))
    return tuple(box)


def _build_roi_mask(image: np.ndarray, mask: ArrayLike | None) -> np.ndarray:
    """Validate the shapes, and return `mask` as booleans without the voxels at which `image` is not finite."""
    roi = np.ones(image.shape, bool) if mask is None else np.asarray(mask, bool)
    if image.ndim not in _MAX_CORE_SHAPE_BY_NDIM or roi.shape != image.shape:
        raise InputError(f"expected a 2-D or 3-D image and a mask of its shape, not {image.shape} and {roi.shape}")
    return roi & np.isfinite(image) if image.dtype.kind == "f" else roi


def _split_chunks(array: np.ndarray) -> list[slice]:
    """Return slices of the first axis of `array` that bound the size of temporary arrays."""
    step = max(1, _CHUNK_VOXEL_COUNT * len(array) // array.size)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def _equalise_histogram(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, ops.Moments]:
    """Return each voxel's rank within `mask` as uint8, and the moments of `image`, which equalisation erases."""
    chunks = _split_chunks(image)
    low = np.inf
    high = -np.inf
    for chunk in chunks:
        values = image[chunk][mask[chunk]]
        if values.size:
            low = min(low, float(values.min()))
            high = max(high, float(values.max()))
    if low == high:
        raise InputError(f"the ROI has a single grey level ({low:g}), so it has no texture")

    def quantise_values(values: np.ndarray) -> np.ndarray:
        if image.dtype.kind == "u" and image.itemsize <= 2:
            return values
        scaled = (values.clip(low, high) - low) * (_MAX_QUANTISED_LEVEL / (high - low))
        return np.nan_to_num(scaled + 0.5).astype(np.uint16)

    level_count = GREY_LEVEL_COUNT if image.dtype == np.uint8 else _MAX_QUANTISED_LEVEL + 1
    histogram = np.zeros(level_count, int)
    for chunk in chunks:
        histogram += np.bincount(quantise_values(image[chunk][mask[chunk]]), minlength=level_count)
    midranks = np.cumsum(histogram) - histogram / 2
    lookup_table = (midranks * GREY_LEVEL_COUNT / histogram.sum()).clip(0, GREY_LEVEL_COUNT - 1).astype(np.uint8)
    grey = np.empty(image.shape, np.uint8)
    for chunk in chunks:
        grey[chunk] = lookup_table.take(quantise_values(image[chunk]))
    return grey, ops.moments(np.arange(level_count, dtype=np.float32), histogram.astype(np.float32))


def _accumulate_tiles(grey: np.ndarray, mask: np.ndarray, offset_px: int) -> _RoiTotals:
    """Sum the statistics of all tiles of `grey` within `mask`."""
    histograms = np.zeros((len(kernels.LOCAL_STATISTICS), LOCAL_MAP_BIN_COUNT), int)
    cooccurrences = np.zeros((3, kernels.COOCCURRENCE_LEVEL_COUNT, kernels.COOCCURRENCE_LEVEL_COUNT), int)
    wavelet_sums = np.zeros((kernels.WAVELET_BAND_COUNT, 2))
    for local_maps, tile_cooccurrences, tile_wavelet_sums in _iter_tile_statistics(grey, mask, offset_px):
        for histogram, bins in zip(histograms, local_maps, strict=True):
            histogram += np.bincount(bins.ravel(), minlength=LOCAL_MAP_BIN_COUNT + 1)[:LOCAL_MAP_BIN_COUNT]
        cooccurrences += tile_cooccurrences
        wavelet_sums += tile_wavelet_sums
    return _RoiTotals(histograms, cooccurrences, wavelet_sums)


def _iter_tile_statistics(grey: np.ndarray, mask: np.ndarray, offset_px: int) -> Iterator[Any]:
    """Yield the kernels' outputs for each tile of `grey` as NumPy arrays, while the device computes the next tile."""
    offsets: list[tuple[int, ...]]
    if grey.ndim == 2:
        offsets = [(offset_px, offset_px), (offset_px, 0), (0, offset_px)]
    else:
        offsets = [(offset_px, 0, 0), (0, offset_px, 0), (0, 0, offset_px)]
    pending = None
    for host_tile in _iter_tiles(grey, mask, halo_px=max(offset_px, _MIN_HALO_PX)):
        tile = jax.device_put(host_tile)
        # A single program would need over 32 MB of scratch memory, which Linux would map again for each call.
        outputs = (
            [kernels.compute_local_map_bins(*tile, statistic=statistic) for statistic in kernels.LOCAL_STATISTICS],
            [kernels.count_cooccurrences(*tile, offset=offset) for offset in offsets],
            kernels.sum_wavelet_details(*tile),
        )
        if pending is not None:
            yield jax.device_get(pending)
        pending = outputs
    yield jax.device_get(pending)


def _iter_tiles(grey: np.ndarray, mask: np.ndarray, halo_px: int) -> Iterator[_Tile]:
    """Yield the tiles whose cores intersect `mask`. Their shape is rounded up, so that ROIs share compiled programs."""
    shape = np.array(grey.shape)
    tile_counts = np.ceil(shape / _MAX_CORE_SHAPE_BY_NDIM[grey.ndim]).astype(int)
    core_shape = np.ceil(shape / tile_counts).astype(int)
    neighbour_counts = np.minimum(tile_counts - 1, 2)
    tile_shape = np.ceil((core_shape + neighbour_counts * halo_px) / _TILE_SIZE_MULTIPLE).astype(int)
    tile_shape *= _TILE_SIZE_MULTIPLE
    for tile_index in np.ndindex(*tile_counts):
        core_start = core_shape * tile_index
        core_stop = core_start + core_shape
        if not mask[tuple(map(slice, core_start, core_stop))].any():
            continue
        tile_start = np.maximum(core_start - halo_px, 0)
        window = tuple(map(slice, tile_start, tile_start + tile_shape))
        padding = [(0, size) for size in tile_shape - grey[window].shape]
        core_bounds = np.array([core_start - tile_start, core_stop - tile_start], np.int32)
        yield _Tile(np.pad(grey[window], padding), np.pad(mask[window], padding), core_bounds)


def _summarise_histogram(histogram: np.ndarray) -> list[float]:
    """Return the mean, median, 256-bin entropy and standard deviation of a local map's `histogram`, each in [0, 1]."""
    values = np.arange(LOCAL_MAP_BIN_COUNT) / (LOCAL_MAP_BIN_COUNT - 1)
    probabilities = histogram / histogram.sum()
    mean = probabilities @ values
    median = values[np.searchsorted(np.cumsum(probabilities), 0.5)]
    entropy = stats.entropy(probabilities.reshape(GREY_LEVEL_COUNT, -1).sum(axis=1), base=GREY_LEVEL_COUNT)
    return [mean, median, entropy, np.sqrt(probabilities @ (values - mean) ** 2)]
