"""Run an assay on arrays. The commands call the same three steps, with files and a cache around them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cytojax.assays.common.design import Sample, SampleColumns, StudyDesign, build_sample_table
from cytojax.assays.common.pixel_quality import PixelMonitor, PixelQuality, describe_pixel_quality
from cytojax.assays.common.protocol import Assay, StudyResults
from cytojax.assays.common.sinks import ImageSink
from cytojax.errors import InputError, prefix_errors
from cytojax.io.lazy_array import LazyArray
from cytojax.io.options import CALIBRATION_NAMES, Calibration
from cytojax.runtime.progress import track_progress


def analyse_arrays[R: StudyResults](
    assay: Assay[Any, R],
    volumes: Sequence[Any],
    columns: SampleColumns = None,
    *,
    annotations: Sequence[Any] | None = None,
    sink: ImageSink | None = None,
) -> R:
    """Measure arrays and summarise them, as the assay's command does with files.

    Args:
        assay: The assay, built from its settings.
        volumes: One array for each sample: NumPy, JAX, or a lazy one such as dask or zarr.
        columns: A sample sheet's columns, with one row for each sample.
        annotations: Each sample's `Sample.annotation`.
        sink: Receives the label images and other files, such as a `MemorySink`.

    Returns:
        The assay's results.

    Raises:
        InputError: A sample cannot be measured, or the columns do not match the samples or the settings.
    """
    if len(volumes) == 0:
        raise InputError("there are no images to analyse")
    if annotations is None:
        annotations = [None] * len(volumes)
    elif len(annotations) != len(volumes):
        raise InputError(f"there are {len(volumes)} images, but regions or tracks for {len(annotations)}")
    table = build_sample_table(columns, len(volumes))

    def build_sample(index: int) -> Sample:
        values = {name: float(table.at[index, name]) for name in CALIBRATION_NAMES}
        calibration = Calibration(**{name: value for name, value in values.items() if not np.isnan(value)})
        return Sample(calibration=calibration, open_volume=lambda: volumes[index], annotation=annotations[index])

    design = build_design(assay, table, [build_sample(index) for index in range(len(volumes))])
    measurements = []
    qualities = []
    for name, sample in zip(table["file"], track_progress(design.samples, "Measuring"), strict=True):
        with prefix_errors(f"sample {name}"):
            measurement, quality = measure_volume(assay, sample.open_volume(), sample)
        measurements.append(measurement)
        qualities.append(quality)
    return summarise_measurements(assay, measurements, qualities, design, sink)


def build_design(
    assay: Assay[Any, Any], table: pd.DataFrame, samples: Sequence[Sample] = (), *, strict: bool = True
) -> StudyDesign:
    """Interpret the sample `table` for `assay`.

    If `strict`, a design that does not suit the settings raises `InputError`. A command checks that on the full sheet
    before it measures, and afterwards accepts the design of whichever `samples` could be read.
    """
    design = StudyDesign.from_table(
        table, assay.settings.control, samples, require_control=strict, parse_times=assay.input_spec.has_start_time
    )
    if strict:
        assay.validate_design(design)
    return design


def measure_volume[M](assay: Assay[M, Any], volume: LazyArray, sample: Sample) -> tuple[M, PixelQuality]:
    """Return the measurement of `volume` by `assay`, and the quality of the pixels that it read."""
    monitor = PixelMonitor()
    return assay.measure_sample(monitor.wrap_volume(volume), sample), monitor.quality


def summarise_measurements[M, R: StudyResults](
    assay: Assay[M, R],
    measurements: Sequence[M],
    qualities: Sequence[PixelQuality],
    design: StudyDesign,
    sink: ImageSink | None,
) -> R:
    """Return the results of `assay` for `measurements`, with the notes on pixel `qualities` appended."""
    results = assay.summarise_study(measurements, design, sink)
    quality_notes = describe_pixel_quality(design.table["file"].tolist(), qualities)
    return dataclasses.replace(results, notes=[*results.notes, *quality_notes])
