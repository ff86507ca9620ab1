"""Drift estimation and correction, against simulated motion."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytojax.assays import axons
from cytojax.assays.axons.drift import Alignment, DriftTracker


def track_movie(movie, labels):
    tracker = DriftTracker(movie.shape[1:])
    return np.array([tracker.track_frame(*frame) for frame in zip(movie, labels, strict=True)])


@pytest.mark.parametrize("contrast", ["phase", "fluorescence"])
def test_tracker_recovers_drift_despite_degeneration_and_fixed_pattern_noise(contrast):
    specimen = axons.Specimen(
        shape=(12, 256, 256), contrast=contrast, degenerating=1, fixed_pattern=3, drift_px=25, turn_degrees=2
    )
    movie, labels, _, drift = axons.simulate(specimen, seed=3)
    motions = track_movie(movie, labels)
    np.testing.assert_allclose(motions[:, :2], drift[:, :2], atol=1)
    np.testing.assert_allclose(motions[:, 2], drift[:, 2], atol=0.3)


def test_tracker_aligns_sudden_rotation_and_rejects_other_field():
    specimen = axons.Specimen(shape=(2, 256, 256), degenerating=0, spacing_px=25, turn_degrees=5)
    rotated = axons.simulate(specimen, seed=1)
    other = axons.simulate(specimen, seed=2)
    movie = np.stack([rotated.movie[0], other.movie[0], rotated.movie[1]])
    labels = np.stack([rotated.labels[0], other.labels[0], rotated.labels[1]])
    motions = track_movie(movie, labels)
    assert np.isnan(motions[1]).all()
    np.testing.assert_allclose(motions[2, :3], rotated.drift[1], atol=0.3)


@given(st.floats(-9, 9), st.floats(-9, 9), st.floats(-3, 3))
def test_alignment_inverts_motion_and_crops_out_border(shift_y, shift_x, degrees):
    alignment = Alignment((60, 80), np.array([[0, 0, 0, 1], [shift_y, shift_x, degrees, 1]]))
    top, left, height, width = alignment.crop
    assert alignment.apply(np.ones((60, 80), np.uint8), 1, labels=True).all()
    assert height >= 60 - abs(shift_y) - 80 * np.radians(abs(degrees)) - 2
    rows, columns = np.mgrid[:60, :80] - np.array([29.5 + shift_y, 39.5 + shift_x])[:, None, None]
    original_rows = 29.5 + np.cos(np.radians(degrees)) * rows + np.sin(np.radians(degrees)) * columns
    expected = np.mgrid[top : top + height, left : left + width][0]
    np.testing.assert_allclose(alignment.apply(original_rows, 1)[1:-1, 1:-1], expected[1:-1, 1:-1], atol=0.02)
