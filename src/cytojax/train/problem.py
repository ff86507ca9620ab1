"""What a kind of network provides, so that `train_model` can train it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from cytojax.report.page import Section
from cytojax.runtime.checkpoints import Checkpoint
from cytojax.train.config import BaseTrainSettings, TrainConfig
from cytojax.train.loop import BatchSource, Initialiser, ValidationSet
from cytojax.train.step import Task


class NamedExample(Protocol):
    """A labelled image, movie or clip as the user gives it."""

    @property
    def name(self) -> str:
        """Its name in messages and in the card. It may be empty."""

    @property
    def subject(self) -> str:
        """Its animal or culture, whose examples stay on one side of every split. It may be empty."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PreparedExample[D]:
    """A validated example. `train_model` fills in `index`, `name` and `subject`."""

    data: D
    """Whatever the problem needs of the example."""
    fingerprint: str
    """A digest of its pixels without its labels, by which it is recognised under another name."""
    has_class: np.ndarray
    """`(classes,)` booleans: which foreground classes it shows. Splits are stratified by them."""
    index: int = 0
    """Its index in the sequence given to `train_model`."""
    name: str = ""
    """Its name, or its noun and index if it has none."""
    subject: str = ""
    """Its subject, or an empty string."""

    @property
    def group(self) -> str:
        """The key of the examples that no split separates: those of one subject, or else copies of one image."""
        return self.subject or self.fingerprint


class Split[D](NamedTuple):
    """The examples of one training run."""

    training: list[PreparedExample[D]]
    """Those from which batches are sampled."""
    validation: list[PreparedExample[D]]
    """Those that select the best epoch."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The fields of a `Card` that depend on the kind of network. `train_model` adds the others."""

    config: Any
    """The network's config dataclass."""
    preprocessing: dict[str, Any]
    classes: list[str]
    learned_classes: list[str]
    thresholds: dict[str, float]
    pixel_size_um: float | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The scores of held-out examples, and the network's part of the training report."""

    scores: dict[str, Any]
    """JSON values for the card's `scores`, from which the model's `describe_scores` is built."""
    sections: Sequence[Section]
    """The report's first sections. The learning curves and the members' table follow them."""
    methods: str
    """Sentences on the architecture, its paper and the augmentation. The hyperparameters follow them."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Written to `<name>.csv` in the model's directory."""
    notes: Sequence[str] = ()
    """Shown at the top of the report."""


class FitFunction[C: Checkpoint](Protocol):
    """Runs `train.fit` with the run's checkpoint directory, identity and device options."""

    @property
    def config(self) -> TrainConfig:
        """The run's hyperparameters."""

    @property
    def scratch_uri(self) -> str:
        """A directory that survives an interruption and is deleted when the run ends. All folds share it."""

    def __call__(
        self,
        task: Task,
        source: BatchSource,
        validation: ValidationSet,
        spec: ModelSpec,
        *,
        initialise: Initialiser | None = None,
        config: TrainConfig | None = None,
        round_index: int | None = None,
    ) -> C:
        """Train the ensemble. A later call continues from the model of the previous one.

        Args:
            task: The network, loss and augmentation.
            source: Samples training batches.
            validation: The examples that select the best epoch.
            spec: The network's fields of the card.
            initialise: Replaces the random initial weights. It is unused when there is a model to continue from.
            config: Hyperparameters for this call, in place of the run's.
            round_index: A value for a `round` column in `curves.csv`.

        Returns:
            The trained model, with every field of its card but `scores`.
        """


class TrainingProblem[E: NamedExample, D, C: Checkpoint](Protocol):
    """One kind of network: `E` is the user's example, `D` its prepared data and `C` the trained model."""

    title: ClassVar[str]
    """The title of the training report."""
    example_noun: ClassVar[str]
    """What one example is called in messages, such as `image`."""
    score_labels: ClassVar[dict[str, str]]
    """Axis labels for the validation scores, other than the loss, whose curves the report shows."""

    @property
    def model_type(self) -> type[C]:
        """The class of the trained model."""

    @property
    def settings(self) -> BaseTrainSettings:
        """The user's settings."""

    @property
    def parent(self) -> C | None:
        """The loaded `settings.model`, when fine-tuning."""

    def prepare_example(self, example: E) -> PreparedExample[D] | None:
        """Validate and preprocess `example`, or return `None` to skip it. Errors get its name as a prefix."""

    def describe_run(self, examples: Sequence[PreparedExample[D]]) -> dict[str, Any]:
        """Validate `examples` as a set, and return JSON entries for the card's `training`, which identifies the run.

        They must include a digest of the data and labels, and may override the entries made from the settings.
        """

    def fit_model(self, split: Split[D], fit: FitFunction[C]) -> C:
        """Train on `split` by calling `fit` once or more, and then fit any thresholds."""

    def evaluate_model(
        self, model: C, held_out: Sequence[tuple[PreparedExample[D], C]], description: str
    ) -> Evaluation:
        """Score the method.

        Args:
            model: The final model.
            held_out: Each example to score, with a model that was not trained on it: its fold's, or `model`.
            description: What they are, such as `12 movies in 3-fold cross-validation`.
        """
