"""The plots of the spot report. Each function draws on `axes` and returns a caption; `render_plot` makes a figure."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from cytojax.assays.spots.features import CONTRAST_FEATURES, SIZE_FEATURES
from cytojax.assays.spots.settings import NORMALISED_SPAN
from cytojax.report.plots import Styles, draw_heatmap, draw_legend, draw_strip_plot, render_plot, shorten_label

_MAX_RANKED_FEATURE_COUNT = 12
_MSC_THRESHOLD_LABEL = "Threshold T2 (0–255 scale)"


@render_plot
def plot_counts(axes: Axes, subject_means: pd.DataFrame, styles: Styles) -> str:
    """Plot the spot count in `subject_means`, which is indexed by condition and subject."""
    draw_strip_plot(axes, subject_means["spot_count"], styles)
    axes.set(ylabel="Spots per section")
    axes.set_ylim(bottom=0)
    return "Spot count. Each dot is a subject; bars are the mean and its standard error."


@render_plot
def plot_threshold_curves(axes: Axes, thresholds: pd.DataFrame, msc_threshold: float, styles: Styles) -> str:
    """Plot the rows of `thresholds` for one pixel type, with a line at the `msc_threshold` in use."""
    for condition, group in thresholds.groupby("condition"):
        colour = styles[str(condition)]["color"]
        for column, line_style in (("bright_peaks", "-"), ("dark_peaks", ":")):
            axes.plot(group["msc_threshold"], group[column].replace(0, np.nan), line_style, color=colour)
    axes.axvline(msc_threshold, color="black", linewidth=0.8)
    axes.set(xscale="log", yscale="log", xlabel=_MSC_THRESHOLD_LABEL, ylabel="Peaks per section above it")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_formatter="{x:g}", minor_locator=NullLocator())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    draw_legend(axes, styles)
    return (
        f"Count against threshold ({thresholds['pixel_type'].iloc[0]} images). Dotted lines count dark peaks, which "
        f"are noise. The threshold used, {msc_threshold:.3g}, should lie to their right, where the curves are flat."
    )


@render_plot
def plot_contrast_profile(axes: Axes, subject_means: pd.DataFrame, styles: Styles) -> str:
    """Plot each condition's contrast histogram from `subject_means`."""
    bin_centres = (np.arange(len(CONTRAST_FEATURES)) + 0.5) * NORMALISED_SPAN / len(CONTRAST_FEATURES)
    _draw_profile(axes, subject_means[CONTRAST_FEATURES], bin_centres, styles)
    axes.set(xlabel="Contrast (0–255 scale)")
    return "Contrast profile: the mean over subjects, with its standard error."


@render_plot
def plot_size_profile(axes: Axes, subject_means: pd.DataFrame, downsampling_factor: float, styles: Styles) -> str:
    """Plot each condition's size histogram from `subject_means`, in input pixels."""
    bin_centres = np.arange(1, len(SIZE_FEATURES) + 1) * downsampling_factor**2
    _draw_profile(axes, subject_means[SIZE_FEATURES], bin_centres, styles)
    axes.set(xlabel="Area (pixels)")
    return "Size profile. The last bin also holds all larger spots."


def _draw_profile(axes: Axes, fractions: pd.DataFrame, bin_centres: np.ndarray, styles: Styles) -> None:
    """Draw each condition's mean of `fractions`, and its standard error, against `bin_centres`."""
    for condition, group in (100 * fractions).groupby("condition"):
        axes.errorbar(bin_centres, group.mean(), group.sem(), markersize=3, linewidth=1, **styles[str(condition)])
    axes.set(ylabel="Spots (%)")
    draw_legend(axes, styles)


@render_plot
def plot_widths(axes: Axes, counts: pd.DataFrame, styles: Styles) -> str:
    """Plot each subject's mean of `median_width_px` in `counts`."""
    draw_strip_plot(axes, counts.groupby(["condition", "subject"])["median_width_px"].mean(), styles)
    axes.set(ylabel="Width at half maximum (pixels)")
    return "Median spot width of each subject. It follows a spot's true size more closely than its area does."


@render_plot
def plot_density(axes: Axes, subject_means: pd.DataFrame, styles: Styles) -> str:
    """Plot the densities in `subject_means`, with a Gaussian fitted to each condition."""
    densities = subject_means["density"].dropna()
    grid = np.linspace(0, 1.5 * densities.max() or 1, 200)
    for condition, group in densities.groupby("condition"):
        style = styles[str(condition)]
        axes.plot(group, np.zeros(len(group)), linestyle="", markersize=4, alpha=0.6, **style)
        std = group.std()
        if std > 0:
            pdf = np.exp(-0.5 * ((grid - group.mean()) / std) ** 2) / (std * np.sqrt(2 * np.pi))
            axes.plot(grid, pdf, color=style["color"])
    axes.locator_params("x", nbins=5)
    axes.set(xlabel="Density D", ylabel="Probability density")
    draw_legend(axes, styles)
    return "Density of each subject, and a Gaussian of the same mean and standard deviation."


@render_plot
def plot_decisions(axes: Axes, decisions: pd.DataFrame, styles: Styles) -> str:
    """Plot each subject's mean of the `decisions` of one comparison."""
    draw_strip_plot(axes, decisions.groupby(["actual", "subject"])["decision"].mean(), styles)
    axes.axhline(0, color="black", linewidth=0.6, linestyle="--")
    axes.set(ylabel="SVM decision value")
    return "Held-out decision value of each subject. Above 0, the SVM predicts the tested condition."


@render_plot
def plot_confusion(axes: Axes, confusion: pd.DataFrame) -> str:
    """Plot the four rows of `confusion` for one comparison as a matrix."""
    classes = confusion["actual"].unique()
    matrix = pd.DataFrame(confusion["subjects"].to_numpy().reshape(2, 2), classes, classes)
    draw_heatmap(axes, matrix, 0, matrix.sum(axis=1).max(), ".0f")
    axes.set(xlabel="Predicted", ylabel="Actual")
    return "Confusion matrix, in held-out subjects."


@render_plot
def plot_welch_statistics(axes: Axes, ranking: pd.DataFrame, style: dict[str, Any]) -> str:
    """Plot the largest squared t statistics in the `ranking` of one comparison."""
    top_features = ranking[np.isfinite(ranking["t2"])].nlargest(_MAX_RANKED_FEATURE_COUNT, "t2")[::-1]
    arrows = np.where(top_features["condition_mean"] > top_features["control_mean"], " ↑", " ↓")
    axes.barh(top_features["feature"] + arrows, top_features["t2"], color=style["color"])
    axes.set(xlabel="t²")
    return "The features that differ most individually. An arrow shows the change from the control."


@render_plot
def plot_elimination(axes: Axes, ranking: pd.DataFrame, style: dict[str, Any]) -> str:
    """Plot Hotelling's T² at each step of the backward elimination in `ranking`."""
    steps = ranking.dropna(subset="hotelling_t2")[::-1]
    axes.plot(steps["feature"], steps["hotelling_t2"], markersize=4, **style)
    axes.tick_params("x", rotation=90, labelsize=7)
    axes.set(ylabel="Hotelling's T²", xlabel="Next feature to be dropped")
    axes.set_ylim(bottom=0)
    return "Backward elimination. The features that contribute most jointly are dropped last, on the right."


@render_plot
def plot_sweep(axes: Axes, sweep: pd.DataFrame) -> str:
    """Plot the accuracies in the `sweep` of one comparison over T1 and T2."""
    accuracies = sweep.pivot_table("balanced_accuracy", "ncc_threshold", "msc_threshold")
    draw_heatmap(axes, accuracies.rename(columns="{:.3g}".format), 0.5, 1, ".2f")
    axes.set(xlabel=_MSC_THRESHOLD_LABEL, ylabel="Threshold T1")
    return "Balanced accuracy of an untuned SVM at other thresholds. The best cell is an optimistic estimate."


@render_plot
def plot_projections(axes: Axes, projections: pd.DataFrame, conditions: tuple[str, ...], styles: Styles) -> str:
    """Plot the subjects' `projections` on the Fisher axes of one or two `conditions`."""
    coordinates = projections.pivot_table("projection", ["actual", "subject"], "condition")
    labels = [f"Axis of {shorten_label(condition)} (SD)" for condition in conditions]
    if len(conditions) == 1:
        draw_strip_plot(axes, coordinates[conditions[0]], styles)
        axes.set(ylabel=labels[0])
    else:
        x_condition, y_condition = conditions
        for condition, group in coordinates.groupby("actual"):
            style = styles[str(condition)]
            axes.plot(group[x_condition], group[y_condition], linestyle="", markersize=4, alpha=0.8, **style)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        draw_legend(axes, styles)
    return "Each subject on an axis that was fitted without it. The unit is the within-condition standard deviation."
