"""The axons of one field: their paths, and the degeneration of each over time.

Arrays have one row per axon. The points of a path are one pixel apart, so an arc length along an axon, measured from
the distal end, is also a column index. The order of the random draws determines the field that a seed gives.
"""

import math
from typing import NamedTuple

import numpy as np

from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.simulation.specimen import Specimen
from cytojax.assays.common.simulation import (
    Discs,
    generate_smooth_paths,
    sample_normal_offsets,
    sample_uniform_positions,
)

_GRANULAR, _RETRACTION, _SWELLING, _TRANSPORT = range(len(PATTERNS))
_HEALTHY = -1
_MIN_SWELLING_RATIO = 1.4  # A bead is labelled as a swelling from this multiple of its axon's radius.
_MAX_RETRACTION_PX = 400


class _Beads(NamedTuple):
    """Local thickenings of the axons. Each array has the shape `(axon_count, site_count)`."""

    arc_length: np.ndarray
    """The position along the axon at time 0, in pixels."""
    is_present: np.ndarray
    """Whether the site has a bead."""
    radius_ratio: np.ndarray
    """The final radius, as a multiple of the axon's radius."""
    velocity: np.ndarray
    """The signed speed along the axon, in pixels per unit of time."""
    elongation: np.ndarray
    """The distance from the bead's centre to each of its two discs, in radii."""
    gain: np.ndarray
    """A factor on the bead's height."""


class _Fragments(NamedTuple):
    """The pieces into which the axons break. Each array has the shape `(axon_count, site_count)`."""

    arc_length: np.ndarray
    """The position along the axon, in pixels."""
    radius_ratio: np.ndarray
    """The radius, as a multiple of the axon's radius."""
    elongation: np.ndarray
    """The distance from the fragment's centre to each of its two discs, in radii."""
    gain: np.ndarray
    """A factor on the fragment's height."""
    displacement: np.ndarray
    """The complex offset in pixels by which the fragment diffuses in one unit of time."""
    lifetime: np.ndarray
    """The time for which the fragment stays visible."""


class Culture:
    """A random set of axons, each of which stays healthy or degenerates in one of the `PATTERNS`."""

    paths: np.ndarray
    """`(axon_count, point_count)` complex positions of the axons' centre lines."""

    def __init__(self, specimen: Specimen, rng: np.random.Generator) -> None:
        self.paths = _generate_paths(specimen, rng)
        axon_count, point_count = self.paths.shape
        per_axon = (axon_count, 1)
        self._arc_length = np.arange(point_count)[None]

        calibre = np.exp(rng.normal(0, rng.uniform(0.05, 0.35), per_axon))
        calibre *= np.where(rng.random(per_axon) < 0.03, 1.8, 1)
        self._radius = np.maximum(0.75, specimen.width_px / 2 * calibre)
        self._height = calibre * np.exp(rng.normal(0, rng.uniform(0.05, 0.35), per_axon))
        texture_std = rng.uniform(0.03, 0.22)
        self._texture = np.exp(texture_std * generate_smooth_paths(rng, self.paths.shape, rng.uniform(2, 12)))

        probabilities = np.array(specimen.patterns) / sum(specimen.patterns)
        degenerates = rng.random(per_axon) < specimen.degenerating
        self._pattern = np.where(degenerates, rng.choice(len(probabilities), per_axon, p=probabilities), _HEALTHY)
        mean_break_time = np.clip(specimen.break_time + rng.normal(0, 0.07, per_axon), 0.25, 0.88)
        self._onset_time = mean_break_time * rng.uniform(0.2, 0.6, per_axon)
        self._duration = mean_break_time - self._onset_time
        local_break_time = mean_break_time + 0.012 * generate_smooth_paths(rng, self.paths.shape, 25)
        self._break_time = np.where(degenerates, local_break_time, np.inf)

        # Each retracting axon, and a tenth of the others, has its tip inside the field.
        is_visible = _is_in_field(self.paths, specimen.shape[1:])
        first_visible = is_visible.argmax(axis=1, keepdims=True)
        visible_length = is_visible.sum(axis=1, keepdims=True)
        retracts = self._pattern == _RETRACTION
        has_visible_tip = retracts | (rng.random(per_axon) < 0.1)
        visible_tip = first_visible + rng.uniform(0, 0.25, per_axon) * visible_length
        self._initial_tip = np.where(has_visible_tip, visible_tip, 0)
        retraction_px = np.minimum(rng.uniform(0.6, 1.1, per_axon) * visible_length, _MAX_RETRACTION_PX)
        self._retraction_px = np.where(retracts, retraction_px, 0)
        self._bulb_radius_ratio = rng.uniform(1.9, 3, per_axon)
        self._thinning = np.where(self._pattern == _SWELLING, rng.uniform(0, 0.7, per_axon), 0)

        self._beads = _sample_beads(rng, self._pattern, point_count, specimen.width_px)
        self._fragments = _sample_fragments(rng, axon_count, point_count, specimen.width_px)

    def build_class_discs(self, time: float) -> list[Discs]:
        """Return the discs of the axon, swelling and fragment classes at `time`, in that order."""
        progress = np.clip((time - self._onset_time) / self._duration, 0, 1)
        tip = self._initial_tip + self._retraction_px * progress
        is_intact = (self._arc_length >= tip) & (time < self._break_time)
        shafts = self._build_shafts(is_intact, thickness=1 - self._thinning * progress)
        small_beads, swellings, detached_beads = self._build_beads(time, progress, tip)
        has_bulb = (self._retraction_px * progress > 0) & (time < _gather_along_axons(self._break_time, tip))
        bulbs = self._build_blobs(
            tip, self._bulb_radius_ratio, elongation=0.3, gain=self._bulb_radius_ratio * 0.7, mask=has_bulb
        )
        return [
            Discs.from_parts(shafts, small_beads),
            Discs.from_parts(swellings, bulbs),
            Discs.from_parts(detached_beads, self._build_fragments(time, tip)),
        ]

    def build_pattern_discs(self) -> list[Discs]:
        """Return the axon segments at time 0 that degenerate in each of the `PATTERNS`.

        The segment that remains after a retraction is granular.
        """
        final_tip = self._initial_tip + self._retraction_px
        is_remainder = (self._pattern == _RETRACTION) & (self._arc_length > final_tip)
        local_pattern = np.where(is_remainder, _GRANULAR, self._pattern)
        exists = self._arc_length >= self._initial_tip
        return [self._build_shafts((local_pattern == index) & exists, thickness=1) for index in range(len(PATTERNS))]

    def _build_shafts(self, mask: np.ndarray, thickness: np.ndarray | float) -> Discs:
        """Return a disc for each path point in `mask`. `thickness` is relative to the axon at time 0."""
        radius = self._radius * thickness**0.3
        height = self._height * self._texture * thickness / (1.9 * radius)
        return Discs.from_arrays(self.paths, radius, height, mask)

    def _build_beads(self, time: float, progress: np.ndarray, tip: np.ndarray) -> tuple[Discs, Discs, Discs]:
        """Return the beads proximal to `tip` at `time`, as small beads, swellings and detached beads."""
        beads = self._beads
        # In the transport pattern, beads stop halfway between the onset and the break.
        stop_time = self._onset_time + self._duration / 2
        travel_time = np.where(self._pattern == _TRANSPORT, np.minimum(time, stop_time), time)
        arc_length = (beads.arc_length + beads.velocity * travel_time) % (self.paths.shape[1] - 1)
        growing_ratio = 1 + (beads.radius_ratio - 1) * progress**0.55
        radius_ratio = np.where(self._pattern == _SWELLING, growing_ratio, beads.radius_ratio)
        gain = beads.gain * np.minimum(radius_ratio, 3 * (radius_ratio - 1))

        is_visible = beads.is_present & (arc_length >= tip) & (radius_ratio > 1.05)
        is_broken = time >= _gather_along_axons(self._break_time, arc_length)
        is_attached = is_visible & ~is_broken
        is_swelling = radius_ratio >= _MIN_SWELLING_RATIO
        return (
            self._build_blobs(arc_length, radius_ratio, beads.elongation, gain, is_attached & ~is_swelling),
            self._build_blobs(arc_length, radius_ratio, beads.elongation, gain, is_attached & is_swelling),
            self._build_blobs(arc_length, radius_ratio, beads.elongation, 1.3 * gain, is_visible & is_broken),
        )

    def _build_fragments(self, time: float, tip: np.ndarray) -> Discs:
        """Return the fragments proximal to `tip` that are visible at `time`."""
        fragments = self._fragments
        age = time - _gather_along_axons(self._break_time, fragments.arc_length)
        is_visible = (age >= 0) & (age < fragments.lifetime) & (fragments.arc_length >= tip)
        offset = fragments.displacement * np.sqrt(np.clip(age, 0, 1) + 0.03)
        return self._build_blobs(
            fragments.arc_length, fragments.radius_ratio, fragments.elongation, fragments.gain, is_visible, offset
        )

    def _build_blobs(
        self,
        arc_length: np.ndarray,
        radius_ratio: np.ndarray,
        elongation: np.ndarray | float,
        gain: np.ndarray,
        mask: np.ndarray,
        offset: np.ndarray | float = 0,
    ) -> Discs:
        """Return two discs per blob in `mask`, `elongation` radii to either side of `arc_length` along the axon."""
        radius = self._radius * radius_ratio
        height = self._height * gain * (0.5 + 0.3 * elongation)
        path_point = _gather_along_axons(self.paths, arc_length)
        tangent = _gather_along_axons(self.paths, arc_length + 1) - path_point
        halves = []
        for side in (-1, 1):
            position = path_point + offset + tangent * (arc_length % 1 + side * elongation * radius)
            halves.append(Discs.from_arrays(position, radius, height, mask))
        return Discs.from_parts(*halves)


def _generate_paths(specimen: Specimen, rng: np.random.Generator) -> np.ndarray:
    """Return `(axon_count, point_count)` complex positions of curves that cross the field of `specimen`."""
    _, height, width = specimen.shape
    axon_count = math.ceil(1.2 * math.sqrt(height * width) / specimen.spacing_px)
    midpoint_index = int(np.hypot(height, width)) + 40
    point_count = 2 * midpoint_index
    shape = (axon_count, point_count)

    coarse_bends = 0.45 * generate_smooth_paths(rng, shape, 70)
    fine_bends = 0.3 * rng.random() * generate_smooth_paths(rng, shape, rng.uniform(4, 14))
    mean_heading = rng.uniform(0, 2 * np.pi)
    axon_heading = mean_heading + np.radians(specimen.spread_degrees) * rng.normal(size=(axon_count, 1))
    heading = axon_heading + specimen.waviness * (coarse_bends + fine_bends)
    midpoints = sample_uniform_positions(rng, (height, width), (axon_count, 1), margin=0.08 * min(height, width))

    # Some axons follow an earlier one on one side of a branch point, which makes bundles and forks.
    is_bundled = rng.random(axon_count) < rng.uniform(0, 0.45)
    for follower in np.flatnonzero(is_bundled)[1:]:
        leader = rng.integers(follower)
        branch_index = midpoint_index + rng.normal(0, midpoint_index / 6)
        signed_distance = rng.choice([-1, 1]) * (np.arange(point_count) - branch_index)
        coupling = 0.5 + 0.5 * np.tanh(signed_distance / rng.uniform(5, 40))
        heading[follower] = heading[leader] + (1 - coupling) * np.clip(heading[follower] - heading[leader], -1, 1)
        midpoints[follower] = midpoints[leader] + 0.6 * specimen.width_px * sample_normal_offsets(rng)

    paths = np.cumsum(np.exp(1j * heading), axis=1)
    return paths - paths[:, midpoint_index, None] + midpoints


def _sample_beads(rng: np.random.Generator, pattern: np.ndarray, point_count: int, width_px: float) -> _Beads:
    """Sample the beads of axons whose degeneration patterns are the `(axon_count, 1)` array `pattern`."""
    arc_length = _sample_sites(rng, len(pattern), point_count, spacing_px=rng.uniform(12, 28) + 2 * width_px)
    shape = arc_length.shape
    site_thresholds = rng.random(shape)
    is_beaded = np.isin(pattern, [_SWELLING, _TRANSPORT])
    occupancy = np.where(is_beaded, rng.uniform(0.65, 1, pattern.shape), 0.15 * rng.random() ** 2)
    typical_ratio = np.where(pattern == _SWELLING, 1.1, 0.95) * rng.uniform(1.95, 2.5)
    radius_ratio = typical_ratio * np.exp(np.abs(rng.normal(0, 0.2, shape)) - 0.05)
    is_moving = (pattern == _TRANSPORT) | ((pattern == _HEALTHY) & (rng.random(shape) < 0.3))
    velocity = rng.choice([-1, 1], shape) * rng.uniform(150, 600, shape)
    return _Beads(
        arc_length=arc_length,
        is_present=site_thresholds < occupancy,
        radius_ratio=radius_ratio,
        velocity=np.where(is_moving, velocity, 0),
        elongation=rng.uniform(0, 0.8, shape) * rng.random(),
        gain=rng.uniform(0.55, 1.3) * np.exp(rng.normal(0, 0.2, shape)),
    )


def _sample_fragments(rng: np.random.Generator, axon_count: int, point_count: int, width_px: float) -> _Fragments:
    """Sample the fragments of `axon_count` axons, at a spacing that grows with `width_px`."""
    arc_length = _sample_sites(rng, axon_count, point_count, spacing_px=width_px * rng.uniform(2.2, 4) + 2)
    shape = arc_length.shape
    return _Fragments(
        arc_length=arc_length,
        radius_ratio=rng.uniform(0.95, 1.35) * np.exp(rng.normal(0, rng.uniform(0.1, 0.28), shape)),
        elongation=rng.random(shape) ** 2 * rng.uniform(0, 1.2),
        gain=rng.uniform(1, 1.8) * np.exp(rng.normal(0, rng.uniform(0.1, 0.45), shape)),
        displacement=width_px * rng.uniform(0.1, 1) * sample_normal_offsets(rng, shape),
        lifetime=rng.exponential(rng.uniform(2, 8), shape) + 0.2,
    )


def _sample_sites(rng: np.random.Generator, axon_count: int, point_count: int, spacing_px: float) -> np.ndarray:
    """Return `(axon_count, site_count)` arc lengths, on a jittered grid with a step of `spacing_px`."""
    site_count = int(point_count / spacing_px)
    return (np.arange(site_count)[None] + rng.uniform(0.15, 0.85, (axon_count, site_count))) * spacing_px


def _gather_along_axons(values: np.ndarray, arc_length: np.ndarray) -> np.ndarray:
    """Return each row of `values` at the corresponding row of `arc_length`, truncated and clipped to valid indices."""
    indices = arc_length.astype(int).clip(0, values.shape[1] - 1)
    return np.take_along_axis(values, indices, axis=1)


def _is_in_field(positions: np.ndarray, field_shape: tuple[int, int]) -> np.ndarray:
    """Return whether each of the complex `positions` is inside a field of `field_shape`."""
    height, width = field_shape
    return (positions.real >= 0) & (positions.real < height) & (positions.imag >= 0) & (positions.imag < width)
