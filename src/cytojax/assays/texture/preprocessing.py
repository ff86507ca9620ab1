"""Detect a volume's depth axis, coverslip and artefacts, and segment the tissue that remains."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from cytojax.assays.texture.features import find_bounding_box
from cytojax.errors import InputError

_MAX_COARSE_SIZE_PX = 128
_MIN_REFLECTION_DEPTH_PX = 32  # In a shallower volume, an entire retina is as thin as a coverslip.
_MAX_STREAK_PLANE_COUNT = 64
_MAX_LINE_ASCAN_COUNT = 1000
_MAX_COVERSLIP_GRID_SIZE = 32
_RANSAC_TRIAL_COUNT = 200
_RANSAC_TOLERANCE_PX = 1
_REFIT_COUNT = 3
_REFIT_TOLERANCE_PX = 1.2
_MIN_COVERSLIP_INLIER_FRACTION = 0.7
_THRESHOLD_SAMPLE_COUNT = 2**20
_MIN_TISSUE_CONTRAST = 3.2  # In background standard deviations. Thresholding pure noise gives a contrast of 2.7.


class Prepared(NamedTuple):
    """The tissue and the coverslip of a `(depth, y, x)` volume."""

    roi: np.ndarray
    """`(depth, y, x)` booleans, true inside the tissue."""
    coverslip: np.ndarray | None
    """`(y, x)` depth of the coverslip in voxels, or `None` if there is none."""

    def levelled(self, volume: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shift each A-scan so that the coverslip is flat. The shifts are integers, so the speckle is not blurred.

        Args:
            volume: The `(depth, y, x)` volume that was passed to `prepare`.

        Returns:
            The shifted volume and ROI, cropped to the depths that the ROI spans. Without a coverslip, both are
            returned unchanged.
        """
        if self.coverslip is None:
            return volume, self.roi
        shifts = np.rint(self.coverslip).astype(int)
        has_tissue = self.roi.any(axis=0)
        starts = self.roi.argmax(axis=0) - shifts
        stops = len(volume) - self.roi[::-1].argmax(axis=0) - shifts
        depths = np.arange(starts[has_tissue].min(), stops[has_tissue].max())
        shifted_volume = np.empty((len(depths), *shifts.shape), volume.dtype)
        shifted_roi = np.empty(shifted_volume.shape, self.roi.dtype)
        for y, row_shifts in enumerate(shifts):
            source_depths = depths[:, None] + row_shifts
            clipped_depths = source_depths.clip(0, len(volume) - 1)
            is_inside = clipped_depths == source_depths
            shifted_volume[:, y] = np.take_along_axis(volume[:, y], clipped_depths, axis=0)
            shifted_roi[:, y] = np.take_along_axis(self.roi[:, y], clipped_depths, axis=0) & is_inside
        return shifted_volume, shifted_roi


class _Plane(NamedTuple):
    """The plane `depth = intercept + y_slope * y + x_slope * x`, with `y` and `x` on the coarse grid."""

    intercept: float
    y_slope: float
    x_slope: float

    def compute_depths(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the depths at the coordinates `y` and `x`, which broadcast."""
        return self.intercept + self.y_slope * y + self.x_slope * x


def detect_depth_axis(volume: np.ndarray) -> int:
    """Return the axis of the 3-D `volume` along which the mean brightness varies most: layers lie across the beam."""
    strides = tuple(slice(None, None, math.ceil(size / _MAX_COARSE_SIZE_PX)) for size in volume.shape)
    subsample = np.nan_to_num(volume[strides].astype(np.float32))
    profiles = [subsample.mean(axis=other_axes) for other_axes in ((1, 2), (0, 2), (0, 1))]
    return int(np.argmax([profile.var() for profile in profiles]))


def prepare(volume: np.ndarray) -> Prepared:
    """Segment the tissue of an OCT volume, and locate its coverslip.

    The ROI is Otsu's threshold followed by a closing and an erosion. It excludes the coverslip, its ghost images,
    bright lines at a fixed depth, and A-scans that are bright at every depth.

    Args:
        volume: `(depth, y, x)` of any real dtype, on a linear or a logarithmic scale.

    Returns:
        The ROI and the coverslip.

    Raises:
        InputError: The volume is constant, or no tissue is brighter than the background.
    """
    _, height, width = volume.shape
    block_size = math.ceil(max(height, width) / _MAX_COARSE_SIZE_PX)
    coarse = _downsample_planes(volume, block_size)
    if coarse.min() == coarse.max():
        raise InputError(f"it has a single grey level ({coarse.min():g}), so it has no texture")

    is_artefact = _reduce_blocks(np.logical_or, _detect_streaks(volume), block_size)[None]
    plane = None
    if len(volume) >= _MIN_REFLECTION_DEPTH_PX:
        line_depths = _detect_bright_lines(coarse.reshape(len(coarse), -1), max_width_px=3)
        is_artefact = is_artefact | line_depths[:, None, None]
        coverslip = _detect_coverslip(coarse)
        if coverslip is not None:
            plane, is_reflection = coverslip
            is_artefact |= is_reflection
    coarse_roi = _segment_tissue(coarse, np.broadcast_to(~is_artefact, coarse.shape), block_size)

    roi = np.zeros(volume.shape, bool)
    depth_slice, _, _ = find_bounding_box(coarse_roi)
    for depth in range(depth_slice.start, depth_slice.stop):
        roi[depth] = coarse_roi[depth].repeat(block_size, axis=0).repeat(block_size, axis=1)[:height, :width]
    if plane is None:
        return Prepared(roi, None)
    coarse_y, coarse_x = ((indices + 0.5) / block_size - 0.5 for indices in np.ogrid[:height, :width])
    return Prepared(roi, plane.compute_depths(coarse_y, coarse_x))


def _replace_non_finite(values: np.ndarray) -> np.ndarray:
    """Return `values` as float32, with 0 for NaN and infinities."""
    return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)


def _reduce_blocks(operation: np.ufunc, image: np.ndarray, block_size: int) -> np.ndarray:
    """Reduce each square block of the 2-D `image` with `operation`. Blocks at the far edges may be smaller."""
    row_starts, column_starts = (np.arange(0, size, block_size) for size in image.shape)
    return operation.reduceat(operation.reduceat(image, row_starts, axis=0), column_starts, axis=1)


def _downsample_planes(volume: np.ndarray, block_size: int) -> np.ndarray:
    """Return the float32 means of blocks of `block_size` in each plane of `volume`, converting one plane at a time."""
    block_areas = _reduce_blocks(np.add, np.ones(volume.shape[1:], int), block_size)
    planes = [_reduce_blocks(np.add, _replace_non_finite(plane), block_size) / block_areas for plane in volume]
    return np.stack(planes, dtype=np.float32)


def _detect_streaks(volume: np.ndarray) -> np.ndarray:
    """Return a `(y, x)` mask of the A-scans that are bright at every depth, as in a glint or a saturated B-scan."""
    planes = _replace_non_finite(volume[:: math.ceil(len(volume) / _MAX_STREAK_PLANE_COUNT)])
    quartile_index = len(planes) // 4
    baselines = np.partition(planes, quartile_index, axis=0)[quartile_index]
    median_baseline = np.median(baselines)
    median_absolute_deviation = np.median(np.abs(baselines - median_baseline))
    signal_range = np.quantile(planes[:, ::2, ::2], 0.95) - median_baseline
    return baselines > median_baseline + max(8 * median_absolute_deviation, 0.5 * signal_range)


def _detect_bright_lines(ascans: np.ndarray, max_width_px: int) -> np.ndarray:
    """Return a `(depth,)` mask, dilated by 1, of the thin bright lines that cross nearly all `(depth, n)` `ascans`."""
    ascans = ascans[:, :: math.ceil(ascans.shape[1] / _MAX_LINE_ASCAN_COUNT)]
    decile_profile, median_profile = np.quantile(ascans, [0.1, 0.5], axis=1)
    black_level, median_level = np.quantile(ascans, [0.01, 0.5])
    background_range = median_level - black_level
    # On a linear scale a coverslip hides every fainter line, so the profiles are compressed logarithmically.
    if median_profile.max() - black_level > 20 * background_range > 0:
        decile_profile = np.log1p((decile_profile - black_level).clip(0) / background_range)
        median_profile = np.log1p((median_profile - black_level).clip(0) / background_range)
    narrow_peaks = ndimage.white_tophat(decile_profile, 2 * max_width_px + 1, mode="nearest")
    wide_peaks = ndimage.white_tophat(decile_profile, 6 * max_width_px + 1, mode="nearest")
    noise = np.median(median_profile - decile_profile)
    is_prominent = narrow_peaks > max(noise, 0.1 * np.ptp(median_profile))
    is_thin = narrow_peaks > 0.5 * wide_peaks
    return ndimage.binary_dilation(is_prominent & is_thin)


def _detect_coverslip(coarse: np.ndarray) -> tuple[_Plane, np.ndarray] | None:
    """Return the plane of the sharpest flat reflection in `coarse`, and a mask of it and its ghosts; or `None`."""
    depth_count, height, width = coarse.shape
    step = math.ceil(max(height, width) / _MAX_COVERSLIP_GRID_SIZE)
    y, x = np.mgrid[0:height:step, 0:width:step].reshape(2, -1)
    ascans = coarse[:, y, x]
    peak_depths = ndimage.gaussian_filter1d(ndimage.white_tophat(ascans, (9, 1)), 0.8, axis=0).argmax(axis=0)
    plane = _fit_plane(y, x, peak_depths)
    if plane is None:
        return None

    # After levelling, the coverslip and its ghosts are lines at fixed depths.
    depths = np.arange(depth_count)
    plane_depths = plane.compute_depths(y, x)
    median_depth = np.median(plane_depths).round()
    source_depths = depths[:, None] + np.rint(plane_depths - median_depth).astype(int)
    levelled_ascans = np.take_along_axis(ascans, source_depths.clip(0, depth_count - 1), axis=0)
    is_reflection = _detect_bright_lines(levelled_ascans, max_width_px=4)
    if not is_reflection[int(median_depth.clip(0, depth_count - 1))]:
        return None
    shifts = np.rint(plane.compute_depths(*np.ogrid[:height, :width]) - median_depth).astype(np.int32)
    return plane, ndimage.binary_dilation(is_reflection).take(depths[:, None, None] - shifts, mode="clip")


def _fit_plane(y: np.ndarray, x: np.ndarray, depths: np.ndarray) -> _Plane | None:
    """Fit a plane to `depths` at `y, x` by RANSAC and least squares, or return `None` if it has too few inliers."""
    design_matrix = np.column_stack([np.ones(len(y)), y, x])
    triples = np.random.default_rng(0).integers(len(y), size=(_RANSAC_TRIAL_COUNT, 3))
    candidates = (np.linalg.pinv(design_matrix[triples]) @ depths[triples][..., None])[..., 0]
    inlier_counts = np.sum(np.abs(candidates @ design_matrix.T - depths) < _RANSAC_TOLERANCE_PX, axis=1)
    coefficients = candidates[inlier_counts.argmax()]
    for _ in range(_REFIT_COUNT):
        is_inlier = np.abs(design_matrix @ coefficients - depths) < _REFIT_TOLERANCE_PX
        if is_inlier.any():
            coefficients, *_ = np.linalg.lstsq(design_matrix[is_inlier], depths[is_inlier])
    return _Plane(*coefficients) if is_inlier.mean() >= _MIN_COVERSLIP_INLIER_FRACTION else None


def _segment_tissue(coarse: np.ndarray, is_valid: np.ndarray, block_size: int) -> np.ndarray:
    """Return the tissue mask of `coarse`, ignoring the voxels at which `is_valid` is false."""
    margin = min(2, len(coarse) // 48)
    depth_window = 1 + 2 * margin
    lateral_window = 3 + 2 * (margin // block_size)
    window = (depth_window, lateral_window, lateral_window)
    smoothed = ndimage.uniform_filter(np.where(is_valid, coarse, 0), window)
    smoothed /= np.maximum(ndimage.uniform_filter(is_valid.astype(np.float32), window), 1e-3)
    threshold = _estimate_tissue_threshold(smoothed[is_valid][:: 1 + smoothed.size // _THRESHOLD_SAMPLE_COUNT])
    if threshold is not None:
        roi = ndimage.grey_closing((smoothed > threshold) & is_valid, 3)
        roi = ndimage.minimum_filter(roi, (depth_window, 3, 3)) & is_valid
        if roi.any():
            return roi
    raise InputError("the ROI is empty: no tissue is brighter than the background. Pass --masks, --boxes or --whole")


def _estimate_tissue_threshold(values: np.ndarray) -> float | None:
    """Return Otsu's threshold of `values`, or `None` if it separates them no better than it would separate noise."""
    if values.size == 0 or np.ptp(values) == 0:
        return None
    low, high = np.quantile(values, [0.02, 0.998])
    # The square root keeps a few bright voxels on a linear scale from determining the threshold.
    threshold = low + threshold_otsu(np.sqrt(values.clip(low, high) - low)) ** 2
    background = values[values <= threshold]
    tissue = values[values > threshold]
    if tissue.size and tissue.mean() - background.mean() > _MIN_TISSUE_CONTRAST * background.std():
        return threshold
    return None
