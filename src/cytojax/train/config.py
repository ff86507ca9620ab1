"""The trainer's hyperparameters, and the settings that every `cytojax train` command shares."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from cytojax.errors import InputError, require_choice, require_fraction, require_minimum, require_positive

_FINE_TUNING_RATE_FACTOR = 0.25


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The hyperparameters of `fit`. All of them affect the result, unlike the layout over devices."""

    members: int = 1
    """Networks in the ensemble. They differ in their initial weights, their batches and their augmentation."""
    epochs: int = 30
    """The maximum number of epochs."""
    steps_per_epoch: int = 100
    """Steps between validations. A run can be saved at the end of any epoch."""
    batch_size: int = 8
    """Examples in one member's batch."""
    optimiser: Literal["adam", "lamb"] = "adam"
    """AdamW or LAMB."""
    learning_rate: float = 1e-3
    """The peak learning rate."""
    weight_decay: float = 0
    """Decoupled weight decay."""
    schedule: Literal["cosine", "steps", "constant"] = "cosine"
    """`cosine` warms up for 3% of the run, and at least 20 steps. `steps` divides the rate by 10 after each stage."""
    schedule_stages: int = 3
    """The number of equal stages of the `steps` schedule."""
    patience: int | None = None
    """Stop a member after this many epochs without a lower validation loss."""
    plateau_patience: int | None = None
    """Halve a member's learning rate each time that this many epochs pass without a lower validation loss."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of the arithmetic; weights are always float32. `auto` is bfloat16 on a GPU or a TPU."""
    seed: int = 0
    """Seeds the initial weights, the batches, the augmentation and dropout."""

    def __post_init__(self) -> None:
        require_positive(self, "members", "epochs", "steps_per_epoch", "batch_size", "learning_rate")
        require_positive(self, "schedule_stages", "patience", "plateau_patience")
        require_minimum(self, 0, "seed", "weight_decay")
        require_choice(self, "optimiser", ("adam", "lamb"))
        require_choice(self, "schedule", ("cosine", "steps", "constant"))
        require_choice(self, "precision", ("auto", "float32", "bfloat16"))


@dataclass(frozen=True, kw_only=True)
class BaseTrainSettings:
    """The options of every `cytojax train` command. A value of None is taken from the preset."""

    model: str | None = None
    """Fine-tune this model: a shipped name or a directory. Its architecture and number of members are kept."""
    members: int | None = None
    """Networks in the ensemble."""
    epochs: int | None = None
    """The maximum number of epochs."""
    steps_per_epoch: int | None = None
    """Batches between validations."""
    batch_size: int | None = None
    """Examples in a batch."""
    learning_rate: float | None = None
    """The peak learning rate. Fine-tuning uses a quarter of the preset's."""
    patience: int | None = None
    """Stop a member after this many epochs without a lower validation loss."""
    plateau_patience: int | None = None
    """Halve a member's learning rate after this many epochs without a lower validation loss."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of the arithmetic. auto is bfloat16 on a GPU or a TPU."""
    validation_share: float = 0.12
    """The fraction of subjects, or else of files, that is held out to select the best epoch."""
    folds: int = 0
    """Score the method by cross-validation over subjects or files, with one training run a fold. 0 disables it."""
    seed: int = 0
    """Seeds the splits, the initial weights, the batches and the augmentation."""
    members_per_device: int | None = None
    """Members that train at once on one device. By default as many as fit; lower it if memory runs out."""

    def __post_init__(self) -> None:
        """Validate the shared fields. A subclass validates its preset's name before it calls this."""
        require_fraction(self, "validation_share")
        require_positive(self, "members_per_device")
        if self.folds < 0 or self.folds == 1:
            raise InputError(f"folds must be 0 or at least 2, not {self.folds}")
        self.build_config()

    def get_preset_config(self, example_count: int) -> TrainConfig:
        """Return the preset's hyperparameters for `example_count` training examples. Subclasses implement this."""
        raise NotImplementedError

    def build_config(self, example_count: int = 1, parent_member_count: int | None = None) -> TrainConfig:
        """Return the preset's hyperparameters, overridden by every setting that is not `None`.

        Args:
            example_count: The number of training examples, on which a preset's epoch length may depend.
            parent_member_count: The number of members of `model`, when fine-tuning.
        """
        config = self.get_preset_config(example_count)
        if self.model:
            config = dataclasses.replace(
                config,
                members=parent_member_count or config.members,
                learning_rate=config.learning_rate * _FINE_TUNING_RATE_FACTOR,
            )
        overrides = {field.name: getattr(self, field.name, None) for field in dataclasses.fields(config)}
        return dataclasses.replace(config, **{name: value for name, value in overrides.items() if value is not None})
