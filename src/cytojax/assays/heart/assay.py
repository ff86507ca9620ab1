"""The heart assay behind the `Assay` protocol, and its entry point for arrays."""

from collections.abc import Sequence

from cytojax.assays.common.analysis import analyse_arrays
from cytojax.assays.common.design import Sample, SampleColumns, StudyDesign
from cytojax.assays.common.protocol import Assay, DemoStudy, InputSpec
from cytojax.assays.common.sinks import ImageSink
from cytojax.assays.heart.measure import Measurement, measure_recording
from cytojax.assays.heart.model import Segmenter
from cytojax.assays.heart.preprocessing import Recording
from cytojax.assays.heart.settings import Settings
from cytojax.assays.heart.summarise import Results, build_results, write_sample_outputs
from cytojax.report.page import Page


class HeartAssay(Assay[Measurement, Results]):
    """Measures the rate and the chamber volumes of beating hearts.

    Args:
        settings: The control condition and the model, which is not loaded with `rate_only`.
    """

    name = "heart"
    measurement_type = Measurement
    input_spec = InputSpec(default_axis="zt")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._model = None if settings.rate_only else Segmenter.load(settings.model)
        self._model_fingerprint = self._model.fingerprint if self._model else None

    def get_cache_key(self, sample: Sample) -> str | None:
        return self._model_fingerprint

    def measure_sample(self, volume: Recording, sample: Sample) -> Measurement:
        return measure_recording(volume, self._model)

    def summarise_study(
        self, measurements: Sequence[Measurement], design: StudyDesign, sink: ImageSink | None
    ) -> Results:
        results = build_results(measurements, design, self.settings, self._model)
        if sink is not None:
            for index in range(len(measurements)):
                write_sample_outputs(results, index, sink)
        return results

    def build_report(self, results: Results, design: StudyDesign) -> Page:
        from cytojax.assays.heart.report import build_page

        return build_page(results, design, self.settings)

    @staticmethod
    def simulate_demo(seed: int) -> DemoStudy:
        from cytojax.assays.heart.simulation.study import simulate_demo_study

        return simulate_demo_study(seed)


def analyse(
    recordings: Sequence[Recording],
    samples: SampleColumns = None,
    settings: Settings = Settings(),
    *,
    sink: ImageSink | None = None,
) -> Results:
    """Measure hearts and compare their conditions, as `cytojax heart` does with files.

    Args:
        recordings: For each heart, a `(t, z, y, x)` or `(t, y, x)` array, or a list with a `(t, y, x)` movie for each
            plane. Arrays may be lazy, such as dask or zarr.
        samples: A sample sheet's columns, with one row for each recording: `pixel_size_um`, `z_step_um`,
            `frame_interval_s` or `frame_times_s`, `condition`, `subject`, `batch` and `dose`. All are optional.
        settings: The control condition and the model.
        sink: Receives the `labels` and `cycle` stacks and the `meshes` files, such as a `MemorySink`.

    Returns:
        The study's tables, with methods that return each recording's label images and meshes.

    Raises:
        InputError: A recording has an unsupported shape, or `samples` does not match `recordings` or `settings`.
    """
    return analyse_arrays(HeartAssay(settings), recordings, samples, sink=sink)
