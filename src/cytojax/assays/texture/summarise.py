"""Summarise a study: the features, the comparisons or a saved model's scores, and the Sammon map."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from cytojax import ops
from cytojax.assays.common.design import StudyDesign, compute_frame_times_s
from cytojax.assays.common.protocol import StudyResults
from cytojax.assays.common.sinks import ImageSink
from cytojax.assays.texture.comparison import ROI_KEY_COLUMNS, compare_conditions
from cytojax.assays.texture.features import FEATURES
from cytojax.assays.texture.measure import Measurement
from cytojax.assays.texture.model import FILE_NAME, Model, Standardiser
from cytojax.assays.texture.settings import Settings
from cytojax.errors import InputError
from cytojax.runtime.storage import compute_digest

_MAX_SAMMON_POINT_COUNT = 500
_SECONDS_PER_HOUR = 3600
_METADATA_COLUMNS = [*ROI_KEY_COLUMNS, "condition", "subject", "time_h"]


@dataclass(frozen=True, kw_only=True)
class Results(StudyResults):
    """The results of a texture study. A table is `None` if the study has nothing to put in it."""

    features: pd.DataFrame
    """The 65 features of each ROI in each frame."""
    rois: pd.DataFrame
    """Each ROI's `voxels`, its `depth_axis`, and whether it was `levelled`."""
    sammon: pd.DataFrame | None = None
    """The Sammon map's `first_axis` and `second_axis`, for up to 500 ROIs. It needs at least 3."""
    classification: pd.DataFrame | None = None
    """The cross-validated scores and the p-value of each tested condition."""
    decisions: pd.DataFrame | None = None
    """Each ROI's held-out `decision`, positive for the tested condition."""
    selection: pd.DataFrame | None = None
    """The selected features, and the fraction of folds that selected each."""
    index: pd.DataFrame | None = None
    """The held-out `texture_index` of each subject at each time."""
    index_tests: pd.DataFrame | None = None
    """The permutation test of the index at each time."""
    scores: pd.DataFrame | None = None
    """With `Settings.model`, each ROI's `decision`, `texture_index` and `predicted` condition."""
    model: Model | None
    """The model that was fitted or loaded. `Path(...).write_text(model.json())` saves it."""
    measurements: Sequence[Measurement]
    """One for each sample."""


def summarise_study(
    measurements: Sequence[Measurement],
    design: StudyDesign,
    settings: Settings,
    saved_model: Model | None,
    sink: ImageSink | None,
) -> Results:
    """Build the tables of a study.

    Args:
        measurements: One for each sample.
        design: The samples and their conditions.
        settings: The settings in effect.
        saved_model: If there is one, it scores the ROIs and nothing is fitted.
        sink: Receives the label images and `classifier.json`.

    Returns:
        The results.

    Raises:
        InputError: A sample has several frames and no frame interval.
    """
    rois = design.concatenate_tables(
        [_tabulate_rois(measurement, design.table.iloc[index]) for index, measurement in enumerate(measurements)]
    )
    if saved_model is None:
        tables, contrasts = compare_conditions(rois, design.control, settings)
        model = Model(settings.measuring, contrasts) if contrasts else None
        model_reference = None
    else:
        tables = {"scores": _score_rois(rois, saved_model)}
        model = saved_model
        model_reference = {"path": settings.model, "weights": compute_digest(saved_model.json())}
    if len(rois) > 2:
        tables["sammon"] = _compute_sammon_map(rois, model)

    if sink is not None:
        for index, measurement in enumerate(measurements):
            sink.write_stack(index, "labels", measurement.labels, measurement.shape)
        if model is not None:
            sink.write_study_file(FILE_NAME, model.json().encode())
    return Results(
        features=rois[["file", *FEATURES, *_METADATA_COLUMNS[1:]]],
        rois=rois[[*_METADATA_COLUMNS, "voxels", "depth_axis", "levelled"]],
        **tables,
        model=model,
        measurements=measurements,
        chosen={"control": design.control, "model": model_reference, **settings.measuring},
        notes=list(_generate_notes(rois, has_reference=design.control is not None or saved_model is not None)),
    )


def _tabulate_rois(measurement: Measurement, sample_row: pd.Series) -> pd.DataFrame:
    """Return a row for each ROI and frame of `measurement`, with its time and batch from `sample_row`."""
    time_h = sample_row["start_h"]
    frame_count = measurement.shape[0]
    if frame_count > 1:
        if np.isnan(sample_row["frame_interval_s"]):
            raise InputError(
                f"{sample_row['file']} has {frame_count} time points and no frame interval; "
                "pass --frame-interval-s, or --axes if they are z planes"
            )
        frame_times_s = compute_frame_times_s(sample_row, frame_count)
        time_h = np.nan_to_num(time_h) + frame_times_s[measurement.frames] / _SECONDS_PER_HOUR
    return pd.DataFrame(measurement.features, columns=FEATURES).assign(
        frame=measurement.frames,
        roi=measurement.roi_labels,
        voxels=measurement.voxel_counts,
        levelled=measurement.is_levelled,
        time_h=np.round(time_h, 6),
        batch=sample_row["batch"],
        depth_axis=measurement.depth_axis,
    )


def _score_rois(rois: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Return the `scores` table of `rois`, with a block of rows for each contrast of `model`."""
    features = rois[FEATURES].to_numpy(float)
    tables = []
    for contrast in model.contrasts:
        decisions = contrast.classifier(features)
        table = rois[_METADATA_COLUMNS].assign(
            classifier=contrast.condition,
            decision=decisions,
            texture_index=contrast.projection(features),
            predicted=np.where(decisions > 0, contrast.condition, contrast.control),
        )
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _compute_sammon_map(rois: pd.DataFrame, model: Model | None) -> pd.DataFrame:
    """Map evenly spaced `rois` to a plane, by the distances of the only classifier of `model` or by all features."""
    rois = rois[:: math.ceil(len(rois) / _MAX_SAMMON_POINT_COUNT)]
    features = rois[FEATURES].to_numpy(float)
    # The distances of a classifier with one feature would put all points on a line.
    if model is not None and len(model.contrasts) == 1 and len(model.contrasts[0].classifier.columns) > 1:
        distances = model.contrasts[0].classifier.compute_distances(features)
    else:
        scores = Standardiser.from_features(features)(features)
        distances = cdist(scores, scores).astype(np.float32)
    first_axis, second_axis = np.asarray(ops.sammon(distances).points).T
    return rois[_METADATA_COLUMNS].assign(first_axis=first_axis, second_axis=second_axis)


def _generate_notes(rois: pd.DataFrame, has_reference: bool) -> Iterator[str]:
    """Yield the caveats on `rois`. `has_reference` is true if there is a control or a saved model."""
    if rois["depth_axis"].nunique() > 1:
        yield "The detected depth axis differs between volumes (see rois.csv). If it is the same, pass --depth-axis."
    if rois["levelled"].nunique() > 1:
        yield "A coverslip was detected in some volumes and not in others. rois.csv shows which were levelled."
    incomplete_count = rois[FEATURES].isna().any(axis=1).sum()
    if incomplete_count:
        yield (
            f"In {incomplete_count} ROIs no co-occurrence pair fits along some axis, so those features are empty and "
            "no classifier uses them. A smaller --offset-px would fill them."
        )
    if not has_reference and rois["condition"].nunique() > 1:
        yield "Pass --control to compare the conditions with each other."
