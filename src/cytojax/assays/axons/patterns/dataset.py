"""Labelled clips, their windows, and the sampling of training batches from them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cytojax.assays.axons.labels import FRAGMENT, PATTERNS
from cytojax.assays.axons.patterns import windows
from cytojax.errors import InputError

_EROSION_WIDTHS_PX = (3, 5, 7)
_MAX_WINDOWS_PER_COPY = 160
_MIN_CELL_AREA_PX = 4


@dataclass(frozen=True, kw_only=True)
class Clip:
    """A training example of the pattern network: a segmented movie in which an axon degenerates."""

    labels: np.ndarray
    """The `(t, y, x)` labels of at least 5 aligned frames, from 0 to 3."""
    patterns: Collection[str] | np.ndarray
    """The names of the patterns that the entire clip shows, or a `(y, x, 4)` mask of each."""
    name: str = ""
    """Its name in messages and tables."""
    subject: str = ""
    """Its animal or culture, whose clips stay on one side of every split."""


class LabelledWindows(NamedTuple):
    """The windows of one copy of a clip."""

    histograms: np.ndarray
    """`(n, steps, 16)` float16 label transitions."""
    targets: np.ndarray
    """`(n, 4)` float32: the fraction of the degenerated pixels in each window's cell that has each pattern."""


class ClipWindows(NamedTuple):
    """The windows of a clip and of its augmented copies."""

    original: LabelledWindows
    """Those of the clip itself."""
    eroded: list[LabelledWindows]
    """Those of each eroded copy in which some degenerating axon remains."""

    @property
    def has_pattern_anywhere(self) -> np.ndarray:
        """`(4,)` booleans: whether each pattern covers most of some window's cell."""
        return (self.original.targets > 0.5).any(axis=0)

    @property
    def has_pattern_overall(self) -> np.ndarray:
        """`(4,)` booleans: whether each pattern covers most of the clip."""
        return self.original.targets.mean(axis=0) > 0.5


def extract_clip_windows(clip: Clip, step_count: int, *, erode: bool) -> ClipWindows | None:
    """Return the windows of `clip`, resampled to `step_count` transitions; or `None` if nothing degenerates in it."""
    if clip.labels.ndim != 3 or len(clip.labels) < windows.MIN_FRAME_COUNT:
        raise InputError(
            f"labels must be (t, y, x) with at least {windows.MIN_FRAME_COUNT} frames, not shape {clip.labels.shape}"
        )
    if not 0 <= clip.labels.min() <= clip.labels.max() <= FRAGMENT:
        raise InputError(f"labels must be from 0 to {FRAGMENT}, not from {clip.labels.min()} to {clip.labels.max()}")
    pattern_masks = _build_pattern_masks(clip)
    labels = clip.labels[windows.select_even_frames(np.arange(len(clip.labels)), step_count)].astype(np.uint8)
    original = _extract_windows(labels, pattern_masks)
    if original is None:
        return None
    widths_px = _EROSION_WIDTHS_PX if erode else ()
    copies = [_extract_windows(erode_labels(labels, width_px), pattern_masks) for width_px in widths_px]
    return ClipWindows(original, [copy for copy in copies if copy is not None])


def erode_labels(labels: np.ndarray, width_px: int) -> np.ndarray:
    """Erode the foreground of each frame of the `(t, y, x)` `labels` with a cross that is `width_px` wide."""
    along_y, along_x = (ndimage.minimum_filter1d(labels > 0, width_px, axis) for axis in (1, 2))
    return labels * (along_y & along_x)


def _build_pattern_masks(clip: Clip) -> np.ndarray:
    """Return `clip.patterns` as `(y, x, 4)` booleans."""
    shape = (*clip.labels.shape[1:], len(PATTERNS))
    if isinstance(clip.patterns, np.ndarray):
        if clip.patterns.shape != shape:
            raise InputError(
                f"patterns has shape {clip.patterns.shape}, but labels of {clip.labels.shape} need {shape}"
            )
        return clip.patterns > 0
    names = [clip.patterns] if isinstance(clip.patterns, str) else list(clip.patterns)
    unknown_names = sorted(set(names) - set(PATTERNS))
    if unknown_names:
        raise InputError(f"there is no pattern {unknown_names[0]!r}; choose from {', '.join(PATTERNS)}")
    return np.broadcast_to(np.isin(PATTERNS, names), shape)


def _extract_windows(labels: np.ndarray, pattern_masks: np.ndarray) -> LabelledWindows | None:
    """Return an even subsample of the windows on the fragmentation mask of `labels`, or `None` if it is empty."""
    _, is_degenerated = windows.compute_fragmentation_mask(labels)
    if not is_degenerated.any():
        return None
    cell_areas = windows.sum_cells(is_degenerated)
    cell_targets = windows.sum_cells(pattern_masks & is_degenerated[..., None]) / np.maximum(cell_areas, 1)[..., None]
    # A cell whose corner only touches an axon affects few pixels of the result.
    candidates = np.flatnonzero(cell_areas >= min(cell_areas.max(), _MIN_CELL_AREA_PX))
    cell_mask = np.zeros(cell_areas.shape, bool)
    cell_mask.flat[candidates[:: math.ceil(len(candidates) / _MAX_WINDOWS_PER_COPY)]] = True
    return _concatenate_windows(
        [
            LabelledWindows(histograms.astype(np.float16), cell_targets[cells].astype(np.float32))
            for cells, histograms in windows.iter_window_histograms(labels, cell_mask)
        ]
    )


def _concatenate_windows(parts: Sequence[LabelledWindows]) -> LabelledWindows:
    return LabelledWindows(
        np.concatenate([part.histograms for part in parts]), np.concatenate([part.targets for part in parts])
    )


class WindowSampler:
    """A `BatchSource` in which all `clips` have equal probability, and their eroded copies `eroded_fraction` of it."""

    def __init__(self, clips: Sequence[ClipWindows], eroded_fraction: float) -> None:
        weighted_copies = [(clip.original, 1 - eroded_fraction if clip.eroded else 1) for clip in clips]
        weighted_copies += [(copy, eroded_fraction / len(clip.eroded)) for clip in clips for copy in clip.eroded]
        window_weights = [np.full(len(copy.targets), weight / len(copy.targets)) for copy, weight in weighted_copies]
        self._windows = _concatenate_windows([copy for copy, _ in weighted_copies])
        self._cumulative_weights = np.cumsum(np.concatenate(window_weights))

    def __call__(self, rng: np.random.Generator, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.searchsorted(self._cumulative_weights, rng.random(batch_size) * self._cumulative_weights[-1])
        return self._windows.histograms[rows].astype(np.float32), self._windows.targets[rows]
