"""One table of cases checks each image operator against an independent reference, under JAX's transformations."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from jax.test_util import check_grads
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats
from skimage.feature import graycomatrix
from skimage.filters import rank

from cytojax import ops

from helpers import compute_msc_float64, compute_ncc_float64, run_python, simulate_field

IMAGES = np.stack([simulate_field(seed, shape=(1, 24, 37), spots=4)[0] for seed in range(2)])
LOG_TEMPLATE = ops.log_kernel(7)
EVEN_TEMPLATE = np.random.default_rng(0).random((4, 6), np.float32)
LARGE_TEMPLATE = np.random.default_rng(1).random((17, 19), np.float32)
WARP_SEED = 1
# This halves the compile time. It is for tests of dtype promotion and differentiation, which precede code generation.
UNOPTIMISED_CODE = {"xla_backend_optimization_level": 0}


class Case(NamedTuple):
    """An operator as a function of one image, and the same function from NumPy, SciPy or scikit-image."""

    operator: Callable
    reference: Callable
    differentiable: bool = True


def compute_blob_peaks_float64(image):
    """Compute the reference for `blob_peaks` with a diameter of 6 pixels."""
    fine, coarse = (
        ndimage.gaussian_filter(image.astype(float), sigma, mode="mirror", truncate=3) for sigma in (1.5, 3)
    )
    response = fine - coarse
    return np.where(response == ndimage.maximum_filter(response, 5), np.maximum(response, 0), 0)


def compute_local_std_float64(image):
    """Compute the sample standard deviation of the part of each 3 × 3 window that is inside `image`."""
    windows = sliding_window_view(np.pad(image.astype(float), 1, constant_values=np.nan), (3, 3))
    return np.nanstd(windows, axis=(2, 3), ddof=1)


def crop_centre_float64(image):
    """Interpolate the central 12 × 12 pixels of a 24 × 37 `image`, flipped if `random_warp` flips for `WARP_SEED`."""
    crop = (image[6:18, 12:24].astype(float) + image[6:18, 13:25]) / 2
    _, _, flip_draw = jax.random.uniform(jax.random.key(WARP_SEED), (3,), minval=-1)
    return crop[:, ::-1] if flip_draw < 0 else crop


CASES = {
    "ncc": Case(lambda x: ops.ncc(x, ops.log_kernel(7)), lambda x: compute_ncc_float64(x, LOG_TEMPLATE)),
    "ncc-even": Case(lambda x: ops.ncc(x, EVEN_TEMPLATE), lambda x: compute_ncc_float64(x, EVEN_TEMPLATE)),
    "ncc-large": Case(lambda x: ops.ncc(x, LARGE_TEMPLATE), lambda x: compute_ncc_float64(x, LARGE_TEMPLATE)),
    "random_warp": Case(
        lambda x: ops.random_warp(jax.random.key(WARP_SEED), x[..., None], size=12, max_degrees=0)[..., 0],
        crop_centre_float64,
    ),
    "random_tone": Case(lambda x: ops.random_tone(jax.random.key(0), x * 0.125, strength=0), lambda x: x * 0.125),
    "blob_peaks": Case(lambda x: ops.blob_peaks(x, diameter=6), compute_blob_peaks_float64, differentiable=False),
    "local_entropy": Case(
        lambda x: ops.local_entropy(x % 8, levels=8),
        lambda x: rank.entropy(np.uint8(x % 8), np.ones((9, 9))),
        differentiable=False,
    ),
    "local_range": Case(
        ops.local_range, lambda x: ndimage.morphological_gradient(x.astype(float), 3), differentiable=False
    ),
    "local_std": Case(ops.local_std, compute_local_std_float64),
    "moments": Case(
        lambda x: jnp.stack([ops.moments(x).skewness, ops.moments(x).kurtosis]),
        lambda x: [stats.skew(x.astype(float), axis=None), stats.kurtosis(x.astype(float), axis=None)],
    ),
    "cooccurrence": Case(
        lambda x: ops.cooccurrence(x % 8, offset=(0, -2)),
        lambda x: graycomatrix(np.uint8(x % 8), distances=[2], angles=[np.pi], levels=8)[..., 0, 0],
        differentiable=False,
    ),
    "directional_wavelet": Case(
        lambda x: ops.directional_wavelet(x, direction=(1, 0))[0],
        lambda x: ndimage.correlate1d(x.astype(float), [-0.25, 0.5, -0.25], axis=0),
    ),
    "msc": Case(ops.msc, compute_msc_float64),
    "spot_maps": Case(
        lambda x: jnp.stack(ops.spot_maps(x)),
        lambda x: np.stack([compute_ncc_float64(x, LOG_TEMPLATE), compute_msc_float64(x)]),
    ),
    "spot_mask": Case(
        ops.spot_mask,
        lambda x: (compute_ncc_float64(x, LOG_TEMPLATE) > 0.4) & (compute_msc_float64(x) > 23),
        differentiable=False,
    ),
}
parametrize_all_cases = pytest.mark.parametrize("name", CASES)
parametrize_differentiable_cases = pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.differentiable]
)


@functools.cache
def compute_expected(name):
    """Apply the reference of the case `name` to each of `IMAGES`."""
    return np.array([CASES[name].reference(image) for image in IMAGES])


def apply_shard_map(operator, images):
    """Apply `operator` to each of two `images` on its own device."""
    spec = PartitionSpec("batch")
    mesh = Mesh(jax.devices()[:2], "batch")
    sharded = jax.shard_map(lambda shard: operator(shard[0])[None], mesh=mesh, in_specs=spec, out_specs=spec)
    return jax.jit(sharded)(images)


TRANSFORMATIONS = {
    "direct": lambda operator, images: [operator(image) for image in images],
    "jit": lambda operator, images: list(map(jax.jit(operator), images)),
    "vmap": lambda operator, images: jax.vmap(operator)(images),
    "pmap": lambda operator, images: jax.pmap(operator)(images),
    "shard_map": apply_shard_map,
}


def test_cases_cover_all_public_image_operators():
    result_types = {"Haralick", "Mixture", "Moments", "Motion", "SammonMap", "SpotMaps"}
    movie_operators = {"landmarks", "register", "transition_histograms"}
    table_operators = {"gmm_aic", "gmm_fit", "gmm_log_density", "mahalanobis", "sammon"}
    other_operators = {"haralick", "log_kernel"}
    uncovered = set(ops.__all__) - {name.partition("-")[0] for name in CASES}
    assert uncovered == result_types | movie_operators | table_operators | other_operators


@parametrize_all_cases
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_operator_matches_reference_under_transformation(name, transformation):
    actual = TRANSFORMATIONS[transformation](CASES[name].operator, IMAGES)
    np.testing.assert_allclose(np.array(actual, float), compute_expected(name), atol=2e-3, rtol=1e-4)


@parametrize_all_cases
def test_operator_matches_reference_for_constant_argument_under_jit(name):
    """No argument is a tracer here, but a filter must still omit its compiler options."""
    actual = jax.jit(lambda: CASES[name].operator(IMAGES[0]))()
    np.testing.assert_allclose(np.array(actual, float), compute_expected(name)[0], atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize(
    "operator",
    [
        lambda x: ops.gmm_fit(jax.random.key(0), x[:, :2], components=2, restarts=2).log_likelihood,
        lambda x: (
            ops.gmm_fit(
                jax.random.key(0), x[:, :1], components=1, start=(np.ones(1), np.ones((1, 1)), np.eye(1)[None])
            ).means
        ),
        lambda x: ops.sammon(jnp.abs(x[:, :1] - x[:, :1].T)).stress,
        lambda x: ops.register(jnp.roll(x, 2, 0), x).shift,
    ],
    ids=["gmm_fit", "gmm_fit-start", "sammon", "register"],
)
def test_iterative_operator_under_shard_map_matches_vmap(operator):
    expected = jax.jit(jax.vmap(operator))(IMAGES)
    np.testing.assert_allclose(apply_shard_map(operator, IMAGES), expected, atol=1e-3, rtol=1e-4)


@parametrize_all_cases
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "float16", "float32", "float64"])
def test_operator_matches_reference_for_dtype(name, dtype):
    case = CASES[name]
    image = IMAGES[0] // 4
    actual = jax.jit(case.operator, compiler_options=UNOPTIMISED_CODE)(image.astype(dtype))
    np.testing.assert_allclose(np.array(actual, float), case.reference(image), atol=5e-3)


@parametrize_differentiable_cases
def test_gradient_matches_finite_differences(name):
    operator = jax.jit(CASES[name].operator, compiler_options=UNOPTIMISED_CODE)
    with jax.enable_x64():
        image = jnp.asarray(IMAGES[0, :12, :13], float)
        check_grads(operator, (image,), order=1, modes=["rev"], eps=1e-6)


@pytest.mark.full  # The gradients are slow to compile.
@parametrize_differentiable_cases
def test_gradient_is_finite_on_constant_patches(name):
    compute_gradient = jax.jit(jax.grad(lambda image: CASES[name].operator(image).sum()))
    for image in (jnp.zeros((24, 24)), jnp.full((24, 24), 3e4).at[3, 3].add(50)):
        assert np.isfinite(compute_gradient(image)).all()


@parametrize_all_cases
def test_operator_lowers_for_accelerators_without_reduced_precision_operations(name):
    traced = jax.jit(CASES[name].operator).trace(IMAGES[0])
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "convolution" not in program
        assert "dot_general" not in program


@pytest.mark.parametrize("name", ["ncc", "msc", "spot_maps", "spot_mask"])
def test_2d_filter_rejects_a_stack(name):
    with pytest.raises(ValueError, match=r"shape \(2, 24, 37\).*vmap"):
        CASES[name].operator(IMAGES)


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        (ops.ncc, {"template": np.ones(3)}, r"template has shape \(3,\)"),
        (ops.local_std, {"size": 4}, "size=4"),
        (ops.cooccurrence, {"offset": (1,)}, r"offset=\(1,\).*2 axes"),
        (ops.directional_wavelet, {"direction": (0, 1, 1)}, r"direction=\(0, 1, 1\).*2 axes"),
    ],
    ids=["template", "size", "offset", "direction"],
)
def test_invalid_option_is_reported_with_its_value(operator, options, message):
    with pytest.raises(ValueError, match=message):
        operator(IMAGES[0], **options)


def test_import_loads_no_host_library_and_changes_no_jax_setting():
    script = """
import sys, jax
initial_config = dict(jax.config.values)
import cytojax.ops
print({"pandas", "scipy.ndimage", "matplotlib", "sklearn"} & set(sys.modules))
from cytojax.workflows import run_spots
print(all(jax.config.values[name] == value for name, value in initial_config.items()))
"""
    assert run_python("-c", script).split() == ["set()", "True"]
