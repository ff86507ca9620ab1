"""The subcommands that train a network and score it. Their docstrings are the help text."""

from pathlib import Path
from typing import Annotated, Any, Union

import tyro

from cytojax import runtime, workflows
from cytojax.assays.apoptosis import settings as apoptosis
from cytojax.assays.axons.settings import SHIPPED_MODEL, WINDOW_PX, PatternSettings, Settings, TrainSettings
from cytojax.assays.heart import settings as heart
from cytojax.io.options import MaskOptions, ReadOptions
from cytojax.runtime.devices import Cluster, enable_compilation_cache


def train_axons(
    images: list[Path],
    out: str,
    labels: Path | None = None,
    settings: TrainSettings = TrainSettings(),
    masks: MaskOptions = MaskOptions(),
    reading: ReadOptions = ReadOptions(),
    cluster: Cluster = Cluster(),
) -> int:
    """Train the network that segments axons, swellings and fragments.

    Example: cytojax train axons --images images --labels labels --out my_model

    Args:
        images: Images, directories of images, or a sample sheet, whose subjects each stay on one side of a split.
        out: The directory or gs:// URI for the model. An interrupted run resumes there.
        labels: A directory of label images with the images' names: 0 background, 1 axon, 2 swelling, 3 fragment.
    """
    enable_compilation_cache()
    cluster.join()
    return _print_summary(workflows.train_axons(images, labels, out, settings, reading=reading, masks=masks), out)


def train_patterns(
    clips: Path,
    out: str,
    settings: PatternSettings = PatternSettings(),
    segmenter: str = SHIPPED_MODEL,
    reading: ReadOptions = ReadOptions(),
    cluster: Cluster = Cluster(),
) -> int:
    """Train the network that classifies the four patterns of axon degeneration.

    Example: cytojax train patterns --clips clips.csv --model patterns_simulated --out my_patterns

    Args:
        clips: A sheet of short movies, or of their label images, with the columns file and pattern.
        out: The directory or gs:// URI for the model. An interrupted run resumes there.
        segmenter: The model that segments the clips. Use the same one in `cytojax axons`.
    """
    enable_compilation_cache()
    cluster.join()
    return _print_summary(workflows.train_patterns(clips, out, settings, segmenter=segmenter, reading=reading), out)


def train_apoptosis(
    images: list[Path],
    labels: list[Path],
    out: str,
    settings: apoptosis.TrainSettings = apoptosis.TrainSettings(),
    reading: ReadOptions = ReadOptions(),
    cluster: Cluster = Cluster(),
) -> int:
    """Train the network that detects dying cells.

    Example: cytojax train apoptosis --images movies --labels clicks.csv --model in_vitro_simulated --out my_model

    Args:
        images: Movies, directories of movies, or a sample sheet, whose subjects each stay on one side of a split.
        labels: For each rater, a table of every death's onset: file, frame (from 0), y and x (in pixels).
        out: The directory or gs:// URI for the model. An interrupted run resumes there.
    """
    enable_compilation_cache()
    cluster.join()
    return _print_summary(workflows.train_apoptosis(images, labels, out, settings, reading=reading), out)


def train_heart(
    images: list[Path],
    labels: Path,
    out: str,
    settings: heart.TrainSettings = heart.TrainSettings(),
    masks: MaskOptions = MaskOptions(),
    reading: ReadOptions = ReadOptions(),
    cluster: Cluster = Cluster(),
) -> int:
    """Train the network that segments the heart's chambers.

    Example: cytojax train heart --images recordings --labels labels --model heart_simulated --out my_model

    Args:
        images: Recordings or single frames, directories of them, or a sample sheet with their subjects.
        labels: A directory of label images of equal names and shapes: 1 atrium, 2 ventricle. Empty frames are skipped.
        out: The directory or gs:// URI for the model. An interrupted run resumes there.
    """
    enable_compilation_cache()
    cluster.join()
    return _print_summary(workflows.train_heart(images, labels, out, settings, reading=reading, masks=masks), out)


def _print_summary(model: Any, out: str) -> int:
    print(*model.summary(), f"Open {out.rstrip('/')}/report.html", sep="\n")
    return 0


# tyro makes a subcommand of each member of a union.
_Network = Union[  # noqa: UP007
    Annotated[int, tyro.conf.subcommand("axons", constructor=train_axons, prefix_name=False)],
    Annotated[int, tyro.conf.subcommand("patterns", constructor=train_patterns, prefix_name=False)],
    Annotated[int, tyro.conf.subcommand("apoptosis", constructor=train_apoptosis, prefix_name=False)],
    Annotated[int, tyro.conf.subcommand("heart", constructor=train_heart, prefix_name=False)],
]


def train_network(network: _Network) -> Any:
    """Train a network on your labels.

    Example: cytojax train axons --images images --labels labels --out my_model
    """
    return network


def evaluate_model(
    images: list[Path],
    labels: list[Path],
    model: str = SHIPPED_MODEL,
    out: Path | None = None,
    window_px: int = WINDOW_PX,
    cell_size_px: float | None = None,
    masks: MaskOptions = MaskOptions(),
    reading: ReadOptions = ReadOptions(),
) -> int:
    """Score a model against labels: an axon or heart model by F1, and an apoptosis model by its events.

    Example: cytojax evaluate --model my_model --images test --labels rater1 rater2 --out scores

    Args:
        images: Images, directories of images, or a sample sheet.
        labels: For each rater, a directory of label images, or for apoptosis a table of deaths.
        model: A shipped model, such as in_vitro_simulated, or a directory that `cytojax train` made.
        out: A directory for scores.csv and a report.
        cell_size_px: For apoptosis, the cells' diameter in pixels. It is estimated unless given.
        window_px: For axons, the side of the largest window that the network processes at once.
    """
    enable_compilation_cache()
    if (task := runtime.task_of(model)) == "apoptosis":
        apoptosis_settings = apoptosis.Settings(model=model, cell_size_px=cell_size_px)
        scores, notes = workflows.evaluate_apoptosis(images, labels, apoptosis_settings, out, reading=reading)
        scores = scores.set_index("file").T.iloc[:, :1].reset_index(names="score")
    elif task == "heart":
        scores, notes = workflows.evaluate_heart(
            images, labels, heart.Settings(model=model), out, reading=reading, masks=masks
        )
    else:
        settings = Settings(model=model, window_px=window_px)
        scores, notes = workflows.evaluate_axons(images, labels, settings, out, reading=reading, masks=masks)
    print(scores.to_string(index=False, float_format="%.3f", na_rep=""), *(f"Note: {note}" for note in notes), sep="\n")
    return 0
