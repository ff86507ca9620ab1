"""The classifiers that a study fits, and their stored form, `classifier.json`.

The field names of these dataclasses are the keys of that file.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cattrs
import numpy as np

from cytojax import ops
from cytojax.assays.texture import kernels
from cytojax.assays.texture.features import FEATURES
from cytojax.assays.texture.settings import DecisionRule, FeatureSettings
from cytojax.errors import InputError
from cytojax.runtime.inference import apply_batched

FILE_NAME = "classifier.json"
FORMAT_VERSION = 1
_MAX_STANDARD_SCORE = 4
_BATCH_SIZE = 64


@dataclass(frozen=True)
class Standardiser:
    """Converts features to standard scores, clipped to ±4 so that one outlying volume cannot dominate a fit."""

    mean: np.ndarray
    """`(features,)` means."""
    deviation: np.ndarray
    """`(features,)` standard deviations. A feature with 0 here is unusable, and its score is always 0."""

    @classmethod
    def from_features(cls, features: np.ndarray) -> Self:
        """Fit `(rows, features)` values. A feature is unusable if it is ever missing, or equal in most rows."""
        filled = np.nan_to_num(features)
        tied_fraction = np.mean(filled == np.median(filled, axis=0), axis=0)
        is_usable = np.isfinite(features).all(axis=0) & (tied_fraction <= 0.5)
        return cls(filled.mean(axis=0), filled.std(axis=0) * is_usable)

    @property
    def usable_columns(self) -> list[int]:
        """The indices of the usable features."""
        return np.flatnonzero(self.deviation > 0).tolist()

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the standard scores of `(rows, features)` values, with 0 for a missing value."""
        scores = (features - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)
        return np.nan_to_num(scores).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


@dataclass(frozen=True)
class Classifier:
    """A Gaussian mixture for each of two classes, over selected features that are standardised and whitened."""

    scale: Standardiser
    """Standardises all features."""
    columns: list[int]
    """The indices of the selected features."""
    whitening: np.ndarray
    """The `(selected, selected)` matrix that right-multiplies their standard scores."""
    mixtures: tuple[ops.Mixture, ops.Mixture]
    """The mixtures of the control class and the tested class."""
    rule: DecisionRule
    """How the mixtures are compared; see `Settings.rule`."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a decision value for each row of `(rows, 65)` `features`, positive for the tested class."""
        if not self.columns:
            return np.zeros(len(features))
        decide = partial(kernels.compute_decisions, mixtures=self.mixtures, rule=self.rule)
        return apply_batched(decide, self._whiten_features(features), batch_size=_BATCH_SIZE).astype(float)

    def compute_distances(self, features: np.ndarray) -> np.ndarray:
        """Compute the pairwise distances between rows in the classifier's space.

        Args:
            features: `(rows, 65)` values.

        Returns:
            `(rows, rows)`: the mean of two Mahalanobis distances, under the covariance of each row's nearest component.
        """
        points = self._whiten_features(features)
        means = np.concatenate([mixture.means for mixture in self.mixtures])
        covariances = np.concatenate([mixture.covariances for mixture in self.mixtures])
        nearest = np.asarray(kernels.compute_component_distances(points, means, covariances)).argmin(axis=0)
        directed_distances = np.asarray(kernels.compute_component_distances(points, points, covariances[nearest]))
        return (directed_distances + directed_distances.T) / 2

    def _whiten_features(self, features: np.ndarray) -> np.ndarray:
        return (self.scale(features)[:, self.columns] @ self.whitening).astype(np.float32)


@dataclass(frozen=True)
class Projection:
    """The linear map from features to the Texture Index: 0 at the reference's mean, and about 1 at the full effect."""

    scale: Standardiser
    """Standardises all features."""
    weights: np.ndarray
    """`(65,)` coefficients of the standard scores."""
    offset: float
    """The reference's mean, which is subtracted."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the Texture Index of each row of `(rows, 65)` `features`."""
        return self.scale(features) @ self.weights - self.offset


@dataclass(frozen=True)
class Contrast:
    """What was fitted for one condition against the control, or against its own early time points."""

    condition: str
    """The tested condition."""
    control: str
    """The control condition, or `early times`."""
    classifier: Classifier
    """Separates the two."""
    projection: Projection
    """Gives the Texture Index."""


@dataclass(frozen=True)
class Model:
    """Everything that is needed to score other volumes as a study scored its own."""

    measuring: FeatureSettings
    """The settings with which the features were measured."""
    contrasts: list[Contrast]
    """One for each tested condition."""

    def json(self) -> str:
        """Return the text of `classifier.json`."""
        header = {"format_version": FORMAT_VERSION, "features": FEATURES}
        return json.dumps(header | _CONVERTER.unstructure(self)) + "\n"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved model.

        Args:
            path: A `classifier.json`, or the output directory of the run that wrote it.

        Returns:
            The model.

        Raises:
            InputError: The file is missing or damaged, or has a newer format.
        """
        path = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
        try:
            document = json.loads(path.read_bytes())
            version = document["format_version"]
            if version <= FORMAT_VERSION:
                model = _CONVERTER.structure(document, cls)
                _validate_shapes(model)
                return model
        except (OSError, ValueError, KeyError, TypeError, cattrs.BaseValidationError) as error:
            reason = "; ".join(cattrs.transform_error(error)) if isinstance(error, ExceptionGroup) else error
            raise InputError(f"{path} is not the {FILE_NAME} of a texture run ({reason})") from error
        raise InputError(
            f"{path} has format_version {version}, which needs a newer cytojax; this one reads up to {FORMAT_VERSION}"
        )


def _validate_shapes(model: Model) -> None:
    """Raise `ValueError` if `model` has no contrast, or if its arrays do not match its features."""
    if not model.contrasts:
        raise ValueError("contrasts is empty")
    for contrast in model.contrasts:
        classifier = contrast.classifier
        vectors = [contrast.projection.weights]
        for standardiser in (classifier.scale, contrast.projection.scale):
            vectors += [standardiser.mean, standardiser.deviation]
        column_count = len(classifier.columns)
        if not (
            all(vector.shape == (len(FEATURES),) for vector in vectors)
            and all(0 <= column < len(FEATURES) for column in classifier.columns)
            and classifier.whitening.size == column_count**2
            and all(mixture.means.shape[1:] == (column_count,) for mixture in classifier.mixtures)
        ):
            raise ValueError(f"the arrays of condition {contrast.condition!r} do not match its columns and features")


_CONVERTER = cattrs.Converter()
_CONVERTER.register_unstructure_hook(np.ndarray, lambda array: array.tolist())
_CONVERTER.register_structure_hook(np.ndarray, lambda values, _: np.array(values, float))
# A mixture is stored as the list of its fields.
_CONVERTER.register_unstructure_hook(ops.Mixture, lambda mixture: [field.tolist() for field in mixture])
_CONVERTER.register_structure_hook(
    ops.Mixture, lambda fields, _: ops.Mixture._make(np.array(field, np.float32) for field in fields)
)
