"""The random state of each simulated cell: its position, its fate and its traits.

Times are in units of the preset's typical frame interval. Positions are complex numbers, `y + x * 1j`.
"""

from typing import Any

import numpy as np

from cytojax.assays.apoptosis.simulation.specimen import Specimen
from cytojax.assays.common.simulation import generate_smooth_field, sample_normal_offsets, sample_uniform_positions

_NEVER = 1e6
_HEXAGONAL_ROW_SPACING = 0.866


class Population:
    """The cells of one movie. Every array is `(cells, 1)`, so that it broadcasts over the parts of a cell."""

    def __init__(self, specimen: Specimen, rng: np.random.Generator) -> None:
        self.anchors = _sample_anchors(specimen, rng)[:, None]
        """The position around which each cell moves."""
        self.end_time = (specimen.shape[0] - 1) * specimen.pace
        """The time of the last frame."""
        shape = self.anchors.shape
        fate_quantile = rng.random(shape)
        is_dying = fate_quantile < specimen.dying
        is_dead = fate_quantile > 1 - specimen.dead
        onset_time = rng.uniform(specimen.pace, max(specimen.pace, self.end_time - 4 * specimen.pace), shape)
        self.death_time = np.select([is_dying, is_dead], [onset_time, rng.uniform(-60, -9, shape)], _NEVER)
        """When the cell begins to shrink or to form blebs."""
        self.death_duration = rng.uniform(3, 8, shape) if specimen.kind == "nuclei" else rng.uniform(5, 10, shape)
        """The time from `death_time` to the end of the morphological change."""
        is_dividing = ~is_dying & ~is_dead & (rng.random(shape) < specimen.dividing)
        self.division_time = np.where(is_dividing, rng.uniform(-14, self.end_time + 2, shape), _NEVER)
        """When the nuclear envelope breaks down, or a leukocyte arrests."""

    def remove_deaths(self, mask: np.ndarray) -> None:
        """Keep the cells in `mask` alive, unless they died before the first frame."""
        self.death_time[mask & (self.death_time > 0)] = _NEVER


class Traits:
    """Named random values that are constant for each cell, or for each part of a cell.

    A trait's name seeds its values, so the order of access does not matter, but renaming one changes every movie.
    """

    def __init__(self, cell_count: int, rng: np.random.Generator) -> None:
        self._cell_count = cell_count
        self._seed = rng.integers(2**31)
        self._values_by_name: dict[str, np.ndarray] = {}

    def get_uniform(self, name: str, low: float = 0, high: float = 1, part_count: int = 1) -> np.ndarray:
        """Return the `(cells, part_count)` values of the trait `name`, which are uniform from `low` to `high`."""
        if name not in self._values_by_name:
            rng = np.random.default_rng([self._seed, *name.encode()])
            self._values_by_name[name] = rng.random((self._cell_count, part_count))
        return low + (high - low) * self._values_by_name[name]

    def compute_oscillation(self, name: str, time: Any, period: float, part_count: int = 1) -> np.ndarray:
        """Return the complex signal `name` at `time`: two random sinusoids near `period`, of about unit amplitude."""
        phases = []
        for component in "ab":
            frequency = self.get_uniform(f"{name} rate {component}", -1.5, 1.5, part_count)
            phases.append(time / period * frequency + self.get_uniform(f"{name} {component}", 0, 1, part_count))
        return 0.7 * np.exp(2j * np.pi * np.array(phases)).sum(axis=0)


def _sample_anchors(specimen: Specimen, rng: np.random.Generator) -> np.ndarray:
    """Return sites of a jittered hexagonal lattice that form colonies, followed by a few uniform positions."""
    field_shape = specimen.shape[1:]
    pitch = specimen.cell_px * rng.uniform(1.22, 1.5)
    row_count = int(field_shape[0] / (_HEXAGONAL_ROW_SPACING * pitch)) + 1
    column_count = int(field_shape[1] / pitch) + 1
    rows, columns = np.mgrid[:row_count, :column_count]
    lattice = _HEXAGONAL_ROW_SPACING * (rows + rng.random()) + 1j * (columns + rows % 2 / 2)
    sites = pitch * (lattice + 0.07 * sample_normal_offsets(rng, rows.shape))
    # The sites with the lowest values of a spatially correlated field are occupied.
    site_scores = rng.uniform(0, 2) * generate_smooth_field(rng, rows.shape, 4) + rng.normal(size=rows.shape)
    occupied_count = max(1, round(specimen.confluence * rows.size))
    occupied_sites = sites.ravel()[np.argsort(site_scores.ravel())[:occupied_count]]
    overlapping_count = rng.poisson(specimen.overlap * len(occupied_sites))
    return np.concatenate([occupied_sites, sample_uniform_positions(rng, field_shape, overlapping_count)])
