"""Score a model against the labels of one rater or several."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytojax.errors import InputError
from cytojax.report.page import Figure, Page, Section, format_count
from cytojax.stats.metrics import SegmentationMetrics
from cytojax.train.split import describe_leakage

_MAX_SHOWN_IMAGES = 8
_METHODS = (
    "F1, which is the Dice coefficient, pools the pixels of all images. Precision and recall are means over the "
    "images in which they are defined. A consensus excludes the pixels on which its raters disagree."
)


class ModelScores(NamedTuple):
    """The outcome of `cytojax evaluate`."""

    table: pd.DataFrame
    """The contents of `scores.csv`."""
    notes: list[str]
    """Caveats, such as leakage from the training set."""
    build_report: Callable[[], Page]
    """Builds the report, only if one is to be written."""


class SegmentedImage(NamedTuple):
    """One image with the model's labels and the raters'."""

    name: str
    """Its caption in the report."""
    predicted: np.ndarray
    """The model's `(y, x)` labels."""
    rater_labels: Sequence[np.ndarray]
    """Each rater's `(y, x)` labels."""
    render_overlay: Callable[[np.ndarray, str], Figure]
    """Renders the image with the given labels and caption."""
    is_in_training_data: bool
    """Whether the model was trained or validated on it."""


def score_segmentations(
    images: Iterable[SegmentedImage], rater_names: Sequence[str], metrics: SegmentationMetrics, legend: str
) -> ModelScores:
    """Score the model against the raters' consensus and, if there are several, each rater against the others.

    Args:
        images: The images to score. Only the few that the report shows are kept in memory.
        rater_names: A name for each entry of `SegmentedImage.rater_labels`.
        metrics: The classes to score.
        legend: A sentence that explains the colours of the overlays.

    Returns:
        A table with a row for each `scored`, `against` and `class`, starting with the model against all raters.

    Raises:
        InputError: `images` is empty.
    """
    confusion_counts = defaultdict(list)
    shown_images: list[SegmentedImage] = []
    is_seen = []
    for image in images:
        labels_by_rater = dict(zip(rater_names, image.rater_labels, strict=True))
        for names, scored, reference in _iter_comparisons(image.predicted, labels_by_rater, metrics):
            confusion_counts[names].append(metrics.count_confusion(scored, reference))
        is_seen.append(image.is_in_training_data)
        if len(shown_images) < _MAX_SHOWN_IMAGES:
            shown_images.append(image)
    if not is_seen:
        raise InputError(f"no frame has been labelled by every rater: {', '.join(rater_names)}")

    tables = {
        names: metrics.tabulate_scores(np.array(counts)).set_index("class")
        for names, counts in confusion_counts.items()
    }
    table = pd.concat(tables, names=["scored", "against"]).reset_index()
    notes = describe_leakage(is_seen, "image")

    def build_report() -> Page:
        figures = []
        for image in shown_images:
            figures.append(image.render_overlay(metrics.compute_consensus(image.rater_labels), f"{image.name}: labels"))
            figures.append(image.render_overlay(image.predicted, f"{image.name}: model"))
        f1_by_class = table.drop_duplicates("class").set_index("class")["f1"].dropna()
        f1_text = ", ".join(f"{name} {f1:.3f}" for name, f1 in f1_by_class.items()) or "undefined"
        summary = f"F1 on {format_count(len(is_seen), 'image')}: {f1_text}."
        sections = [Section("Labels and model", legend, figures), Section("Scores", table=table)]
        return Page("Model against labels", [summary], sections, _METHODS, notes)

    return ModelScores(table, notes, build_report)


def _iter_comparisons(
    predicted: np.ndarray, labels_by_rater: dict[str, np.ndarray], metrics: SegmentationMetrics
) -> Iterator[tuple[tuple[str, str], np.ndarray, np.ndarray]]:
    """Yield the two names and label images of each comparison between `predicted` and `labels_by_rater`."""
    yield ("model", " + ".join(labels_by_rater)), predicted, metrics.compute_consensus(labels_by_rater.values())
    if len(labels_by_rater) == 1:
        return
    for name, labels in labels_by_rater.items():
        others = {other: other_labels for other, other_labels in labels_by_rater.items() if other != name}
        consensus = metrics.compute_consensus(others.values())
        yield ("model", name), predicted, labels
        yield (name, " + ".join(others)), labels, consensus
        if len(others) > 1:
            yield ("model", " + ".join(others)), predicted, consensus
