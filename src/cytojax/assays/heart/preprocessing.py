"""Read a recording frame by frame, crop it around the heart, and normalise it for the network."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from cytojax.assays.heart.settings import INPUT_SIZE_PX
from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray
from cytojax.runtime.storage import compute_digest

Recording = LazyArray | Sequence[LazyArray]
"""`(t, z, y, x)` or `(t, y, x)`; or a list with a `(t, y, x)` movie for each plane, of any lengths."""

INTENSITY_QUANTILES = (0.02, 0.998)
"""The quantiles of a recording that are normalised to 0 and 1."""
_NORMALISED_RANGE = (-0.5, 2.5)

_MAX_SAMPLED_PLANES = 20
_MIN_SAMPLED_FRAMES_PER_PLANE = 10
_TARGET_SAMPLED_FRAMES = 40
_MIN_MOTION_FRAMES = 4
_MIN_CROP_SIZE_PX = 16
# The moving region spans this fraction of the crop. The margin leaves room for a chamber that does not beat.
_MOTION_SPAN_FRACTION = 0.55


class FrameReader:
    """Reads single frames from any form of `Recording`, and raises `InputError` if its shape is unsupported."""

    frame_shape: tuple[int, int]
    """The height and width of every frame."""
    frame_counts: list[int]
    """The length of each plane's movie."""

    def __init__(self, recording: Any) -> None:
        self._recording: Any = recording
        self._is_movie_list = isinstance(recording, list | tuple)
        shapes = [tuple(array.shape) for array in (recording if self._is_movie_list else [recording])]
        valid_ranks = (3,) if self._is_movie_list else (3, 4)
        if not shapes or any(len(shape) not in valid_ranks or 0 in shape for shape in shapes):
            raise InputError(
                "a recording is (t, z, y, x), (t, y, x) or a list of (t, y, x), with no empty axis, "
                f"not of shape {', '.join(map(str, dict.fromkeys(shapes))) or '[]'}"
            )
        frame_shapes = sorted({shape[-2:] for shape in shapes})
        if len(frame_shapes) > 1:
            raise InputError(f"the planes' movies differ in height or width: {frame_shapes}; crop them to one size")

        self.frame_shape = frame_shapes[0]
        self._has_z_axis = len(shapes[0]) == 4
        if self._has_z_axis:
            frame_count, plane_count = shapes[0][:2]
            # A `Volume` of movies with unequal lengths is padded to the longest, and has the true `frame_counts`.
            self.frame_counts = list(getattr(recording, "frame_counts", ()) or [frame_count] * plane_count)
        else:
            self.frame_counts = [shape[0] for shape in shapes]

    def read_frame(self, t: int, z: int) -> np.ndarray:
        """Return frame `t` of plane `z` as float32, with non-finite pixels set to the frame's minimum."""
        array = self._recording[z] if self._is_movie_list else self._recording
        pixels = np.asarray(array[t, z] if self._has_z_axis else array[t], np.float32)
        is_finite = np.isfinite(pixels)
        if is_finite.all():
            return pixels
        return np.where(is_finite, pixels, pixels[is_finite].min() if is_finite.any() else 0)

    def compute_fingerprint(self) -> str:
        """Return a digest of each plane's middle frame, which identifies the recording without reading all of it."""
        return compute_digest(
            [compute_digest(self.read_frame(frame_count // 2, z)) for z, frame_count in enumerate(self.frame_counts)]
        )


class CropBox(NamedTuple):
    """The rectangle of each frame that is analysed, in the frame's pixels. Its longer side is resized to 160."""

    top: int
    """The first row."""
    left: int
    """The first column."""
    height: int
    """The number of rows."""
    width: int
    """The number of columns."""

    @property
    def resized_shape(self) -> tuple[int, int]:
        """The height and width after resizing."""
        scale = INPUT_SIZE_PX / max(self.height, self.width)
        return max(1, round(self.height * scale)), max(1, round(self.width * scale))

    @property
    def pixel_size(self) -> np.ndarray:
        """The height and width of a resized pixel, in the frame's pixels."""
        return np.array([self.height, self.width]) / self.resized_shape

    @property
    def _region(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def crop_frame(self, frame: np.ndarray, resampling: int = Image.Resampling.BILINEAR) -> np.ndarray:
        """Crop the `(y, x)` `frame`, and resize it to `resized_shape` with the Pillow filter `resampling`."""
        cropped = frame[self._region]
        if cropped.shape == self.resized_shape:
            return cropped
        return np.asarray(Image.fromarray(cropped).resize(self.resized_shape[::-1], resampling))

    def restore_labels(self, labels: np.ndarray, frame_shape: tuple[int, int]) -> np.ndarray:
        """Map uint8 `labels` of `resized_shape` back to an image of `frame_shape`, which is 0 outside the box."""
        restored = np.zeros(frame_shape, np.uint8)
        resized = Image.fromarray(labels).resize((self.width, self.height), Image.Resampling.NEAREST)
        restored[self._region] = np.asarray(resized)
        return restored


class PreprocessedRecording:
    """A recording with one crop and one intensity range for all planes, because brightness identifies the chambers."""

    reader: FrameReader
    """Reads the raw frames."""
    crop_box: CropBox
    """The region around the motion, or the full frame."""
    background_level: float
    """The normalised median intensity: low in fluorescence, and high in transmitted light."""

    def __init__(self, recording: Recording) -> None:
        self.reader = FrameReader(recording)
        full_box = CropBox(0, 0, *self.reader.frame_shape)
        movies = self._sample_movies(full_box)
        self.crop_box = _find_motion_box(movies, full_box)
        if self.crop_box != full_box:
            movies = self._sample_movies(self.crop_box)
        low_quantile, high_quantile = INTENSITY_QUANTILES
        pixels = np.concatenate(movies)[:, ::2, ::2]
        low, median, high = np.quantile(pixels, [low_quantile, 0.5, high_quantile]).tolist()
        self._offset = low
        self._scale = high - low or 1.0
        self.background_level = (median - low) / self._scale

    def read_frames(self, z: int, frame_indices: Sequence[int]) -> np.ndarray:
        """Return `frame_indices` of plane `z` as cropped `(t, y, x)` float32 intensities from about 0 to 1."""
        frames = self._read_cropped(self.crop_box, z, frame_indices)
        return ((frames - self._offset) / self._scale).clip(*_NORMALISED_RANGE)

    def _read_cropped(self, box: CropBox, z: int, frame_indices: Sequence[int]) -> np.ndarray:
        return np.stack([box.crop_frame(self.reader.read_frame(t, z)) for t in frame_indices])

    def _sample_movies(self, box: CropBox) -> list[np.ndarray]:
        """Return a few frames of evenly spaced planes, cropped to `box`."""
        frame_counts = self.reader.frame_counts
        plane_count = len(frame_counts)
        first_plane = plane_count // _MAX_SAMPLED_PLANES // 2
        planes = range(first_plane, plane_count, math.ceil(plane_count / _MAX_SAMPLED_PLANES))
        sample_size = max(_MIN_SAMPLED_FRAMES_PER_PLANE, _TARGET_SAMPLED_FRAMES // len(planes))
        rng = np.random.default_rng(0)  # Evenly spaced frames could all fall on one phase of the beat.
        movies = []
        for z in planes:
            frame_indices = np.sort(rng.permutation(frame_counts[z])[:sample_size])
            movies.append(self._read_cropped(box, z, frame_indices.tolist()))
        return movies


def pad_to_input_size(frames: np.ndarray, **pad_options: Any) -> np.ndarray:
    """Pad `(n, y, x)` `frames` at the bottom and right to 160 × 160, passing `pad_options` to `np.pad`."""
    _, height, width = frames.shape
    return np.pad(frames, [(0, 0), (0, INPUT_SIZE_PX - height), (0, INPUT_SIZE_PX - width)], **pad_options)


def _find_motion_box(movies: list[np.ndarray], full_box: CropBox) -> CropBox:
    """Return a square around the pixels of `movies` that vary over time, or `full_box` if that is not much larger."""
    if min(map(len, movies)) < _MIN_MOTION_FRAMES:
        return full_box
    smoothed = (ndimage.uniform_filter(movie, (1, 3, 3)) for movie in movies)
    motion = np.max([(movie - movie.mean(axis=(1, 2), keepdims=True)).std(axis=0) for movie in smoothed], axis=0)
    noise_level, peak_level = np.quantile(motion, [0.3, 0.9995])
    components, component_count = ndimage.label(motion > noise_level + 0.15 * (peak_level - noise_level))
    if component_count == 0 or peak_level < 3 * noise_level:
        return full_box

    component_sizes = np.bincount(components.ravel())[1:]
    large_components = 1 + np.flatnonzero(component_sizes > 0.1 * component_sizes.max())
    coordinates = np.argwhere(np.isin(components, large_components))
    start = coordinates.min(axis=0) * full_box.pixel_size
    stop = (coordinates.max(axis=0) + 1) * full_box.pixel_size
    side = max(_MIN_CROP_SIZE_PX, (stop - start).max() / _MOTION_SPAN_FRACTION)
    frame_shape = np.array([full_box.height, full_box.width])
    if side > 0.9 * frame_shape.max():
        return full_box
    box_shape = np.minimum(round(side), frame_shape)
    corner = np.rint((start + stop - box_shape) / 2).clip(0, frame_shape - box_shape).astype(int)
    return CropBox(*corner.tolist(), *box_shape.tolist())
