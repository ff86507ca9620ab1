"""Write an assay's label images and other files to the output directory."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from cytojax.assays.common.sinks import ImageSink
from cytojax.io import stacks
from cytojax.io.images import is_image_directory
from cytojax.io.options import LabelFormat
from cytojax.io.outputs import OutputDirectory, write_atomically
from cytojax.workflows.samples import FileSample


class DirectorySink(ImageSink):
    """Writes each kind of file to a subdirectory of `output`, named after its sample. Stacks are in `label_format`."""

    def __init__(self, output: OutputDirectory, samples: Sequence[FileSample], label_format: LabelFormat) -> None:
        self._output = output
        self._samples = samples
        self._names = _assign_file_names(samples)
        self._stack_suffix = stacks.SUFFIXES[label_format]
        self.label_paths: dict[int, str] = {}
        """The relative path of each label image written, by sample index."""

    def write_stack(
        self,
        sample_index: int,
        kind: str,
        planes: Iterable[np.ndarray],
        shape: tuple[int, ...],
        *,
        channels: Sequence[str] = (),
        frame_step: float = 1,
    ) -> None:
        name = f"{kind}/{self._names[sample_index]}{self._stack_suffix}"
        calibration = self._samples[sample_index].calibration
        if calibration.frame_interval_s:
            calibration = dataclasses.replace(calibration, frame_interval_s=calibration.frame_interval_s * frame_step)
        stacks.write_stack(self._output.claim_path(name), planes, shape, calibration, channels)
        if kind == "labels":
            self.label_paths[sample_index] = name

    def write_sample_file(self, sample_index: int, kind: str, suffix: str, content: bytes) -> None:
        self.write_study_file(f"{kind}/{self._names[sample_index]}{suffix}", content)

    def write_study_file(self, name: str, content: bytes) -> None:
        with write_atomically(self._output.claim_path(name)) as temporary_path:
            temporary_path.write_bytes(content)


def _assign_file_names(samples: Sequence[FileSample]) -> list[str]:
    """Return each sample's file stem, with its scene if its file has several, and a number where stems collide."""
    multi_scene_paths = {sample.input.path for sample in samples if sample.scene}
    stems = []
    for sample in samples:
        path = sample.input.path.absolute()
        stem = path.name if is_image_directory(path) else path.stem.removesuffix(".ome")
        stems.append(f"{stem}_scene{sample.scene}" if sample.input.path in multi_scene_paths else stem)

    # Many file systems ignore letter case.
    reserved_names = {stem.casefold() for stem in stems}
    used_names: set[str] = set()
    names = []
    for stem in stems:
        name = stem
        number = 1
        while name.casefold() in used_names or (number > 1 and name.casefold() in reserved_names):
            number += 1
            name = f"{stem}_{number}"
        used_names.add(name.casefold())
        names.append(name)
    return names
