"""The report of an apoptosis study."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cytojax.assays.apoptosis import figures
from cytojax.assays.apoptosis.exports import render_probability_map
from cytojax.assays.apoptosis.preprocessing import read_projection
from cytojax.assays.apoptosis.quality import compute_linkage
from cytojax.assays.apoptosis.settings import CITATION, Settings
from cytojax.assays.apoptosis.summarise import Results
from cytojax.assays.apoptosis.tracking import get_final_positions
from cytojax.assays.common.design import StudyDesign
from cytojax.report.overlays import render_circles, render_label_overlay
from cytojax.report.page import Figure, Page, Section, format_count, select_example_samples
from cytojax.report.plots import Styles, assign_styles, plot_replicates

_MAX_OVERLAY_COUNT = 4
_MAX_STRIP_COUNT = 600
_EXPANDED_STRIP_COUNT = 24
_MAX_SUMMARY_CONDITION_COUNT = 6
_CIRCLE_RADIUS_DIAMETERS = 0.7
_PROBABILITY_LEVELS_PERCENT = (5, 50, 95)
_COLOUR_BY_LEVEL = {1: figures.BLUE, 2: "#f0e442", 3: figures.ORANGE}
_PROBABILITY_LEGEND = "The maximum probability over time: blue above 0.05, yellow above 0.5 and orange above 0.95."


def build_report(results: Results, design: StudyDesign, settings: Settings) -> Page:
    """Build the report, which opens with the positions of the deaths and their time course.

    Args:
        results: The study's results.
        design: The samples, a few of which are reopened for overlays.
        settings: The settings that the methods paragraph states.

    Returns:
        The page.
    """
    conditions = design.table["condition"].tolist()
    styles = assign_styles(conditions, design.control)
    event_overlays = []
    probability_overlays = []
    for index in select_example_samples(conditions, _MAX_OVERLAY_COUNT):
        event_overlay, probability_overlay = _render_overlays(results, design, index)
        event_overlays.append(event_overlay)
        probability_overlays.append(probability_overlay)
    sections = [
        Section("Deaths", "Each event is circled in the movie's last frame.", event_overlays),
        *_iter_statistics_sections(results, styles, design.dose_unit),
        *_iter_gallery_sections(results),
        Section("Probability maps", _PROBABILITY_LEGEND, probability_overlays, collapsed=True),
        _build_quality_section(results.quality),
    ]
    return Page("Apoptosis", list(_iter_summary(results)), sections, _describe_methods(results, settings))


def _render_overlays(results: Results, design: StudyDesign, sample_index: int) -> tuple[Figure, Figure]:
    """Return the last frame of sample `sample_index` with its events circled, and with its probability map."""
    measurement = results.measurements[sample_index]
    name = design.table["file"][sample_index]
    image = read_projection(design.samples[sample_index].open_volume(), measurement.frame_count - 1)
    positions = get_final_positions(pd.DataFrame(measurement.tracks))
    radius_px = _CIRCLE_RADIUS_DIAMETERS * measurement.cell_px
    levels = np.digitize(render_probability_map(measurement), _PROBABILITY_LEVELS_PERCENT)
    return (
        render_circles(image, positions, radius_px, f"{name}: {format_count(len(positions), 'event')}"),
        render_label_overlay(image, levels, _COLOUR_BY_LEVEL, name),
    )


def _iter_statistics_sections(results: Results, styles: Styles, dose_unit: str) -> Iterator[Section]:
    """Yield the time course of `results`, and its dose response, comparisons and neighbours if it has them."""
    replicates = results.replicates
    plots = [figures.plot_time_course(results.counts, name, styles) for name in ("cumulative_deaths", "dead_percent")]
    for column in ("dead_percent", "deaths_per_cell_hour"):
        if len(replicates) > 1 and replicates[column].notna().any():
            plots.append(plot_replicates(replicates, column, figures.AXIS_LABELS[column], styles))
    yield Section("Over time", "", plots)

    if results.hill is not None:
        *timed_fits, final_fit = (fit for _, fit in results.hill.iterrows())
        plots = [figures.plot_hill_fit(results.replicates_at(fit["time_h"]), fit, dose_unit) for fit in timed_fits]
        plots.append(figures.plot_hill_fit(replicates, final_fit, dose_unit))
        yield Section("Dose response", "", plots, results.hill)
    if results.comparisons is not None:
        yield Section("Conditions", "Rank tests, corrected for multiple comparisons.", table=results.comparisons)
    if results.neighbours is not None and len(results.neighbours):
        columns = ("distance_px", "speed_px_frame")
        yield Section("Neighbours", "", [figures.plot_neighbours(results.neighbours, name, styles) for name in columns])


def _iter_gallery_sections(results: Results) -> Iterator[Section]:
    """Yield the film strips of the events of `results`, with the least certain first because they need review most."""
    # Both tables are in order of sample, so `counts` gives each event's sample without loading a measurement.
    counts = results.counts
    sample_indices = (counts["frame"] == 0).cumsum() - 1
    events = results.events.assign(sample_index=np.repeat(sample_indices.to_numpy(), counts["deaths"]))
    shown_events = events.sort_values(["detections", "probability"], kind="stable").head(_MAX_STRIP_COUNT)
    figure_by_row = {}
    for sample_index, rows in shown_events.groupby("sample_index"):
        film_strips = results.measurements[sample_index].film_strips
        for row in rows.itertuples():
            frames = ", ".join(map(str, film_strips.frames[row.event - 1]))
            caption = f"{row.file}, event {row.event}: y {row.y:.0f}, x {row.x:.0f}; frames {frames}"
            figure_by_row[row.Index] = figures.render_film_strip(film_strips, row.event - 1, caption)

    strips = [figure_by_row[row] for row in shown_events.index]
    if strips:
        yield Section(
            "Gallery, least certain first", figures.FILM_STRIP_LEGEND, strips[:_EXPANDED_STRIP_COUNT], wide=True
        )
    if len(strips) > _EXPANDED_STRIP_COUNT:
        text = ""
        if len(events) > _MAX_STRIP_COUNT:
            text = f"Of {len(events):,} events, the {_MAX_STRIP_COUNT} least certain are shown."
        yield Section("More events", text, strips[_EXPANDED_STRIP_COUNT:], collapsed=True, wide=True)


def _build_quality_section(quality: pd.DataFrame) -> Section:
    linkage = compute_linkage(quality)
    plots = [] if linkage is None else [figures.plot_dendrogram(linkage, quality["file"].tolist())]
    text = "The score runs from 0, for the most difficult movie, to 1."
    return Section("Quality", text, plots, quality, collapsed=True)


def _iter_summary(results: Results) -> Iterator[str]:
    """Yield the report's opening sentences: the deaths of `results`, each condition's mean, and each EC50."""
    yield f"Found {format_count(len(results.events), 'death')} in {format_count(len(results.quality), 'movie')}."
    means = results.replicates.groupby("condition", sort=False)["dead_percent"].mean().dropna()
    if len(means):
        phrases = [
            f"{percent:.3g}% in {condition}" if condition else f"{percent:.3g}%"
            for condition, percent in means.head(_MAX_SUMMARY_CONDITION_COUNT).items()
        ]
        ending = ", …" if len(means) > _MAX_SUMMARY_CONDITION_COUNT else "."
        yield f"Cells dead by the end: {', '.join(phrases)}{ending}"
    if results.hill is None:
        return
    for fit in results.hill.itertuples():
        time_phrase = figures.format_fit_time(fit.time_h)
        if fit.note:
            yield f"{time_phrase} there is no EC50: {fit.note}."
        else:
            ec50 = f"{fit.ec50:.3g} {results.chosen['dose_unit']}".rstrip()
            yield (
                f"{time_phrase} the EC50 is {ec50} (95% interval {fit.ec50_low:.3g} to {fit.ec50_high:.3g}), "
                f"with a slope of {fit.slope:.2g}."
            )


def _describe_methods(results: Results, settings: Settings) -> str:
    model = results.chosen["model"]
    sentences = [
        f"Deaths were detected with cytojax, after {CITATION}.",
        "Each movie was reduced by maximum projection, normalised to its 0.001 and 0.999 quantiles, and resized by its "
        f"cell diameter (median {results.quality['cell_size_px'].median():.3g} px).",
        "Cells were proposed by differences of Gaussians, and classified from five frames over "
        f"{results.chosen['window_min']:g} min by the network {model['path']} (weights {model['weights']}).",
        f"Detections with a probability above {results.chosen['threshold']:g} underwent non-maximum suppression at an "
        f"overlap of {settings.overlap:g}, and were linked within {settings.link_cells:g} cell diameters across gaps "
        f"of up to {format_count(settings.gap, 'step')}.",
        f"An event has at least {format_count(settings.least_detections, 'detection')}.",
        "The percentage of dead cells is the Kaplan–Meier estimate.",
    ]
    if results.tests is not None:
        sentences.append("Replicates were compared by rank tests with Holm's correction.")
    if results.hill is not None:
        sentences.append("Four-parameter Hill curves were fitted to the replicates by least squares.")
    return " ".join(sentences)
