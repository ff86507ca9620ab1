"""Recordings and their label files, as heart examples that are read on access."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cytojax.assays.heart.dataset import Example
from cytojax.assays.heart.settings import CLASSES
from cytojax.errors import InputError, prefix_errors
from cytojax.io.images import open_recording
from cytojax.io.inputs import list_inputs
from cytojax.io.masks import MaskSet, pair_label_files
from cytojax.io.options import MaskOptions, ReadOptions
from cytojax.io.volume import Volume
from cytojax.workflows.samples import open_single_scene

_COLOUR_AXIS = "s"


class LabelledRecordings(Sequence[Example]):
    """Recordings paired with label files of the same name and shape. A frame without labels is left out of `labels`.

    Args:
        images: Recordings or single frames, directories of them, or sample sheets.
        labels: The directory of label files.
        reading: How to read the recordings.
        masks: How to read the label files.

    Raises:
        InputError: A recording has no label file, or a label file has no recording.
    """

    def __init__(
        self, images: Sequence[str | Path], labels: str | Path, reading: ReadOptions, masks: MaskOptions
    ) -> None:
        self._inputs = list_inputs([Path(path) for path in images], stack=reading.stack)
        self._reading = reading
        label_paths = pair_label_files([input_file.path for input_file in self._inputs], Path(labels))
        self._label_paths = [path for path in label_paths if path is not None]
        self._masks = MaskSet(self._label_paths, CLASSES, masks, stacks=True)

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, index: Any) -> Any:
        input_file = self._inputs[index]
        label_path = self._label_paths[index]
        with prefix_errors(input_file.path):
            _, volume = open_single_scene(input_file, self._reading, "zt", colour=False)
        with prefix_errors(label_path):
            label_axes = _match_label_axes(label_path, volume, input_file.path)
        labels = {}
        for plane_index, plane in self._masks.read_labelled_planes(label_path).items():
            index_by_axis = dict(zip(label_axes, plane_index, strict=False))
            labels[index_by_axis.get("t", 0), index_by_axis.get("z", 0)] = plane
        subject = input_file.columns.get("subject", "")
        return Example(recording=volume, labels=labels, name=input_file.path.name, subject=subject)


def _match_label_axes(label_path: Path, volume: Volume, image_path: Path) -> list[str]:
    """Return the axes of the file at `label_path` in stored order, or raise `InputError` unless it fits `volume`."""
    scene = open_recording(label_path).get_scene(0)
    size_by_axis = dict(zip("tzyx", volume.shape, strict=True))
    image_axes = [axis for axis in volume.axes if axis in size_by_axis]
    label_axes = [axis for axis in scene.axes if axis != _COLOUR_AXIS]
    label_shape = [size for axis, size in zip(scene.axes, scene.shape, strict=True) if axis != _COLOUR_AXIS]
    if sorted(label_axes) != sorted(image_axes):  # Only a file that names all its axes may have another order.
        label_axes = image_axes
    if label_shape != [size_by_axis[axis] for axis in label_axes]:
        raise InputError(
            f"its shape is {scene.shape}, but {image_path} has a (t, z, y, x) shape of {volume.shape}; "
            "labels must have the shape of their recording"
        )
    return label_axes
