"""Train or fine-tune the pattern network."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import optax
from jax import Array

from cytojax.assays.axons.figures import build_cluster_section
from cytojax.assays.axons.labels import PATTERNS
from cytojax.assays.axons.patterns.clusters import cluster_windows
from cytojax.assays.axons.patterns.dataset import Clip, ClipWindows, WindowSampler, extract_clip_windows
from cytojax.assays.axons.patterns.evaluation import CLIP_THRESHOLD, score_clips
from cytojax.assays.axons.patterns.model import PatternClassifier
from cytojax.assays.axons.patterns.windows import CELL_PX, WINDOW_SIDE_PX
from cytojax.assays.axons.settings import CITATION, PatternSettings
from cytojax.errors import InputError
from cytojax.models import PatternNet, PatternNetConfig
from cytojax.report.page import Section, format_count
from cytojax.runtime.storage import Uri, compute_digest
from cytojax.train.driver import train_model
from cytojax.train.problem import Evaluation, FitFunction, ModelSpec, PreparedExample, Split, TrainingProblem
from cytojax.train.step import Loss, Task

_MAX_VALIDATION_WINDOWS = 4096
_MAX_CLUSTERED_CLIPS = 250
_MAX_LISTED_CLIPS = 10


def train_patterns(clips: Sequence[Clip], out: Uri, settings: PatternSettings = PatternSettings()) -> PatternClassifier:
    """Train or fine-tune the pattern network on arrays, as `cytojax train patterns` does on files.

    An interrupted run resumes, and a finished one is loaded and returned.

    Args:
        clips: The labelled clips. The sequence may load each on access. A clip in which nothing degenerates is skipped.
        out: The directory or URI for the model, its tables and its report.
        settings: The preset and the hyperparameters.

    Returns:
        The trained model.

    Raises:
        InputError: Some clips are invalid, all of which are named; or `out` holds another run or other files.
    """
    return train_model(PatternProblem(settings), clips, out)


class PatternProblem(TrainingProblem[Clip, ClipWindows, PatternClassifier]):
    """The training of the pattern network with `settings`.

    The eroded copies of a clip belong to its prepared example, so no copy of a held-out clip is trained on.
    """

    title = "Pattern model"
    example_noun = "clip"
    score_labels: ClassVar[dict[str, str]] = {}
    model_type = PatternClassifier
    settings: PatternSettings = PatternSettings()
    parent: PatternClassifier | None = None

    def __init__(self, settings: PatternSettings) -> None:
        self.settings = settings
        self.parent = PatternClassifier.load(settings.model) if settings.model else None
        if self.parent:
            architecture = self.parent.config
        else:
            architecture = PatternNetConfig() if settings.preset == "paper" else PatternNetConfig.compact()
        if settings.dropout is not None:
            architecture = dataclasses.replace(architecture, dropout=settings.dropout)
        self._architecture = architecture
        self._clips: Sequence[PreparedExample[ClipWindows]] = ()
        self._clip_count = 0
        self._skipped_names: list[str] = []

    def prepare_example(self, example: Clip) -> PreparedExample[ClipWindows] | None:
        index = self._clip_count
        self._clip_count += 1
        windows = extract_clip_windows(example, self._architecture.steps, erode=self.settings.eroded_share > 0)
        if windows is None:
            self._skipped_names.append(example.name or f"{self.example_noun} {index}")
            return None
        return PreparedExample(
            data=windows, fingerprint=compute_digest(example.labels), has_class=windows.has_pattern_anywhere
        )

    def describe_run(self, examples: Sequence[PreparedExample[ClipWindows]]) -> dict[str, Any]:
        if not examples:
            raise InputError(
                f"none of the {self._clip_count} clips shows an axon that is intact at the start and degenerated at "
                "the end; check their labels, or --segmenter"
            )
        self._clips = examples
        return {"clips": compute_digest([(clip.name, clip.subject or clip.name, clip.data) for clip in examples])}

    def fit_model(self, split: Split[ClipWindows], fit: FitFunction[PatternClassifier]) -> PatternClassifier:
        validation_clips = [clip.data for clip in split.validation]
        window_count = min(_MAX_VALIDATION_WINDOWS, sum(len(clip.original.targets) for clip in validation_clips))
        histograms, targets = WindowSampler(validation_clips, 0)(
            np.random.default_rng(self.settings.seed), window_count
        )
        # Fine-tuning teaches that a pattern which no clip shows is absent, so the parent's patterns are not inherited.
        is_learned = np.any([clip.has_class for clip in split.training], axis=0)
        spec = ModelSpec(
            config=self._architecture,
            preprocessing={"window": WINDOW_SIDE_PX, "stride": CELL_PX},
            classes=PATTERNS,
            learned_classes=np.compress(is_learned, PATTERNS).tolist(),
            thresholds={"pattern": 0.5},
        )
        task = Task(PatternNet(self._architecture), Loss.mean(_compute_cross_entropy))
        sampler = WindowSampler([clip.data for clip in split.training], self.settings.eroded_share)
        return fit(task, sampler, list(zip(histograms, targets, strict=True)), spec)

    def evaluate_model(
        self,
        model: PatternClassifier,
        held_out: Sequence[tuple[PreparedExample[ClipWindows], PatternClassifier]],
        description: str,
    ) -> Evaluation:
        scores, clip_table = score_clips(held_out)
        text = f"A clip has a pattern if the mean probability of its windows is over {CLIP_THRESHOLD}."
        sections = [Section("Scores", text, table=scores)]
        windows = [model.describe(clip.data.original.histograms) for clip in self._clips[:_MAX_CLUSTERED_CLIPS]]
        cluster_tables = cluster_windows(windows, self.settings.seed)
        if cluster_tables:
            sections.append(build_cluster_section(**cluster_tables, collapsed=False))
        notes = []
        if self._skipped_names:
            clips = format_count(len(self._skipped_names), "clip")
            notes.append(f"Skipped {clips} without degeneration: {', '.join(self._skipped_names[:_MAX_LISTED_CLIPS])}.")
        architecture = self._architecture
        scores_by_pattern = json.loads(scores.set_index("pattern").dropna(subset="f1").to_json(orient="index"))
        return Evaluation(
            scores={"clips": scores_by_pattern, "against": description},
            sections=sections,
            methods=(
                f"The network is a GRU encoder and attention decoder of {architecture.layers} layers and "
                f"{architecture.width} units with dropout {architecture.dropout:g}, after {CITATION}. "
                f"{self.settings.eroded_share:.0%} of the training windows came from eroded copies of the clips."
            ),
            tables={"scores": scores, "clips": clip_table},
            notes=notes,
        )


def _compute_cross_entropy(outputs: tuple[Array, Array], targets: Array) -> Array:
    logits, _ = outputs
    return optax.sigmoid_binary_cross_entropy(logits, targets)
