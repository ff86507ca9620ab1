"""Summarise a study: one threshold, the spots, the features of each section, and the comparisons."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytojax.assays.common.design import SampleColumns, StudyDesign, build_sample_table
from cytojax.assays.common.protocol import StudyResults
from cytojax.assays.spots import notes
from cytojax.assays.spots.features import FEATURES, SpotsBySection, compute_section_features, split_sections
from cytojax.assays.spots.measure import Measurement, tabulate_spots
from cytojax.assays.spots.resampling import ResamplingGrid
from cytojax.assays.spots.scale import Scale, estimate_scale
from cytojax.assays.spots.settings import Settings
from cytojax.assays.spots.threshold import (
    BIN_EDGES,
    PeakHistogram,
    compute_histogram,
    compute_tail_counts,
    sum_histograms,
)
from cytojax.errors import InputError
from cytojax.runtime.progress import track_progress

LabelSinkFactory = Callable[[int], Callable[[Iterable[np.ndarray]], object]]
"""Maps a sample's index to a function that receives its `(y, x)` label planes, in C order of `(t, z)`."""

_SWEEP_MSC_FACTORS = 2 ** np.linspace(-1, 1, 5)


@dataclass(frozen=True, kw_only=True)
class Results(StudyResults):
    """The tables of the spot assay. Those from `classification` on are `None` if nothing was compared."""

    spots: pd.DataFrame
    """A row for each spot in each section."""
    features: pd.DataFrame
    """A row for each section, with its contrast and size histograms, density, count and coverage."""
    counts: pd.DataFrame
    """A row for each sample, with the sheet's columns and statistics of its spots."""
    thresholds: pd.DataFrame
    """The number of bright and dark peaks per section above each T2, by condition and pixel type."""
    classification: pd.DataFrame | None = None
    """A row for each condition, with its held-out scores against the control and its p-value."""
    confusion: pd.DataFrame | None = None
    """The number of subjects of each actual and predicted class, for each comparison."""
    decisions: pd.DataFrame | None = None
    """The held-out SVM decision value of each section, for each comparison."""
    ranking: pd.DataFrame | None = None
    """Each feature's Welch test and rank in backward elimination, for each comparison."""
    projections: pd.DataFrame | None = None
    """Each subject's held-out projection on the Fisher axis of each comparison."""
    sweep: pd.DataFrame | None = None
    """The balanced accuracy of an untuned SVM at each T1 and T2, with `Settings.sweep`."""


class _SampleDetections(NamedTuple):
    """What the tables and notes need from one measurement."""

    spots: pd.DataFrame
    shape: tuple[int, ...]
    histogram: PeakHistogram
    diagnostics: notes.PeakDiagnostics


def summarise(
    measurements: Sequence[Measurement],
    details: SampleColumns = None,
    settings: Settings = Settings(),
    sinks: LabelSinkFactory | None = None,
) -> Results:
    """Summarise the measurements of a study. This is the second step of `analyse`.

    Args:
        measurements: The result of `measure` for each sample.
        details: A sample sheet's columns, with one row for each measurement.
        settings: The settings with which the samples were measured.
        sinks: `sinks(index)` returns a function that receives that sample's label image, as an iterable of `(y, x)`
            planes in C order of `(t, z)`. A label is the `spot` column of `Results.spots`, and 0 is background.

    Returns:
        The study's tables and notes.

    Raises:
        InputError: There are no measurements, `details` does not match them, or `settings.sweep` has no control.
    """
    if len(measurements) == 0:
        raise InputError("measurements is empty; pass the result of measure for each image")
    table = build_sample_table(details, len(measurements))
    design = StudyDesign.from_table(table, settings.control, require_control=False, parse_times=False)
    validate_sweep(design, settings)
    results = summarise_design(measurements, design, settings, sinks)

    # `analyse` and the command report missing pixels among their pixel-quality notes, which need the images.
    names = table["file"][[measurement.missing_pixel_count > 0 for measurement in measurements]]
    if names.empty:
        return results
    note = f"No spot is detected within 5 pixels of a NaN, as in {names.iloc[0]} ({len(names)} samples in all)."
    return dataclasses.replace(results, notes=[*results.notes, note])


def validate_sweep(design: StudyDesign, settings: Settings) -> None:
    """Raise `InputError` if `settings.sweep` is set and `design` has no control."""
    if settings.sweep and design.control is None:
        raise InputError("--sweep compares conditions, so it needs --control or a sheet with one condition of dose 0")


def summarise_design(
    measurements: Sequence[Measurement], design: StudyDesign, settings: Settings, sinks: LabelSinkFactory | None
) -> Results:
    """Return the results for the `measurements` of `design`, holding only one of them in memory at a time."""
    # Grey levels of two pixel types are not comparable, so each type has a separate scale and is a batch.
    samples = design.sheet.assign(
        condition=design.table["condition"], pixel_type=[measurement.pixel_type for measurement in measurements]
    )
    scales = {
        pixel_type: _estimate_group_scale(measurements, indices, pixel_type, settings)
        for pixel_type, indices in samples.groupby("pixel_type").indices.items()
    }
    detections = []
    for index in track_progress(range(len(measurements)), "Labelling"):
        measurement = measurements[index]
        detections.append(_detect_sample(measurement, scales[measurement.pixel_type], settings, index, sinks))

    sections, radius = compute_section_features(
        [split_sections(sample.spots, sample.shape) for sample in detections], settings.shrink
    )
    sections = _join_sample_columns(sections, samples)
    spots = _concatenate_spots([sample.spots for sample in detections], samples)
    counts = samples.assign(
        sections=sections.groupby("sample_index").size(),
        spot_count=[len(sample.spots) for sample in detections],
        mean_area_px=[sample.spots["area_px"].mean() for sample in detections],
        median_width_px=[sample.spots["width_px"].median() for sample in detections],
        mean_contrast=[sample.spots["contrast"].mean() for sample in detections],
    )

    comparisons = {}
    if design.control is not None:
        from cytojax.assays.spots.comparison import compare_conditions  # scikit-learn is slow to import.

        comparisons = compare_conditions(sections, design.control, settings)
        if settings.sweep and "decisions" in comparisons:
            comparisons["sweep"] = _sweep_thresholds(measurements, samples, scales, design.control, settings)
    return Results(
        spots=spots,
        features=sections[["file", *FEATURES, "scene", "frame", "z", "note"]],
        counts=counts,
        thresholds=_tabulate_peak_counts([sample.histogram for sample in detections], counts, scales),
        chosen={
            "scales": {pixel_type: dataclasses.asdict(scale) for pixel_type, scale in scales.items()},
            "density_radius_px": None if np.isnan(radius) else radius,
        },
        notes=[
            *notes.describe_detections([sample.diagnostics for sample in detections], settings),
            *notes.describe_images(spots, counts),
            *notes.describe_design(design),
        ],
        **comparisons,
    )


def _estimate_group_scale(
    measurements: Sequence[Measurement], indices: np.ndarray, pixel_type: str, settings: Settings
) -> Scale:
    """Return the scale for the `measurements` at `indices`, which all have `pixel_type`."""
    return estimate_scale(
        lambda: (measurements[index].candidates[settings.ncc_threshold] for index in indices), pixel_type, settings
    )


def _detect_sample(
    measurement: Measurement, scale: Scale, settings: Settings, sample_index: int, sinks: LabelSinkFactory | None
) -> _SampleDetections:
    """Apply `scale` to `measurement`, and pass its label planes to `sinks(sample_index)`."""
    candidates = measurement.candidates[settings.ncc_threshold]
    spots = scale.select_spots(candidates)
    if sinks is not None:
        frame_count, depth = measurement.shape[:2]
        grid = ResamplingGrid(measurement.shape, settings.shrink)
        sinks(sample_index)(grid.rasterise_labels(spots, frame_count * depth))
    return _SampleDetections(
        spots=tabulate_spots(spots, measurement.shape, scale, settings.shrink),
        shape=measurement.shape,
        histogram=compute_histogram(candidates, scale.intensity_span),
        diagnostics=notes.compute_peak_diagnostics(candidates, scale),
    )


def _join_sample_columns(sections: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Return `sections` with the columns of `samples` that comparisons need. Each pixel type is a separate batch."""
    batches = samples.groupby(["batch", "pixel_type"]).ngroup()
    return sections.join(samples[["file", "scene", "condition", "subject"]].assign(batch=batches), on="sample_index")


def _concatenate_spots(tables: Sequence[pd.DataFrame], samples: pd.DataFrame) -> pd.DataFrame:
    """Concatenate the spot `tables` of `samples`, with `file` first, and `area_um2` and `scene` last."""
    spots = pd.concat(tables, ignore_index=True)
    sample_indices = samples.index.repeat([len(table) for table in tables])
    sample_rows = samples.loc[sample_indices, ["file", "pixel_size_um", "scene"]].reset_index(drop=True)
    spots.insert(0, "file", sample_rows["file"])
    return spots.assign(area_um2=spots["area_px"] * sample_rows["pixel_size_um"] ** 2, scene=sample_rows["scene"])


def _tabulate_peak_counts(
    histograms: Sequence[PeakHistogram], counts: pd.DataFrame, scales: dict[str, Scale]
) -> pd.DataFrame:
    """Return the peaks per section above each threshold, pooling `histograms` by pixel type and condition."""
    thresholds = BIN_EDGES[:-1]
    tables = []
    for (pixel_type, condition), indices in counts.groupby(["pixel_type", "condition"]).indices.items():
        histogram = sum_histograms(histograms[index] for index in indices)
        section_count = counts["sections"].iloc[indices].sum()
        bright_peaks = compute_tail_counts(histogram.bright_counts) / section_count
        dark_peaks = compute_tail_counts(histogram.dark_counts) / section_count
        # The curves start at the weakest bright peak, or at half the threshold in use if that is lower.
        min_threshold = min(scales[pixel_type].msc_threshold / 2, thresholds[bright_peaks == bright_peaks[0]].max())
        table = pd.DataFrame({"msc_threshold": thresholds, "bright_peaks": bright_peaks, "dark_peaks": dark_peaks})
        table = table[(thresholds >= min_threshold) & (bright_peaks + dark_peaks > 0)]
        tables.append(table.assign(condition=condition, pixel_type=pixel_type))
    return pd.concat(tables, ignore_index=True)


def _sweep_thresholds(
    measurements: Sequence[Measurement],
    samples: pd.DataFrame,
    scales: dict[str, Scale],
    control: str,
    settings: Settings,
) -> pd.DataFrame:
    """Return each condition's accuracy against `control` at each T1, and at multiples of the T2 in `scales`."""
    from cytojax.assays.spots.comparison import score_untuned_svm

    base_threshold = scales[samples["pixel_type"].iloc[0]].msc_threshold
    rows = []
    for ncc_threshold in track_progress(settings.ncc_thresholds, "Sweeping"):
        # All factors are applied together, so that a measurement is loaded once for each T1.
        spots_by_factor: dict[float, list[SpotsBySection]] = {factor: [] for factor in _SWEEP_MSC_FACTORS}
        for measurement in measurements:
            scale = scales[measurement.pixel_type]
            for factor, sample_spots in spots_by_factor.items():
                swept_scale = dataclasses.replace(scale, msc_threshold=scale.msc_threshold * factor)
                spots = swept_scale.select_spots(measurement.candidates[ncc_threshold])
                table = tabulate_spots(spots, measurement.shape, swept_scale, settings.shrink)
                sample_spots.append(split_sections(table, measurement.shape))
        for factor, sample_spots in spots_by_factor.items():
            sections, _ = compute_section_features(sample_spots, settings.shrink)
            accuracies = score_untuned_svm(_join_sample_columns(sections, samples), control, settings.seed)
            for condition, accuracy in accuracies:
                rows.append((condition, control, ncc_threshold, base_threshold * factor, accuracy))
    return pd.DataFrame(rows, columns=["condition", "control", "ncc_threshold", "msc_threshold", "balanced_accuracy"])
