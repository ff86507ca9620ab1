"""Summarise a study: its events, survival, dose response, neighbours and movie quality."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cytojax.assays.apoptosis import survival
from cytojax.assays.apoptosis.exports import export_measurement
from cytojax.assays.apoptosis.measure import Measurement
from cytojax.assays.apoptosis.model import Detector
from cytojax.assays.apoptosis.morphology import compute_baseline
from cytojax.assays.apoptosis.neighbours import measure_neighbours
from cytojax.assays.apoptosis.quality import assign_clusters
from cytojax.assays.apoptosis.settings import Settings
from cytojax.assays.common.design import StudyDesign, compute_frame_times_s
from cytojax.assays.common.protocol import StudyResults
from cytojax.assays.common.sinks import ImageSink
from cytojax.stats.groups import compare_measures

_MAX_CELL_SIZE_RATIO = 1.4**2


@dataclass(frozen=True, kw_only=True)
class Results(StudyResults):
    """The results of an apoptosis study. `docs/apoptosis.md` lists the columns of each table."""

    events: pd.DataFrame
    """A row for each death."""
    tracks: pd.DataFrame
    """A row for each event and frame, with the cell's area and condensation."""
    counts: pd.DataFrame
    """A row for each movie and frame, with the cells at risk and the deaths."""
    replicates: pd.DataFrame
    """A row for each condition and subject, at the time that at least half of the movies cover."""
    quality: pd.DataFrame
    """A row for each movie."""
    tests: pd.DataFrame | None = None
    """A Kruskal–Wallis test of each endpoint, if there are conditions to compare."""
    comparisons: pd.DataFrame | None = None
    """A Mann–Whitney test of each endpoint and pair of conditions, if there are conditions to compare."""
    hill: pd.DataFrame | None = None
    """A Hill fit at each time in `Settings.at_h` and at the end, if there are several doses."""
    neighbours: pd.DataFrame | None = None
    """A row for each event and frame around its onset, if cell tracks were given."""
    measurements: Sequence[Measurement]
    """Each movie's measurement. Its `detections` has the frame, y, x and probability of each probable proposal."""
    replicates_at: Callable[[float], pd.DataFrame]
    """Returns the `replicates` table at another time: in hours if every frame interval is known, or else in frames."""


def summarise_study(
    measurements: Sequence[Measurement],
    design: StudyDesign,
    sink: ImageSink | None,
    settings: Settings,
    model: Detector,
) -> Results:
    """Build the tables of a study, in one pass over its measurements.

    Args:
        measurements: One for each sample.
        design: The samples and their conditions. A sample's annotation is its table of cell tracks, or `None`.
        sink: Receives each movie's label stack, probability stack and ROIs, unless it is `None`.
        settings: The assay's settings.
        model: The detector that made the measurements.

    Returns:
        The results.
    """
    samples = design.table
    movie_tables = defaultdict(list)
    for index, measurement in enumerate(measurements):
        cell_tracks = design.samples[index].annotation
        for name, table in _tabulate_movie(measurement, samples.loc[index], cell_tracks, settings).items():
            movie_tables[name].append(table)
        if sink is not None:
            export_measurement(sink, index, measurement)

    tables: dict[str, Any] = {name: design.concatenate_tables(parts) for name, parts in movie_tables.items()}
    quality = tables["quality"]
    quality.insert(quality.columns.get_loc("cell_size_px") + 1, "cluster", assign_clusters(quality))
    counts = pd.concat(movie_tables["counts"], keys=samples.index, names=["sample"])
    counts = counts.reset_index("sample").reset_index(drop=True)
    replicates = survival.tabulate_replicates(counts, samples, survival.compute_end_time(counts))
    window_min = settings.window_min or model.card.preprocessing["window_min"]
    return Results(
        **tables,
        replicates=replicates,
        **compare_measures(replicates, survival.ENDPOINTS, design.control, ranks=True),
        hill=survival.tabulate_hill_fits(counts, samples, settings.at_h),
        measurements=measurements,
        replicates_at=functools.partial(survival.tabulate_replicates, counts, samples),
        chosen={
            "model": model.describe_origin(settings.model_name),
            "threshold": model.get_threshold(settings),
            "window_min": window_min,
            "control": design.control,
            "dose_unit": design.dose_unit,
        },
        notes=list(_iter_notes(samples, quality["cell_size_px"], window_min, model)),
    )


def _tabulate_movie(
    measurement: Measurement, sample_row: pd.Series, cell_tracks: pd.DataFrame | None, settings: Settings
) -> dict[str, pd.DataFrame]:
    """Return the tables of one `measurement` by name, in the units of the calibration in `sample_row`."""
    pixel_size_um = sample_row["pixel_size_um"]
    events = pd.DataFrame(measurement.events)
    start_frames = measurement.events["start_frame"]
    frame_times_s = compute_frame_times_s(sample_row, measurement.frame_count)
    counts = survival.tabulate_counts(start_frames, measurement.cells_at_risk, sample_row["start_h"], frame_times_s)
    area_px, brightness = measurement.track_morphology
    baseline_brightness = compute_baseline(measurement.film_strips.morphology.brightness)
    condensation = brightness / baseline_brightness[measurement.tracks["event"] - 1]
    tables = {
        "events": events.assign(start_h=counts["time_h"].to_numpy()[start_frames]),
        "tracks": pd.DataFrame(measurement.tracks).assign(
            area_px=area_px, area_um2=area_px * pixel_size_um**2, condensation=condensation
        ),
        "counts": counts,
        "quality": pd.DataFrame([measurement.quality]).assign(cell_size_px=measurement.cell_px),
    }
    if cell_tracks is not None:
        neighbours = measure_neighbours(
            events, cell_tracks, measurement.cell_px, measurement.window_frames, settings.neighbour_cells
        )
        tables["neighbours"] = neighbours.assign(
            distance_um=neighbours["distance_px"] * pixel_size_um,
            speed_um_min=neighbours["speed_px_frame"] * pixel_size_um * 60 / sample_row["frame_interval_s"],
        )
    return tables


def _iter_notes(samples: pd.DataFrame, cell_sizes_px: pd.Series, window_min: float, model: Detector) -> Iterator[str]:
    """Yield the caveat of `model`, and notes on unknown intervals in `samples` and inconsistent `cell_sizes_px`."""
    if model.card.caveat:
        yield model.card.caveat
    if samples["frame_interval_s"].isna().any():
        yield (
            f"Where the frame interval is unknown, nine frames were assumed to span the window of {window_min:g} min. "
            "Give --frame-interval-s if they do not, and for results in hours."
        )
    cell_sizes = cell_sizes_px
    if samples["pixel_size_um"].notna().all():
        cell_sizes = cell_sizes_px * samples["pixel_size_um"]
    if cell_sizes.max() > _MAX_CELL_SIZE_RATIO * cell_sizes.min():
        yield (
            f"The estimated cell size differs between movies by a factor of {cell_sizes.max() / cell_sizes.min():.1f}. "
            "Check cell_size_px in quality.csv, and give --cell-size-px if it is wrong."
        )
