"""The texture features, against published values, SciPy and scikit-image."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cytojax import ops
from cytojax.assays import texture
from cytojax.errors import InputError

from peers import texture as peer


def simulate_depth_first(shape):
    """Return a simulated volume and its tissue mask, with depth as their first axis."""
    simulation = texture.simulate(texture.Specimen(shape=shape))
    return simulation.volume.swapaxes(0, 1), simulation.tissue.swapaxes(0, 1)


def test_haralick_matches_matlab_example():
    matrix = np.array([[0, 1, 2, 3], [1, 1, 2, 3], [1, 0, 2, 0], [0, 0, 0, 3]])
    np.testing.assert_allclose(ops.haralick(matrix), [2.8947, 0.0783, 0.1191, 0.5658], atol=1e-4)


def test_moments_and_haralick_match_ibsi_phantom(data):
    phantom = np.load(data / "texture/ibsi/phantom.npy")
    mask = np.load(data / "texture/ibsi/mask.npy")
    expected = pd.read_csv(data / "texture/ibsi/reference_values.csv").set_index("tag")["reference value"]
    tags = [f"stat_{name}" for name in ("mean", "var", "skew", "kurt")]
    np.testing.assert_allclose(ops.moments(phantom, mask), expected[tags].astype(float), rtol=4e-3)

    offsets = [offset for offset in itertools.product((-1, 0, 1), repeat=3) if offset > (0, 0, 0)]
    matrices = np.array([ops.cooccurrence(phantom, mask, offset=offset) for offset in offsets])
    matrices = matrices + matrices.swapaxes(1, 2)
    values_by_aggregation = {
        "avg": np.mean([ops.haralick(matrix) for matrix in matrices], axis=0),
        "comb": ops.haralick(matrices.sum(axis=0)),
    }
    for aggregation, values in values_by_aggregation.items():
        tags = [f"cm_{name}_3D_{aggregation}" for name in ("contrast", "corr", "energy", "inv_diff")]
        np.testing.assert_allclose(values, expected[tags].astype(float), rtol=4e-3)


@pytest.mark.parametrize("shape", [(32, 96, 32), (24, 160, 330)], ids=["one tile", "many tiles"])
def test_extract_features_matches_scipy_and_scikit_image(shape):
    volume, tissue = simulate_depth_first(shape)
    expected = peer.compute_features(volume, tissue)()
    np.testing.assert_allclose(texture.extract_features(volume, tissue), expected, rtol=2e-3, atol=3e-4)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([0, 1e9, -5, np.nan]), st.sampled_from([(30, 30), (14, 14, 14)]))
def test_extract_features_ignores_voxels_outside_mask(seed, outside_value, shape):
    rng = np.random.default_rng(seed)
    image = rng.gamma(2, size=shape)
    mask = rng.random(shape) < 0.7
    features = texture.extract_features(image, mask)
    assert features.notna().sum() == len(set(texture.FEATURES)) == 65
    pd.testing.assert_series_equal(features, texture.extract_features(np.where(mask, image, outside_value), mask))


def test_extract_features_is_invariant_to_gain_offset_and_dtype():
    volume, tissue = simulate_depth_first((32, 96, 32))
    expected = texture.extract_features(volume, tissue)
    for rescaled in (volume.astype("u2") * 16 + 30000, volume / 255 - 3, (volume.astype(int) - 128).astype("i1")):
        np.testing.assert_allclose(texture.extract_features(rescaled, tissue), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("image", "mask", "message"),
    [
        (np.eye(20), np.zeros((20, 20)), "empty"),
        (np.eye(20), np.eye(20), "too small: it has 20 voxels"),
        (np.ones((20, 20)), None, "single grey level"),
        (np.eye(20), np.ones((20, 21)), r"not \(20, 20\) and \(20, 21\)"),
    ],
)
def test_extract_features_rejects_invalid_roi(image, mask, message):
    with pytest.raises(InputError, match=message):
        texture.extract_features(image, mask)
