"""The cardiac measures, on cycles whose values are known in closed form."""

import numpy as np
import pytest

from cytojax.assays import heart
from cytojax.assays.heart import cardiac_measures
from cytojax.assays.heart.cycle import ChamberCycle, Cycle

PHASES = np.arange(32) / 32


def build_areas(plane_areas, delay=0):
    """Return `(32, z)` areas that fall from `plane_areas`, at the phase `delay`, to 40% of them."""
    return np.outer(0.7 + 0.3 * np.cos(2 * np.pi * (PHASES - delay)), plane_areas)


def test_volume_measures_are_the_extremes_of_the_summed_areas():
    measures = cardiac_measures.compute_volume_measures(build_areas([10, 30, 60]))
    assert measures._asdict() == pytest.approx({"edv": 100, "esv": 40, "stroke_volume": 60, "ejection_fraction": 0.6})


def test_volume_margins_follow_students_t_over_interleaved_planes():
    margins = cardiac_measures.estimate_volume_margins(build_areas([10, 20] * 3))
    # The two subsets give 60 and 120, so the standard error is 30, with one degree of freedom.
    assert margins.edv == pytest.approx(12.706 * 30, rel=1e-4)
    assert margins.ejection_fraction == pytest.approx(0, abs=1e-9)
    assert np.isnan(cardiac_measures.estimate_volume_margins(build_areas([10] * 5))).all()


def test_stride_errors_report_the_worst_choice_of_first_plane():
    errors = list(cardiac_measures.iter_stride_errors(build_areas([10, 20] * 3)))
    np.testing.assert_allclose(errors, [(1, 0.6, 0, 0), (2, 0.6, 0, 1 / 3)], atol=1e-9)


def test_planewise_ejection_fraction_counts_motion_between_planes_as_ejection():
    areas = np.hstack([build_areas([50]), build_areas([50], delay=0.5)])
    assert cardiac_measures.compute_volume_measures(areas).ejection_fraction == pytest.approx(0, abs=1e-9)
    assert cardiac_measures.compute_planewise_ejection_fraction(list(areas.T)) == pytest.approx(0.6)


def test_width_ratio_uses_the_largest_section():
    width_traces = [np.ones(32), build_areas([20])[:, 0]]
    assert cardiac_measures.compute_width_ratio(build_areas([10, 30]), width_traces, [PHASES] * 2) == pytest.approx(0.4)


@pytest.mark.parametrize(("ventricular_period", "expected_frames"), [(10, 3.5), (20, np.nan)])
def test_av_delay_is_defined_only_for_one_to_one_conduction(ventricular_period, expected_frames):
    atrium = ChamberCycle(heart.Rate(10), areas=build_areas([50], delay=0.6))
    ventricle = ChamberCycle(heart.Rate(ventricular_period), areas=build_areas([50], delay=0.95))
    delay_frames = cardiac_measures.compute_av_delay_frames(Cycle((atrium, ventricle)))
    assert delay_frames == pytest.approx(expected_frames, abs=0.01, nan_ok=True)
