"""Opening files and directories: numbered series, errors, logging, and the metadata of real files."""

import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from cytojax.errors import InputError
from cytojax.io.images import list_images, open_recording
from cytojax.workflows import describe_file

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning", "error::RuntimeWarning", "error::UserWarning")

STACK = np.random.default_rng(1).integers(0, 4096, (5, 12, 17), np.uint16)
TIMEOUT_S = 60


def test_numbered_files_are_stacked_in_natural_order_and_a_gap_is_reported(tmp_path):
    for number, plane in enumerate(STACK, start=8):
        tifffile.imwrite(tmp_path / f"z{number}.tif", plane)
    for name in ("Thumbs.db", "._z9.tif", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    assert len(list_images(tmp_path)) == 5
    np.testing.assert_array_equal(open_recording(tmp_path).get_scene(0).pixels[...], STACK)
    (tmp_path / "z10.tif").unlink()
    with pytest.raises(InputError, match=r"between z9\.tif and z11\.tif"):
        open_recording(tmp_path)


def test_files_of_two_channels_are_not_stacked(tmp_path):
    for name in ("z1_c1", "z1_c2", "z2_c1", "z2_c2"):
        tifffile.imwrite(tmp_path / f"{name}.tif", STACK[0])
    with pytest.raises(InputError, match="one numbered series"):
        open_recording(tmp_path)


def test_files_of_different_size_are_not_stacked(tmp_path):
    tifffile.imwrite(tmp_path / "z1.tif", STACK[0])
    tifffile.imwrite(tmp_path / "z2.tif", STACK[0, 1:])
    with pytest.raises(InputError, match=r"z2\.tif \(yx of shape \(11, 17\), uint16\) differs from z1\.tif"):
        open_recording(tmp_path)


def test_missing_reader_error_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    (tmp_path / "a.nd2").write_bytes(b"0")
    with pytest.raises(InputError, match=r'pip install "\.\[nd2\]"'):
        open_recording(tmp_path / "a.nd2")


@pytest.mark.parametrize("suffix", ["czi", "nd2", "lif", "dv", "mp4", "h5", "npy", "zarr"])
def test_random_bytes_are_rejected_in_one_line(tmp_path, recwarn, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(np.random.default_rng(0).bytes(5000))
    with pytest.raises(InputError, match=r"^the file cannot be read as an image \(.*\)$"):
        open_recording(tmp_path / f"a.{suffix}")
    assert not [warning for warning in recwarn if warning.category is not ResourceWarning]


@pytest.fixture
def noisy_tiff(tmp_path):
    """A readable TIFF file for which tifffile logs a warning, because its orientation tag is invalid."""
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK[0], extratags=[(274, "H", 1, 99, True)])
    return path


def test_decoder_warnings_are_suppressed_only_while_a_file_is_opened(noisy_tiff, caplog):
    open_recording(noisy_tiff)
    assert not caplog.records
    tifffile.imread(noisy_tiff)
    assert {record.name for record in caplog.records} == {"tifffile"}


def test_logging_in_another_thread_is_unaffected_while_a_file_is_opened(noisy_tiff, caplog, monkeypatch):
    is_opening = threading.Event()
    may_continue = threading.Event()
    initialise = tifffile.TiffFile.__init__

    def initialise_after_wait(*args, **kwargs):
        is_opening.set()
        assert may_continue.wait(TIMEOUT_S)
        initialise(*args, **kwargs)

    monkeypatch.setattr(tifffile.TiffFile, "__init__", initialise_after_wait)
    with caplog.at_level(logging.INFO), ThreadPoolExecutor(1) as executor:
        future = executor.submit(open_recording, noisy_tiff)
        assert is_opening.wait(TIMEOUT_S)
        logging.getLogger("application").info("from the application")
        logging.getLogger("tifffile").warning("from the application's use of tifffile")
        may_continue.set()
        assert future.result().get_scene(0).shape == (12, 17)
    assert caplog.messages == ["from the application", "from the application's use of tifffile"]


@pytest.mark.parametrize(
    ("name", "axes", "shape", "scene_count", "calibration"),
    [
        ("ome_tiff/4D-series.ome.tif", "tzyx", [7, 5, 167, 439], 1, (None, None, None)),
        ("ome_tiff/master/multifile-Z3.ome.tiff", "zyx", [5, 24, 18], 1, (None, None, None)),
        (
            "ome_tiff/multi_image_node/TSeries-camp-005_Cycle00001_Ch1_000001.ome.tif",
            "tcyx",
            [4, 2, 128, 128],
            3,
            (4.05296, None, 1.31503),
        ),
        ("imagej/xyz_8bit__mitotic_plate_calibrated.tif", "zyx", [6, 263, 263], 1, (0.0851964, 3.0, None)),
        ("imagej/xyt_8bit_polyp.tif", "tyx", [3, 313, 313], 1, (None, None, None)),
        ("ome_tiff/companion/multifile-Z4.ome.tiff", "zyx", [5, 24, 18], 1, (None, None, None)),
        ("czi/xyz__multiple_images.czi", "zyx", [2, 251, 251], 2, (0.195644, 0.3, None)),
        ("czi/tiles_time_z.czi", "tzcyx", [2, 2, 2, 512, 512], 1, (1.660532, 4, 6.046)),
        ("nd2/cluster.nd2", "tzcyx", [3, 10, 2, 31, 38], 1, (0.167809, 0.5, 10.6475)),
        ("dv/toxo.dv", "czyx", [2, 17, 128, 128], 1, (0.13262, 0.3, None)),
        ("ome_zarr/v04_mitotic_plate.ome.zarr", "zyx", [6, 263, 263], 1, (0.0851964, 3, None)),
        ("ome_zarr/v05_input10.zarr", "cyx", [2, 64, 64], 1, (None, None, None)),
        ("video/bulk-water.mov", "tyx", [480, 424, 640], 1, (None, None, 1001 / 24000)),
        ("tiff_series", "?yx", [8, 256, 256], 1, (None, None, None)),
    ],
)
def test_real_file_has_the_expected_metadata(data, caplog, name, axes, shape, scene_count, calibration):
    metadata = describe_file(data / "formats" / name)
    assert (metadata["axes"], metadata["shape"], metadata["scenes"]) == (axes, shape, scene_count)
    actual = (metadata["pixel_size_um"], metadata["z_step_um"], metadata["frame_interval_s"])
    np.testing.assert_allclose(np.array(actual, float), np.array(calibration, float), rtol=1e-4)
    assert not caplog.records
