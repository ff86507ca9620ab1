"""The trained segmentation ensemble, applied to images of any size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cytojax.assays.axons import kernels
from cytojax.assays.axons.labels import AXON, BACKGROUND, CLASSES, DEGENERATION_CLASSES, UNION
from cytojax.assays.axons.preprocessing import compute_grey_range, compute_scale
from cytojax.assays.axons.settings import SHIPPED_MODEL, WINDOW_PX
from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray
from cytojax.models import UNetConfig
from cytojax.report.page import format_count
from cytojax.runtime.checkpoints import Checkpoint
from cytojax.runtime.tiling import Region, predict_tiles


class Prediction(NamedTuple):
    """The output of a `Segmenter` for an image or a region of one."""

    probabilities: np.ndarray
    """`(y, x, 4)` float32: the members' mean probability of background, axon, swelling and fragment."""
    disagreement: np.ndarray
    """`(y, x)` float32: the largest standard deviation between the members of any class's probability."""


class Segmenter(Checkpoint):
    """An ensemble of u-nets that labels axons, swellings and fragments. `Segmenter.load()` gives the shipped one."""

    task = "axons"
    shipped_name = SHIPPED_MODEL

    @property
    def config(self) -> UNetConfig:
        """The architecture."""
        return self.card.build_config(UNetConfig)

    @property
    def channel_count(self) -> int:
        """The number of input channels: 1 for grey images, or 3 for colour."""
        return self.card.preprocessing["channels"]

    @property
    def tells_classes_apart(self) -> bool:
        """Whether the model distinguishes foreground classes. It does not if it was trained only on binary masks."""
        return len(self.card.learned_classes) > 1

    @property
    def unlearned_classes(self) -> list[str]:
        """Those of `swelling` and `fragment` that no training label showed. They are predicted as axon."""
        return [name for name in DEGENERATION_CLASSES if name not in self.card.learned_classes]

    def scale(self, pixel_size_um: float | None) -> float:
        """Return the factor by which an image is enlarged for the network.

        Args:
            pixel_size_um: The image's pixel size, or `None` if it is unknown. If the model was trained on a range of
                pixel sizes, the image is resized to the nearest one.

        Raises:
            InputError: The factor is over 8 or under 1/8.
        """
        size_range_um = self.card.preprocessing.get("pixel_sizes_um")
        if size_range_um and pixel_size_um:
            return compute_scale(pixel_size_um, float(np.clip(pixel_size_um, *size_range_um)))
        return compute_scale(pixel_size_um, self.card.pixel_size_um)

    def tiles(
        self, image: LazyArray, *, pixel_size_um: float | None = None, window_px: int = WINDOW_PX
    ) -> Iterator[tuple[Region, Prediction]]:
        """Predict an image tile by tile, in bounded memory.

        Args:
            image: `(y, x)` or `(y, x, channels)` grey levels in any unit. It may be lazy.
            pixel_size_um: The image's pixel size. If `None`, the image is not resized.
            window_px: The maximum side of the network's input. The result does not depend on it.

        Yields:
            The row and column slices of each tile, and its prediction in the pixels of `image`.

        Raises:
            InputError: The shape or the pixel size does not suit the model.
        """
        if len(image.shape) < 2 or tuple(image.shape[2:]) not in ((), (1,), (self.channel_count,)):
            channels = format_count(self.channel_count, "channel")
            raise InputError(f"this model takes (y, x) images with {channels}, not shape {image.shape}")
        constants = self.card.preprocessing
        low, high = compute_grey_range(image, constants["quantiles"])
        scaling = kernels.InputScaling(low, high, constants["clip"], constants["mean"], constants["deviation"])
        is_learned = np.isin(CLASSES, self.unlearned_classes, invert=True)
        config = self.config

        def predict_window(window: np.ndarray) -> np.ndarray:
            outputs = kernels.predict_classes(
                self.stacked_variables, window, scaling, is_learned, config=config, channel_count=self.channel_count
            )
            return np.asarray(outputs)

        for region, outputs in predict_tiles(
            predict_window, image, radius_px=config.reach, window_px=window_px, scale=self.scale(pixel_size_um)
        ):
            yield region, Prediction(outputs[..., :-1], outputs[..., -1])

    def predict(
        self, image: LazyArray, *, pixel_size_um: float | None = None, window_px: int = WINDOW_PX
    ) -> Prediction:
        """Predict a full image. The result takes 20 bytes a pixel, so use `tiles` for a very large one.

        Args:
            image: `(y, x)` or `(y, x, channels)` grey levels in any unit. It may be lazy.
            pixel_size_um: The image's pixel size. If `None`, the image is not resized.
            window_px: The maximum side of the network's input. The result does not depend on it.

        Returns:
            The class probabilities and the members' disagreement, in the pixels of `image`.

        Raises:
            InputError: The shape or the pixel size does not suit the model.
        """
        probabilities = np.empty((*image.shape[:2], len(CLASSES)), np.float32)
        disagreement = np.empty(image.shape[:2], np.float32)
        for region, tile in self.tiles(image, pixel_size_um=pixel_size_um, window_px=window_px):
            probabilities[region] = tile.probabilities
            disagreement[region] = tile.disagreement
        return Prediction(probabilities, disagreement)

    def decide(self, prediction: Prediction) -> np.ndarray:
        """Convert probabilities to labels.

        Args:
            prediction: From `predict` or `tiles`.

        Returns:
            `(y, x)` uint8 labels. A pixel is foreground if the total probability of the three foreground classes
            exceeds the card's threshold, and then has the most probable of them.
        """
        is_foreground = 1 - prediction.probabilities[..., BACKGROUND] > self.card.thresholds["foreground"]
        labels = np.zeros(is_foreground.shape, np.uint8)
        labels[is_foreground] = AXON + prediction.probabilities[is_foreground][:, AXON:].argmax(axis=-1)
        return labels

    def segment(
        self, image: LazyArray, *, pixel_size_um: float | None = None, window_px: int = WINDOW_PX
    ) -> np.ndarray:
        """Label an image, without keeping its probabilities in memory.

        Args:
            image: `(y, x)` or `(y, x, channels)` grey levels in any unit. It may be lazy.
            pixel_size_um: The image's pixel size. If `None`, the image is not resized.
            window_px: The maximum side of the network's input. The result does not depend on it.

        Returns:
            `(y, x)` uint8 labels: 0 background, 1 axon, 2 swelling and 3 fragment.

        Raises:
            InputError: The shape or the pixel size does not suit the model.
        """
        labels = np.empty(image.shape[:2], np.uint8)
        for region, tile in self.tiles(image, pixel_size_um=pixel_size_um, window_px=window_px):
            labels[region] = self.decide(tile)
        return labels

    def as_drawn(self, labels: np.ndarray) -> np.ndarray:
        """Convert this model's labels to the convention of its training labels, for scoring.

        Args:
            labels: From `segment`.

        Returns:
            `labels`, with all foreground as `UNION` if the model was trained only on binary masks.
        """
        return labels if self.tells_classes_apart else np.uint8(UNION) * (labels > BACKGROUND)

    def describe_scores(self) -> str:
        """Return one sentence with the F1 of each class on the held-out images."""
        scores = self.card.scores
        record = self.card.training_data
        # A card of format 1 need not describe the scored images, which are then the validation images.
        validation_images = format_count(record.get("validation_count", len(record["validation"])), "image")
        images = scores.get("images", f"{validation_images} that selected the best epoch")
        f1_text = ", ".join(f"{name} {values['f1']:.2f}" for name, values in scores["validation"].items())
        return f"F1 against {scores['against']} on {images}: {f1_text or 'undefined'}."
