"""The scene, which every format reader returns: axes, metadata, and pixels that stay on disk until they are sliced."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cytojax.errors import InputError
from cytojax.io.lazy_array import PlaneArray, PlaneReader
from cytojax.io.options import Calibration

REAL_DTYPE_KINDS = "buif"
"""The NumPy dtype kinds that pixels may have: boolean, unsigned, signed and floating point."""

_AXIS_LETTERS = frozenset("tzcyxs")
_MAX_PLANE_PIXELS = 32768**2
_MAX_PLANE_COUNT = 10**7
_MAX_JITTER_FRACTION = 0.05  # Of one frame interval. The jitter of a camera's clock is smaller.
_MIN_INTERVAL_COUNT_FOR_MEAN = 8
_NOMINAL_INTERVAL_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Scene:
    """One image of a file, such as a stage position or a series, with its axes in stored order.

    Raises:
        InputError: If the scene is empty, exceeds the size limits, or has pixels that are not real numbers.
    """

    axes: str
    """A letter for y, x and each other axis longer than 1: t, z, c, s for RGB samples, or `?` if it is unlabelled."""
    pixels: PlaneArray
    """The lazy pixels, with one axis for each letter of `axes`."""
    calibration: Calibration = field(default_factory=Calibration)
    """The calibration in the file's metadata."""
    channel_names: Sequence[str] = ()
    """The channel names in the file's metadata."""
    frame_times_s: tuple[float, ...] = ()
    """Each frame's time after the first, in seconds. Empty unless the file has timestamps and they are uneven."""
    file_lengths: tuple[int, ...] = ()
    """For a directory of stacks, each file's length along its first axis. `shape` has the maximum."""
    error_message: str = ""
    """Why this scene cannot be measured, if it cannot. The file's other scenes are unaffected."""

    def __post_init__(self) -> None:
        plane_shape = [size for axis, size in zip(self.axes, self.shape, strict=True) if axis in "yx"]
        check_size(math.prod(self.shape[: self.pixels.outer_ndim]), plane_shape)
        if self.pixels.dtype.kind not in REAL_DTYPE_KINDS:
            raise InputError(f"the pixel type is {self.dtype}; expected boolean, integer or floating-point pixels")

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each of `axes`."""
        return self.pixels.shape

    @property
    def dtype(self) -> str:
        """The name of the pixel type, such as `uint16`."""
        return self.pixels.dtype.name

    def with_timestamps(self, timestamps_s: ArrayLike) -> Self:
        """Return a copy whose frame interval and frame times come from timestamps.

        Args:
            timestamps_s: `(t,)` acquisition times in seconds, from any origin.

        Returns:
            The updated scene, or this scene unless there is one strictly increasing timestamp for each frame.
        """
        times_s = np.asarray(timestamps_s, float)
        has_every_frame = "t" in self.axes and len(times_s) == self.shape[self.axes.index("t")]
        if not has_every_frame or not (np.diff(times_s) > 0).all():
            return self
        interval_s, frame_times_s = compute_frame_timing(times_s)
        nominal_s = self.calibration.frame_interval_s
        if nominal_s and not frame_times_s and math.isclose(nominal_s, interval_s, rel_tol=_NOMINAL_INTERVAL_TOLERANCE):
            interval_s = nominal_s
        calibration = dataclasses.replace(self.calibration, frame_interval_s=interval_s)
        return dataclasses.replace(self, calibration=calibration, frame_times_s=frame_times_s)


def build_scene(
    axes: Sequence[str],
    shape: Sequence[int],
    dtype: DTypeLike,
    read_plane: PlaneReader,
    *,
    outer_ndim: int,
    calibration: Calibration = Calibration(),
    channel_names: Sequence[str] = (),
    error_message: str = "",
) -> Scene:
    """Build a scene from a format's axes, dropping those of length 1 other than y and x.

    Args:
        axes: The format's name for each axis.
        shape: The length of each axis.
        dtype: The pixel type, in either byte order.
        read_plane: Reads the plane at an index along the first `outer_ndim` of `axes`, dropped axes included.
        outer_ndim: The number of leading axes that index the planes.
        calibration: See `Scene.calibration`.
        channel_names: See `Scene.channel_names`.
        error_message: See `Scene.error_message`.

    Returns:
        The scene, with pixels in native byte order.
    """
    letters = [normalise_axis_name(axis) for axis in axes]
    retained_axes = [axis for axis, letter in enumerate(letters) if shape[axis] != 1 or letter in "yx"]
    retained_outer_axes = [axis for axis in retained_axes if axis < outer_ndim]

    def read_squeezed_plane(index: tuple[int, ...]) -> np.ndarray:
        positions = dict(zip(retained_outer_axes, index, strict=True))
        return np.asarray(read_plane(tuple(positions.get(axis, 0) for axis in range(outer_ndim))))

    pixels = PlaneArray(
        shape=tuple(int(shape[axis]) for axis in retained_axes),
        dtype=np.dtype(dtype).newbyteorder("="),
        outer_ndim=len(retained_outer_axes),
        read_plane=read_squeezed_plane,
    )
    scene_axes = "".join(letters[axis] for axis in retained_axes)
    return Scene(scene_axes, pixels, calibration, channel_names, error_message=error_message)


def normalise_axis_name(name: str) -> str:
    """Return the letter of `Scene.axes` for a format's axis `name`, or `?` if there is none."""
    return name.lower() if name.lower() in _AXIS_LETTERS else "?"


def compute_frame_timing(timestamps_s: ArrayLike) -> tuple[float, tuple[float, ...]]:
    """Compute the frame interval of a recording, and its frame times if they are uneven.

    Times are uneven if one differs from evenly spaced times by over 5% of the mean interval.

    Args:
        timestamps_s: `(t,)` strictly increasing times in seconds, from any origin, with `t >= 2`.

    Returns:
        The frame interval in seconds, and each frame's time after the first. The second is empty for even times. The
        interval is the median, or the mean for 9 or more even times.
    """
    times_s = np.asarray(timestamps_s, float)
    times_s = times_s - times_s[0]
    intervals_s = np.diff(times_s)
    mean_interval_s = float(intervals_s.mean())
    median_interval_s = float(np.median(intervals_s))
    jitter_s = np.abs(times_s - mean_interval_s * np.arange(len(times_s))).max()
    if jitter_s > _MAX_JITTER_FRACTION * mean_interval_s:
        return median_interval_s, tuple(times_s.tolist())
    if len(intervals_s) < _MIN_INTERVAL_COUNT_FOR_MEAN:
        return median_interval_s, ()
    # Timestamps that were rounded, such as to milliseconds, bias the median.
    return mean_interval_s, ()


def check_size(plane_count: int, plane_shape: Sequence[int]) -> None:
    """Raise `InputError` if a header's `plane_count` or `plane_shape` is empty or too large to allocate."""
    formatted_shape = " × ".join(map(str, plane_shape))
    if math.prod(plane_shape) > _MAX_PLANE_PIXELS:
        raise InputError(f"a plane of {formatted_shape} pixels exceeds the limit of 32768² pixels")
    if plane_count > _MAX_PLANE_COUNT:
        raise InputError(f"the plane count of {plane_count:,} exceeds the limit of {_MAX_PLANE_COUNT:,}")
    if plane_count == 0 or 0 in plane_shape:
        raise InputError(f"the image has no pixels ({plane_count} planes of {formatted_shape})")
