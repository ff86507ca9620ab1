"""Estimate the rigid drift of a movie, and correct it."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from cytojax import ops

MOTION_COLUMNS = ["drift_y", "drift_x", "turn_degrees", "correlation"]
"""The entries of a motion: the shift in pixels and the rotation since the first frame, and the quality of the match."""
_SHIFT = slice(0, 2)
_ANGLE = 2
_CORRELATION = 3

_MAX_REGISTERED_SIDE_PX = 768
_MIN_CORRELATION = 0.3
_MIN_PROMINENCE = 6.5
_MIN_KEY_FRAME_CORRELATION = 0.55
_MIN_OVERLAP_FRACTION = 0.5  # Of each side, which all aligned frames must have in common.
_SEARCH_ANGLES_DEGREES = (2, -2, 4, -4, 6, -6)
_SEARCH_PENALTY = 0.05  # Subtracted from the correlation of a match from one of those angles.
_MIN_INITIAL_ANGLE_DEGREES = 0.3
_BACKGROUND_WEIGHT = 0.4
_AXON_NEIGHBOURHOOD_PX = 9
_FULL_WEIGHT_DENSITY = 40  # The mean of a 0-or-255 foreground mask over that neighbourhood.


class _TrackedFrame(NamedTuple):
    landmarks: np.ndarray
    motion: np.ndarray


class DriftTracker:
    """Registers frames of `frame_shape`, in order, to a key frame, which is replaced once the scene has changed.

    Errors therefore accumulate from one key frame to the next, and not from frame to frame.
    """

    def __init__(self, frame_shape: tuple[int, ...]) -> None:
        self._frame_shape = np.array(frame_shape)
        self._bin_factor = math.ceil(max(frame_shape) / _MAX_REGISTERED_SIDE_PX)
        self._min_shift = np.zeros(2)
        self._max_shift = np.zeros(2)
        # The key frame and, if it is another, the most recent frame that was aligned.
        self._references: list[_TrackedFrame] = []

    def track_frame(self, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the motion of the next `image`, which has the segmentation `labels`; all NaN if it matches nothing."""
        landmarks = self._compute_landmarks(image, labels)
        if not self._references:
            motion = np.array([0.0, 0.0, 0.0, 1.0])
            self._references = [_TrackedFrame(landmarks, motion)]
            return motion

        key_frame = self._references[0]
        previous_frame = self._references[-1]
        motion = self._register_frame(landmarks, key_frame)
        if _get_correlation(motion) < _MIN_KEY_FRAME_CORRELATION and previous_frame is not key_frame:
            candidate = self._register_frame(landmarks, previous_frame)
            if _get_correlation(candidate) > _get_correlation(motion):
                motion = candidate
                key_frame = previous_frame
        if _get_correlation(motion) < _MIN_KEY_FRAME_CORRELATION:  # A plate may have been put back at an angle.
            candidates = [self._register_frame(landmarks, previous_frame, angle) for angle in _SEARCH_ANGLES_DEGREES]
            candidate = max(candidates, key=_get_correlation)
            if _get_correlation(candidate) - _SEARCH_PENALTY > _get_correlation(motion):
                motion = candidate
        if np.isfinite(motion[_CORRELATION]):
            self._references = [key_frame, _TrackedFrame(landmarks, motion)]
            self._min_shift = np.minimum(self._min_shift, motion[_SHIFT])
            self._max_shift = np.maximum(self._max_shift, motion[_SHIFT])
        return motion

    def _register_frame(self, landmarks: np.ndarray, reference: _TrackedFrame, extra_degrees: float = 0) -> np.ndarray:
        """Return the motion that matches `landmarks` to `reference`, from the previous angle plus `extra_degrees`."""
        initial_degrees = np.float32(extra_degrees + self._references[-1].motion[_ANGLE] - reference.motion[_ANGLE])
        if abs(initial_degrees) <= _MIN_INITIAL_ANGLE_DEGREES:
            initial_degrees = np.float32(0)
        registration = ops.register(landmarks, reference.landmarks, degrees=initial_degrees)
        relative_shift, degrees, correlation, prominence = map(np.asarray, registration)
        shift = _build_rotation(degrees) @ reference.motion[_SHIFT] + self._bin_factor * relative_shift
        shift_range = np.maximum(self._max_shift, shift) - np.minimum(self._min_shift, shift)
        has_overlap = (shift_range <= (1 - _MIN_OVERLAP_FRACTION) * self._frame_shape).all()
        if has_overlap and correlation >= _MIN_CORRELATION and prominence >= _MIN_PROMINENCE:
            return np.array([*shift, reference.motion[_ANGLE] + degrees, correlation])
        return np.full(len(MOTION_COLUMNS), np.nan)

    def _compute_landmarks(self, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the binned detail of `image`, weighted up near axons because dust on the optics does not drift."""
        grey = np.atleast_3d(image).mean(axis=2, dtype=np.float32)
        is_finite = np.isfinite(grey)
        if not is_finite.all():
            grey = np.where(is_finite, grey, grey[is_finite].mean())
        binned_grey = np.asarray(Image.fromarray(grey).reduce(self._bin_factor))
        binned_mask = np.asarray(Image.fromarray(255 * (labels > 0).view(np.uint8)).reduce(self._bin_factor))
        density = ndimage.uniform_filter(binned_mask, _AXON_NEIGHBOURHOOD_PX)
        proximity = np.minimum(1, density / np.float32(_FULL_WEIGHT_DENSITY))
        return np.asarray(ops.landmarks(binned_grey)) * (_BACKGROUND_WEIGHT + (1 - _BACKGROUND_WEIGHT) * proximity)


def _get_correlation(motion: np.ndarray) -> float:
    """Return the correlation of `motion`, or 0 if the registration failed."""
    return float(np.nan_to_num(motion[_CORRELATION]))


def _build_rotation(degrees: float | np.ndarray) -> np.ndarray:
    """Return the matrix that rotates `y, x` vectors by the scalar `degrees`."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


@dataclass(frozen=True)
class Alignment:
    """The drift of a movie, and the crop that all its aligned frames cover."""

    plane: tuple[int, ...]
    """The height and width of a frame."""
    motions: np.ndarray
    """`(t, 4)`: each frame's `y` and `x` shift in pixels, its rotation in degrees about the centre, and the correlation
    of the match. A frame that was not aligned has NaN, and is transformed like the last aligned frame before it."""

    @property
    def aligned(self) -> np.ndarray:
        """`(t,)` booleans: whether each frame was aligned."""
        return np.isfinite(self.motions[:, 0])

    @functools.cached_property
    def crop(self) -> tuple[int, int, int, int]:
        """The top, left, height and width of the region of the first frame that all aligned frames cover."""
        centre = (np.array(self.plane) - 1) / 2
        directions = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
        corners = directions * (centre + 0.49)  # They lie just inside the outer edges of the corner pixels.
        motions = [np.zeros(len(MOTION_COLUMNS)), *self.motions[self.aligned]]
        moved_corners = [(corners - motion[_SHIFT]) @ _build_rotation(motion[_ANGLE]) + centre for motion in motions]
        top, left = np.ceil(np.max(moved_corners, axis=(0, 1), where=directions < 0, initial=-np.inf))
        bottom, right = np.floor(np.min(moved_corners, axis=(0, 1), where=directions > 0, initial=np.inf))
        return int(top), int(left), max(1, int(bottom - top) + 1), max(1, int(right - left) + 1)

    @property
    def cropped_shape(self) -> tuple[int, int]:
        """The height and width of `crop`."""
        return self.crop[2:]

    def apply(self, image: np.ndarray, frame: int, *, labels: bool = False) -> np.ndarray:
        """Remove the drift from one frame, and crop it.

        Args:
            image: The frame's `(y, x)` or `(y, x, channels)` pixels.
            frame: Its index in the movie.
            labels: Whether `image` is a `(y, x)` label image, which is not interpolated.

        Returns:
            The pixels within `crop`, in the type of `image`.
        """
        top, left, height, width = self.crop
        aligned_frames = np.flatnonzero(self.aligned[: frame + 1])
        motion = self.motions[aligned_frames[-1]] if len(aligned_frames) else np.zeros(len(MOTION_COLUMNS))
        if not motion[_SHIFT].any() and motion[_ANGLE] == 0:
            return image[top : top + height, left : left + width]
        if image.ndim == 3:
            return np.dstack([self.apply(channel, frame) for channel in np.moveaxis(image, 2, 0)])

        centre = np.array(self.plane) / 2
        rotation = _build_rotation(motion[_ANGLE])
        offset = rotation @ ([top, left] - centre) + centre + motion[_SHIFT]
        matrix = np.column_stack([rotation[:, ::-1], offset])[::-1]  # Pillow's order is x, y.
        source = Image.fromarray(image if labels else image.astype(np.float32))
        resampling = Image.Resampling.NEAREST if labels else Image.Resampling.BILINEAR
        warped = np.asarray(
            source.transform((width, height), Image.Transform.AFFINE, matrix.ravel().tolist(), resampling)
        )
        if not labels and image.dtype.kind != "f":
            warped = np.rint(warped)
        return warped.astype(image.dtype)
