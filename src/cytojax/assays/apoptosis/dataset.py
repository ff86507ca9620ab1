"""The training data: a target for each proposal of an annotated movie, and the sampling of batches."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from cytojax.assays.apoptosis.annotations import Example, build_death_tracks
from cytojax.assays.apoptosis.model import round_to_feature_grid
from cytojax.assays.apoptosis.preprocessing import PreprocessedMovie, extract_crop
from cytojax.errors import InputError
from cytojax.models import SequenceNetConfig

POSITIVE = 1
NEGATIVE = 0
IGNORED = -1
"""The label of a proposal near a death that is excluded from the classification loss."""

_MATCH_RADIUS_DIAMETERS = 0.5
_IGNORE_RADIUS_DIAMETERS = 0.85
# These times are in eighths of the window, and the intervals are relative to the onset.
_POSITIVE_INTERVAL = (0, 4)
_REGRESSION_INTERVAL = (-2, 6)
_IGNORE_INTERVAL = (-4, 9)
_DEFAULT_DURATION = 8
_MIN_OBSERVED_DURATION = 3
_TILT_PROBABILITY = 0.5
_MAX_TILT_DEGREES = 45


class LabelledMovie:
    """The steps of a movie at the model's cell size, with a row for each proposal of each step.

    Args:
        example: The movie and its deaths.
        movie: `example.movie`, preprocessed.

    Raises:
        InputError: `example.deaths` lacks a column, or has a point outside the movie.
    """

    def __init__(self, example: Example, movie: PreprocessedMovie) -> None:
        self.movie = movie
        self.deaths = build_death_tracks(example.deaths, example.movie.shape)
        frame_indices = range(0, movie.frame_count, movie.frame_stride)
        self.frames = np.stack([self._resize_for_storage(movie.read_frame(frame)) for frame in frame_indices])
        """`(steps, y, x)` float16 maximum projections."""
        self.z_step_px = (example.z_step_px or 0) * movie.scale
        """The distance between planes in resized pixels, or 0 if it is unknown."""
        self.volumes: np.ndarray | None = None
        """`(steps, z, y, x)` float16 volumes, if there are several planes at a known distance."""
        if self.z_step_px and len(example.movie.shape) == 4 and example.movie.shape[1] > 1:
            self.volumes = np.array([self._read_volume(frame) for frame in frame_indices])

        self.coordinates_by_step = [
            movie.propose_cells(self.get_frame(step)).coordinates for step in range(movie.step_count)
        ]
        """The `(n, 2)` `y, x` of each step's proposals, in resized pixels."""
        proposal_counts = [len(coordinates) for coordinates in self.coordinates_by_step]
        self._steps = np.repeat(np.arange(movie.step_count), proposal_counts)
        self._first_rows = np.cumsum([0, *proposal_counts])
        self.targets = np.tile(np.array([NEGATIVE, np.nan, np.nan], np.float32), (len(self._steps), 1))
        """`(proposals, 3)`: the label, the time since the onset and the time until the end, or NaN far from a death."""
        for _, track in self.deaths.groupby("event"):
            self._label_death(track)

    @property
    def labels(self) -> np.ndarray:
        """The first column of `targets`: `POSITIVE`, `NEGATIVE` or `IGNORED`."""
        return self.targets[:, 0]

    def get_frame(self, step: int) -> np.ndarray:
        """Return the resized frame of `step` as float32."""
        return self.frames[step].astype(np.float32)

    def extract_sequence(
        self, row: int, size: int, config: SequenceNetConfig, tilt_rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return the `(5, size, size)` crops of proposal `row`. With `tilt_rng`, half of the volumes are rotated."""
        step = int(self._steps[row])
        sequence_steps = self.movie.get_sequence_steps(step)
        centre = round_to_feature_grid(self.coordinates_by_step[step][row - self._first_rows[step]], config)
        if tilt_rng is None or self.volumes is None or tilt_rng.random() < 1 - _TILT_PROBABILITY:
            return np.stack([extract_crop(self.frames[index], centre, size) for index in sequence_steps])
        volumes = np.stack([extract_crop(self.volumes[index], centre, size) for index in sequence_steps])
        angle = np.radians(_MAX_TILT_DEGREES) * tilt_rng.random()
        return project_tilted(volumes, self.z_step_px, angle, tilt_rng.uniform(0, 2 * np.pi))

    def _resize_for_storage(self, plane: np.ndarray) -> np.ndarray:
        return self.movie.resize_plane(plane).astype(np.float16)

    def _read_volume(self, frame: int) -> list[np.ndarray]:
        volume = self.movie.normalise_intensity(np.asarray(self.movie.pixels[frame], np.float32))
        return [self._resize_for_storage(plane) for plane in volume]

    def _label_death(self, track: pd.DataFrame) -> None:
        """Set the targets around one death. Beyond the end of its `track`, the cell is the nearest proposal."""
        movie = self.movie
        time_unit = movie.time_unit_frames
        resized_cell_px = movie.cell_px * movie.scale
        track_frames = track["frame"].to_numpy(float)
        track_coordinates = movie.to_resized_coordinates(track[["y", "x"]].to_numpy(float))
        onset_frame = track_frames[0]
        end_frame = track_frames[-1] if len(track) > 1 else onset_frame + _DEFAULT_DURATION * time_unit
        step_frames = np.arange(movie.step_count) * movie.frame_stride
        times = (step_frames - onset_frame) / time_unit
        # A sequence shows the change only if the movie has a frame before the onset and several after it.
        is_observable = onset_frame >= 1 and times[-1] >= _MIN_OBSERVED_DURATION

        position = track_coordinates[0]
        for step in np.flatnonzero(_is_within(times, _IGNORE_INTERVAL)):
            frame = step_frames[step]
            if frame <= track_frames[-1]:
                position = np.array([np.interp(frame, track_frames, values) for values in track_coordinates.T])
            coordinates = self.coordinates_by_step[step]
            distances = cdist([position], coordinates)[0] / resized_cell_px
            rows = slice(self._first_rows[step], self._first_rows[step + 1])
            labels = self.labels[rows]
            labels[(distances < _IGNORE_RADIUS_DIAMETERS) & (labels == NEGATIVE)] = IGNORED
            if not (distances < _MATCH_RADIUS_DIAMETERS).any():
                continue
            nearest = distances.argmin()
            position = coordinates[nearest]
            if is_observable and _is_within(times[step], _REGRESSION_INTERVAL) and labels[nearest] != POSITIVE:
                label = POSITIVE if _is_within(times[step], _POSITIVE_INTERVAL) else IGNORED
                self.targets[rows.start + nearest] = label, times[step], (end_frame - frame) / time_unit


def _is_within(times: np.ndarray, interval: tuple[float, float]) -> np.ndarray:
    start, end = interval
    return (times >= start) & (times <= end)


def project_tilted(volumes: np.ndarray, z_step_px: float, angle: float, azimuth: float) -> np.ndarray:
    """Compute maximum projections along a tilted axis through the cell at the centre of each volume.

    A tilt compresses each plane and shifts it in proportion to its height, so it is one matrix product for each axis.

    Args:
        volumes: `(t, z, size, size)` crops.
        z_step_px: The distance between planes, in pixels.
        angle: The tilt from the z axis, in radians.
        azimuth: The direction of the tilt in radians, from the y axis towards the x axis.

    Returns:
        `(t, size, size)` projections.
    """
    _, plane_count, _, size = volumes.shape
    centre = size // 2
    offsets = np.arange(size) - centre
    core = slice(centre - 3, centre + 4)
    cell_plane = volumes[:, :, core, core].sum(axis=(0, 2, 3)).argmax()
    heights = z_step_px * (np.arange(plane_count) - cell_plane)

    def build_interpolation_matrices(axis_angle: float) -> np.ndarray:
        source_offsets = (offsets[None] - np.sin(axis_angle) * heights[:, None]) / np.cos(axis_angle)
        source_offsets = source_offsets.clip(offsets[0], offsets[-1])
        return np.maximum(1 - np.abs(source_offsets[..., None] - offsets), 0).astype(np.float32)

    row_matrices = build_interpolation_matrices(angle * np.cos(azimuth))
    column_matrices = build_interpolation_matrices(angle * np.sin(azimuth))
    return (row_matrices[None] @ volumes @ column_matrices.swapaxes(1, 2)[None]).max(axis=1)


class SequenceSampler:
    """Samples sequences with fixed proportions of positives, borderline cases, negatives and hard negatives.

    Args:
        movies: The movies to sample from.
        size: The side of the crops, in resized pixels.
        config: The architecture, which determines the grid of crop centres.
        errors: Each movie's `(proposals,)` absolute errors in probability, which weight the sampling; or `None`.

    Raises:
        InputError: `movies` have no positive or no negative proposal.
    """

    def __init__(
        self,
        movies: Sequence[LabelledMovie],
        size: int,
        config: SequenceNetConfig,
        errors: Sequence[np.ndarray] | None = None,
    ) -> None:
        self._movies = movies
        self._size = size
        self._config = config
        proposal_counts = [len(movie.targets) for movie in movies]
        self._movie_indices = np.repeat(np.arange(len(movies)), proposal_counts)
        self._rows = np.concatenate([np.arange(count) for count in proposal_counts])
        self._targets = np.concatenate([movie.targets for movie in movies])

        labels, times_since_onset, _ = self._targets.T
        is_positive = labels == POSITIVE
        is_negative = labels == NEGATIVE
        if not is_positive.any() or not is_negative.any():
            raise InputError(
                "the training and the validation movies must each have an annotated death and a surviving cell, but "
                f"one set has {is_positive.sum()} sequences of deaths and {is_negative.sum()} of other cells"
            )
        error = np.concatenate(errors) if errors else np.ones(len(labels))
        fractions_and_weights = [
            (0.3, is_positive * (1 + 4 * error)),
            (0.05, (labels == IGNORED) & np.isfinite(times_since_onset)),
            (0.25, is_negative),
            (0.4, is_negative * (np.sqrt(error) + 1e-4)),
        ]
        probabilities = sum(
            fraction * weights / max(weights.sum(), 1e-9) for fraction, weights in fractions_and_weights
        )
        self._cumulative_probabilities = np.cumsum(probabilities)

    def sample_batch(self, rng: np.random.Generator, count: int, *, tilt: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return `(count, 5, size, size)` sequences and their `(count, 3)` targets. `tilt` enables 3-D rotation."""
        cumulative = self._cumulative_probabilities
        indices = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
        tilt_rng = rng if tilt else None
        sequences = [
            self._movies[movie_index].extract_sequence(row, self._size, self._config, tilt_rng)
            for movie_index, row in zip(self._movie_indices[indices], self._rows[indices], strict=True)
        ]
        return np.stack(sequences), self._targets[indices]
