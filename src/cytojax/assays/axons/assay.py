"""The axon assay, as the runner and `analyse` call it."""

from collections.abc import Sequence
from typing import Any

from cytojax.assays.axons import report, summarise
from cytojax.assays.axons.measure import Measurement, measure_movie
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.patterns.model import PatternClassifier
from cytojax.assays.axons.settings import Settings
from cytojax.assays.axons.summarise import Results
from cytojax.assays.common.analysis import analyse_arrays
from cytojax.assays.common.design import Sample, SampleColumns, StudyDesign
from cytojax.assays.common.protocol import Assay, DemoStudy, InputSpec
from cytojax.assays.common.sinks import ImageSink
from cytojax.io.lazy_array import LazyArray
from cytojax.report.page import Page


class AxonsAssay(Assay[Measurement, Results]):
    """Measures axon degeneration in movies or stills.

    Args:
        settings: The models to load, and the options.

    Raises:
        InputError: A model cannot be loaded.
    """

    name = "axons"
    measurement_type = Measurement
    settings: Settings

    def __init__(self, settings: Settings = Settings()) -> None:
        self.settings = settings
        self._segmenter = Segmenter.load(settings.model)
        self._classifier = PatternClassifier.load(settings.pattern_model)
        self._model_fingerprints = [self._segmenter.fingerprint, self._classifier.fingerprint]
        self.input_spec = InputSpec(
            default_axis="t", colour=self._segmenter.channel_count > 1, memory_advice="lower --window-px"
        )

    def get_cache_key(self, sample: Sample) -> Any:
        return [self.settings.unrelated, *self._model_fingerprints, sample.calibration.pixel_size_um]

    def measure_sample(self, volume: LazyArray, sample: Sample) -> Measurement:
        pixel_size_um = sample.calibration.pixel_size_um
        return measure_movie(volume, pixel_size_um, self.settings, self._segmenter, self._classifier)

    def summarise_study(
        self, measurements: Sequence[Measurement], design: StudyDesign, sink: ImageSink | None
    ) -> Results:
        return summarise.summarise_study(measurements, design, sink, self.settings, self._segmenter, self._classifier)

    def build_report(self, results: Results, design: StudyDesign) -> Page:
        return report.build_report(results, design, self.settings)

    @staticmethod
    def simulate_demo(seed: int) -> DemoStudy:
        from cytojax.assays.axons.simulation.study import simulate_demo_study

        return simulate_demo_study(seed)


def analyse(
    images: Sequence[LazyArray],
    samples: SampleColumns = None,
    settings: Settings = Settings(),
    *,
    sink: ImageSink | None = None,
) -> Results:
    """Measure axon degeneration in arrays, as `cytojax axons` does in files.

    Args:
        images: A `(y, x)` still or a `(t, y, x)` movie for each sample, in any grey unit. For a colour model, they may
            have a last axis of 3 colours. They may be lazy.
        samples: A sample sheet's columns, such as `condition`, `subject` and `pixel_size_um`, with a row for each.
        settings: The models and the options.
        sink: Receives the `labels`, `patterns` and `aligned` images.

    Returns:
        The tables, and accessors for each sample's labels, pattern masks and alignment.

    Raises:
        InputError: A model, an image or `samples` cannot be used.
    """
    return analyse_arrays(AxonsAssay(settings), images, samples, sink=sink)
