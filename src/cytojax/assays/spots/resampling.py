"""Downsample sections for wide spots, and map the spots back to the input's pixels."""

import itertools
from collections.abc import Iterator

import numpy as np

from cytojax.assays.spots.labelling import LabelledSpots
from cytojax.runtime.tiling import resample_region


class ResamplingGrid:
    """The correspondence between input sections, the last two axes of `shape`, and those downsampled by `factor`."""

    def __init__(self, shape: tuple[int, ...], factor: float) -> None:
        self._input_shape = shape[-2:]
        self._reduced_shape = tuple(max(1, round(size / factor)) for size in self._input_shape)
        self._is_identity = self._reduced_shape == self._input_shape
        # Along each axis, the index of the downsampled pixel that contains the centre of each input pixel.
        self._reduced_indices = [
            (2 * np.arange(input_size) + 1) * reduced_size // (2 * input_size)
            for input_size, reduced_size in zip(self._input_shape, self._reduced_shape, strict=True)
        ]

    def downsample_section(self, image: np.ndarray) -> np.ndarray:
        """Return the `(y, x)` section `image`, smoothed and downsampled unless the factor is 1."""
        height, width = self._reduced_shape
        region = (slice(0, height), slice(0, width))
        return resample_region(image[..., None].__getitem__, self._input_shape, self._reduced_shape, region)[..., 0]

    def compute_positions(self, peaks: np.ndarray) -> list[np.ndarray]:
        """Return the sub-pixel `y` and `x` of `peaks` in the input's pixels."""
        return [
            (peaks[f"subpixel_{axis}"].astype(float) + 0.5) * (input_size / reduced_size) - 0.5
            for axis, input_size, reduced_size in zip("yx", self._input_shape, self._reduced_shape, strict=True)
        ]

    def compute_areas(self, spots: LabelledSpots) -> np.ndarray:
        """Return the number of input pixels in each of `spots`."""
        if self._is_identity:
            return np.bincount(spots.spot_indices, minlength=len(spots.peaks))
        heights, widths = (np.bincount(indices) for indices in self._reduced_indices)
        pixel_areas = heights[spots.pixels["y"]] * widths[spots.pixels["x"]]
        return np.bincount(spots.spot_indices, pixel_areas, len(spots.peaks)).astype(int)

    def rasterise_labels(self, spots: LabelledSpots, section_count: int) -> Iterator[np.ndarray]:
        """Yield `section_count` label planes of the input's size, with 0 for background and `spots` numbered from 1."""
        dtype = np.uint16 if len(spots.peaks) <= np.iinfo(np.uint16).max else np.uint32
        bounds = np.searchsorted(spots.pixels["section"], np.arange(section_count + 1))
        for start, stop in itertools.pairwise(bounds):
            pixels = spots.pixels[start:stop]
            plane = np.zeros(self._reduced_shape, dtype)
            plane[pixels["y"], pixels["x"]] = spots.spot_indices[start:stop] + 1
            yield plane if self._is_identity else plane[np.ix_(*self._reduced_indices)]
