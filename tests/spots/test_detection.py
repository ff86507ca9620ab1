import dask.array
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from cytojax import ops
from cytojax.assays import spots
from cytojax.assays.common import MemorySink
from cytojax.errors import InputError

from helpers import compute_msc_float64, compute_ncc_float64, run_python, simulate_field


def compute_f1(image, truth, tolerance_px=3):
    """Return the F1 of detection with default settings in `image`, against the `y, x` in `truth`."""
    return spots.score_detections(spots.detect(image)[["y", "x"]], truth, tolerance_px=tolerance_px).f1


def simulate_empty_fields():
    """Return images without spots, by name."""
    rng = np.random.default_rng(0)
    fields = {
        "zeros": np.zeros((64, 64), np.uint8),
        "constant": np.full((64, 64), 30_000.5),
        "nan": np.full((64, 64), np.nan),
        "single-pixel": np.ones((1, 1)),
        "gradient": np.add.outer(np.arange(256.0), np.arange(256.0)),
    }
    for index in range(5):
        fields[f"gaussian-{index}"] = rng.normal(30_000, 20, (256, 256))
    for index, photons in enumerate((0.05, 0.5, 3, 20, 20, 20, 500)):
        fields[f"poisson-{index}-mean-{photons}"] = rng.poisson(photons, (512, 512)).astype(np.uint16)
    fields["smoothed-noise"] = ndimage.gaussian_filter(rng.normal(size=(256, 256)), 1)
    fields["tissue-with-hot-pixels"], _ = simulate_field(shape=(1, 256, 256), spots=0, glow=500, hot_pixels=30)
    return fields


EMPTY_FIELDS = simulate_empty_fields()


@given(st.integers(0, 999), st.sampled_from([5.0, 23.0, 60.0]), st.sampled_from([(64, 64), (50, 61)]))
def test_summarise_labels_connected_components_of_reference_mask(seed, threshold, shape):
    image, _ = simulate_field(seed, shape=(1, *shape), spots=60, spot_size_px=2.0)
    mask = (compute_ncc_float64(image, ops.log_kernel(7)) > 0.4) & (compute_msc_float64(image) > threshold)
    expected_labels, component_count = ndimage.label(mask, np.ones((3, 3)))
    settings = spots.Settings(msc_threshold=threshold, intensity_span=255)
    planes = []
    results = spots.summarise([spots.measure(image, settings)], None, settings, lambda _: planes.extend)
    (labels,) = planes
    # No component is split. Occasionally two are merged, or one is dropped as a spike.
    assert len(np.unique(np.column_stack([expected_labels[mask], labels[mask]]), axis=0)) == component_count
    assert not labels[~mask].any()
    assert 0.85 * component_count <= len(results.spots) <= component_count
    np.testing.assert_array_equal(results.spots["area_px"], np.bincount(labels.ravel())[1:])


def test_detect_counts_wide_spot_once():
    image, _ = simulate_field(shape=(1, 512, 512), spots=300, spot_size_px=7, brightness=500)
    positions = spots.detect(image)[["y", "x"]]
    assert len(positions) > 200
    assert not positions.round().duplicated().any()


def test_detect_measures_contrast_against_window_minimum():
    image = np.full((40, 40), 50, np.uint8)
    image[19:22, 19:22] += np.uint8(25 * np.outer([1, 2, 1], [1, 2, 1]))
    image[13, 27] = 45  # A corner of the 15 × 15 window.
    image[12, 20] = 40  # One pixel outside the window.
    (spot,) = spots.detect(image, spots.Settings(msc_threshold=20, intensity_span=510)).itertuples()
    assert (spot.peak_intensity, spot.background_intensity, spot.contrast) == (150, 45, 52.5)
    assert spot.ncc == pytest.approx(compute_ncc_float64(image, ops.log_kernel(7))[20, 20], abs=1e-4)
    assert spot.msc == pytest.approx(compute_msc_float64(image)[20, 20] * 255 / 510, rel=1e-4)


def test_detect_localises_spots_to_subpixel_precision():
    image, truth = simulate_field(brightness=2000)
    distances, _ = KDTree(truth).query(spots.detect(image)[["y", "x"]])
    assert np.median(distances) < 0.08


@pytest.mark.parametrize("width_px", [2.0, 3.0, 4.5])
def test_detect_recovers_spot_width(width_px):
    image, _ = simulate_field(spot_size_px=width_px, spots=60, shape=(1, 256, 256), brightness=1000)
    assert spots.detect(image)["width_px"].median() == pytest.approx(width_px, rel=0.1)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"spots": 3},
        {"spots": 250, "tissue_share": 1.0},
        {"spot_size_px": 1.2, "brightness": 600},
        {"spot_size_px": 5},
        {"brightness": 90},
        {"brightness_spread": 0.6, "brightness": 600},
        {"background": 1, "glow": 2, "brightness": 30, "read_noise": 0},
        {"offset": 30_000, "glow": 1000, "brightness": 600},
        {"fibres": 60},
        {"hot_pixels": 100},
    ],
    ids=str,
)
def test_default_threshold_is_accurate_on_simulated_images(overrides):
    image, truth = simulate_field(**{"shape": (1, 256, 256), "spots": 60} | overrides)
    assert compute_f1(image, truth) > 0.92


@pytest.mark.parametrize(("name", "min_f1"), [("smfish_tfrc", 0.92), ("beads", 0.97)])
def test_default_threshold_is_accurate_on_real_images(data, name, min_f1):
    path = data / "spots/insta" / f"{name}.png"
    assert compute_f1(np.asarray(Image.open(path)), pd.read_csv(path.with_suffix(".csv"))) >= min_f1


def test_saturated_spots_are_detected_and_reported():
    image, truth = simulate_field(brightness=3000, shape=(1, 256, 256))
    image = image.clip(0, 1023)
    assert compute_f1(image, truth, tolerance_px=1) > 0.94
    results = spots.analyse([image])
    assert results.spots["peak_intensity"].max() == 1023
    assert "saturated at 1023" in results.notes[0]


def test_spot_size_setting_detects_wide_spots_in_input_pixels():
    image, truth = simulate_field(shape=(1, 500, 401), spot_size_px=12, tissue_share=1.0)
    sink = MemorySink()
    table = spots.analyse([image], None, spots.Settings(spot_size_px=12), sink=sink).spots
    assert spots.score_detections(table[["y", "x"]], truth).f1 > 0.9
    distances, _ = KDTree(truth).query(table[["y", "x"]])
    assert np.median(distances) < 0.3
    labels = sink.stacks[0, "labels"]
    assert labels.shape == (1, 1, 500, 401)
    np.testing.assert_array_equal(table["area_px"], np.bincount(labels.ravel())[1:])
    assert any("--spot-size-px" in note for note in spots.analyse([image]).notes)


@pytest.mark.parametrize("name", EMPTY_FIELDS)
def test_detect_returns_empty_table_for_image_without_spots(name):
    table = spots.detect(EMPTY_FIELDS[name])
    assert table.empty
    assert list(table.columns[:5]) == ["z", "y", "x", "area_px", "contrast"]


@pytest.mark.parametrize(("gain", "offset"), [(16, 0), (1, 30_000), (1 / 4095, 0), (1e-12, 0), (1e9, -1e12)])
def test_detect_is_invariant_to_gain_and_offset(gain, offset):
    image, _ = simulate_field()
    columns = ["y", "x", "area_px", "contrast", "msc"]
    pd.testing.assert_frame_equal(spots.detect(image * gain + offset)[columns], spots.detect(image)[columns], atol=0.01)


def test_nan_pixels_affect_only_their_neighbourhood():
    image = simulate_field()[0].astype(np.float32)
    expected_x = spots.detect(image)["x"]
    image[:, :20] = np.nan
    image[0, 0] = np.inf
    table = spots.detect(image)
    np.testing.assert_allclose(table["x"], expected_x[expected_x > 24.5], atol=0.01)
    assert table["contrast"].notna().all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_single_missing_pixel_is_reported_once(value):
    image = simulate_field()[0].astype(np.float32)
    image[3, 4] = value
    for results in (spots.analyse([image]), spots.summarise([spots.measure(image)])):
        (note,) = results.notes
        assert "NaN" in note


def test_detect_reads_lazy_array_one_section_at_a_time():
    movie = np.stack([simulate_field(seed)[0] for seed in range(6)]).reshape(2, 3, 128, 128)
    read_shapes = []

    class RecordingArray:
        shape = movie.shape

        def __getitem__(self, index):
            read_shapes.append(movie[index].shape)
            return movie[index]

    settings = spots.Settings(msc_threshold=40, intensity_span=500)
    table = spots.detect(RecordingArray(), settings)
    assert read_shapes == [(128, 128)] * 6
    pd.testing.assert_frame_equal(table, spots.detect(dask.array.from_array(movie), settings))
    np.testing.assert_array_equal(table.query("frame == 1 and z == 2")["x"], spots.detect(movie[1, 2], settings)["x"])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((5,), r"not shape \(5,\)"),
        ((0, 5), r"not shape \(0, 5\)"),
        ((40, 40, 3), "select one channel"),
        ((20_000, 20_000), "20000 × 20000 pixels exceeds the limit"),
    ],
)
def test_detect_rejects_invalid_shape(shape, message):
    with pytest.raises(InputError, match=message):
        spots.detect(np.broadcast_to(np.uint8(0), shape))


@pytest.mark.parametrize(
    ("detected", "truth", "expected"),
    [
        ([[0, 0], [0, 1], [9, 9]], [[0, 2]], (1 / 2, 1 / 3, 1)),
        ([[0, 2], [0, -2]], [[0, 1], [0, 5]], (1, 1, 1)),  # Matching the closest pair first would give one match.
        ([[0, 0]], [[0, 0], [0, 4]], (2 / 3, 1, 1 / 2)),
        ([[0, 0]], [[0, 3.1]], (0, 0, 0)),
        ([], [[0, 0]], (0, 1, 0)),
        ([[0, 0]], [], (0, 0, 1)),
        ([], [], (1, 1, 1)),
    ],
)
def test_score_detections_returns_f1_precision_and_recall(detected, truth, expected):
    assert spots.score_detections(detected, truth) == pytest.approx(expected)


def test_package_exports_functions_after_same_named_submodules_are_imported():
    script = (
        "import cytojax.assays.spots.measure, cytojax.assays.spots.summarise\n"
        "from cytojax.assays import spots\n"
        "print(type(spots.measure).__name__, type(spots.summarise).__name__)"
    )
    assert run_python("-c", script).split() == ["function", "function"]
