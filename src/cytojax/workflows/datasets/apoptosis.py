"""Read movies and their raters' tables of deaths, to train or to evaluate an apoptosis detector."""

from collections.abc import Sequence
from pathlib import Path

from cytojax.assays.apoptosis.annotations import Example, build_death_tracks, merge_raters
from cytojax.assays.apoptosis.model import Detector
from cytojax.assays.apoptosis.preprocessing import preprocess_movie
from cytojax.assays.apoptosis.settings import PRESETS, Settings, TrainSettings
from cytojax.errors import InputError, prefix_errors
from cytojax.io.annotations import read_points
from cytojax.io.inputs import list_inputs
from cytojax.io.options import ReadOptions
from cytojax.runtime.checkpoints import read_card
from cytojax.runtime.progress import map_collecting_errors
from cytojax.workflows.samples import open_single_scene


def read_annotated_movies(
    images: Sequence[str | Path], labels: Sequence[str | Path], reading: ReadOptions, settings: Settings | TrainSettings
) -> list[Example]:
    """Open movies lazily, and merge the raters' annotations of each by majority.

    Args:
        images: Movies, directories of movies, or sample sheets.
        labels: For each rater, a table of every death's `file`, `frame`, `y` and `x`. A movie without a row has none.
        reading: How to read the movies.
        settings: Determine the cell diameter and the window, within which the raters' annotations are matched.

    Returns:
        An example for each movie.

    Raises:
        InputError: `labels` is empty or invalid, `settings.model` is not an apoptosis model, or some movies are
            invalid, all of which are named.
    """
    if not labels:
        raise InputError("--labels is empty; give a table of deaths for each rater")
    default_window_min = PRESETS[settings.preset].window_min
    if settings.model:
        default_window_min = read_card(settings.model, Detector.task).preprocessing["window_min"]
    input_files = list_inputs([Path(path) for path in images], stack=reading.stack)
    movie_paths = [input_file.path for input_file in input_files]
    tables_by_rater = [read_points(Path(path), movie_paths, "event") for path in labels]

    def read_example(index: int) -> Example:
        input_file = input_files[index]
        with prefix_errors(input_file.path):
            sample, volume = open_single_scene(input_file, reading, "t", colour=False)
            calibration = sample.calibration
            movie = preprocess_movie(
                volume,
                cell_px=settings.cell_size_px,
                model_cell_px=1,  # No frame is resized here.
                window_min=settings.window_min or default_window_min,
                frame_interval_s=calibration.frame_interval_s,
            )
            rater_tracks = [build_death_tracks(tables[index], volume.shape) for tables in tables_by_rater]
        z_step_px = None
        if calibration.z_step_um and calibration.pixel_size_um:
            z_step_px = calibration.z_step_um / calibration.pixel_size_um
        return Example(
            movie=volume,
            deaths=merge_raters(rater_tracks, cell_px=movie.cell_px, window_frames=movie.window_frames),
            name=str(input_file.path),
            subject=input_file.columns.get("subject", ""),
            frame_interval_s=calibration.frame_interval_s,
            z_step_px=z_step_px,
        )

    return map_collecting_errors(read_example, len(input_files), "Reading")
