"""Pure array operators for microscopy images and feature tables.

Each operator processes one sample, so batch it with `jax.vmap`. Operators work under `jit`, `vmap`, `pmap` and
`shard_map`, and under `grad` where they are smooth and not iterative. An iterative fit reports whether it `converged`.

Axes are ordered `t, z, y, x`, with channels last. Coordinates are 0-based `y, x` pixel indices, with the origin at the
centre of the top-left pixel. Images may have any integer or floating-point dtype unless an operator states otherwise.
A float result is float32, or float64 for float64 input when `jax_enable_x64` is set. Options that are marked static
must be hashable Python values, and each new value causes a compilation.

Called directly, the filters (`ncc`, `msc`, `spot_maps`, `spot_mask`, `local_entropy`, `local_range`, `local_std` and
`directional_wavelet`) use 512-bit vectors on CPUs that have them. To keep that inside your own `jax.jit`, pass it
`compiler_options={"xla_cpu_prefer_vector_width": 512}`. Importing the package changes no JAX setting.

The examples assume `import jax`, `import jax.numpy as jnp` and `from cytojax.ops import *`.
"""

from cytojax.ops.augmentation import random_tone, random_warp
from cytojax.ops.correlation import ncc
from cytojax.ops.embedding import SammonMap, sammon
from cytojax.ops.local import local_entropy, local_range, local_std
from cytojax.ops.mixture import Mixture, gmm_aic, gmm_fit, gmm_log_density, mahalanobis
from cytojax.ops.registration import Motion, landmarks, register
from cytojax.ops.spots import SpotMaps, blob_peaks, log_kernel, msc, spot_maps, spot_mask
from cytojax.ops.texture import (
    Haralick,
    Moments,
    cooccurrence,
    directional_wavelet,
    haralick,
    moments,
    transition_histograms,
)

__all__ = [
    "Haralick",
    "Mixture",
    "Moments",
    "Motion",
    "SammonMap",
    "SpotMaps",
    "blob_peaks",
    "cooccurrence",
    "directional_wavelet",
    "gmm_aic",
    "gmm_fit",
    "gmm_log_density",
    "haralick",
    "landmarks",
    "local_entropy",
    "local_range",
    "local_std",
    "log_kernel",
    "mahalanobis",
    "moments",
    "msc",
    "ncc",
    "random_tone",
    "random_warp",
    "register",
    "sammon",
    "spot_maps",
    "spot_mask",
    "transition_histograms",
]
