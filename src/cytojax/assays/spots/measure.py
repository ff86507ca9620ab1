"""Measure one sample, and tabulate its spots."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytojax import ops
from cytojax.assays.spots.candidates import Candidates, concatenate_candidates, find_candidates
from cytojax.assays.spots.kernels import NARROW_KERNEL_SIZE, WIDE_KERNEL_SIZE, WINDOW_RADIUS, flatten_kernel
from cytojax.assays.spots.labelling import LabelledSpots
from cytojax.assays.spots.resampling import ResamplingGrid
from cytojax.assays.spots.scale import Scale, convert_to_grey_levels, estimate_scale
from cytojax.assays.spots.settings import NORMALISED_SPAN, Settings
from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray

_MAX_SECTION_SIDE = 16384


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The spot candidates of one sample, to which the study's threshold has not been applied."""

    candidates: dict[float, Candidates]
    """The candidates at each of `Settings.ncc_thresholds`, in the pixels of the downsampled sections."""
    shape: tuple[int, ...]
    """The input's `(t, z, y, x)` shape."""
    pixel_type: str
    """The name of the input's dtype."""
    missing_pixel_count: int
    """The number of input pixels that are NaN or infinite."""


class CandidateOptions(NamedTuple):
    """Everything that `measure` takes from the settings. Other settings can change without a new measurement."""

    downsampling_factor: float
    """`Settings.shrink`."""
    ncc_thresholds: tuple[float, ...]
    """`Settings.ncc_thresholds`."""
    min_response: float
    """T2 in grey levels if the settings determine it, and otherwise 0."""


def derive_candidate_options(settings: Settings) -> CandidateOptions:
    """Return the part of `settings` on which a measurement depends."""
    min_response = 0.0
    if settings.msc_threshold and settings.intensity_span and not settings.sweep:
        min_response = convert_to_grey_levels(settings.msc_threshold, settings.intensity_span)
    return CandidateOptions(settings.shrink, settings.ncc_thresholds, min_response)


def measure(pixels: LazyArray, settings: Settings = Settings()) -> Measurement:
    """Find the spot candidates of one sample, reading one section at a time.

    Args:
        pixels: A `(y, x)`, `(z, y, x)` or `(t, z, y, x)` array of any real dtype. It may be lazy.
        settings: The settings, which must be passed to `summarise` as well.

    Returns:
        The sample's measurement, for `summarise`.

    Raises:
        InputError: `pixels` is empty, has another rank or a colour axis, or has over 16384² pixels in a section.
    """
    shape = tuple(int(size) for size in pixels.shape)
    _validate_shape(shape)
    options = derive_candidate_options(settings)
    grid = ResamplingGrid(shape, options.downsampling_factor)
    section_candidates: dict[float, list[Candidates]] = {threshold: [] for threshold in options.ncc_thresholds}
    missing_pixel_count = 0
    for section_index, index in enumerate(np.ndindex(shape[:-2])):
        image = np.asarray(pixels[(*index, ...)])
        pixel_type = image.dtype.name
        if image.dtype not in (np.uint8, np.uint16):
            image = image.astype(np.float32, copy=False)
            is_finite = np.isfinite(image)
            if not is_finite.all():
                image = np.where(is_finite, image, np.nan)
                missing_pixel_count += int(np.count_nonzero(~is_finite))
        image = grid.downsample_section(image)
        for ncc_threshold, sections in section_candidates.items():
            sections.append(
                find_candidates(image, ncc_threshold, min_response=options.min_response, section_index=section_index)
            )
    return Measurement(
        candidates={threshold: concatenate_candidates(sections) for threshold, sections in section_candidates.items()},
        shape=(1,) * (4 - len(shape)) + shape,
        pixel_type=pixel_type,
        missing_pixel_count=missing_pixel_count,
    )


def detect(image: LazyArray, settings: Settings = Settings()) -> pd.DataFrame:
    """Detect the spots of one image or stack.

    The scale and the threshold are estimated from this image alone. To compare images, pass them all to `analyse`.

    Args:
        image: A `(y, x)`, `(z, y, x)` or `(t, z, y, x)` array of any real dtype. It may be lazy.
        settings: The spot size and the thresholds.

    Returns:
        A row for each spot, with the columns of `spots.csv` other than `file`, `scene` and `area_um2`. `y` and `x` are
        0-based, in the pixels of `image`.

    Raises:
        InputError: `measure` does not accept the shape of `image`.

    Examples:
        >>> image = np.zeros((32, 32))
        >>> image[9:12, 19:22] = np.outer([1, 2, 1], [1, 2, 1])
        >>> detect(image)[["y", "x"]].round(2).to_numpy().tolist()
        [[10.0, 20.0]]
    """
    measurement = measure(image, settings)
    candidates = measurement.candidates[settings.ncc_threshold]
    scale = estimate_scale(lambda: [candidates], measurement.pixel_type, settings)
    return tabulate_spots(scale.select_spots(candidates), measurement.shape, scale, settings.shrink)


def tabulate_spots(
    spots: LabelledSpots, shape: tuple[int, ...], scale: Scale, downsampling_factor: float
) -> pd.DataFrame:
    """Return a row for each of `spots`, in the pixels of an input of `(t, z, y, x)` `shape`."""
    grid = ResamplingGrid(shape, downsampling_factor)
    peaks = spots.peaks
    frame, z = np.divmod(peaks["section"].astype(np.int64), shape[1])
    y, x = grid.compute_positions(peaks)
    intensity = peaks["intensity"].astype(float)
    background = peaks["background"].astype(float)
    gain = NORMALISED_SPAN / scale.intensity_span
    columns = {
        "z": z,
        "y": y,
        "x": x,
        "area_px": grid.compute_areas(spots),
        "contrast": (intensity - background) * gain,
        "frame": frame,
        "spot": np.arange(1, len(peaks) + 1),
        "width_px": np.interp(peaks["scale_ratio"], *_build_width_lookup()) * downsampling_factor,
        "peak_intensity": intensity,
        "background_intensity": background,
        "msc": peaks["response"].astype(float) * gain,
        "ncc": peaks["ncc"].astype(float),
    }
    return pd.DataFrame(columns, copy=False)


def _validate_shape(shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless `shape` is that of a single-channel image or stack within the size limit."""
    if not 2 <= len(shape) <= 4 or 0 in shape:
        raise InputError(f"expected (y, x), (z, y, x) or (t, z, y, x) pixels, not shape {shape}")
    height, width = shape[-2:]
    if len(shape) > 2 and width in (3, 4):
        raise InputError(f"shape {shape} ends in {width} values, as a colour image does; select one channel")
    if height * width > _MAX_SECTION_SIDE**2:
        raise InputError(f"a section of {height} × {width} pixels exceeds the limit of {_MAX_SECTION_SIDE}²; crop it")


@functools.cache
def _build_width_lookup() -> tuple[np.ndarray, np.ndarray]:
    """Return the `scale_ratio` of Gaussians, and their full widths at half maximum, from 1 to 10 pixels."""
    widths = np.linspace(1, 10, 91)
    squared_offsets = np.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1) ** 2
    gaussians = np.exp2(-4 * np.add.outer(squared_offsets, squared_offsets).ravel() / widths[:, None] ** 2)
    wide_responses = np.sum(gaussians * flatten_kernel(ops.log_kernel(WIDE_KERNEL_SIZE)), axis=1)
    narrow_responses = np.sum(gaussians * flatten_kernel(ops.log_kernel(NARROW_KERNEL_SIZE)), axis=1)
    return wide_responses / narrow_responses, widths
