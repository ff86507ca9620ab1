"""Fit one period to several short signals, each of which starts at a different phase."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, optimize, stats
from scipy.signal import detrend, find_peaks

from cytojax.assays.heart.signals import compute_principal_components, prepare_signals

MIN_FRAME_COUNT = 8
_MIN_PERIOD_FRAMES = 2.5
_MIN_OVERLAP_FRAMES = 3
_LAGS_PER_FRAME = 4
_MIN_RECOVERY = 0.3
_MIN_Z_SCORE = 4
_MAX_HARMONICS = 4
_JACKKNIFE_GROUPS = 6
# Detrending a shorter signal would remove a part of the beat.
_MAX_UNDETRENDED_FRAMES = 100
# A sum of harmonics fits any signal that is shorter than this number of periods.
_MIN_HARMONIC_FIT_PERIODS = 1.8


class Rate(NamedTuple):
    """The rate of a beat. An unknown value is NaN."""

    period_frames: float = math.nan
    """The duration of one beat, in frames."""
    bpm: float = math.nan
    """Beats per minute."""
    bpm_low: float = math.nan
    """The lower limit of a 95% interval, from a jackknife over parts of the data."""
    bpm_high: float = math.nan
    """The upper limit of that interval."""
    periodicity: float = math.nan
    """The autocorrelation of the signals at a lag of one beat."""
    note: str = ""
    """The reason, if there is no period."""

    @property
    def hz(self) -> float:
        """Beats per second."""
        return self.bpm / 60

    @property
    def beats(self) -> bool:
        """Whether a period was found."""
        return not math.isnan(self.period_frames)


def fit_rate(signals: Any, frame_interval_s: float | None = None) -> Rate:
    """Fit the rate of a beat. The autocorrelation gives an initial period, and a harmonic fit refines it.

    Args:
        signals: A `(t,)` trace, a `(t, features)` array or a `(t, y, x)` movie; or a list of any of these, which share
            one period but may differ in length and phase. Those with fewer than 8 frames are skipped.
        frame_interval_s: The time between frames. Without it, the rate in beats per minute is NaN.

    Returns:
        The rate. If there is no beat, its period is NaN and its `note` gives the reason.

    Raises:
        InputError: A signal is empty, has more than three axes or is not finite.

    >>> round(fit_rate(np.sin(2 * np.pi * 2.3 * np.arange(30) / 25), 1 / 25).bpm)
    138
    """
    components = [
        compute_principal_components(signal) for signal in prepare_signals(signals) if len(signal) >= MIN_FRAME_COUNT
    ]
    if not components:
        return Rate(note=f"a rate needs at least {MIN_FRAME_COUNT} frames that span more than a beat")
    components = [
        detrend(signal, axis=0) if len(signal) > _MAX_UNDETRENDED_FRAMES else signal
        for signal in components
        if signal.any()
    ]
    period, periodicity = _find_initial_period(components) if components else (math.nan, math.nan)
    if math.isnan(period):
        return Rate(periodicity=periodicity, note="no beat was found: the scene is still, or shorter than a beat")
    relative_margin = math.nan
    if max(map(len, components)) >= _MIN_HARMONIC_FIT_PERIODS * period:
        period = _refine_period(components, period, search_fraction=0.15)
        relative_margin = _estimate_relative_margin(components, period)
    bpm = 60 / (period * frame_interval_s) if frame_interval_s else math.nan
    return Rate(period, bpm, bpm * (1 - relative_margin), bpm * (1 + relative_margin), periodicity)


def _compute_autocorrelation(signals: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the pooled autocorrelation of `signals`, and the number of overlapping frames, at quarter-frame lags."""
    lag_count = _LAGS_PER_FRAME * (max(map(len, signals)) - 1 - _MIN_OVERLAP_FRAMES) + 1
    products, energies, overlaps = np.zeros((3, lag_count))
    for signal in signals:
        times = np.arange(_LAGS_PER_FRAME * (len(signal) - 1) + 1) / _LAGS_PER_FRAME
        upsampled = interpolate.CubicSpline(np.arange(len(signal)), signal)(times)
        count = min(len(upsampled), lag_count)
        energy = np.sum(upsampled**2, axis=1)
        power = np.sum(np.abs(np.fft.rfft(upsampled, 2 * len(upsampled), axis=0)) ** 2, axis=1)
        products[:count] += np.fft.irfft(power)[:count]
        energies[:count] += (np.cumsum(energy)[::-1] + np.cumsum(energy[::-1])[::-1])[:count]
        overlaps[:count] += np.arange(len(upsampled), 0, -1)[:count] / _LAGS_PER_FRAME
    return 2 * products / np.maximum(energies, 1e-12 * energies[0]), overlaps


def _find_initial_period(signals: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the lag of the first autocorrelation peak of `signals` that is nearly the highest, and its height.

    The lag is NaN if no peak is significant.
    """
    correlation, overlaps = _compute_autocorrelation(signals)
    peaks = find_peaks(correlation)[0]
    peak_lags = peaks / _LAGS_PER_FRAME
    # A beat lowers the autocorrelation before it rises again. Drift keeps it high throughout.
    recovery = correlation[peaks] - np.maximum(np.minimum.accumulate(correlation)[peaks], 0)
    is_candidate = (recovery > _MIN_RECOVERY) & (peak_lags >= _MIN_PERIOD_FRAMES)

    # Each beat of each signal has about six independent values in each of its dimensions.
    dimension_count = _estimate_dimension_count(signals)
    independent_counts = dimension_count * overlaps[peaks] * np.minimum(1, 6 / peak_lags)
    z_scores = np.arctanh(recovery.clip(0, 0.9999)) * np.sqrt(independent_counts)
    # A long trajectory through many dimensions does not return to its start by chance.
    is_closed_loop = (dimension_count > 3) & (recovery > 0.75) & (peak_lags > 16)
    is_significant = (is_candidate & (z_scores > _MIN_Z_SCORE)) | is_closed_loop
    if not is_significant.any():
        return math.nan, float(recovery.max(initial=0))

    best_correlation = correlation[peaks[is_significant]].max()
    peak = peaks[is_candidate & (correlation[peaks] >= 0.75 * best_correlation)][0]
    before, height, after = correlation[peak - 1 : peak + 2]
    parabolic_offset = (before - after) / (2 * (before - 2 * height + after))
    return float((peak + parabolic_offset) / _LAGS_PER_FRAME), float(height)


def _estimate_dimension_count(signals: Sequence[np.ndarray]) -> float:
    """Return the mean effective rank of `signals`, lowered if a few of them have most of the energy."""
    energies = np.array([np.sum(signal**2) for signal in signals])
    effective_signal_count = energies.sum() ** 2 / np.sum(energies**2)
    gram_matrices = (signal.T @ signal for signal in signals)
    effective_ranks = [np.trace(gram) ** 2 / np.sum(gram**2) for gram in gram_matrices]
    return effective_signal_count / len(signals) * np.average(effective_ranks, weights=energies)


def _refine_period(signals: Sequence[np.ndarray], initial_period: float, search_fraction: float) -> float:
    """Return the period within `search_fraction` of `initial_period` whose harmonics fit `signals` best.

    Each signal has separate coefficients, so its waveform and phase are free.
    """
    lengths = {len(signal) for signal in signals}
    signals_by_length = [np.hstack([signal for signal in signals if len(signal) == length]) for length in lengths]
    harmonics = np.arange(1, np.clip(int(initial_period / 2.4), 1, _MAX_HARMONICS) + 1)

    def compute_cost(period: float) -> float:
        explained_energy = 0.0
        for values in signals_by_length:
            times = np.arange(len(values))[:, None]
            angles = 2 * np.pi * times / period * harmonics
            trend_degree = 1 if len(values) > 2 * initial_period else 0
            design_matrix = np.hstack([times ** np.arange(trend_degree + 1), np.cos(angles), np.sin(angles)])
            explained_energy += np.sum((np.linalg.qr(design_matrix).Q.T @ values) ** 2)
        return -explained_energy

    cycle_count = max(lengths) / initial_period
    grid_radius = min(400, math.ceil(10 * search_fraction * cycle_count + 2))
    grid = initial_period * (1 + np.linspace(-search_fraction, search_fraction, 2 * grid_radius + 1))
    best_period = grid[np.argmin([compute_cost(period) for period in grid])]
    grid_step = grid[1] - grid[0]
    bounds = (best_period - grid_step, best_period + grid_step)
    return float(optimize.minimize_scalar(compute_cost, bounds=bounds, options={"xatol": 1e-4}).x)


def _estimate_relative_margin(signals: Sequence[np.ndarray], period: float) -> float:
    """Return the half-width of a 95% interval as a fraction of `period`, by a jackknife over groups of `signals`.

    If the signals are too few, they are first split into segments of at least three beats.
    """
    max_segments_per_signal = math.ceil(_JACKKNIFE_GROUPS / len(signals))
    segments = []
    for signal in signals:
        segments += np.array_split(signal, int(np.clip(len(signal) / (3 * period), 1, max_segments_per_signal)))
    group_count = min(_JACKKNIFE_GROUPS, len(segments))
    if group_count < 3:
        return math.nan
    periods = []
    for omitted_group in range(group_count):
        remaining = [segment for index, segment in enumerate(segments) if index % group_count != omitted_group]
        periods.append(_refine_period(remaining, period, search_fraction=0.04))
    return float(stats.t.ppf(0.975, group_count - 1) * np.std(periods) * np.sqrt(group_count - 1) / period)
