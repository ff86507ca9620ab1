"""Measure one sample: the features of each ROI in each frame."""

import contextlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cytojax.assays.common.compression import CompressedLabels, compress_labels
from cytojax.assays.texture.features import extract_features
from cytojax.assays.texture.preprocessing import detect_depth_axis
from cytojax.assays.texture.regions import Regions, Roi, extract_rois, read_frame
from cytojax.assays.texture.settings import Settings
from cytojax.errors import InputError, prefix_errors
from cytojax.io.lazy_array import LazyArray

_MAX_VOXEL_COUNT = 2**31
_MAX_PREVIEW_SIZE_PX = 512


class Preview(NamedTuple):
    """A 2-D section of the first frame for the report, subsampled to at most 512 pixels a side."""

    image: np.ndarray
    """The section's pixels, in the input's dtype."""
    labels: np.ndarray
    """The uint8 ROI labels, of the same shape."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The texture of one sample. The first five arrays have a row for each ROI in each frame."""

    frames: np.ndarray
    """`(rows,)` frame indices."""
    roi_labels: np.ndarray
    """`(rows,)` ROI numbers, from 1."""
    voxel_counts: np.ndarray
    """`(rows,)` sizes of the ROIs."""
    is_levelled: np.ndarray
    """`(rows,)` booleans, true where a coverslip was flattened."""
    features: np.ndarray
    """`(rows, 65)` float64 values, in the order of `FEATURES`."""
    depth_axis: str
    """The input's axis along the beam: `z`, `y` or `x`."""
    shape: tuple[int, ...]
    """The input's `(t, z, y, x)` shape."""
    labels: CompressedLabels
    """The `(y, x)` planes of the ROI label image, in `(t, z)` order."""
    along_beam: Preview
    """The section parallel to the beam that has the most ROI voxels, with depth as its first axis."""
    across_beam: Preview
    """The en-face section that has the most ROI voxels."""


class _RoiRow(NamedTuple):
    frame: int
    label: int
    voxel_count: int
    is_levelled: bool
    features: np.ndarray


def measure_frames(pixels: LazyArray, settings: Settings, regions: Regions = None) -> Measurement:
    """Measure every frame of one sample, holding one frame in memory at a time.

    Args:
        pixels: `(y, x)`, `(z, y, x)` or `(t, z, y, x)`.
        settings: Gives `depth_axis`, `whole` and `offset_px`.
        regions: The ROIs, which apply to every frame. By default, the detected tissue or the entire volume.

    Returns:
        The features and the label image.

    Raises:
        InputError: The shape is invalid or too large, or an ROI cannot be measured.
    """
    shape = _expand_shape(pixels.shape)
    if regions is None and settings.whole:
        regions = [(slice(None),) * 3]
    rows = []
    compressed_planes = []
    for frame in range(shape[0]):
        volume = read_frame(pixels, frame)
        if frame == 0:
            is_automatic = settings.depth_axis == "auto"
            depth_axis = detect_depth_axis(volume) if is_automatic else "zyx".index(settings.depth_axis)
        labels, rois = extract_rois(volume, depth_axis, regions)
        compressed_planes += [compress_labels(plane) for plane in labels]
        if frame == 0:
            along_beam, across_beam = _extract_previews(volume, labels, depth_axis)
        del volume, labels  # A levelled ROI is a copy, so this frees the frame before the features are computed.

        has_several_rois = len(rois) > 1
        while rois:  # Each ROI is freed as soon as it is measured.
            with prefix_errors(f"ROI {rois[0].label}") if has_several_rois else contextlib.nullcontext():
                rows.append(_measure_roi(rois.pop(0), frame, settings.offset_px))
    return Measurement(
        frames=np.array([row.frame for row in rows]),
        roi_labels=np.array([row.label for row in rows]),
        voxel_counts=np.array([row.voxel_count for row in rows]),
        is_levelled=np.array([row.is_levelled for row in rows]),
        features=np.array([row.features for row in rows]),
        depth_axis="zyx"[depth_axis],
        shape=shape,
        labels=CompressedLabels.from_parts(compressed_planes, shape[-2:]),
        along_beam=along_beam,
        across_beam=across_beam,
    )


def _expand_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Validate the `shape` of a sample, and return it as `(t, z, y, x)`."""
    if not 2 <= len(shape) <= 4 or 0 in shape:
        raise InputError(f"expected a non-empty (y, x), (z, y, x) or (t, z, y, x) array, not one of shape {shape}")
    frame_count, *volume_shape = (1, 1, *map(int, shape))[-4:]
    if math.prod(volume_shape) > _MAX_VOXEL_COUNT:
        size = " × ".join(map(str, volume_shape))
        raise InputError(f"a volume of {size} voxels exceeds the limit of {_MAX_VOXEL_COUNT:,}; split it")
    return frame_count, *volume_shape


def _measure_roi(roi: Roi, frame: int, offset_px: int) -> _RoiRow:
    """Compute the features of `roi`, as a 2-D image if one of its axes has length 1."""
    image = roi.image
    mask = roi.mask
    if 1 in image.shape:
        flat_axis = image.shape.index(1)
        image = image.squeeze(flat_axis)
        mask = mask.squeeze(flat_axis)
    features = extract_features(image, mask, offset_px=offset_px)
    return _RoiRow(frame, roi.label, int(np.count_nonzero(mask)), roi.is_levelled, features.to_numpy())


def _extract_previews(volume: np.ndarray, labels: np.ndarray, depth_axis: int) -> tuple[Preview, Preview]:
    """Return the sections of `volume` along and across the beam that have the most non-zero `labels`."""
    volume = np.moveaxis(volume, depth_axis, 0)
    labels = np.moveaxis(labels, depth_axis, 0)

    def extract_section(index: tuple[slice | int, ...]) -> Preview:
        step = math.ceil(max(volume[index].shape) / _MAX_PREVIEW_SIZE_PX)
        return Preview(volume[index][::step, ::step].copy(), labels[index][::step, ::step].copy())

    if volume.shape[2] > 1:
        y = int(np.count_nonzero(labels[::2, :, ::2], axis=(0, 2)).argmax())
        along_beam = extract_section(np.s_[:, y, :])
    else:
        along_beam = extract_section(np.s_[:, :, 0])
    depth = int(np.count_nonzero(labels, axis=(1, 2)).argmax())
    return along_beam, extract_section(np.s_[depth, :, :])
