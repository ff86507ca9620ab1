"""Compare each condition with the control: SVM classification, feature ranking and Fisher projections."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from cytojax.assays.spots.features import FEATURES
from cytojax.assays.spots.settings import Settings
from cytojax.errors import InputError
from cytojax.runtime.progress import track_progress
from cytojax.stats.classifiers import fit_fisher_discriminant, fit_tuned_svm
from cytojax.stats.design import TwoGroupDesign, select_contrast
from cytojax.stats.permutation import compute_permutation_p_value
from cytojax.stats.ranking import rank_features
from cytojax.stats.validation import cross_validate_decisions, score_decisions

_SVM_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)
_SVM_SIGMAS = (0.2, 1.0, 2.0, 4.0, 7.0, 12.0, 22.0, 40.0)
_PAPER_SVM_SIGMAS = tuple(step / 5 for step in range(1, 201))
_CROSS_VALIDATION_REPEATS = 2
_SCORE_COLUMNS = ["balanced_accuracy", "auc", "p_value", "q_value", "majority_rate"]
_DETAIL_COLUMNS = ["subjects", "control_subjects", "svm_penalty", "svm_sigma", "note"]


def compare_conditions(sections: pd.DataFrame, control: str, settings: Settings) -> dict[str, pd.DataFrame]:
    """Compare every other condition with the control.

    Args:
        sections: A row for each section, with `FEATURES`, `frame`, `z`, and its sample's `file`, `scene`, `condition`,
            `subject` and `batch`.
        control: The control condition.
        settings: Supplies `paper_svm` and `seed`.

    Returns:
        Tables by their field name in `Results`. There is only `classification` if no condition could be compared.
    """
    features = _build_feature_matrix(sections)
    rows = []
    tables = defaultdict(list)
    for condition in track_progress(_list_tested_conditions(sections, control), "Classifying"):
        pair = {"condition": condition, "control": control}
        try:
            indices, design = select_contrast(sections, condition, control)
        except InputError as error:
            rows.append(pair | {"note": str(error)})
            continue
        row, pair_tables = _compare_pair(sections, features, indices, design, condition, control, settings)
        rows.append(pair | row)
        for name, table in pair_tables.items():
            tables[name].append(table.assign(**pair)[[*pair, *table.columns]])

    classification = pd.DataFrame(rows, columns=["condition", "control", *_SCORE_COLUMNS, *_DETAIL_COLUMNS])
    p_values = classification["p_value"].dropna()
    classification["q_value"] = pd.Series(false_discovery_control(p_values.to_numpy(float)), p_values.index)
    dtypes = dict.fromkeys(_SCORE_COLUMNS, "float64") | {"subjects": "Int64", "control_subjects": "Int64"}
    combined_tables = {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}
    return {"classification": classification.astype(dtypes)} | combined_tables


def score_untuned_svm(sections: pd.DataFrame, control: str, seed: int) -> Iterator[tuple[str, float]]:
    """Yield each condition of `sections` and its held-out balanced accuracy against `control`, with no grid search."""
    features = _build_feature_matrix(sections)
    fit_svm = partial(fit_tuned_svm, penalties=[1], sigmas=[np.sqrt(len(FEATURES))], weight_features=True)
    for condition in _list_tested_conditions(sections, control):
        try:
            indices, design = select_contrast(sections, condition, control)
        except InputError:  # The classification table gives the reason.
            continue
        decisions = cross_validate_decisions(
            fit_svm, features[indices], design, repeats=_CROSS_VALIDATION_REPEATS, seed=seed
        )
        yield condition, score_decisions(decisions, design).balanced_accuracy


def _compare_pair(
    sections: pd.DataFrame,
    features: np.ndarray,
    indices: np.ndarray,
    design: TwoGroupDesign,
    condition: str,
    control: str,
    settings: Settings,
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the classification row and the other tables for `condition`, from the `sections` at `indices`."""
    fit_svm = partial(
        fit_tuned_svm,
        penalties=_SVM_PENALTIES,
        sigmas=_PAPER_SVM_SIGMAS if settings.paper_svm else _SVM_SIGMAS,
        weight_features=not settings.paper_svm,
        seed=settings.seed,
    )
    pair_features = features[indices]
    decisions = cross_validate_decisions(
        fit_svm, pair_features, design, repeats=_CROSS_VALIDATION_REPEATS, seed=settings.seed
    )
    scores = score_decisions(decisions, design)
    final_svm = fit_svm(pair_features, design)
    control_subject_count, subject_count = design.count_subjects()
    excluded_count = sections["condition"].eq(condition).sum() - design.label.sum()
    row = {
        "balanced_accuracy": scores.balanced_accuracy,
        "auc": scores.auc,
        "p_value": compute_permutation_p_value(pair_features, design, seed=settings.seed),
        "majority_rate": scores.majority_rate,
        "subjects": subject_count,
        "control_subjects": control_subject_count,
        "svm_penalty": final_svm.penalty,
        "svm_sigma": final_svm.sigma,
        "note": f"{excluded_count} sections left out: their batch has no control" if excluded_count else "",
    }
    pair_sections = sections.iloc[indices].rename(columns={"condition": "actual"})
    class_pairs = pd.MultiIndex.from_product([[control, condition]] * 2, names=["actual", "predicted"])
    tables = {
        "decisions": pair_sections[["file", "scene", "frame", "z", "subject", "actual"]].assign(decision=decisions),
        "confusion": class_pairs.to_frame(index=False).assign(subjects=scores.confusion.ravel()),
        "ranking": rank_features(pair_sections[FEATURES], design),
        "projections": _project_subjects(sections, features, indices, design, settings.seed),
    }
    return row, tables


def _list_tested_conditions(sections: pd.DataFrame, control: str) -> list[str]:
    """Return the named conditions of `sections` other than `control`, sorted."""
    return sorted(set(sections["condition"]) - {control, ""})


def _build_feature_matrix(sections: pd.DataFrame) -> np.ndarray:
    """Return the `FEATURES` of `sections`, with the logarithm of the count because counts vary multiplicatively."""
    return sections[FEATURES].assign(spot_count=np.log1p(sections["spot_count"])).to_numpy(float)


def _project_subjects(
    sections: pd.DataFrame, features: np.ndarray, indices: np.ndarray, design: TwoGroupDesign, seed: int
) -> pd.DataFrame:
    """Project every subject on the Fisher axis of the rows at `indices`. Those rows are projected while held out."""
    projections = fit_fisher_discriminant(features[indices], design)(features)
    projections[indices] = cross_validate_decisions(fit_fisher_discriminant, features[indices], design, seed=seed)
    table = sections[["subject"]].assign(actual=sections["condition"], projection=projections)
    return table[table["actual"] != ""].groupby(["subject", "actual"], as_index=False, sort=False).mean()
