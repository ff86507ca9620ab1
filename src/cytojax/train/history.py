"""Early stopping and learning-rate plateaus.

Both are functions of a member's recorded scores alone, so a resumed run makes the same decisions.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from cytojax.train.config import TrainConfig

_MIN_RATE_SCALE = 2.0**-20  # A scale of 0 would freeze the member.


@dataclass
class History:
    """The scores of one member so far."""

    config: TrainConfig
    """The run's hyperparameters."""
    epochs: list[dict[str, float]] = field(default_factory=list)
    """For each epoch, `training_loss` and the validation scores, of which `loss` is one."""

    @property
    def has_diverged(self) -> bool:
        """Whether the last epoch's training or validation loss is NaN or infinite."""
        return bool(self.epochs) and not math.isfinite(self.epochs[-1]["training_loss"] + self.epochs[-1]["loss"])

    @property
    def best_epoch(self) -> int | None:
        """The epoch with the lowest validation loss, counted from 1; or `None` if none had finite losses."""
        finite_epochs = self.epochs[:-1] if self.has_diverged else self.epochs
        losses = [epoch["loss"] for epoch in finite_epochs]
        return losses.index(min(losses)) + 1 if losses else None

    @property
    def status(self) -> Literal["training", "complete", "stopped early", "diverged"]:
        """Whether the member is still training and, if not, why."""
        if self.has_diverged:
            return "diverged"
        if len(self.epochs) >= self.config.epochs:
            return "complete"
        epochs_since_best = len(self.epochs) - (self.best_epoch or 0)
        return "stopped early" if epochs_since_best >= (self.config.patience or math.inf) else "training"

    @property
    def rate_scale(self) -> float:
        """The factor on the scheduled learning rate for the next epoch: halved at each plateau, and 0 at the end."""
        if self.status != "training":
            return 0.0
        scale = 1.0
        best_loss = math.inf
        plateau_length = 0
        for epoch in self.epochs:
            plateau_length = 0 if epoch["loss"] < best_loss else plateau_length + 1
            best_loss = min(best_loss, epoch["loss"])
            if plateau_length == self.config.plateau_patience:
                scale /= 2
                plateau_length = 0
        return max(scale, _MIN_RATE_SCALE)
