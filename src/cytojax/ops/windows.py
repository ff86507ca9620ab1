"""Primitives for writing sliding-window filters as sums of shifted slices.

XLA fuses such a sum into one vectorised pass, which is about 40 times faster on a CPU than its single-channel
convolution. The sum also keeps full precision on GPUs and TPUs, whose convolutions use reduced precision by default.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

_WIDE_VECTOR_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def to_float(values: ArrayLike) -> Array:
    """Convert `values` to float32, unless they are already float64."""
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def to_boolean_mask(mask: ArrayLike | None, image_shape: tuple[int, ...]) -> Array:
    """Return an array of `image_shape` that is true where `mask` is non-zero, or everywhere if `mask` is None."""
    if mask is None:
        return jnp.ones(image_shape, bool)
    if jnp.shape(mask) != image_shape:
        raise ValueError(f"mask has shape {jnp.shape(mask)}; expected the shape of image, {image_shape}.")
    return jnp.asarray(mask) != 0


def pad_reflect(image: ArrayLike, window_shape: Sequence[int]) -> Array:
    """Pad a 2-D `image` by reflection for a window of `window_shape` whose centre is at index `size // 2`."""
    image = jnp.asarray(image)
    if image.ndim != 2 or image.size == 0:
        raise ValueError(
            f"image has shape {image.shape}; expected one non-empty (y, x) image. Use jax.vmap for a stack."
        )
    padded = jnp.pad(image, [(size // 2, (size - 1) // 2) for size in window_shape], mode="reflect")
    # Without the barrier, XLA repeats the padding's index arithmetic in every slice.
    return lax.optimization_barrier(padded)


def slice_block(values: Array, starts: Sequence[int], shape: Sequence[int]) -> Array:
    """Return the block of `values` that has the given `shape` and whose first element is at index `starts`."""
    return values[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]


def sum_pairwise(terms: Sequence[Array]) -> Array:
    """Add `terms` as a balanced tree, so that 2, 4 or 8 equal terms sum without rounding error."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return sum_pairwise(terms[:middle]) + sum_pairwise(terms[middle:])


def sum_sequentially(terms: Sequence[Array]) -> Array:
    """Add `terms` from left to right, so that a term that is a product compiles to one fused multiply-add.

    Args:
        terms: One or more arrays whose shapes broadcast together.

    Returns:
        The elementwise sum.
    """
    return functools.reduce(jnp.add, terms)


def jit_filter[F: Callable[..., Any]](**jit_options: Any) -> Callable[[F], F]:
    """Create a decorator like `jax.jit` that uses 512-bit vectors on CPUs that have them; XLA's default is 256 bits.

    JAX accepts compiler options only on the outermost `jit`, so a call with traced values omits the option.

    Args:
        **jit_options: Keyword arguments for `jax.jit`, such as `static_argnames`.

    Returns:
        A decorator that compiles a function and keeps its signature.
    """

    def wrap_function(function: F) -> F:
        nested_jit = jax.jit(function, **jit_options)
        outermost_jit = jax.jit(function, **jit_options, compiler_options=_WIDE_VECTOR_OPTIONS)

        @functools.wraps(function)
        def dispatch_call(*args: Any, **kwargs: Any) -> Any:
            # A new array is a tracer inside a caller's `jit`, even when every argument is a constant.
            probe = lax.iota(jnp.int32, 1)
            is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs, probe)))
            jitted = nested_jit if is_traced else outermost_jit
            return jitted(*args, **kwargs)

        return cast(F, dispatch_call)

    return wrap_function
