"""Rigid registration and transition histograms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from cytojax import ops

SCENE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(220, 260)), 2)


def render_frame(shift_y=0, shift_x=0, degrees=0):
    """Return the central 140 × 180 pixels of `SCENE` after the `ops.Motion` of `shift_y`, `shift_x` and `degrees`."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    inverse_rotation = np.array([[cos, sin], [-sin, cos]])
    centre = (np.array(SCENE.shape) - 1) / 2
    offset = centre - inverse_rotation @ (centre + np.array([shift_y, shift_x]))
    return ndimage.affine_transform(SCENE, inverse_rotation, offset)[40:-40, 40:-40]


REFERENCE = render_frame()
# Pixel noise and stripes that are fixed to the camera. The noise has about 70% of the scene's standard deviation.
FIXED_PATTERN = 30_000 + 0.1 * np.random.default_rng(1).normal(size=REFERENCE.shape) + np.sin(np.arange(180))


def assert_motion_is_recovered(true_motion, background, tolerance):
    """Register a frame moved by `true_motion` (y, x, degrees) with `REFERENCE`, after adding `background` to both."""
    frame = render_frame(*true_motion)
    motion = ops.register(ops.landmarks(frame + background), ops.landmarks(REFERENCE + background))
    np.testing.assert_allclose([*motion.shift, motion.degrees], true_motion, atol=tolerance)
    assert motion.prominence > 10


def test_register_recovers_the_motion_despite_fixed_pattern_noise():
    random_motions = np.random.default_rng(0).uniform(-1, 1, (50, 3)) * [25, 25, 1.5]
    # Shifts of under 5 pixels are biased, and the next test covers them.
    large_motions = [(y, x, degrees) for y, x, degrees in random_motions if math.hypot(y, x) >= 5]
    for true_motion in [(0, 0, 0), (25, -25, 1.5), (-25, 25, -1.5), *large_motions]:
        assert_motion_is_recovered(true_motion, FIXED_PATTERN, tolerance=0.15)


@pytest.mark.parametrize("true_motion", [(0, 0, 1), (0, 0, -1.5), (1, 0, 1.5), (2, 0, 0), (0, 1.5, 0.9)], ids=str)
def test_register_has_a_bounded_bias_from_fixed_pattern_noise_at_small_shifts(true_motion):
    """At a shift of a few pixels, the fixed pattern correlates with itself and biases the estimate towards 0."""
    assert_motion_is_recovered(true_motion, background=30_000, tolerance=0.1)
    assert_motion_is_recovered(true_motion, FIXED_PATTERN, tolerance=0.25)


def test_register_recovers_a_large_rotation_from_an_initial_estimate():
    motion = ops.register(ops.landmarks(render_frame(3, -8, degrees=9)), ops.landmarks(REFERENCE), degrees=8.0)
    np.testing.assert_allclose([*motion.shift, motion.degrees], [3, -8, 9], atol=0.1)


@pytest.mark.parametrize("frame", [REFERENCE[::-1], np.zeros_like(REFERENCE)], ids=["flipped", "blank"])
def test_register_reports_low_prominence_for_unrelated_frames(frame):
    motion = ops.register(ops.landmarks(frame), ops.landmarks(REFERENCE))
    assert motion.correlation < 0.25
    assert motion.prominence < 6
    assert np.isfinite(motion.shift).all()


@pytest.mark.parametrize("transformation", [jax.vmap, jax.pmap])
def test_register_recovers_a_batch_of_shifts(transformation):
    def estimate_shift(frame):
        return ops.register(ops.landmarks(frame), ops.landmarks(REFERENCE)).shift

    shifts = [(2, 5), (-7, 1)]
    frames = np.stack([render_frame(*shift) for shift in shifts])
    np.testing.assert_allclose(transformation(estimate_shift)(frames), shifts, atol=0.1)


def test_landmarks_gradient_is_finite_on_a_constant_frame():
    compute_gradient = jax.jit(jax.grad(lambda frame: ops.landmarks(frame).sum()))
    assert np.isfinite(compute_gradient(jnp.ones((32, 32)))).all()


@pytest.mark.parametrize("transformation", [jax.vmap, jax.pmap])
def test_transition_histograms_of_a_batch_match_those_of_one_movie(transformation):
    movies = np.random.default_rng(0).integers(4, size=(2, 3, 9, 20))
    batched = transformation(ops.transition_histograms)(movies)
    np.testing.assert_array_equal(batched[1], ops.transition_histograms(movies[1]))


@pytest.mark.parametrize("shape", [(2, 1, 1), (4, 37, 50)])
def test_transition_histograms_match_numpy_in_each_window(shape):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 2, 3, 255], shape, p=[0.5, 0.2, 0.15, 0.1, 0.05]).astype(np.uint8)
    histograms = np.asarray(ops.transition_histograms(labels))
    frame_count, height, width = shape
    assert histograms.shape == (math.ceil(height / 8), math.ceil(width / 8), frame_count - 1, 16)

    bin_edges = np.arange(5) - 0.5
    for row, column, frame in np.ndindex(histograms.shape[:3]):
        # A window of 32 pixels extends 12 pixels beyond each side of its square of 8.
        window_y = slice(max(0, 8 * row - 12), 8 * row + 20)
        window_x = slice(max(0, 8 * column - 12), 8 * column + 20)
        before, after = labels[frame : frame + 2, window_y, window_x]
        counts, _, _ = np.histogram2d(before.ravel(), after.ravel(), [bin_edges, bin_edges])
        np.testing.assert_allclose(histograms[row, column, frame], counts.ravel() / max(1, counts.sum()), atol=1e-6)


def test_transition_histograms_reject_a_window_that_is_not_a_multiple_of_the_stride():
    with pytest.raises(ValueError, match=r"window=30.*stride=8"):
        ops.transition_histograms(np.zeros((2, 8, 8), np.uint8), window=30)
