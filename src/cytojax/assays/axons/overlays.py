"""The colours of the classes and the patterns, and overlays of them on images."""

import numpy as np

from cytojax.assays.axons.labels import AXON, FRAGMENT, IGNORE, SWELLING, UNION
from cytojax.report.overlays import render_label_overlay
from cytojax.report.page import Figure

CLASS_LEGEND = (
    "Axons, and foreground of unknown class, are blue. "
    "Swellings are yellow, fragments orange, and ignored pixels purple."
)
PATTERN_LEGEND = (
    "Granular is orange, retraction green, swelling yellow and transport purple. Pixels with several patterns are "
    "white, and degenerated pixels without a pattern are grey."
)
PATTERN_COLOURS = {
    "granular": "#d55e00",
    "retraction": "#009e73",
    "swelling": "#e6c800",
    "transport": "#cc79a7",
    "none": "#999999",
}
_COLOUR_BY_LABEL = {AXON: "#56b4e9", SWELLING: "#f0e442", FRAGMENT: "#d55e00", UNION: "#56b4e9", IGNORE: "#cc79a7"}
# In a pattern overlay, the values from 1 index PATTERN_COLOURS.
_NO_PATTERN = len(PATTERN_COLOURS)
_SEVERAL_PATTERNS = _NO_PATTERN + 1
_COLOUR_BY_PATTERN_VALUE = dict(enumerate(PATTERN_COLOURS.values(), start=1)) | {_SEVERAL_PATTERNS: "#ffffff"}


def render_class_overlay(image: np.ndarray, labels: np.ndarray, caption: str) -> Figure:
    """Render `(y, x)` `labels` over the `(y, x)` or `(y, x, channels)` `image`, as `CLASS_LEGEND` describes."""
    return render_label_overlay(image, labels, _COLOUR_BY_LABEL, caption)


def render_pattern_overlay(image: np.ndarray, masks: np.ndarray, caption: str) -> Figure:
    """Render `masks`, one for each pattern and then the fragmentation mask, as `PATTERN_LEGEND` describes."""
    pattern_masks = masks[:-1]
    pattern_count = pattern_masks.sum(axis=0)
    values = np.select(
        [pattern_count > 1, pattern_count == 1, masks[-1] > 0],
        [_SEVERAL_PATTERNS, pattern_masks.argmax(axis=0) + 1, _NO_PATTERN],
    )
    return render_label_overlay(image, values, _COLOUR_BY_PATTERN_VALUE, caption)
