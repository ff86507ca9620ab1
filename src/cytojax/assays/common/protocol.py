"""The interface through which `analyse` and the commands run every assay."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from cytojax.assays.common.design import Sample, StudyDesign
from cytojax.assays.common.sinks import ImageSink
from cytojax.io.lazy_array import LazyArray
from cytojax.io.options import Calibration
from cytojax.report.page import Page


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    """How an assay's files and sample sheets are read."""

    default_axis: str
    """What an unlabelled stack axis is: `t`, `z`, or `zt` for a movie at each depth."""
    colour: bool = False
    """Whether slices get a last axis of 1 or 3 colours."""
    has_start_time: bool = True
    """Whether the sheet's `time` is parsed into `start_h`. If not, that column may hold any text."""
    memory_advice: str = "crop the image, or measure it on a machine with more"
    """What the user can do if a sample exhausts the memory."""


@dataclass(frozen=True, kw_only=True)
class StudyResults:
    """The base of each assay's `Results`. A command writes each `DataFrame` field to `<field>.csv`."""

    chosen: dict[str, Any]
    """The JSON values that were estimated from the data. Pass them back as settings to treat new data alike."""
    notes: list[str]
    """Caveats for a reader of the results."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that this study has, by field name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, pd.DataFrame)}


class DemoStudy(NamedTuple):
    """A simulated experiment for `cytojax demo`."""

    samples: Iterable[tuple[dict[str, Any], np.ndarray]]
    """Each sample's sheet row, with at least `condition` and `subject`, and its `(t, z, y, x)` pixels."""
    calibration: Calibration
    """The calibration of every sample."""
    settings: Any
    """The settings with which to analyse it."""


class Assay[M, R: StudyResults](Protocol):
    """An analysis in two steps: each sample is measured independently, and then the study is summarised.

    An implementation subclasses this, is constructed from its settings alone, and holds its loaded models. `M` is a
    frozen dataclass of arrays, numbers, strings and containers of them, so that it can be cached without pickle.
    """

    name: ClassVar[str]
    """The name of the package and of the command."""
    measurement_type: ClassVar[type]
    """The class `M`."""
    input_spec: InputSpec
    """How files and sample sheets are read."""
    settings: Any
    """The settings in effect, which `run.json` records. They have a `control` field."""

    def read_annotations(self, files: Any, image_paths: Sequence[Path]) -> Sequence[Any]:
        """Return a `Sample.annotation` for each of `image_paths`, from the command's annotation `files`."""
        return [None] * len(image_paths)

    def validate_design(self, design: StudyDesign) -> None:
        """Raise `InputError`, before anything is measured, if the settings do not suit `design`."""
        del design

    def get_cache_key(self, sample: Sample) -> Any:
        """Return, as JSON values, everything but the pixels on which the measurement of `sample` depends."""

    def measure_sample(self, volume: LazyArray, sample: Sample) -> M:
        """Measure one sample, reading `volume` in slices. Several threads may call this at once.

        Args:
            volume: `(t, z, y, x)` from a command; from `analyse`, the user's array, which may have fewer axes.
            sample: Its calibration and annotation.

        Raises:
            InputError: The sample cannot be measured. A command reports it and continues with the others.
        """

    def summarise_study(self, measurements: Sequence[M], design: StudyDesign, sink: ImageSink | None) -> R:
        """Build the study's tables. It runs even if every measurement is cached, so a resumed run equals a fresh one.

        Args:
            measurements: One for each sample. Indexing may load from disk, so do not keep them all in memory.
            design: The samples and their conditions.
            sink: Receives each label image and other file once, unless it is `None`.
        """

    def build_report(self, results: R, design: StudyDesign) -> Page:
        """Return the report of `results`. Each of `design.samples` can reopen its pixels for overlays."""

    @staticmethod
    def simulate_demo(seed: int) -> DemoStudy | None:
        """Return the assay's experiment for `cytojax demo`, or `None` to stay out of the demo."""
        return None
