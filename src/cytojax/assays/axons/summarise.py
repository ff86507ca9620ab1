"""Summarise a study: the tables of its frames, movies and replicates, the comparisons, the notes and the images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cytojax.assays.axons import tables
from cytojax.assays.axons.comparison import compare_conditions, fit_dose_regressions, pool_patterns
from cytojax.assays.axons.drift import Alignment
from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.measure import MASK_NAMES, Measurement
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.patterns.clusters import cluster_windows
from cytojax.assays.axons.patterns.model import PatternClassifier
from cytojax.assays.axons.preprocessing import locate_frames
from cytojax.assays.axons.settings import Settings
from cytojax.assays.axons.time_course import build_course_table, build_replicate_table, select_time_unit
from cytojax.assays.common.design import StudyDesign
from cytojax.assays.common.protocol import StudyResults
from cytojax.assays.common.sinks import ImageSink
from cytojax.io.lazy_array import LazyArray
from cytojax.report.page import format_count

_MAX_SILENT_RESIDUAL_DRIFT_PX = 2
_COLOUR_NAMES = ["red", "green", "blue"]


@dataclass(frozen=True, kw_only=True)
class Results(StudyResults):
    """The results of an axon study. A table is `None` if the study has no data for it."""

    areas: pd.DataFrame
    """A row for each frame: the area of each class, the degeneration index, and the counts and sizes of objects."""
    transforms: pd.DataFrame
    """A row for each frame: the drift, and the crop that all frames cover."""
    patterns: pd.DataFrame
    """A row for each sample and pattern: its area and percentages."""
    course: pd.DataFrame
    """A row for each replicate and time: the areas as percentages of the baseline."""
    replicates: pd.DataFrame
    """A row for each replicate: the areas under its curves, and its final degeneration index."""
    label_next: pd.DataFrame
    """A row for each sample: its most uncertain frame, in descending order of uncertainty."""
    tests: pd.DataFrame | None = None
    """A row for each endpoint: the test over all conditions."""
    comparisons: pd.DataFrame | None = None
    """A row for each endpoint and pair of conditions."""
    repeated: pd.DataFrame | None = None
    """A row for each curve and effect of the repeated-measures ANOVA."""
    departures: pd.DataFrame | None = None
    """A row for each curve and condition: the time from which it differs from the control."""
    regressions: pd.DataFrame | None = None
    """A row for each measure and pattern: its slope on the dose."""
    slopes: pd.DataFrame | None = None
    """A row for each measure and pair of patterns: the difference of their slopes."""
    embedding: pd.DataFrame | None = None
    """A row for each sampled window: its t-SNE coordinates, pattern probabilities and cluster."""
    clusters: pd.DataFrame | None = None
    """A row for each cluster and time step: the mean area of each class."""
    labels: Callable[[int], Iterator[np.ndarray]]
    """`labels(index)` yields the aligned and cropped `(y, x)` labels of each frame of that sample."""
    maps: Callable[[int], np.ndarray | None]
    """`maps(index)` is `(5, y, x)`: a mask for each of `PATTERNS`, and the fragmentation mask; or `None`."""
    alignment: Callable[[int], Alignment]
    """`alignment(index).apply(image, frame)` aligns and crops a frame of that sample to match its labels."""


def summarise_study(
    measurements: Sequence[Measurement],
    design: StudyDesign,
    sink: ImageSink | None,
    settings: Settings,
    segmenter: Segmenter,
    classifier: PatternClassifier,
) -> Results:
    """Return the results of `measurements`, and write their images to `sink`. Each measurement is loaded once."""
    frame_tables = []
    pattern_tables = []
    windows = []
    for index, measurement in enumerate(measurements):
        frame_tables.append(tables.tabulate_sample_frames(measurement, design.table.loc[index], segmenter))
        pattern_tables.append(tables.tabulate_sample_patterns(measurement, classifier.card.learned_classes))
        if measurement.patterns and measurement.patterns.windows:
            windows.append(measurement.patterns.windows)
        if sink is not None:
            _write_labels(sink, index, measurement)
            if settings.save_aligned and measurement.alignment.aligned.any():
                _write_aligned_movie(sink, index, design.samples[index].open_volume(), measurement.alignment)

    frames = tables.build_frame_table(frame_tables, design, segmenter.unlearned_classes, unrelated=settings.unrelated)
    patterns = tables.build_pattern_table(pattern_tables, design)
    course = build_course_table(frames)
    replicates = build_replicate_table(course, design.table)
    return Results(
        areas=tables.build_area_table(frames),
        transforms=tables.build_transform_table(frames),
        patterns=patterns,
        course=course,
        replicates=replicates,
        label_next=tables.rank_uncertain_frames(frames),
        **compare_conditions(replicates, course, design.control),
        **fit_dose_regressions(replicates, pool_patterns(patterns)),
        **cluster_windows(windows, settings.seed),
        labels=lambda index: iter(measurements[index].labels),
        maps=lambda index: measurements[index].unpack_pattern_masks(),
        alignment=lambda index: measurements[index].alignment,
        chosen={
            "model": segmenter.describe_origin(settings.model) | {"members": segmenter.member_count},
            "pattern_model": classifier.describe_origin(settings.pattern_model),
            "control": design.control,
            "dose_unit": design.dose_unit,
        },
        notes=list(_iter_notes(frames, patterns, segmenter, classifier)),
    )


def _write_labels(sink: ImageSink, sample_index: int, measurement: Measurement) -> None:
    """Write the label images of `measurement` and, if it has them, its pattern masks."""
    shape = measurement.alignment.cropped_shape
    sink.write_stack(sample_index, "labels", measurement.labels, (len(measurement.labels), 1, *shape))
    masks = measurement.unpack_pattern_masks()
    if masks is not None:
        sink.write_stack(sample_index, "patterns", masks, (1, len(masks), 1, *shape), channels=MASK_NAMES)


def _write_aligned_movie(sink: ImageSink, sample_index: int, volume: LazyArray, alignment: Alignment) -> None:
    """Write the frames of `volume`, transformed by `alignment`, with a channel axis if they are in colour."""
    frame_indices, _ = locate_frames(volume)
    images = (alignment.apply(np.asarray(volume[index]), frame) for frame, index in enumerate(frame_indices))
    planes = (plane for image in images for plane in np.moveaxis(np.atleast_3d(image), 2, 0))
    if volume.shape[-1] == len(_COLOUR_NAMES):
        shape = (len(frame_indices), len(_COLOUR_NAMES), 1, *alignment.cropped_shape)
        sink.write_stack(sample_index, "aligned", planes, shape, channels=_COLOUR_NAMES)
    else:
        sink.write_stack(sample_index, "aligned", planes, (len(frame_indices), 1, *alignment.cropped_shape))


def _iter_notes(
    frames: pd.DataFrame, patterns: pd.DataFrame, segmenter: Segmenter, classifier: PatternClassifier
) -> Iterator[str]:
    """Yield the caveats on the two models, and on the alignment and the calibration of `frames`."""
    card = segmenter.card
    if card.caveat:
        yield card.caveat
    if classifier.card.caveat and patterns["percent"].notna().any():
        yield classifier.card.caveat
    if segmenter.unlearned_classes:
        classes = " or a ".join(segmenter.unlearned_classes)
        yield f"No training label showed a {classes}, so the values that depend on one are empty."

    unaligned = frames[frames["total_px"].notna() & ~frames["is_comparable"]]
    if len(unaligned):
        yield (
            f"{format_count(len(unaligned), 'frame')} of {format_count(unaligned['sample'].nunique(), 'movie')} could "
            "not be aligned, and are in no time course. If a file's frames show different fields, give --unrelated."
        )
    residual_drift_px = patterns.loc[patterns["pattern"] == PATTERNS[0], "residual_drift_px"]  # One row a movie.
    drifting_count = int((residual_drift_px > _MAX_SILENT_RESIDUAL_DRIFT_PX).sum())
    if drifting_count:
        movies = format_count(drifting_count, "movie")
        yield f"In {movies} the axons still move after alignment, which can be mistaken for retraction."

    if select_time_unit(frames) == "frame" and (frames["frame_count"] > 1).any():
        yield "Time is counted in frames, since a frame interval is unknown. Give --frame-interval-s for hours."
    if card.pixel_size_um and frames["pixel_size_um"].isna().any():
        yield (
            f"Images without a pixel size were assumed to have the model's, {card.pixel_size_um:g} µm. "
            "If they do not, give --pixel-size-um."
        )
    is_model_calibrated = card.pixel_size_um or "pixel_sizes_um" in card.preprocessing
    if not is_model_calibrated and frames["pixel_size_um"].notna().any():
        yield "The model's training images had no pixel size, so no image was rescaled."
