"""Measure one movie: propose cells, classify them, link the detections and describe the events."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import expit

from cytojax.assays.apoptosis.model import Detector, Predictions
from cytojax.assays.apoptosis.morphology import FilmStrips, Morphology, measure_events
from cytojax.assays.apoptosis.preprocessing import PreprocessedMovie
from cytojax.assays.apoptosis.quality import FrameQuality, MovieQuality, measure_frame_quality, summarise_quality
from cytojax.assays.apoptosis.settings import Settings
from cytojax.assays.apoptosis.tracking import DETECTION_DTYPE, get_final_positions, link_detections, tabulate_events
from cytojax.io.lazy_array import LazyArray

_MIN_RECORDED_PROBABILITY = 0.05
_MAX_QUALITY_FRAME_COUNT = 16
_REMAINS_RADIUS_DIAMETERS = 0.6


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The result for one movie. Coordinates are `y, x` in input pixels, and frames count from 0."""

    events: np.ndarray
    """A record for each event: `event`, `y`, `x`, `start_frame`, `end_frame`, `probability` and `detections`."""
    tracks: np.ndarray
    """A record for each event and frame: `event`, `frame`, `y` and `x`."""
    detections: np.ndarray
    """`(n, 4)` float32: the frame, y, x and probability of each proposal whose probability exceeds 0.05."""
    track_morphology: Morphology
    """The cell's area and brightness at each record of `tracks`."""
    film_strips: FilmStrips
    """Eight images of each event."""
    cells_at_risk: np.ndarray
    """`(t,)` numbers of cells whose death has not begun before each frame."""
    quality: MovieQuality
    """The quality measures and their score."""
    frame_shape: tuple[int, ...]
    """The height and width of the movie."""
    cell_px: float
    """The cell diameter in pixels."""
    frame_stride: int
    """The number of frames between those that were analysed."""
    window_frames: float
    """The duration of a sequence, in frames."""

    @property
    def frame_count(self) -> int:
        """The length of the movie."""
        return len(self.cells_at_risk)


class _ScanResult(NamedTuple):
    """The `DETECTION_DTYPE` records of a movie, each step's cell coordinates, and the quality of some frames."""

    detections: np.ndarray
    cells_by_step: list[np.ndarray]
    frame_qualities: list[FrameQuality]


def detect(
    movie: LazyArray,
    settings: Settings = Settings(),
    *,
    frame_interval_s: float | None = None,
    model: Detector | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Detect the cell deaths in one movie.

    Args:
        movie: `(t, y, x)` or `(t, z, y, x)` grey levels. The array may be lazy.
        settings: The model, and the detection and linking settings.
        frame_interval_s: The time between frames. By default, an eighth of the window.
        model: A loaded model to use instead of `settings.model_name`.

    Returns:
        The events, with `event`, `y`, `x`, `start_frame`, `end_frame`, `probability` and `detections`; and their
        tracks, with `event`, `frame`, `y` and `x`. Coordinates are in input pixels, and frames count from 0.

    Raises:
        InputError: The movie is blank or too short, its frames are too far apart, or it shows no cells.
    """
    model = model or Detector.load(settings.model_name)
    preprocessed = model.preprocess_movie(movie, frame_interval_s, settings.cell_size_px, settings.window_min)
    return find_events(_scan_movie(preprocessed, model).detections, preprocessed, settings, model)


def measure_movie(
    pixels: LazyArray, settings: Settings, frame_interval_s: float | None, model: Detector
) -> Measurement:
    """Detect and describe the deaths in one movie, with the features of only one window in memory at a time.

    Args:
        pixels: `(t, y, x)` or `(t, z, y, x)` grey levels.
        settings: The detection and linking settings.
        frame_interval_s: The time between frames, if it is known.
        model: The detector.

    Returns:
        The events, their morphology, and the movie's cell counts and quality.

    Raises:
        InputError: The movie is blank or too short, its frames are too far apart, or it shows no cells.
    """
    movie = model.preprocess_movie(pixels, frame_interval_s, settings.cell_size_px, settings.window_min)
    detections, cells_by_step, frame_qualities = _scan_movie(movie, model)
    events, tracks = find_events(detections, movie, settings, model)
    track_morphology, film_strips = measure_events(movie, events, tracks)
    cells_at_risk = _count_cells_at_risk(cells_by_step, events, tracks, movie)
    cell_count = float(np.median([len(cells) for cells in cells_by_step]))
    cell_area_fraction = np.pi / 4 * movie.cell_px**2 / math.prod(movie.frame_shape)
    detection_columns = [detections["frame"], detections["position"], detections["probability"]]
    return Measurement(
        events=events.to_records(index=False),
        tracks=tracks.to_records(index=False),
        detections=np.column_stack(detection_columns).astype(np.float32),
        track_morphology=track_morphology,
        film_strips=film_strips,
        cells_at_risk=cells_at_risk.repeat(movie.frame_stride)[: movie.frame_count],
        quality=summarise_quality(frame_qualities, cell_count, movie.noise_std, cell_area_fraction),
        frame_shape=movie.frame_shape,
        cell_px=float(movie.cell_px),
        frame_stride=movie.frame_stride,
        window_frames=movie.window_frames,
    )


def build_detections(movie: PreprocessedMovie, steps: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the `DETECTION_DTYPE` records of `movie` with a probability above 0.05.

    `steps` gives each step's proposal coordinates in resized-frame pixels, and the network's outputs for them.
    """
    parts = []
    for step, (coordinates, outputs) in enumerate(steps):
        predictions = Predictions(*outputs.T)
        detections = np.zeros(len(outputs), DETECTION_DTYPE)
        detections["frame"] = step * movie.frame_stride
        detections["position"] = movie.to_input_coordinates(coordinates)
        detections["probability"] = expit(predictions.logits.astype(float))
        detections["onset_frame"] = detections["frame"] - movie.time_unit_frames * predictions.time_since_onset
        detections["end_frame"] = detections["frame"] + movie.time_unit_frames * predictions.time_until_end
        parts.append(detections[detections["probability"] > _MIN_RECORDED_PROBABILITY])
    return np.concatenate(parts)


def find_events(
    detections: np.ndarray, movie: PreprocessedMovie, settings: Settings, model: Detector
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events and tracks of the `detections` in `movie` that pass the threshold of `settings` or `model`."""
    accepted = detections[detections["probability"] > model.get_threshold(settings)]
    linked_detections = link_detections(accepted, movie.cell_px, movie.time_unit_frames, settings)
    return tabulate_events(linked_detections, movie.frame_count)


def _scan_movie(movie: PreprocessedMovie, model: Detector) -> _ScanResult:
    """Apply `model` to `movie` in one pass, which also finds its cells and measures its quality."""
    quality_stride = math.ceil(movie.step_count / _MAX_QUALITY_FRAME_COUNT)
    pending_coordinates: dict[int, np.ndarray] = {}
    cells_by_step = []
    frame_qualities = []

    def read_step(step: int) -> np.ndarray:
        frame = movie.read_frame(step * movie.frame_stride)
        resized_frame = movie.resize_plane(frame)
        coordinates, is_cell = movie.propose_cells(resized_frame)
        pending_coordinates[step] = coordinates
        cells = movie.to_input_coordinates(coordinates[is_cell]).astype(np.float32)
        cells_by_step.append(cells)
        if step % quality_stride == 0:
            frame_qualities.append(measure_frame_quality(frame, cells, movie.cell_px))
        return resized_frame

    outputs_by_step = model.scan_movie(movie, read_step, pending_coordinates.__getitem__)
    steps = ((pending_coordinates.pop(step), outputs) for step, outputs in enumerate(outputs_by_step))
    detections = build_detections(movie, steps)
    return _ScanResult(detections, cells_by_step, frame_qualities)


def _count_cells_at_risk(
    cells_by_step: list[np.ndarray], events: pd.DataFrame, tracks: pd.DataFrame, movie: PreprocessedMovie
) -> np.ndarray:
    """Count each step's cells in `cells_by_step`, excluding the remains of the `events` that began before that step."""
    remains = get_final_positions(tracks)
    start_frames = events["start_frame"].to_numpy()
    radius_px = _REMAINS_RADIUS_DIAMETERS * movie.cell_px
    counts = []
    for step, cells in enumerate(cells_by_step):
        has_started = start_frames < step * movie.frame_stride
        distances, cell_indices = KDTree(cells).query(remains[has_started], distance_upper_bound=radius_px)
        counts.append(len(cells) - len(np.unique(cell_indices[np.isfinite(distances)])))
    return np.array(counts)
