"""The figures of the study, training and evaluation reports. Each plot function returns its caption."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image, ImageDraw
from scipy.cluster import hierarchy

from cytojax.assays.apoptosis.morphology import CROP_PX, STRIP_ONSET_INDEX, FilmStrips, compute_baseline
from cytojax.assays.apoptosis.settings import CLASSES
from cytojax.assays.apoptosis.survival import get_time_column
from cytojax.report.overlays import render_image
from cytojax.report.page import Figure
from cytojax.report.plots import Styles, draw_confidence_band, draw_heatmap, draw_legend, render_plot, shorten_label
from cytojax.stats.dose_response import evaluate_hill
from cytojax.stats.linear import compute_mean_interval

BLUE = "#0072b2"
ORANGE = "#d55e00"
AXIS_LABELS = {
    "cumulative_deaths": "Cumulative deaths",
    "dead_percent": "Cells dead (%)",
    "deaths_per_cell_hour": "Deaths per cell-hour at risk",
    "distance_px": "Distance of neighbours (px)",
    "speed_px_frame": "Speed of neighbours (px/frame)",
}
FILM_STRIP_LEGEND = (
    "Each strip runs from before the onset, whose frame is marked, to after the end. Below it are the area (blue) and "
    "the condensation (orange), from a quarter to four times their values before the onset. A dying cell shrinks and "
    "stays small. A dividing cell forms one bar and then two."
)

_MEAN_CURVE_CAPTION = "The mean of the replicates, with its 95% confidence interval if there are two or more."
_STRIP_IMAGE_PX = 2 * CROP_PX
_STRIP_PLOT_HEIGHT_PX = 44
_MAX_CURVE_POINT_COUNT = 200
_MAX_DOSE_TICK_COUNT = 7
_MAX_DENDROGRAM_LEAF_COUNT = 12


def render_film_strip(strips: FilmStrips, event_index: int, caption: str) -> Figure:
    """Render the images of event `event_index` of `strips`, above a plot of its relative area and brightness."""
    images = strips.images[event_index]
    size = _STRIP_IMAGE_PX
    canvas = Image.new("RGB", (size * len(images), size + _STRIP_PLOT_HEIGHT_PX), "white")
    canvas.paste(Image.fromarray(np.hstack(images)).resize((canvas.width, size), Image.Resampling.BICUBIC))
    drawing = ImageDraw.Draw(canvas)
    baseline_y = size + _STRIP_PLOT_HEIGHT_PX / 2
    pixels_per_doubling = _STRIP_PLOT_HEIGHT_PX / 4 - 1
    drawing.line([(0, baseline_y), (canvas.width, baseline_y)], "#cccccc")
    drawing.line([(STRIP_ONSET_INDEX * size, 1), ((STRIP_ONSET_INDEX + 1) * size, 1)], "#ffb000", 3)
    for values_by_event, colour in ((strips.morphology.area_px, BLUE), (strips.morphology.brightness, ORANGE)):
        values = values_by_event[event_index]
        ratios = np.nan_to_num(values / np.maximum(compute_baseline(values), 1e-6), nan=1).clip(0.25, 4)
        y = baseline_y - np.log2(ratios) * pixels_per_doubling
        x = (np.arange(len(images)) + 0.5) * size
        drawing.line(np.column_stack([x, y]).ravel().tolist(), colour, 3)
    return render_image(canvas, caption)


@render_plot
def plot_time_course(axes: Axes, counts: pd.DataFrame, column: str, styles: Styles) -> str:
    """Plot `column` of `counts` against time, averaged over each subject's movies and then over the subjects."""
    time_column = get_time_column(counts)
    point_count = min(_MAX_CURVE_POINT_COUNT, counts["frame"].max() + 1)
    times = np.linspace(counts[time_column].min(), counts[time_column].max(), point_count)
    curve_by_movie = {
        key: np.interp(times, rows[time_column], rows[column], left=np.nan, right=np.nan)
        for key, rows in counts.groupby(["condition", "subject", "file", "scene"])
    }
    movie_curves = pd.DataFrame(curve_by_movie).T.rename_axis(["condition", "subject", "file", "scene"])
    for condition, subject_curves in movie_curves.groupby(["condition", "subject"]).mean().groupby("condition"):
        draw_confidence_band(axes, times, *compute_mean_interval(subject_curves), styles[condition])
    axes.set(
        xlabel="Time (h)" if time_column == "time_h" else "Frame",
        ylabel=AXIS_LABELS[column],
        ylim=(0, 1.08 * max(1, counts[column].max())),
    )
    draw_legend(axes, styles)
    return _MEAN_CURVE_CAPTION


def format_fit_time(time_h: float) -> str:
    """Return the phrase for a Hill fit at `time_h`, which is NaN for the end of a study without a frame interval."""
    return "At the end" if pd.isna(time_h) else f"At {time_h:.3g} h"


@render_plot
def plot_hill_fit(axes: Axes, replicates: pd.DataFrame, fit: pd.Series, dose_unit: str) -> str:
    """Plot `dead_percent` of `replicates` against the dose, with `fit`, which is a row of the `hill` table."""
    doses = np.unique(replicates["dose"].dropna())
    min_positive_dose = doses[doses > 0][0]
    axes.plot(replicates["dose"], replicates["dead_percent"], "o", color=BLUE, markersize=4, alpha=0.7)
    if not fit["note"]:
        curve_doses = np.concatenate([[0], np.geomspace(min_positive_dose / 20, doses[-1], 100)])
        axes.plot(curve_doses, evaluate_hill(curve_doses, *fit[["bottom", "top", "ec50", "slope"]]), color="black")
        axes.axvspan(fit["ec50_low"], fit["ec50_high"], color=ORANGE, alpha=0.25, linewidth=0)
    axes.set_xscale("symlog", linthresh=min_positive_dose, linscale=0.3)
    ticks = doses[:: math.ceil(len(doses) / _MAX_DOSE_TICK_COUNT)]
    axes.set_xticks(ticks, [f"{dose:.3g}" for dose in ticks])
    axes.minorticks_off()
    axes.set(xlabel=f"Dose ({dose_unit})" if dose_unit else "Dose", ylabel=AXIS_LABELS["dead_percent"])
    description = fit["note"] or "each replicate, the Hill fit, and the 95% confidence interval of the EC50"
    return f"{format_fit_time(fit['time_h'])}: {description}."


@render_plot
def plot_neighbours(axes: Axes, neighbours: pd.DataFrame, column: str, styles: Styles) -> str:
    """Plot `column` of `neighbours` against the time from the onset, for each condition."""
    for condition, rows in neighbours.groupby("condition"):
        subject_curves = rows.pivot_table(column, "subject", "frames_from_onset")
        draw_confidence_band(axes, subject_curves.columns, *compute_mean_interval(subject_curves), styles[condition])
    axes.axvline(0, color="#999999", linewidth=0.8)
    axes.set(xlabel="Frames from the onset", ylabel=AXIS_LABELS[column])
    draw_legend(axes, styles)
    return _MEAN_CURVE_CAPTION


@render_plot
def plot_dendrogram(axes: Axes, linkage: np.ndarray, file_names: list[str]) -> str:
    """Plot the `linkage` of the movies, labelled with the ends of their `file_names`."""
    hierarchy.dendrogram(
        linkage,
        p=_MAX_DENDROGRAM_LEAF_COUNT,
        truncate_mode="lastp",
        orientation="right",
        labels=[shorten_label(name[-30:]) for name in file_names],
        leaf_font_size=6,
        link_color_func=lambda _: BLUE,
        ax=axes,
    )
    axes.set(xlabel="Ward distance")
    return "Hierarchical clustering of the movies by their quality measures."


@render_plot
def plot_confusion_matrix(axes: Axes, counts: list[list[int]]) -> str:
    """Plot `counts[actual][predicted]`, normalised by row."""
    table = pd.DataFrame(counts, CLASSES, CLASSES)
    totals = table.sum(axis=1)
    draw_heatmap(axes, table.div(totals, axis=0), 0, 1, ".1%")
    axes.set(xlabel="Predicted", ylabel="Annotated")
    return f"{totals['death']:,} sequences of deaths and {totals['other']:,} others, at a probability of 0.5."


@render_plot
def plot_roc_curve(axes: Axes, roc: pd.DataFrame) -> str:
    """Plot `roc`, with a logarithmic axis for the false positive rate."""
    axes.plot(roc["false_positive_rate"], roc["true_positive_rate"], color=BLUE)
    axes.set_xscale("symlog", linthresh=0.001)
    axes.set_xticks([0, 0.001, 0.01, 0.1, 1], ["0", "0.001", "0.01", "0.1", "1"])
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(0, 1))
    return "The ROC curve."


@render_plot
def plot_onsets(axes: Axes, event_onsets: np.ndarray, death_onsets: np.ndarray) -> str:
    """Plot the positions of `event_onsets` and `death_onsets`, whose rows are frame, y and x."""
    _, death_y, death_x = death_onsets.T
    _, event_y, event_x = event_onsets.T
    axes.plot(death_x, death_y, "o", color=BLUE, fillstyle="none")
    axes.plot(event_x, event_y, "+", color=ORANGE)
    axes.set(xlabel="x (px)", ylabel="y (px)", aspect="equal")
    axes.invert_yaxis()
    return "Annotated deaths (circles) and detected events (crosses)."
