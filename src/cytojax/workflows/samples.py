"""Open input files as samples: select their scenes and resolve their calibration."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cytojax.assays.common.design import Sample
from cytojax.errors import InputError, prefix_errors
from cytojax.io.images import Recording, open_recording
from cytojax.io.inputs import InputFile
from cytojax.io.options import Calibration, ReadOptions
from cytojax.io.quantities import parse_frame_times
from cytojax.io.scenes import compute_frame_timing
from cytojax.io.volume import Volume
from cytojax.runtime.progress import track_progress


@dataclass(frozen=True, kw_only=True)
class FileSample(Sample):
    """One scene of one input file."""

    input: InputFile
    """The file, and its row of the sample sheet."""
    scene: int
    """The scene's index in the file."""
    files: list[Path]
    """Every file that holds some of its pixels."""
    shape: tuple[int, ...]
    """`(t, z, y, x)`."""
    calibration_source: dict[str, str]
    """Where each known calibration value came from: `option`, `sheet` or `file`."""
    frame_times_s: tuple[float, ...]
    """Each frame's time from the first, if the intervals are uneven."""

    def to_row(self) -> dict[str, Any]:
        """Return the sample's row of the study's table."""
        identity = {"file": str(self.input.path), "scene": self.scene, "frame_times_s": self.frame_times_s or None}
        return self.input.columns | identity | dataclasses.asdict(self.calibration)


class OpenSample(NamedTuple):
    """A sample with its pixels open for reading."""

    name: str
    """The path, and the scene if the file has several, for messages."""
    sample: FileSample
    volume: Volume


@dataclass(frozen=True)
class SampleFailure:
    """An input that could not be opened or measured."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def open_samples(
    inputs: Sequence[InputFile], options: ReadOptions, default_axis: str, colour: bool, annotations: Mapping[Path, Any]
) -> Iterator[OpenSample | SampleFailure]:
    """Open each selected scene of each input in turn.

    Args:
        inputs: The files.
        options: The user's choice of axes, channel, scene and calibration.
        default_axis: What an unlabelled stack axis is.
        colour: Whether slices get a last axis of colours.
        annotations: Each input's `Sample.annotation`, by path.
    """
    # Several files of one OME-TIFF open the same pixels, which count once.
    first_input_by_scene: dict[tuple[Path, int], InputFile] = {}
    for input_file in track_progress(inputs, "Measuring"):
        try:
            recording = open_recording(input_file.path)
        except InputError as error:
            yield SampleFailure(str(input_file.path), str(error))
            continue
        scenes = _select_scenes(input_file, recording, options)
        main_path = (input_file.path if input_file.path.is_dir() else recording.files[0]).resolve()
        for scene in scenes:
            name = f"{input_file.path}, scene {scene}" if len(scenes) > 1 else str(input_file.path)
            first_input = first_input_by_scene.setdefault((main_path, scene), input_file)
            try:
                if first_input.columns != input_file.columns:
                    raise InputError(f"it is the same recording as {first_input.path}, but listed with other details")
                if first_input is input_file:
                    sample, volume = _open_scene(input_file, recording, scene, options, default_axis, colour)
                    yield OpenSample(name, dataclasses.replace(sample, annotation=annotations[input_file.path]), volume)
            except InputError as error:
                yield SampleFailure(name, str(error))


def open_single_scene(
    input_file: InputFile, options: ReadOptions, default_axis: str, *, colour: bool
) -> tuple[FileSample, Volume]:
    """Open `input_file` as labelled data, which must have one selected scene because a label file names none."""
    recording = open_recording(input_file.path)
    scenes = _select_scenes(input_file, recording, options)
    if len(scenes) > 1:
        raise InputError(f"it holds {len(scenes)} scenes; choose one with --scene, or save each as a separate file")
    return _open_scene(input_file, recording, scenes[0], options, default_axis, colour)


def describe_file(path: str | Path, *, scene: int = 0) -> dict[str, Any]:
    """Read the metadata of an image, as `cytojax info` does.

    Args:
        path: An image, or a directory of numbered images.
        scene: The index of the scene to describe.

    Returns:
        `axes`, `shape`, `dtype`, the number of `scenes`, the calibration, `channels` and `frame_times_s`. Axes of
        length 1 are omitted. `s` is the colour axis of an RGB image, and `?` an axis that the file does not name.

    Raises:
        InputError: The file cannot be read, or has no such scene.
    """
    with prefix_errors(path):
        recording = open_recording(Path(path))
        selected = recording.get_scene(scene)
    return {
        "axes": selected.axes,
        "shape": list(selected.shape),
        "dtype": selected.dtype,
        "scenes": len(recording.scenes),
        **dataclasses.asdict(selected.calibration),
        "channels": list(selected.channel_names),
        "frame_times_s": list(selected.frame_times_s),
    }


def _select_scenes(input_file: InputFile, recording: Recording, options: ReadOptions) -> list[int]:
    """Return the scene that `input_file` or else `options` names, or every scene of `recording`."""
    scene = options.scene if input_file.scene is None else input_file.scene
    return list(range(len(recording.scenes))) if scene is None else [scene]


def _open_scene(
    input_file: InputFile, recording: Recording, scene: int, options: ReadOptions, default_axis: str, colour: bool
) -> tuple[FileSample, Volume]:
    """Open one `scene`. For each calibration value, `options` overrides the sheet, which overrides the file."""
    volume = Volume(recording.get_scene(scene), options, default_axis, colour=colour)
    metadata = recording.scenes[scene]
    calibrations = {"file": metadata.calibration, "sheet": input_file.calibration, "option": options.calibration}
    frame_times_s = metadata.frame_times_s
    if sheet_times_s := parse_frame_times(input_file.columns):
        frame_count = volume.shape[0]
        if len(sheet_times_s) != frame_count or frame_count < 2 or not (np.diff(sheet_times_s) > 0).all():
            raise InputError(
                f"its frame times must increase, with one for each of its {frame_count} frames; "
                f"the sheet lists {len(sheet_times_s)}"
            )
        interval_s, frame_times_s = compute_frame_timing(sheet_times_s)
        calibrations["sheet"] = dataclasses.replace(input_file.calibration, frame_interval_s=interval_s)
    if options.calibration.frame_interval_s or (input_file.calibration.frame_interval_s and not sheet_times_s):
        frame_times_s = ()
    sources = {name: source for source, calibration in calibrations.items() for name in calibration.get_known_values()}

    def reopen_volume() -> Volume:
        return Volume(open_recording(input_file.path).get_scene(scene), options, default_axis, colour=colour)

    sample = FileSample(
        input=input_file,
        scene=scene,
        files=recording.files,
        shape=volume.shape[:4],
        calibration=Calibration(**{name: getattr(calibrations[source], name) for name, source in sources.items()}),
        calibration_source=sources,
        frame_times_s=frame_times_s,
        open_volume=reopen_volume,
    )
    return sample, volume
