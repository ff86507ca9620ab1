"""Plot primitives in one style, with colours that are safe for colour-blind readers and labels in plain text."""

import functools
import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import figure as mpl_figure
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from natsort import natsorted, ns

from cytojax.report.page import GOLDEN_RATIO_STEP, Figure, encode_data_uri

type Styles = Mapping[str, dict[str, Any]]
"""The Matplotlib `color` and `marker` of each condition, in display order."""

_CONTROL_COLOUR = "#555555"
_OKABE_ITO_COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
_MARKERS = ["o", "s", "^", "D", "v"]
_MAX_LEGEND_ENTRIES = 1 + len(_OKABE_ITO_COLOURS)
_MAX_HORIZONTAL_LABELS = 4
_RC_PARAMS: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cytojax",
    "text.parse_math": False,
    "text.usetex": False,
}


def render_plot[**P](draw: Callable[Concatenate[Axes, P], str]) -> Callable[P, Figure]:
    """Decorate a drawing function so that it returns a report figure.

    Args:
        draw: A function that draws on the axes in its first argument, and returns a caption.

    Returns:
        A function that takes the remaining arguments of `draw`, and returns the plot as an SVG `Figure`.
    """

    @functools.wraps(draw)
    def render_figure(*args: P.args, **kwargs: P.kwargs) -> Figure:
        buffer = io.BytesIO()
        with mpl.rc_context(_RC_PARAMS), warnings.catch_warnings():
            # A glyph that Matplotlib's font lacks is harmless, because the browser renders the text.
            warnings.filterwarnings("ignore", "Glyph")
            figure = mpl_figure.Figure(figsize=(3.6, 2.9), layout="tight")
            caption = draw(figure.add_subplot(), *args, **kwargs)
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return Figure(encode_data_uri(buffer.getvalue(), "image/svg+xml"), caption)

    return render_figure


def assign_styles(conditions: Iterable[str], control: str | None) -> Styles:
    """Assign a colour and a marker to each condition.

    Args:
        conditions: The condition names, which may repeat.
        control: The name of the control, if any.

    Returns:
        The styles. The control is first and grey, and the other conditions follow in natural sort order.
    """
    names = natsorted(set(conditions), key=lambda name: (name != control, name), alg=ns.FLOAT)
    colours = [_CONTROL_COLOUR, *_OKABE_ITO_COLOURS] if control in names else _OKABE_ITO_COLOURS
    return {
        name: {"color": colour, "marker": marker}
        for name, colour, marker in zip(names, itertools.cycle(colours), itertools.cycle(_MARKERS))
    }


def shorten_label(name: str) -> str:
    """Wrap and truncate a name to fit beside an axis.

    Args:
        name: A condition's name.

    Returns:
        At most two lines of 18 characters, or `all` if `name` is empty.
    """
    return textwrap.fill(name, 18, max_lines=2, placeholder="…") or "all"


def draw_legend(axes: Axes, styles: Styles) -> None:
    """Draw a legend of the conditions, unless there is only one or there are more than distinct colours.

    Args:
        axes: The axes to draw on.
        styles: The style of each condition.
    """
    if 1 < len(styles) <= _MAX_LEGEND_ENTRIES:
        handles = [Line2D([], [], markersize=4, **style) for style in styles.values()]
        axes.legend(handles, [shorten_label(name) for name in styles])


def draw_strip_plot(axes: Axes, values: pd.Series, styles: Styles) -> None:
    """Draw a point for each value, and each condition's mean with its standard error.

    Args:
        axes: The axes to draw on.
        values: The values, whose first index level is the condition. NaN is omitted.
        styles: The style of each condition to draw.
    """
    for position, (condition, style) in enumerate(styles.items()):
        group = values[values.index.get_level_values(0) == condition].dropna()
        jitter = 0.5 * (np.arange(len(group)) * GOLDEN_RATIO_STEP % 1) - 0.35
        axes.plot(position + jitter, group, linestyle="", markersize=4, alpha=0.7, **style)
        axes.errorbar(position + 0.28, group.mean(), group.sem(), color="black", marker="_", capsize=2)
    rotation = 90 if len(styles) > _MAX_HORIZONTAL_LABELS else 0
    axes.set_xticks(range(len(styles)), [shorten_label(name) for name in styles], rotation=rotation)
    axes.set_xlim(-0.6, len(styles) - 0.4)


@render_plot
def plot_replicates(axes: Axes, replicates: pd.DataFrame, measure: str, y_label: str, styles: Styles) -> str:
    """Plot one measure as a strip plot by condition.

    Args:
        axes: The axes, which `render_plot` supplies.
        replicates: A table with the columns `condition` and `measure`.
        measure: The column to plot.
        y_label: The label of the y axis.
        styles: The style of each condition to draw.

    Returns:
        The caption, which `render_plot` combines with the plot into a `Figure`.
    """
    draw_strip_plot(axes, replicates.set_index("condition")[measure], styles)
    axes.set(ylabel=y_label)
    return "Each replicate, and the mean with its standard error."


def draw_confidence_band(
    axes: Axes,
    x: np.ndarray | pd.Series | pd.Index,
    mean: np.ndarray | pd.Series,
    margin: np.ndarray | pd.Series,
    style: dict[str, Any],
) -> None:
    """Draw a curve with a shaded interval around it.

    Args:
        axes: The axes to draw on.
        x: The `(n,)` x values.
        mean: The `(n,)` y values.
        margin: The `(n,)` half-widths of the interval.
        style: The curve's `color` and `marker`.
    """
    axes.plot(x, mean, markersize=3, markevery=max(1, len(x) // 8), **style)
    axes.fill_between(x, mean - margin, mean + margin, color=style["color"], alpha=0.18, linewidth=0)


def draw_heatmap(axes: Axes, table: pd.DataFrame, min_value: float, max_value: float, format_spec: str) -> None:
    """Draw a table as a grid of shaded cells, each annotated with its value.

    Args:
        axes: The axes to draw on.
        table: The values. Its index and columns label the axes.
        min_value: The value of the lightest shade.
        max_value: The value of the darkest shade.
        format_spec: The format specification of the annotations, such as `.2f`.
    """
    values = table.to_numpy(float)
    axes.pcolormesh(values, cmap="Blues", vmin=min_value, vmax=max_value, edgecolors="white")
    for (row, column), value in np.ndenumerate(values):
        text_colour = "white" if value > (min_value + max_value) / 2 else "black"
        axes.text(column + 0.5, row + 0.5, format(value, format_spec), ha="center", va="center", color=text_colour)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, [shorten_label(str(name)) for name in table.columns])
    axes.set_yticks(np.arange(table.shape[0]) + 0.5, [shorten_label(str(name)) for name in table.index])
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
