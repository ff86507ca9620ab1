"""Textured, lobed ellipses: the primitive from which nuclei, chromosomes, blebs and debris are rendered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from cytojax.assays.common.simulation import iter_nearby_pixels

_TEXTURE_SIZE = 128
_TEXELS_PER_RADIUS = 16
_RENDER_DTYPES: dict[str, Any] = {"c": np.complex64, "f": np.float32, "i": int}


class Ellipses(NamedTuple):
    """A set of ellipses. The fields are scalars or arrays that broadcast together."""

    position: Any = 0j
    """The centre in pixels, as `y + x * 1j`."""
    radius: Any = 1.0
    """The geometric mean of the semi-axes, in pixels."""
    intensity: Any = 1.0
    """The brightness, which is about 1 for a typical cell."""
    aspect_ratio: Any = 1.0
    """The ratio of the major to the minor axis."""
    angle: Any = 0.0
    """The direction of the major axis, in radians."""
    edge_width: Any = 0.0
    """The half-width of the edge's intensity ramp, in radii."""
    lobes: Any = 0j
    """The complex amplitude of a three-fold deformation of the outline."""
    curvature: Any = 0.0
    """The curvature of the major axis."""
    coarse_texture: Any = 0.0
    """The contrast of the coarse texture."""
    fine_texture: Any = 0.0
    """The contrast of the fine texture."""
    rim_gain: Any = 0.0
    """The brightness of the edge relative to the centre. It is negative for a dome-shaped profile."""
    texture_offset: Any = 0
    """The flat index at which the textures are sampled."""
    z: Any = 0.0
    """The depth of the centre, in pixels."""


def select_ellipses(ellipses: Ellipses, mask: Any = True) -> Ellipses:
    """Broadcast the fields of `ellipses` with `mask`, and return them as 1-D arrays of the entries where it is true."""
    *fields, mask = np.broadcast_arrays(*ellipses, mask)
    return Ellipses(*(field[mask] for field in fields))


def concatenate_ellipses(parts: Sequence[Ellipses]) -> Ellipses:
    """Concatenate `parts`, whose fields are 1-D arrays."""
    return Ellipses(*map(np.concatenate, zip(*parts, strict=True)))


def compute_ramp(value: Any, start: Any, end: Any) -> Any:
    """Map `value` linearly from 0 at `start` to 1 at `end`, clipped to that range."""
    return np.clip((value - start) / (end - start), 0, 1)


class EllipseRenderer:
    """Renders ellipses with the random textures of one movie."""

    def __init__(self, rng: np.random.Generator) -> None:
        coarse = _generate_texture(rng, sigma=rng.uniform(1.5, 4))
        fine = _generate_texture(rng, sigma=1.1)
        holes = _generate_texture(rng, sigma=3)
        self._coarse_texture = (coarse - rng.uniform(0, 6) * np.maximum(holes - 1.1, 0)).astype(np.float32).ravel()
        self._fine_texture = np.tanh(fine).astype(np.float32).ravel()

    def render_plane(self, ellipses: Ellipses, shape: tuple[int, ...], *, use_maximum: bool = False) -> np.ndarray:
        """Render `ellipses` in an image of `shape`. Overlaps are summed, unless `use_maximum` makes them opaque."""
        elongation = np.sqrt(ellipses.aspect_ratio)
        ellipses = Ellipses(*(field.astype(_RENDER_DTYPES[field.dtype.kind]) for field in ellipses))
        edge_width = np.maximum(ellipses.edge_width, 0.6 / ellipses.radius)
        bounding_radius = ellipses.radius * elongation * (1 + edge_width + np.abs(ellipses.lobes))
        image_to_local = np.exp(-1j * ellipses.angle).astype(np.complex64) / ellipses.radius
        elongation = elongation.astype(np.float32)
        combine = np.maximum if use_maximum else np.add

        image = np.zeros(shape[0] * shape[1], np.float32)
        for pixel_index, index, _ in iter_nearby_pixels(shape, ellipses.position, bounding_radius):
            rows, columns = np.divmod(pixel_index, shape[1])
            pixel_position = rows.astype(np.float32) + np.complex64(1j) * columns.astype(np.float32)
            offset = (pixel_position - ellipses.position[index]) * image_to_local[index]
            # In the coordinates (u, v), the outline is the unit circle.
            u = offset.real / elongation[index]
            v = offset.imag * elongation[index]
            v += ellipses.curvature[index] * (u * u - 0.3)
            distance = np.sqrt(u * u + v * v) + np.float32(1e-6)
            distance *= 1 + (ellipses.lobes[index] * ((u + np.complex64(1j) * v) / distance) ** 3).real

            texel_row = (_TEXELS_PER_RADIUS * u + _TEXTURE_SIZE // 2).astype(int)
            texel_column = (_TEXELS_PER_RADIUS * v + _TEXTURE_SIZE // 2).astype(int)
            texel = (texel_row * _TEXTURE_SIZE + texel_column + ellipses.texture_offset[index]) % _TEXTURE_SIZE**2
            shading = 1 + ellipses.coarse_texture[index] * self._coarse_texture[texel]
            shading += ellipses.fine_texture[index] * self._fine_texture[texel]
            shading *= 1 + ellipses.rim_gain[index] * (np.minimum(distance, 1) ** 3 - 0.4)
            coverage = np.clip(0.5 + (1 - distance) / (2 * edge_width[index]), 0, 1)
            values = ellipses.intensity[index] * np.maximum(shading, 0) * coverage**2 * (3 - 2 * coverage)
            combine.at(image, pixel_index, values)
        return image.reshape(shape)


def _generate_texture(rng: np.random.Generator, sigma: float) -> np.ndarray:
    """Return periodic noise of unit variance, smoothed by a Gaussian of `sigma` texels."""
    texture = ndimage.gaussian_filter(rng.normal(size=(_TEXTURE_SIZE, _TEXTURE_SIZE)), sigma, mode="wrap")
    return texture / texture.std()
