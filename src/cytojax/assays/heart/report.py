"""The report of a heart study."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cytojax.assays.common.design import StudyDesign
from cytojax.assays.heart import figures
from cytojax.assays.heart.cycle import build_cycle_labels
from cytojax.assays.heart.preprocessing import FrameReader
from cytojax.assays.heart.settings import CITATION, COLOUR_LEGEND, LABEL_COLOURS, Settings
from cytojax.assays.heart.summarise import Results
from cytojax.assays.heart.tables import MAIN_COLUMNS, MEASURE_LABELS, Z_STEP_COLUMNS
from cytojax.report.overlays import render_label_overlay
from cytojax.report.page import Figure, Page, Section, format_count, format_p_value, select_example_samples
from cytojax.report.plots import assign_styles, plot_replicates
from cytojax.stats.linear import SIGNIFICANCE_LEVEL

_MAX_EXAMPLE_COUNT = 4
_MAX_FINDING_COUNT = 6
_REPORTED_MEASURES = ["ejection_fraction", "heart_rate_bpm", "cardiac_output_nl_min"]
_PLOTTED_MEASURES = [*_REPORTED_MEASURES, "fractional_shortening"]
_MEAN_TEMPLATES = {
    "heart_rate_bpm": "a rate of {:.0f} bpm",
    "ejection_fraction": "a ventricular ejection fraction of {:.2f}",
}


def build_page(results: Results, design: StudyDesign, settings: Settings) -> Page:
    """Return the report of `results`, which opens with animations of a few hearts from `design`."""
    beat_figures: list[Figure] = []
    overlays: list[Figure] = []
    for index in select_example_samples(list(design.table["condition"]), _MAX_EXAMPLE_COUNT):
        beat_figures += _iter_beat_figures(results, design, index)
        if results.cycles[index].trusted:
            overlays += _iter_overlays(results, design, index)

    sections = [Section("The beat", COLOUR_LEGEND if overlays else "", beat_figures)]
    if overlays:
        sections.append(Section("Overlays", "Each chamber's largest section, at diastole and at systole.", overlays))
    if len(design.table) > 1:
        sections.append(Section("Conditions", "", list(_iter_condition_plots(results, design, settings))))
    sections.append(Section("Hearts", table=results.hearts[["file", *MAIN_COLUMNS]]))
    if results.comparisons is not None:
        sections.append(Section("Tests", table=results.comparisons, collapsed=True))
    if len(results.z_steps):
        text = "The results from every nth plane. Errors are against all planes, and the EDV error is relative."
        table = results.z_steps[["file", *Z_STEP_COLUMNS]]
        sections.append(Section("A larger z step", text, table=table, collapsed=True))

    findings = [f"Measured {format_count(len(design.table), 'recording')}.", *_iter_condition_means(results)]
    if results.comparisons is not None:
        findings += _iter_significant_differences(results.comparisons)
    return Page("Heart", findings, sections, _describe_methods(results))


def _iter_beat_figures(results: Results, design: StudyDesign, index: int) -> Iterator[Figure]:
    """Yield the animation and the volume plot of the recording at `index`, or a trace if it has no volume."""
    measurement = results.measurements[index]
    cycle = results.cycles[index]
    name, scene = design.table.iloc[index][["file", "scene"]]
    volumes = results.volumes[(results.volumes["file"] == name) & (results.volumes["scene"] == scene)]
    if volumes.empty:
        planes = measurement.split_by_plane(measurement.features)
        yield figures.plot_trace(max(planes, key=lambda features: features.var(axis=0).sum()), cycle.period, name)
        return
    z_step_px = None
    if scale := results.scales[index]:
        z_step_um, pixel_size_um = scale
        z_step_px = z_step_um / pixel_size_um / measurement.crop_box.pixel_size[0]
    yield figures.render_cycle(build_cycle_labels(measurement, cycle), z_step_px, f"{name}: one cycle, slowed down.")
    yield figures.plot_volumes(volumes, name)


def _iter_overlays(results: Results, design: StudyDesign, index: int) -> Iterator[Figure]:
    """Yield each chamber's largest section in the recording at `index`, at its maximum and its minimum area."""
    measurement = results.measurements[index]
    segmentation = measurement.get_segmentation()
    reader = FrameReader(design.samples[index].open_volume())
    name = design.table["file"].iloc[index]
    for chamber_areas in segmentation.areas_px.T:
        traces = measurement.split_by_plane(chamber_areas)
        z = int(np.argmax([trace.mean() for trace in traces]))
        labels = segmentation.labels[z]
        for t in dict.fromkeys([int(traces[z].argmax()), int(traces[z].argmin())]):
            frame = measurement.crop_box.crop_frame(reader.read_frame(t, z))
            yield render_label_overlay(frame, labels[t], LABEL_COLOURS, f"{name}: plane {z}, frame {t}")


def _iter_condition_plots(results: Results, design: StudyDesign, settings: Settings) -> Iterator[Figure]:
    """Yield a plot of the replicates in `results` for each chamber and measure that has values."""
    styles = assign_styles(design.table["condition"], design.control)
    # With `rate_only`, both chambers have the rate of the scene.
    for chamber in ["ventricle"] if settings.rate_only else ["ventricle", "atrium"]:
        replicates = _select_chamber(results.replicates, chamber)
        for measure in _PLOTTED_MEASURES:
            if replicates[measure].notna().any():
                label = MEASURE_LABELS[measure] if settings.rate_only else f"{MEASURE_LABELS[measure]}, {chamber}"
                yield plot_replicates(replicates, measure, label, styles)


def _iter_condition_means(results: Results) -> Iterator[str]:
    """Yield a sentence with the ventricle's mean rate and ejection fraction in each condition of `results`."""
    ventricles = _select_chamber(results.hearts, "ventricle")
    groups = _select_chamber(results.replicates, "ventricle").groupby("condition", sort=False)
    for condition, replicates in itertools.islice(groups, _MAX_FINDING_COUNT):
        means = [
            template.format(replicates[measure].mean())
            for measure, template in _MEAN_TEMPLATES.items()
            if replicates[measure].notna().any()
        ]
        quality = ventricles.loc[ventricles["condition"] == condition, "quality"].iloc[0]
        finding = " and ".join(means) or f"no result ({quality})"
        if len(replicates) > 1:
            yield f"{condition}, on average: {finding}." if condition else f"On average: {finding}."
        else:
            yield f"{condition}: {finding}." if condition else f"It has {finding}."


def _iter_significant_differences(comparisons: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each pair of conditions in `comparisons` whose ventricles differ significantly."""
    tests = _select_chamber(comparisons, "ventricle")
    significant = tests[(tests["p_value"] < SIGNIFICANCE_LEVEL) & tests["measure"].isin(_REPORTED_MEASURES)]
    groups = significant.groupby(["condition", "control"], sort=False)
    for (condition, control), rows in itertools.islice(groups, _MAX_FINDING_COUNT):
        changes = []
        for row in rows.itertuples():
            direction = "higher" if row.difference > 0 else "lower"
            label_without_unit = MEASURE_LABELS[row.measure].partition(" (")[0]
            changes.append(f"{direction} {label_without_unit.lower()} ({format_p_value(row.p_value)})")
        yield f"Against {control}, {condition} has {', '.join(changes)}."


def _select_chamber(table: pd.DataFrame, chamber: str) -> pd.DataFrame:
    return table[table["chamber"] == chamber]


def _describe_methods(results: Results) -> str:
    """Return the methods paragraph for the steps that produced `results`."""
    sentences = [
        f"Hearts were measured with cytojax, after {CITATION}.",
        "The period was fitted by harmonic least squares over all planes.",
    ]
    if model := results.chosen["model"]:
        sentences += [
            f"Lumens were segmented by the SegNet {model['path']} (weights {model['weights']}) and corrected in 3-D.",
            "Planes were synchronised by the cross-correlation of neighbouring planes and of the chambers' areas.",
            "EDV and ESV are the extremes of the volume, averaged over the beats.",
            "Their 95% intervals come from interleaved subsets of the planes, and exclude the segmentation error.",
        ]
    if results.comparisons is not None:
        sentences.append(
            "Conditions were compared by Student's t-test, within shared subjects or batches, with Holm's correction."
        )
    return " ".join(sentences)
