"""Score a heart model against labelled frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from cytojax.assays.common.evaluation import ModelScores, SegmentedImage, score_segmentations
from cytojax.assays.heart.dataset import Example
from cytojax.assays.heart.model import Segmenter
from cytojax.assays.heart.preprocessing import FrameReader
from cytojax.assays.heart.settings import CLASSES, COLOUR_LEGEND, LABEL_COLOURS, Settings
from cytojax.report.overlays import render_label_overlay
from cytojax.report.page import Figure
from cytojax.runtime.progress import track_progress
from cytojax.stats.metrics import SegmentationMetrics
from cytojax.train.split import is_in_training_data

_METRICS = SegmentationMetrics(CLASSES)


def score_labels(found: Iterable[np.ndarray], truth: Iterable[np.ndarray]) -> pd.DataFrame:
    """Compute the Dice coefficient, precision and recall of the lumen and of each chamber.

    Args:
        found: The predicted `(y, x)` label images: 0 background, 1 atrium and 2 ventricle.
        truth: A reference for each, in the same shape. Pixels of 255 are not scored.

    Returns:
        A row for each `class`, starting with `foreground`. `f1` is Dice pooled over all images, and `precision` and
        `recall` are means over the images.
    """
    return _METRICS.score_labels(found, truth)


def score_heart_model(raters: Mapping[str, Sequence[Example]], settings: Settings) -> ModelScores:
    """Score a model on the frames that every rater has labelled.

    Args:
        raters: Each rater's examples, by the rater's name. All have the same recordings in the same order.
        settings: Its `model` is the one to score.

    Returns:
        The scores for each class and pair of raters, with a note if the model was trained on some of the recordings.

    Raises:
        InputError: The model or a recording cannot be read, or no frame has been labelled by every rater.
    """
    model = Segmenter.load(settings.model)
    recording_count = len(next(iter(raters.values())))
    images = (
        image
        for index in track_progress(range(recording_count), "Scoring")
        for image in _iter_segmented_frames(model, [examples[index] for examples in raters.values()])
    )
    return score_segmentations(images, list(raters), _METRICS, COLOUR_LEGEND)


def _iter_segmented_frames(model: Segmenter, rater_examples: Sequence[Example]) -> Iterator[SegmentedImage]:
    """Yield the prediction of `model` for each frame of one recording that all `rater_examples` have labelled."""
    example = rater_examples[0]
    frames = [frame for frame in example.labels if all(frame in other.labels for other in rater_examples)]
    if not frames:
        return
    reader = FrameReader(example.recording)
    is_seen = is_in_training_data(
        model.card, fingerprint=reader.compute_fingerprint(), name=example.name, subject=example.subject
    )
    for (t, z), predicted in zip(frames, model.segment(example.recording, frames), strict=True):
        yield SegmentedImage(
            name=f"{example.name}, plane {z}, frame {t}",
            predicted=predicted,
            rater_labels=[other.labels[t, z] for other in rater_examples],
            render_overlay=partial(_render_overlay, reader.read_frame(t, z)),
            is_in_training_data=is_seen,
        )


def _render_overlay(frame: np.ndarray, labels: np.ndarray, caption: str) -> Figure:
    return render_label_overlay(frame, labels, LABEL_COLOURS, caption)
