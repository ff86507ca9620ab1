"""The pure, jitted functions of the apoptosis assay: blob responses and ensemble inference.

The network has three outputs for a sequence: the logit of a death, the time since its onset and the time until its
end. Times are in eighths of the window. The outputs of an ensemble are the mean of its members' outputs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from cytojax import ops
from cytojax.models import SequenceNet, SequenceNetConfig
from cytojax.runtime.inference import apply_ensemble, map_members

_BLOB_DIAMETER_FACTORS = (0.6, 1.0)


def compress_intensity(values: Any) -> Any:
    """Apply the logarithmic tone curve of the network's inputs, which raises the contrast of faint objects.

    Args:
        values: A NumPy or JAX array of normalised intensities, from about 0 to 1. Condensed chromatin may be far
            above 1.

    Returns:
        An array of the same library and shape, also from about 0 to 1.
    """
    namespace = values.__array_namespace__()
    return namespace.log1p(4 * values.clip(-0.1, 6)) / 1.6


@jax.jit(static_argnames="diameter_px")
def compute_blob_peaks(frame: Array, diameter_px: int) -> Array:
    """Compute the heights of bright blobs at 0.6 and 1 times the cell diameter, at half resolution.

    Args:
        frame: `(y, x)` normalised intensities. Both lengths must be even.
        diameter_px: The cell diameter in the pixels of `frame`.

    Returns:
        `(2, y / 2, x / 2)` outputs of `ops.blob_peaks`, for the smaller diameter first.
    """
    binned = compress_intensity((frame[::2, ::2] + frame[1::2, ::2] + frame[::2, 1::2] + frame[1::2, 1::2]) / 4)
    return jnp.stack([ops.blob_peaks(binned, diameter=factor * diameter_px / 2) for factor in _BLOB_DIAMETER_FACTORS])


@jax.jit(static_argnames="config")
def encode_frame(stacked_variables: Any, frame: Array, config: SequenceNetConfig) -> Array:
    """Compute each member's convolutional features of a full frame.

    Args:
        stacked_variables: The ensemble's variables, with a leading member axis.
        frame: `(y, x)` normalised intensities.
        config: The architecture, for which `shares_features` must be true.

    Returns:
        `(members, y, x, channels)` features, `config.stride` pixels apart.
    """
    encode = partial(SequenceNet(config).apply, method="encode")
    return apply_ensemble(encode, stacked_variables, compress_intensity(frame)[None, None])[:, 0, 0]


@jax.jit(static_argnames="window_shape")
def extract_feature_windows(features: Sequence[Array], corners: Array, window_shape: tuple[int, ...]) -> Array:
    """Extract the features of crops from those of full frames.

    Args:
        features: The result of `encode_frame` for each frame of a sequence.
        corners: `(n, 2)` integer `y, x` of each window's first element in the feature maps.
        window_shape: The `(y, x, channels)` shape of one crop's features.

    Returns:
        `(members, n, frames, y, x, channels)` features.
    """

    def extract_window(member_features: Sequence[Array], corner: Array) -> Array:
        start = (corner[0], corner[1], 0)
        return jnp.stack([lax.dynamic_slice(feature_map, start, window_shape) for feature_map in member_features])

    return map_members(lambda member_features: jax.vmap(partial(extract_window, member_features))(corners), features)


@jax.jit(static_argnames="config")
def classify_feature_windows(stacked_variables: Any, windows: Array, config: SequenceNetConfig) -> Array:
    """Apply each member's head to that member's features, and average the outputs.

    It is separate from `extract_feature_windows` so that it compiles once for frames of every size.

    Args:
        stacked_variables: The ensemble's variables, with a leading member axis.
        windows: The result of `extract_feature_windows`.
        config: The architecture.

    Returns:
        `(n, 3)` outputs.
    """
    apply_head = partial(SequenceNet(config).apply, method="judge")
    return map_members(apply_head, stacked_variables, windows).mean(axis=0)


@jax.jit(static_argnames="config")
def classify_crops(stacked_variables: Any, crops: Array, config: SequenceNetConfig) -> Array:
    """Apply every member to sequences of crops, and average the outputs.

    Args:
        stacked_variables: The ensemble's variables, with a leading member axis.
        crops: `(n, 5, config.crop, config.crop)` normalised intensities.
        config: The architecture.

    Returns:
        `(n, 3)` outputs.
    """
    return apply_ensemble(SequenceNet(config).apply, stacked_variables, compress_intensity(crops)).mean(axis=0)
