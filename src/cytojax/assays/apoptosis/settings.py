"""The settings of the apoptosis assay and of its training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from cytojax.assays.common.command import CommandSpec
from cytojax.errors import InputError, require_choice, require_fraction, require_minimum, require_positive
from cytojax.train.config import BaseTrainSettings, TrainConfig

CITATION = "Pulfer et al., eLife (2024), doi 10.7554/eLife.90502"
CLASSES = ("other", "death")
TIME_UNITS_PER_WINDOW = 8
"""The network measures time in eighths of the window, which is the span of the five frames of a sequence."""

PresetName = Literal["in_vitro", "in_vivo"]
Architecture = Literal["transformer", "cnn", "cnn3d", "conv_lstm"]


class Preset(NamedTuple):
    """The defaults for one kind of movie."""

    model: str
    """The name of the shipped model."""
    window_min: float
    """The duration of a sequence, in minutes."""
    threshold: float
    """The probability that a detection must exceed."""


PRESETS = {"in_vitro": Preset("in_vitro_simulated", 40, 0.8), "in_vivo": Preset("in_vivo_simulated", 4, 0.95)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `cytojax apoptosis`. A value of None is taken from the model or estimated from the movie."""

    preset: PresetName = "in_vitro"
    """in_vitro is for stained nuclei in a monolayer, and in_vivo for labelled leukocytes in a tissue."""
    model: str | None = None
    """A directory from `cytojax train apoptosis`, or a shipped model's name, to use instead of the preset's model."""
    control: str | None = None
    """The control condition. The default is the condition of dose 0; without one, every pair is compared."""
    at_h: tuple[float, ...] = ()
    """Times in hours at which to fit the dose response, in addition to the end of the study."""
    cell_size_px: float | None = None
    """The typical diameter of a nucleus or a cell, in pixels. By default, it is estimated for each movie."""
    window_min: float | None = None
    """The minutes spanned by the five frames that are classified together: 40 in vitro, 4 in vivo."""
    threshold: float | None = None
    """The probability that a detection must exceed. The shipped models use 0.8 in vitro and 0.95 in vivo."""
    overlap: float = 0.1
    """The intersection over union above which the less probable of two detections in a frame is suppressed."""
    link_cells: float = 0.6
    """The maximum displacement between consecutive detections of an event, in cell diameters."""
    gap: int = 3
    """The maximum number of consecutive steps without a detection in an event. A step is an eighth of the window."""
    least_detections: int = 2
    """The minimum number of detections in an event."""
    neighbour_cells: float = 5
    """With --tracks, the maximum distance of a neighbour from an event at its onset, in cell diameters."""
    seed: int = 0
    """Seeds the random positions that are the baseline for localisation scores."""

    def __post_init__(self) -> None:
        require_choice(self, "preset", PRESETS)
        require_positive(self, "cell_size_px", "window_min", "link_cells", "least_detections", "neighbour_cells")
        require_fraction(self, "threshold")
        require_minimum(self, 0, "gap")
        if not 0 <= self.overlap <= 1:
            raise InputError(f"overlap must lie between 0 and 1, not {self.overlap}")

    @property
    def model_name(self) -> str:
        """`model`, or else the name of the preset's shipped model."""
        return self.model or PRESETS[self.preset].model


_TRAIN_CONFIG_BY_SIZE = {
    "compact": TrainConfig(epochs=12, steps_per_epoch=200, batch_size=64, learning_rate=2e-3, weight_decay=0.05),
    "paper": TrainConfig(
        epochs=200, batch_size=32, learning_rate=1e-4, schedule="constant", patience=15, plateau_patience=5
    ),
}


@dataclass(frozen=True, kw_only=True)
class TrainSettings(BaseTrainSettings):
    """The options of `cytojax train apoptosis`. A value of None is taken from the size, the preset or `model`."""

    preset: PresetName = "in_vitro"
    """Sets the window and the threshold of a new model. A fine-tuned model keeps those that it has."""
    size: Literal["compact", "paper"] = "compact"
    """compact is the size of the shipped models. paper is the paper's network and schedule, for an accelerator."""
    architecture: Architecture = "transformer"
    """The Conv-Transformer, or one of the paper's three baselines."""
    cell_size_px: float | None = None
    """The typical diameter of a nucleus or a cell, in pixels. By default, it is estimated for each movie."""
    window_min: float | None = None
    """The minutes spanned by the five frames that are classified together."""
    rounds: int = 3
    """The number of rounds of hard-negative mining into which the epochs are divided."""

    def __post_init__(self) -> None:
        require_choice(self, "preset", PRESETS)
        require_choice(self, "size", _TRAIN_CONFIG_BY_SIZE)
        require_choice(self, "architecture", get_args(Architecture))
        require_positive(self, "cell_size_px", "window_min", "rounds")
        super().__post_init__()

    def get_preset_config(self, example_count: int) -> TrainConfig:
        """Return the hyperparameters of `size`, which do not depend on `example_count`."""
        return _TRAIN_CONFIG_BY_SIZE[self.size]


@dataclass(frozen=True, kw_only=True)
class AnnotationFiles:
    """Optional files that annotate the movies."""

    tracks: Path | None = None
    """A table of cell tracks (file, track, frame, y, x in pixels), to measure each event's neighbours."""


COMMAND = CommandSpec(
    assay_class="cytojax.assays.apoptosis.assay:ApoptosisAssay",
    settings_type=Settings,
    summary="Detect where and when cells die, and fit the dose response.",
    example="cytojax apoptosis samples.csv --frame-interval-s 300 --at-h 5 --out results",
    input_help="Movies, directories of movies, or sample sheets (CSV or xlsx) with a file column.",
    annotation_files_type=AnnotationFiles,
)
