"""Leukocytes in a tissue. They migrate, arrest, or arrest and disintegrate into blebs."""

from collections.abc import Iterator

import numpy as np

from cytojax.assays.apoptosis.simulation.ellipses import Ellipses, compute_ramp, select_ellipses
from cytojax.assays.apoptosis.simulation.population import Population, Traits
from cytojax.assays.apoptosis.simulation.specimen import Specimen

PLANE_COUNT = 8
Z_STEP_DIAMETERS = 0.4
_MAX_BLEB_COUNT = 9
_GOLDEN_ANGLE_TURNS = 0.382


class Leukocytes:
    """Each cell consists of a body, a leading edge and a uropod along its path, and two small protrusions."""

    def __init__(self, specimen: Specimen, population: Population, rng: np.random.Generator) -> None:
        self._population = population
        self._specimen = specimen
        self._traits = Traits(len(population.anchors), rng)
        self._intensity = np.exp(rng.normal(0, rng.uniform(0.1, 0.35), population.anchors.shape))
        self._coarse_texture = rng.uniform(0.03, 0.2)

    def compute_positions(self, time: float) -> np.ndarray:
        """Return the `(cells, 1)` centres at `time`."""
        jitter = 0.04 * self._specimen.cell_px * self._traits.compute_oscillation("tremble", time, 9)
        return self._evaluate_paths(time) + jitter

    def iter_ellipses(self, time: float) -> Iterator[Ellipses]:
        """Yield the ellipses of all cells at `time`."""
        population = self._population
        get_trait = self._traits.get_uniform
        oscillate = self._traits.compute_oscillation
        # Surviving cells move further in z, so they may leave the imaged planes.
        depth_amplitude = np.where(population.death_time > population.end_time, 2.2, 0.5)
        depth_offset = depth_amplitude * oscillate("dive", self._compute_migration_time(time), 50).real
        plane_position = get_trait("z", 1, PLANE_COUNT - 2) + depth_offset
        time_since_end = np.maximum(time - population.death_time - population.death_duration, 0)
        cells = Ellipses(
            position=self.compute_positions(time),
            radius=self._specimen.cell_px / 2 * get_trait("size", 0.85, 1.15),
            intensity=self._intensity * np.exp(-time_since_end * 0.15 * get_trait("fade") ** 2),
            coarse_texture=self._coarse_texture,
            texture_offset=get_trait("patch", 0, 2**14).astype(int),
            z=plane_position * Z_STEP_DIAMETERS * self._specimen.cell_px,
        )

        velocity = self._evaluate_paths(time + 0.75) - self._evaluate_paths(time - 0.75)
        polarisation = np.tanh(np.abs(velocity) / (0.35 * cells.radius))
        death_progress = compute_ramp(time - population.death_time, 0, population.death_duration)
        shrinkage = death_progress ** get_trait("haste", 0.6, 1) * get_trait("shrink", 0.15, 0.55)
        rupture_start = get_trait("bursts", 0.3, 0.7)
        rupture_progress = compute_ramp(death_progress, rupture_start, rupture_start + 0.3)
        bodies = cells._replace(
            radius=cells.radius * (1 - 0.12 * polarisation) * (1 - shrinkage),
            intensity=cells.intensity * (1 - rupture_progress * np.minimum(1, get_trait("left", 0.2, 1.6))),
            aspect_ratio=1.1 + polarisation * get_trait("long", 0.1, 1),
            angle=np.angle(velocity),
            lobes=(0.04 + 0.08 * polarisation) * oscillate("lobes", time, 7),
            rim_gain=-0.4,
        )
        yield select_ellipses(bodies)

        # The two columns are the leading edge and the uropod.
        heading = np.exp(1j * np.angle(velocity))
        deflection = np.exp(0.5j * oscillate("wag", time, 5, 2).real)
        pole_offsets = np.array([[0.7, -1.0]]) * get_trait("polar", 0.6, 1.3) * heading * deflection
        poles = cells._replace(
            position=cells.position + polarisation * cells.radius * pole_offsets,
            radius=np.array([[0.62, 0.36]]) * cells.radius,
            intensity=0.85 * cells.intensity,
        )
        yield select_ellipses(poles, polarisation > 0.1)

        direction = np.exp(2j * oscillate("probe", time, 12, 2).real + 1j * get_trait("side", 0, 7, 2))
        protrusions = cells._replace(
            position=cells.position + cells.radius * get_trait("probe", 0.4, 0.85) * direction,
            radius=0.38 * cells.radius,
            intensity=0.7 * cells.intensity,
            aspect_ratio=1.5,
        )
        yield select_ellipses(protrusions, death_progress == 0)
        yield self._build_blebs(time, cells, death_progress, rupture_progress)

    def _build_blebs(
        self, time: float, cells: Ellipses, death_progress: np.ndarray, rupture_progress: np.ndarray
    ) -> Ellipses:
        """Return the blebs of `cells`, which grow with `death_progress` and disperse with `rupture_progress`."""
        get_trait = self._traits.get_uniform
        part_count = _MAX_BLEB_COUNT
        bleb_index = np.arange(part_count)[None]
        bleb_count = np.floor(get_trait("blebs", 4, part_count + 1))
        growth_start = get_trait("born", 0, 0.45, part_count) * bleb_index.clip(0, 2) / 2  # The first is at the onset.
        growth = np.sqrt(compute_ramp(death_progress, growth_start, growth_start + 0.25))
        turns = bleb_index * _GOLDEN_ANGLE_TURNS + get_trait("around", 0, 0.12, part_count)
        direction = np.exp(2j * np.pi * (get_trait("order") + turns))
        expansion = 0.75 + 0.25 * growth + rupture_progress * get_trait("spread", 0.05, 0.6)
        distance = cells.radius * get_trait("out", 0.6, 1.15, part_count) * expansion
        jitter = 0.1 * cells.radius * self._traits.compute_oscillation("bob", time, 4, part_count)
        blebs = Ellipses(
            position=cells.position + direction * distance + jitter,
            radius=cells.radius * get_trait("bleb", 0.2, 0.42, part_count) * (0.3 + 0.7 * growth),
            intensity=cells.intensity * get_trait("bleb gain", 0.6, 1.3, part_count),
            rim_gain=-0.4,
            z=cells.z + cells.radius * get_trait("bleb z", -0.6, 0.6, part_count),
        )
        return select_ellipses(blebs, (growth > 0) & (bleb_index < bleb_count))

    def _compute_migration_time(self, time: float) -> np.ndarray:
        """Return how long each cell has migrated by `time`. A cell that arrests without dying may resume."""
        get_trait = self._traits.get_uniform
        arrest_duration = np.clip(time - self._population.division_time, 0, get_trait("pause", 5, 40))
        return np.minimum(time, self._population.death_time - 12 * get_trait("early") ** 2) - arrest_duration

    def _evaluate_paths(self, time: float) -> np.ndarray:
        """Return the position of each cell on its smooth path at `time`."""
        oscillate = self._traits.compute_oscillation
        migration_time = self._compute_migration_time(time)
        amplitude = self._specimen.cell_px * self._specimen.motility * self._traits.get_uniform("speed", 0.2, 1.3)
        offset = 1.6 * oscillate("far", migration_time, 70) + 0.35 * oscillate("near", migration_time, 16)
        return self._population.anchors + amplitude * offset
