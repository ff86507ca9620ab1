"""Time courses and their statistics, from areas with a known result."""

import numpy as np
import pandas as pd
import pytest

from cytojax.assays.axons.comparison import compare_conditions, fit_dose_regressions
from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.time_course import build_course_table, build_replicate_table


def build_frames(*samples):
    """Return a frame table. Each sample is a subject, whose initial is its condition, times, and two lists of areas."""
    tables = [
        pd.DataFrame({"time_h": times, "axon_px": axon_px, "fragment_px": fragment_px}, dtype=float).assign(
            sample=index, frame=range(len(times)), frame_count=len(times), condition=subject[0], subject=subject
        )
        for index, (subject, times, axon_px, fragment_px) in enumerate(samples)
    ]
    frames = pd.concat(tables, ignore_index=True).assign(swelling_px=0.0, field_px=1e4, batch="", dose=np.nan, file="")
    return frames.assign(total_px=frames["axon_px"] + frames["fragment_px"], is_comparable=frames["axon_px"].notna())


def test_course_pools_replicate_areas_before_normalising():
    frames = build_frames(("a", [0, 2, 4], [900, 900, 900], [0, 0, 0]), ("a", [0, 2, 4], [100, 50, 0], [0, 20, 60]))
    course = build_course_table(frames)
    np.testing.assert_allclose(course[["axon_percent", "fragment_percent"]], [[100, 0], [95, 2], [90, 6]])
    replicate = build_replicate_table(course, frames).iloc[0]
    assert replicate["axon_auc"] == pytest.approx(380)
    assert replicate["fragment_auc"] == pytest.approx(10)
    assert replicate["final_degeneration_index"] == pytest.approx(60 / 960)


def test_course_has_no_step_at_missing_frame():
    frames = build_frames(("a", [0, 1, 2], [900, np.nan, 900], [0, 0, 0]), ("a", [0, 1, 2], [100] * 3, [0] * 3))
    course = build_course_table(frames)
    np.testing.assert_allclose(course["axon_percent"], 100)
    assert course["fields"].tolist() == [2, 1, 2]


def test_course_normalises_stills_by_mean_of_earliest_stills():
    frames = build_frames(("a", [4], [100], [0]), ("a", [4], [300], [0]), ("a", [9], [50], [50]), ("b", [9], [1], [1]))
    course = build_course_table(frames)
    np.testing.assert_allclose(course["axon_percent"], [100, 25, np.nan])
    assert course["note"].tolist() == ["", "", "one moment has no baseline"]


def test_single_stills_have_final_index_only_at_last_time():
    frames = build_frames(("a", [4], [75], [25]), ("b", [9], [50], [50]))
    replicates = build_replicate_table(build_course_table(frames), frames)
    np.testing.assert_allclose(replicates["final_degeneration_index"], [np.nan, 0.5])


def test_auc_is_independent_of_frame_rate_and_empty_for_short_movie():
    dense_times = np.arange(0, 10.1, 0.5)
    sparse_times = np.arange(0, 10.1, 2) * 1.001
    times_by_subject = {"a": dense_times, "b": sparse_times, "c": sparse_times[:3]}
    frames = build_frames(
        *((subject, times, 100 - 5 * times, 0 * times) for subject, times in times_by_subject.items())
    )
    replicates = build_replicate_table(build_course_table(frames), frames)
    np.testing.assert_allclose(replicates["axon_auc"], [750, 750, np.nan], rtol=2e-3)
    assert "lacks a value" in replicates["note"][2]


def test_compare_conditions_detects_onset_of_simulated_loss():
    rng = np.random.default_rng(0)
    times = np.arange(12)
    loss_by_condition = {"control": 0 * times, "toxin": 400 * (times >= 7)}
    frames = build_frames(
        *(
            (f"{condition}{index}", times, 1000 - loss + rng.normal(0, 9, 12), loss + rng.uniform(0, 9, 12))
            for condition, loss in loss_by_condition.items()
            for index in range(5)
        )
    )
    course = build_course_table(frames)
    tables = compare_conditions(build_replicate_table(course, frames), course, "c")
    onsets = tables["departures"].set_index("measure")["time"].dropna().to_dict()
    assert onsets == {"axon_percent": 7, "fragment_percent": 7, "degeneration_index": 7}
    assert tables["comparisons"]["p_value"].lt(0.02).tolist() == [True, False, True, True, True]


def test_fit_dose_regressions_recovers_slopes_and_their_differences():
    replicates = pd.DataFrame(
        {"dose": np.repeat([0, 50, 100.0], 4), "subject": list("abcdefghijkl"), "condition": "x", "batch": ""}
    )
    pooled = replicates.merge(pd.DataFrame({"pattern": PATTERNS, "slope": [0.3, 0, 0.3, 0.1]}), "cross")
    pooled["percent"] = pooled["slope"] * pooled["dose"] + np.random.default_rng(0).normal(size=48)
    tables = fit_dose_regressions(replicates, pooled.assign(percent_of_axon=pooled["percent"], mask_px=1))
    np.testing.assert_allclose(tables["regressions"]["slope"][:4], [0.3, 0, 0.3, 0.1], atol=0.02)
    np.testing.assert_allclose(tables["slopes"]["slope"][:6], [0.3, 0, 0.2, -0.3, -0.1, 0.2], atol=0.03)
    assert tables["slopes"]["p_value"][:6].lt(0.001).tolist() == [True, False, True, True, True, True]
