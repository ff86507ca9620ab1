"""Linking, annotations and metrics, on tables whose expected results are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cytojax.assays import apoptosis
from cytojax.assays.apoptosis.annotations import build_death_tracks
from cytojax.assays.apoptosis.metrics import score_sequences
from cytojax.assays.apoptosis.tracking import DETECTION_DTYPE, link_detections, tabulate_events
from cytojax.errors import InputError
from cytojax.io.annotations import read_points

GEOMETRY = {"cell_px": 20, "plane": (200, 200)}


def build_tracks(*events):
    """Return stationary tracks, from the first frame, last frame, y and x of each of `events`."""
    rows = [
        (event, frame, y, x)
        for event, (first_frame, last_frame, y, x) in enumerate(events, 1)
        for frame in range(first_frame, last_frame + 1)
    ]
    return pd.DataFrame(rows, columns=["event", "frame", "y", "x"])


def link_rows(rows):
    """Link `rows` of frame, y, x and probability, which all predict an onset at frame 2.1 and an end at 8.4."""
    records = [(frame, (y, x), probability, 2.1, 8.4) for frame, y, x, probability in sorted(rows)]
    return link_detections(np.array(records, DETECTION_DTYPE), 20, 1, apoptosis.Settings())


def test_link_detections_suppresses_overlaps_and_bridges_a_gap_of_three():
    rows = [(3, 50, 50, 0.999), (3, 55, 52, 0.998), (7, 58, 50, 0.999), (12, 58, 50, 0.999)]
    rows += [(3, 50, 75, 0.999), (4, 50, 76, 0.999), (4, 150, 150, 0.999)]
    linked = link_rows(rows)
    points = sorted(np.column_stack([track["frame"], track["position"]]).tolist() for track in linked)
    assert points == [[[3, 50, 50], [7, 58, 50]], [[3, 50, 75], [4, 50, 76]]]
    events, tracks = tabulate_events(linked, 9)
    assert events[["start_frame", "end_frame"]].to_numpy().tolist() == [[2, 8]] * 2
    assert tracks.query("x == 50")["y"].tolist() == [50, 50, 52, 54, 56, 58, 58]


def test_link_detections_drops_a_fragment_but_keeps_a_neighbouring_death():
    length_by_x = {50: 5, 67: 2, 25: 2}
    rows = [(3 + offset, 50, x, 0.999) for x, length in length_by_x.items() for offset in range(length)]
    assert sorted(track["position"][0, 1] for track in link_rows(rows)) == [25, 50]


def test_score_events_and_pool_scores_match_a_worked_example():
    deaths = build_tracks((2, 6, 50, 50), (10, 14, 100, 100), (5, 9, 150, 20))
    tracks = build_tracks((3, 6, 53, 54), (18, 19, 100, 100))
    scores = apoptosis.score_events(tracks, deaths, **GEOMETRY, cell_hours=50)
    expected = {
        "found_share": 1 / 3,
        "false_share": 0.5,
        "false_per_cell_hour": 0.02,
        "position_error_px": 5,
        "onset_bias_frames": 1,
        "nearest_death_px": 2.5,
        "tra": 1 - (110 + 1.5 * 9 + 2) / (150 + 1.5 * 12),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["random_nearest_death_px"] > 30
    assert np.isnan(apoptosis.score_events(deaths, deaths.groupby("event").head(1), **GEOMETRY)["tra"])
    pooled = apoptosis.pool_scores(pd.DataFrame([scores, apoptosis.score_events(deaths, deaths, **GEOMETRY)]))
    assert pooled[["found_share", "position_error_px"]].tolist() == pytest.approx([4 / 6, 5 / 4])


def test_score_sequences_matches_a_worked_example():
    logits = np.array([3, 1, -1, 2, -2, -3, -4, -5])
    is_death = np.arange(8) < 3
    scores, _ = score_sequences(logits, is_death)
    assert scores.pop("confusion") == [[4, 1], [1, 2]]
    auc = stats.mannwhitneyu(logits[is_death], logits[~is_death]).statistic / (3 * 5)
    assert scores == pytest.approx(
        {"balanced_accuracy": (4 / 5 + 2 / 3) / 2, "accuracy": 6 / 8, "majority_rate": 5 / 8, "f1": 2 / 3, "auc": auc}
    )


@pytest.mark.parametrize(("seed", "expected_tra"), list(enumerate([0.84569733, 0.84965381, 0.79757085, 0.80691964])))
def test_score_events_tra_equals_traccuracy(seed, expected_tra):
    """The values are those of traccuracy 0.4.3's `CTCMatcher` and `CTCMetrics`, with each point drawn as a 7 × 7 mask.

    They are recorded here because traccuracy does not install beside the latest NumPy and click.
    """
    rng = np.random.default_rng(seed)
    onsets = rng.integers(1, 6, 7)
    expected = [(onset, onset + rng.integers(2, 6), 10 + 25 * index, 20) for index, onset in enumerate(onsets)]
    predicted = [(start + rng.integers(-1, 2), end + rng.integers(-1, 2), y, x) for start, end, y, x in expected[2:]]
    predicted += [(onsets[0], onsets[0], 10, 20), (onsets[0] + 1, 9, 10, 20), (2, 4, 50, 90)]
    full_length_event = (0, 11, 190, 90)  # CTCMatcher needs both graphs to span the movie.
    deaths = build_tracks(*expected, full_length_event)
    tracks = build_tracks(*predicted, full_length_event)
    assert apoptosis.score_events(tracks, deaths, **GEOMETRY)["tra"] == pytest.approx(expected_tra)


@given(st.permutations(range(3)))
def test_merge_raters_keeps_the_majority_in_any_order(order):
    raters = [
        build_tracks((4, 4, 10, 10), (9, 9, 90, 90)),
        build_tracks((5, 5, 13, 10), (20, 20, 90, 90)),
        build_tracks((6, 6, 16, 10), (19, 19, 94, 90)),
    ]
    merged = apoptosis.merge_raters([raters[index] for index in order], cell_px=20)
    assert sorted(merged[["frame", "y", "x"]].to_numpy().tolist()) == [[5, 13, 10], [19, 92, 90]]


@pytest.mark.parametrize(
    ("deaths", "message"),
    [
        ({"frame": [1], "y": [2]}, "no column x"),
        ({"frame": [1], "y": [2], "x": [90]}, "x 90 lies outside its 10 frames of 100×80 pixels"),
    ],
)
def test_build_death_tracks_rejects_invalid_tables(deaths, message):
    with pytest.raises(InputError, match=message):
        build_death_tracks(pd.DataFrame(deaths), (10, 100, 80))


def test_read_points_accepts_a_spreadsheet_export(tmp_path):
    movies = [tmp_path / "movies/a.ome.tif", tmp_path / "movies/b.tif", tmp_path / "movies/c.tif"]
    path = tmp_path / "clicks.csv"
    path.write_text("\ufeffMy clicks\nFile;X;Y;T\nmovies\\a.ome.tif;1,5;2;3\n\nB;4;5;6\n", encoding="utf-8")
    points = [table[["frame", "y", "x"]].to_numpy().tolist() for table in read_points(path, movies, "event")]
    assert points == [[[3, 2, 1.5]], [[6, 5, 4]], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,frame\n1,2,3", "needs a column file"),
        ("file,x,y,frame\nz,1,2,3", "no inputs are named z"),
        ("file,x,y,t\na,1,2,0.5", "not a time"),
        ("file,x,y,frame\na,1,,3", "row 2: frame, y or x is empty"),
        ("file,x,y,frame,event\na,1,2,3,7\na,5,6,3,7", "twice"),
    ],
)
def test_read_points_rejects_ambiguous_tables(tmp_path, text, message):
    (tmp_path / "clicks.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_points(tmp_path / "clicks.csv", [tmp_path / "a.tif", tmp_path / "b.tif"], "event")
