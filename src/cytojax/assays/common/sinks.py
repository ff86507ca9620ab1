"""Destinations for the label images and other files that an assay produces beside its tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np


class ImageSink(Protocol):
    """Receives images and files. A command writes them to its output directory; a `MemorySink` keeps them."""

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
        """Write an image with the sample's calibration.

        Args:
            sample_index: The sample's row in the study design.
            kind: The subdirectory, such as `labels`.
            planes: The `(y, x)` planes in C order.
            shape: `(t, z, y, x)`, or `(t, c, z, y, x)` with `channels`.
            channels: The names of the channels.
            frame_step: The interval between the image's frames, in frames of the sample.
        """

    def write_sample_file(self, sample_index: int, kind: str, suffix: str, content: bytes) -> None:
        """Write `content` as `<kind>/<sample name><suffix>`, for the sample at `sample_index`."""

    def write_study_file(self, name: str, content: bytes) -> None:
        """Write `content` as the file `name`."""


@dataclass
class MemorySink(ImageSink):
    """Pass one to `analyse` as `sink`, to receive what the command would write beside its tables."""

    stacks: dict[tuple[int, str], np.ndarray] = field(default_factory=dict)
    """Images by sample index and kind, such as `stacks[0, "labels"]`: `(t, z, y, x)` or `(t, c, z, y, x)`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Other files by relative path, with a sample's index as its name."""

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
        self.stacks[sample_index, kind] = np.stack(list(planes)).reshape(shape)

    def write_sample_file(self, sample_index: int, kind: str, suffix: str, content: bytes) -> None:
        self.files[f"{kind}/{sample_index}{suffix}"] = content

    def write_study_file(self, name: str, content: bytes) -> None:
        self.files[name] = content
