"""Correct the labels of single frames with the 3-D shape of the heart.

A section through the end of a chamber shows little of the wall that identifies it. In 3-D, it clearly belongs to one
of two cavities, which are separated where they are narrowest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from cytojax.assays.heart.settings import ATRIUM_LABEL, CHAMBER_LABELS, VENTRICLE_LABEL

_UNASSIGNED = 0
_OUTSIDE = 3
_MIN_PLANES = 5
_TYPICAL_OCCUPANCY = 0.4
_MIN_OCCUPANCY = 0.02
_SEED_DEPTH_FRACTIONS = (0.3, 0.45, 0.6)
_MIN_VOTE_DIFFERENCE = 0.2


@dataclass(frozen=True)
class ChamberMap:
    """The voxels in which a lumen can belong to only one chamber, or to neither."""

    regions: np.ndarray
    """`(z, y, x)` at half resolution in y and x: a chamber's label, `_OUTSIDE`, or `_UNASSIGNED` where either fits."""

    @classmethod
    def from_occupancy(cls, occupancy: np.ndarray) -> Self:
        """Build the map from `(2, z, y, x)` `occupancy`, which stacks `compute_occupancy` of each plane."""
        lumen_occupancy = occupancy.sum(axis=0)
        typical_lumen = lumen_occupancy > _TYPICAL_OCCUPANCY
        unassigned = cls(np.full(lumen_occupancy.shape, _UNASSIGNED, np.uint8))
        if len(typical_lumen) < _MIN_PLANES or not typical_lumen.any():
            return unassigned
        z_step = _estimate_z_step(typical_lumen)
        typical_depth = _compute_depth(typical_lumen, z_step)
        maximum_depth = _compute_depth(lumen_occupancy > _MIN_OCCUPANCY, z_step)
        seeds = _find_seeds(typical_depth, occupancy)
        if not all((seeds == label).any() for label in CHAMBER_LABELS):
            return unassigned

        basins = watershed(-lumen_occupancy - typical_depth, seeds, mask=maximum_depth > 0)
        cavities = (_find_cavity(maximum_depth * (basins == label), z_step) for label in CHAMBER_LABELS)
        atrium_distance, ventricle_distance = (_compute_distance(~cavity, z_step) for cavity in cavities)
        regions = np.where(atrium_distance <= ventricle_distance, ATRIUM_LABEL, VENTRICLE_LABEL).astype(np.uint8)
        regions[np.abs(atrium_distance - ventricle_distance) <= 0.3 * typical_depth.max()] = _UNASSIGNED
        regions[np.minimum(atrium_distance, ventricle_distance) > max(2, z_step)] = _OUTSIDE
        return cls(regions)

    def correct_labels(self, labels: np.ndarray, z: int) -> np.ndarray:
        """Return the `(t, y, x)` `labels` of plane `z`, with lumen pixels relabelled or erased by their region."""
        _, height, width = labels.shape
        regions = self.regions[z].repeat(2, axis=0).repeat(2, axis=1)[None, :height, :width]
        region_labels = np.where(regions == _OUTSIDE, 0, regions)
        return np.where(regions == _UNASSIGNED, labels, (labels > 0) * region_labels)


def compute_occupancy(labels: np.ndarray) -> np.ndarray:
    """Return the fraction of the `(t, y, x)` `labels` that show each chamber, as `(2, y, x)` at half resolution."""
    return np.array([np.mean(labels[:, ::2, ::2] == label, axis=0, dtype=np.float32) for label in CHAMBER_LABELS])


def _estimate_z_step(lumen: np.ndarray) -> float:
    """Return the z step, in pixels, at which the `lumen` mask is about as deep as it is wide.

    The calibration is not used, so that the labels do not depend on whether it is known.
    """
    spread = np.argwhere(lumen).std(axis=0) + 0.3
    return float(np.clip(0.85 * spread[1:].mean() / spread[0], 0.2, 6))


def _compute_distance(mask: np.ndarray, z_step: float) -> np.ndarray:
    """Return each voxel's distance from the nearest one outside `mask`, with planes `z_step` pixels apart."""
    return ndimage.distance_transform_edt(mask, sampling=(z_step, 1, 1))


def _compute_depth(mask: np.ndarray, z_step: float) -> np.ndarray:
    """Return `_compute_distance` of `mask`, treating everything beyond the array as outside it."""
    return _compute_distance(np.pad(mask, 1), z_step)[1:-1, 1:-1, 1:-1]


def _find_cavity(depth: np.ndarray, z_step: float) -> np.ndarray:
    """Return the mask of the deepest cavity in `depth`, without vessels or dark yolk attached by a narrow neck."""
    radius = depth.max() / 2
    components, _ = ndimage.label(depth > radius)
    core = components == components.flat[depth.argmax()]
    return (depth > 0) & (_compute_distance(~core, z_step) <= radius)


def _find_seeds(depth: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """Label the centres of the two cavities in `depth`, each by the mean `occupancy` of its watershed basin."""
    atrium_occupancy, ventricle_occupancy = occupancy
    for fraction in _SEED_DEPTH_FRACTIONS:
        components, component_count = ndimage.label(depth > fraction * depth.max())
        if component_count < 2:
            continue
        largest_components = 1 + np.argsort(-np.bincount(components.ravel())[1:])[:2]
        cores = [components == component for component in largest_components]
        if cores[1].sum() <= 0.1 * cores[0].sum():
            continue
        basins = watershed(-depth, np.select(cores, [1, 2]), mask=depth > 0)
        first_vote, second_vote = (
            np.mean(atrium_occupancy[basins == basin] - ventricle_occupancy[basins == basin]) for basin in (1, 2)
        )
        if abs(first_vote - second_vote) > _MIN_VOTE_DIFFERENCE:
            return np.select(cores, CHAMBER_LABELS if first_vote > second_vote else CHAMBER_LABELS[::-1])
    return _find_seeds_by_majority(depth, occupancy)


def _find_seeds_by_majority(depth: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """Label, for each chamber, the deepest part of the region in which its `occupancy` exceeds the other's."""
    seeds = np.zeros(depth.shape, int)
    for label, chamber_occupancy, other_occupancy in zip(CHAMBER_LABELS, occupancy, occupancy[::-1], strict=True):
        chamber_depth = np.where(chamber_occupancy > other_occupancy, depth, 0)
        components, _ = ndimage.label(chamber_depth > 0.5 * chamber_depth.max())
        largest_component = 1 + np.argmax(np.bincount(components.ravel(), minlength=2)[1:])
        seeds[components == largest_component] = label
    return seeds
