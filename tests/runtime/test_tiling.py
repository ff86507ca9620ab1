import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cytojax.runtime.tiling import predict_tiles


def blur_with_stride(window):
    """Imitate a network: pad `window` with zeros, and depend on the phase of a stride."""
    return ndimage.uniform_filter(window, (61, 61, 1), mode="constant")[::32, ::32].repeat(32, 0).repeat(32, 1) + window


def stitch_tiles(image, predict, **options):
    outputs = np.zeros((*image.shape, 1))
    coverage = np.zeros(image.shape)
    for region, tile in predict_tiles(predict, image, radius_px=61, **options):
        outputs[region] = tile
        coverage[region] += 1
    assert (coverage == 1).all()
    return outputs[..., 0]


@given(st.integers(1, 900), st.integers(1, 900), st.integers(1, 500), st.sampled_from([1, 1, 0.3, 0.77, 1.5]))
def test_tiled_prediction_equals_untiled(height, width, window_px, scale):
    image = np.random.default_rng(0).random((height, width))
    window_shapes = []

    def record_window(window):
        window_shapes.append(window.shape[:2])
        return blur_with_stride(window)

    expected = stitch_tiles(image, blur_with_stride, window_px=9999, scale=scale)
    np.testing.assert_allclose(
        stitch_tiles(image, record_window, window_px=window_px, scale=scale), expected, atol=1e-4
    )
    assert len(set(window_shapes)) == 1
    assert max(window_shapes[0]) <= max(window_px, 320)


@pytest.mark.parametrize("scale", [0.4, 2.5])
def test_rescaling_does_not_shift_the_image(scale):
    ramp = np.add.outer(np.arange(500.0), 2 * np.arange(400.0))
    restored = stitch_tiles(ramp, lambda window: window, window_px=320, scale=scale)
    np.testing.assert_allclose(restored[6:-6, 6:-6], ramp[6:-6, 6:-6], atol=0.2)
