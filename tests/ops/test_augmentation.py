"""The distributions of the random warps and tone changes."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cytojax import ops

# Each pixel holds its y, x offset from the image's centre.
COORDINATE_IMAGE = np.moveaxis(np.mgrid[-20:21, -20:21], 0, -1)


def measure_warp_matrix(seed, **limits):
    """Return the 2 × 2 matrix of the warp for `seed`, after checking that the warp is linear."""
    warped = np.asarray(ops.random_warp(jax.random.key(seed), COORDINATE_IMAGE, size=11, **limits))
    # These are the pixels at offsets (1, 0) and (0, 1) from the centre.
    matrix = np.stack([warped[6, 5], warped[5, 6]])
    np.testing.assert_allclose(warped, COORDINATE_IMAGE[15:26, 15:26] @ matrix, atol=1e-4)
    return matrix


@given(st.integers(0, 999))
def test_random_warp_is_a_similarity_transform_within_its_limits(seed):
    matrix = measure_warp_matrix(seed, max_degrees=30, max_zoom=1.5)
    zoom = np.linalg.norm(matrix[0])
    np.testing.assert_allclose(matrix @ matrix.T, zoom**2 * np.eye(2), atol=1e-4)
    assert 1 / 1.5 <= zoom <= 1.5
    assert matrix[0, 0] / zoom >= np.cos(np.radians(30)) - 1e-5


def test_random_warp_flips_half_of_the_images_and_covers_all_angles():
    matrices = np.array([measure_warp_matrix(seed) for seed in range(200)])
    assert 0.4 < np.mean(np.linalg.det(matrices) < 0) < 0.6
    angles = np.arctan2(matrices[:, 0, 0], matrices[:, 0, 1])
    counts, _ = np.histogram(angles, bins=8, range=(-np.pi, np.pi))
    assert counts.min() > 10


@given(st.integers(0, 999))
def test_random_tone_is_monotonic_and_within_its_gain_limits(seed):
    levels = np.array([-0.2, 0, 0.2, 0.6, 1, 2], np.float32)
    # The mean over 500 copies removes the noise.
    mean_outputs = np.mean(ops.random_tone(jax.random.key(seed), np.tile(levels, (500, 1))), axis=0)
    assert (np.diff(mean_outputs) > 0).all()
    assert 1 / 1.5 - 0.06 < mean_outputs[levels == 1].item() < 1.5 + 0.06
