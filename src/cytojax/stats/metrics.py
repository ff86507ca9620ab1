"""Pixel-wise scores of predicted label images against reference label images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

IGNORE = 255
"""The label of pixels that are excluded from losses and scores."""


@dataclass(frozen=True)
class SegmentationMetrics:
    """Consensus labels, F1, precision and recall for a fixed list of classes.

    A label is an index into `classes`, or `IGNORE`, or the union label `len(classes)`, which marks foreground of an
    unspecified class.
    """

    classes: Sequence[str]
    """The class names, starting with the background."""

    def compute_consensus(self, rater_labels: Iterable[np.ndarray]) -> np.ndarray:
        """Merge the label images of several raters.

        Args:
            rater_labels: One or more label images of the same shape.

        Returns:
            The label on which all raters agree, and `IGNORE` elsewhere. The union label agrees with every foreground
            class, and that class is the result.
        """
        union_label = len(self.classes)
        consensus, *other_labels = rater_labels
        for labels in other_labels:
            agrees = consensus == labels
            agrees |= (consensus == union_label) & is_foreground(labels)
            agrees |= (labels == union_label) & is_foreground(consensus)
            consensus = np.where(agrees, np.minimum(consensus, labels), IGNORE).astype(np.uint8)
        return consensus

    def count_confusion(self, predicted: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Count the true positives, false positives and false negatives of one image.

        Args:
            predicted: The label image to score.
            reference: The reference label image, of the same shape. Pixels that are `IGNORE` in either are omitted.

        Returns:
            A `(len(classes), 3)` integer array. Row 0 is for the foreground, and each other row is for the class with
            that label. If either image contains the union label, only row 0 has counts.
        """
        is_scored = (reference != IGNORE) & (predicted != IGNORE)
        predicted = predicted[is_scored]
        reference = reference[is_scored]
        union_label = len(self.classes)
        counts = np.zeros((len(self.classes), 3), int)
        counts[0] = _count_binary_confusion(predicted > 0, reference > 0)
        if union_label not in reference and union_label not in predicted:
            for label in range(1, union_label):
                counts[label] = _count_binary_confusion(predicted == label, reference == label)
        return counts

    def tabulate_scores(self, counts: np.ndarray) -> pd.DataFrame:
        """Compute the scores of a set of images from their confusion counts.

        Args:
            counts: The `(image_count, len(classes), 3)` stacked results of `count_confusion`.

        Returns:
            The table that `score_labels` describes.
        """
        row_names = ["foreground", *self.classes[1:]]
        true_positives, false_positives, false_negatives = (
            pd.DataFrame(image_counts, columns=row_names) for image_counts in np.moveaxis(counts, 2, 0)
        )
        predicted_px = true_positives + false_positives
        reference_px = true_positives + false_negatives
        labelled_px = reference_px.sum()
        table = pd.DataFrame(
            {
                "f1": 2 * true_positives.sum() / (predicted_px + reference_px).sum(),
                "precision": (true_positives / predicted_px).mean(),
                "recall": (true_positives / reference_px).mean(),
            }
        ).where(labelled_px > 0)
        table["labelled_px"] = labelled_px
        table["note"] = np.where(labelled_px > 0, "", "no label shows this class")
        return table.rename_axis("class").reset_index()

    def score_labels(self, predictions: Iterable[np.ndarray], references: Iterable[np.ndarray]) -> pd.DataFrame:
        """Score predicted label images against reference label images.

        Args:
            predictions: The predicted label images.
            references: The true label images, in the same order and shapes. Pixels that are `IGNORE` are omitted, and
                an image with the union label counts for the foreground only.

        Returns:
            A table with a row for the foreground and for each foreground class, and the columns `class`, `f1`,
            `precision`, `recall`, `labelled_px` and `note`. F1, which is the Dice coefficient, pools the pixels of all
            images. Precision and recall are means over the images in which they are defined. A class that is absent
            from `references` has NaN and a note.

        Raises:
            ValueError: If `predictions` and `references` have different lengths.

        Examples:
            >>> metrics = SegmentationMetrics(["background", "axon", "swelling", "fragment"])
            >>> scores = metrics.score_labels([np.array([0, 1, 1, 2])], [np.array([1, 1, 2, 2])])
            >>> scores["f1"].round(2).tolist()
            [0.86, 0.5, 0.67, nan]
        """
        counts = [self.count_confusion(*pair) for pair in zip(predictions, references, strict=True)]
        return self.tabulate_scores(np.array(counts))


def is_foreground(labels: np.ndarray) -> np.ndarray:
    """Select the pixels that are neither background nor ignored.

    Args:
        labels: A label image.

    Returns:
        A boolean array in the shape of `labels`.
    """
    return (labels > 0) & (labels != IGNORE)


def _count_binary_confusion(predicted: np.ndarray, reference: np.ndarray) -> tuple[int, int, int]:
    """Return the true positives, false positives and false negatives of the mask `predicted` against `reference`."""
    # scikit-learn's confusion matrices take about three times as long on a megapixel image.
    true_positives = int(np.count_nonzero(predicted & reference))
    false_positives = int(np.count_nonzero(predicted)) - true_positives
    false_negatives = int(np.count_nonzero(reference)) - true_positives
    return true_positives, false_positives, false_negatives
