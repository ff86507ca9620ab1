"""The report of a texture study, and its plots."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cytojax.assays.common.design import StudyDesign
from cytojax.assays.texture.comparison import REPEAT_COUNT
from cytojax.assays.texture.regions import MAX_ROI_LABEL
from cytojax.assays.texture.settings import CITATION, Settings
from cytojax.assays.texture.summarise import Results
from cytojax.report.overlays import render_label_overlay
from cytojax.report.page import Figure, Page, Section, format_count, format_p_value, select_example_samples
from cytojax.report.plots import Styles, assign_styles, draw_confidence_band, draw_legend, plot_replicates, render_plot
from cytojax.stats.linear import compute_mean_interval

_MAX_OVERLAY_SAMPLE_COUNT = 4
_MAX_SUMMARISED_CONDITION_COUNT = 6
_MAX_MINUTE_AXIS_H = 3
_PALETTE = ("#009e73", "#56b4e9", "#e69f00", "#cc79a7")
_ROI_COLOURS = {label: _PALETTE[label % len(_PALETTE)] for label in range(1, MAX_ROI_LABEL + 1)}


def build_report(results: Results, design: StudyDesign, settings: Settings) -> Page:
    """Build the report page, which opens on overlays of the ROIs.

    Args:
        results: The study's results.
        design: The samples and their conditions.
        settings: The settings in effect, for the methods paragraph.

    Returns:
        The page.
    """
    overlays = list(_render_overlays(results, design))
    sections = [Section("Regions", "The ROI is tinted, in a section along the beam and one across it.", overlays)]
    plots = list(_render_plots(results, assign_styles(design.table["condition"], design.control)))
    if plots:
        sections.append(Section("Texture", "", plots))
    tables = [
        ("Scores", "From the saved classifier. A positive decision indicates its tested condition.", results.scores),
        ("Classification", "Cross-validated: each subject is held out of the fit.", results.classification),
        (
            "Tests of the index",
            "Against the control at each time or, without a control, against each subject's first time point.",
            results.index_tests,
        ),
        (
            "Selected features",
            "The features of the saved classifier, and the fraction of cross-validation folds that selected each.",
            results.selection,
        ),
    ]
    sections += [Section(title, text, table=table) for title, text, table in tables if table is not None]
    return Page("OCT texture", list(_describe_findings(results)), sections, _describe_methods(results, settings))


def _render_overlays(results: Results, design: StudyDesign) -> Iterator[Figure]:
    """Yield the sections of a few samples of `design`, with their ROIs tinted."""
    for index in select_example_samples(list(design.table["condition"]), _MAX_OVERLAY_SAMPLE_COUNT):
        measurement = results.measurements[index]
        for orientation, preview in (("along", measurement.along_beam), ("across", measurement.across_beam)):
            if min(preview.image.shape) > 1:
                caption = f"{design.table['file'].iloc[index]}: {orientation} the beam"
                yield render_label_overlay(preview.image, preview.labels, _ROI_COLOURS, caption)


def _render_plots(results: Results, styles: Styles) -> Iterator[Figure]:
    """Yield the Sammon map of `results`, and the Texture Index of each tested condition."""
    if results.sammon is not None:
        yield _plot_sammon_map(results.sammon, styles)
    if results.index is None:
        return
    for condition, index_table in results.index.groupby("condition", sort=False):
        compared_conditions = set(index_table["actual"])
        compared_styles = {name: style for name, style in styles.items() if name in compared_conditions}
        if index_table["time_h"].nunique() > 1:
            yield _plot_time_course(index_table, compared_styles)
        else:
            replicates = index_table.assign(condition=index_table["actual"])
            yield plot_replicates(replicates, "texture_index", f"Texture Index of {condition}", compared_styles)


@render_plot
def _plot_sammon_map(axes: Axes, points: pd.DataFrame, styles: Styles) -> str:
    """Scatter the `points` of each condition, with an opacity that increases with time."""
    opacities = 0.8 * points["time_h"].rank(method="dense", pct=True).fillna(1)
    for condition, style in styles.items():
        group = points[points["condition"] == condition]
        if len(group):
            alpha = opacities[group.index]
            axes.scatter(group["first_axis"], group["second_axis"], s=14, alpha=alpha, linewidths=0, **style)
    axes.set(xlabel="First Sammon axis", ylabel="Second Sammon axis")
    draw_legend(axes, styles)
    caption = "A Sammon map of the distances between ROIs. It is not a statistical test."
    if opacities.nunique() > 1:
        caption += " Paler points are earlier."
    return caption


@render_plot
def _plot_time_course(axes: Axes, index_table: pd.DataFrame, styles: Styles) -> str:
    """Plot each condition's mean Texture Index in `index_table` against time."""
    unit, units_per_hour = ("min", 60) if index_table["time_h"].max() <= _MAX_MINUTE_AXIS_H else ("h", 1)
    for condition, style in styles.items():
        by_subject = index_table[index_table["actual"] == condition].pivot_table("texture_index", "subject", "time_h")
        mean, margin = compute_mean_interval(by_subject)
        draw_confidence_band(axes, mean.index * units_per_hour, mean, np.nan_to_num(margin), style)
    axes.set(xlabel=f"Time ({unit})", ylabel="Texture Index")
    draw_legend(axes, styles)
    return "The mean of the subjects' held-out index values, with its 95% confidence interval."


def _describe_findings(results: Results) -> Iterator[str]:
    """Yield the sentences with which the report of `results` opens."""
    yield f"Measured {format_count(len(results.rois), 'ROI')} in {format_count(len(results.measurements), 'file')}."
    if results.classification is not None:
        for row in results.classification.head(_MAX_SUMMARISED_CONDITION_COUNT).itertuples():
            outcome = row.note or (
                f"balanced accuracy {row.balanced_accuracy:.0%}, AUC {row.auc:.2f} ({format_p_value(row.p_value)})"
            )
            yield f"{row.condition or 'Late times'} against {row.control}: {outcome}."
    if results.scores is not None:
        for condition, scores in results.scores.groupby("classifier", sort=False):
            yield f"The saved classifier labels {(scores['decision'] > 0).sum()} of them as {condition or 'late'}."


def _describe_methods(results: Results, settings: Settings) -> str:
    """Return the methods paragraph, which describes the classifier only if `results` fitted one."""
    text = (
        f"Texture was measured with cytojax, after the paper {CITATION}. Each ROI was histogram-equalised and "
        "described by 65 features: local entropy, range and standard deviation, moments, co-occurrence at "
        f"{settings.offset_px} voxels, granulometry and directional wavelets."
    )
    if results.index is not None:
        text += (
            f" Each class was a Gaussian mixture with shrunk covariances (decision rule: {settings.rule}; feature "
            f"selection: {settings.selection}), nested in {REPEAT_COUNT}× repeated 5-fold cross-validation by subject. "
            "The Texture Index is a ridge regression on all features, with each subject left out in turn. P-values "
            "come from permutations of the labels."
        )
    return text
