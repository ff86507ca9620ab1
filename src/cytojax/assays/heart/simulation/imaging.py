"""Image formation: the fluorescence of the walls, the yolk, the light sheet's shadows, and camera noise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cytojax.assays.common.simulation import generate_smooth_field, generate_smooth_paths, sample_log_uniform
from cytojax.assays.heart.simulation.anatomy import FAR_DISTANCE, Heart, compute_heart_field, project_onto_segment
from cytojax.assays.heart.simulation.specimen import Specimen

_WAVE_COUNT = 5
_CAMERA_OFFSET = 100
_CAMERA_MAXIMUM = 4095


class Appearance(NamedTuple):
    """The texture of the walls, and the optics."""

    wave_vectors: np.ndarray
    """`(2, waves, 3)`: for each chamber, the plane waves whose sum is its wall's texture."""
    texture: float
    """The amplitude of that texture."""
    nuclear_contrast: float
    """The extra brightness at the texture's peaks, which is negative for dark nuclei."""
    blur_px: float
    """The blur within a plane."""
    sheet_thickness_px: float
    """The blur along z."""
    haze: float
    """The strength of the scattered light around a wall."""
    is_viewed_from_top: bool
    """Whether the first plane is the nearest to the objective."""


def sample_appearance(specimen: Specimen, rng: np.random.Generator) -> Appearance:
    """Sample the wall texture and the optics of a recording of `specimen`."""
    directions = rng.normal(size=(2, _WAVE_COUNT, 3))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    return Appearance(
        wave_vectors=directions * rng.uniform(7, 16) * rng.uniform(0.4, 1.3, (2, _WAVE_COUNT, 1)),
        texture=specimen.texture,
        nuclear_contrast=specimen.texture * rng.uniform(-1, 2.5),
        blur_px=specimen.blur * sample_log_uniform(rng, 0.5, 1.6),
        sheet_thickness_px=specimen.blur**2 * sample_log_uniform(rng, 0.3, 3),
        haze=(specimen.blur * rng.uniform(0, 0.5)) ** 2,
        is_viewed_from_top=rng.random() < 0.5,
    )


@jax.jit(static_argnums=3)
def render_frame(
    heart: Heart, appearance: Appearance, view: Array, frame_shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Render one section of a heart, without noise. Blur is modelled as a sigmoid edge on each distance field.

    Args:
        heart: The geometry.
        appearance: The texture and the optics.
        view: `(5,)` float32, as one array to make the call cheap: the phase, the `z, y, x` of the first pixel, and
            the degradation by depth from 0 to 1.
        frame_shape: The height and width.

    Returns:
        The `(y, x)` fluorescence of the walls, and the `(y, x)` uint8 labels of the lumens.
    """
    phase, z, top, left, degradation = view
    height, width = frame_shape
    points = (z, top + jnp.arange(height)[:, None], left + jnp.arange(width)[None])
    heart_field = compute_heart_field(heart, phase, points)
    fields = (heart_field.atrium, heart_field.ventricle)

    def render_wall(chamber_index: int, vessel_start: Array) -> Array:
        chamber = heart.chambers[chamber_index]
        field = fields[chamber_index]
        other_field = fields[1 - chamber_index]

        # The sheet's thickness adds blur where the wall is parallel to the plane.
        normal_z = sum(chamber.axes[axis, 0] * field.direction[axis] for axis in range(3))
        optical_blur = jnp.sqrt(appearance.blur_px**2 + (appearance.sheet_thickness_px * normal_z) ** 2)
        blur = 0.6 * optical_blur * (1 + 1.2 * degradation)

        axis_distance, vessel_position = project_onto_segment(points, vessel_start, vessel_start + 1.4 * chamber.vessel)
        has_vessel = jnp.abs(chamber.vessel).sum() > 0
        vessel_distance = jnp.where(has_vessel, axis_distance - 0.28 * chamber.radii[1], FAR_DISTANCE)
        vessel_fade = jnp.where(vessel_distance < field.distance, 1 - vessel_position**2, 1)

        pattern = sum(
            jnp.cos(wave_index + sum(wave_vector[axis] * field.direction[axis] for axis in range(3)))
            for wave_index, wave_vector in enumerate(appearance.wave_vectors[chamber_index])
        )
        nuclei = appearance.nuclear_contrast * jnp.clip(pattern - 1.7, 0, 1)
        texture = jnp.maximum(1 + appearance.texture * 0.63 * pattern + nuclei, 0.15)

        # The wall is thicker where its texture is brighter.
        relative_distance = jnp.minimum(field.distance, heart_field.canal_distance) / field.wall_thickness
        distance_scale = (1 + 0.25 * appearance.texture * -pattern * (relative_distance > 0)).clip(0.6)
        outer_distance = jnp.minimum(relative_distance * field.wall_thickness * distance_scale, vessel_distance)
        inner_distance = jnp.minimum(heart_field.lumen_distance, vessel_distance)
        wall = (
            jax.nn.sigmoid(inner_distance / blur)
            * jax.nn.sigmoid((field.wall_thickness - outer_distance) / blur)
            * -jnp.expm1(-field.wall_thickness / blur)
        )

        proximity = jax.nn.sigmoid((other_field.distance - field.distance) / 2 + 1)
        haze = appearance.haze * (1 + 2 * degradation) / (1 + (field.distance / (0.45 * chamber.radii[1])) ** 2)
        scattered_light = haze * field.wall_thickness / chamber.radii[1] * 3
        return chamber.brightness * (wall * texture * vessel_fade * proximity + scattered_light)

    walls = (render_wall(0, heart_field.atrium.inlet), render_wall(1, heart_field.ventricle.outlet))
    return jnp.maximum(*walls) + 0.3 * jnp.minimum(*walls), heart_field.labels


class Microscope:
    """Adds a spherical yolk, shadows, uneven illumination and noise to the planes of a heart `depth_px` deep."""

    def __init__(self, specimen: Specimen, depth_px: float, rng: np.random.Generator) -> None:
        self._specimen = specimen
        self._rng = rng
        frame_shape = specimen.shape[2:]
        side = min(frame_shape)
        y, x = np.indices(frame_shape) - np.array(frame_shape)[:, None, None] / 2

        yolk_angle = rng.uniform(0, 2 * np.pi)
        self._yolk_radius = side * rng.uniform(0.3, 0.9)
        yolk_offset = self._yolk_radius + side * specimen.span * rng.uniform(0.3, 0.5)
        yolk_distance = np.hypot(y - yolk_offset * np.cos(yolk_angle), x - yolk_offset * np.sin(yolk_angle))
        self._yolk_distance = yolk_distance.astype(np.float32)
        self._yolk_z = depth_px * rng.uniform(-0.5, 0.5)
        self._yolk_edge_width = side * sample_log_uniform(rng, 0.008, 0.1)
        self._yolk_grain_size = side * sample_log_uniform(rng, 0.02, 0.15)

        self._has_vertical_stripes = rng.random() < 0.5
        self._background = sample_log_uniform(rng, 0.01, 0.4)
        self._gain = sample_log_uniform(rng, 600, 3200)
        self._illumination = np.exp(rng.uniform(0, 0.15) * generate_smooth_field(rng, frame_shape, side / 2))

    def record_movie(self, fluorescence: np.ndarray, z: float, degradation: float) -> np.ndarray:
        """Return 12-bit camera counts for the `(t, y, x)` `fluorescence` at depth `z`, dimmed by `degradation`."""
        yolk = self._render_yolk(z)
        shadows = self._sample_shadows()
        intensity = ((fluorescence + yolk) * shadows * (1 - 0.4 * degradation) + self._background) * self._illumination
        noise_std = np.sqrt(np.abs(intensity) + 0.05) / self._specimen.signal_to_noise
        intensity += noise_std * self._rng.standard_normal(intensity.shape, np.float32)
        return np.clip(_CAMERA_OFFSET + self._gain * intensity, 0, _CAMERA_MAXIMUM).astype(np.uint16)

    def _render_yolk(self, z: float) -> np.ndarray:
        centre_distance = np.hypot(self._yolk_distance, np.float32(z - self._yolk_z))
        coverage = 0.5 + 0.5 * np.tanh((self._yolk_radius - centre_distance) / self._yolk_edge_width)
        grain = generate_smooth_field(self._rng, coverage.shape, self._yolk_grain_size)
        return self._specimen.yolk * coverage * (1 + 0.25 * grain)

    def _sample_shadows(self) -> np.ndarray:
        """Return the transmission of each column as `(1, x)`, or of each row as `(y, 1)`."""
        height, width = self._specimen.shape[2:]
        stripe_count = width if self._has_vertical_stripes else height
        absorption = generate_smooth_paths(self._rng, (1, stripe_count), self._rng.uniform(0.6, 3))
        shadows = np.exp(-self._specimen.stripes * np.maximum(absorption, -0.3)).astype(np.float32)
        return shadows if self._has_vertical_stripes else shadows.T
