"""A checkpoint is a directory with Orbax weights and `card.json`, which describes how to use them."""

import dataclasses
import functools
import json
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import cattrs
import jax
import numpy as np
from etils import epath

from cytojax.errors import InputError
from cytojax.runtime import storage
from cytojax.runtime.devices import run_on_first_host
from cytojax.runtime.storage import Uri

FORMAT_VERSION = 1
# A wheel has the shipped models inside the package, and a clone has them at its root.
_PACKAGED_DIRECTORY = Path(__file__).parents[1] / "checkpoints"
SHIPPED_DIRECTORY = _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[3] / "checkpoints"


@dataclass(frozen=True, kw_only=True)
class Card:
    """The contents of `card.json`. Every field holds plain JSON values."""

    task: str
    """What the model is for: `axons`, `patterns`, `apoptosis` or `heart`."""
    config: dict[str, Any]
    """The fields of the network's config."""
    preprocessing: dict[str, Any]
    """The constants with which inputs are prepared."""
    classes: list[str]
    """The names of the outputs."""
    learned_classes: list[str]
    """The classes that some training label distinguished."""
    thresholds: dict[str, float]
    """Decision thresholds on probabilities."""
    pixel_size_um: float | None
    """The pixel size that the network expects, if it is known."""
    members: list[dict[str, Any]]
    """Each member's `status`, `epochs` and `best_epoch`."""
    training: dict[str, Any]
    """The training settings, with digests of the data and of the initial weights."""
    training_data: dict[str, Any]
    """The names of the `training` and `validation` examples, their `subjects` and their `fingerprints`."""
    scores: dict[str, Any]
    """The scores that were measured when the model was trained or exported."""
    format_version: int = FORMAT_VERSION
    """The version of this layout."""

    @property
    def caveat(self) -> str:
        """The description given to `export_model`, which reports show as a note; or an empty string."""
        return self.training_data.get("description", "")

    def build_config[T](self, config_type: type[T]) -> T:
        """Return `config` as an instance of the dataclass `config_type`."""
        return cattrs.structure(self.config, config_type)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A trained ensemble of one member or more. Each kind of network subclasses it with its inference methods."""

    card: Card
    """The model's metadata."""
    weights: Any
    """The Linen variables of all members, as NumPy arrays with a leading member axis."""
    task: ClassVar[str]
    shipped_name: ClassVar[str]

    @classmethod
    def load(cls, address: Uri | None = None) -> Self:
        """Load a model.

        Args:
            address: A checkpoint's directory or URI, or the name of a shipped model. By default, the shipped model
                of this class.

        Raises:
            InputError: The model is missing, damaged, for another task or in a newer format.
        """
        uri = cls.shipped_name if address is None else address
        return cls(read_card(uri, cls.task), _read_weights(uri))

    @property
    def member_count(self) -> int:
        """The number of usable members: those that completed an epoch with a finite loss."""
        return len(self._usable_indices)

    @functools.cached_property
    def stacked_variables(self) -> Any:
        """The usable members' variables on the default device, with a leading member axis, for `apply_ensemble`."""
        with jax.ensure_compile_time_eval():  # A tracer must not be cached if the first access is under `jit`.
            return jax.device_put(jax.tree.map(operator.itemgetter(self._usable_indices), self.weights))

    @property
    def members(self) -> list[Any]:
        """The variables of each usable member, as views of `weights`."""
        return [jax.tree.map(operator.itemgetter(index), self.weights) for index in self._usable_indices]

    @property
    def fingerprint(self) -> str:
        """A digest of the weights and the card, which changes with anything that could change a prediction."""
        return storage.compute_digest((self.weights, repr(self.card)))

    @property
    def _usable_indices(self) -> np.ndarray:
        return np.flatnonzero([bool(member["best_epoch"]) for member in self.card.members])

    def get_initial_weights(self, member_index: int, _random_weights: Any) -> Any:
        """Serve as the `start` of `train.fit` for fine-tuning. A larger ensemble cycles through these members."""
        return self.members[member_index % self.member_count]

    def update_card(self, **changes: Any) -> Self:
        """Return a model with the same weights, and with these fields of the card replaced."""
        return type(self)(dataclasses.replace(self.card, **changes), self.weights)

    def describe_origin(self, name: str) -> dict[str, Any]:
        """Return the `path` (which is `name`) and the `weights` digest that identify this model in `run.json`."""
        return {"path": name, "weights": storage.compute_digest(self.weights)}

    def describe_scores(self) -> str:
        """Return one sentence on the scores in the card."""
        raise NotImplementedError

    def summary(self) -> list[str]:
        """Return a sentence on the model's scores, and one for each member whose training diverged."""
        lines = [self.describe_scores()]
        for index, member in enumerate(self.card.members):
            if member["status"] == "diverged":
                best_epoch = member["best_epoch"]
                outcome = f"keeps its weights from epoch {best_epoch}" if best_epoch else "is not used"
                lines.append(f"The loss of member {index} turned NaN in epoch {member['epochs']}. It {outcome}.")
        return lines


def has_checkpoint(uri: Uri) -> bool:
    """Return whether `uri` holds a complete checkpoint. The card is written last, so it marks one."""
    return (storage.resolve_path(uri) / "card.json").exists()


def write_checkpoint(uri: Uri, card: Card, weights: Any) -> None:
    """Write `card` and `weights`, which have a leading member axis, to `uri`. Every host must call this."""
    directory = storage.resolve_path(uri)
    storage.write_arrays(directory / "weights", weights, {"digest": storage.compute_digest(weights)})
    text = json.dumps(dataclasses.asdict(card), indent=2, allow_nan=False) + "\n"
    run_on_first_host(storage.write_text, directory / "card.json", text)


def export_model(card: Card, weights: Any, out: Uri, description: str, scores: dict[str, Any]) -> None:
    """Write a checkpoint for distribution, without the names and fingerprints of its training files.

    Args:
        card: The model's card.
        weights: Its variables, with a leading member axis.
        out: An empty or new directory, or its URI.
        description: A caveat that every report of an analysis with this model shows.
        scores: JSON values to add to the card's scores.

    Raises:
        InputError: `out` is not empty.
    """
    if storage.has_files(storage.resolve_path(out)):
        raise InputError(f"{out} holds other files; give an empty directory for the model")
    counts = {f"{part}_count": len(card.training_data.get(part, [])) for part in ("training", "validation")}
    training_data = {"description": description, "training": [], "validation": [], "fingerprints": []} | counts
    write_checkpoint(out, dataclasses.replace(card, training_data=training_data, scores=card.scores | scores), weights)


def task_of(address: Uri) -> str:
    """Return what a model is for.

    Args:
        address: A checkpoint's directory or URI, or the name of a shipped model.

    Returns:
        `axons`, `patterns`, `apoptosis` or `heart`.
    """
    return read_card(address, None).task


def read_card(uri: Uri, task: str | None) -> Card:
    """Read the card of the checkpoint or shipped model `uri`, which must be for `task` unless that is `None`."""
    path = _find_checkpoint(uri, task) / "card.json"
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        version = fields["format_version"]
        card = cattrs.structure(fields, Card) if version <= FORMAT_VERSION else None
    except cattrs.BaseValidationError as error:
        raise InputError(f"{uri}: its card.json is damaged ({'; '.join(cattrs.transform_error(error))})") from error
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{uri}: its card.json is damaged ({error})") from error
    if card is None:
        raise InputError(f"{uri} is in format {version}, which needs a newer cytojax")
    if task and card.task != task:
        raise InputError(f"{uri} is a model for {card.task}, not for {task}")
    return card


def _find_checkpoint(uri: Uri, task: str | None = None) -> epath.Path:
    """Return the directory `uri` if it holds a checkpoint, or else that of the shipped model named `uri`."""
    if has_checkpoint(uri):
        return storage.resolve_path(uri)
    card_paths = sorted(SHIPPED_DIRECTORY.glob("*/card.json"))
    task_by_name = {path.parent.name: json.loads(path.read_bytes())["task"] for path in card_paths}
    if str(uri) not in task_by_name:
        choices = ", ".join(name for name, shipped_task in task_by_name.items() if task in (shipped_task, None))
        command = f"cytojax train {task}" if task else "cytojax train"
        raise InputError(
            f"{uri} is not a model: it has no card.json. Choose {choices}, or a directory from `{command}`"
        )
    return storage.resolve_path(SHIPPED_DIRECTORY / uri)


def _read_weights(uri: Uri) -> Any:
    path = _find_checkpoint(uri) / "weights"
    try:
        weights, metadata = storage.read_arrays(path)
        if storage.compute_digest(weights) != metadata["digest"]:
            raise ValueError("they differ from what was saved")
    except Exception as error:  # Orbax raises a plain Exception for an unreadable array.
        raise InputError(f"{uri}: its weights cannot be read ({str(error).splitlines()[0][:200]})") from error
    return weights
