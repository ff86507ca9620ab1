"""Assign a phase of the beat to each frame, synchronise the planes, and average signals over the cycle."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from cytojax.assays.heart.rate import fit_rate
from cytojax.assays.heart.signals import compute_principal_components, prepare_signals
from cytojax.errors import InputError

PHASE_COUNT = 32
"""The number of phases at which a cycle is sampled."""
_SHIFT_COUNT = 256
_HARMONIC_COUNT = 5
_NEIGHBOUR_RADIUS = 4
_REFINEMENT_PASSES = 20
_UPSAMPLING_FACTOR = 8


def synchronise(movies: Sequence[Any], *, period_frames: float | None = None) -> list[np.ndarray]:
    """Find the phase of every frame in the movies of neighbouring planes.

    Args:
        movies: For each plane in order of depth, a `(t, y, x)` movie or `(t, features)` array. Lengths may differ.
        period_frames: The duration of a beat in frames. By default, it is fitted.

    Returns:
        Each movie's `(t,)` phases, in beats. The origin is arbitrary. Frames whose phases differ by an integer show
        the same moment of the beat.

    Raises:
        InputError: A movie is invalid, or no beat is found.

    >>> make_circle = lambda start: np.exp(2j * np.pi * (start + np.arange(30) / 10))[:, None].view(float)
    >>> first, second = synchronise([make_circle(0), make_circle(0.3)])
    >>> round(float(second[0] - first[0]) % 1, 2)
    0.3
    """
    signals = prepare_signals(list(movies))
    if period_frames is None:
        rate = fit_rate(signals)
        if not rate.beats:
            raise InputError(rate.note)
        period_frames = rate.period_frames
    return synchronise_signals(signals, period_frames)


def find_contraction_times(trace: np.ndarray, period: float) -> np.ndarray:
    """Return the times, in frames, at which `trace` falls through its mid-range, at least 0.4 `period` apart."""
    times = np.arange(0, len(trace) - 1, 1 / _UPSAMPLING_FACTOR)
    values = interpolate.CubicSpline(np.arange(len(trace)), trace)(times)
    low, high = np.quantile(values, [0.05, 0.95])
    values = (values - (low + high) / 2) / (high - low or 1)
    falling_indices = np.flatnonzero((values[:-1] > 0) & (values[1:] <= 0))
    # Hysteresis: a contraction goes from clearly high to clearly low, and its last zero crossing is used.
    extreme_indices = np.flatnonzero(np.abs(values) > 0.2)
    end_indices = extreme_indices[1:][(values[extreme_indices[:-1]] > 0) & (values[extreme_indices[1:]] < 0)]
    indices = falling_indices[np.searchsorted(falling_indices, end_indices) - 1]
    crossings = times[indices] + values[indices] / (values[indices] - values[indices + 1]) / _UPSAMPLING_FACTOR
    return crossings[np.diff(crossings, prepend=-np.inf) > 0.4 * period]


def estimate_phases(signal: np.ndarray, period: float) -> np.ndarray:
    """Return the phases of the `(t, features)` `signal`, from 0 at its first frame.

    They advance uniformly with `period`, unless following each contraction makes the beats agree much better.
    """
    frame_count = len(signal)
    uniform_phases = np.arange(frame_count) / period
    components = compute_principal_components(signal)
    if uniform_phases[-1] < 2 or not components.any():
        return uniform_phases
    times = find_contraction_times(components[:, -1], period)
    if len(times) < 2:
        return uniform_phases

    beat_indices = np.cumsum([0, *np.maximum(1, np.floor(np.diff(times) / period + 0.2))])
    # The outer knots extrapolate at the mean rate, before the first contraction and after the last.
    knot_times = [times[0] - frame_count, *times, times[-1] + frame_count]
    knot_phases = [-frame_count / period, *beat_indices, beat_indices[-1] + frame_count / period]
    tracked_phases = np.interp(np.arange(frame_count), knot_times, knot_phases)
    tracked_phases -= tracked_phases[0]
    if tracked_phases[-1] <= 1.5:
        return uniform_phases
    tracked_error = _compute_beat_mismatch(components, tracked_phases)
    uniform_error = _compute_beat_mismatch(components, uniform_phases)
    return tracked_phases if tracked_error < 0.6 * uniform_error else uniform_phases


def _compute_beat_mismatch(values: np.ndarray, phases: np.ndarray) -> float:
    """Return the mean squared difference between `values` at `phases` and one beat later."""
    start_phases = phases[phases <= phases[-1] - 1]
    spline = interpolate.CubicSpline(phases, values)
    return float(np.mean((spline(start_phases + 1) - spline(start_phases)) ** 2))


def fold_beats(values: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Average `(t, ...)` `values` at `phases` over the beats, as `(PHASE_COUNT, ...)`. A partial beat wraps around."""
    if phases[-1] - phases[0] < 1:
        values = np.concatenate([values, values[:1]])
        phases = np.append(phases, phases[0] + 1)
    first_step = np.ceil(phases[0] * PHASE_COUNT - 1e-9).astype(int)
    steps = first_step + np.arange(max(PHASE_COUNT, int((phases[-1] - phases[0]) * PHASE_COUNT)))
    resampled = interpolate.CubicSpline(phases, values)(steps / PHASE_COUNT)
    is_in_bin = np.arange(PHASE_COUNT)[:, None] == steps % PHASE_COUNT
    return np.tensordot(is_in_bin / is_in_bin.sum(axis=1, keepdims=True), resampled, 1)


def synchronise_signals(
    signals: Sequence[np.ndarray], period: float, areas: Sequence[np.ndarray] = ()
) -> list[np.ndarray]:
    """Estimate each plane's phases, and shift them to maximise its correlation with the neighbouring planes.

    Args:
        signals: Each plane's `(t, features)`.
        period: The duration of a beat, in frames.
        areas: Each plane's `(t, 2)` chamber areas. They are correlated between all pairs of planes, which stops small
            errors from accumulating with depth.

    Returns:
        Each plane's `(t,)` phases, in beats.
    """
    phases = [estimate_phases(signal, period) for signal in signals]
    plane_count = len(signals)
    distances = np.abs(np.subtract.outer(np.arange(plane_count), np.arange(plane_count)))
    spectra = _compute_spectra(signals, phases)
    norms = np.linalg.norm(spectra, axis=(1, 2), keepdims=True)
    neighbour_weights = np.where((distances > 0) & (distances <= _NEIGHBOUR_RADIUS), 1 / np.maximum(distances, 1), 0)
    normalised_spectra = spectra / (norms + 0.1 * norms.max() + 1e-12)
    neighbour_coupling = _compute_cross_spectra(normalised_spectra) * neighbour_weights[..., None]
    total_coupling = neighbour_coupling
    if len(areas):
        area_coupling = _compute_cross_spectra(_compute_area_spectra(areas, phases)) * (distances > 0)[..., None]
        total_coupling = neighbour_coupling + area_coupling * 4 / plane_count

    harmonics = np.arange(1, _HARMONIC_COUNT + 1)
    shifts = np.zeros(plane_count)
    is_aligned = np.zeros(plane_count, bool)

    def find_best_shift(cross_spectra: np.ndarray) -> float:
        """Return the shift that maximises a plane's correlation with the aligned planes, given `cross_spectra`."""
        shifted = cross_spectra * np.exp(-2j * np.pi * np.outer(shifts, harmonics))
        correlation = np.fft.irfft([0, *np.sum(shifted, axis=0, where=is_aligned[:, None])], _SHIFT_COUNT)
        return int(correlation.argmax()) / _SHIFT_COUNT

    # Align outwards from the most strongly coupled plane, and then refine by coordinate ascent.
    reference_plane = np.abs(neighbour_coupling).sum(axis=(1, 2)).argmax()
    order = np.argsort(distances[reference_plane], kind="stable")
    for plane in order:
        shifts[plane] = find_best_shift(neighbour_coupling[plane])
        is_aligned[plane] = True
    for plane in np.tile(order, _REFINEMENT_PASSES):
        shifts[plane] = find_best_shift(total_coupling[plane])
    return [plane_phases + shift for plane_phases, shift in zip(phases, shifts, strict=True)]


def _compute_spectra(signals: Sequence[np.ndarray], phases: Sequence[np.ndarray]) -> np.ndarray:
    """Return the `(planes, harmonics, features)` Fourier coefficients of the mean cycle of each of `signals`."""
    cycles = map(fold_beats, signals, phases)
    return np.array([np.fft.rfft(cycle, axis=0)[1 : _HARMONIC_COUNT + 1] for cycle in cycles])


def _compute_area_spectra(areas: Sequence[np.ndarray], phases: Sequence[np.ndarray]) -> np.ndarray:
    """Return the spectra of both chambers' `areas`, and a third that couples atrial planes to ventricular ones.

    The third adds the two after compensating their phase lag, which is measured in the planes that show both.
    """
    spectra = _compute_spectra(areas, phases)
    atrium, ventricle = np.moveaxis(spectra, -1, 0)
    lag = np.sum(atrium * ventricle.conj(), axis=0)
    lag /= np.abs(lag) + 0.01 * np.abs(spectra).max(axis=0).prod(axis=1) + 1e-12
    spectra = np.dstack([spectra, atrium + lag[None] * ventricle])
    return spectra / (np.linalg.norm(spectra, axis=(1, 2)).max() + 1e-12)


def _compute_cross_spectra(spectra: np.ndarray) -> np.ndarray:
    """Return the `(planes, planes, harmonics)` cross-spectrum of each pair of planes in `spectra`."""
    return (spectra.conj().transpose(1, 0, 2) @ spectra.transpose(1, 2, 0)).transpose(1, 2, 0)
