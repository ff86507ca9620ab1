"""Sammon's (1969) non-linear embedding of a distance matrix in the plane."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Real

from cytojax.ops.windows import to_float

# Distances are fractions of the largest input distance. The lower bounds keep duplicate samples from dividing by 0.
_MIN_TARGET_DISTANCE = 1e-3
_MIN_EMBEDDED_DISTANCE = 1e-6
_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = 1e-9


class SammonMap(NamedTuple):
    """The 2-D embedding that `sammon` returns."""

    points: Array
    """Float coordinates of shape `(n, 2)` in the units of the distances, centred on the origin and rotated so that the
    first axis has the larger variance."""
    stress: Array
    """Sammon's stress before the last update, a float scalar. It is 0 if every distance is reproduced."""
    converged: Array
    """Whether the stress stopped decreasing within `iterations`, a boolean scalar."""


class _SammonState(NamedTuple):
    """The loop state of `sammon`."""

    points: Array
    stress: Array
    converged: Array
    iteration: Array


@jax.jit
def sammon(distances: Real[ArrayLike, "n n"], *, iterations: Real[ArrayLike, ""] = 300) -> SammonMap:
    """Embed samples in the plane so that their pairwise distances are preserved, above all the short ones.

    This is Sammon's (1969) mapping. It starts from classical multidimensional scaling and minimises the stress by
    majorisation, so no iteration can increase the stress. Duplicate samples get the same coordinates. Matrix products
    use full precision on accelerators.

    Args:
        distances: A symmetric, non-negative matrix of shape `(n, n)` with a zero diagonal.
        iterations: The maximum number of iterations.

    Returns:
        The coordinates, their stress and whether the iteration converged.

    Examples:
        >>> embedding = sammon(jnp.array([[0, 3, 4], [3, 0, 5], [4, 5, 0]]))
        >>> embedding.points.shape, embedding.stress.round(5).item()
        ((3, 2), 0.0)
    """
    with jax.default_matmul_precision("highest"):
        targets = to_float(distances)
        sample_count = len(targets)
        scale = jnp.where(targets.max() > 0, targets.max(), 1)
        targets /= scale
        identity = jnp.eye(sample_count, dtype=targets.dtype)
        weights = (1 - identity) / jnp.maximum(targets, _MIN_TARGET_DISTANCE)
        centring_matrix = identity - 1 / sample_count
        # The weighted Laplacian is singular. Adding 1 to each entry fixes the translation and makes it invertible.
        inverse_laplacian = jnp.linalg.inv(jnp.diag(weights.sum(axis=1)) - weights + 1)

        def should_continue(state: _SammonState) -> Array:
            return ~state.converged & (state.iteration < iterations)

        def update_points(state: _SammonState) -> _SammonState:
            points = state.points
            embedded = jnp.linalg.norm(points[:, None] - points[None], axis=2)
            stress = jnp.sum(weights * (targets - embedded) ** 2) / jnp.maximum(targets.sum(), 1e-9)
            ratios = weights * targets / jnp.maximum(embedded, _MIN_EMBEDDED_DISTANCE)
            return _SammonState(
                points=inverse_laplacian @ jnp.sum(ratios[..., None] * (points[:, None] - points[None]), axis=1),
                stress=stress,
                converged=state.stress - stress < _RELATIVE_TOLERANCE * stress + _ABSOLUTE_TOLERANCE,
                iteration=state.iteration + 1,
            )

        # Under `shard_map`, the initial stress and flag must vary with the data, so both derive from `scale`.
        initial_state = _SammonState(
            points=_compute_classical_scaling(targets, centring_matrix),
            stress=jnp.full_like(scale, jnp.inf),
            converged=scale < 0,
            iteration=jnp.array(0),
        )
        state = lax.while_loop(should_continue, update_points, initial_state)

        centred = centring_matrix @ state.points
        rescaled = scale * centred
        principal_axes = jnp.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]
        return SammonMap(rescaled @ principal_axes, state.stress, state.converged)


def _compute_classical_scaling(distances: Array, centring_matrix: Array) -> Array:
    """Return the `(n, 2)` coordinates that classical multidimensional scaling gives for `distances`."""
    eigenvalues, eigenvectors = jnp.linalg.eigh(-centring_matrix @ distances**2 @ centring_matrix / 2)
    coordinates = eigenvectors * jnp.sqrt(jnp.maximum(eigenvalues, 0))[None]
    # Eigenvalues are in ascending order. The padding provides two columns even for a single sample.
    return jnp.pad(coordinates, ((0, 0), (2, 0)))[:, -2:]
