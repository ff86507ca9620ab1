"""Score label images and models against reference labels, as in section 2.9 of the paper."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from cytojax.assays.axons.examples import Example
from cytojax.assays.axons.labels import CLASSES, IGNORE
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.overlays import CLASS_LEGEND, render_class_overlay
from cytojax.assays.axons.preprocessing import compute_fingerprint
from cytojax.assays.axons.settings import Settings
from cytojax.assays.common.evaluation import ModelScores, SegmentedImage, score_segmentations
from cytojax.errors import InputError, prefix_errors
from cytojax.runtime.progress import track_progress
from cytojax.stats.metrics import SegmentationMetrics, is_foreground
from cytojax.train.split import is_in_training_data

METRICS = SegmentationMetrics(CLASSES)
DEFAULT_THRESHOLD = 0.5
_CANDIDATE_THRESHOLDS = np.arange(4, 17) / 20
_THRESHOLD_PENALTY = 0.002  # It keeps the threshold near the default where F1 does not depend on it.


def score_labels(found: Iterable[np.ndarray], truth: Iterable[np.ndarray]) -> pd.DataFrame:
    """Compute the F1, precision and recall of the foreground and of each class.

    Args:
        found: The predicted label images.
        truth: A reference for each, in the same shape. Pixels that are `IGNORE` are not scored, and an image with
            `UNION` counts only for the foreground.

    Returns:
        A row for each `class`, starting with `foreground`. `f1` pools the pixels of all images, and `precision` and
        `recall` are means over the images.

    >>> score_labels([np.array([0, 1, 1, 2])], [np.array([1, 1, 2, 2])])["f1"].round(2).tolist()
    [0.86, 0.5, 0.67, nan]
    """
    return METRICS.score_labels(found, truth)


def fit_threshold(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return the threshold in [0.2, 0.8] with the best pooled F1, for `pairs` of foreground probability and labels."""
    true_positives = np.zeros(len(_CANDIDATE_THRESHOLDS))
    total_areas = np.zeros(len(_CANDIDATE_THRESHOLDS))
    for probabilities, labels in pairs:
        labelled = probabilities[labels != IGNORE]
        foreground = probabilities[is_foreground(labels)]
        true_positives += [np.count_nonzero(foreground > threshold) for threshold in _CANDIDATE_THRESHOLDS]
        total_areas += [np.count_nonzero(labelled > threshold) + len(foreground) for threshold in _CANDIDATE_THRESHOLDS]
    f1 = 2 * true_positives / np.maximum(total_areas, 1)
    penalties = _THRESHOLD_PENALTY * np.abs(_CANDIDATE_THRESHOLDS - DEFAULT_THRESHOLD)
    return float(_CANDIDATE_THRESHOLDS[np.argmax(f1 - penalties)])


def score_axon_model(raters: Mapping[str, Sequence[Example]], settings: Settings) -> ModelScores:
    """Score a segmentation model against the labels of one rater or several.

    Args:
        raters: Each rater's examples, by name. All have the same images in the same order.
        settings: Gives `model` and `window_px`.

    Returns:
        The scores, with a note if the model was trained or validated on some of the images.

    Raises:
        InputError: The model cannot be loaded, or an image has no labels or does not suit it.
    """
    model = Segmenter.load(settings.model)

    def segment_image(index: int) -> SegmentedImage:
        examples = [rater_examples[index] for rater_examples in raters.values()]
        example = examples[0]
        with prefix_errors(example.name):
            rater_labels = [get_labels(rater_example) for rater_example in examples]
            predicted = model.segment(example.image, pixel_size_um=example.pixel_size_um, window_px=settings.window_px)
        fingerprint = compute_fingerprint(example.image)
        return SegmentedImage(
            name=example.name,
            predicted=model.as_drawn(predicted),
            rater_labels=rater_labels,
            render_overlay=partial(render_class_overlay, example.image),
            is_in_training_data=is_in_training_data(model.card, fingerprint=fingerprint, subject=example.subject),
        )

    indices = track_progress(range(len(next(iter(raters.values())))), "Scoring")
    return score_segmentations(map(segment_image, indices), list(raters), METRICS, CLASS_LEGEND)


def get_labels(example: Example) -> np.ndarray:
    """Return the labels of `example`, or raise `InputError` if it has none."""
    if example.labels is None:
        raise InputError("it has no labels")
    return example.labels
