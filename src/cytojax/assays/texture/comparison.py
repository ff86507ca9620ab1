"""Compare each condition with the control, or with its own early time points, by classifier and by Texture Index."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cytojax.assays.texture.features import FEATURES
from cytojax.assays.texture.model import Classifier, Contrast, Projection
from cytojax.assays.texture.settings import Settings
from cytojax.assays.texture.texture_index import fit_texture_index
from cytojax.assays.texture.training import fit_classifier
from cytojax.errors import InputError
from cytojax.runtime.progress import track_progress
from cytojax.stats.design import TwoGroupDesign, select_contrast
from cytojax.stats.permutation import compute_permutation_p_value
from cytojax.stats.validation import cross_validate_decisions, score_decisions

REPEAT_COUNT = 3
ROI_KEY_COLUMNS = ["file", "scene", "frame", "roi"]
_EARLY_CLASS = "early times"
_LATE_CLASS = "late"
_CLASSIFICATION_COLUMNS = [
    "condition",
    "control",
    "balanced_accuracy",
    "auc",
    "p_value",
    "majority_rate",
    "subjects",
    "control_subjects",
    "components",
    "note",
]


class _Comparison(NamedTuple):
    """The results for one condition."""

    summary: dict[str, Any]
    """Its row of the `classification` table."""
    tables: dict[str, pd.DataFrame]
    """Its rows of the other tables, by field name of `Results`."""
    contrast: Contrast
    """What was fitted."""


def compare_conditions(
    rois: pd.DataFrame, control: str | None, settings: Settings
) -> tuple[dict[str, pd.DataFrame], list[Contrast]]:
    """Fit and cross-validate a classifier and a Texture Index for each tested condition.

    Args:
        rois: A row for each ROI and frame, with `ROI_KEY_COLUMNS`, `FEATURES`, `condition`, `subject`, `batch` and
            `time_h`.
        control: The control condition. If `None`, each condition with several time points is compared with its start.
        settings: Gives `selection`, `rule` and `seed`.

    Returns:
        The tables by field name of `Results`, and the fitted contrasts. A condition that cannot be compared has only a
        row in `classification`, with the reason as its `note`.
    """
    time_counts = rois.groupby("condition", sort=False)["time_h"].nunique()
    if control:
        conditions = [name for name in time_counts.index if name not in (control, "")]
    else:
        conditions = list(time_counts.index[time_counts > 1])

    summaries = []
    contrasts = []
    table_parts = defaultdict(list)
    for condition in track_progress(conditions, "Classifying"):
        names = {"condition": condition, "control": control or _EARLY_CLASS}
        condition_rois = rois[rois["condition"].isin([condition, control])]
        try:
            comparison = _compare_condition(condition_rois, condition, control, settings)
        except InputError as error:
            summaries.append(names | {"note": str(error)})
            continue
        summaries.append(names | comparison.summary)
        contrasts.append(comparison.contrast)
        for table_name, table in comparison.tables.items():
            table_parts[table_name].append(table.assign(**names)[[*names, *table.columns]])

    tables = {table_name: pd.concat(parts, ignore_index=True) for table_name, parts in table_parts.items()}
    if summaries:
        classification = pd.DataFrame(summaries, columns=_CLASSIFICATION_COLUMNS)
        tables["classification"] = classification.astype({"subjects": "Int64", "control_subjects": "Int64"})
    return tables, contrasts


def _compare_condition(rois: pd.DataFrame, condition: str, control: str | None, settings: Settings) -> _Comparison:
    """Compare `condition` with `control`, given the `rois` of those two."""
    times_h = np.unique(rois["time_h"].dropna())
    if len(times_h) <= 1:
        rois = rois.assign(time_h=times_h[0] if len(times_h) else np.nan)
    elif rois["time_h"].isna().any():
        raise InputError("some of its volumes have a time and others have none")
    class_rois, design = _assign_classes(rois, times_h, condition, control)
    features = class_rois[FEATURES].to_numpy(float)
    fold_classifiers = []

    def fit_rows(train_features: np.ndarray, train_design: TwoGroupDesign) -> Classifier:
        return fit_classifier(
            train_features, train_design, selection=settings.selection, rule=settings.rule, seed=settings.seed
        )

    def fit_fold(train_features: np.ndarray, train_design: TwoGroupDesign) -> Classifier:
        fold_classifiers.append(fit_rows(train_features, train_design))
        return fold_classifiers[-1]

    decisions = cross_validate_decisions(fit_fold, features, design, repeats=REPEAT_COUNT, seed=settings.seed)
    classifier = fit_rows(features, design)
    scores = score_decisions(decisions, design)
    control_subject_count, subject_count = design.count_subjects()
    control_mixture, tested_mixture = classifier.mixtures
    summary = {
        "balanced_accuracy": scores.balanced_accuracy,
        "auc": scores.auc,
        "p_value": compute_permutation_p_value(classifier.scale(features), design, seed=settings.seed),
        "majority_rate": scores.majority_rate,
        "subjects": subject_count,
        "control_subjects": control_subject_count,
        "components": f"{len(tested_mixture.weights)} and {len(control_mixture.weights)}",
        "note": "",
    }

    matched_rois = rois[rois["batch"].isin(class_rois["batch"])]
    index_table, index_tests, projection = _tabulate_texture_index(matched_rois, condition, settings.seed)
    decision_table = class_rois[[*ROI_KEY_COLUMNS, "subject"]].assign(
        actual=class_rois["condition"], decision=decisions
    )
    tables = {
        "decisions": decision_table,
        "selection": _tabulate_selection(classifier, fold_classifiers),
        "index": index_table,
        "index_tests": index_tests,
    }
    return _Comparison(summary, tables, Contrast(condition, control or _EARLY_CLASS, classifier, projection))


def _assign_classes(
    rois: pd.DataFrame, times_h: np.ndarray, condition: str, control: str | None
) -> tuple[pd.DataFrame, TwoGroupDesign]:
    """Return the `rois` to classify, with their class as `condition`, and their design."""
    # A treatment has not yet acted at the start, so the tested class comes from the later half of `times_h`.
    is_late = rois["time_h"] >= times_h[len(times_h) // 2] if len(times_h) > 1 else np.ones(len(rois), bool)
    if control:
        class_rois = rois[is_late]
        indices, design = select_contrast(class_rois, condition, control)
    else:
        class_rois = rois.assign(condition=np.where(is_late, _LATE_CLASS, _EARLY_CLASS))
        indices, design = select_contrast(class_rois, _LATE_CLASS, _EARLY_CLASS)
        if sum(design.count_subjects()) == len(set(design.subject)):
            raise InputError("no subject has both early and late times; add a subject column, or pass --control")
    return class_rois.iloc[indices], design


def _tabulate_selection(classifier: Classifier, fold_classifiers: Sequence[Classifier]) -> pd.DataFrame:
    """Tabulate the features of `classifier`, and then the others that `fold_classifiers` selected, by frequency."""
    fold_counts = Counter(column for fold_classifier in fold_classifiers for column in fold_classifier.columns)
    other_columns = [column for column, _ in fold_counts.most_common() if column not in classifier.columns]
    rows = [
        (FEATURES[column], column in classifier.columns, fold_counts[column] / len(fold_classifiers))
        for column in [*classifier.columns, *other_columns]
    ]
    return pd.DataFrame(rows, columns=["feature", "chosen", "share_of_folds"])


def _tabulate_texture_index(
    rois: pd.DataFrame, condition: str, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, Projection]:
    """Return the index of each subject and time in `rois`, its Holm-corrected tests for `condition`, and its axis."""
    from statsmodels.stats.multitest import multipletests

    unit_columns = ["condition", "subject", "batch", "time_h"]
    unit_means = rois.groupby(unit_columns, sort=False, dropna=False)[FEATURES].mean()
    units = unit_means.index.to_frame(index=False).rename(columns={"condition": "actual"})
    fit = fit_texture_index(units.assign(tested=units["actual"] == condition), unit_means.to_numpy(), seed)

    tests = fit.tests.assign(holm_p_value=np.nan)
    p_values = tests["p_value"].dropna()
    if len(p_values):
        _, holm_p_values, _, _ = multipletests(p_values, method="holm")
        tests.loc[p_values.index, "holm_p_value"] = holm_p_values
    return units.assign(texture_index=fit.values), tests, fit.projection
