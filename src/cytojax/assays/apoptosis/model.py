"""The trained detector, and its application to every proposal of a movie."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from cytojax.assays.apoptosis import kernels
from cytojax.assays.apoptosis.blobs import FRAME_ALIGNMENT_PX
from cytojax.assays.apoptosis.preprocessing import PreprocessedMovie, extract_crop, preprocess_movie
from cytojax.assays.apoptosis.settings import PRESETS, Settings
from cytojax.io.lazy_array import LazyArray
from cytojax.models import SequenceNetConfig
from cytojax.runtime.checkpoints import Checkpoint
from cytojax.runtime.inference import apply_batched

_BATCH_SIZE = 128


class Predictions(NamedTuple):
    """The network's outputs for `n` sequences. Times are in eighths of the window."""

    logits: np.ndarray
    """`(n,)` logits of a death."""
    time_since_onset: np.ndarray
    """`(n,)` times from the onset of the death to the central frame."""
    time_until_end: np.ndarray
    """`(n,)` times from the central frame to the end of the death."""


def round_to_feature_grid(coordinates: np.ndarray, config: SequenceNetConfig) -> np.ndarray:
    """Round `coordinates` to crop centres, which are multiples of `config.stride` if crops share features."""
    stride = config.stride if config.shares_features else 1
    return stride * np.rint(coordinates / stride).astype(int)


class Detector(Checkpoint):
    """An ensemble of one or more networks that classify sequences of five crops.

    It has three outputs for a sequence, each the mean over the members: the logit of a death, the time since its onset
    and the time until its end. Times are in eighths of the window.
    """

    task = "apoptosis"
    shipped_name = PRESETS["in_vitro"].model

    @functools.cached_property
    def config(self) -> SequenceNetConfig:
        """The architecture."""
        return self.card.build_config(SequenceNetConfig)

    def get_threshold(self, settings: Settings) -> float:
        """Return `settings.threshold`, or else the model's probability threshold."""
        return settings.threshold or self.card.thresholds["death"]

    def preprocess_movie(
        self,
        pixels: LazyArray,
        interval_s: float | None = None,
        cell_px: float | None = None,
        window_min: float | None = None,
    ) -> PreprocessedMovie:
        """Prepare a movie for this model.

        Args:
            pixels: `(t, y, x)` or `(t, z, y, x)` grey levels.
            interval_s: The time between frames. By default, an eighth of the window.
            cell_px: The cell diameter in pixels. By default, it is estimated.
            window_min: The duration of a sequence in minutes. By default, the model's.

        Returns:
            The movie with its preprocessing constants.

        Raises:
            InputError: The movie is blank or too short, its frames are too far apart, or it shows no cells.
        """
        preprocessing = self.card.preprocessing
        return preprocess_movie(
            pixels,
            cell_px=cell_px,
            model_cell_px=preprocessing["cell_px"],
            window_min=window_min or preprocessing["window_min"],
            frame_interval_s=interval_s,
        )

    def classify_crops(self, crops: np.ndarray) -> np.ndarray:
        """Classify sequences of crops independently of one another.

        Args:
            crops: `(n, 5, config.crop, config.crop)` normalised intensities, from about 0 to 1.

        Returns:
            `(n, 3)` float32 outputs.
        """
        return apply_batched(self._classify_batch, crops.astype(np.float32), batch_size=_BATCH_SIZE)

    def scan_movie(
        self,
        movie: PreprocessedMovie,
        read_step: Callable[[int], np.ndarray],
        get_coordinates: Callable[[int], np.ndarray],
    ) -> Iterator[np.ndarray]:
        """Classify the proposals of every step of a movie.

        If the architecture allows it, a frame's features are computed once and shared by all its crops, in all five
        sequences that contain it. Only the frames within the current window are kept in memory.

        Args:
            movie: The result of `preprocess_movie`.
            read_step: Returns the resized, normalised `(y, x)` frame of a step. It is called once a step, in order.
            get_coordinates: Returns the `(n, 2)` `y, x` of a step's proposals, in resized-frame pixels. It is called
                after `read_step` for that step.

        Yields:
            The `(n, 3)` float32 outputs of each step.
        """
        config = self.config
        inputs_by_step: dict[int, Any] = {}
        for step in range(movie.step_count):
            sequence_steps = movie.get_sequence_steps(step).tolist()
            for next_step in range(max(inputs_by_step, default=-1) + 1, sequence_steps[-1] + 1):
                frame = read_step(next_step)
                inputs_by_step[next_step] = self._encode_frame(frame) if config.shares_features else frame
            inputs_by_step = {key: value for key, value in inputs_by_step.items() if key >= sequence_steps[0]}
            inputs = [inputs_by_step[sequence_step] for sequence_step in sequence_steps]
            centres = round_to_feature_grid(get_coordinates(step), config)
            if config.shares_features:
                classify = functools.partial(self._classify_from_features, inputs)
            else:
                classify = functools.partial(self._classify_from_frames, np.stack(inputs))
            yield apply_batched(classify, centres, batch_size=_BATCH_SIZE)

    def describe_scores(self) -> str:
        """Return one sentence on the held-out scores of sequences and of events."""
        scores = self.card.scores
        crops = scores["crops"]
        events = scores["events"]
        return (
            f"On {scores['against']}: balanced accuracy {crops['balanced_accuracy']:.3f} and AUC {crops['auc']:.3f} on "
            f"sequences; {events['found']} of {events['deaths']} deaths found, and {events['false']} of "
            f"{events['events']} events false."
        )

    def _encode_frame(self, frame: np.ndarray) -> jax.Array:
        """Return the features of `frame`, padded so that the window at `centre // stride` is that of its crop."""
        margin = self.config.crop // 2
        padding = [(margin, margin + self.config.stride + -length % FRAME_ALIGNMENT_PX) for length in frame.shape]
        return kernels.encode_frame(self.stacked_variables, np.pad(frame, padding), self.config)

    def _classify_from_features(self, features: list[jax.Array], centres: np.ndarray) -> jax.Array:
        windows = kernels.extract_feature_windows(features, centres // self.config.stride, self._feature_window_shape)
        return kernels.classify_feature_windows(self.stacked_variables, windows, self.config)

    def _classify_from_frames(self, frames: np.ndarray, centres: np.ndarray) -> jax.Array:
        return self._classify_batch(np.stack([extract_crop(frames, centre, self.config.crop) for centre in centres]))

    def _classify_batch(self, crops: np.ndarray) -> jax.Array:
        return kernels.classify_crops(self.stacked_variables, crops, self.config)

    @functools.cached_property
    def _feature_window_shape(self) -> tuple[int, ...]:
        """The `(y, x, channels)` shape of one member's features of one crop."""
        crop = jax.ShapeDtypeStruct((self.config.crop, self.config.crop), np.float32)
        return kernels.encode_frame.eval_shape(self.stacked_variables, crop, self.config).shape[1:]
