"""The heart assay's settings, and those of its training."""

from dataclasses import dataclass
from typing import Literal

from cytojax.assays.common.command import CommandSpec
from cytojax.errors import require_choice
from cytojax.train.config import BaseTrainSettings, TrainConfig

CITATION = "Akerberg et al., Disease Models & Mechanisms (2019), doi 10.1242/dmm.040188"
SHIPPED_MODEL = "heart_simulated"

CLASSES = ["background", "atrium", "ventricle"]
"""The name of each label value."""
CHAMBERS = CLASSES[1:]
"""The order of every array axis over chambers."""
ATRIUM_LABEL = 1
VENTRICLE_LABEL = 2
CHAMBER_LABELS = (ATRIUM_LABEL, VENTRICLE_LABEL)
LABEL_COLOURS = {ATRIUM_LABEL: "#cc79a7", VENTRICLE_LABEL: "#56b4e9"}
COLOUR_LEGEND = "The atrium is purple and the ventricle blue."

INPUT_SIZE_PX = 160
"""The height and width of the network's input."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `cytojax heart`."""

    control: str | None = None
    """The control condition. By default, the one with dose 0; if there is none, every pair is compared."""
    model: str = SHIPPED_MODEL
    """The name of a shipped model, or a directory that `cytojax train heart` made."""
    rate_only: bool = False
    """Measure only the heart rate, with no model. It suits any movie of a beating heart, bright-field included."""


_PRESET_CONFIGS = {
    "compact": TrainConfig(
        epochs=12, steps_per_epoch=250, batch_size=8, learning_rate=4e-3, weight_decay=0.05, patience=10
    ),
    "paper": TrainConfig(
        epochs=60, steps_per_epoch=30, batch_size=16, learning_rate=1e-2, schedule="steps", patience=15
    ),
}


@dataclass(frozen=True, kw_only=True)
class TrainSettings(BaseTrainSettings):
    """The options of `cytojax train heart`. A value of None is taken from the preset."""

    preset: Literal["compact", "paper"] = "compact"
    """compact is the shipped size, and suits a CPU. paper has the paper's size and class weights."""
    validation_share: float = 0.15
    """The fraction of subjects, or else of files, that is held out to select the best epoch."""

    def __post_init__(self) -> None:
        require_choice(self, "preset", _PRESET_CONFIGS)
        super().__post_init__()

    def get_preset_config(self, example_count: int) -> TrainConfig:
        """Return the hyperparameters of `preset`, which do not depend on `example_count`."""
        return _PRESET_CONFIGS[self.preset]


COMMAND = CommandSpec(
    assay_class="cytojax.assays.heart.assay:HeartAssay",
    settings_type=Settings,
    summary="Measure a zebrafish heart's rate, chamber volumes, ejection fraction and output.",
    example="cytojax heart embryo1 embryo2 --stack --z-step-um 2 --out results",
    input_help="Recordings with a movie at each depth, directories of them, or sample sheets with a file column.",
)
