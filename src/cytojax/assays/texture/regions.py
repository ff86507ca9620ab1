"""Extract a volume's ROIs from boxes, from a label volume, or by tissue detection."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cytojax.assays.texture.features import find_bounding_box
from cytojax.assays.texture.preprocessing import prepare
from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray

Regions = LazyArray | Sequence[tuple[slice, ...]] | None
"""A label array of a volume's shape, in which each non-zero value is an ROI; or boxes; or `None` to detect tissue."""

MAX_ROI_LABEL = 255


class Roi(NamedTuple):
    """The voxels of one region of interest, with the depth axis first."""

    label: int
    """Its number, from 1."""
    image: np.ndarray
    """`(depth, y, x)` voxels that enclose it."""
    mask: np.ndarray
    """Booleans of the same shape, true inside it."""
    is_levelled: bool = False
    """Whether its A-scans were shifted to flatten a coverslip."""


def read_frame(array: LazyArray, frame: int) -> np.ndarray:
    """Return the `(z, y, x)` volume at `frame` of `array`, which is `(y, x)`, `(z, y, x)` or `(t, z, y, x)`."""
    volume = np.asarray(array[frame] if len(array.shape) == 4 else array[...])
    return volume.reshape((1, *volume.shape)[-3:])


def extract_rois(volume: np.ndarray, depth_axis: int, regions: Regions) -> tuple[np.ndarray, list[Roi]]:
    """Extract the ROIs of one volume.

    Args:
        volume: `(z, y, x)` voxels.
        depth_axis: The index of the axis along the beam.
        regions: The labels or boxes, in the axis order of `volume`; or `None` to detect the tissue.

    Returns:
        A uint8 label image of the shape of `volume`, and the ROIs.

    Raises:
        InputError: `regions` does not match the volume, or there is no ROI.
    """
    if regions is None:
        depth_first_volume = np.moveaxis(volume, depth_axis, 0)
        prepared = prepare(depth_first_volume)
        image, mask = prepared.levelled(depth_first_volume)
        labels = np.moveaxis(prepared.roi, 0, depth_axis).view(np.uint8)
        return labels, [Roi(1, image, mask, is_levelled=prepared.coverslip is not None)]
    if isinstance(regions, Sequence):
        labels, rois = _extract_box_rois(volume, regions)
    else:
        labels, rois = _extract_labelled_rois(volume, regions)
    if not rois:
        raise InputError("the ROI is empty: no mask or box covers any voxel of this volume")
    return labels, [
        Roi(roi.label, np.moveaxis(roi.image, depth_axis, 0), np.moveaxis(roi.mask, depth_axis, 0)) for roi in rois
    ]


def _extract_box_rois(volume: np.ndarray, boxes: Sequence[tuple[slice, ...]]) -> tuple[np.ndarray, list[Roi]]:
    """Return the label image and the ROIs of `boxes`. A box with fewer than 3 slices spans the leading axes."""
    labels = np.zeros(volume.shape, np.uint8)
    rois = []
    for label, slices in enumerate(boxes, 1):
        box = (slice(None),) * (volume.ndim - len(slices)) + tuple(slices)
        for axis_name, axis_slice, size in zip("zyx", box, volume.shape, strict=True):
            if axis_slice.stop is not None and axis_slice.stop > size:
                raise InputError(
                    f"box {label} ends at {axis_name}={axis_slice.stop}, outside the volume, "
                    f"whose (z, y, x) shape is {volume.shape}"
                )
        labels[box] = min(label, MAX_ROI_LABEL)
        rois.append(Roi(label, volume[box], np.broadcast_to(True, volume[box].shape)))
    return labels, rois


def _extract_labelled_rois(volume: np.ndarray, label_array: LazyArray) -> tuple[np.ndarray, list[Roi]]:
    """Return the label image and the ROIs of `label_array`. If a label exceeds 255, all are renumbered from 1."""
    labels = read_frame(label_array, 0)
    if labels.shape != volume.shape or math.prod(label_array.shape) != volume.size:
        raise InputError(f"its mask has shape {label_array.shape}, but the volume's (z, y, x) shape is {volume.shape}")
    values = np.unique(np.concatenate([np.unique(plane) for plane in labels]))
    values = values[values != 0]
    if len(values) > MAX_ROI_LABEL:
        raise InputError(f"its mask has {len(values)} distinct labels, and the maximum is {MAX_ROI_LABEL}")
    invalid_values = values[(values != np.rint(values)) | (values < 0)]
    if invalid_values.size:
        raise InputError(f"its mask has the value {invalid_values[0]:g}; each ROI's label must be a positive integer")
    if values.max(initial=0) > MAX_ROI_LABEL:
        labels = np.searchsorted([0, *values], labels)
        values = np.arange(1, len(values) + 1)
    labels = labels.astype(np.uint8, copy=False)
    rois = []
    for label in map(int, values):
        box = find_bounding_box(labels == label)
        rois.append(Roi(label, volume[box], labels[box] == label))
    return labels, rois
