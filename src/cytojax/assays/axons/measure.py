"""Measure one sample: segment each frame, correct the drift, count the classes and classify the patterns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from cytojax import ops
from cytojax.assays.axons.drift import MOTION_COLUMNS, Alignment, DriftTracker
from cytojax.assays.axons.labels import (
    AXON,
    FRAGMENT,
    PATTERNS,
    SWELLING,
    count_components,
    resize_labels,
    stack_rescaled_labels,
)
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.patterns.model import PatternClassifier
from cytojax.assays.axons.patterns.windows import MIN_FRAME_COUNT, select_even_frames
from cytojax.assays.axons.preprocessing import compute_fingerprint, locate_frames
from cytojax.assays.axons.settings import Settings
from cytojax.assays.common.compression import CompressedLabels, compress_labels, decompress_labels
from cytojax.io.lazy_array import LazyArray

MASK_NAMES = [*PATTERNS, "fragmentation mask"]
_MIN_TRACKED_SIDE_PX = 32
_MAX_UNALIGNED_RUN_FRACTION = 0.25
_RESIDUAL_WINDOW_PX = 512
_MIN_RESIDUAL_CORRELATION = 0.25
_ENTROPY_STRIDE = 2


@dataclass(frozen=True, kw_only=True)
class PatternMeasurement:
    """The degeneration patterns of one movie. Areas are in the pixels of the input, within the alignment's crop."""

    packed_masks: np.ndarray
    """A compressed uint8 image whose bits, from the highest, are the masks in `MASK_NAMES`."""
    pattern_px: tuple[int, ...]
    """The area of each of `PATTERNS`."""
    degenerated_px: int
    """The area of the fragmentation mask."""
    intact_px: int
    """The area of axons and swellings at the start."""
    residual_drift_px: float
    """The shift between the first and last aligned labels, or NaN if too little remains to estimate it."""
    windows: dict[str, np.ndarray]
    """`PatternClassifier.describe` of a subsample of the windows. It is empty if nothing degenerated."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The measurements of one movie or still, within the alignment's crop. A blank frame has NaN."""

    areas_px: np.ndarray
    """`(t, 3)` areas of axons, swellings and fragments."""
    component_counts: np.ndarray
    """`(t, 2)` numbers of swellings and of fragments."""
    disagreement: np.ndarray
    """`(t,)` mean disagreement between the members."""
    uncertainty: np.ndarray
    """`(t,)` mean disagreement or, for a model of one member, mean entropy."""
    fingerprints: tuple[str, ...]
    """A digest of each frame's pixels."""
    alignment: Alignment
    """The drift and the crop."""
    labels: CompressedLabels
    """Each frame's aligned and cropped labels."""
    patterns: PatternMeasurement | None
    """The patterns, if they could be classified."""
    pattern_note: str
    """Why `patterns` is `None`, or an empty string."""

    def unpack_pattern_masks(self) -> np.ndarray | None:
        """Return the `(5, y, x)` uint8 masks in `MASK_NAMES`, or `None` if the sample has no patterns."""
        if self.patterns is None:
            return None
        bits = decompress_labels(self.patterns.packed_masks, self.alignment.cropped_shape)
        return np.unpackbits(bits[None], axis=0, count=len(MASK_NAMES))


class SegmentedMovie(NamedTuple):
    """The labels of a movie before alignment. The other fields are those of `Measurement`."""

    unaligned_labels: CompressedLabels
    alignment: Alignment
    disagreement: np.ndarray
    uncertainty: np.ndarray
    fingerprints: tuple[str, ...]

    def align_labels(self, frame: int) -> np.ndarray:
        """Return the aligned and cropped labels of `frame`."""
        return self.alignment.apply(self.unaligned_labels[frame], frame, labels=True)


def measure_movie(
    volume: LazyArray,
    pixel_size_um: float | None,
    settings: Settings,
    segmenter: Segmenter,
    classifier: PatternClassifier,
) -> Measurement:
    """Measure the movie or still `volume`, in the region that all its aligned frames cover."""
    movie = segment_movie(volume, pixel_size_um, settings, segmenter)
    frame_count = len(movie.unaligned_labels)
    areas_px = np.full((frame_count, 3), np.nan)
    component_counts = np.full((frame_count, 2), np.nan)
    compressed_frames = []
    for frame in range(frame_count):
        labels = movie.align_labels(frame)
        if np.isfinite(movie.disagreement[frame]):
            areas_px[frame] = [np.count_nonzero(labels == value) for value in (AXON, SWELLING, FRAGMENT)]
            component_counts[frame] = [count_components(labels == value) for value in (SWELLING, FRAGMENT)]
        compressed_frames.append(compress_labels(labels))
    pattern_note = _get_pattern_rejection_reason(movie.alignment, settings, segmenter)
    return Measurement(
        areas_px=areas_px,
        component_counts=component_counts,
        disagreement=movie.disagreement,
        uncertainty=movie.uncertainty,
        fingerprints=movie.fingerprints,
        alignment=movie.alignment,
        labels=CompressedLabels.from_parts(compressed_frames, movie.alignment.cropped_shape),
        patterns=None if pattern_note else _measure_patterns(movie, segmenter.scale(pixel_size_um), classifier),
        pattern_note=pattern_note,
    )


def segment_movie(
    volume: LazyArray, pixel_size_um: float | None, settings: Settings, segmenter: Segmenter
) -> SegmentedMovie:
    """Segment each frame of a movie and estimate its drift.

    Frames are segmented before they are aligned, because interpolation would blur each by a different amount.

    Args:
        volume: The pixels, in a shape that `locate_frames` accepts.
        pixel_size_um: Their size, if it is known.
        settings: Gives `unrelated` and `window_px`.
        segmenter: The segmentation model.

    Returns:
        The labels and the drift. A blank frame has only background, and is not aligned.

    Raises:
        InputError: The shape or the pixel size does not suit the model.
    """
    frame_indices, frame_shape = locate_frames(volume)
    frame_count = len(frame_indices)
    should_track = frame_count > 1 and not settings.unrelated and min(frame_shape) >= _MIN_TRACKED_SIDE_PX
    tracker = DriftTracker(frame_shape)
    motions = np.full((frame_count, len(MOTION_COLUMNS)), np.nan)
    disagreement = np.full(frame_count, np.nan)
    uncertainty = np.full(frame_count, np.nan)
    compressed_frames = []
    fingerprints = []
    for frame, index in enumerate(frame_indices):
        image = np.asarray(volume[index])
        has_contrast = np.fmax.reduce(image, None) > np.fmin.reduce(image, None)
        if has_contrast:
            labels, disagreement[frame], uncertainty[frame] = _segment_frame(image, pixel_size_um, settings, segmenter)
            if should_track:
                motions[frame] = tracker.track_frame(image, labels)
        else:
            labels = np.zeros(frame_shape, np.uint8)
        compressed_frames.append(compress_labels(labels))
        fingerprints.append(compute_fingerprint(image))
    return SegmentedMovie(
        unaligned_labels=CompressedLabels.from_parts(compressed_frames, frame_shape),
        alignment=Alignment(frame_shape, motions),
        disagreement=disagreement,
        uncertainty=uncertainty,
        fingerprints=tuple(fingerprints),
    )


def _segment_frame(
    image: np.ndarray, pixel_size_um: float | None, settings: Settings, segmenter: Segmenter
) -> tuple[np.ndarray, float, float]:
    """Return the labels of `image`, its mean disagreement and its mean uncertainty."""
    labels = np.zeros(image.shape[:2], np.uint8)
    is_ensemble = segmenter.member_count > 1
    disagreement = 0.0
    entropy = 0.0
    for region, prediction in segmenter.tiles(image, pixel_size_um=pixel_size_um, window_px=settings.window_px):
        labels[region] = segmenter.decide(prediction)
        if is_ensemble:
            disagreement += prediction.disagreement.sum(dtype=float)
        else:
            subsample = prediction.probabilities[::_ENTROPY_STRIDE, ::_ENTROPY_STRIDE]
            entropy += _ENTROPY_STRIDE**2 * entr(subsample).sum(dtype=float)
    return labels, disagreement / labels.size, (disagreement if is_ensemble else entropy) / labels.size


def _get_pattern_rejection_reason(alignment: Alignment, settings: Settings, segmenter: Segmenter) -> str:
    """Return why the patterns of the movie with `alignment` cannot be classified, or an empty string if they can."""
    frame_count = len(alignment.motions)
    if frame_count < MIN_FRAME_COUNT:
        return f"patterns need a movie of at least {MIN_FRAME_COUNT} frames, and this has {frame_count}"
    if settings.unrelated:
        return "the frames are unrelated"
    aligned_frames = np.flatnonzero(alignment.aligned)
    longest_unaligned_run = np.diff([-1, *aligned_frames, frame_count]).max() - 1
    if len(aligned_frames) < MIN_FRAME_COUNT or longest_unaligned_run > _MAX_UNALIGNED_RUN_FRACTION * frame_count:
        return f"only {len(aligned_frames)} of {frame_count} frames could be aligned"
    if segmenter.unlearned_classes:
        return "the model never learned swellings or fragments"
    return ""


def _measure_patterns(movie: SegmentedMovie, scale: float, classifier: PatternClassifier) -> PatternMeasurement:
    """Classify the aligned frames of `movie`, enlarged by `scale` as they were for the segmentation network."""
    frames = select_even_frames(np.flatnonzero(movie.alignment.aligned), classifier.config.steps)
    labels = stack_rescaled_labels(map(movie.align_labels, frames), scale)
    pattern_map = classifier.classify(labels)
    masks = np.dstack([pattern_map.patterns, pattern_map.degenerated, pattern_map.whole])
    bits = resize_labels(np.packbits(masks, axis=2)[..., 0], movie.alignment.cropped_shape)
    *pattern_px, degenerated_px, intact_px = (
        int(np.count_nonzero(bits & (0b1000_0000 >> index))) for index in range(masks.shape[2])
    )
    return PatternMeasurement(
        packed_masks=compress_labels(bits),
        pattern_px=tuple(pattern_px),
        degenerated_px=degenerated_px,
        intact_px=intact_px,
        residual_drift_px=_estimate_residual_drift(labels[0], labels[-1]) / scale,
        windows=pattern_map.examples,
    )


def _estimate_residual_drift(first_labels: np.ndarray, last_labels: np.ndarray) -> float:
    """Return the shift in pixels between the central foregrounds of two label images; NaN if they do not match."""

    def compute_landmarks(labels: np.ndarray) -> np.ndarray:
        side = _RESIDUAL_WINDOW_PX
        centre = labels[tuple(slice(max(0, (length - side) // 2), (length + side) // 2) for length in labels.shape)]
        mask = np.pad(centre > 0, [(0, side - length) for length in centre.shape])
        return np.asarray(ops.landmarks(mask.view(np.uint8)))

    motion = ops.register(compute_landmarks(last_labels), compute_landmarks(first_labels))
    return float(np.hypot(*np.asarray(motion.shift))) if motion.correlation > _MIN_RESIDUAL_CORRELATION else np.nan
