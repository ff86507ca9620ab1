"""Primitives that the simulators share: disc rasterisation, and random positions, fields and paths.

A position is the complex number `y + x * 1j`, in pixels, so that a rotation is a multiplication.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

type SampleShape = int | tuple[int, ...] | None
"""The `size` argument of NumPy's samplers. `None` requests a scalar."""

_HALF_WIDTH_PER_SIGMA = 1.18  # A Gaussian's half width at half maximum, divided by its standard deviation.


class Discs(NamedTuple):
    """A set of discs, each with a paraboloid height profile."""

    position: np.ndarray
    """`(n,)` complex centres, `y + x * 1j`, in pixels."""
    radius: np.ndarray
    """`(n,)` radii at half the peak height, in pixels."""
    height: np.ndarray
    """`(n,)` peak heights."""

    @classmethod
    def from_arrays(cls, position: ArrayLike, radius: ArrayLike, height: ArrayLike, mask: ArrayLike = True) -> "Discs":
        """Create discs from arrays that broadcast to one shape.

        Args:
            position: Complex centres, in pixels.
            radius: Radii at half the peak height, in pixels.
            height: Peak heights.
            mask: Booleans that select the discs to keep.

        Returns:
            The selected discs, flattened in row-major order.
        """
        position, radius, height, mask = np.broadcast_arrays(position, radius, height, mask)
        return cls(position[mask], radius[mask], height[mask])

    @classmethod
    def from_parts(cls, *parts: "Discs") -> "Discs":
        """Concatenate sets of discs.

        Args:
            *parts: Any number of sets, including none.

        Returns:
            The discs of all `parts`, in order.
        """
        empty = cls(np.empty(0, complex), np.empty(0), np.empty(0))
        return cls(*(np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)))

    def render_paraboloids(self, shape: tuple[int, ...]) -> np.ndarray:
        """Render the sum of the discs' height profiles.

        Args:
            shape: The height and width of the image.

        Returns:
            A `(y, x)` float32 image.
        """
        image = np.zeros(shape[0] * shape[1])
        base_radius = self.radius * 2**0.5
        for pixel_indices, disc_indices, squared_distance in iter_nearby_pixels(shape, self.position, base_radius):
            image += np.bincount(pixel_indices, self.height[disc_indices] * (1 - squared_distance), len(image))
        return image.reshape(shape).astype(np.float32)

    def draw_labels(self, labels: np.ndarray, value: int, blur_sigma: float = 0) -> None:
        """Label the pixels within the apparent radius of each disc, in place.

        Args:
            labels: A C-contiguous `(y, x)` label image to modify.
            value: The label to write.
            blur_sigma: The standard deviation of the optical blur, in pixels, which enlarges the apparent radius.
        """
        apparent_radius = np.hypot(self.radius, _HALF_WIDTH_PER_SIGMA * blur_sigma)
        for pixel_indices, _, _ in iter_nearby_pixels(labels.shape, self.position, apparent_radius):
            labels.ravel()[pixel_indices] = value


def iter_nearby_pixels(
    shape: tuple[int, ...], positions: np.ndarray, radii: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Iterate over the pixels within a radius of each position, in batches of equal window size.

    Args:
        shape: The height and width of the image. Pixels outside it are omitted.
        positions: `(n,)` complex positions, in pixels.
        radii: `(n,)` radii, in pixels.

    Yields:
        Three arrays with one entry per pair of a pixel and a position: the pixel's flat index, the index into
        `positions`, and the float32 value `(distance / radius) ** 2`, which is below 1.
    """
    height = shape[0]
    width = shape[1]
    y = np.asarray(positions.real, np.float32)
    x = np.asarray(positions.imag, np.float32)
    radii = np.asarray(radii, np.float32)
    is_visible = (np.abs(y - height / 2) < height / 2 + radii) & (np.abs(x - width / 2) < width / 2 + radii)
    window_radii = np.where(is_visible, np.ceil(radii), 0).astype(int)
    for window_radius in np.unique(window_radii[window_radii > 0]):
        indices = np.flatnonzero(window_radii == window_radius)
        offsets = np.arange(1 - window_radius, window_radius + 1, dtype=np.float32)
        rows, squared_dy = _measure_axis_distances(y[indices], radii[indices], offsets, height)
        columns, squared_dx = _measure_axis_distances(x[indices], radii[indices], offsets, width)
        squared_distance = squared_dy[:, :, None] + squared_dx[:, None]
        is_inside = squared_distance < 1
        pixel_indices = (rows * width)[:, :, None] + columns[:, None]
        yield pixel_indices[is_inside], np.repeat(indices, is_inside.sum(axis=(1, 2))), squared_distance[is_inside]


def _measure_axis_distances(
    centres: np.ndarray, radii: np.ndarray, offsets: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels at `offsets` from `centres` on one axis, and `(distance / radius) ** 2`, or 1 beyond `size`."""
    coordinates = np.floor(centres[:, None]) + offsets
    squared_distance = ((coordinates - centres[:, None]) / radii[:, None]) ** 2
    is_in_bounds = (coordinates >= 0) & (coordinates < size)
    return coordinates.astype(np.int32), np.where(is_in_bounds, squared_distance, 1)


def sample_normal_offsets(rng: np.random.Generator, size: SampleShape = None) -> Any:
    """Sample offsets from a standard normal distribution along each axis.

    Args:
        rng: The random generator.
        size: The shape of the result.

    Returns:
        Complex offsets `dy + dx * 1j`: an array, or a scalar if `size` is `None`.
    """
    return rng.normal(size=size) + 1j * rng.normal(size=size)


def sample_uniform_positions(
    rng: np.random.Generator, shape: tuple[int, ...], size: SampleShape = None, margin: float = 0
) -> Any:
    """Sample positions uniformly over a field and its margin.

    Args:
        rng: The random generator.
        shape: The height and width of the field, in pixels.
        size: The shape of the result.
        margin: The distance by which the sampled area exceeds the field on each side, in pixels.

    Returns:
        Complex positions `y + x * 1j`: an array, or a scalar if `size` is `None`.
    """
    y = rng.uniform(-margin, shape[0] + margin, size)
    x = rng.uniform(-margin, shape[1] + margin, size)
    return y + 1j * x


def sample_log_uniform(rng: np.random.Generator, low: float, high: float | np.ndarray, size: SampleShape = None) -> Any:
    """Sample values whose logarithms are uniformly distributed.

    Args:
        rng: The random generator.
        low: The positive lower bound.
        high: The upper bound, or an array with one bound per value.
        size: The shape of the result. `None` gives the shape of `high`.

    Returns:
        A float64 array or scalar.
    """
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def generate_smooth_field(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Generate spatially correlated noise, as a sum of Gaussians with random weights on a regular grid.

    Args:
        rng: The random generator.
        shape: The height and width of the field, in pixels.
        scale: The correlation length, in pixels.

    Returns:
        A `(y, x)` float32 array with a standard deviation of about 1.
    """
    bases = []
    for size in shape:
        knots = np.arange(-2, size / scale + 3) + rng.random()
        bases.append(np.exp(-((np.arange(size)[:, None] / scale - knots) ** 2)))
    row_basis, column_basis = bases
    weights = rng.normal(size=(row_basis.shape[1], column_basis.shape[1]))
    return (0.8 * row_basis @ weights @ column_basis.T).astype(np.float32)


def generate_smooth_paths(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Generate noise that is correlated and periodic along the last axis, by two passes of a box filter.

    Args:
        rng: The random generator.
        shape: The shape of the result, such as `(path_count, point_count)`.
        scale: The correlation length, in points.

    Returns:
        A float64 array with a standard deviation of about 1.
    """
    filter_size = int(2 * scale) | 1
    noise = ndimage.uniform_filter1d(rng.normal(size=shape), filter_size, mode="wrap")
    return ndimage.uniform_filter1d(noise, filter_size, mode="wrap") * np.sqrt(1.5 * filter_size)
