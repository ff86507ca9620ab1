"""The design of a study: its samples, and their conditions, subjects, batches, doses and times."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from cytojax.errors import InputError
from cytojax.io import quantities
from cytojax.io.lazy_array import LazyArray
from cytojax.io.options import CALIBRATION_NAMES, Calibration

type SampleColumns = pd.DataFrame | Mapping[str, Any] | None
"""A sample sheet's columns with one row for each sample, as a table or a dictionary of lists; or none."""


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One image or recording. It holds no pixels, so a study of any size can keep a list of these."""

    calibration: Calibration
    """Its pixel size, z step and frame interval, where they are known."""
    open_volume: Callable[[], LazyArray]
    """Opens its pixels again."""
    annotation: Any = None
    """What the user supplied beside the pixels, such as ROI masks or cell tracks."""


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """The samples of a study and their grouping, which is derived in the same way for every assay."""

    table: pd.DataFrame
    """A row for each sample: `file`, `scene`, `condition`, `subject`, `batch`, the calibration and the sheet's other
    columns, with `dose` and `start_h` as numbers. A missing number is NaN."""
    sheet: pd.DataFrame
    """The same rows before doses and times were interpreted."""
    control: str | None
    """The control condition, if there is one."""
    dose_unit: str
    """The unit of `dose`, or an empty string."""
    samples: Sequence[Sample] = ()
    """The samples in the order of `table`. It is empty until they have been opened."""

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame,
        control: str | None,
        samples: Sequence[Sample] = (),
        *,
        require_control: bool = True,
        parse_times: bool = True,
    ) -> Self:
        """Interpret a sample table. Each dose is a separate condition.

        Args:
            table: From `build_sample_table`.
            control: The control condition, in any letter case. By default, the only condition of dose 0.
            samples: The samples in the order of `table`.
            require_control: If false, a `control` without a sample is kept for the comparisons to report. That happens
                when none of its files could be read.
            parse_times: If false, the `time` column is not interpreted and `start_h` is NaN.

        Raises:
            InputError: A dose or a time cannot be parsed, or no sample has the condition `control`.
        """
        doses, dose_unit = quantities.parse_doses(table)
        dose_labels = doses.map(lambda dose: "" if np.isnan(dose) else f"{dose:g} {dose_unit}".strip()).astype(str)
        needs_label = (doses.groupby(table["condition"]).transform("nunique") > 1) | (table["condition"] == "")
        conditions = (table["condition"] + " " + dose_labels).str.strip().where(needs_label, table["condition"])
        if control is None:
            untreated_conditions = conditions[doses == 0].unique()
            control = untreated_conditions[0] if len(untreated_conditions) == 1 else None
        else:
            try:
                control = _match_condition(control, conditions)
            except InputError:
                if require_control:
                    raise
        start_h = quantities.parse_hours(table) if parse_times else np.nan
        interpreted = table.assign(condition=conditions, dose=doses, start_h=start_h)
        return cls(table=interpreted, sheet=table, control=control, dose_unit=dose_unit, samples=samples)

    def concatenate_tables(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Concatenate `tables`, one for each sample, with `file` first and `scene`, `condition` and `subject` last."""
        combined = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
        sample_indices = np.repeat(range(len(tables)), [len(table) for table in tables])
        sample_rows = self.table.iloc[sample_indices].reset_index(drop=True)
        return pd.concat([sample_rows[["file"]], combined, sample_rows[["scene", "condition", "subject"]]], axis=1)


def build_sample_table(columns: SampleColumns, sample_count: int) -> pd.DataFrame:
    """Return `columns` as a table of `sample_count` rows, with defaults for every column that assays rely on.

    Without a `file`, a sample is named by its index. Without a `subject`, each file is a separate subject.
    """
    table = pd.DataFrame(index=range(sample_count)) if columns is None else pd.DataFrame(columns).reset_index(drop=True)
    if len(table) != sample_count:
        raise InputError(f"samples has {len(table)} rows, but there are {sample_count} images")
    defaults = {"file": table.index, "scene": 0, "condition": "", "subject": "", "batch": ""}
    defaults |= dict.fromkeys(CALIBRATION_NAMES, np.nan)
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    for name in ("file", "condition", "subject", "batch"):
        table[name] = table[name].astype(object).fillna("").astype(str)
    table["subject"] = table["subject"].where(table["subject"] != "", table["file"])
    table = table.astype(dict.fromkeys(CALIBRATION_NAMES, float))
    if "frame_times_s" in table:
        intervals = [np.median(np.diff(times)) if np.ndim(times) else np.nan for times in table["frame_times_s"]]
        table["frame_interval_s"] = table["frame_interval_s"].fillna(pd.Series(intervals))
        if not np.isfinite(intervals).any():
            table = table.drop(columns="frame_times_s")
    return table[[*defaults, *(name for name in table if name not in defaults)]]


def compute_frame_times_s(sample_row: pd.Series, frame_count: int) -> np.ndarray:
    """Return `frame_count` times in seconds from the first frame of `sample_row`; NaN if its interval is unknown."""
    times = sample_row.get("frame_times_s")
    if not np.ndim(times):
        return np.arange(frame_count) * sample_row["frame_interval_s"]
    if len(times) != frame_count:
        raise InputError(f"{sample_row['file']} has {frame_count} frames, but frame_times_s has {len(times)} values")
    return np.subtract(times, times[0], dtype=float)


def _match_condition(control: str, conditions: Iterable[str]) -> str:
    """Return the condition that `control` names, ignoring letter case if that is unambiguous."""
    names = sorted(set(conditions) - {""})
    if control in names:
        return control
    matches = [name for name in names if name.casefold() == control.strip().casefold()]
    if len(matches) == 1:
        return matches[0]
    advice = f"choose from {', '.join(names)}" if names else "list the images in a sheet with a condition column"
    raise InputError(f"no sample has the control condition {control!r}; {advice}")
