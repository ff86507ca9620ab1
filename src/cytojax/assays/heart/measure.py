"""Measure one recording, a plane at a time. Nothing here depends on the calibration."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import interpolate, ndimage

from cytojax.assays.common.compression import CompressedLabels, compress_labels, decompress_labels
from cytojax.assays.heart.chambers import ChamberMap, compute_occupancy
from cytojax.assays.heart.model import Segmenter
from cytojax.assays.heart.preprocessing import CropBox, PreprocessedRecording, Recording
from cytojax.assays.heart.settings import CHAMBER_LABELS
from cytojax.assays.heart.signals import extract_frame_features

_FRAMES_PER_CHUNK = 60
_MIN_LUMEN_AREA_PX = 100


@dataclass(frozen=True, kw_only=True)
class Segmentation:
    """The chambers in each frame. Arrays are `(frames, 2)`, atrium first, in the recording's pixels."""

    labels: CompressedLabels
    """Each plane's `(t, y, x)` labels after the 3-D correction, cropped and resized as for the network."""
    areas_px: np.ndarray
    """The area of each lumen."""
    widths_px: np.ndarray
    """The short axis of the ellipse with the same second moments as each lumen."""
    border_lengths_px: np.ndarray
    """The length of the crop box's border that each lumen touches."""
    outline_pixel_count: int
    """The number of pixels adjacent to a lumen, in a sample of the frames."""
    wall_pixel_count: int
    """How many of those pixels are near a wall that is clearly brighter than the lumen."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One recording. An axis over `frames` has those of the first plane, then those of the second, and so on."""

    frame_counts: tuple[int, ...]
    """The length of each plane's movie."""
    frame_shape: tuple[int, int]
    """The height and width of the recording."""
    crop_box: CropBox
    """The analysed part of each frame."""
    background_level: float
    """The normalised median intensity: low in fluorescence, and high in transmitted light."""
    features: np.ndarray
    """`(frames, features)` downsampled intensities, which give the rate and the phases without a model."""
    segmentation: Segmentation | None
    """The chambers, or `None` if only the rate is measured."""

    def get_segmentation(self) -> Segmentation:
        """Return `segmentation`, or raise `ValueError` if it is `None`."""
        if self.segmentation is None:
            raise ValueError("this measurement has no segmentation, because it was made with rate_only=True")
        return self.segmentation

    def split_by_plane(self, values: np.ndarray) -> list[np.ndarray]:
        """Split `(frames, ...)` `values` into a float64 `(t, ...)` array for each plane."""
        return np.split(values.astype(float), np.cumsum(self.frame_counts)[:-1])

    def iter_label_planes(self) -> Iterator[np.ndarray]:
        """Yield full-size `(y, x)` labels in `(t, z)` order. They are empty after the end of a plane's movie."""
        movies = list(self.get_segmentation().labels)
        for t in range(max(self.frame_counts)):
            for movie in movies:
                if t < len(movie):
                    yield self.crop_box.restore_labels(movie[t], self.frame_shape)
                else:
                    yield np.zeros(self.frame_shape, np.uint8)

    def resample_frames(self, frame_times: np.ndarray) -> Self:
        """Interpolate all but the labels from uneven `frame_times`, in frame intervals, to the times 0, 1, 2, …"""
        even_times = np.arange(int(frame_times[-1]) + 1)

        def resample_values(values: np.ndarray) -> np.ndarray:
            planes = self.split_by_plane(values)
            return np.concatenate([interpolate.PchipInterpolator(frame_times, plane)(even_times) for plane in planes])

        segmentation = self.segmentation
        if segmentation is not None:
            segmentation = dataclasses.replace(
                segmentation,
                areas_px=resample_values(segmentation.areas_px),
                widths_px=resample_values(segmentation.widths_px),
                border_lengths_px=resample_values(segmentation.border_lengths_px),
            )
        return dataclasses.replace(
            self,
            frame_counts=(len(even_times),) * len(self.frame_counts),
            features=resample_values(self.features),
            segmentation=segmentation,
        )


def measure_recording(recording: Recording, model: Segmenter | None) -> Measurement:
    """Extract the features of every frame of `recording`, and segment it unless `model` is `None`."""
    preprocessed = PreprocessedRecording(recording)
    frame_counts = preprocessed.reader.frame_counts
    features = []
    compressed_movies = []
    occupancies = []
    wall_counts = []
    for z, frame_count in enumerate(frame_counts):
        label_chunks = []
        for start in range(0, frame_count, _FRAMES_PER_CHUNK):
            frames = preprocessed.read_frames(z, range(start, min(frame_count, start + _FRAMES_PER_CHUNK)))
            features.append(extract_frame_features(frames))
            if model is not None:
                labels = model.label_frames(frames)
                label_chunks.append(labels)
                wall_counts.append(_count_wall_pixels(frames[0], labels[0]))
        if model is not None:
            labels = np.concatenate(label_chunks)
            compressed_movies.append(compress_labels(labels))
            occupancies.append(compute_occupancy(labels))

    segmentation = None
    if model is not None:
        chamber_map = ChamberMap.from_occupancy(np.stack(occupancies, axis=1))
        segmentation = _build_segmentation(compressed_movies, chamber_map, preprocessed.crop_box, wall_counts)
    return Measurement(
        frame_counts=tuple(frame_counts),
        frame_shape=preprocessed.reader.frame_shape,
        crop_box=preprocessed.crop_box,
        background_level=preprocessed.background_level,
        features=np.concatenate(features).astype(np.float16),
        segmentation=segmentation,
    )


def _build_segmentation(
    compressed_movies: list[np.ndarray], chamber_map: ChamberMap, crop_box: CropBox, wall_counts: list[tuple[int, int]]
) -> Segmentation:
    """Correct each plane's labels in `compressed_movies` with `chamber_map`, and measure the corrected lumens."""
    movie_shape = (-1, *crop_box.resized_shape)
    corrected_movies = []
    shape_measures = []
    for z, compressed in enumerate(compressed_movies):
        labels = chamber_map.correct_labels(decompress_labels(compressed, movie_shape), z)
        corrected_movies.append(compress_labels(labels))
        chamber_measures = [_measure_masks(labels == label, crop_box.pixel_size) for label in CHAMBER_LABELS]
        shape_measures.append(np.stack(chamber_measures, axis=-1))
    areas_px, widths_px, border_lengths_px = np.concatenate(shape_measures, axis=1)
    outline_pixel_count, wall_pixel_count = np.sum(wall_counts, axis=0).tolist()
    return Segmentation(
        labels=CompressedLabels.from_parts(corrected_movies, movie_shape),
        areas_px=areas_px,
        widths_px=widths_px,
        border_lengths_px=border_lengths_px,
        outline_pixel_count=outline_pixel_count,
        wall_pixel_count=wall_pixel_count,
    )


def _count_wall_pixels(frame: np.ndarray, labels: np.ndarray) -> tuple[int, int]:
    """Count the pixels adjacent to a lumen in `labels`, and those of them near a clearly brighter wall in `frame`."""
    lumen = labels > 0
    if lumen.sum() < _MIN_LUMEN_AREA_PX:
        return 0, 0
    outline = ndimage.maximum_filter(lumen, 3) & ~lumen
    lumen_level = np.median(frame[lumen])
    smoothed = np.where(lumen, lumen_level, ndimage.uniform_filter(frame, 3))
    wall_levels = ndimage.maximum_filter(smoothed, 5)[outline]
    return len(wall_levels), int(np.sum(wall_levels > 1.25 * lumen_level + 0.04))


def _measure_masks(masks: np.ndarray, pixel_size: np.ndarray) -> np.ndarray:
    """Return the `(3, t)` areas, widths and border lengths of `(t, y, x)` `masks`, in the unit of `pixel_size`."""
    masks = masks.astype(np.float32)
    _, height, width = masks.shape
    pixel_height, pixel_width = pixel_size
    y = (np.arange(height, dtype=np.float32) - height / 2) * np.float32(pixel_height)
    x = (np.arange(width, dtype=np.float32) - width / 2) * np.float32(pixel_width)
    # moments[t, i, j] is the sum of y**i * x**j over mask t.
    moments = (np.vander(y, 3, increasing=True).T @ masks @ np.vander(x, 3, increasing=True)).astype(float)
    areas = moments[:, 0, 0] * pixel_size.prod()

    means = moments / np.maximum(moments[:, :1, :1], 1)
    y_variance = means[:, 2, 0] - means[:, 1, 0] ** 2
    x_variance = means[:, 0, 2] - means[:, 0, 1] ** 2
    covariance = means[:, 1, 1] - means[:, 1, 0] * means[:, 0, 1]
    minor_variance = (y_variance + x_variance) / 2 - np.hypot((y_variance - x_variance) / 2, covariance)
    widths = 4 * np.sqrt(np.maximum(minor_variance, 0))

    horizontal_contact = masks[:, [0, -1]].sum(axis=(1, 2)) * pixel_width
    vertical_contact = masks[:, :, [0, -1]].sum(axis=(1, 2)) * pixel_height
    return np.stack([areas, widths, horizontal_contact + vertical_contact])
