"""The spot assay, as `analyse` and the command run it."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

import numpy as np

from cytojax.assays.common.analysis import analyse_arrays
from cytojax.assays.common.design import Sample, SampleColumns, StudyDesign
from cytojax.assays.common.protocol import Assay, DemoStudy, InputSpec
from cytojax.assays.common.sinks import ImageSink
from cytojax.assays.spots.measure import CandidateOptions, Measurement, derive_candidate_options, measure
from cytojax.assays.spots.settings import Settings
from cytojax.assays.spots.summarise import Results, summarise_design, validate_sweep
from cytojax.io.lazy_array import LazyArray
from cytojax.report.page import Page


class SpotsAssay(Assay[Measurement, Results]):
    """Detects fluorescent spots in each section, and classifies conditions by the sections' features."""

    name: ClassVar[str] = "spots"
    measurement_type: ClassVar[type] = Measurement
    # Sections are measured independently, so an unlabelled stack gives the same numbers as depth or as time.
    input_spec = InputSpec(default_axis="z", has_start_time=False)

    def __init__(self, settings: Settings = Settings()) -> None:
        self.settings: Settings = settings

    def validate_design(self, design: StudyDesign) -> None:
        validate_sweep(design, self.settings)

    def get_cache_key(self, sample: Sample) -> CandidateOptions:
        return derive_candidate_options(self.settings)

    def measure_sample(self, volume: LazyArray, sample: Sample) -> Measurement:
        return measure(volume, self.settings)

    def summarise_study(
        self, measurements: Sequence[Measurement], design: StudyDesign, sink: ImageSink | None
    ) -> Results:
        if sink is None:
            return summarise_design(measurements, design, self.settings, None)

        def create_label_writer(index: int) -> Callable[[Iterable[np.ndarray]], None]:
            return lambda planes: sink.write_stack(index, "labels", planes, measurements[index].shape)

        return summarise_design(measurements, design, self.settings, create_label_writer)

    def build_report(self, results: Results, design: StudyDesign) -> Page:
        from cytojax.assays.spots.report import build_page  # matplotlib is slow to import.

        return build_page(results, design, self.settings)

    @staticmethod
    def simulate_demo(seed: int) -> DemoStudy:
        from cytojax.assays.spots.simulation.study import simulate_demo_study

        return simulate_demo_study(seed)


def analyse(
    images: Sequence[LazyArray],
    samples: SampleColumns = None,
    settings: Settings = Settings(),
    *,
    sink: ImageSink | None = None,
) -> Results:
    """Detect the spots of a study and compare its conditions, as `cytojax spots` does.

    Args:
        images: A `(y, x)`, `(z, y, x)` or `(t, z, y, x)` array for each sample. They may be lazy.
        samples: A sample sheet's columns, with one row for each image.
        settings: The control, the spot size and the thresholds.
        sink: Receives each sample's `(t, z, y, x)` label image, of the kind `labels`.

    Returns:
        The study's tables and notes.

    Raises:
        InputError: An image cannot be measured, or `samples` does not match the images or the settings.
    """
    return analyse_arrays(SpotsAssay(settings), images, samples, sink=sink)
