"""Reduce a movie to a few values for each frame that follow its beat."""

from typing import Any

import numpy as np

from cytojax.errors import InputError

_GRID_SIZE = 20
_COMPONENT_COUNT = 6


def extract_frame_features(frames: np.ndarray) -> np.ndarray:
    """Downsample `(t, y, x)` `frames` to at most 20 × 20, and return them as `(t, features)`.

    Each frame's mean and contrast are normalised, because a flickering lamp changes them.
    """
    frame_count, height, width = frames.shape
    step = max(1, max(height, width) / _GRID_SIZE)
    row_weights = _build_downsampling_matrix(height, step)
    column_weights = _build_downsampling_matrix(width, step)
    features = (row_weights @ frames.astype(np.float32, copy=False) @ column_weights.T).reshape(frame_count, -1)
    features -= features.mean(axis=1, keepdims=True)
    contrast = features.std(axis=1, keepdims=True)
    return features / np.where(contrast > 0, contrast, 1) * np.sqrt(contrast.mean())


def _build_downsampling_matrix(length: int, step: float) -> np.ndarray:
    """Return `(outputs, length)` Gaussian weights that sum to 1, for outputs `step` pixels apart."""
    centres = np.arange(step / 2 - 0.5, max(length, step), step)
    offsets = (centres[:, None] - np.arange(length)) / step
    weights = np.exp(-1.3 * offsets**2, dtype=np.float32)
    return weights / weights.sum(axis=1, keepdims=True)


def prepare_signals(signals: Any) -> list[np.ndarray]:
    """Convert `signals`, one or a list of `(t,)`, `(t, features)` or `(t, y, x)`, to float64 `(t, features)` arrays."""
    is_list = isinstance(signals, list | tuple) and len(signals) > 0 and np.ndim(signals[0]) > 0
    prepared = []
    for index, array in enumerate(map(np.asarray, signals if is_list else [signals])):
        if not 1 <= array.ndim <= 3 or array.size == 0:
            raise InputError(
                f"signal {index} has shape {array.shape}; expected a non-empty (t,), (t, features) or (t, y, x)"
            )
        if not np.isfinite(array).all():
            raise InputError(f"signal {index} has NaN or infinite values; all its values must be finite")
        features = extract_frame_features(array) if array.ndim == 3 else array.reshape(len(array), -1)
        prepared.append(features.astype(float))
    return prepared


def compute_principal_components(values: np.ndarray) -> np.ndarray:
    """Project `(t, features)` `values` on at most six principal axes, strongest last. The others hold only noise."""
    values = values - values[0]  # This makes a constant signal exactly 0, which subtracting the mean does not.
    values = values - values.mean(axis=0)
    frame_count, feature_count = values.shape
    if frame_count < feature_count:  # The smaller Gram matrix is faster to decompose.
        eigenvalues, eigenvectors = np.linalg.eigh(values @ values.T)
        return (eigenvectors * np.sqrt(np.abs(eigenvalues)))[:, -_COMPONENT_COUNT:]
    return values @ np.linalg.eigh(values.T @ values).eigenvectors[:, -_COMPONENT_COUNT:]
