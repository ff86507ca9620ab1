"""The area and brightness of each dying cell over time, and its film strip for visual review."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from cytojax.assays.apoptosis.preprocessing import PreprocessedMovie, extract_crop

CROP_PX = 36
"""The side of the images in which a cell is measured and shown. They span about two cell diameters."""
STRIP_TIMES = (-4, -2, 0, 1, 2, 4, 6, 9)
"""The times of a film strip's images, in eighths of the window from the onset."""
STRIP_ONSET_INDEX = STRIP_TIMES.index(0)

_DISTANCE_DIAMETERS = np.hypot(*np.mgrid[:CROP_PX, :CROP_PX] - (CROP_PX - 1) / 2) / (CROP_PX / 2)
_CORE_RADIUS_DIAMETERS = 0.45
_CELL_RADIUS_DIAMETERS = 0.7
_STRIP_GAMMA = 0.7


class Morphology(NamedTuple):
    """Measurements of cells, as two arrays of one shape."""

    area_px: np.ndarray
    """The area above half of the cell's peak brightness, in input pixels."""
    brightness: np.ndarray
    """The mean normalised intensity of that area, above the local background."""


class FilmStrips(NamedTuple):
    """Each event at the eight `STRIP_TIMES`."""

    images: np.ndarray
    """`(events, 8, CROP_PX, CROP_PX)` uint8 images, with one display range for each event."""
    frames: np.ndarray
    """`(events, 8)` frame indices."""
    morphology: Morphology
    """`(events, 8)` measurements."""


def compute_baseline(strip_values: np.ndarray) -> np.ndarray:
    """Return the mean of `strip_values`, whose last axis is `STRIP_TIMES`, over the times before the onset."""
    return strip_values[..., :STRIP_ONSET_INDEX].mean(axis=-1)


def measure_events(
    movie: PreprocessedMovie, events: pd.DataFrame, tracks: pd.DataFrame
) -> tuple[Morphology, FilmStrips]:
    """Return the morphology at each row of `tracks`, and the strips of `events`. A frame of `movie` is read once."""
    strip_frames = events["start_frame"].to_numpy()[:, None] + movie.time_unit_frames * np.array([STRIP_TIMES])
    strip_frames = np.rint(strip_frames).astype(int).clip(0, movie.frame_count - 1)
    # The rows of `points` are the frame, y and x of every track point, followed by those of every strip image.
    point_groups = [tracks[["frame", "y", "x"]].to_numpy()]
    for frames, (_, track) in zip(strip_frames, tracks.groupby("event"), strict=True):
        y, x = (np.interp(frames, track["frame"], track[axis]) for axis in "yx")
        point_groups.append(np.column_stack([frames, y, x]))
    points = np.rint(np.concatenate(point_groups)).astype(int)
    point_frames = pd.Series(points[:, 0])
    centres = points[:, 1:]
    strip_start = len(tracks)

    source_px = 2 * round(movie.cell_px) + 1
    area_px = np.zeros(len(points))
    brightness = np.zeros(len(points))
    strip_crops = np.zeros((strip_frames.size, CROP_PX, CROP_PX), np.float16)
    for frame, indices in point_frames.groupby(point_frames).indices.items():
        image = movie.read_frame(int(frame))
        for index in indices:
            source = Image.fromarray(extract_crop(image, centres[index], source_px))
            crop = np.asarray(source.resize((CROP_PX, CROP_PX), Image.Resampling.BILINEAR))
            pixel_count, brightness[index] = _measure_central_cell(crop)
            area_px[index] = pixel_count * (source_px / CROP_PX) ** 2
            if index >= strip_start:
                strip_crops[index - strip_start] = crop

    strip_images = _to_display_range(strip_crops.reshape(*strip_frames.shape, CROP_PX, CROP_PX))
    strip_morphology = Morphology(
        area_px[strip_start:].reshape(strip_frames.shape), brightness[strip_start:].reshape(strip_frames.shape)
    )
    track_morphology = Morphology(area_px[:strip_start], brightness[:strip_start])
    return track_morphology, FilmStrips(strip_images, strip_frames, strip_morphology)


def _measure_central_cell(crop: np.ndarray) -> tuple[int, float]:
    """Return the number and the mean intensity of the pixels near the centre of `crop` that exceed half its peak.

    The background is the 10th percentile of `crop`, and the peak is the 95th percentile of its core.
    """
    smoothed = ndimage.gaussian_filter(crop, 0.7)
    background_rank = smoothed.size // 10
    smoothed -= np.partition(smoothed.ravel(), background_rank)[background_rank]
    core_values = np.sort(smoothed[_DISTANCE_DIAMETERS < _CORE_RADIUS_DIAMETERS])
    peak = core_values[-len(core_values) // 20]
    cell_values = smoothed[(_DISTANCE_DIAMETERS < _CELL_RADIUS_DIAMETERS) & (smoothed > 0.5 * peak)]
    return cell_values.size, cell_values.mean() if cell_values.size else np.nan


def _to_display_range(strips: np.ndarray) -> np.ndarray:
    """Convert `(events, times, y, x)` `strips` to uint8, with white at the maximum of each event's central region."""
    strips = strips.astype(np.float32)
    centre = slice(CROP_PX // 4, -CROP_PX // 4)
    white_levels = strips[:, :, centre, centre].max(axis=(1, 2, 3), keepdims=True, initial=1e-3)
    return (255 * (strips / white_levels).clip(0, 1) ** _STRIP_GAMMA).astype(np.uint8)
