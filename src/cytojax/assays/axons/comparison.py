"""The statistics of section 2.16 of the paper. The statistical unit is the replicate."""

import itertools

import numpy as np
import pandas as pd

from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.tables import PATTERN_AREA_COLUMNS, add_pattern_percentages
from cytojax.assays.axons.time_course import CURVE_COLUMNS, ENDPOINT_COLUMNS, REPLICATE_KEYS
from cytojax.stats.groups import compare_measures
from cytojax.stats.linear import assign_blocks, estimate_effect
from cytojax.stats.repeated import find_departure, run_repeated_anova

PATTERN_MEASURES = ["percent", "percent_of_axon"]
_DEPARTURE_COLUMNS = ["measure", "condition", "control", "time", "time_unit", "difference", "p_value", "note"]


def compare_conditions(replicates: pd.DataFrame, course: pd.DataFrame, control: str | None) -> dict[str, pd.DataFrame]:
    """Return those of the tables `tests`, `comparisons`, `repeated` and `departures` that `replicates` supports."""
    tables = compare_measures(replicates, ENDPOINT_COLUMNS, control)
    units = replicates[replicates["condition"] != ""]
    units = units.assign(block=assign_blocks(units)).set_index(REPLICATE_KEYS, drop=False).rename_axis([None, None])
    treatments = [name for name in units["condition"].unique() if name != control]
    units_with_curves = units[units["start"].notna()]
    if units_with_curves["condition"].nunique() < 2:
        return tables

    anova_rows = []
    departure_rows = []
    for measure in CURVE_COLUMNS:
        curves = course.pivot(index=REPLICATE_KEYS, columns="time", values=measure)
        curves = curves.reindex(units_with_curves.index).dropna(how="all")
        curve_units = units_with_curves.loc[curves.index]
        complete_times = curves.dropna(axis=1)
        if complete_times.shape[1] > 1 and curve_units["condition"].nunique() > 1:
            anova_rows += [
                {"measure": measure} | row for row in run_repeated_anova(complete_times.to_numpy(), curve_units)
            ]
        if control:
            for treatment in treatments:
                departure = find_departure(curves, curve_units, treatment, control, len(treatments))
                departure_rows.append({"measure": measure, "condition": treatment, "control": control} | departure)
    if anova_rows:
        anova = pd.DataFrame(anova_rows)
        note = "too few subjects, no variation, or conditions that coincide with batches"
        tables["repeated"] = anova.assign(note=np.where(anova["f"].isna(), note, ""))
    if departure_rows:
        departures = pd.DataFrame(departure_rows, columns=_DEPARTURE_COLUMNS)
        tables["departures"] = departures.assign(time_unit=course["time_unit"].iloc[0])
    return tables


def pool_patterns(patterns: pd.DataFrame) -> pd.DataFrame:
    """Return the percentages of each replicate and pattern, from the summed areas in `patterns` (eq. 15)."""
    areas = patterns.groupby([*REPLICATE_KEYS, "pattern"], sort=False)[PATTERN_AREA_COLUMNS].sum(min_count=1)
    return add_pattern_percentages(areas).reset_index()


def fit_dose_regressions(replicates: pd.DataFrame, pooled_patterns: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the tables `regressions` and `slopes` of `pooled_patterns` on dose; none without doses or patterns.

    One replicate gives all four patterns, so two slopes are compared by regressing the difference of the patterns.
    """
    units = replicates.assign(block=assign_blocks(replicates)).dropna(subset="dose").set_index(REPLICATE_KEYS)
    if units["dose"].nunique() < 2 or pooled_patterns["mask_px"].isna().all():
        return {}
    pairs = pd.DataFrame(itertools.combinations(PATTERNS, 2), columns=["pattern", "other"])
    regressions = []
    slopes = []
    for measure in PATTERN_MEASURES:
        values = pooled_patterns.pivot(index=REPLICATE_KEYS, columns="pattern", values=measure).reindex(units.index)
        differences = values[pairs["pattern"]].to_numpy() - values[pairs["other"]].to_numpy()
        regressions.append(
            _fit_dose_slopes(values[PATTERNS].to_numpy(), units, measure, pd.DataFrame({"pattern": PATTERNS}))
        )
        slopes.append(_fit_dose_slopes(differences, units, measure, pairs))
    return {"regressions": pd.concat(regressions, ignore_index=True), "slopes": pd.concat(slopes, ignore_index=True)}


def _fit_dose_slopes(responses: np.ndarray, units: pd.DataFrame, measure: str, names: pd.DataFrame) -> pd.DataFrame:
    """Return the slope on dose of each column of `responses`, which has a row of `names`, and a row for each unit."""
    effect = estimate_effect(responses, units["dose"].to_numpy(), units["block"])
    table = names.assign(
        slope=effect.size,
        margin_95=effect.margin,
        p_value=effect.p_value,
        subjects=np.isfinite(responses).sum(axis=0),
    )
    table.insert(0, "measure", measure)
    note = "too few replicates have a value, it never varies, or the doses coincide with batches"
    return table.assign(note=np.where(table["p_value"].isna(), note, ""))
