"""The tables, files and report of a study."""

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile

from cytojax.assays import apoptosis
from cytojax.assays.apoptosis import assay, quality, survival
from cytojax.assays.apoptosis.neighbours import measure_neighbours
from cytojax.assays.common.sinks import MemorySink
from cytojax.errors import InputError
from cytojax.stats.dose_response import evaluate_hill, fit_hill

from helpers import run_command

CELL_TRACKS = pd.DataFrame({"track": 1, "frame": range(20), "y": 128, "x": 128 + np.arange(20)})


@pytest.fixture(scope="module")
def study(tmp_path_factory, simulate_movie):
    """A directory with a movie with deaths, one without, and the command's results for both in `out`."""
    directory = tmp_path_factory.mktemp("study")
    for name, simulation in {"dying": simulate_movie(), "healthy": simulate_movie(1, dying=0)}.items():
        metadata = {"axes": "TYX", "finterval": 300}
        tifffile.imwrite(directory / f"{name}.tif", simulation.movie, imagej=True, metadata=metadata)
    CELL_TRACKS.assign(file="dying").to_csv(directory / "cells.csv", index=False)
    assert run_command("apoptosis", directory, "--out", directory / "out", "--tracks", directory / "cells.csv") == 0
    return directory


def test_command_tables_match_the_simulation(study, simulate_movie):
    simulation = simulate_movie()
    events, tracks, counts, neighbours = (
        pd.read_csv(study / f"out/{name}.csv") for name in ("events", "tracks", "counts", "neighbours")
    )
    assert list(events)[:7] == ["file", "event", "y", "x", "start_frame", "end_frame", "probability"]
    assert set(events["file"]) == {str(study / "dying.tif")}
    assert len(events) == pytest.approx(simulation.deaths["event"].nunique(), abs=1)
    assert counts["cells_at_risk"][0] == pytest.approx(simulation.cells, rel=0.15)
    by_event = tracks.groupby("event")
    assert by_event["area_px"].last().median() < 0.7 * by_event["area_px"].first().median()
    assert by_event["condensation"].last().median() > 1.2
    assert set(neighbours["speed_px_frame"].dropna()) == {1}


def test_command_stacks_rois_and_report_match_the_tracks(study, simulate_movie):
    tracks = pd.read_csv(study / "out/tracks.csv")
    labels = tifffile.imread(study / "out/labels/dying.ome.tif")
    track_indices = tuple(tracks[["frame", "y", "x"]].round().astype(int).to_numpy().T)
    np.testing.assert_array_equal(labels[track_indices], tracks["event"])
    probability = tifffile.imread(study / "out/probability/dying.ome.tif")
    assert probability.shape == simulate_movie().movie.shape
    assert probability.max() == 100

    rois = roifile.roiread(study / "out/rois/dying.zip")
    assert [roi.t_position for roi in rois] == (tracks["frame"] + 1).tolist()
    np.testing.assert_allclose([(roi.left + roi.right - 1) / 2 for roi in rois], tracks["x"], atol=1)
    assert not (study / "out/rois/healthy.zip").exists()

    report = (study / "out/report.html").read_text()
    assert report.count(", event ") == 2 * tracks["event"].nunique()  # Each strip has a caption and an alt text.
    assert "not been checked on real deaths" in report


def test_analyse_equals_the_command(study, simulate_movie):
    sink = MemorySink()
    results = apoptosis.analyse([simulate_movie().movie], {"frame_interval_s": [300]}, tracks=[CELL_TRACKS], sink=sink)
    for name in ("events", "tracks", "neighbours"):
        sample_columns = ["file", "condition", "subject"]
        expected = pd.read_csv(study / f"out/{name}.csv").drop(columns=sample_columns)
        actual = results.tables()[name].drop(columns=sample_columns)
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
    np.testing.assert_array_equal(sink.stacks[0, "labels"][:, 0], tifffile.imread(study / "out/labels/dying.ome.tif"))
    assert sink.files == {"rois/0.zip": (study / "out/rois/dying.zip").read_bytes()}

    frame, y, x, probability = results.measurements[0].detections.T
    indices = tuple(np.rint([frame, y, x]).astype(int))
    assert (sink.stacks[0, "probability"][:, 0][indices] >= np.rint(100 * probability)).all()
    assert probability.max() == pytest.approx(results.events["probability"].max())


def test_command_without_events_writes_every_column_and_caches_across_tracks(study, tmp_path, monkeypatch):
    output_directory = tmp_path / "out"
    arguments = ["apoptosis", study / "healthy.tif", "--out", output_directory]
    assert run_command(*arguments) == 0
    events = pd.read_csv(output_directory / "events.csv")
    assert events.empty
    assert list(events) == list(pd.read_csv(study / "out/events.csv"))
    assert not (output_directory / "neighbours.csv").exists()

    monkeypatch.setattr(assay, "measure_movie", lambda *_: pytest.fail("the cached measurement was not used"))
    CELL_TRACKS.to_csv(tmp_path / "cells.csv", index=False)
    assert run_command(*arguments, "--tracks", tmp_path / "cells.csv", "--neighbour-cells", 3) == 0
    assert list(pd.read_csv(output_directory / "neighbours.csv")) == list(pd.read_csv(study / "out/neighbours.csv"))


@pytest.mark.parametrize(
    ("tracks", "message"), [([CELL_TRACKS], "2 images, but .* 1"), ([CELL_TRACKS, None], "tracks contains None")]
)
def test_analyse_rejects_tracks_that_do_not_cover_every_movie(simulate_movie, tracks, message):
    with pytest.raises(InputError, match=message):
        apoptosis.analyse([simulate_movie().movie] * 2, tracks=tracks)


@pytest.mark.parametrize(
    ("name", "value"), [("preset", "in_silico"), ("threshold", 1), ("overlap", 1.5), ("gap", -1), ("link_cells", 0)]
)
def test_settings_reject_an_invalid_value_by_name(name, value):
    with pytest.raises(InputError, match=f"{name} .*{value}"):
        apoptosis.Settings(**{name: value})


def test_tabulate_counts_gives_the_kaplan_meier_estimate():
    counts = survival.tabulate_counts(np.array([1, 1, 3]), np.array([10, 10, 16, 16]), 2, 1800 * np.arange(4))
    last_row = counts.iloc[-1][["time_h", "cumulative_deaths", "dead_percent"]]
    np.testing.assert_allclose(last_row, [3.5, 3, 100 - 100 * 0.8 * 15 / 16])


def test_fit_hill_recovers_the_curve_and_its_interval_covers_the_ec50():
    doses = np.repeat([0, 0.6, 1.25, 2.5, 5, 10, 20], 3)
    covered_count = 0
    for seed in range(40):
        noise = np.random.default_rng(seed).normal(0, 2, len(doses))
        fit = fit_hill(doses, evaluate_hill(doses, 4, 70, 2.5, 2) + noise)
        covered_count += fit["ec50_low"] < 2.5 < fit["ec50_high"]
        assert fit["ec50"] == pytest.approx(2.5, rel=0.12)
        assert fit["slope"] == pytest.approx(2, rel=0.3)
    assert covered_count >= 35


@pytest.mark.parametrize(
    ("levels", "parameters", "note"),
    [
        ([0, 1, 2], (0, 80, 1, 2), "needs 4 doses"),
        ([0, 1, 2, 4, 8], (9, 9, 1, 2), "does not change"),
        ([0, 1, 2, 4, 8], (3, 100, 25, 1.5), "doses"),
    ],
)
def test_fit_hill_returns_only_a_note_if_the_doses_are_insufficient(levels, parameters, note):
    doses = np.repeat(levels, 3).astype(float)
    fit = fit_hill(doses, evaluate_hill(doses, *parameters) + np.random.default_rng(0).normal(0, 1, len(doses)))
    assert list(fit) == ["note"]
    assert note in fit["note"]


def test_measure_neighbours_follows_an_approaching_cell():
    frames = np.arange(12)
    x_by_track = {"dying": 50, "approaching": 110 - 4 * np.maximum(frames - 5, 0), "distant": 400}
    cell_tracks = pd.concat(
        [pd.DataFrame({"track": track, "frame": frames, "y": 50, "x": x}) for track, x in x_by_track.items()]
    )
    events = pd.DataFrame({"event": [1], "start_frame": 5, "y": 50, "x": 50})
    neighbours = measure_neighbours(events, cell_tracks, 20, 8, 5).set_index("frames_from_onset")
    values = neighbours.loc[[-1, 3], ["neighbours", "distance_px", "speed_px_frame"]]
    assert values.to_numpy().tolist() == [[1, 60, 0], [1, 48, 4]]


def test_assign_clusters_ignores_constant_measures():
    movies = pd.DataFrame(0.1, range(40), quality.CLUSTERED_MEASURES).assign(fluctuation=np.nan)
    assert quality.assign_clusters(movies).isna().all()
    assert quality.assign_clusters(movies.assign(noise=[1, 9] * 20)).tolist() == [1, 2] * 20
