"""Score predicted patterns against labelled ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.patterns.dataset import ClipWindows
from cytojax.assays.axons.patterns.model import PatternClassifier
from cytojax.train.problem import PreparedExample

CLIP_THRESHOLD = 0.5


def score_patterns(found: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    """Compute the F1, precision and recall of each pattern.

    Args:
        found: `(..., 4)` booleans: the predicted patterns of pixels or clips, in the order of `PATTERNS`.
        truth: The labelled patterns, in the same shape.

    Returns:
        A row for each `pattern`, with `f1`, `precision`, `recall` and the count `labelled`. The scores are NaN for a
        pattern that `truth` never has, and the precision for one that `found` never has.
    """
    predicted, expected = (pd.DataFrame(np.reshape(x, (-1, len(PATTERNS))), columns=PATTERNS) for x in (found, truth))
    true_positives = (predicted & expected).sum()
    predicted_count = predicted.sum()
    expected_count = expected.sum()
    scores = pd.DataFrame(
        {
            "f1": 2 * true_positives / (predicted_count + expected_count),
            "precision": true_positives / predicted_count,
            "recall": true_positives / expected_count,
        }
    )
    return scores.where(expected_count > 0).assign(labelled=expected_count).rename_axis("pattern").reset_index()


def score_clips(
    held_out: Sequence[tuple[PreparedExample[ClipWindows], PatternClassifier]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Classify each clip of `held_out` with its model, by the mean probabilities of its windows.

    Returns:
        The table of `score_patterns`, and a row for each clip with its labelled patterns and its probabilities.
    """
    clips = [clip for clip, _ in held_out]
    probabilities = np.array(
        [model.describe(clip.data.original.histograms)["probabilities"].mean(axis=0) for clip, model in held_out]
    )
    expected = np.array([clip.data.has_pattern_overall for clip in clips])
    clip_table = pd.DataFrame(
        {
            "file": [clip.name for clip in clips],
            "subject": [clip.subject or clip.name for clip in clips],
            "labelled": ["+".join(np.compress(row, PATTERNS)) for row in expected],
        }
    )
    clip_table[PATTERNS] = probabilities
    return score_patterns(probabilities > CLIP_THRESHOLD, expected), clip_table
