"""The objects in a field that are not axons: debris, cell bodies and out-of-focus particles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cytojax.assays.axons.simulation.specimen import Specimen
from cytojax.assays.common.simulation import (
    Discs,
    iter_nearby_pixels,
    sample_log_uniform,
    sample_normal_offsets,
    sample_uniform_positions,
)

_MARGIN_PX = 20  # Objects also lie this far outside the field, so that drift can bring them into view.
_LOBE_COUNT = 7
_NO_DISCS = Discs.from_parts()


class Clutter(NamedTuple):
    """Objects that move with the culture, by optical layer. Heights are multiples of an axon's height."""

    transparent: Discs
    """Material that shifts the phase of the light, or fluoresces, as an axon does."""
    opaque: Discs
    """Material that absorbs light in phase contrast."""
    bright: Discs
    """Highlights and rounded cells, which are much brighter than anything else."""
    occluding: Discs
    """The regions in which axons are hidden, and are therefore labelled as background."""

    @classmethod
    def from_parts(cls, parts: Sequence["Clutter"]) -> "Clutter":
        """Concatenate `parts` layer by layer."""
        return cls(
            transparent=Discs.from_parts(*(part.transparent for part in parts)),
            opaque=Discs.from_parts(*(part.opaque for part in parts)),
            bright=Discs.from_parts(*(part.bright for part in parts)),
            occluding=Discs.from_parts(*(part.occluding for part in parts)),
        )


def generate_clutter(specimen: Specimen, axon_paths: np.ndarray, rng: np.random.Generator) -> Clutter:
    """Generate the debris and cell bodies of `specimen`, some of them centred on points of `axon_paths`."""
    _, height, width = specimen.shape
    is_phase = specimen.contrast == "phase"
    area_mpx = (height + 2 * _MARGIN_PX) * (width + 2 * _MARGIN_PX) / 1e6
    is_in_field = (np.abs(axon_paths.real / height - 0.5) < 0.5) & (np.abs(axon_paths.imag / width - 0.5) < 0.5)
    axon_points = axon_paths[is_in_field]

    def sample_centre(on_axon_probability: float) -> complex:
        if axon_points.size and rng.random() < on_axon_probability:
            return rng.choice(axon_points)
        return sample_uniform_positions(rng, (height, width), margin=_MARGIN_PX)

    parts = []
    for _ in range(rng.poisson(specimen.debris_per_mpx * area_mpx)):
        kind = rng.choice(["speck", "clump", "fibre"], p=[0.62, 0.3, 0.08])
        parts.append(_generate_debris(rng, kind, sample_centre(on_axon_probability=0.04), is_phase))
    for _ in range(rng.poisson(specimen.cell_bodies_per_mpx * area_mpx)):
        parts.append(_generate_cell_body(rng, sample_centre(on_axon_probability=0.5), is_phase))
    return Clutter.from_parts(parts)


def _generate_debris(rng: np.random.Generator, kind: str, centre: complex, is_phase: bool) -> Clutter:
    """Generate one opaque or transparent object at `centre`, whose `kind` is speck, clump or fibre."""
    generators = {"speck": _generate_speck, "clump": _generate_clump, "fibre": _generate_fibre}
    debris = generators[kind](rng, centre)
    is_opaque = rng.random() < 0.5
    bright_parts = []
    if is_opaque and is_phase:
        halo = Discs(debris.position, 1.4 * debris.radius + 2, 0.4 * rng.random() * debris.height)
        bright_parts.append(halo)
    if kind != "speck" and rng.random() < 0.3:
        positions = rng.choice(debris.position, rng.integers(1, 4))
        highlights = Discs.from_arrays(positions, radius=rng.uniform(1, 2.2), height=rng.uniform(1, 6))
        bright_parts.append(highlights)
    hides_axons = debris.height > 0.6 / debris.radius
    return Clutter(
        transparent=_NO_DISCS if is_opaque else debris,
        opaque=debris if is_opaque else _NO_DISCS,
        bright=Discs.from_parts(*bright_parts),
        occluding=Discs.from_arrays(*debris, mask=hides_axons),
    )


def _generate_speck(rng: np.random.Generator, centre: complex) -> Discs:
    """Generate two overlapping discs near `centre`."""
    radius = np.exp(rng.uniform(0, 1.6))
    positions = centre + 0.3 * radius * sample_normal_offsets(rng, 2)
    return Discs.from_arrays(positions, radius, height=np.exp(rng.uniform(-2, 1)))


def _generate_clump(rng: np.random.Generator, centre: complex) -> Discs:
    """Generate a cluster of 3 to 15 discs around `centre`."""
    disc_count = rng.integers(3, 16)
    radius = rng.uniform(1.2, 3)
    offsets = sample_normal_offsets(rng, int(disc_count)) * radius * rng.uniform(0.7, 1.8)
    heights = np.exp(rng.uniform(-2.2, 0.3) + rng.normal(0, 0.4, disc_count))
    return Discs.from_arrays(centre + offsets, radius * rng.uniform(0.6, 1.3, disc_count), heights)


def _generate_fibre(rng: np.random.Generator, centre: complex) -> Discs:
    """Generate a short, thick, kinked filament of varying width around `centre`, with two free ends."""
    length = rng.integers(15, 110)
    kink_angles = rng.normal(0, 0.7, length)
    has_kink = rng.random(length) < 0.035
    curvature = np.where(has_kink, kink_angles, 0) + rng.normal(0, 0.04, length)
    headings = rng.uniform(0, 2 * np.pi) + np.cumsum(curvature)
    path = np.cumsum(np.exp(1j * headings))
    mean_radius = rng.uniform(2, 5)
    radii = mean_radius * np.interp(np.arange(length), np.linspace(0, length, 12), rng.uniform(0.7, 1.3, 12))
    return Discs.from_arrays(centre + path - path.mean(), radii, height=rng.uniform(1.2, 7) / (1.9 * radii))


def _generate_cell_body(rng: np.random.Generator, centre: complex, is_phase: bool) -> Clutter:
    """Generate a rounded or spread cell at `centre`, with granules and a nucleus."""
    radius = rng.uniform(8, 36)
    is_rounded = rng.random() < 0.4
    lobe_offsets = radius * sample_normal_offsets(rng, _LOBE_COUNT) * (0.05 if is_rounded else 0.25)
    if not is_rounded and rng.random() < 0.5:
        # The cell is spindle-shaped, as glial cells are.
        radius *= 0.7
        axial_offsets = np.linspace(-1, 1, _LOBE_COUNT) * radius * rng.uniform(0.5, 1.5)
        lobe_offsets = lobe_offsets / 3 + axial_offsets * np.exp(1j * rng.uniform(0, 7))
    lobe_radii = radius * rng.uniform(0.55, 0.75, _LOBE_COUNT)
    lobes = Discs.from_arrays(centre + lobe_offsets, lobe_radii, height=1 / _LOBE_COUNT)
    protrusion_count = 0 if is_rounded else rng.integers(1, 5)
    cytoplasm = Discs.from_parts(lobes, *(_generate_protrusion(rng, centre, radius) for _ in range(protrusion_count)))
    granules = _generate_granules(rng, centre, radius, lobes.position, is_phase)
    nucleus_position = centre + 0.1 * radius * sample_normal_offsets(rng)
    nucleus = Discs.from_arrays(nucleus_position, 0.3 * radius, height=rng.uniform(-0.9, 0.3))
    cell = Discs.from_parts(cytoplasm, nucleus)

    thickness = np.exp(rng.uniform(-0.7, 1.8))
    brightness: float = np.exp(rng.uniform(0.7, 3.3))
    if is_rounded:
        bright = cell
    else:
        if rng.random() >= 0.25:
            brightness = 0
        bright = lobes._replace(position=lobes.position + 0.3 * radius * sample_normal_offsets(rng))
    granule_opacity = np.abs(granules.height) * 1.5 * rng.random()
    opaque = granules._replace(height=granule_opacity) if is_phase else _NO_DISCS
    if is_phase and not is_rounded and rng.random() < 0.6:
        # In phase contrast a thick cell is dark, with a bright rim.
        bright = Discs(
            position=cytoplasm.position + 2 * sample_normal_offsets(rng),
            radius=cytoplasm.radius + rng.uniform(2, 6),
            height=cytoplasm.height * rng.uniform(2, 9),
        )
        opaque = Discs.from_parts(opaque, cytoplasm._replace(height=cytoplasm.height * rng.uniform(2, 6)))
    return Clutter(
        transparent=Discs.from_parts(cell._replace(height=cell.height * thickness), granules),
        opaque=opaque,
        bright=bright._replace(height=bright.height * brightness),
        occluding=cytoplasm._replace(radius=cytoplasm.radius * 1.3 + 1),
    )


def _generate_protrusion(rng: np.random.Generator, centre: complex, cell_radius: float) -> Discs:
    """Generate a curved, tapering protrusion of a cell at `centre`, up to 2.4 times `cell_radius` long."""
    distances = np.linspace(0.3, rng.uniform(1.2, 2.4), 24)
    knots = [distances[0], distances[len(distances) // 2], distances[-1]]
    radii = cell_radius * np.interp(distances, knots, [0.45, rng.uniform(0.15, 0.3), 0.08]) + 0.8
    angles = rng.uniform(0, 7) + 0.3 * distances
    return Discs.from_arrays(centre + cell_radius * distances * np.exp(1j * angles), radii, height=0.07)


def _generate_granules(
    rng: np.random.Generator, centre: complex, cell_radius: float, lobe_positions: np.ndarray, is_phase: bool
) -> Discs:
    """Generate granules around `lobe_positions`, within `cell_radius` of `centre`."""
    granule_count = int(cell_radius**2 * rng.uniform(0.05, 0.35))
    anchors = rng.choice(lobe_positions, granule_count)
    positions = anchors + cell_radius * rng.uniform(0.15, 0.38) * sample_normal_offsets(rng, granule_count)
    amplitude = 1.3 * rng.random() ** (1 if is_phase else 3)
    heights = amplitude * rng.normal(0.3, 1, granule_count)
    radii = rng.uniform(1, 3.5, granule_count)
    return Discs.from_arrays(positions, radii, heights, mask=np.abs(positions - centre) < cell_radius)


class FloatingParticles:
    """Particles that move at constant velocity far from the focal plane. Each appears as a spot within a ring."""

    def __init__(self, specimen: Specimen, rng: np.random.Generator) -> None:
        _, height, width = specimen.shape
        self._field_shape = (height, width)
        count = rng.poisson(0.25 * specimen.debris_per_mpx * height * width / 1e6)
        self._initial_position = sample_uniform_positions(rng, self._field_shape, count, _MARGIN_PX)
        self._velocity = 30 * sample_normal_offsets(rng, count)
        max_radius = np.where(rng.random(count) < 0.15, 150, 35)
        self._ring_radius = sample_log_uniform(rng, 5, max_radius)
        self._ring_amplitude = rng.normal(0, 0.3, count)
        self._spot_amplitude = rng.normal(0.4, 0.8, count)
        # Both widths are fractions of the ring's radius.
        self._ring_width = np.maximum(1.3 / self._ring_radius, rng.uniform(0.06, 0.2, count))
        self._spot_width = rng.uniform(0.12, 0.5, count)
        self._ring_phase = rng.uniform(0, 2 * np.pi, count)

    def render_frame(self, time: float) -> np.ndarray:
        """Return the `(y, x)` float32 intensity of the particles at `time`, in multiples of an axon's contrast."""
        image = np.zeros(self._field_shape[0] * self._field_shape[1])
        positions = self._initial_position + time * self._velocity
        cutoff = 1.5  # In ring radii.
        batches = iter_nearby_pixels(self._field_shape, positions, cutoff * self._ring_radius)
        for pixel_indices, indices, squared_distance in batches:
            distance = cutoff * np.sqrt(squared_distance)
            ring_offset = (distance - 1) / self._ring_width[indices]
            ring_envelope = self._ring_amplitude[indices] * np.exp(-(ring_offset**2) / 2)
            ring = ring_envelope * np.cos(1.3 * ring_offset + self._ring_phase[indices])
            spot = self._spot_amplitude[indices] * np.exp(-((distance / self._spot_width[indices]) ** 2))
            taper = 1 - squared_distance**4
            image += np.bincount(pixel_indices, (ring + spot) * taper, len(image))
        return image.reshape(self._field_shape).astype(np.float32)
