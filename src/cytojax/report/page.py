"""The structure of a report, which renders to one HTML file that needs no network and runs no script."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import numpy as np
import pandas as pd

MAX_TABLE_ROWS = 100
"""The number of rows after which a table is truncated."""

GOLDEN_RATIO_STEP = 0.618
"""Consecutive multiples of this value, modulo 1, cover the unit interval evenly."""

_MIN_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class Figure:
    """A captioned image, with optional overlays that the reader can hide."""

    uri: str
    """The image, as a data URI."""
    caption: str
    """Plain text."""
    shape: tuple[int, int] | None = None
    """The height and width of the overlays' coordinate system. Without it, the figure has no overlay and no zoom."""
    outline: str = ""
    """SVG path data to draw over the image."""
    overlay_uri: str = ""
    """A translucent image to draw over the image, as a data URI."""


@dataclass(frozen=True)
class Section:
    """A heading and its content, which is rendered in the order of the fields."""

    title: str
    """The heading."""
    text: str = ""
    """One paragraph of plain text."""
    figures: Sequence[Figure] = ()
    """Figures, which are laid out in a grid."""
    table: pd.DataFrame | None = None
    """A table, of which the first `MAX_TABLE_ROWS` rows are shown, without the index."""
    links: Sequence[tuple[str, str]] = ()
    """Pairs of a link's text and its URL."""
    collapsed: bool = False
    """Whether the content is hidden until the heading is clicked."""
    wide: bool = False
    """Whether a row of the grid has two figures instead of four."""


@dataclass(frozen=True)
class Page:
    """A report. All text is plain, and is escaped on rendering."""

    title: str
    """The heading and the document's title."""
    findings: Sequence[str]
    """The main findings, which open the page, one paragraph each."""
    sections: Sequence[Section]
    """The body of the page."""
    methods: str = ""
    """The description of the methods, which ends the page."""
    notes: Sequence[str] = ()
    """Warnings, which follow the main findings."""
    path_prefix: str = ""
    """The common prefix of the samples' paths, which is removed from the start of captions."""

    def render_html(self) -> str:
        """Render the page.

        Returns:
            A self-contained HTML document.
        """
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["format_cell"] = _format_cell
        return environment.get_template("page.html").render(page=self, max_rows=MAX_TABLE_ROWS)


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URI of `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun.

    Args:
        count: The number of items.
        noun: A singular noun whose plural ends in an added `s`.

    Returns:
        Text such as `1 spot` or `1,200 spots`.
    """
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_p_value(p_value: float) -> str:
    """Format a p-value to two significant digits.

    Args:
        p_value: A probability.

    Returns:
        Text such as `p = 0.03`, or `p < 0.001` below that limit.
    """
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def select_example_samples(conditions: Sequence[str], max_count: int) -> list[int]:
    """Select samples to illustrate, from each condition in turn and spread evenly within each condition.

    Args:
        conditions: The condition of each sample.
        max_count: The maximum number of samples.

    Returns:
        The sorted indices of the selected samples.
    """
    samples = pd.DataFrame({"condition": list(conditions)})
    samples["priority"] = samples.groupby("condition").cumcount() * GOLDEN_RATIO_STEP % 1
    rank_in_condition = samples.groupby("condition")["priority"].rank()
    return sorted(np.argsort(rank_in_condition.to_numpy(), kind="stable")[:max_count].tolist())


def _format_cell(value: object) -> str:
    """Format a table's `value`: NaN as empty, and a float to three significant digits or all its integer digits."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    precision = max(_MIN_SIGNIFICANT_DIGITS, len(f"{value:.0f}"))
    return f"{value:.{precision}g}"
