"""Each network at its paper's size matches a PyTorch implementation with the same weights."""

from functools import partial

import jax
import numpy as np
import pytest

from paper_networks import INPUT_SHAPES, build_paper_network, compute_logits, sample_weights

# The fully convolutional networks get small, non-square images.
TEST_SHAPES = INPUT_SHAPES | {"u-net": (96, 64, 1), "SegNet": (32, 48, 1)}


@pytest.mark.full
@pytest.mark.parametrize("name", TEST_SHAPES)
def test_paper_network_matches_pytorch(name):
    from peers.networks import build_inference  # The quick tier collects this module without PyTorch.

    weights = sample_weights(name)
    inputs = np.random.default_rng(0).random((2, *TEST_SHAPES[name]), np.float32)
    run_pytorch = build_inference(name, weights, inputs, precision="float32")

    logits = jax.jit(partial(compute_logits, build_paper_network(name)))(weights, inputs)

    np.testing.assert_allclose(logits, run_pytorch().cpu(), atol=1e-3 * logits.std())
