"""The paper's spatial density, which measures the overlap of discs centred on the spots."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree


class DiscOverlap(NamedTuple):
    """Two measures of the overlap of equal discs."""

    density: float
    """D of the paper's Eq. 3 for the largest cluster of discs, from 0 (disjoint) to 1 (coincident)."""
    coverage: float
    """The mean number of discs over a covered point."""


def compute_nearest_distances(points: np.ndarray) -> np.ndarray:
    """Return the distance from each of the `(n, 2)` `points` to its nearest neighbour; empty if `n` is less than 2."""
    if len(points) < 2:
        return np.zeros(0)
    distances, _ = KDTree(points).query(points, k=2)
    return distances[:, 1]


def compute_disc_overlap(points: np.ndarray, radius: float) -> DiscOverlap:
    """Return the overlap of the discs of `radius` around the `(n, 2)` `points`."""
    tree = KDTree(points)
    graph = tree.sparse_distance_matrix(tree, 2 * radius, output_type="coo_matrix")
    graph.data[:] = 1
    _, clusters = sparse.csgraph.connected_components(graph, directed=False)
    cluster_sizes = np.bincount(clusters)
    cluster_areas = np.bincount(clusters, _compute_area_terms(points, radius))
    disc_area = np.pi * radius**2
    disc_count = cluster_sizes.max()
    # Of equally large clusters the densest is used, so that the result does not depend on the order of the points.
    area = cluster_areas[cluster_sizes == disc_count].min()
    density = (disc_count * disc_area - area) / (area * (disc_count - 1)) if disc_count > 1 else 0
    return DiscOverlap(float(density), float(len(points) * disc_area / cluster_areas.sum()))


def _compute_area_terms(points: np.ndarray, radius: float) -> np.ndarray:
    """Return each disc's term in the exact area of the union, by Green's theorem over the arcs that none covers."""
    centres, first_indices = np.unique(points - points.mean(axis=0), axis=0, return_index=True)
    discs, starts, ends = _find_covered_arcs(centres, radius)
    x, y = centres[discs].T
    integrals = radius * (ends - starts) + x * (np.sin(ends) - np.sin(starts)) - y * (np.cos(ends) - np.cos(starts))
    terms = np.zeros(len(points))
    terms[first_indices] = np.pi * radius**2 - np.bincount(discs, integrals, len(centres)) * radius / 2
    return terms


def _find_covered_arcs(centres: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the disc index, start angle and end angle of the disjoint arcs that lie inside another disc."""
    pairs = KDTree(centres).query_pairs(2 * radius, output_type="ndarray")
    discs, neighbours = np.concatenate([pairs, pairs[:, ::-1]]).T
    dx, dy = (centres[neighbours] - centres[discs]).T
    half_angles = np.arccos(np.minimum(np.hypot(dx, dy) / (2 * radius), 1))
    starts = (np.arctan2(dy, dx) - half_angles) % (2 * np.pi)
    ends = starts + 2 * half_angles

    # Each arc is split at 2π. Each disc gets a separate interval of angles, so one pass trims all overlapping arcs.
    discs = np.tile(discs, 2)
    disc_offsets = 4 * np.pi * discs
    starts = np.concatenate([starts, np.zeros(len(starts))]) + disc_offsets
    ends = np.concatenate([np.minimum(ends, 2 * np.pi), np.maximum(ends - 2 * np.pi, 0)]) + disc_offsets
    order = np.argsort(starts)
    ends = np.maximum.accumulate(ends[order])
    previous_ends = np.concatenate([[0], ends])[:-1]
    return discs[order], np.maximum(starts[order], previous_ends), ends
