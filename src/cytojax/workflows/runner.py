"""Run any assay from files to files: measure each sample, summarise the study, and write the results."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pandas as pd
from jax.experimental import multihost_utils

from cytojax import assays
from cytojax.assays.common.analysis import build_design, measure_volume, summarise_measurements
from cytojax.assays.common.design import build_sample_table
from cytojax.assays.common.protocol import Assay, StudyResults
from cytojax.errors import InputError
from cytojax.io.inputs import InputFile, list_inputs
from cytojax.io.options import LabelFormat, ReadOptions
from cytojax.io.outputs import OutputDirectory
from cytojax.runtime.devices import run_on_first_host
from cytojax.workflows import manifest
from cytojax.workflows.cache import CacheEntry, MeasurementCache
from cytojax.workflows.directory_sink import DirectorySink
from cytojax.workflows.samples import FileSample, OpenSample, SampleFailure, open_samples
from cytojax.workflows.scheduler import measure_samples


@dataclass(frozen=True)
class Run[R: StudyResults]:
    """A finished run."""

    results: R
    """The assay's results. With several hosts, it is `None` on all but the first."""
    failures: list[str]
    """One line for each input that could not be measured."""
    answer: Sequence[str]
    """The sentences with which the report opens."""
    report: Path
    """The path of `report.html`."""


class _MeasuredSample(NamedTuple):
    sample: FileSample
    entry: CacheEntry


def run_assay(
    name: str,
    inputs: Sequence[str | Path],
    out: str | Path | None,
    settings: Any,
    *,
    annotation_files: Any = None,
    reading: ReadOptions = ReadOptions(),
    label_format: LabelFormat = "tiff",
) -> Run[Any]:
    """Run a registered assay on files. With several hosts, each makes the same call.

    A sample that `out` already holds, unchanged and with the same settings, is not measured again.

    Args:
        name: One of `cytojax.assays.ASSAY_NAMES`.
        inputs: Images, directories of images, or sample sheets.
        out: The directory for the tables, the label images, `report.html` and `run.json`. If `None`, a directory
            under `results` that is named after the assay and `inputs`.
        settings: The assay's `Settings`.
        annotation_files: The assay's `AnnotationFiles`, if it has any.
        reading: Axes, channel, scene and calibration, where the files do not determine them.
        label_format: Write images as OME-TIFF or OME-Zarr.

    Returns:
        The results, and the inputs that failed.

    Raises:
        InputError: The settings, a sheet or `out` cannot be used, or no input could be measured.
    """
    spec = assays.get_command_spec(name)
    assay: Assay[Any, Any] = spec.load_assay_class()(settings)
    paths = [Path(path) for path in inputs]
    input_files = list_inputs(paths, stack=reading.stack)
    build_design(assay, build_sample_table(pd.DataFrame([file.columns for file in input_files]), len(input_files)))
    image_paths = list(dict.fromkeys(file.path for file in input_files))
    annotations = assay.read_annotations(annotation_files or spec.annotation_files_type(), image_paths)
    output_path = _derive_output_path(name, paths) if out is None else Path(out)
    output = OutputDirectory(output_path, name, inputs=[*paths, *image_paths])
    runner = _Runner(assay, reading, dict(zip(image_paths, annotations, strict=True)), output)

    if jax.process_count() > 1:
        runner.measure_files(input_files[jax.process_index() :: jax.process_count()])
        multihost_utils.sync_global_devices("measured")
    run: Run[Any] = Run(None, [], ["The first host has the results."], output.path / "report.html")

    def finish_run() -> None:
        nonlocal run
        run = runner.write_results(*runner.measure_files(input_files), label_format)

    run_on_first_host(finish_run)  # It finds the other hosts' measurements in the cache.
    return run


def _derive_output_path(assay_name: str, paths: list[Path]) -> Path:
    """Return a directory that depends on `paths`, so that a rerun resumes and another study never replaces this one."""
    resolved_paths = [path.resolve() for path in paths]
    digest = hashlib.sha256(b"\0".join(map(bytes, resolved_paths))).hexdigest()
    return Path("results", f"{assay_name}-{resolved_paths[0].stem}-{digest[:6]}")


class _Runner[M, R: StudyResults]:
    """Measures files through the cache in `output`, and writes the results there."""

    def __init__(
        self, assay: Assay[M, R], reading: ReadOptions, annotations: dict[Path, Any], output: OutputDirectory
    ) -> None:
        self._assay = assay
        self._reading = reading
        self._annotations = annotations
        self._output = output
        self._cache: MeasurementCache[M] = MeasurementCache(
            output.state_directory / "measurements", assay.measurement_type
        )

    def measure_files(self, input_files: list[InputFile]) -> tuple[list[_MeasuredSample], list[str]]:
        """Return the samples of `input_files` that were measured, and one line for each that failed."""
        spec = self._assay.input_spec
        samples = open_samples(input_files, self._reading, spec.default_axis, spec.colour, self._annotations)
        outcomes = list(measure_samples(samples, self._measure_cached, spec.memory_advice))
        measured = [outcome for outcome in outcomes if isinstance(outcome, _MeasuredSample)]
        return measured, [str(outcome) for outcome in outcomes if isinstance(outcome, SampleFailure)]

    def _measure_cached(self, opened: OpenSample) -> _MeasuredSample:
        sample = opened.sample
        key = [self._assay.get_cache_key(sample), sample.scene, self._reading.axes, self._reading.channel]
        measure = partial(measure_volume, self._assay, opened.volume, sample)
        return _MeasuredSample(sample, self._cache.fetch_entry(sample.files, key, measure))

    def write_results(self, measured: list[_MeasuredSample], failures: list[str], label_format: LabelFormat) -> Run[R]:
        """Summarise the `measured` samples, and write the tables, the images, the report and the manifest."""
        if not measured:
            raise InputError("\n".join(failures))
        assay = self._assay
        output = self._output
        samples = [item.sample for item in measured]
        entries = [item.entry for item in measured]
        table = build_sample_table(pd.DataFrame([sample.to_row() for sample in samples]), len(samples))
        design = build_design(assay, table, samples, strict=False)
        sink = DirectorySink(output, samples, label_format)

        output.remove_results(
            "run.json", "report.html"
        )  # They are written last, so they mark the directory as complete.
        qualities = [entry.quality for entry in entries]
        results = summarise_measurements(assay, self._cache.open_measurements(entries), qualities, design, sink)
        for name, result_table in results.tables().items():
            output.write_table(f"{name}.csv", result_table)
        page = manifest.add_run_details(assay.build_report(results, design), samples, results.notes, failures)
        output.write_text("report.html", page.render_html())
        output.write_text(
            "run.json", manifest.format_manifest(assay, self._reading, samples, sink.label_paths, results, failures)
        )
        output.drop_stale()
        if not failures:  # A file that is only temporarily unreadable keeps its cached measurement.
            self._cache.delete_unused()
        return Run(results, failures, page.findings, output.path / "report.html")
