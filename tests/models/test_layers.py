"""The optimised layers match Flax's standard layers, in value and in gradient."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cytojax.models.convolution import convolve_images
from cytojax.models.layers import BatchNorm, Conv


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_values_and_gradients(function, reference, *arguments):
    """Compare `function` with `reference` at `arguments`, in its outputs and its VJP of random cotangents."""

    @jax.jit(static_argnums=0)
    def evaluate_with_gradients(apply, arguments):
        outputs, pullback = jax.vjp(apply, *arguments)
        cotangents = jax.tree.map(lambda output: draw_normal(*output.shape, seed=9), outputs)
        return jax.tree.leaves((outputs, pullback(cotangents)))

    actual_leaves = evaluate_with_gradients(function, arguments)
    expected_leaves = evaluate_with_gradients(reference, arguments)
    for actual, expected in zip(actual_leaves, expected_leaves, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_pointwise_conv_matches_flax(stride):
    layer = Conv(features=4, kernel_size=1, stride=stride, dtype=jnp.float32)
    reference = nn.Conv(4, (1, 1), stride, padding=0, use_bias=False)
    variables = {"params": {"kernel": draw_normal(1, 1, 3, 4)}}
    x = draw_normal(2, 5, 6, 3)
    assert_same_values_and_gradients(partial(layer.apply, train=True), reference.apply, variables, x)


@pytest.mark.parametrize("skip_channels", [0, 2])
def test_upsampling_conv_matches_flax_on_the_upsampled_image(skip_channels):
    def apply_layer(variables, skip, coarse):
        return Conv(features=4, kernel_size=3, stride=1, dtype=jnp.float32).apply(variables, skip, True, coarse)

    def apply_reference(variables, skip, coarse):
        x = coarse.repeat(2, axis=1).repeat(2, axis=2)
        if skip is not None:
            x = jnp.concatenate([x, skip], axis=-1)
        return nn.Conv(4, (3, 3), use_bias=False).apply(variables, x)

    variables = {"params": {"kernel": draw_normal(3, 3, 3 + skip_channels, 4)}}
    skip = draw_normal(2, 6, 10, skip_channels) if skip_channels else None
    coarse = draw_normal(2, 3, 5, 3, seed=1)
    assert_same_values_and_gradients(apply_layer, apply_reference, variables, skip, coarse)


@pytest.mark.parametrize(("kernel_size", "padding"), [(3, 1), (3, 0), (2, 0)])
@pytest.mark.parametrize("height", [3, 16, 29, 30])
def test_winograd_convolution_matches_direct_convolution(kernel_size, padding, height):
    x = 2 + draw_normal(2, height, 512 // height + 1, 64)
    kernel = draw_normal(kernel_size, kernel_size, 64, 64, seed=1) / 8 / kernel_size
    winograd = jax.jit(partial(convolve_images, stride=1, padding=padding, train=False)).lower(x, kernel)
    assert winograd.as_text().count("stablehlo.convolution") > 4
    expected = convolve_images(jnp.asarray(x), kernel, stride=1, padding=padding, train=True)
    np.testing.assert_allclose(winograd.compile()(x, kernel), expected, atol=1e-4)


@pytest.mark.parametrize(("train", "axis_name"), [(False, None), (True, None), (True, "devices")])
def test_batch_norm_matches_flax(train, axis_name):
    batch_stats = {"mean": draw_normal(3), "var": 1 + draw_normal(3) ** 2}

    def map_over_devices(layer, **options):
        def apply_layer(params, x):
            variables = {"params": params, "batch_stats": batch_stats}
            outputs, updated_stats = layer.apply(variables, x, **options, mutable="batch_stats")
            return outputs, jax.lax.stop_gradient(updated_stats)

        return jax.vmap(apply_layer, in_axes=(None, 0), axis_name="devices")

    reference = nn.BatchNorm(use_running_average=not train, momentum=0.9, use_fast_variance=False, axis_name=axis_name)
    params = {"scale": draw_normal(3, seed=1), "bias": draw_normal(3, seed=2)}
    x = 30 + draw_normal(2, 2, 4, 5, 3)
    assert_same_values_and_gradients(
        map_over_devices(BatchNorm(axis_name=axis_name), train=train), map_over_devices(reference), params, x
    )
