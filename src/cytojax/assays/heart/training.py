"""Train or fine-tune the chamber segmentation network on sparsely labelled recordings."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cytojax.assays.heart import dataset
from cytojax.assays.heart.dataset import Example, LabelledFrames
from cytojax.assays.heart.evaluation import score_labels
from cytojax.assays.heart.kernels import standardise_frames
from cytojax.assays.heart.model import Segmenter
from cytojax.assays.heart.preprocessing import INTENSITY_QUANTILES, FrameReader
from cytojax.assays.heart.settings import (
    CHAMBERS,
    CITATION,
    CLASSES,
    COLOUR_LEGEND,
    INPUT_SIZE_PX,
    LABEL_COLOURS,
    TrainSettings,
)
from cytojax.assays.heart.task import build_task, encode_labels
from cytojax.errors import InputError
from cytojax.models import SegNetConfig
from cytojax.report.overlays import render_label_overlay
from cytojax.report.page import Section
from cytojax.runtime.storage import Uri, compute_digest
from cytojax.train.driver import train_model
from cytojax.train.problem import Evaluation, FitFunction, ModelSpec, PreparedExample, Split, TrainingProblem

_MAX_SHOWN_FRAMES = 8
_CLASS_WEIGHT_EXPONENTS = {"compact": 0.5, "paper": 1}


def train(examples: Sequence[Example], out: Uri, settings: TrainSettings = TrainSettings()) -> Segmenter:
    """Train or fine-tune a heart model, as `cytojax train heart` does with files.

    Args:
        examples: Labelled recordings of at least two subjects, or two different recordings if no subject is named.
        out: The directory or URI for the model and its report. An interrupted run resumes there.
        settings: The preset and the hyperparameters.

    Returns:
        The trained model.

    Raises:
        InputError: An example is invalid, no label shows one of the classes, or `out` holds another run.
    """
    return train_model(HeartTrainingProblem(settings), examples, out)


class HeartTrainingProblem(TrainingProblem[Example, LabelledFrames, Segmenter]):
    """Trains SegNets on the labelled frames, and fits each chamber's threshold on the validation frames."""

    title = "Heart model"
    example_noun = "recording"
    score_labels: ClassVar[dict[str, str]] = {"soft_dice": "Soft Dice"}
    model_type = Segmenter

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._parent = Segmenter.load(settings.model) if settings.model else None

    @property
    def settings(self) -> TrainSettings:
        return self._settings

    @property
    def parent(self) -> Segmenter | None:
        return self._parent

    def prepare_example(self, example: Example) -> PreparedExample[LabelledFrames]:
        data = dataset.extract_labelled_frames(example)
        fingerprint = FrameReader(example.recording).compute_fingerprint()
        return PreparedExample(data=data, fingerprint=fingerprint, has_class=data.count_class_pixels()[1:] > 0)

    def describe_run(self, examples: Sequence[PreparedExample[LabelledFrames]]) -> dict[str, Any]:
        for name, pixel_count in zip(CLASSES, _count_class_pixels(examples), strict=True):
            if pixel_count == 0:
                raise InputError(f"no label shows the {name}; labels are 0 background, 1 atrium and 2 ventricle")
        subjects = [example.subject or compute_digest(example.data.frames) for example in examples]
        return {"frames": compute_digest([repr(subjects), *(example.data for example in examples)])}

    def fit_model(self, split: Split[LabelledFrames], fit: FitFunction[Segmenter]) -> Segmenter:
        # A class can be absent from the examples of one cross-validation fold.
        pixel_counts = np.maximum(_count_class_pixels(split.training + split.validation), 1)
        class_weights = (pixel_counts[0] / pixel_counts) ** _CLASS_WEIGHT_EXPONENTS[self.settings.preset]
        spec = ModelSpec(
            config=self._get_network_config(),
            preprocessing={"side": INPUT_SIZE_PX, "quantiles": list(INTENSITY_QUANTILES)},
            classes=CLASSES,
            learned_classes=CLASSES,
            thresholds={},
        )
        frames, labels = dataset.select_validation_frames(example.data for example in split.validation)
        model = fit(
            build_task(spec.config, class_weights.tolist()),
            dataset.build_batch_source(example.data for example in split.training),
            list(zip(standardise_frames(frames), np.asarray(encode_labels(labels)), strict=True)),
            spec,
        )
        return model.update_card(
            thresholds=model.fit_thresholds(frames, labels),
            scores={"class_weights": class_weights.round(2).tolist()},
        )

    def evaluate_model(
        self, model: Segmenter, held_out: Sequence[tuple[PreparedExample[LabelledFrames], Segmenter]], description: str
    ) -> Evaluation:
        frames, labels, predicted = _predict_held_out(held_out)
        scores = score_labels(predicted, labels)
        dice = scores.set_index("class")["f1"][CHAMBERS].dropna().round(4).to_dict()
        overlays = []
        for index in range(0, len(frames), math.ceil(len(frames) / _MAX_SHOWN_FRAMES)):
            overlays.append(render_label_overlay(frames[index], labels[index], LABEL_COLOURS, "Labels"))
            overlays.append(render_label_overlay(frames[index], predicted[index], LABEL_COLOURS, "Model"))
        class_weights = ", ".join(map(str, model.card.scores["class_weights"]))
        return Evaluation(
            scores=model.card.scores | {"validation_dice": dice},
            sections=[
                Section("Validation frames", COLOUR_LEGEND, overlays),
                Section("Scores", f"On {description}. F1 is the Dice coefficient.", table=scores),
            ],
            methods=(
                f"The network is a SegNet (preset {self.settings.preset}), after {CITATION}. The loss is soft Dice "
                f"plus cross-entropy with the class weights {class_weights}. Frames were augmented by random flips, "
                "rotations, zooms and intensity changes."
            ),
        )

    def _get_network_config(self) -> SegNetConfig:
        if self.parent is not None:
            return self.parent.config
        return SegNetConfig.compact() if self.settings.preset == "compact" else SegNetConfig()


def _count_class_pixels(examples: Sequence[PreparedExample[LabelledFrames]]) -> np.ndarray:
    return np.sum([example.data.count_class_pixels() for example in examples], axis=0)


def _predict_held_out(
    held_out: Sequence[tuple[PreparedExample[LabelledFrames], Segmenter]],
) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
    """Return frames of the `held_out` examples, their labels, and the labels that each example's model predicts."""
    examples_by_model = defaultdict(list)
    for example, model in held_out:
        examples_by_model[model].append(example.data)
    frames: list[np.ndarray] = []
    labels: list[np.ndarray] = []
    predicted: list[np.ndarray] = []
    for model, examples in examples_by_model.items():
        model_frames, model_labels = dataset.select_validation_frames(examples)
        frames.extend(model_frames)
        labels.extend(model_labels)
        predicted.extend(model.label_frames(model_frames))
    return frames, labels, predicted
