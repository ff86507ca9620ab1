"""Render a simulated field as a movie with ground-truth labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cytojax.assays.axons.simulation.clutter import Clutter, FloatingParticles, generate_clutter
from cytojax.assays.axons.simulation.culture import Culture
from cytojax.assays.axons.simulation.microscope import Microscope
from cytojax.assays.axons.simulation.specimen import Specimen
from cytojax.assays.common.simulation import Discs, sample_normal_offsets

_DRIFT_STEP_COUNT = 16


class Simulation(NamedTuple):
    """A simulated movie and its ground truth."""

    movie: np.ndarray
    """`(t, y, x)` uint16 grey levels of a 12-bit camera."""
    labels: np.ndarray
    """`(t, y, x)` uint8 labels: 0 background, 1 axon, 2 swelling and 3 fragment."""
    patterns: np.ndarray
    """`(y, x, 4)` booleans: whether an axon at this pixel at time 0 degenerates in each of the `PATTERNS`."""
    drift: np.ndarray
    """`(t, 3)`: the `y` and `x` shift of the field's centre since time 0, in pixels, and the rotation in degrees."""


def simulate(specimen: Specimen = Specimen(), *, seed: int = 0, times: Sequence[float] | None = None) -> Simulation:
    """Simulate a time-lapse movie of one field of axons.

    Args:
        specimen: The parameters of the culture and of the microscope.
        seed: The random seed. One seed gives the same field at any frame rate.
        times: The time of each frame, from 0 to 1. The default is `specimen.shape[0]` evenly spaced times.

    Returns:
        The movie and its ground truth.

    Examples:
        >>> movie, labels, patterns, drift = simulate(Specimen(shape=(3, 96, 128), degenerating=1))
        >>> movie.shape, bool((labels[0] == 3).any()), bool((labels[-1] == 3).any())
        ((3, 96, 128), False, True)
    """
    field_shape = specimen.shape[1:]
    frame_times = np.linspace(0, 1, specimen.shape[0]) if times is None else np.asarray(times, float)
    root_rng = np.random.default_rng([seed, 1])
    culture_rng, clutter_rng, particle_rng, microscope_rng, drift_rng, noise_rng = root_rng.spawn(6)
    culture = Culture(specimen, culture_rng)
    clutter = generate_clutter(specimen, culture.paths, clutter_rng)
    particles = FloatingParticles(specimen, particle_rng)
    microscope = Microscope(specimen, microscope_rng)
    shifts = _sample_drift(specimen.drift_px, frame_times, drift_rng)
    angles_degrees = specimen.turn_degrees * frame_times
    blur_sigma = float(np.hypot(specimen.blur_px, 0.5 * specimen.defocus))

    movie = np.empty((len(frame_times), *field_shape), np.uint16)
    labels = np.zeros(movie.shape, np.uint8)
    for index, (time, shift, angle) in enumerate(zip(frame_times, shifts, angles_degrees, strict=True)):
        class_discs = _transform_discs(culture.build_class_discs(time), shift, angle, field_shape)
        frame_clutter = Clutter(*_transform_discs(clutter, shift, angle, field_shape))
        movie[index] = microscope.render_frame(
            time,
            transparent=Discs.from_parts(*class_discs, frame_clutter.transparent).render_paraboloids(field_shape),
            opaque=frame_clutter.opaque.render_paraboloids(field_shape),
            bright=frame_clutter.bright.render_paraboloids(field_shape),
            particles=particles.render_frame(time),
            rng=noise_rng,
        )
        for label, discs in enumerate(class_discs, start=1):
            discs.draw_labels(labels[index], label, blur_sigma)
        frame_clutter.occluding.draw_labels(labels[index], 0)

    patterns = _draw_pattern_masks(culture, clutter, field_shape, blur_sigma)
    drift = np.column_stack([shifts.real, shifts.imag, angles_degrees])
    return Simulation(movie, labels, patterns, drift)


def _sample_drift(max_shift_px: float, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the complex shift at each of `times`, along a biased random walk that is scaled to `max_shift_px`."""
    steps = sample_normal_offsets(rng, _DRIFT_STEP_COUNT) + 0.5 * sample_normal_offsets(rng)
    walk = np.cumsum([0, *steps])
    return np.interp(times, np.linspace(0, 1, len(walk)), max_shift_px * walk / np.abs(walk).max())


def _transform_discs(
    layers: Sequence[Discs], shift: complex, angle_degrees: float, field_shape: tuple[int, int]
) -> list[Discs]:
    """Rotate each of `layers` by `angle_degrees` about the field's centre, then translate it by `shift`."""
    centre = complex(field_shape[0] - 1, field_shape[1] - 1) / 2
    rotation = np.exp(1j * np.radians(angle_degrees))
    return [discs._replace(position=(discs.position - centre) * rotation + centre + shift) for discs in layers]


def _draw_pattern_masks(
    culture: Culture, clutter: Clutter, field_shape: tuple[int, int], blur_sigma: float
) -> np.ndarray:
    """Return the `(y, x, 4)` mask of each degeneration pattern of `culture`, except where `clutter` occludes it."""
    pattern_discs = culture.build_pattern_discs()
    masks = np.zeros((len(pattern_discs), *field_shape), bool)
    for mask, discs in zip(masks, pattern_discs, strict=True):
        discs.draw_labels(mask, True, blur_sigma)
        clutter.occluding.draw_labels(mask, False)
    return np.moveaxis(masks, 0, -1)
