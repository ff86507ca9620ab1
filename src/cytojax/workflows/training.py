"""Train each kind of network from files. Each function does what `cytojax train` does for its network."""

from collections.abc import Sequence
from pathlib import Path

from cytojax.assays import apoptosis, axons, heart
from cytojax.assays.axons.settings import SHIPPED_MODEL
from cytojax.errors import InputError
from cytojax.io.options import MaskOptions, ReadOptions
from cytojax.workflows.datasets.apoptosis import read_annotated_movies
from cytojax.workflows.datasets.axons import LabelledClips, LabelledImages
from cytojax.workflows.datasets.heart import LabelledRecordings


def train_axons(
    images: Sequence[str | Path],
    labels: str | Path | None,
    out: str | Path,
    settings: axons.TrainSettings = axons.TrainSettings(),
    *,
    reading: ReadOptions = ReadOptions(),
    masks: MaskOptions = MaskOptions(),
) -> axons.Segmenter:
    """Train, fine-tune or distil the axon segmentation network.

    Args:
        images: Images, directories of images, or sample sheets.
        labels: A directory of label images with the images' names. With `settings.teacher`, it is optional and may
            cover only some images.
        out: The directory or URI for the model.
        settings: The preset and the hyperparameters.
        reading: How to read the images.
        masks: How to read the label images.

    Returns:
        The trained model.
    """
    if labels is None and settings.teacher is None:
        raise InputError("give a directory of label images as --labels, or a model to learn from as --teacher")
    examples = LabelledImages(images, labels, reading, masks, require_labels=settings.teacher is None)
    return axons.train(examples, out, settings)


def train_patterns(
    clips: str | Path,
    out: str | Path,
    settings: axons.PatternSettings = axons.PatternSettings(),
    *,
    segmenter: str = SHIPPED_MODEL,
    reading: ReadOptions = ReadOptions(),
) -> axons.PatternClassifier:
    """Train or fine-tune the network that classifies patterns of axon degeneration.

    Args:
        clips: A sheet of short movies, or of their label images, with the columns `file` and `pattern`.
        out: The directory or URI for the model.
        settings: The preset and the hyperparameters.
        segmenter: The axon model that segments the movies.
        reading: How to read the movies.

    Returns:
        The trained model.
    """
    return axons.train_patterns(LabelledClips(clips, segmenter, reading), out, settings)


def train_apoptosis(
    images: Sequence[str | Path],
    labels: Sequence[str | Path],
    out: str | Path,
    settings: apoptosis.TrainSettings = apoptosis.TrainSettings(),
    *,
    reading: ReadOptions = ReadOptions(),
) -> apoptosis.Detector:
    """Train or fine-tune the network that detects dying cells.

    Args:
        images: Movies, directories of movies, or sample sheets.
        labels: For each rater, a table of every death's `file`, `frame`, `y` and `x`. A movie without a row has none.
        out: The directory or URI for the model.
        settings: The preset and the hyperparameters.
        reading: How to read the movies.

    Returns:
        The trained model.
    """
    return apoptosis.train(read_annotated_movies(images, labels, reading, settings), out, settings)


def train_heart(
    images: Sequence[str | Path],
    labels: str | Path,
    out: str | Path,
    settings: heart.TrainSettings = heart.TrainSettings(),
    *,
    reading: ReadOptions = ReadOptions(),
    masks: MaskOptions = MaskOptions(),
) -> heart.Segmenter:
    """Train or fine-tune the network that segments the heart's chambers.

    Args:
        images: Recordings or single frames, directories of them, or sample sheets.
        labels: A directory of label images with the recordings' names and shapes. Empty frames are skipped.
        out: The directory or URI for the model.
        settings: The preset and the hyperparameters.
        reading: How to read the recordings.
        masks: How to read the label images.

    Returns:
        The trained model.
    """
    return heart.train(LabelledRecordings(images, labels, reading, masks), out, settings)
