"""The nuclei of a monolayer: in interphase, in mitosis, and in four modes of death."""

from collections.abc import Iterator

import numpy as np

from cytojax.assays.apoptosis.simulation.ellipses import Ellipses, compute_ramp, select_ellipses
from cytojax.assays.apoptosis.simulation.population import Population, Traits
from cytojax.assays.apoptosis.simulation.specimen import Specimen
from cytojax.assays.common.simulation import sample_normal_offsets

_SHRINKAGE, _FRAGMENTATION, _RING_CONDENSATION, _EXTRUSION = range(4)
_DEATH_MODE_PROBABILITIES = (0.35, 0.35, 0.15, 0.15)
_CHROMOSOME_COUNT = 36
_MAX_FRAGMENT_COUNT = 9


class Nuclei:
    """Each nucleus has a random interphase appearance, from which its death or its division starts."""

    def __init__(self, specimen: Specimen, population: Population, rng: np.random.Generator) -> None:
        shape = population.anchors.shape
        self._population = population
        self._cell_px = specimen.cell_px
        self._traits = Traits(len(population.anchors), rng)
        self._appearance = Ellipses(
            radius=specimen.cell_px / 2 * np.exp(rng.normal(0, rng.uniform(0.06, 0.16), shape)),
            intensity=np.exp(rng.normal(0, rng.uniform(0.1, 0.45), shape).clip(-1, 1)),
            aspect_ratio=1 + rng.uniform(0.2, 0.9) * rng.random(shape) * rng.uniform(0.7, 1.5, shape),
            angle=rng.uniform(0, 2 * np.pi, shape),
            lobes=rng.uniform(0.01, 0.05) * sample_normal_offsets(rng, shape),
            curvature=rng.uniform(0, 0.18) * rng.normal(size=shape),
            coarse_texture=rng.uniform(0.02, 0.16) * rng.uniform(0.7, 1.3, shape),
            fine_texture=rng.uniform(0, 0.12),
            rim_gain=rng.uniform(-0.7, 0.25) + rng.normal(0, 0.08, shape),
            texture_offset=rng.integers(2**14, size=shape),
        )
        self._death_mode = rng.choice(len(_DEATH_MODE_PROBABILITIES), shape, p=_DEATH_MODE_PROBABILITIES)
        self._migration_px = specimen.cell_px * specimen.motility * (0.55 - 0.45 * specimen.confluence)
        self._flow_px = specimen.cell_px * specimen.motility * 0.25 * sample_normal_offsets(rng)

    def compute_positions(self, time: float) -> np.ndarray:
        """Return the `(cells, 1)` centres at `time`. A cell that detaches to die or to divide is displaced further."""
        population = self._population
        get_trait = self._traits.get_uniform
        oscillate = self._traits.compute_oscillation
        detachment = compute_ramp(time - population.death_time, 0, population.death_duration)
        detachment += compute_ramp(time - population.division_time, -0.5, 2)
        max_displacement = np.where(self._death_mode == _EXTRUSION, 0.55, 0.35)
        displacement = get_trait("pull") ** 2 * max_displacement * oscillate("aside", time, 40)
        jitter = 0.03 * oscillate("jostle", time, 3)
        flow = self._flow_px * np.sin(time / 9 + population.anchors.real / self._cell_px / 12)
        migration = self._migration_px * oscillate("roam", time, 60) + flow
        return population.anchors + migration + self._cell_px * detachment * (displacement + jitter)

    def iter_ellipses(self, time: float) -> Iterator[Ellipses]:
        """Yield the ellipses of all nuclei at `time`."""
        get_trait = self._traits.get_uniform
        oscillate = self._traits.compute_oscillation
        deformation = oscillate("shape", time, 30)
        nuclei = self._appearance._replace(
            position=self.compute_positions(time),
            angle=self._appearance.angle + 0.5 * get_trait("spin") ** 2 * oscillate("turn", time, 40).real,
            aspect_ratio=np.maximum(1, self._appearance.aspect_ratio * (1 + 0.07 * deformation.real)),
            radius=self._appearance.radius * (1 + 0.025 * deformation.imag),
        )
        time_since_death = time - self._population.death_time
        time_since_division = time - self._population.division_time
        prophase_progress = compute_ramp(time_since_division, -get_trait("prophase", 1.5, 4), 0)
        intact = nuclei._replace(
            fine_texture=nuclei.fine_texture + prophase_progress * get_trait("grain", 0.3, 1.1),
            intensity=nuclei.intensity * (1 + 0.2 * prophase_progress),
        )
        yield select_ellipses(intact, (time_since_death < 0) & (time_since_division < 0))
        yield from self._iter_death_ellipses(time, time_since_death, nuclei)
        yield from self._iter_mitosis_ellipses(time, time_since_division, nuclei)

    def _iter_death_ellipses(self, time: float, elapsed: np.ndarray, nuclei: Ellipses) -> Iterator[Ellipses]:
        """Yield the condensed `nuclei` whose death began `elapsed` before `time`, and then their fragments."""
        get_trait = self._traits.get_uniform
        oscillate = self._traits.compute_oscillation
        mode = self._death_mode
        duration = self._population.death_duration
        linear_progress = compute_ramp(elapsed, 0, duration)
        progress = linear_progress ** get_trait("haste", 0.55, 1.1)
        final_scale = np.where(mode == _SHRINKAGE, get_trait("shrink", 0.33, 0.7), get_trait("shrink", 0.45, 0.8))
        scale = 1 - progress * (1 - final_scale)
        fading = np.exp(-np.maximum(elapsed - duration, 0) * 0.06 * get_trait("fade") ** 2)
        intensity = nuclei.intensity * scale ** -get_trait("brighten", 0.3, 2) * fading
        fragmentation_start = get_trait("breaks", 0, 0.55)
        fragmentation = compute_ramp(linear_progress, fragmentation_start, fragmentation_start + 0.4)
        fragmentation = np.where(mode == _FRAGMENTATION, fragmentation, 0)
        extrusion = np.where(mode == _EXTRUSION, compute_ramp(linear_progress, 0.5, 1) * get_trait("lift", 0.3, 1), 0)
        ring_gain = np.where(mode == _RING_CONDENSATION, np.sqrt(progress) * get_trait("ring", 1.2, 2.4), 0)
        condensed = nuclei._replace(
            radius=nuclei.radius * scale,
            intensity=intensity * (1 - fragmentation * get_trait("left", 0.75, 1)) * (1 - 0.4 * extrusion),
            aspect_ratio=nuclei.aspect_ratio ** (1 - progress * get_trait("round")),
            lobes=nuclei.lobes + progress * 0.16 * get_trait("crumple") ** 2 * oscillate("crumple", time, 20),
            coarse_texture=nuclei.coarse_texture * (1 - 0.5 * progress) + progress * 0.45 * get_trait("clump") ** 3,
            rim_gain=nuclei.rim_gain + ring_gain,
            edge_width=0.8 * extrusion,
        )
        yield select_ellipses(condensed, elapsed >= 0)

        part_count = _MAX_FRAGMENT_COUNT
        fragment_index = np.arange(part_count)[None]
        fragment_count = np.floor(get_trait("pieces", 2, part_count + 1))
        jittered_index = fragment_index + get_trait("around", 0, 0.7, part_count)
        direction = np.exp(2j * np.pi * jittered_index / fragment_count + 1j * nuclei.angle)
        expansion = scale + fragmentation * get_trait("spread", 0, 0.7)
        distance = nuclei.radius * get_trait("out", 0.3, 0.75, part_count) * expansion
        jitter = 0.03 * self._cell_px * oscillate("bob", time, 6, part_count)
        typical_radius = nuclei.radius * get_trait("bulk", 0.45, 0.8) / fragment_count**0.42
        fragments = Ellipses(
            position=nuclei.position + direction * distance + jitter,
            radius=typical_radius * get_trait("piece", 0.6, 1.3, part_count),
            intensity=intensity * fragmentation * get_trait("piece gain", 0.7, 1.5, part_count),
            aspect_ratio=get_trait("piece aspect", 1, 1.5, part_count),
            angle=np.angle(direction) + np.pi / 2,
            rim_gain=-0.5,
        )
        yield select_ellipses(fragments, (fragmentation > 0) & (fragment_index < fragment_count))

    def _iter_mitosis_ellipses(self, time: float, elapsed: np.ndarray, nuclei: Ellipses) -> Iterator[Ellipses]:
        """Yield the chromosomes of the `nuclei` whose envelope broke down `elapsed` before `time`, then the daughters.

        Chromosomes move from the nucleus to a full or partial rosette, and then to the metaphase plate, which splits.
        """
        get_trait = self._traits.get_uniform
        oscillate = self._traits.compute_oscillation
        part_count = _CHROMOSOME_COUNT
        metaphase_time = get_trait("congress", 1.6, 4.5)
        anaphase_time = metaphase_time + 1 + 12 * get_trait("wait") ** 2
        rosette_progress = compute_ramp(elapsed, -0.4, 0.35 * metaphase_time)
        plate_progress = compute_ramp(elapsed, 0.35 * metaphase_time, metaphase_time)
        separation = np.sqrt(compute_ramp(elapsed, anaphase_time, anaphase_time + 2.2))
        separation += 0.03 * np.clip(elapsed - anaphase_time - 2, 0, 8)
        anaphase_progress = np.minimum(separation, 1)
        telophase_progress = compute_ramp(elapsed, anaphase_time + 1.5, anaphase_time + 3)

        # Each chromosome has coordinates from -1 to 1 along and across the plate. Offsets are in nuclear radii.
        plate_axis = np.exp(1j * (get_trait("axis", 0, 7) + 0.45 * oscillate("rock", time, 14).real))
        longitudinal = 2 * (np.arange(part_count)[None] + get_trait("along", 0, 1, part_count)) / part_count - 1
        transverse = get_trait("across", -1, 1, part_count)
        disc_radius = np.sqrt(get_trait("spread out", 0, 1, part_count))
        disc_offset = disc_radius * np.exp(1j * (np.pi * longitudinal - nuclei.angle)) * plate_axis * -1j
        elongation = np.sqrt(nuclei.aspect_ratio)
        ellipse_offset = disc_offset.real * elongation + 1j * disc_offset.imag / elongation
        initial_offset = 0.85 * np.exp(1j * nuclei.angle) * ellipse_offset
        rosette_direction = np.exp(1j * np.pi * longitudinal * get_trait("arc", 0.55, 1))
        rosette_offset = plate_axis * -1j * rosette_direction * (get_trait("hole", 0.35, 0.7) + 0.28 * transverse)
        plate_width = 0.12 + 0.5 * get_trait("tilt") ** 3 * np.abs(oscillate("tilt", time, 12))
        plate_coordinate = longitudinal * get_trait("plate", 0.7, 1.05) * (1 - 0.3 * anaphase_progress)
        plate_offset = plate_axis * (plate_coordinate + 1j * transverse * plate_width)
        pole_offset = 1j * plate_axis * separation * get_trait("apart", 0.65, 1.15)
        offset = (1 - rosette_progress) * initial_offset + rosette_progress * rosette_offset
        offset = (1 - plate_progress) * offset + plate_progress * plate_offset + np.sign(transverse) * pole_offset

        jitter = (0.08 - 0.05 * plate_progress) * oscillate("chromosome", time, 2.5, part_count)
        angle = np.angle(offset) * (1 - plate_progress) + plate_progress * (np.angle(plate_axis) + np.pi / 2)
        intensity = nuclei.intensity * get_trait("glow", 0.7, 1.4) * (1 - 0.25 * plate_progress)
        chromosomes = Ellipses(
            position=nuclei.position + nuclei.radius * (offset + jitter),
            radius=nuclei.radius * get_trait("thick", 0.14, 0.2),
            intensity=intensity * (1 - telophase_progress),
            aspect_ratio=get_trait("long", 1.5, 3.5, part_count) ** (1 - 0.6 * anaphase_progress),
            angle=angle + get_trait("lean", -0.9, 0.9, part_count),
            edge_width=0.6 + get_trait("risen") ** 4,
        )
        yield select_ellipses(chromosomes, (elapsed >= 0) & (telophase_progress < 1))

        growth = np.sqrt(compute_ramp(elapsed, anaphase_time + 2, anaphase_time + get_trait("grow", 7, 20)))
        daughters = nuclei._replace(
            position=nuclei.position + nuclei.radius * pole_offset * np.array([[-1, 1]]),
            radius=nuclei.radius * (0.42 + 0.35 * growth),
            intensity=nuclei.intensity * telophase_progress * (2.2 - 1.35 * growth),
            aspect_ratio=get_trait("daughter", 1.7, 2.8) ** (1 - 0.6 * growth),
            angle=np.angle(plate_axis) + get_trait("twist", -0.4, 0.4, 2),
            texture_offset=nuclei.texture_offset + np.array([[500, 7000]]),
        )
        yield select_ellipses(daughters, telophase_progress > 0)
