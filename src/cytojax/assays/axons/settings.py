"""The settings of the axon assay, and the training settings and presets of its two networks."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from cytojax.assays.common.command import CommandSpec
from cytojax.errors import InputError, require_choice, require_fraction, require_minimum, require_positive
from cytojax.train.config import BaseTrainSettings, TrainConfig

CITATION = "Palumbo et al., Cells 10:2539 (2021)"
IMAGENET_ENCODER = "microsoft/resnet-50"
SHIPPED_MODEL = "axons_simulated"
SHIPPED_PATTERN_MODEL = "patterns_simulated"
WINDOW_PX = 1536
_MIN_CROP_PX = 32


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The models and options with which axons are measured and compared."""

    control: str | None = None
    """The condition that the others are compared with. By default that of dose 0, or else every pair is compared."""
    model: str = SHIPPED_MODEL
    """The segmentation model: a shipped name, or a directory from `cytojax train axons`."""
    pattern_model: str = SHIPPED_PATTERN_MODEL
    """The pattern model: a shipped name, or a directory from `cytojax train patterns`."""
    unrelated: bool = False
    """The frames of a file show different fields, so they are not aligned and get no patterns."""
    save_aligned: bool = False
    """Also write each drift-corrected movie, which matches the label images pixel for pixel."""
    seed: int = 0
    """Seeds the t-SNE embedding and the clustering of the pattern windows."""
    window_px: int = WINDOW_PX
    """The maximum side of the network's input window. Lower it to save memory; the results do not change."""

    def __post_init__(self) -> None:
        require_minimum(self, 0, "seed")
        require_positive(self, "window_px")


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The architecture, augmentation and hyperparameters with which the segmentation network is trained."""

    is_compact: bool
    """Whether the network is the compact u-net rather than the one with a ResNet-50 encoder."""
    encoder: str | None
    """The source of the encoder's initial weights, or `None` for random ones."""
    crop_px: int
    """The side of a training crop."""
    steps_per_epoch: int | None
    """Batches between validations. If `None`, an epoch has one crop for each training image."""
    config: TrainConfig
    """The other hyperparameters."""
    max_degrees: float = 180
    """The maximum rotation of a crop, in either direction."""
    max_zoom: float = 1.2
    """The maximum factor by which a crop is enlarged or reduced."""
    unwarped_fraction: float = 0.5
    """The fraction of crops that are not warped. Warping blurs the noise and hides a constant offset of the labels."""
    tone_strength: float = 0.5
    """The `strength` of `ops.random_tone`."""
    is_balanced: bool = True
    """Whether to add Dice losses to the cross-entropy, centre some crops on rare classes and fit the threshold."""


PRESETS = {
    "compact": Preset(
        is_compact=True,
        encoder=None,
        crop_px=128,
        steps_per_epoch=250,
        config=TrainConfig(epochs=34, batch_size=8, learning_rate=4e-3, weight_decay=0.05, patience=15),
    ),
    "resnet50": Preset(
        is_compact=False,
        encoder=IMAGENET_ENCODER,
        crop_px=256,
        steps_per_epoch=100,
        config=TrainConfig(members=8, epochs=40, batch_size=8, learning_rate=1e-3, weight_decay=0.01, patience=20),
    ),
    "paper": Preset(
        is_compact=False,
        encoder=IMAGENET_ENCODER,
        crop_px=512,
        steps_per_epoch=None,
        config=TrainConfig(members=8, epochs=180, batch_size=4, learning_rate=1e-3, schedule="steps"),
        max_degrees=90,
        max_zoom=1,
        unwarped_fraction=0,
        tone_strength=0,
        is_balanced=False,
    ),
}


@dataclass(frozen=True, kw_only=True)
class TrainSettings(BaseTrainSettings):
    """The training settings of the segmentation network. A value of None is taken from the preset."""

    preset: Literal["compact", "resnet50", "paper"] = "compact"
    """compact suits a CPU. resnet50 is a large ensemble for accelerators. paper is that with the paper's settings."""
    teacher: str | None = None
    """Distil this model: train on its predictions wherever there is no label."""
    encoder: str | None = None
    """ImageNet weights for a ResNet-50: a Hugging Face name, a .safetensors file, or none."""
    crop_px: int | None = None
    """The side of a training crop, in pixels."""
    store: str | None = None
    """Keep the prepared images in this tensorstore directory or gs:// URI. A set over 2 GB gets a temporary one."""

    def __post_init__(self) -> None:
        require_choice(self, "preset", PRESETS)
        require_minimum(self, _MIN_CROP_PX, "crop_px")
        if self.model and self.encoder:
            raise InputError(f"--model {self.model} already has an encoder; omit --encoder {self.encoder}")
        super().__post_init__()

    def get_preset_config(self, example_count: int) -> TrainConfig:
        """Return the preset's hyperparameters for `example_count` training images."""
        preset = PRESETS[self.preset]
        batch_size = self.batch_size or preset.config.batch_size
        steps_per_epoch = preset.steps_per_epoch or math.ceil(example_count / batch_size)
        return dataclasses.replace(preset.config, steps_per_epoch=steps_per_epoch)


_PATTERN_PRESETS = {
    # A LAMB update is proportional to the layer's norm. At the paper's rate, the weights grow until a long run stalls.
    "compact": TrainConfig(
        epochs=12, steps_per_epoch=100, batch_size=128, optimiser="lamb", learning_rate=0.003, weight_decay=0.05
    ),
    "paper": TrainConfig(
        epochs=60,
        steps_per_epoch=8,
        batch_size=128,
        optimiser="lamb",
        learning_rate=0.01,
        weight_decay=1e-4,
        schedule="steps",
        schedule_stages=4,
    ),
}


@dataclass(frozen=True, kw_only=True)
class PatternSettings(BaseTrainSettings):
    """The training settings of the pattern network. A value of None is taken from the preset."""

    preset: Literal["compact", "paper"] = "compact"
    """compact is the shipped size. paper has the paper's size, dropout and schedule."""
    folds: int = 10
    """Score the method by cross-validation over subjects or clips, with one training run a fold. 0 disables it."""
    dropout: float | None = None
    """The dropout rate between the GRU layers."""
    eroded_share: float = 0.5
    """The fraction of training windows that come from copies of the clips with eroded axons."""

    def __post_init__(self) -> None:
        require_choice(self, "preset", _PATTERN_PRESETS)
        require_fraction(self, "dropout", "eroded_share", allow_zero=True)
        super().__post_init__()

    def get_preset_config(self, example_count: int) -> TrainConfig:
        """Return the preset's hyperparameters, which do not depend on `example_count`."""
        return _PATTERN_PRESETS[self.preset]


COMMAND = CommandSpec(
    assay_class="cytojax.assays.axons.assay:AxonsAssay",
    settings_type=Settings,
    summary="Measure axon degeneration: swellings and fragments over time, and the four patterns.",
    example="cytojax axons samples.csv --control vehicle --out results",
    input_help="Movies or stills, directories of them, or sample sheets (CSV or xlsx) with a file column.",
)
