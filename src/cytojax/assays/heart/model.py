"""A trained ensemble of SegNets that labels the lumens of the two chambers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from cytojax.assays.heart import kernels
from cytojax.assays.heart.preprocessing import PreprocessedRecording, Recording, pad_to_input_size
from cytojax.assays.heart.settings import CHAMBER_LABELS, CHAMBERS, SHIPPED_MODEL
from cytojax.models import SegNet, SegNetConfig
from cytojax.runtime.checkpoints import Checkpoint
from cytojax.runtime.inference import apply_batched
from cytojax.stats.metrics import IGNORE

_MIN_THRESHOLD = 0.2
_MAX_THRESHOLD = 0.9
_CPU_BATCH_SIZE = 5
_ACCELERATOR_BATCH_SIZE = 32


class Segmenter(Checkpoint):
    """An ensemble of one SegNet or more, whose class probabilities are averaged. Get one from `Segmenter.load`."""

    task = "heart"
    shipped_name = SHIPPED_MODEL

    @property
    def config(self) -> SegNetConfig:
        """The architecture of each member."""
        return self.card.build_config(SegNetConfig)

    def segment(self, recording: Recording, frames: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """Label selected frames of a recording, without the 3-D correction that `analyse` applies.

        Args:
            recording: `(t, z, y, x)` or `(t, y, x)` raw intensities, or a list with a `(t, y, x)` movie for each plane.
            frames: The `(t, z)` index of each frame to label.

        Returns:
            A `(y, x)` uint8 image for each frame, in the recording's pixels: 0 background, 1 atrium and 2 ventricle.

        Raises:
            InputError: `recording` has an unsupported shape.
        """
        preprocessed = PreprocessedRecording(recording)
        predicted = self.label_frames(np.concatenate([preprocessed.read_frames(z, [t]) for t, z in frames]))
        return [preprocessed.crop_box.restore_labels(labels, preprocessed.reader.frame_shape) for labels in predicted]

    def label_frames(self, frames: np.ndarray) -> np.ndarray:
        """Label frames that have already been cropped and normalised.

        Args:
            frames: `(t, y, x)` float32 intensities from about 0 to 1, with at most 160 pixels a side.

        Returns:
            `(t, y, x)` uint8 labels: 0 background, 1 atrium and 2 ventricle.
        """
        thresholds = np.array([self.card.thresholds[name] for name in CHAMBERS], np.float32)
        return self._apply_kernel(partial(kernels.predict_labels, thresholds=thresholds), frames)

    def fit_thresholds(self, frames: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Fit, for each chamber, the lumen probability at which its predicted area equals its labelled area.

        Dice would be the wrong criterion: outlines that are all half a pixel too wide have a high Dice, but give
        volumes that are 5% too large.

        Args:
            frames: As for `label_frames`.
            labels: The `(t, y, x)` true labels, with 255 for pixels to ignore.

        Returns:
            A threshold from 0.2 to 0.9 for `atrium` and for `ventricle`.
        """
        lumen_probability, chamber_labels = self._apply_kernel(kernels.predict_lumen, frames)
        thresholds = {}
        for name, label in zip(CHAMBERS, CHAMBER_LABELS, strict=True):
            candidates = lumen_probability[(chamber_labels == label) & (labels != IGNORE)]
            descending = np.sort(np.pad(candidates, (0, 1)))[::-1]  # The appended 0 serves if candidates are too few.
            labelled_area = int(np.count_nonzero(labels == label))
            threshold = descending[min(labelled_area, len(candidates))]
            thresholds[name] = round(float(np.clip(threshold, _MIN_THRESHOLD, _MAX_THRESHOLD)), 3)
        return thresholds

    def describe_scores(self) -> str:
        """Return one sentence with each chamber's Dice coefficient on held-out frames."""
        scores = ", ".join(f"{name} {dice:.2f}" for name, dice in self.card.scores["validation_dice"].items())
        if self.card.training.get("folds"):
            return f"Dice in cross-validation: {scores or 'undefined'}."
        return f"Dice on the validation frames that selected the best epoch: {scores or 'undefined'}."

    def _apply_kernel(self, kernel: Callable[..., Any], frames: np.ndarray) -> Any:
        """Apply `kernel` to `frames` padded to the network's input size, and crop its outputs to their shape."""
        is_cpu = jax.tree.leaves(self.stacked_variables)[0].device.platform == "cpu"
        outputs = apply_batched(
            partial(kernel, self.stacked_variables, network=SegNet(self.config)),
            pad_to_input_size(frames, mode="edge"),
            batch_size=_CPU_BATCH_SIZE if is_cpu else _ACCELERATOR_BATCH_SIZE,
        )
        _, height, width = frames.shape
        return jax.tree.map(lambda output: output[:, :height, :width], outputs)
