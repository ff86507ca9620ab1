"""The shape of a heart at any phase, as signed distance fields. Lengths are in pixels, and vectors are `z, y, x`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

from cytojax.assays.heart.settings import ATRIUM_LABEL, CHAMBER_LABELS, VENTRICLE_LABEL
from cytojax.assays.heart.simulation.specimen import Specimen

type Vectors = tuple[Array, ...]
"""Three components, each an array that broadcasts against the others."""

FAR_DISTANCE = 1e3
"""The distance from a structure that the heart does not have."""
_VOLUME_GRID_SIZE = 72


class Chamber(NamedTuple):
    """A deformed ellipsoid, whose first axis follows the blood flow."""

    centre: np.ndarray
    """Its centre at rest."""
    axes: np.ndarray
    """`(3, 3)` unit vectors, one in each row."""
    radii: np.ndarray
    """The lumen's radius along each axis, at rest."""
    bend: float
    """The curvature of its first axis."""
    taper: float
    """The relative change of its width along that axis."""
    squareness: float
    """The flattening of its ends."""
    bulges: np.ndarray
    """The amplitudes of three angular harmonics of its surface."""
    shrinkage: np.ndarray
    """The fraction of each radius that is lost at peak contraction."""
    wave_delay: float
    """The time by which its outlet contracts after its middle, as a fraction of a beat."""
    stage_durations: np.ndarray
    """The durations of the contraction and of the filling, as fractions of a beat."""
    displacement: np.ndarray
    """The movement of its centre at peak contraction."""
    wall_thickness: float
    """The thickness of its wall at rest."""
    brightness: float
    """The fluorescence of its wall."""
    vessel: np.ndarray
    """The vector from its free end to where its vessel fades; zero if it has none."""


class Heart(NamedTuple):
    """Two chambers around the origin, and the timing between them."""

    chambers: tuple[Chamber, Chamber]
    """The atrium and the ventricle."""
    canal_radius: float
    """The radius of the atrioventricular canal; 0 if it is closed."""
    delay: float
    """The time from the atrial to the ventricular contraction, in atrial beats."""
    conduction: int
    """The number of atrial beats for each ventricular beat."""

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper corners of a box that contains both chambers throughout the beat."""
        centres = np.array([chamber.centre for chamber in self.chambers])
        half_sizes = np.array(
            [
                np.linalg.norm(1.15 * chamber.axes.T * chamber.radii, axis=1)
                + chamber.wall_thickness
                + abs(chamber.displacement)
                for chamber in self.chambers
            ]
        )
        return (centres - half_sizes).min(axis=0), (centres + half_sizes).max(axis=0)


class ChamberField(NamedTuple):
    """One chamber at one phase, evaluated at a set of points."""

    distance: Array
    """The signed distance from the lumen's surface, negative inside."""
    direction: Vectors
    """The unit vector from the centre in the chamber's axes, which is constant for a point of the moving wall."""
    wall_thickness: Array
    """The wall's thickness, which grows during a contraction."""
    inlet: Array
    """A point just inside the inlet."""
    outlet: Array
    """A point just inside the outlet."""


class HeartField(NamedTuple):
    """The heart at one phase, evaluated at a set of points."""

    atrium: ChamberField
    """The atrium."""
    ventricle: ChamberField
    """The ventricle."""
    canal_distance: Array
    """The signed distance from the canal's lumen."""

    @property
    def lumen_distance(self) -> Array:
        """The signed distance from the nearest lumen."""
        return jnp.minimum(jnp.minimum(self.atrium.distance, self.ventricle.distance), self.canal_distance)

    @property
    def labels(self) -> Array:
        """The uint8 label of each point. A point in the canal belongs to the nearer chamber."""
        nearer_chamber = jnp.where(self.atrium.distance < self.ventricle.distance, ATRIUM_LABEL, VENTRICLE_LABEL)
        return jnp.where(self.lumen_distance < 0, nearer_chamber, 0).astype(jnp.uint8)


def sample_heart(specimen: Specimen, rng: np.random.Generator) -> Heart:
    """Sample the geometry of a heart of `specimen`.

    Both chambers have the same distribution of sizes, shapes and positions. Only the ventricle's thicker, brighter wall
    distinguishes them.
    """
    length = specimen.span * min(specimen.shape[2:])
    loop_angle = rng.uniform(0, 1.1)
    orientation = Rotation.random(rng=rng)
    radius = length * (0.185 + 0.02 * loop_angle)
    wall_thicknesses = radius * rng.uniform(0.07, 0.17) * np.array([1, rng.uniform(1.4, 2.3)])
    displacement = length * np.array([specimen.z_motion * rng.choice([-1, 1]), *rng.normal(0, 0.015, 2)])
    gap = radius * rng.uniform(-0.08, 0.16)
    brightnesses = (rng.uniform(0.35, 0.85), 1)

    def sample_chamber(side: int, wall_thickness: float, ejection_fraction: float, brightness: float) -> Chamber:
        """Sample the chamber upstream of the canal if `side` is -1, or downstream if it is 1."""
        elongation = rng.uniform(1, 1.3) + 0.35 * specimen.bend * rng.random()
        mean_radius = radius * rng.uniform(0.85, 1.1)
        radii = mean_radius * np.array([elongation**0.6, *(rng.uniform(0.85, 1.1, 2) / elongation**0.4)])
        tilt = Rotation.from_euler("zx", [side * loop_angle * rng.uniform(0.6, 1.1), rng.normal(0, 0.3)])
        axes = (orientation * tilt).as_matrix().T
        shrinkage_exponents = rng.dirichlet([4, 9, 9])
        return Chamber(
            centre=side * (radii[0] + gap) * axes[0],
            axes=axes,
            radii=radii,
            bend=0.45 * specimen.bend * rng.uniform(0.3, 1),
            taper=0.22 * specimen.bend * rng.uniform(-1, 1),
            squareness=0.7 * specimen.bend * rng.random(),
            bulges=0.09 * specimen.bend * rng.normal(size=3),
            shrinkage=1 - (1 - ejection_fraction) ** shrinkage_exponents,
            wave_delay=0.05 * specimen.bend * rng.random(),
            stage_durations=rng.uniform([0.25, 0.3], [0.45, 0.5]),
            displacement=displacement * rng.uniform(0.5, 1) * side,
            wall_thickness=wall_thickness,
            brightness=brightness,
            vessel=radius * _sample_size_or_zero(rng, 0.4, 1, 0.3) * side * (axes[0] + rng.normal(0, 0.3, 3)),
        )

    chambers = list(map(sample_chamber, (-1, 1), wall_thicknesses, specimen.ejection, brightnesses))
    midpoint = np.mean([chamber.centre for chamber in chambers], axis=0)
    atrium, ventricle = (chamber._replace(centre=chamber.centre - midpoint) for chamber in chambers)
    canal_radius = float(radius * _sample_size_or_zero(rng, 0.1, 0.35, 0.2))
    return Heart((atrium, ventricle), canal_radius, specimen.delay, specimen.conduction)


def _sample_size_or_zero(rng: np.random.Generator, low: float, high: float, zero_probability: float) -> float:
    """Return 0 with `zero_probability`, and otherwise a uniform sample from `low` to `high`."""
    return rng.choice([0, rng.uniform(low, high)], p=[zero_probability, 1 - zero_probability])


def compute_heart_field(heart: Heart, phase: Array, points: Vectors) -> HeartField:
    """Evaluate `heart` at `points`, at a `phase` in atrial beats."""
    atrium, ventricle = heart.chambers
    atrial_field = _compute_chamber_field(atrium, phase, jnp.ones(()), points)
    ventricular_phase = (phase - heart.delay) / heart.conduction
    ventricular_field = _compute_chamber_field(ventricle, ventricular_phase, heart.conduction, points)
    axis_distance, _ = project_onto_segment(points, atrial_field.outlet, ventricular_field.inlet)
    canal_distance = jnp.where(heart.canal_radius > 0, axis_distance - heart.canal_radius, FAR_DISTANCE)
    return HeartField(atrial_field, ventricular_field, canal_distance)


@jax.jit
def compute_volumes(heart: Heart, phase: Array, low: Array, high: Array) -> Array:
    """Return both lumens' volumes at `phase` in cubic pixels, integrated on a grid from the corner `low` to `high`."""
    fractions = (jnp.arange(_VOLUME_GRID_SIZE) + 0.5) / _VOLUME_GRID_SIZE
    coordinates = [low[axis] + fractions * (high - low)[axis] for axis in range(3)]
    labels = compute_heart_field(heart, phase, tuple(jnp.meshgrid(*coordinates, sparse=True))).labels
    return jnp.stack([jnp.mean(labels == label) for label in CHAMBER_LABELS]) * jnp.prod(high - low)


def project_onto_segment(points: Vectors, start: Array, end: Array) -> tuple[Array, Array]:
    """Return the distance of `points` from the segment from `start` to `end`, and their position on it from 0 to 1."""
    segment = end - start
    offsets = [points[axis] - start[axis] for axis in range(3)]
    position = jnp.clip(sum(offsets[axis] * segment[axis] for axis in range(3)) / (segment @ segment + 1e-6), 0, 1)
    return jnp.sqrt(sum((offsets[axis] - position * segment[axis]) ** 2 for axis in range(3)) + 1e-9), position


def _compute_contraction(phase: Array, stage_durations: Array | np.ndarray) -> Array:
    """Return the degree of contraction at `phase`, from 0 at rest to 1. A contraction starts at each integer phase."""
    contraction_duration, filling_duration = stage_durations
    phase = phase % 1
    contraction_progress = jnp.minimum(phase / contraction_duration, 1)
    filling_progress = jnp.clip((phase - contraction_duration) / filling_duration, 0, 1)
    return 0.5 - 0.5 * jnp.cos(jnp.pi * (contraction_progress + filling_progress))


def _compute_chamber_field(chamber: Chamber, phase: Array, period: Array | int, points: Vectors) -> ChamberField:
    """Evaluate `chamber` at `points`. Its `period` is in atrial beats, and does not lengthen its contraction."""
    stage_durations = chamber.stage_durations / period
    contraction = _compute_contraction(phase, stage_durations)
    centre = chamber.centre + chamber.displacement * contraction
    # u, v and w are coordinates along the chamber's axes, and a, b and c are its current radii.
    u, v, w = (sum(axis[index] * (points[index] - centre[index]) for index in range(3)) for axis in chamber.axes)

    # The peristaltic wave is small, so it is approximated as linear along the first axis.
    outlet_contraction = _compute_contraction(phase - chamber.wave_delay / period, stage_durations)
    inlet_contraction = _compute_contraction(phase + chamber.wave_delay / period, stage_durations)
    wave = 0.5 * (outlet_contraction - inlet_contraction) * jnp.clip(u / chamber.radii[0], -1, 1)
    a = chamber.radii[0] * (1 - chamber.shrinkage[0] * contraction)
    b, c = (chamber.radii[axis] * (1 - chamber.shrinkage[axis] * (contraction + wave)) for axis in (1, 2))

    # Map the tapered, bent lumen to the unit sphere.
    u = u / a
    width = 1 + chamber.taper * jnp.clip(u, -1.2, 1.2)
    v = (v / b + chamber.bend * (1 - jnp.minimum(u * u, 2))) / width
    w = w / c / width
    axial_term = u * u * (1 + chamber.squareness * (jnp.minimum(u * u, 1) - 1))
    relative_radius = jnp.sqrt(axial_term + v * v + w * w + 1e-9)
    norm = jnp.sqrt(u * u + v * v + w * w + 1e-9)
    u, v, w = (component / norm for component in (u, v, w))
    bulges = chamber.bulges
    relative_radius *= (
        1 + bulges[0] * v * w + bulges[1] * v * (4 * u * u - 1) * 0.6 + bulges[2] * w * (4 * v * v - 1) * 0.6
    )

    gradient_norm = jnp.sqrt((u / a) ** 2 + ((v / b) ** 2 + (w / c) ** 2) / width**2 + 1e-12)
    end_offset = 0.75 * a * chamber.axes[0]
    thickening = (1 - chamber.shrinkage.mean() * contraction) ** -0.9
    return ChamberField(
        distance=(relative_radius - 1) / gradient_norm,
        direction=(u, v, w),
        wall_thickness=chamber.wall_thickness * thickening,
        inlet=centre - end_offset,
        outlet=centre + end_offset,
    )
