"""Score a detector against annotated movies, as `cytojax evaluate` does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cytojax.assays.apoptosis.annotations import Example, build_death_tracks, get_onsets
from cytojax.assays.apoptosis.figures import plot_onsets
from cytojax.assays.apoptosis.measure import measure_movie
from cytojax.assays.apoptosis.metrics import pool_scores, score_events
from cytojax.assays.apoptosis.model import Detector
from cytojax.assays.apoptosis.preprocessing import read_projection, select_sample_frames
from cytojax.assays.apoptosis.settings import CITATION, Settings
from cytojax.assays.common.evaluation import ModelScores
from cytojax.errors import InputError, prefix_errors
from cytojax.io.lazy_array import LazyArray
from cytojax.report.page import Page, Section
from cytojax.runtime.progress import track_progress
from cytojax.runtime.storage import compute_digest
from cytojax.train.split import describe_leakage, is_in_training_data

MATCHING_RULE = "An event matches a death if their onsets are within one cell diameter and half a window."


def compute_fingerprint(pixels: LazyArray) -> str:
    """Return a digest of nine projected frames of `pixels`, which depends on no label, setting or file format."""
    frames = select_sample_frames(pixels.shape[0])
    return compute_digest([compute_digest(read_projection(pixels, frame)) for frame in frames])


def score_detector(examples: Sequence[Example], settings: Settings) -> ModelScores:
    """Detect the deaths in annotated movies, and score the events against the annotations.

    Args:
        examples: Movies in which every death is annotated.
        settings: The model to score, and its detection settings.

    Returns:
        A table of `score_events` whose first row pools all movies, with notes on leakage and on a missing TRA.

    Raises:
        InputError: There is no example, one cannot be measured, or the model is for another task.
    """
    if not examples:
        raise InputError("there is no movie to score")
    model = Detector.load(settings.model_name)
    rows = []
    onsets_by_movie = []
    is_seen = []
    for example in track_progress(examples, "Scoring"):
        with prefix_errors(example.name):
            measurement = measure_movie(example.movie, settings, example.frame_interval_s, model)
            deaths = build_death_tracks(example.deaths, example.movie.shape)
        tracks = pd.DataFrame(measurement.tracks)
        scores: dict[str, Any] = score_events(
            tracks,
            deaths,
            cell_px=measurement.cell_px,
            plane=measurement.frame_shape,
            window_frames=measurement.window_frames,
            cell_hours=measurement.cells_at_risk.sum() * (example.frame_interval_s or np.nan) / 3600,
            seed=settings.seed,
        )
        rows.append({"file": example.name} | scores)
        onsets_by_movie.append((get_onsets(tracks), get_onsets(deaths)))
        fingerprint = compute_fingerprint(example.movie)
        is_seen.append(
            is_in_training_data(model.card, fingerprint=fingerprint, name=example.name, subject=example.subject)
        )

    pooled_row = {"file": "all"} | pool_scores(pd.DataFrame(rows)).to_dict()
    table = pd.DataFrame([pooled_row, *rows]).drop(columns=["graph_cost", "empty_graph_cost"])
    notes = describe_leakage(is_seen, "movie")
    if table["tra"].isna().all():
        notes.append("TRA needs each death's track: a row for each of its frames, with one value in a column event.")
    return ModelScores(table, notes, partial(_build_report, table, *onsets_by_movie[0], notes))


def _build_report(table: pd.DataFrame, event_onsets: np.ndarray, death_onsets: np.ndarray, notes: list[str]) -> Page:
    """Return the page for the scores in `table`, with a plot of the first movie's `event_onsets` and `death_onsets`."""
    pooled = table.iloc[0]
    summary = (
        f"{pooled['found']:.0f} of {pooled['deaths']:.0f} deaths were found, and {pooled['false']:.0f} of "
        f"{pooled['events']:.0f} events are false."
    )
    methods = (
        f"{MATCHING_RULE} With several raters, a death counts if more than half of them annotated it. TRA is the Cell "
        f"Tracking Challenge's measure, with positions matched within half a cell diameter, as in {CITATION}."
    )
    sections = [
        Section("First movie", "", [plot_onsets(event_onsets, death_onsets)]),
        Section("Scores", table=table.dropna(axis=1, how="all")),
    ]
    return Page("Apoptosis model against annotated deaths", [summary], sections, methods, notes)
