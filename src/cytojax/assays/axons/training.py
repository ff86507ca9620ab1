"""Train, fine-tune or distil the segmentation network."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cytojax.assays.axons import kernels
from cytojax.assays.axons.dataset import CropSampler, TrainingSet, ValidationTiles
from cytojax.assays.axons.evaluation import DEFAULT_THRESHOLD, METRICS, fit_threshold, get_labels
from cytojax.assays.axons.examples import (
    Example,
    ExampleConverter,
    ExampleStatistics,
    build_memory_set,
    build_stored_set,
    inspect_example,
)
from cytojax.assays.axons.labels import AXON, BACKGROUND, CLASSES, UNION
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.overlays import CLASS_LEGEND, render_class_overlay
from cytojax.assays.axons.preprocessing import GREY_QUANTILES, compute_fingerprint
from cytojax.assays.axons.settings import CITATION, PRESETS, Preset, TrainSettings
from cytojax.assays.axons.task import segmentation_task
from cytojax.errors import InputError
from cytojax.models import UNetConfig
from cytojax.report.page import Section
from cytojax.runtime.pretrained import load_resnet
from cytojax.runtime.storage import Uri, compute_digest
from cytojax.train.driver import train_model
from cytojax.train.loop import Initialiser
from cytojax.train.problem import Evaluation, FitFunction, ModelSpec, PreparedExample, Split, TrainingProblem

MAX_MEMORY_BYTES = 2**31
_BYTES_PER_PIXEL = 8
_MAX_SHOWN_IMAGES = 8
_MAX_THRESHOLD_IMAGES = 80

type _Prepared = PreparedExample[ExampleStatistics]


def train(examples: Sequence[Example], out: Uri, settings: TrainSettings = TrainSettings()) -> Segmenter:
    """Train, fine-tune or distil the segmentation network on arrays, as `cytojax train axons` does on files.

    An interrupted run resumes, and a finished one is loaded and returned.

    Args:
        examples: The labelled images. The sequence may load each on access, and need not fit in memory.
        out: The directory or URI for the model, its curves and its report.
        settings: The preset and the hyperparameters.

    Returns:
        The trained model.

    Raises:
        InputError: Some examples are invalid, all of which are named; or `out` holds another run or other files.
    """
    return train_model(SegmentationProblem(examples, settings), examples, out)


class SegmentationProblem(TrainingProblem[Example, ExampleStatistics, Segmenter]):
    """The training of the segmentation network with `settings`. It reads `examples` again whenever it needs pixels."""

    title = "Axon model"
    example_noun = "image"
    score_labels: ClassVar[dict[str, str]] = {"foreground_f1": "Foreground F1"}
    model_type = Segmenter
    settings: TrainSettings = TrainSettings()
    parent: Segmenter | None = None

    def __init__(self, examples: Sequence[Example], settings: TrainSettings) -> None:
        self.settings = settings
        self.parent = Segmenter.load(settings.model) if settings.model else None
        self._teacher = Segmenter.load(settings.teacher) if settings.teacher else None
        self._source_cards = [model.card for model in (self.parent, self._teacher) if model]
        self._examples = examples
        self._preset = _resolve_preset(settings)
        self._prepared: Sequence[_Prepared] = ()
        self._dataset: TrainingSet | None = None

    def prepare_example(self, example: Example) -> _Prepared:
        statistics = inspect_example(example, require_labels=self._teacher is None)
        if self.parent and statistics.channel_count > self.parent.channel_count:
            raise InputError(f"it is in colour, but {self.settings.model} takes grey images; select one --channel")
        return PreparedExample(
            data=statistics, fingerprint=compute_fingerprint(example.image), has_class=statistics.label_areas[AXON:] > 0
        )

    def describe_run(self, examples: Sequence[_Prepared]) -> dict[str, Any]:
        if self._teacher is None and not any(example.has_class.any() for example in examples):
            raise InputError(f"the labels of all {len(examples)} images mark no foreground; check --labels")
        self._prepared = examples
        return {
            "parent": compute_digest(self.parent.weights) if self.parent else None,
            "teacher": compute_digest(self._teacher.weights) if self._teacher else None,
            "encoder": self._preset.encoder,
            "crop_px": self._preset.crop_px,
            "images": _compute_data_digest(examples),
            "store": None,  # It does not affect the result, so a resumed run may change it.
        }

    def fit_model(self, split: Split[ExampleStatistics], fit: FitFunction[Segmenter]) -> Segmenter:
        spec = self._build_spec(split.training)
        if self._dataset is None:
            self._dataset = self._build_dataset(spec.pixel_size_um, fit.scratch_uri)
        preset = self._preset
        channel_count = spec.preprocessing["channels"]
        training_indices = [example.index for example in split.training]
        validation_indices = [example.index for example in split.validation]
        model = fit(
            segmentation_task(spec.config, preset),
            CropSampler(self._dataset, training_indices, preset, channel_count),
            ValidationTiles(self._dataset, validation_indices, preset, channel_count),
            spec,
            initialise=_build_encoder_initialiser(preset.encoder) if preset.encoder else None,
        )
        if preset.is_balanced and self._teacher is None:  # Crops that favour the foreground bias the network to it.
            threshold = self._fit_threshold(model, sorted(training_indices + validation_indices))
            model = model.update_card(thresholds={"foreground": threshold})
        return model

    def evaluate_model(
        self, model: Segmenter, held_out: Sequence[tuple[_Prepared, Segmenter]], description: str
    ) -> Evaluation:
        confusion_counts = []
        figures = []
        reference_name = "labels"
        for prepared, held_out_model in held_out:
            example = self._examples[prepared.index]
            segment_options: dict[str, Any] = {"pixel_size_um": example.pixel_size_um}
            predicted = held_out_model.segment(example.image, **segment_options)
            if example.labels is None and self._teacher:
                expected = self._teacher.as_drawn(self._teacher.segment(example.image, **segment_options))
                reference_name = "the teacher"
            else:
                expected = get_labels(example)
            confusion_counts.append(METRICS.count_confusion(held_out_model.as_drawn(predicted), expected))
            if len(confusion_counts) <= _MAX_SHOWN_IMAGES:
                figures.append(render_class_overlay(example.image, expected, f"{prepared.name}: labels"))
                figures.append(render_class_overlay(example.image, predicted, f"{prepared.name}: model"))

        table = METRICS.tabulate_scores(np.array(confusion_counts))
        defined_scores = table.set_index("class")[["f1", "precision", "recall"]].dropna(how="all")
        scores_by_class = json.loads(defined_scores.to_json(orient="index"))
        return Evaluation(
            scores={"validation": scores_by_class, "against": reference_name, "images": description},
            sections=[Section("Held-out images", CLASS_LEGEND, figures), Section("Scores", table=table)],
            methods=self._describe_methods(),
        )

    def _build_spec(self, training_examples: Sequence[_Prepared]) -> ModelSpec:
        """Return the card's fields. Only the learned classes depend on which of the examples are trained on."""
        if self.parent:
            architecture = self.parent.config
            channel_count = self.parent.channel_count
        else:
            architecture = UNetConfig.compact() if self._preset.is_compact else UNetConfig()
            channel_count = max(example.data.channel_count for example in self._prepared)
        label_areas = np.sum([example.data.label_areas for example in training_examples], axis=0)
        inherited_classes = {name for card in self._source_cards for name in card.learned_classes}
        return ModelSpec(
            config=architecture,
            preprocessing={
                "channels": channel_count,
                "quantiles": GREY_QUANTILES,
                "clip": kernels.CLIP_RANGE,
                "mean": kernels.INPUT_MEAN,
                "deviation": kernels.INPUT_STD,
            },
            classes=CLASSES,
            learned_classes=[
                name for label, name in enumerate(CLASSES) if label_areas[label] or name in inherited_classes
            ],
            thresholds=self._teacher.card.thresholds if self._teacher else {"foreground": DEFAULT_THRESHOLD},
            pixel_size_um=self._select_pixel_size(),
        )

    def _select_pixel_size(self) -> float | None:
        """Return the pixel size of the parent, or else of the teacher, or else the median of the examples'."""
        for card in self._source_cards:
            if card.pixel_size_um:
                return card.pixel_size_um
        sizes_um = [example.data.pixel_size_um for example in self._prepared if example.data.pixel_size_um]
        return float(np.quantile(sizes_um, 0.5, method="lower")) if sizes_um else None

    def _select_class_prior(self) -> Segmenter | None:
        """Return the parent if it distinguishes the foreground classes and every label is a binary mask.

        The loss of such a mask does not constrain the classes, so they would drift as the shared features change.
        """
        label_areas = np.sum([example.data.label_areas for example in self._prepared], axis=0)
        has_only_binary_masks = label_areas[UNION] > 0 and not label_areas[AXON:UNION].any()
        if has_only_binary_masks and self.parent and self.parent.tells_classes_apart:
            return self.parent
        return None

    def _build_dataset(self, pixel_size_um: float | None, scratch_uri: str) -> TrainingSet:
        """Convert all examples: into the user's store, or into `scratch_uri` if they are too large for memory."""
        converter = ExampleConverter(
            pixel_size_um=pixel_size_um, teacher=self._teacher, class_prior=self._select_class_prior()
        )
        byte_count = _BYTES_PER_PIXEL * sum(example.data.pixel_count for example in self._prepared)
        if not self.settings.store and byte_count <= MAX_MEMORY_BYTES:
            return build_memory_set(self._examples, converter)
        root_uri = (self.settings.store or scratch_uri).rstrip("/")
        digest = converter.compute_digest(_compute_data_digest(self._prepared))
        return build_stored_set(self._examples, converter, f"{root_uri}/{digest}")

    def _fit_threshold(self, model: Segmenter, indices: Sequence[int]) -> float:
        """Fit the foreground threshold on a subsample of `indices`. One number cannot overfit, so any image serves."""

        def predict_foreground(index: int) -> tuple[np.ndarray, np.ndarray]:
            example = self._examples[index]
            prediction = model.predict(example.image, pixel_size_um=example.pixel_size_um)
            return 1 - prediction.probabilities[..., BACKGROUND], get_labels(example)

        return fit_threshold(map(predict_foreground, indices[:: math.ceil(len(indices) / _MAX_THRESHOLD_IMAGES)]))

    def _describe_methods(self) -> str:
        if self.parent:
            origin = "the weights of another model"
        elif self._preset.encoder:
            origin = f"the ImageNet weights {self._preset.encoder}"
        else:
            origin = "random weights"
        return (
            f"Each network is a u-net with a residual encoder, after {CITATION}. It was trained with the preset "
            f"{self.settings.preset}, from {origin}, on randomly flipped and rotated crops of {self._preset.crop_px} "
            "pixels."
        )


def _resolve_preset(settings: TrainSettings) -> Preset:
    """Return the preset that `settings` names, with the encoder and the crop size that they select."""
    preset = PRESETS[settings.preset]
    encoder = settings.encoder or preset.encoder
    if settings.model or encoder == "none":
        encoder = None
    if encoder and preset.is_compact:
        raise InputError(
            f"--preset {settings.preset} has no ImageNet weights; use --encoder {encoder} with resnet50 or paper"
        )
    return dataclasses.replace(preset, encoder=encoder, crop_px=settings.crop_px or preset.crop_px)


def _compute_data_digest(examples: Sequence[_Prepared]) -> str:
    """Return a digest of the subjects, pixel sizes, images and labels of `examples`."""
    columns = (
        [example.subject for example in examples],
        [example.data.pixel_size_um for example in examples],
        [example.fingerprint for example in examples],
        [example.data.label_digest for example in examples],
    )
    return compute_digest(repr(columns))


def _build_encoder_initialiser(encoder_name: str) -> Initialiser:
    """Return an initialiser that gives each member the ImageNet weights `encoder_name`, which it loads once."""
    pretrained: dict[str, Any] = {}

    def replace_encoder(_member_index: int, variables: Any) -> Any:
        if not pretrained:
            template = {collection: layers["encoder"] for collection, layers in variables.items()}
            pretrained.update(load_resnet(encoder_name, template))
        return {collection: layers | {"encoder": pretrained[collection]} for collection, layers in variables.items()}

    return replace_encoder
