"""Score each kind of network against label files. Each function does what `cytojax evaluate` does for its model."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from cytojax.assays import apoptosis, axons, heart
from cytojax.assays.apoptosis.evaluation import score_detector
from cytojax.assays.axons.evaluation import score_axon_model
from cytojax.assays.common.evaluation import ModelScores
from cytojax.assays.heart.evaluation import score_heart_model
from cytojax.errors import InputError
from cytojax.io.options import MaskOptions, ReadOptions
from cytojax.io.outputs import OutputDirectory
from cytojax.workflows.datasets.apoptosis import read_annotated_movies
from cytojax.workflows.datasets.axons import LabelledImages
from cytojax.workflows.datasets.heart import LabelledRecordings


def evaluate_axons(
    images: Sequence[str | Path],
    labels: Sequence[str | Path],
    settings: axons.Settings = axons.Settings(),
    out: str | Path | None = None,
    *,
    reading: ReadOptions = ReadOptions(),
    masks: MaskOptions = MaskOptions(),
) -> tuple[pd.DataFrame, list[str]]:
    """Score an axon model by F1, precision and recall.

    Args:
        images: Images, directories of images, or sample sheets.
        labels: For each rater, a directory of label images with the images' names.
        settings: The model to score, and its window size.
        out: A directory for `scores.csv` and `report.html`.
        reading: How to read the images.
        masks: How to read the label images.

    Returns:
        The scores for each class and pair of raters, and notes on them.
    """

    def compute_scores() -> ModelScores:
        raters = {str(path): LabelledImages(images, path, reading, masks) for path in labels}
        return score_axon_model(raters, settings)

    return _run_evaluation(compute_scores, labels, out)


def evaluate_heart(
    images: Sequence[str | Path],
    labels: Sequence[str | Path],
    settings: heart.Settings = heart.Settings(),
    out: str | Path | None = None,
    *,
    reading: ReadOptions = ReadOptions(),
    masks: MaskOptions = MaskOptions(),
) -> tuple[pd.DataFrame, list[str]]:
    """Score a heart model by Dice (`f1`), precision and recall, on the frames that every rater has labelled.

    Args:
        images: Recordings or single frames, directories of them, or sample sheets.
        labels: For each rater, a directory of label images with the recordings' names and shapes.
        settings: The model to score.
        out: A directory for `scores.csv` and `report.html`.
        reading: How to read the recordings.
        masks: How to read the label images.

    Returns:
        The scores for each class and pair of raters, and notes on them.
    """

    def compute_scores() -> ModelScores:
        raters = {str(path): LabelledRecordings(images, path, reading, masks) for path in labels}
        return score_heart_model(raters, settings)

    return _run_evaluation(compute_scores, labels, out)


def evaluate_apoptosis(
    images: Sequence[str | Path],
    labels: Sequence[str | Path],
    settings: apoptosis.Settings = apoptosis.Settings(),
    out: str | Path | None = None,
    *,
    reading: ReadOptions = ReadOptions(),
) -> tuple[pd.DataFrame, list[str]]:
    """Score an apoptosis model by matching its events to annotated deaths.

    Args:
        images: Movies, directories of movies, or sample sheets.
        labels: For each rater, a table of every death's `file`, `frame`, `y` and `x`. They are merged by majority.
        settings: The model to score, and its detection settings.
        out: A directory for `scores.csv` and `report.html`.
        reading: How to read the movies.

    Returns:
        The scores, with a first row for all movies and then one for each, and notes on them.
    """

    def compute_scores() -> ModelScores:
        return score_detector(read_annotated_movies(images, labels, reading, settings), settings)

    return _run_evaluation(compute_scores, labels, out)


def _run_evaluation(
    compute_scores: Callable[[], ModelScores], labels: Sequence[str | Path], out: str | Path | None
) -> tuple[pd.DataFrame, list[str]]:
    """Check `labels` and `out` before the slow `compute_scores`, and then write its table and report to `out`."""
    if not labels:
        raise InputError("--labels is empty; give each rater's directory of label images, or table of deaths")
    output = OutputDirectory(Path(out), "evaluate", inputs=[Path(path) for path in labels]) if out else None
    scores = compute_scores()
    if output:
        output.write_table("scores.csv", scores.table)
        output.write_text("report.html", scores.build_report().render_html())
    return scores.table, scores.notes
