"""The apoptosis assay, as the runner and `analyse` call it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cytojax.assays.apoptosis.measure import Measurement, measure_movie
from cytojax.assays.apoptosis.model import Detector
from cytojax.assays.apoptosis.settings import AnnotationFiles, Settings
from cytojax.assays.apoptosis.summarise import Results, summarise_study
from cytojax.assays.common.analysis import analyse_arrays
from cytojax.assays.common.design import Sample, SampleColumns, StudyDesign
from cytojax.assays.common.protocol import Assay, DemoStudy, InputSpec
from cytojax.assays.common.sinks import ImageSink
from cytojax.errors import InputError
from cytojax.io.annotations import read_points
from cytojax.io.lazy_array import LazyArray
from cytojax.io.options import Calibration
from cytojax.report.page import Page

_SUMMARY_ONLY_SETTINGS = ("control", "at_h", "neighbour_cells", "seed")


class ApoptosisAssay(Assay[Measurement, Results]):
    """Detects cell deaths in movies, and compares survival between conditions and doses.

    Args:
        settings: The assay's settings.

    Raises:
        InputError: `settings.model` cannot be loaded, or is a model for another task.
    """

    name = "apoptosis"
    measurement_type = Measurement
    input_spec = InputSpec(default_axis="t")

    def __init__(self, settings: Settings = Settings()) -> None:
        self.settings = settings
        self._model = Detector.load(settings.model_name)
        self._model_fingerprint = self._model.fingerprint

    def read_annotations(self, files: AnnotationFiles, image_paths: Sequence[Path]) -> Sequence[pd.DataFrame | None]:
        """Return the rows of `files.tracks` for each of `image_paths`, or `None` for each if there is no such file."""
        if files.tracks is None:
            return [None] * len(image_paths)
        return read_points(files.tracks, image_paths, "track")

    def get_cache_key(self, sample: Sample) -> Any:
        """Return the model, the detection settings and the frame interval of `sample`. Tracks affect only summaries."""
        settings = dataclasses.asdict(self.settings)
        detection_settings = {name: value for name, value in settings.items() if name not in _SUMMARY_ONLY_SETTINGS}
        return [self._model_fingerprint, detection_settings, sample.calibration.frame_interval_s]

    def measure_sample(self, volume: LazyArray, sample: Sample) -> Measurement:
        """Detect the deaths in the `(t, y, x)` or `(t, z, y, x)` `volume`, at the frame interval of `sample`."""
        return measure_movie(volume, self.settings, sample.calibration.frame_interval_s, self._model)

    def summarise_study(
        self, measurements: Sequence[Measurement], design: StudyDesign, sink: ImageSink | None
    ) -> Results:
        """Tabulate `measurements` by the conditions of `design`, and write their stacks and ROIs to `sink`."""
        return summarise_study(measurements, design, sink, self.settings, self._model)

    def build_report(self, results: Results, design: StudyDesign) -> Page:
        """Return the report of `results`, with overlays on the last frames of some samples of `design`."""
        from cytojax.assays.apoptosis.report import build_report

        return build_report(results, design, self.settings)

    @staticmethod
    def simulate_demo(seed: int) -> DemoStudy:
        """Return 12 simulated wells at six doses of a drug whose EC50 is 3 µM, generated from `seed`."""
        from cytojax.assays.apoptosis.simulation.movie import simulate_dose_series

        calibration = Calibration(pixel_size_um=0.9, frame_interval_s=300)
        return DemoStudy(simulate_dose_series(seed), calibration, Settings(seed=seed))


def analyse(
    movies: Sequence[LazyArray],
    samples: SampleColumns = None,
    settings: Settings = Settings(),
    *,
    tracks: Sequence[pd.DataFrame] | None = None,
    sink: ImageSink | None = None,
) -> Results:
    """Analyse arrays as `cytojax apoptosis` analyses files.

    Args:
        movies: A `(t, y, x)` or `(t, z, y, x)` array for each sample. The arrays may be lazy.
        samples: A sample sheet's columns, such as `condition`, `dose` and `frame_interval_s`, one row a movie.
        settings: The assay's settings.
        tracks: A table of cell tracks for each movie, with `track`, `frame`, `y` and `x` in pixels. It may be empty.
        sink: Receives each movie's `labels` and `probability` stacks and its `rois`.

    Returns:
        The study's tables and notes.

    Raises:
        InputError: A movie cannot be measured, or `samples` or `tracks` do not match `movies` or `settings`.
    """
    if tracks and any(table is None for table in tracks):
        raise InputError("tracks contains None; give an empty table for a movie without cell tracks")
    return analyse_arrays(ApoptosisAssay(settings), movies, samples, annotations=tracks or None, sink=sink)
