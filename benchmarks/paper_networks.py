"""The four networks at their papers' sizes, with random weights, which do not affect their speed."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from cytojax import models

# The shape of one example.
INPUT_SHAPES = {"u-net": (512, 512, 1), "GRU": (45, 16), "Conv-Transformer": (5, 59, 59), "SegNet": (160, 160, 1)}


def build_paper_network(name, precision="float32"):
    """Return the Linen module of the network `name`. The GRU ignores `precision`, and always computes in float32."""
    dtype = jnp.dtype(precision)
    return {
        "u-net": models.UNet(models.UNetConfig(), dtype),
        "GRU": models.PatternNet(models.PatternNetConfig()),
        "Conv-Transformer": models.SequenceNet(models.SequenceNetConfig(), dtype),
        "SegNet": models.SegNet(models.SegNetConfig(), dtype),
    }[name]


def compute_logits(model, weights, inputs):
    """Apply `model` to `inputs` in inference mode, and return its first output, which is the logits."""
    return jax.tree.leaves(model.apply(weights, inputs))[0]


def sample_weights(name, seed=0):
    """Return random float32 variables for the network `name`, with positive normalisation scales and variances."""
    rng = np.random.default_rng(seed)

    def sample_leaf(path, abstract_leaf):
        leaf_name = path[-1].key
        if leaf_name in ("scale", "var"):
            return rng.uniform(0.7, 1.1, abstract_leaf.shape).astype(np.float32)
        fan_in = math.prod(abstract_leaf.shape[:-1])
        std = fan_in**-0.5 if "kernel" in leaf_name else 0.1
        return std * rng.standard_normal(abstract_leaf.shape, np.float32)

    inputs = np.zeros((1, *INPUT_SHAPES[name]), np.float32)
    abstract_weights = jax.eval_shape(build_paper_network(name).init, jax.random.key(0), inputs)
    return jax.tree.map_with_path(sample_leaf, abstract_weights)
