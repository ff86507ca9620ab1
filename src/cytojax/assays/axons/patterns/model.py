"""The trained pattern ensemble, applied to the labels of a movie."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from cytojax.assays.axons import kernels
from cytojax.assays.axons.labels import CLASSES, PATTERNS
from cytojax.assays.axons.patterns import windows
from cytojax.assays.axons.settings import SHIPPED_PATTERN_MODEL
from cytojax.models import PatternNetConfig
from cytojax.runtime.checkpoints import Checkpoint
from cytojax.runtime.inference import apply_batched

_BATCH_SIZE = 256
_TARGET_EXAMPLE_COUNT = 120


class PatternMap(NamedTuple):
    """The patterns of one movie. A pixel may have no pattern, or several."""

    whole: np.ndarray
    """`(y, x)` booleans: the pixels that are axon or swelling at the start."""
    degenerated: np.ndarray
    """`(y, x)` booleans: the fragmentation mask, which is those of them that degenerate."""
    patterns: np.ndarray
    """`(y, x, 4)` booleans within the fragmentation mask: granular, retraction, swelling and transport."""
    examples: dict[str, np.ndarray]
    """`PatternClassifier.describe`, as float16, of an even subsample of the windows; empty if nothing degenerated."""


class PatternClassifier(Checkpoint):
    """An ensemble of GRU encoders with attention decoders. `PatternClassifier.load()` gives the shipped one."""

    task = "patterns"
    shipped_name = SHIPPED_PATTERN_MODEL

    @property
    def config(self) -> PatternNetConfig:
        """The architecture."""
        return self.card.build_config(PatternNetConfig)

    def describe(self, histograms: np.ndarray) -> dict[str, np.ndarray]:
        """Apply the ensemble to windows.

        Args:
            histograms: `(n, config.steps, 16)` label transitions, from `ops.transition_histograms`.

        Returns:
            `probabilities`, `(n, 4)`: the members' mean for each pattern, or 0 for one that was not learned.
            `features`, `(n, features)`: the output of the first member's decoder.
            `shares`, `(n, config.steps, 4)`: the fraction of the window in each class after each step.
        """
        config = self.config
        predict_batch = partial(kernels.predict_patterns, self.stacked_variables, config=config)
        probabilities, features = apply_batched(predict_batch, histograms.astype(np.float32), batch_size=_BATCH_SIZE)
        return {
            "probabilities": probabilities * np.isin(PATTERNS, self.card.learned_classes),
            "features": features,
            "shares": histograms.reshape(-1, config.steps, len(CLASSES), len(CLASSES)).sum(axis=2),
        }

    def classify(self, labels: np.ndarray) -> PatternMap:
        """Classify the degenerated pixels of a movie.

        Args:
            labels: The `(t, y, x)` labels of an aligned movie. They are resampled to `config.steps + 1` frames.

        Returns:
            The fragmentation mask, and the mask of each pattern.
        """
        labels = labels[windows.select_even_frames(np.arange(len(labels)), self.config.steps)]
        is_intact, is_degenerated = windows.compute_fragmentation_mask(labels)
        cell_mask = windows.sum_cells(is_degenerated) > 0
        cell_patterns = np.zeros((*cell_mask.shape, len(PATTERNS)), bool)
        example_stride = max(1, cell_mask.sum() // _TARGET_EXAMPLE_COUNT)
        example_parts = []
        for cells, histograms in windows.iter_window_histograms(labels, cell_mask):
            outputs = self.describe(histograms)
            cell_patterns[cells] = outputs["probabilities"] > self.card.thresholds["pattern"]
            example_parts.append(
                {name: values[::example_stride].astype(np.float16) for name, values in outputs.items()}
            )

        height, width = is_degenerated.shape
        patterns = cell_patterns.repeat(windows.CELL_PX, axis=0).repeat(windows.CELL_PX, axis=1)[:height, :width]
        examples = jax.tree.map(lambda *parts: np.concatenate(parts), *example_parts) if example_parts else {}
        return PatternMap(is_intact, is_degenerated, patterns & is_degenerated[..., None], examples)

    def describe_scores(self) -> str:
        """Return one sentence with the F1 of each pattern on the held-out clips."""
        scores = self.card.scores
        f1_text = ", ".join(f"{name} {values['f1']:.2f}" for name, values in scores["clips"].items())
        return f"F1 on {scores['against']}: {f1_text or 'undefined'}."
