"""Rates and phases, which need no model."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cytojax.assays import heart
from cytojax.assays.heart.phases import estimate_phases, fold_beats

from helpers import run_command

REJECTION_PATTERN = "dark background|bright wall|no chamber"


def compute_waveform(phases):
    return np.sin(2 * np.pi * phases) + 0.5 * np.sin(4 * np.pi * phases + 1)


@given(st.floats(5, 14), st.integers(0, 99))
def test_fit_rate_is_within_half_a_percent_from_a_few_beats_per_plane(period, seed):
    rng = np.random.default_rng(seed)
    traces = [compute_waveform(start + np.arange(rng.integers(28, 34)) / period) for start in rng.random(12)]
    rate = heart.fit_rate([trace + rng.normal(0, 0.1, len(trace)) for trace in traces], frame_interval_s=0.04)
    assert rate.bpm == pytest.approx(60 / (0.04 * period), rel=0.005)
    assert rate.bpm_low < rate.bpm < rate.bpm_high


@pytest.mark.parametrize("frame_count", [30, 200])
def test_fit_rate_finds_no_beat_in_noise_or_drift(frame_count):
    noise = np.random.default_rng(0).normal(size=(10, frame_count))
    traces = [
        *noise,
        *noise.cumsum(axis=1),
        *ndimage.gaussian_filter1d(noise, 1.5),
        np.full(frame_count, 0.1),
        np.arange(frame_count),
    ]
    assert not any(heart.fit_rate(trace).beats for trace in traces)


@pytest.mark.parametrize(
    ("signal", "message"),
    [(np.full(20, np.nan), "signal 1 has NaN"), (np.zeros((20, 2, 4, 4)), r"signal 1 has shape \(20, 2, 4, 4\)")],
)
def test_fit_rate_names_an_invalid_signal(signal, message):
    with pytest.raises(ValueError, match=message):
        heart.fit_rate([np.zeros(20), signal])


def test_estimate_phases_tracks_irregular_beats():
    beat_times = np.cumsum(np.random.default_rng(0).normal(12, 1.5, 14))
    true_phases = np.interp(np.arange(beat_times[0], beat_times[-1]), beat_times, range(14))
    trace = np.cos(2 * np.pi * true_phases)[:, None]
    assert np.ptp(fold_beats(trace, estimate_phases(trace, 12))) > 1.95


@pytest.mark.parametrize(
    ("name", "expected_hz"), {"czi1": 1.5, "czi2": 1.45, "avi1": 2.25, "avi2": 2.55, "tif1": 2.05, "tif2": 2.3}.items()
)
def test_fit_rate_matches_published_rates_of_real_traces(data, name, expected_hz):
    traces = pd.read_csv(next(data.glob(f"heart/traces/*{name}*")))
    frame_rate_hz = 9.6 if "czi" in name else 29
    for signal in (traces, traces["atrium"], traces["ventricle"]):
        assert heart.fit_rate(signal, 1 / frame_rate_hz).hz == pytest.approx(expected_hz, abs=0.03)


@pytest.mark.parametrize(("options", "quality_pattern"), [(["--rate-only"], "rate only"), ([], REJECTION_PATTERN)])
def test_command_gives_a_rate_but_no_volume_for_a_bright_field_medaka(data, tmp_path, options, quality_pattern):
    frames = data / "heart/medaka_frames"
    assert run_command("heart", frames, "--stack", "--frame-interval-s", 1 / 13, "--out", tmp_path, *options) == 0
    hearts = pd.read_csv(tmp_path / "hearts.csv")
    np.testing.assert_allclose(hearts["heart_rate_bpm"], 172, rtol=0.03)
    assert hearts["ejection_fraction"].isna().all()
    assert hearts["quality"].str.contains(quality_pattern).all()


def test_synchronise_matches_human_alignment_of_real_beats(data):
    movies = [tifffile.imread(path) for path in sorted(data.glob("heart/beats/*.tif"))]
    first, second, third = heart.synchronise(movies)
    matching_frames = [(second[35] - phases[0]) % 1 / (phases[1] - phases[0]) for phases in (first, third)]
    assert matching_frames == pytest.approx([14, 18.5], abs=2)
    hearts = heart.analyse([movies]).hearts
    assert hearts["quality"].str.contains(REJECTION_PATTERN).all()
    np.testing.assert_allclose(hearts["period_frames"], 34.4, rtol=0.01)


def test_analyse_finds_no_beat_in_a_still_scene_under_a_flickering_lamp():
    scene = heart.simulate(heart.Specimen(shape=(1, 3, 64, 64)), volumes=False).recording[0, 1]
    flicker = 1 + 0.05 * np.sin(np.arange(80) * 0.7)
    movie = scene * flicker[:, None, None] + np.random.default_rng(0).normal(0, 30, (80, 64, 64))
    settings = heart.Settings(rate_only=True)
    hearts = heart.analyse([movie, np.zeros((20, 8, 8))], {"frame_interval_s": [0.04] * 2}, settings).hearts
    assert hearts["heart_rate_bpm"].isna().all()
    assert hearts["quality"].str.contains("no beat").all()
