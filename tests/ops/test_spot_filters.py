"""The precision, the invariances and the edge cases of the spot filters."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage.feature import match_template

from cytojax import ops

from helpers import compute_msc_float64, compute_ncc_float64, simulate_field

UINT16_IMAGES = arrays(np.uint16, (13, 14), elements=st.integers(0, 65535))
LOG_TEMPLATE = ops.log_kernel(7)


@pytest.fixture(scope="module")
def spot_image():
    image, _ = simulate_field()
    return image


def test_log_kernel_matches_the_scaled_laplacian_of_gaussian_of_scipy():
    impulse = np.pad([[1.0]], 15)
    expected = -(3.0**2) * ndimage.gaussian_laplace(impulse, 3.0, truncate=5, mode="constant")
    np.testing.assert_allclose(ops.log_kernel(31, sigma=3.0), expected, atol=1e-6)


def test_log_kernel_sums_to_zero():
    assert abs(ops.log_kernel(5).sum()) < 1e-12


def test_log_kernel_rejects_an_even_size():
    with pytest.raises(ValueError, match=r"size=4.*odd"):
        ops.log_kernel(4)


@pytest.mark.parametrize(
    "template",
    [LOG_TEMPLATE, ops.log_kernel(33), np.arange(12.0).reshape(3, 4) + 30_000],
    ids=["small", "large", "offset"],
)
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_ncc_matches_float64_on_a_large_camera_offset(template, dtype):
    image = 30_000 + np.random.default_rng(0).normal(0, 2, (48, 50))
    image[20, 20] = 60_000
    image = image.astype(dtype)
    np.testing.assert_allclose(ops.ncc(image, template), compute_ncc_float64(image, template), atol=1e-4)
    np.testing.assert_allclose(ops.spot_maps(image).ncc, compute_ncc_float64(image, LOG_TEMPLATE), atol=1e-4)


def test_ncc_matches_scikit_image(spot_image):
    image = spot_image.astype(float)
    expected = match_template(image, LOG_TEMPLATE, pad_input=True, mode="reflect")
    np.testing.assert_allclose(ops.ncc(image, LOG_TEMPLATE), expected, atol=1e-5)


@given(st.floats(-1e6, 1e6, width=32))
def test_filters_return_exactly_zero_on_constant_patches(level):
    # The shape and the dtype are those of the camera offset test, so its compiled filters are reused.
    image = np.full((48, 50), level, np.float32)
    image[:, 45:] += np.arange(5)
    for response in (ops.ncc(image, LOG_TEMPLATE), ops.ncc(image, ops.log_kernel(17)), *ops.spot_maps(image)):
        assert not np.any(np.asarray(response)[:, :30])


def test_ncc_is_zero_with_a_finite_gradient_for_a_constant_template(spot_image):
    image = spot_image.astype(np.float32)
    constant_template = np.full((5, 5), 0.1, np.float32)
    assert not np.any(ops.ncc(image, constant_template))
    compute_gradient = jax.jit(jax.grad(lambda template, image: ops.ncc(image, template).sum()))
    assert np.isfinite(compute_gradient(constant_template, image)).all()


@given(UINT16_IMAGES)
def test_ncc_matches_float64_on_arbitrary_images(image):
    np.testing.assert_allclose(ops.ncc(image, LOG_TEMPLATE), compute_ncc_float64(image, LOG_TEMPLATE), atol=1e-4)


@given(UINT16_IMAGES)
def test_spot_maps_are_equivariant_to_rotation(image):
    for original, rotated in zip(ops.spot_maps(image), ops.spot_maps(np.rot90(image)), strict=True):
        np.testing.assert_allclose(np.rot90(original), rotated, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("gain", [1e-12, 1e12])
def test_msc_is_proportional_to_an_extreme_gain(spot_image, gain):
    expected = compute_msc_float64(spot_image)
    is_spot = expected > 5
    np.testing.assert_allclose(np.asarray(ops.msc(spot_image * gain))[is_spot] / gain, expected[is_spot], rtol=1e-3)


def test_ncc_matches_float64_on_an_image_smaller_than_the_template():
    image = np.array([[1.0, 5, 2], [0, 3, 9]])
    np.testing.assert_allclose(ops.ncc(image, LOG_TEMPLATE), compute_ncc_float64(image, LOG_TEMPLATE), atol=1e-5)
