"""The report page of an axon study."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cytojax.assays.axons import figures, overlays
from cytojax.assays.axons.comparison import PATTERN_MEASURES, pool_patterns
from cytojax.assays.axons.findings import describe_findings, describe_methods
from cytojax.assays.axons.preprocessing import locate_frames
from cytojax.assays.axons.settings import Settings
from cytojax.assays.axons.summarise import Results
from cytojax.assays.axons.time_course import CURVE_COLUMNS, ENDPOINT_COLUMNS, REPLICATE_KEYS
from cytojax.assays.common.design import StudyDesign
from cytojax.io.lazy_array import LazyArray
from cytojax.report.page import Figure, Page, Section, select_example_samples
from cytojax.report.plots import Styles, assign_styles, plot_replicates

_MAX_OVERLAY_COUNT = 24
_OVERLAYS_PER_MOVIE = 4
_MAX_DRIFT_CURVES = 50
_MAX_EXPANDED_AREA_ROWS = 20
_MAX_PATTERN_ROWS = 16
_MAX_LABEL_SUGGESTIONS = 10
_TEST_HEADINGS = {
    "comparisons": ("Each condition against its control", "The p-values are corrected for the number of conditions."),
    "departures": ("When each condition departs from the control", ""),
    "tests": ("All conditions together, and the checks that selected the test", ""),
    "repeated": ("Repeated-measures ANOVA", "The degrees of freedom are multiplied by epsilon."),
    "regressions": ("Patterns against dose", "A slope is in percentage points for each unit of dose."),
    "slopes": ("Differences between those slopes", "These p-values are not corrected."),
}
_EXPANDED_TESTS = ("comparisons", "departures")


def build_report(results: Results, design: StudyDesign, settings: Settings) -> Page:
    """Return the page for `results`, with overlays of samples from every condition of `design`."""
    areas = results.areas
    sample_tables = [rows for _, rows in areas.groupby((areas["frame"] == 0).cumsum())]
    conditions = design.table["condition"].tolist()
    overlays_per_sample = min(_OVERLAYS_PER_MOVIE, max(map(len, sample_tables)))
    class_overlays = []
    pattern_overlays = []
    for index in select_example_samples(conditions, _MAX_OVERLAY_COUNT // overlays_per_sample):
        rows = sample_tables[index]
        images = _read_example_frames(results, index, design.samples[index].open_volume())
        for frame, labels in enumerate(results.labels(index)):
            if frame in images:
                class_overlays.append(
                    overlays.render_class_overlay(images[frame], labels, _format_caption(rows, frame))
                )
        masks = results.maps(index)
        if masks is not None:
            pattern_overlays.append(overlays.render_pattern_overlay(images[0], masks, rows["file"].iloc[0]))

    styles = assign_styles(conditions, design.control)
    sections = [
        Section("Segmentation", overlays.CLASS_LEGEND, class_overlays),
        *_iter_course_sections(results, styles),
        *_iter_pattern_sections(results, styles, pattern_overlays),
        *_iter_test_sections(results),
        *_iter_detail_sections(results, sample_tables),
    ]
    return Page("Axons", list(describe_findings(results)), sections, describe_methods(results, settings))


def _read_example_frames(results: Results, sample_index: int, volume: LazyArray) -> dict[int, np.ndarray]:
    """Return aligned frames of `volume` by index, evenly spaced from the first to the last."""
    frame_indices, _ = locate_frames(volume)
    frames = set(np.linspace(0, len(frame_indices) - 1, _OVERLAYS_PER_MOVIE).round().astype(int).tolist())
    alignment = results.alignment(sample_index)
    return {frame: alignment.apply(np.asarray(volume[frame_indices[frame]]), frame) for frame in sorted(frames)}


def _format_caption(sample_table: pd.DataFrame, frame: int) -> str:
    """Return the file of `sample_table` with the index and the time of `frame`, where they apply."""
    row = sample_table.iloc[frame]
    parts = [row["file"]]
    if len(sample_table) > 1:
        parts.append(f"frame {frame}")
    if pd.notna(row["time_h"]):
        parts.append(f"{row['time_h']:.3g} h")
    return ", ".join(parts)


def _iter_course_sections(results: Results, styles: Styles) -> Iterator[Section]:
    course = results.course
    replicates = results.replicates
    if course["time"].nunique() > 1:
        plots = [figures.plot_time_course(course, name, styles) for name in CURVE_COLUMNS if course[name].notna().any()]
        yield Section("Time courses", "The baseline is the area of all three classes at the start.", plots)
    if len(replicates) > 1 and len(course):
        time_unit = course["time_unit"].iloc[0]
        plots = [
            plot_replicates(replicates, name, figures.AXIS_LABELS[name].format(unit=time_unit), styles)
            for name in ENDPOINT_COLUMNS
            if replicates[name].notna().any()
        ]
        yield Section("Replicates", "", plots)


def _iter_pattern_sections(results: Results, styles: Styles, pattern_overlays: Sequence[Figure]) -> Iterator[Section]:
    patterns = results.patterns
    if pattern_overlays:
        yield Section("Pattern maps", overlays.PATTERN_LEGEND, pattern_overlays)
    if patterns["mask_px"].notna().any():
        pooled = pool_patterns(patterns).merge(results.replicates[[*REPLICATE_KEYS, "dose"]])
        plots = [figures.plot_pattern_bars(pooled, measure, styles) for measure in PATTERN_MEASURES]
        if results.regressions is not None:
            dose_unit = results.chosen["dose_unit"]
            plots += [figures.plot_dose_response(pooled, measure, dose_unit) for measure in PATTERN_MEASURES]
        columns = ["file", "pattern", *PATTERN_MEASURES, "degenerated_percent", "residual_drift_px", "note"]
        yield Section("Patterns", "", plots, table=patterns[columns] if len(patterns) <= _MAX_PATTERN_ROWS else None)
    if results.embedding is not None and results.clusters is not None:
        yield figures.build_cluster_section(results.embedding, results.clusters, collapsed=True)


def _iter_test_sections(results: Results) -> Iterator[Section]:
    tables = results.tables()
    for name, (title, text) in _TEST_HEADINGS.items():
        if name in tables:
            yield Section(title, text, table=tables[name], collapsed=name not in _EXPANDED_TESTS)


def _iter_detail_sections(results: Results, sample_tables: Sequence[pd.DataFrame]) -> Iterator[Section]:
    aligned_movies = [rows for rows in sample_tables if rows["drift_y"].notna().any()]
    if aligned_movies:
        yield Section("Drift", "", [figures.plot_drift(aligned_movies[:_MAX_DRIFT_CURVES])], collapsed=True)
    areas = results.areas.dropna(axis=1, how="all")
    yield Section("Areas", table=areas, collapsed=len(areas) > _MAX_EXPANDED_AREA_ROWS)
    text = "The model is most uncertain on these images, and has not been trained on them."
    yield Section("Images to label next", text, table=results.label_next.head(_MAX_LABEL_SUGGESTIONS), collapsed=True)
