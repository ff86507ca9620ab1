"""The one training driver: from labelled examples to a checkpoint with its card and its report."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from cytojax.errors import InputError, prefix_errors
from cytojax.io.outputs import format_csv
from cytojax.report.page import format_count
from cytojax.runtime import checkpoints, storage
from cytojax.runtime.checkpoints import Card, Checkpoint
from cytojax.runtime.devices import run_on_first_host
from cytojax.runtime.progress import map_collecting_errors
from cytojax.runtime.storage import Uri
from cytojax.train import loop
from cytojax.train.checkpoint_manager import require_same_run
from cytojax.train.config import BaseTrainSettings, TrainConfig
from cytojax.train.problem import ModelSpec, NamedExample, PreparedExample, Split, TrainingProblem
from cytojax.train.report import build_training_report
from cytojax.train.split import assign_folds, describe_leakage, is_in_training_data, select_validation_examples
from cytojax.train.step import Task

_SCRATCH_NAME = ".cytojax-saves"  # It is deleted at the end, so no directory of the user's may have this name.


def train_model[E: NamedExample, D, C: Checkpoint](
    problem: TrainingProblem[E, D, C], examples: Sequence[E], output_uri: Uri
) -> C:
    """Train, score and save a model. With several hosts, each makes the same call.

    An interrupted run resumes from its checkpoints, and a finished one is loaded and returned.

    Args:
        problem: The kind of network, with its settings.
        examples: The labelled examples. The sequence may load each one on access.
        output_uri: The directory or URI for the checkpoint, the tables and `report.html`.

    Returns:
        The trained model.

    Raises:
        InputError: Some examples are invalid, all of which are named; or `output_uri` holds another run or other files.
    """
    settings = problem.settings
    parent = problem.parent
    prepared = _prepare_examples(problem, examples)
    run_entries = problem.describe_run(prepared)
    split = _split_examples(prepared, settings)
    config = settings.build_config(len(split.training), parent.member_count if parent else None)
    identity = dataclasses.asdict(settings) | dataclasses.asdict(config)
    identity["model"] = storage.compute_digest(parent.weights) if parent else None
    del identity["members_per_device"]  # It does not affect the result, so a resumed run may change it.
    identity |= run_entries

    directory = storage.resolve_path(output_uri)
    scratch_directory = directory / _SCRATCH_NAME
    if checkpoints.has_checkpoint(directory):
        require_same_run(output_uri, checkpoints.read_card(directory, problem.model_type.task).training, identity)
        run_on_first_host(scratch_directory.rmtree, True)
        return problem.model_type.load(directory)
    if storage.has_files(directory) and not scratch_directory.exists():
        raise InputError(f"{output_uri} holds other files; give an empty directory for the model")

    def fit_split(name: str, split: Split[D]) -> tuple[C, pd.DataFrame]:
        fitter = _Fitter(problem, split, config, identity, scratch_directory, name)
        return problem.fit_model(split, fitter), pd.concat(fitter.curves, ignore_index=True)

    held_out: list[tuple[PreparedExample[D], C]] = []
    if settings.folds:
        folds = assign_folds(*_get_strata(prepared), settings.folds, settings.seed)
        fold_models = [
            fit_split(f"fold_{fold}", _split_examples(_select_examples(prepared, folds != fold), settings))[0]
            for fold in range(folds.max() + 1)
        ]
        held_out = [(example, fold_models[fold]) for example, fold in zip(prepared, folds, strict=True)]
        method = f"in {len(fold_models)}-fold cross-validation"
    model, curves = fit_split("all", split)
    if not settings.folds:
        held_out = [(example, model) for example in split.validation]
        method = "that selected the best epoch"

    description = f"{format_count(len(held_out), problem.example_noun)} {method}"
    evaluation = problem.evaluate_model(model, held_out, description)
    model = model.update_card(scores=evaluation.scores)
    notes = [*evaluation.notes, *_check_parent_leakage(problem, [example for example, _ in held_out])]
    report = build_training_report(problem, model, dataclasses.replace(evaluation, notes=notes), curves)
    for name, table in ({"curves": curves} | evaluation.tables).items():
        run_on_first_host(storage.write_text, directory / f"{name}.csv", format_csv(table))
    run_on_first_host(storage.write_text, directory / "report.html", report.render_html())
    checkpoints.write_checkpoint(directory, model.card, model.weights)
    run_on_first_host(scratch_directory.rmtree)
    return model


def _prepare_examples[E: NamedExample, D](
    problem: TrainingProblem[E, D, Any], examples: Sequence[E]
) -> list[PreparedExample[D]]:
    def prepare_example(index: int) -> PreparedExample[D] | None:
        example = examples[index]
        name = example.name or f"{problem.example_noun} {index}"
        with prefix_errors(name):
            prepared = problem.prepare_example(example)
        if prepared is None:
            return None
        return dataclasses.replace(prepared, index=index, name=name, subject=example.subject)

    if len(examples) == 0:
        raise InputError(f"there is no {problem.example_noun} to train on")
    results = map_collecting_errors(prepare_example, len(examples), "Preparing")
    return [prepared for prepared in results if prepared is not None]


def _get_strata(examples: Sequence[PreparedExample[Any]]) -> tuple[list[str], np.ndarray]:
    """Return the group keys of `examples` and their `(examples, classes)` class mask."""
    return [example.group for example in examples], np.array([example.has_class for example in examples])


def _select_examples[T](examples: Sequence[T], mask: np.ndarray) -> list[T]:
    return list(itertools.compress(examples, mask))


def _split_examples[D](examples: Sequence[PreparedExample[D]], settings: BaseTrainSettings) -> Split[D]:
    is_validation = select_validation_examples(*_get_strata(examples), settings.validation_share, settings.seed)
    return Split(_select_examples(examples, ~is_validation), _select_examples(examples, is_validation))


def _check_parent_leakage(
    problem: TrainingProblem[Any, Any, Any], examples: Sequence[PreparedExample[Any]]
) -> list[str]:
    """Return a note if the model that was fine-tuned had already seen some of the scored `examples`."""
    if problem.parent is None:
        return []
    card = problem.parent.card
    is_seen = [
        is_in_training_data(card, fingerprint=example.fingerprint, name=example.name, subject=example.subject)
        for example in examples
    ]
    return describe_leakage(is_seen, problem.example_noun)


@dataclass
class _Fitter[C: Checkpoint]:
    """The `FitFunction` of one split. It records the learning curves of each call."""

    problem: TrainingProblem[Any, Any, C]
    split: Split[Any]
    config: TrainConfig
    identity: dict[str, Any]
    scratch_directory: epath.Path
    name: str
    curves: list[pd.DataFrame] = field(default_factory=list)
    _previous_model: C | None = None
    _epoch_offset: int = 0

    @property
    def scratch_uri(self) -> str:
        return str(self.scratch_directory / "data")

    def __call__(
        self,
        task: Task,
        source: loop.BatchSource,
        validation: loop.ValidationSet,
        spec: ModelSpec,
        *,
        initialise: loop.Initialiser | None = None,
        config: TrainConfig | None = None,
        round_index: int | None = None,
    ) -> C:
        config = config or self.config
        initial_model = self._previous_model or self.problem.parent
        trained = loop.fit(
            task,
            source,
            validation,
            config,
            self.scratch_directory / self.name / f"round_{len(self.curves)}",
            start=initial_model.get_initial_weights if initial_model else initialise,
            # The run's identity covers the data. A digest of batches would not do: mined examples depend on
            # rounding, which differs between machines.
            identity=self.identity | {"data": None},
            members_per_device=self.problem.settings.members_per_device,
        )
        trained.require_progress()
        curves = trained.curves.assign(epoch=trained.curves["epoch"] + self._epoch_offset)
        self.curves.append(curves if round_index is None else curves.assign(round=round_index))
        self._epoch_offset += config.epochs
        self._previous_model = self.problem.model_type(self._build_card(spec, trained.members), trained.weights)
        return self._previous_model

    def _build_card(self, spec: ModelSpec, members: list[dict[str, Any]]) -> Card:
        examples = sorted(self.split.training + self.split.validation, key=lambda example: example.index)
        inherited = self.problem.parent.card.training_data if self.problem.parent else {}
        subjects = {example.subject for example in examples if example.subject}
        fields = dataclasses.asdict(spec) | {
            "task": self.problem.model_type.task,
            "members": members,
            "training": self.identity,
            "training_data": {
                "training": [example.name for example in self.split.training],
                "validation": [example.name for example in self.split.validation],
                "subjects": sorted(subjects.union(inherited.get("subjects", []))),
                "fingerprints": [example.fingerprint for example in examples] + inherited.get("fingerprints", []),
            },
            "scores": {},
        }
        return Card(**json.loads(json.dumps(fields)))  # Tuples become lists, as in a card that is read from disk.
