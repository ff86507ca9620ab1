"""The tables with a row for each frame, or for each movie and pattern."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cytojax.assays.axons.drift import MOTION_COLUMNS
from cytojax.assays.axons.labels import DEGENERATION_CLASSES, FOREGROUND_CLASSES, PATTERNS
from cytojax.assays.axons.measure import Measurement
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.common.design import StudyDesign, compute_frame_times_s
from cytojax.train.split import is_in_training_data

AREA_COLUMNS = [f"{name}_px" for name in FOREGROUND_CLASSES]
PATTERN_AREA_COLUMNS = ["pattern_px", "mask_px", "whole_px"]
_COUNT_COLUMNS = [f"{name}_count" for name in DEGENERATION_CLASSES]
_CROP_COLUMNS = ["crop_top", "crop_left", "crop_height", "crop_width"]
_SAMPLE_COLUMNS = ["scene", "condition", "subject"]
_MIN_RELIABLE_DEGENERATED_PERCENT = 5
_SECONDS_PER_HOUR = 3600


def tabulate_sample_frames(measurement: Measurement, sample_row: pd.Series, segmenter: Segmenter) -> pd.DataFrame:
    """Return a row for each frame of `measurement`. `sample_row` is the sample's row of `StudyDesign.table`."""
    values = np.hstack([measurement.areas_px, measurement.component_counts, measurement.alignment.motions])
    table = pd.DataFrame(values, columns=[*AREA_COLUMNS, *_COUNT_COLUMNS, *MOTION_COLUMNS])
    return table.assign(
        sample=sample_row.name,
        frame=table.index,
        frame_count=len(table),
        elapsed_s=compute_frame_times_s(sample_row, len(table)),
        disagreement=measurement.disagreement if segmenter.member_count > 1 else np.nan,
        doubt=measurement.uncertainty,
        is_seen=[is_in_training_data(segmenter.card, fingerprint=digest) for digest in measurement.fingerprints],
        **dict(zip(_CROP_COLUMNS, measurement.alignment.crop, strict=True)),
    )


def build_frame_table(
    sample_tables: Sequence[pd.DataFrame], design: StudyDesign, unlearned_classes: Sequence[str], *, unrelated: bool
) -> pd.DataFrame:
    """Concatenate the frames of all samples, and derive their times, totals and notes.

    Args:
        sample_tables: `tabulate_sample_frames` of each sample.
        design: The samples.
        unlearned_classes: The classes that the model cannot predict, whose columns are left empty.
        unrelated: Whether frames were deliberately not aligned.

    Returns:
        The source of every per-frame table. Only frames with `is_comparable` enter a time course.
    """
    frames = design.concatenate_tables(sample_tables).join(design.table[["pixel_size_um", "start_h"]], on="sample")
    total_px = frames[AREA_COLUMNS].sum(axis=1, skipna=False)
    for name in unlearned_classes:
        frames[[f"{name}_px", f"{name}_count"]] = np.nan
    is_still = frames["frame_count"] == 1
    pixel_area_um2 = frames["pixel_size_um"] ** 2
    movie_time_h = frames["start_h"].fillna(0) + frames["elapsed_s"] / _SECONDS_PER_HOUR
    frames = frames.assign(
        total_px=total_px,
        degeneration_index=frames["fragment_px"] / total_px,
        total_um2=total_px * pixel_area_um2,
        field_px=frames["crop_height"] * frames["crop_width"],
        time_h=frames["start_h"].where(is_still, movie_time_h),
        is_comparable=total_px.notna() & (is_still | unrelated | frames["drift_y"].notna()),
    )
    for name in DEGENERATION_CLASSES:
        frames[f"{name}_mean_px"] = frames[f"{name}_px"] / frames[f"{name}_count"]
        frames[f"{name}_mean_um2"] = frames[f"{name}_mean_px"] * pixel_area_um2

    is_measured = total_px.notna()
    mask_by_note = {
        "the frame is blank": ~is_measured,
        "no axon was found": total_px == 0,
        "it could not be aligned": is_measured & ~frames["is_comparable"],
        "a single frame has no drift": is_still & is_measured,
        "the frames are unrelated, and have no drift": ~is_still & unrelated,
    }
    if unlearned_classes:
        mask_by_note[f"the model never learned {' or '.join(unlearned_classes)}; such pixels count as axon"] = (
            is_measured
        )
    masks = pd.DataFrame(mask_by_note)
    return frames.assign(note=["; ".join(masks.columns[row]) for row in masks.to_numpy()])


def build_area_table(frames: pd.DataFrame) -> pd.DataFrame:
    """Return `areas.csv` from the table `frames` of `build_frame_table`."""
    size_columns = [f"{name}_{suffix}" for name in DEGENERATION_CLASSES for suffix in ("count", "mean_px", "mean_um2")]
    columns = ["file", "frame", *AREA_COLUMNS, "degeneration_index", "drift_y", "drift_x", "time_h", *size_columns]
    columns += ["total_um2", "field_px", "disagreement", *_SAMPLE_COLUMNS, "note"]
    return frames[columns].astype(dict.fromkeys(AREA_COLUMNS + _COUNT_COLUMNS, "Int64"))


def build_transform_table(frames: pd.DataFrame) -> pd.DataFrame:
    """Return `transforms.csv` from the table `frames` of `build_frame_table`."""
    return frames[["file", "frame", *MOTION_COLUMNS, *_CROP_COLUMNS, "scene", "note"]]


def rank_uncertain_frames(frames: pd.DataFrame) -> pd.DataFrame:
    """Return `label_next.csv`: each sample's most uncertain row of `frames` that the model was not trained on."""
    ranked = frames[~frames["is_seen"]].dropna(subset="doubt").sort_values("doubt", ascending=False, kind="stable")
    return ranked.drop_duplicates("sample")[["file", "scene", "frame", "doubt"]].reset_index(drop=True)


def tabulate_sample_patterns(measurement: Measurement, learned_patterns: Collection[str]) -> pd.DataFrame:
    """Return a row for each pattern of `measurement`. Only those in `learned_patterns` have an area."""
    patterns = measurement.patterns
    if patterns is None:
        empty_columns = dict.fromkeys([*PATTERN_AREA_COLUMNS, "residual_drift_px"], np.nan)
        return pd.DataFrame({"pattern": PATTERNS, **empty_columns, "note": measurement.pattern_note})

    if patterns.intact_px == 0:
        note = "no axon was found at the start"
    elif patterns.degenerated_px == 0:
        note = "nothing degenerated"
    elif 100 * patterns.degenerated_px < _MIN_RELIABLE_DEGENERATED_PERCENT * patterns.intact_px:
        note = f"under {_MIN_RELIABLE_DEGENERATED_PERCENT}% of the axon area degenerated, so this may be noise"
    else:
        note = ""
    is_learned = [name in learned_patterns for name in PATTERNS]
    return pd.DataFrame(
        {
            "pattern": PATTERNS,
            "pattern_px": pd.Series(patterns.pattern_px).where(is_learned),
            "mask_px": patterns.degenerated_px,
            "whole_px": patterns.intact_px,
            "residual_drift_px": patterns.residual_drift_px,
            "note": np.where(is_learned, note, "the model never learned it"),
        }
    )


def build_pattern_table(sample_tables: Sequence[pd.DataFrame], design: StudyDesign) -> pd.DataFrame:
    """Return `patterns.csv` from `sample_tables`, which are `tabulate_sample_patterns` of each sample."""
    table = add_pattern_percentages(design.concatenate_tables(sample_tables))
    columns = ["file", "pattern", "percent", "percent_of_axon", "degenerated_percent", *PATTERN_AREA_COLUMNS]
    return table[[*columns, "residual_drift_px", *_SAMPLE_COLUMNS, "note"]]


def add_pattern_percentages(areas: pd.DataFrame) -> pd.DataFrame:
    """Return `areas` with percentages of the degenerated area (eq. 15) and of the initial axon area."""
    return areas.assign(
        percent=100 * areas["pattern_px"] / areas["mask_px"],
        percent_of_axon=100 * areas["pattern_px"] / areas["whole_px"],
        degenerated_percent=100 * areas["mask_px"] / areas["whole_px"],
    )
