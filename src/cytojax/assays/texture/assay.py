"""The texture assay, and its entry point for arrays."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cytojax.assays.common.analysis import analyse_arrays
from cytojax.assays.common.design import Sample, SampleColumns, StudyDesign
from cytojax.assays.common.protocol import Assay, DemoStudy, InputSpec
from cytojax.assays.common.sinks import ImageSink
from cytojax.assays.texture.measure import Measurement, measure_frames
from cytojax.assays.texture.model import Model
from cytojax.assays.texture.regions import Regions
from cytojax.assays.texture.settings import AnnotationFiles, Settings
from cytojax.assays.texture.summarise import Results, summarise_study
from cytojax.errors import InputError, prefix_errors
from cytojax.io.lazy_array import LazyArray
from cytojax.io.options import ReadOptions
from cytojax.report.page import Page


class TextureAssay(Assay[Measurement, Results]):
    """Measures the speckle texture of OCT volumes. A sample's annotation is its `Regions`, or the path of its mask.

    Args:
        settings: With a `model`, that model's feature settings replace these, except for an explicit `depth_axis`.

    Raises:
        InputError: `settings.model` cannot be loaded.
    """

    name = "texture"
    measurement_type = Measurement
    input_spec = InputSpec(default_axis="z", memory_advice="select a smaller ROI with --boxes")
    settings: Settings

    def __init__(self, settings: Settings) -> None:
        self._saved_model = None if settings.model is None else Model.load(settings.model)
        self.settings = settings
        if self._saved_model is not None:  # A classifier is valid only for features that are measured like its own.
            feature_settings = self._saved_model.measuring.copy()
            if settings.depth_axis != "auto":
                feature_settings["depth_axis"] = settings.depth_axis
            self.settings = dataclasses.replace(settings, **feature_settings)

    def read_annotations(self, files: AnnotationFiles, image_paths: Sequence[Path]) -> Sequence[Any]:
        from cytojax.io.annotations import read_boxes
        from cytojax.io.masks import pair_label_files

        options = {"--masks": files.masks, "--boxes": files.boxes, "--whole": self.settings.whole}
        active_options = [name for name, value in options.items() if value]
        if len(active_options) > 1:
            message = f"{' and '.join(active_options)} each define the ROI; choose one"
            if self._saved_model is not None and self.settings.whole:
                message += f". --model {self.settings.model} was fitted with --whole"
            raise InputError(message)
        if files.masks:
            return pair_label_files(image_paths, files.masks)
        if files.boxes:
            return read_boxes(files.boxes, image_paths)
        return [None] * len(image_paths)

    def get_cache_key(self, sample: Sample) -> Any:
        mask_change_time_ns = sample.annotation.stat().st_ctime_ns if isinstance(sample.annotation, Path) else None
        return [self.settings.measuring, repr(sample.annotation), mask_change_time_ns]

    def measure_sample(self, volume: LazyArray, sample: Sample) -> Measurement:
        regions = _open_mask(sample.annotation) if isinstance(sample.annotation, Path) else sample.annotation
        return measure_frames(volume, self.settings, regions)

    def summarise_study(
        self, measurements: Sequence[Measurement], design: StudyDesign, sink: ImageSink | None
    ) -> Results:
        return summarise_study(measurements, design, self.settings, self._saved_model, sink)

    def build_report(self, results: Results, design: StudyDesign) -> Page:
        from cytojax.assays.texture.report import build_report

        return build_report(results, design, self.settings)

    @staticmethod
    def simulate_demo(seed: int) -> DemoStudy:
        from cytojax.assays.texture.simulation.study import simulate_demo_study

        return simulate_demo_study(seed)


def analyse(
    volumes: Sequence[LazyArray],
    samples: SampleColumns = None,
    settings: Settings = Settings(),
    *,
    regions: Sequence[Regions] | None = None,
    sink: ImageSink | None = None,
) -> Results:
    """Measure and compare the texture of arrays, as `cytojax texture` does for files.

    Args:
        volumes: A `(y, x)`, `(z, y, x)` or `(t, z, y, x)` array for each sample. It may be lazy, such as dask or zarr.
        samples: A sample sheet's columns, with one row for each volume.
        settings: The assay's settings.
        regions: For each volume, a `(z, y, x)` label array in which each non-zero value is an ROI, a list of boxes as
            tuples of `z, y, x` slices, or `None` to detect the tissue.
        sink: Receives the label images and `classifier.json`, such as a `MemorySink`.

    Returns:
        The tables and the model.

    Raises:
        InputError: A volume cannot be measured, or `samples` or `regions` does not match `volumes`.
    """
    return analyse_arrays(TextureAssay(settings), volumes, samples, annotations=regions, sink=sink)


def _open_mask(path: Path) -> LazyArray:
    """Open the label volume at `path` as `(t, z, y, x)`."""
    from cytojax.io.images import open_recording
    from cytojax.io.volume import Volume

    with prefix_errors(path):
        return Volume(open_recording(path).get_scene(0), ReadOptions(), "z")
