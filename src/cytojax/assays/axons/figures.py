"""The plots of an axon study. Each function draws on `axes` and returns its caption."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.overlays import PATTERN_COLOURS
from cytojax.report.page import Section
from cytojax.report.plots import Styles, draw_confidence_band, draw_heatmap, draw_legend, render_plot
from cytojax.stats.linear import compute_mean_interval

AXIS_LABELS = {
    "axon_percent": "Axon area (% of baseline)",
    "swelling_percent": "Swelling area (% of baseline)",
    "fragment_percent": "Fragment area (% of baseline)",
    "degeneration_index": "Degeneration index",
    "axon_auc": "Axon AUC (% × {unit})",
    "swelling_auc": "Swelling AUC (% × {unit})",
    "fragment_auc": "Fragment AUC (% × {unit})",
    "degeneration_auc": "Degeneration index AUC ({unit})",
    "final_degeneration_index": "Final degeneration index",
    "percent": "Pattern (% of degenerated area)",
    "percent_of_axon": "Pattern (% of axon area at the start)",
}
_CLASS_STYLES: Styles = {
    "axon": {"color": "#0072b2", "linestyle": "-"},
    "swelling": {"color": "#e69f00", "linestyle": "--"},
    "fragment": {"color": "#d55e00", "linestyle": ":"},
}
_PATTERN_MARKERS = dict(zip(PATTERN_COLOURS, "os^Dx", strict=True))
_MEAN_CAPTION = "The mean of the replicates and, with two or more, its 95% confidence interval."
_BAR_GROUP_WIDTH = 0.8
_PATTERN_THRESHOLD = 0.5


@render_plot
def plot_time_course(axes: Axes, course: pd.DataFrame, measure: str, styles: Styles) -> str:
    """Plot the column `measure` of `course` against time, for each condition."""
    for condition, rows in course.groupby("condition"):
        curves = rows.pivot(index="subject", columns="time", values=measure)
        draw_confidence_band(axes, curves.columns, *compute_mean_interval(curves), styles[condition])
    axes.set(xlabel=f"Time ({course['time_unit'].iloc[0]})", ylabel=AXIS_LABELS[measure])
    maximum = course[measure].max()
    axes.set_ylim(0, 1.08 * maximum if maximum > 0 else 1)
    draw_legend(axes, styles)
    return _MEAN_CAPTION


@render_plot
def plot_pattern_bars(axes: Axes, pooled_patterns: pd.DataFrame, measure: str, styles: Styles) -> str:
    """Plot the column `measure` of `pooled_patterns` as a bar for each pattern and condition."""
    bar_width = _BAR_GROUP_WIDTH / len(styles)
    for index, (condition, style) in enumerate(styles.items()):
        rows = pooled_patterns[pooled_patterns["condition"] == condition]
        values = rows.pivot(index="subject", columns="pattern", values=measure).reindex(columns=PATTERNS)
        mean, margin = compute_mean_interval(values)
        positions = np.arange(len(PATTERNS)) - _BAR_GROUP_WIDTH / 2 + (index + 0.5) * bar_width
        axes.bar(positions, mean, bar_width, yerr=margin, color=style["color"], error_kw={"linewidth": 0.8})
    axes.set_xticks(range(len(PATTERNS)), PATTERNS)
    axes.set(ylabel=AXIS_LABELS[measure], ylim=(0, min(105, axes.get_ylim()[1])))
    draw_legend(axes, styles)
    return _MEAN_CAPTION


@render_plot
def plot_dose_response(axes: Axes, pooled_patterns: pd.DataFrame, measure: str, dose_unit: str) -> str:
    """Plot the column `measure` of `pooled_patterns` against the dose, with a least-squares line for each pattern."""
    styles: Styles = {name: {"color": PATTERN_COLOURS[name], "marker": _PATTERN_MARKERS[name]} for name in PATTERNS}
    for pattern, rows in pooled_patterns.dropna(subset=["dose", measure]).groupby("pattern"):
        axes.plot(rows["dose"], rows[measure], linestyle="", markersize=3, alpha=0.6, **styles[pattern])
        if rows["dose"].nunique() > 1:
            line = np.polynomial.Polynomial.fit(rows["dose"], rows[measure], 1)
            axes.plot(*line.linspace(2), color=PATTERN_COLOURS[pattern])
    axes.set(xlabel=f"Dose ({dose_unit})" if dose_unit else "Dose", ylabel=AXIS_LABELS[measure])
    draw_legend(axes, styles)
    return "Each replicate, and a least-squares line for each pattern."


@render_plot
def plot_drift(axes: Axes, movies: Sequence[pd.DataFrame]) -> str:
    """Plot the length of the drift against the frame, for each of `movies`, which are rows of `Results.areas`."""
    for rows in movies:
        distance_px = np.hypot(rows["drift_y"], rows["drift_x"])
        axes.plot(rows["frame"], distance_px, color="#0072b2", linewidth=0.8, marker=".", markersize=2)
    axes.set(xlabel="Frame", ylabel="Drift from the first frame (px)", ylim=0)
    return "One line for each movie. A gap is a frame that could not be aligned."


def build_cluster_section(embedding: pd.DataFrame, clusters: pd.DataFrame, *, collapsed: bool) -> Section:
    """Return the report section for the tables `embedding` and `clusters` of `cluster_windows`."""
    text = "Each point is a window. Nearby points have similar features; distances between groups mean little."
    figures = [_plot_embedding(embedding), _plot_cluster_patterns(embedding)]
    figures += [_plot_cluster_course(rows, cluster) for cluster, rows in clusters.groupby("cluster")]
    return Section("Clusters of windows", text, figures, collapsed=collapsed)


@render_plot
def _plot_embedding(axes: Axes, embedding: pd.DataFrame) -> str:
    probabilities = embedding[PATTERNS]
    top_patterns = probabilities.idxmax(axis=1).where(probabilities.max(axis=1) > _PATTERN_THRESHOLD, "none")
    styles: Styles = {
        name: {"color": colour, "marker": _PATTERN_MARKERS[name], "linestyle": ""}
        for name, colour in PATTERN_COLOURS.items()
    }
    for pattern, rows in embedding.groupby(top_patterns):
        axes.plot(rows["tsne_1"], rows["tsne_2"], markersize=2.5, **styles[pattern])
    for cluster, (x, y) in embedding.groupby("cluster")[["tsne_1", "tsne_2"]].median().iterrows():
        axes.text(x, y, str(cluster), ha="center", weight="bold")
    axes.set(xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    draw_legend(axes, styles)
    return "Windows by their most probable pattern, with the cluster numbers."


@render_plot
def _plot_cluster_patterns(axes: Axes, embedding: pd.DataFrame) -> str:
    has_pattern = embedding[PATTERNS] > _PATTERN_THRESHOLD
    draw_heatmap(axes, 100 * has_pattern.groupby(embedding["cluster"]).mean(), 0, 100, ".0f")
    axes.set(ylabel="Cluster")
    return "The percentage of each cluster's windows that has each pattern."


@render_plot
def _plot_cluster_course(axes: Axes, rows: pd.DataFrame, cluster: int) -> str:
    time_percent = 100 * (rows["step"] + 1) / len(rows)
    for name, style in _CLASS_STYLES.items():
        axes.plot(time_percent, rows[f"{name}_percent"], **style)
    axes.set(xlabel="Time (% of the movie)", ylabel="Area (% of the window)", ylim=0)
    draw_legend(axes, _CLASS_STYLES)
    return f"The mean window of cluster {cluster}."
