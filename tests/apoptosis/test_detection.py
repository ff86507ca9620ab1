"""Detection with the shipped models and the default settings."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from scipy.special import expit
from skimage import feature, filters, measure, segmentation

from cytojax.assays import apoptosis
from cytojax.assays.apoptosis.annotations import get_onsets, match_onsets
from cytojax.assays.apoptosis.model import round_to_feature_grid
from cytojax.assays.apoptosis.preprocessing import extract_crop
from cytojax.errors import InputError

HELA_FRAME_INTERVAL_S = 270
HELA_CELL_PX = 50
SYNTHETIC_ONSET_FRAME = 2
PATCH_RADIUS_PX = 60


@pytest.fixture(scope="module")
def hela_movie(data):
    return np.stack([tifffile.imread(path) for path in sorted(data.glob("apoptosis/hela_movie/*.tif"))])


@pytest.fixture(scope="module")
def hela_labels(hela_movie):
    """The nuclei of each frame, from a watershed that is independent of the detector."""
    return [segment_nuclei(frame) for frame in hela_movie]


def segment_nuclei(frame):
    smoothed = filters.gaussian(frame, 2)
    mask = ndimage.binary_fill_holes(smoothed > 0.6 * filters.threshold_otsu(smoothed))
    distance = filters.gaussian(ndimage.distance_transform_edt(mask), 3)
    peaks = feature.peak_local_max(distance, min_distance=16, threshold_abs=6, exclude_border=False)
    markers = np.zeros(frame.shape, int)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-distance, markers, mask=mask)


def score_movie(model, movie, deaths, cell_px, frame_interval_s=None, window_frames=8):
    _, tracks = apoptosis.detect(movie, model=model, frame_interval_s=frame_interval_s)
    return apoptosis.score_events(tracks, deaths, cell_px=cell_px, plane=movie.shape[-2:], window_frames=window_frames)


@pytest.mark.parametrize(
    ("preset", "kind", "dying", "min_tra"), [("in_vitro", "nuclei", 0.2, 0.85), ("in_vivo", "leukocytes", 0.5, 0.7)]
)
def test_detect_finds_deaths_in_held_out_simulations(preset, kind, dying, min_tra):
    model = apoptosis.Detector.load(f"{preset}_simulated")
    rows = []
    for seed in range(7_000_000, 7_000_008):
        cell_px = apoptosis.Specimen.random(seed, kind=kind).cell_px
        size = round(13 * cell_px)
        specimen = apoptosis.Specimen.random(seed, kind=kind, shape=(20, size, size), dying=dying)
        simulation = apoptosis.simulate(specimen, seed=seed)
        rows.append(score_movie(model, simulation.movie, simulation.deaths, cell_px))
    scores = apoptosis.pool_scores(pd.DataFrame(rows))
    # The sample is small, so these limits are looser than the figures in the manual.
    assert scores["deaths"] > 25
    assert scores["found_share"] > 0.85
    assert scores["tra"] > min_tra
    assert scores["onset_within_2_share"] > 0.85
    assert scores["false_share"] < 0.06


def test_detect_does_not_report_divisions(model, simulate_movie):
    simulation = simulate_movie(shape=(24, 640, 640), dying=0, dividing=0.6, confluence=0.7)
    _, tracks = apoptosis.detect(simulation.movie, model=model)
    matched_events, _ = match_onsets(get_onsets(tracks), get_onsets(simulation.divisions), 20, 16)
    assert len(matched_events) < 0.01 * simulation.divisions["event"].nunique()


@pytest.mark.parametrize("interval_min", [1, 10])
def test_detect_adapts_to_the_frame_interval(model, simulate_movie, interval_min):
    simulation = simulate_movie(3, shape=(110 // interval_min, 256, 256), pace=interval_min / 5)
    scores = score_movie(model, simulation.movie, simulation.deaths, 20, 60 * interval_min, 40 / interval_min)
    assert scores["found_share"] > 0.8
    assert scores["false"] <= 1


def test_scan_movie_equals_classifying_each_crop(model, simulate_movie):
    movie = model.preprocess_movie(simulate_movie(shape=(10, 150, 190)).movie)
    frames = np.stack([movie.resize_plane(movie.read_frame(step)) for step in range(movie.step_count)])
    frame_shape = np.array(frames.shape[1:])
    random_coordinates = np.random.default_rng(0).uniform(0, frame_shape, (150, 2))
    corners = [(0, 0), frame_shape - 0.5]
    coordinates = np.vstack([random_coordinates, movie.propose_cells(frames[5]).coordinates, corners])
    centres = round_to_feature_grid(coordinates, model.config)
    for step, outputs in enumerate(model.scan_movie(movie, frames.__getitem__, lambda _: coordinates)):
        sequence = frames[movie.get_sequence_steps(step)]
        crops = np.stack([extract_crop(sequence, centre, model.config.crop) for centre in centres])
        np.testing.assert_allclose(expit(outputs), expit(model.classify_crops(crops)), atol=1e-4)


def test_detect_is_invariant_to_intensity_units_and_nan_pixels(model, simulate_movie):
    movie = simulate_movie().movie
    rescaled = movie / 4095 - 0.3
    rescaled[:, :2, :2] = np.nan
    expected, _ = apoptosis.detect(movie, model=model)
    actual, _ = apoptosis.detect(rescaled, model=model)
    columns = ["y", "x", "start_frame"]
    assert len(expected) > 5
    np.testing.assert_allclose(actual[columns], expected[columns], atol=2.5)


@pytest.mark.parametrize(
    ("shape", "frame_interval_s", "message"),
    [
        ((8, 64, 64), None, "8 frame.*needs 9"),
        ((30, 64, 64), 60, "needs 41"),
        ((1, 12, 64, 64), None, "--axes tyx"),
        ((9, 64, 64), None, "blank"),
        ((9, 64, 64), 3600, "60 min apart, too far"),
    ],
)
def test_detect_rejects_an_unsuitable_movie(model, shape, frame_interval_s, message):
    with pytest.raises(InputError, match=message):
        apoptosis.detect(np.ones(shape), model=model, frame_interval_s=frame_interval_s)


def test_detect_rejects_a_cell_size_outside_the_supported_range(model, simulate_movie):
    with pytest.raises(InputError, match="--cell-size-px must be from 6 to 200, not 3"):
        apoptosis.detect(simulate_movie().movie, apoptosis.Settings(cell_size_px=3), model=model)


def test_real_nuclei_are_proposed_and_their_divisions_are_not_reported(model, hela_movie, hela_labels):
    movie = model.preprocess_movie(hela_movie, HELA_FRAME_INTERVAL_S)
    for frame in (0, 9):
        proposals = movie.propose_cells(movie.resize_plane(movie.read_frame(frame)))
        indices = tuple(np.rint(movie.to_input_coordinates(proposals.coordinates)).astype(int).T)
        proposed_nuclei = set(hela_labels[frame][indices]) - {0}
        assert len(proposed_nuclei) >= 0.98 * hela_labels[frame].max()
    events, _ = apoptosis.detect(hela_movie, model=model, frame_interval_s=HELA_FRAME_INTERVAL_S)
    assert len(events) <= 1


def insert_synthetic_death(movie, labels_by_frame, nucleus, rng):
    """Shrink and perhaps fragment the real pixels of `nucleus` in `movie`, in place, and return its `y, x`.

    The simulator on which the models were trained does not use this rule.
    """
    y, x = np.rint(nucleus.centroid).astype(int)
    wedge_count = rng.choice([1, 1, 3, 4, 5])
    final_scale = rng.uniform(0.4, 0.65)
    rotation_turns = rng.random()
    duration_frames = rng.uniform(3, 6)
    radius = PATCH_RADIUS_PX
    box = np.s_[y - radius : y + radius + 1, x - radius : x + radius + 1]
    offsets = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    is_nucleus = labels_by_frame[SYNTHETIC_ONSET_FRAME][box] == nucleus.label
    source = np.zeros(is_nucleus.shape)
    source[is_nucleus] = nucleus.image_intensity[nucleus.image]
    wedge_indices = np.floor(((np.arctan2(*offsets) / (2 * np.pi) + rotation_turns) % 1) * wedge_count)

    for frame in range(SYNTHETIC_ONSET_FRAME + 1, len(movie)):
        labels = labels_by_frame[frame][box]
        successor_label = np.bincount(labels[is_nucleus])[1:].argmax() + 1
        patch = movie[frame][box]
        patch[ndimage.binary_dilation((labels == successor_label) | (source > 0), iterations=2)] = 3
        progress = min(1, (frame - SYNTHETIC_ONSET_FRAME) / duration_frames)
        scale = 1 - progress * (1 - final_scale)
        drift_px = 7 * progress if wedge_count > 1 else 0
        for wedge in range(wedge_count):
            angle = 2 * np.pi * ((wedge + 0.5) / wedge_count - rotation_turns)
            shifted_offsets = offsets - drift_px * np.array([np.sin(angle), np.cos(angle)])[:, None, None]
            wedge_pixels = source * (wedge_indices == wedge)
            warped = ndimage.map_coordinates(wedge_pixels, shifted_offsets / scale + radius, order=1)
            patch += ndimage.gaussian_filter(warped, 1) / scale**1.3
    return y, x


def test_detect_finds_synthetic_deaths_in_real_frames(model, hela_movie, hela_labels):
    def is_interior_interphase_nucleus(nucleus):
        is_interior = (np.abs(np.array(nucleus.centroid) / hela_movie.shape[1:] - 0.5) < 0.44).all()
        return is_interior and nucleus.intensity_max < 200 and nucleus.area > 900 and nucleus.solidity > 0.9

    regions = measure.regionprops(hela_labels[SYNTHETIC_ONSET_FRAME], hela_movie[SYNTHETIC_ONSET_FRAME])
    nuclei = list(filter(is_interior_interphase_nucleus, regions))
    rng = np.random.default_rng(0)
    rows = []
    for offset in range(3):
        movie = hela_movie.astype(np.float32)
        positions = [insert_synthetic_death(movie, hela_labels, nucleus, rng) for nucleus in nuclei[offset::3]]
        deaths = pd.DataFrame(positions, columns=["y", "x"]).assign(frame=SYNTHETIC_ONSET_FRAME)
        noisy_movie = (movie + rng.normal(0, 1, movie.shape)).clip(0, 255)
        rows.append(
            score_movie(model, noisy_movie, deaths.reset_index(names="event"), HELA_CELL_PX, HELA_FRAME_INTERVAL_S)
        )
    scores = apoptosis.pool_scores(pd.DataFrame(rows))
    print(scores[["deaths", "found", "false"]].to_dict())
    assert scores["deaths"] > 50
    assert scores["found_share"] > 0.82
