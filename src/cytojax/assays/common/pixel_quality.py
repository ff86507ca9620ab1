"""Estimate the saturated and NaN pixels of a sample from the slices that an assay reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_FULL_SCALE_VALUES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_PROBES_PER_SLICE = 4000
_MAX_SILENT_SATURATED_FRACTION = 0.005


class PixelQuality(NamedTuple):
    """Estimated fractions of one sample's pixels."""

    saturated_fraction: float
    """At the full scale of an 8- to 16-bit camera."""
    nan_fraction: float
    """NaN or infinite."""


class PixelMonitor:
    """Accumulates a `PixelQuality` from every slice that is read through `wrap_volume`."""

    def __init__(self) -> None:
        self._maximum = 0
        self._probe_count = 0
        self._maximum_count = 0
        self._float_count = 0
        self._nan_count = 0

    @property
    def quality(self) -> PixelQuality:
        """The estimate so far."""
        saturated_count = self._maximum_count if self._maximum in _FULL_SCALE_VALUES else 0
        return PixelQuality(saturated_count / max(1, self._probe_count), self._nan_count / max(1, self._float_count))

    def wrap_volume(self, volume: Any) -> Any:
        """Return a monitored view of a lazy array, or of each array in a list."""
        if isinstance(volume, list | tuple):
            return [self.wrap_volume(part) for part in volume]
        return _MonitoredArray(volume, self)

    def record_pixels(self, pixels: np.ndarray) -> None:
        """Count the non-finite values of float `pixels`, or the maxima in a subsample of unsigned ones."""
        if pixels.dtype.kind == "f":
            self._float_count += pixels.size
            self._nan_count += pixels.size - int(np.count_nonzero(np.isfinite(pixels)))
        if pixels.dtype.kind != "u" or pixels.size == 0:
            return
        stride = 1 + 2 * (pixels.size // (2 * _PROBES_PER_SLICE))  # An odd stride visits every column of most images.
        probes = pixels.flat[::stride]
        maximum = int(probes.max())
        if maximum > self._maximum:
            self._maximum = maximum
            self._maximum_count = 0
        self._probe_count += probes.size
        self._maximum_count += int(np.count_nonzero(probes == self._maximum))


@dataclass(frozen=True)
class _MonitoredArray:
    """A lazy array whose slices are NumPy. Other attributes, such as `shape`, are those of `_array`."""

    _array: Any
    _monitor: PixelMonitor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._array, name)

    def __getitem__(self, index: Any) -> np.ndarray:
        pixels = np.asarray(self._array[index])
        self._monitor.record_pixels(pixels)
        return pixels


def describe_pixel_quality(names: Sequence[str], qualities: Sequence[PixelQuality]) -> Iterator[str]:
    """Yield a note if any sample is saturated, and one if any has NaN. Each gives the worst sample from `names`."""
    saturated_fractions, nan_fractions = np.transpose(qualities)
    defects = (
        (saturated_fractions, _MAX_SILENT_SATURATED_FRACTION, "saturated, so that bright details are lost"),
        (nan_fractions, 0, "not numbers (NaN), and carry no signal"),
    )
    for fractions, limit, consequence in defects:
        if count := np.count_nonzero(fractions > limit):
            worst = f"about {100 * fractions.max():.3g}% in {names[fractions.argmax()]}"
            yield f"In {count} of the samples some pixels are {consequence}: {worst}."
