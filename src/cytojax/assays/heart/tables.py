"""Build one recording's tables, in the physical units that its calibration allows.

Throughout, `sample_row` is the recording's row of the study design, with NaN for an unknown calibration value.
"""

from typing import Any

import numpy as np
import pandas as pd

from cytojax.assays.heart import cardiac_measures
from cytojax.assays.heart.cycle import ChamberCycle, Cycle, join_notes
from cytojax.assays.heart.measure import Measurement
from cytojax.assays.heart.phases import PHASE_COUNT
from cytojax.assays.heart.settings import CHAMBERS

MEASURE_LABELS = {
    "ejection_fraction": "Ejection fraction",
    "heart_rate_bpm": "Heart rate (bpm)",
    "cardiac_output_nl_min": "Cardiac output (nl/min)",
    "edv_nl": "End-diastolic volume (nl)",
    "esv_nl": "End-systolic volume (nl)",
    "stroke_volume_nl": "Stroke volume (nl)",
    "fractional_shortening": "Fractional shortening",
}
"""The columns that are compared between conditions, with their axis labels."""
MAIN_COLUMNS = [
    "chamber",
    "heart_rate_bpm",
    "edv_nl",
    "esv_nl",
    "ejection_fraction",
    "cardiac_output_nl_min",
    "quality",
]
"""The first columns of `hearts.csv`, which the report shows."""
Z_STEP_COLUMNS = [
    "chamber",
    "every_nth_plane",
    "z_step_um",
    "ejection_fraction",
    "worst_ejection_error",
    "worst_edv_error",
]
_INTERVAL_MEASURES = [name for name in MEASURE_LABELS if name != "fractional_shortening"]
_HEART_COLUMNS = [
    *MAIN_COLUMNS,
    "stroke_volume_nl",
    *(f"{name}_{limit}" for name in _INTERVAL_MEASURES for limit in ("low", "high")),
    "fractional_shortening",
    "spherical_ejection_fraction",
    "planewise_ejection_fraction",
    "beat_variability",
    "av_delay_ms",
    "conduction_ratio",
    "period_frames",
    "periodicity",
]
_UM3_PER_NL = 1e6


def build_heart_table(measurement: Measurement, cycle: Cycle, sample_row: pd.Series) -> pd.DataFrame:
    """Return a row for each chamber of `cycle`, for `hearts.csv`. `measurement` must have evenly spaced frames."""
    rows = [_build_chamber_row(measurement, cycle, index, sample_row) for index in range(len(CHAMBERS))]
    return pd.DataFrame(rows, columns=_HEART_COLUMNS)


def build_volume_table(cycle: Cycle, sample_row: pd.Series) -> pd.DataFrame:
    """Return a row for each phase of each complete chamber of `cycle`, for `volumes.csv`."""
    voxel_nl = _compute_voxel_nl(sample_row)
    rows = [
        (name, phase_index / PHASE_COUNT, volume, volume * voxel_nl)
        for name, areas in _get_complete_areas(cycle).items()
        for phase_index, volume in enumerate(areas.sum(axis=1))
    ]
    return pd.DataFrame(rows, columns=["chamber", "phase", "volume_voxels", "volume_nl"])


def build_z_step_table(cycle: Cycle, sample_row: pd.Series) -> pd.DataFrame:
    """Return a row for each plane stride of each complete chamber of `cycle`, for `z_steps.csv`."""
    rows = [
        (name, stride, stride * sample_row["z_step_um"], *errors)
        for name, areas in _get_complete_areas(cycle).items()
        for stride, *errors in cardiac_measures.iter_stride_errors(areas)
    ]
    return pd.DataFrame(rows, columns=Z_STEP_COLUMNS)


def build_area_table(measurement: Measurement, cycle: Cycle, sample_row: pd.Series) -> pd.DataFrame:
    """Return a row for each frame of each plane of `measurement`, for `areas.csv`."""
    frame_counts = measurement.frame_counts
    table = pd.DataFrame(
        {
            "plane": np.repeat(range(len(frame_counts)), frame_counts),
            "frame": np.concatenate([np.arange(count) for count in frame_counts]),
            "phase": np.concatenate(cycle.phases) % 1 if cycle.phases else np.nan,
        }
    )
    for index, name in enumerate(CHAMBERS):
        areas_px = measurement.get_segmentation().areas_px[:, index] if cycle.trusted else np.nan
        table[f"{name}_area_px"] = areas_px
        table[f"{name}_area_um2"] = areas_px * sample_row["pixel_size_um"] ** 2
    return table


def _get_complete_areas(cycle: Cycle) -> dict[str, np.ndarray]:
    """Return the `(phases, z)` areas of each chamber of `cycle` that has a volume, by name."""
    chambers = zip(CHAMBERS, cycle.chambers, strict=True)
    return {name: chamber.areas for name, chamber in chambers if chamber.is_complete and chamber.areas is not None}


def _compute_voxel_nl(sample_row: pd.Series) -> float:
    return sample_row["pixel_size_um"] ** 2 * sample_row["z_step_um"] / _UM3_PER_NL


def _build_chamber_row(
    measurement: Measurement, cycle: Cycle, chamber_index: int, sample_row: pd.Series
) -> dict[str, Any]:
    """Return the columns of `hearts.csv` that can be measured for the chamber at `chamber_index`."""
    chamber = cycle.chambers[chamber_index]
    rate = chamber.rate
    frame_interval_s = sample_row["frame_interval_s"]
    frame_rate_hz = 1 / frame_interval_s  # The rates of a `Cycle` are for one frame per second.
    row: dict[str, Any] = {
        "chamber": CHAMBERS[chamber_index],
        "quality": _describe_quality(chamber, sample_row),
        "heart_rate_bpm": rate.bpm * frame_rate_hz,
        "heart_rate_bpm_low": rate.bpm_low * frame_rate_hz,
        "heart_rate_bpm_high": rate.bpm_high * frame_rate_hz,
        "period_frames": rate.period_frames,
        "periodicity": rate.periodicity,
    }
    if chamber.areas is None:
        return row

    segmentation = measurement.get_segmentation()
    area_traces = measurement.split_by_plane(segmentation.areas_px[:, chamber_index])
    width_traces = measurement.split_by_plane(segmentation.widths_px[:, chamber_index])
    width_ratio = cardiac_measures.compute_width_ratio(chamber.areas, width_traces, chamber.phases)
    row["fractional_shortening"] = 1 - width_ratio
    row["spherical_ejection_fraction"] = 1 - width_ratio**3
    row["conduction_ratio"] = cardiac_measures.compute_conduction_ratio(cycle)
    row["av_delay_ms"] = cardiac_measures.compute_av_delay_frames(cycle) * frame_interval_s * 1000
    if rate.beats:
        period = rate.period_frames
        row["beat_variability"] = cardiac_measures.compute_beat_variability(chamber.areas, area_traces, period)
    if chamber.is_complete:
        row["planewise_ejection_fraction"] = cardiac_measures.compute_planewise_ejection_fraction(area_traces)
        bpm_margin = row["heart_rate_bpm_high"] - row["heart_rate_bpm"]
        row |= _build_volume_columns(chamber.areas, _compute_voxel_nl(sample_row), row["heart_rate_bpm"], bpm_margin)
    return row


def _build_volume_columns(areas: np.ndarray, voxel_nl: float, bpm: float, bpm_margin: float) -> dict[str, float]:
    """Return the volumes, the ejection fraction and the cardiac output from `areas`, each with its 95% interval."""
    measures = cardiac_measures.compute_volume_measures(areas)
    margins = cardiac_measures.estimate_volume_margins(areas)
    stroke_nl = measures.stroke_volume * voxel_nl
    stroke_margin_nl = margins.stroke_volume * voxel_nl
    output_margin = np.hypot(stroke_margin_nl * bpm, stroke_nl * bpm_margin)
    return (
        _build_interval_columns("edv_nl", measures.edv * voxel_nl, margins.edv * voxel_nl)
        | _build_interval_columns("esv_nl", measures.esv * voxel_nl, margins.esv * voxel_nl)
        | _build_interval_columns("stroke_volume_nl", stroke_nl, stroke_margin_nl)
        | _build_interval_columns("ejection_fraction", measures.ejection_fraction, margins.ejection_fraction, maximum=1)
        | _build_interval_columns("cardiac_output_nl_min", stroke_nl * bpm, output_margin)
    )


def _build_interval_columns(name: str, value: float, margin: float, maximum: float = np.inf) -> dict[str, float]:
    """Return the column `name`, and its `_low` and `_high` limits at `margin` from `value`, within 0 and `maximum`."""
    low, high = np.clip([value - margin, value + margin], 0, maximum)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _describe_quality(chamber: ChamberCycle, sample_row: pd.Series) -> str:
    """Return `ok`, or the reasons why values of `chamber` are missing, including any unknown calibration."""
    required_calibration: dict[str, str] = {}
    if chamber.is_complete:
        required_calibration |= {"pixel_size_um": "volumes", "z_step_um": "volumes"}
    if chamber.rate.beats:
        required_calibration["frame_interval_s"] = "the rate"
    calibration_notes = [
        f"give --{name.replace('_', '-')} for {purpose}"
        for name, purpose in required_calibration.items()
        if pd.isna(sample_row[name])
    ]
    return join_notes(chamber.note, *calibration_notes) or "ok"
