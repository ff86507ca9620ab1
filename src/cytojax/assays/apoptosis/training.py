"""Train the detector in rounds of hard-negative mining, and score it on held-out movies."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from cytojax.assays.apoptosis import figures
from cytojax.assays.apoptosis.annotations import Example
from cytojax.assays.apoptosis.dataset import IGNORED, POSITIVE, LabelledMovie, SequenceSampler
from cytojax.assays.apoptosis.evaluation import MATCHING_RULE, compute_fingerprint
from cytojax.assays.apoptosis.kernels import compress_intensity
from cytojax.assays.apoptosis.measure import build_detections, find_events
from cytojax.assays.apoptosis.metrics import pool_scores, score_events, score_sequences
from cytojax.assays.apoptosis.model import Detector, Predictions
from cytojax.assays.apoptosis.preprocessing import NORMALISATION_QUANTILES, preprocess_movie
from cytojax.assays.apoptosis.settings import CITATION, CLASSES, PRESETS, Settings, TrainSettings
from cytojax.assays.apoptosis.task import build_detection_task, compute_source_size
from cytojax.models import SequenceNetConfig
from cytojax.report.page import Section, format_count
from cytojax.runtime.progress import track_progress
from cytojax.runtime.storage import Uri, compute_digest
from cytojax.train.driver import train_model
from cytojax.train.problem import Evaluation, FitFunction, ModelSpec, PreparedExample, Split

_CELL_PX_BY_SIZE = {"compact": 20, "paper": 30}
_VALIDATION_SEQUENCE_COUNT = 2048
_REPORTED_COLUMNS = [
    "file",
    "deaths",
    "events",
    "found_share",
    "false_share",
    "false_per_cell_hour",
    "position_error_px",
    "onset_error_frames",
    "tra",
]

type _PreparedMovie = PreparedExample[LabelledMovie]


def train(examples: Sequence[Example], out: Uri, settings: TrainSettings = TrainSettings()) -> Detector:
    """Train or fine-tune a detector, as `cytojax train apoptosis` does. An interrupted run resumes.

    Args:
        examples: Movies in which every death is annotated, from at least two subjects.
        out: The directory or URI for the checkpoint, `curves.csv`, `roc.csv`, `scores.csv` and `report.html`.
        settings: The preset and the hyperparameters. `epochs` is the total over all mining rounds.

    Returns:
        The trained model, with its held-out scores in `card.scores`.

    Raises:
        InputError: An example is invalid, the training or the validation movies have no death, or `out` holds another
            run or other files.
    """
    return train_model(DetectionProblem(settings), examples, out)


class DetectionProblem:
    """The `TrainingProblem` of a `Detector` with the given `settings`."""

    title: ClassVar[str] = "Apoptosis model"
    example_noun: ClassVar[str] = "movie"
    score_labels: ClassVar[dict[str, str]] = {"accuracy": "Accuracy"}
    model_type = Detector

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.parent = Detector.load(settings.model) if settings.model else None
        self._spec = _build_model_spec(settings, self.parent)

    def prepare_example(self, example: Example) -> _PreparedMovie:
        """Resize the movie of `example`, and label its proposals."""
        movie = preprocess_movie(
            example.movie,
            cell_px=self.settings.cell_size_px,
            model_cell_px=self._spec.preprocessing["cell_px"],
            window_min=self._spec.preprocessing["window_min"],
            frame_interval_s=example.frame_interval_s,
        )
        labelled = LabelledMovie(example, movie)
        has_death = (labelled.labels == POSITIVE).any()
        return PreparedExample(
            data=labelled, fingerprint=compute_fingerprint(example.movie), has_class=np.array([has_death])
        )

    def describe_run(self, examples: Sequence[_PreparedMovie]) -> dict[str, Any]:
        """Return a digest of the subjects, pixels and targets of `examples`."""
        contents = [
            (example.subject or example.name, example.data.frames, example.data.targets, example.data.z_step_px)
            for example in examples
        ]
        return {"movies": compute_digest(contents)}

    def fit_model(self, split: Split[LabelledMovie], fit: FitFunction[Detector]) -> Detector:
        """Call `fit` once a round, sampling from `split` by the errors of the previous round's model or the parent."""
        network = self._spec.config
        task = build_detection_task(network)
        # The boundaries are quadratic, so later rounds, which have more informative examples, are longer.
        round_boundaries = np.unique(np.ceil(fit.config.epochs * np.linspace(0, 1, self.settings.rounds + 1) ** 2))
        model = self.parent
        for round_index, epoch_count in enumerate(np.diff(round_boundaries)):
            training_sampler = _build_sampler(split.training, compute_source_size(network), network, model)
            validation_sampler = _build_sampler(split.validation, network.crop, network, model)
            rng = np.random.default_rng(round_index)
            sequences, targets = validation_sampler.sample_batch(rng, _VALIDATION_SEQUENCE_COUNT, tilt=False)
            validation = list(zip(compress_intensity(sequences), targets, strict=True))
            seed = fit.config.seed * len(round_boundaries) + round_index
            config = dataclasses.replace(fit.config, epochs=int(epoch_count), seed=seed)
            model = fit(
                task, training_sampler.sample_batch, validation, self._spec, config=config, round_index=round_index
            )
        assert model is not None
        return model

    def evaluate_model(
        self, model: Detector, held_out: Sequence[tuple[_PreparedMovie, Detector]], description: str
    ) -> Evaluation:
        """Score every sequence of `held_out` whose label is not ignored, and the events of each movie."""
        logits_by_movie = []
        rows = []
        for example, held_out_model in track_progress(held_out, "Scoring"):
            outputs_by_step = _predict_steps(example.data, held_out_model)
            logits_by_movie.append(_concatenate_logits(outputs_by_step))
            rows.append({"file": example.name} | _score_movie_events(example.data, outputs_by_step, held_out_model))
        labels = np.concatenate([example.data.labels for example, _ in held_out])
        is_scored = labels != IGNORED
        crop_scores, roc = score_sequences(np.concatenate(logits_by_movie)[is_scored], labels[is_scored] == POSITIVE)
        movie_scores = pd.DataFrame(rows)
        event_scores = json.loads(pool_scores(movie_scores).to_json())  # NaN becomes null.

        plots = [figures.plot_confusion_matrix(crop_scores["confusion"]), figures.plot_roc_curve(roc)]
        return Evaluation(
            scores={"crops": crop_scores, "events": event_scores, "against": description},
            sections=[
                Section("Sequences", f"{crop_scores['majority_rate']:.1%} are of the majority class.", plots),
                Section("Movies", MATCHING_RULE, table=movie_scores[_REPORTED_COLUMNS].dropna(axis=1, how="all")),
            ],
            methods=(
                f"A {model.config.kind} network after {CITATION} was trained on randomly flipped, rotated and zoomed "
                f"sequences, in up to {format_count(self.settings.rounds, 'round')} of hard-negative mining. "
                f"{MATCHING_RULE}"
            ),
            tables={"roc": roc, "scores": movie_scores},
        )


def _build_model_spec(settings: TrainSettings, parent: Detector | None) -> ModelSpec:
    """Return the architecture and preprocessing of `parent`, or else those that `settings` select for a new model."""
    if parent:
        network = parent.config
        preprocessing = parent.card.preprocessing
        thresholds = parent.card.thresholds
    else:
        preset = PRESETS[settings.preset]
        build_config = SequenceNetConfig.compact if settings.size == "compact" else SequenceNetConfig
        network = build_config(kind=settings.architecture)
        preprocessing = {
            "quantiles": list(NORMALISATION_QUANTILES),
            "cell_px": _CELL_PX_BY_SIZE[settings.size],
            "window_min": preset.window_min,
        }
        thresholds = {"death": preset.threshold}
    return ModelSpec(
        config=network,
        preprocessing=preprocessing | {"window_min": settings.window_min or preprocessing["window_min"]},
        classes=list(CLASSES),
        learned_classes=list(CLASSES),
        thresholds=thresholds,
    )


def _build_sampler(
    examples: Sequence[_PreparedMovie], size: int, network: SequenceNetConfig, model: Detector | None
) -> SequenceSampler:
    """Return a sampler of crops of `size` from `examples`, weighted by the errors of `model` if there is one."""
    movies = [example.data for example in examples]
    if model is None:
        return SequenceSampler(movies, size, network)
    errors = []
    for movie in track_progress(movies, "Mining"):
        probabilities = expit(_concatenate_logits(_predict_steps(movie, model)))
        errors.append(np.abs(probabilities - (movie.labels == POSITIVE)))
    return SequenceSampler(movies, size, network, errors)


def _predict_steps(labelled: LabelledMovie, model: Detector) -> list[np.ndarray]:
    """Return the outputs of `model` for the proposals of each step of `labelled`."""
    return list(model.scan_movie(labelled.movie, labelled.get_frame, labelled.coordinates_by_step.__getitem__))


def _concatenate_logits(outputs_by_step: Sequence[np.ndarray]) -> np.ndarray:
    return Predictions(*np.concatenate(outputs_by_step).T).logits


def _score_movie_events(
    labelled: LabelledMovie, outputs_by_step: Sequence[np.ndarray], model: Detector
) -> dict[str, Any]:
    """Link `outputs_by_step` into events with the default settings, and score them against `labelled.deaths`."""
    movie = labelled.movie
    detections = build_detections(movie, zip(labelled.coordinates_by_step, outputs_by_step, strict=True))
    _, tracks = find_events(detections, movie, Settings(), model)
    return score_events(
        tracks, labelled.deaths, cell_px=movie.cell_px, plane=movie.frame_shape, window_frames=movie.window_frames
    )
