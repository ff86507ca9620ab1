"""The labelled files of the two axon networks, as sequences that read each example on access."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cytojax.assays.axons.examples import Example
from cytojax.assays.axons.labels import CLASSES, stack_rescaled_labels
from cytojax.assays.axons.measure import segment_movie
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.patterns.dataset import Clip
from cytojax.assays.axons.preprocessing import locate_frames
from cytojax.assays.axons.settings import Settings
from cytojax.errors import InputError, prefix_errors
from cytojax.io.inputs import list_inputs
from cytojax.io.lazy_array import LazyArray
from cytojax.io.masks import MaskSet, pair_label_files
from cytojax.io.options import MaskOptions, ReadOptions
from cytojax.workflows.samples import open_single_scene

_FILLER_WORDS = {"none", "and", "degeneration"}


class LabelledImages(Sequence[Example]):
    """Image files, each with the label file of the same name.

    Args:
        images: Images of one plane, directories of them, or sample sheets.
        labels: The directory of the label files, or `None` if there are none.
        reading: How to read the images.
        masks: How to read the label files.
        require_labels: If false, an image may have no label file.

    Raises:
        InputError: Some files have no counterpart, all of which are named.
    """

    def __init__(
        self,
        images: Sequence[str | Path],
        labels: str | Path | None,
        reading: ReadOptions,
        masks: MaskOptions,
        *,
        require_labels: bool = True,
    ) -> None:
        self._input_files = list_inputs([Path(path) for path in images])
        self._reading = reading
        image_paths = [input_file.path for input_file in self._input_files]
        self._label_paths: Sequence[Path | None] = [None] * len(image_paths)
        if labels:
            self._label_paths = pair_label_files(image_paths, Path(labels), complete=require_labels)
        self._mask_set = MaskSet([path for path in self._label_paths if path], CLASSES, masks)

    def __len__(self) -> int:
        return len(self._input_files)

    def __getitem__(self, index: Any) -> Any:
        input_file = self._input_files[index]
        with prefix_errors(input_file.path):
            sample, volume = open_single_scene(input_file, self._reading, "t", colour=True)
            plane_count = volume.shape[0] * volume.shape[1]
            if plane_count > 1:
                raise InputError(f"it holds {plane_count} planes; save each labelled plane as a separate file")
            image = volume[0, 0]
        label_path = self._label_paths[index]
        labels = self._mask_set.read(label_path) if label_path else None
        if labels is not None and labels.shape != image.shape[:2]:
            raise InputError(f"{label_path}: its shape is {labels.shape}, but {input_file.path} has {image.shape[:2]}")
        return Example(
            image=image,
            labels=labels,
            name=input_file.path.name,
            subject=input_file.columns.get("subject", ""),
            pixel_size_um=sample.calibration.pixel_size_um,
        )


class LabelledClips(Sequence[Clip]):
    """The short movies in a sheet. A file with only the values 0 to 3 holds labels; any other is segmented and aligned.

    Args:
        sheet: A table with the columns `file` and `pattern`, and optionally `subject`.
        segmenter: The axon model that segments the movies.
        reading: How to read the movies.

    Raises:
        InputError: `sheet` has no `pattern` column.
    """

    def __init__(self, sheet: str | Path, segmenter: str, reading: ReadOptions) -> None:
        self._input_files = list_inputs([Path(sheet)])
        self._segmenter_uri = segmenter
        self._reading = reading
        if {"pattern", "patterns"}.isdisjoint(self._input_files[0].columns):
            raise InputError(f"{sheet}: --clips must be a sheet with the columns file and pattern")

    def __len__(self) -> int:
        return len(self._input_files)

    def __getitem__(self, index: Any) -> Any:
        input_file = self._input_files[index]
        columns = input_file.columns
        words = re.findall(r"\w+", columns.get("pattern", columns.get("patterns", "")).casefold())
        with prefix_errors(input_file.path):
            if not words:
                raise InputError("its pattern is empty; write none if it shows none of the four")
            sample, volume = open_single_scene(input_file, self._reading, "t", colour=False)
            labels = self._read_labels(volume, sample.calibration.pixel_size_um)
        patterns = set(words) - _FILLER_WORDS
        return Clip(labels=labels, patterns=patterns, name=str(input_file.path), subject=columns.get("subject", ""))

    @functools.cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter.load(self._segmenter_uri)

    def _read_labels(self, volume: LazyArray, pixel_size_um: float | None) -> np.ndarray:
        """Return the aligned `(t, y, x)` labels of `volume`, at the scale of the segmentation network."""
        frame_indices, _ = locate_frames(volume)
        pixels = np.stack([volume[index] for index in frame_indices])
        scale = self._segmenter.scale(pixel_size_um)
        if np.isin(pixels, range(len(CLASSES))).all():
            return stack_rescaled_labels(pixels.astype(np.uint8), scale)
        movie = segment_movie(pixels, pixel_size_um, Settings(), self._segmenter)
        if movie.alignment.aligned.all():
            return stack_rescaled_labels(map(movie.align_labels, range(len(pixels))), scale)
        # A clip of one axon may have too little detail to register. It is then assumed not to drift.
        return stack_rescaled_labels(movie.unaligned_labels, scale)
