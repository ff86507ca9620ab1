"""Extract the surface of a chamber as a triangle mesh."""

import io
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from cytojax.assays.heart.preprocessing import CropBox

_SURFACE_LEVEL = 0.5


class Mesh(NamedTuple):
    """A closed triangle mesh."""

    vertices: np.ndarray
    """`(n, 3)` coordinates as `z, y, x`."""
    faces: np.ndarray
    """`(m, 3)` indices into `vertices`."""

    def obj(self) -> str:
        """Return the mesh as Wavefront OBJ text, whose axes are `x, y, z`."""
        text = io.StringIO()
        np.savetxt(text, self.vertices[:, ::-1], "v %.2f %.2f %.2f")
        np.savetxt(text, self.faces + 1, "f %d %d %d")
        return text.getvalue()


def smooth_mask(mask: np.ndarray) -> np.ndarray:
    """Halve the resolution of the `(z, y, x)` `mask` in y and x, and blur it to values from 0 to 1."""
    plane_count, height, width = mask.shape
    padded = np.pad(mask, [(0, 0), (0, height % 2), (0, width % 2)]).astype(np.float32)
    halved = (padded[:, ::2, ::2] + padded[:, 1::2, ::2] + padded[:, ::2, 1::2] + padded[:, 1::2, 1::2]) / 4
    return ndimage.gaussian_filter(halved, (max(0.5, plane_count / 70), 0.8, 0.8))


def extract_mesh(mask: np.ndarray, crop_box: CropBox, z_step: float, pixel_size: float) -> Mesh | None:
    """Extract the surface of a chamber by marching cubes.

    Args:
        mask: The chamber as `(z, y, x)` booleans, cropped and resized by `crop_box`.
        crop_box: Maps `mask` back to the recording's pixels.
        z_step: The distance between planes.
        pixel_size: The size of the recording's pixels, in the same unit.

    Returns:
        The mesh in that unit, with its origin at the recording's first voxel; or `None` if smoothing erases `mask`.
    """
    smoothed = np.pad(smooth_mask(mask), 1)
    if smoothed.max() <= _SURFACE_LEVEL:
        return None
    vertices, faces, *_ = marching_cubes(smoothed, _SURFACE_LEVEL)
    planes = vertices[:, 0] - 1
    coordinates_px = (vertices[:, 1:] - 0.5) * 2 * crop_box.pixel_size + (crop_box.top, crop_box.left) - 0.5
    return Mesh(np.column_stack([planes * z_step, coordinates_px * pixel_size]), faces)
