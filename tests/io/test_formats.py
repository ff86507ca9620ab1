"""The pixels and metadata that each format reader returns. CZI has its own test module."""

import time

import av
import h5py
import liffile
import mrc
import nd2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cytojax.errors import InputError
from cytojax.io.images import list_images, open_recording
from cytojax.io.options import ReadOptions
from cytojax.io.scenes import compute_frame_timing
from cytojax.io.volume import Volume

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning", "error::UserWarning")

GREY = np.random.default_rng(0).integers(0, 255, (12, 17), np.uint8)
STACK = np.random.default_rng(1).integers(0, 4096, (5, 12, 17), np.uint16)
HYPERSTACK = np.random.default_rng(0).integers(0, 4000, (2, 3, 8, 9), np.uint16)


def read_pixels(path, scene=0, **options):
    return Volume(open_recording(path).get_scene(scene), ReadOptions(**options), "z")[...]


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.tif", "a.TIFF", "a.b c µ.png"])
def test_lossless_image_round_trips(tmp_path, name):
    Image.fromarray(STACK[0]).save(tmp_path / name)
    np.testing.assert_array_equal(read_pixels(tmp_path / name), STACK[None, :1], strict=True)


@pytest.mark.parametrize("name", ["a.jpg", "a.JPG", "a.jpeg"])
def test_jpeg_round_trips_within_its_quantisation_error(tmp_path, name):
    Image.fromarray(GREY).convert("RGB").save(tmp_path / name, quality=100)
    np.testing.assert_allclose(read_pixels(tmp_path / name)[0, 0], GREY, atol=2)


@given(order=st.permutations("tzc"), compression=st.sampled_from([None, "lzw"]), byteorder=st.sampled_from("<>"))
def test_tiff_is_read_in_any_axis_order(tmp_path_factory, order, compression, byteorder):
    pixels = np.arange(2 * 5 * 6 * 7 * 8, dtype=np.uint16).reshape(2, 5, 6, 7, 8)
    axes = "".join(order) + "yx"
    stored = pixels.transpose(["tzcyx".index(axis) for axis in axes])
    path = tmp_path_factory.mktemp("axes") / "a.tif"
    encoding = {"compression": compression, "byteorder": byteorder}

    tifffile.imwrite(path, stored, kind="ome", metadata={"axes": axes.upper()}, **encoding)
    np.testing.assert_array_equal(read_pixels(path, channel="4"), pixels[:, :, 4], strict=True)
    assert open_recording(path).get_scene(0).axes == "tczyx"

    tifffile.imwrite(path, stored, photometric="minisblack", **encoding)
    np.testing.assert_array_equal(read_pixels(path, channel="4", axes=axes), pixels[:, :, 4])
    with pytest.raises(InputError, match="--axes"):
        read_pixels(path, channel="4")


def test_imagej_stack_that_lists_only_its_first_page_is_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, kind="imagej", truncate=True, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif")[0], STACK)


def test_plain_tiff_stack_has_an_unlabelled_axis(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK)
    assert open_recording(path).get_scene(0).axes == "?yx"
    assert read_pixels(path, axes="tyx").shape == (5, 1, 12, 17)
    with pytest.raises(InputError, match="--axes yx does not match"):
        read_pixels(path, axes="yx")


@pytest.mark.parametrize(
    ("write_options", "expected"),
    [
        ({}, {}),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, {}),
        ({"resolution": (600, 600), "resolutionunit": "inch"}, {}),
        ({"resolution": (5e4, 5e4), "resolutionunit": "centimeter"}, {"pixel_size_um": 0.2}),
        ({"resolution": (5e4, 4e4), "resolutionunit": "centimeter"}, {}),
        ({"kind": "imagej", "resolution": (1, 1), "metadata": {"axes": "ZYX", "unit": "pixel"}}, {}),
        (
            {"kind": "imagej", "resolution": (0.01, 0.01), "metadata": {"axes": "ZYX", "unit": "nm", "spacing": 300}},
            {"pixel_size_um": 0.1, "z_step_um": 0.3},
        ),
        ({"kind": "imagej", "metadata": {"axes": "TYX", "finterval": 2, "tunit": "min"}}, {"frame_interval_s": 120}),
        (
            {"kind": "ome", "metadata": {"axes": "TYX", "PhysicalSizeX": 65, "PhysicalSizeXUnit": "nm"}},
            {"pixel_size_um": 0.065},
        ),
        (
            {"kind": "ome", "metadata": {"axes": "TYX", "TimeIncrement": 40, "TimeIncrementUnit": "ms"}},
            {"frame_interval_s": 0.04},
        ),
    ],
)
def test_tiff_calibration_is_parsed(tmp_path, write_options, expected):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **write_options)
    assert open_recording(tmp_path / "a.tif").get_scene(0).calibration.get_known_values() == pytest.approx(expected)


def test_frame_times_are_stored_if_uneven_but_not_for_jitter(tmp_path):
    metadata = {"axes": "TYX", "TimeIncrement": 1, "Plane": {"DeltaT": [2, 3, 9], "DeltaTUnit": ["min"] * 3}}
    tifffile.imwrite(tmp_path / "a.ome.tif", HYPERSTACK[0], photometric="minisblack", metadata=metadata)
    assert open_recording(tmp_path / "a.ome.tif").get_scene(0).frame_times_s == (0, 60, 420)
    assert compute_frame_timing([5, 15.1, 25]) == (pytest.approx(10), ())


@pytest.mark.parametrize(
    "write_options", [{}, {"metadata": None}, {"kind": "imagej"}, {"kind": "ome"}, {"compression": "zlib"}]
)
@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.9])
def test_truncated_tiff_is_rejected(tmp_path, write_options, fraction):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.tile(STACK, (1, 5, 5)), **write_options)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError):
        read_pixels(path)


@pytest.mark.parametrize(
    ("original", "oversized"), [('SizeT="2"', 'SizeT="2000000000"'), ('SizeX="9"', 'SizeX="900000000"')]
)
def test_oversized_ome_header_is_rejected_quickly(tmp_path, original, oversized):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, HYPERSTACK, photometric="minisblack", metadata={"axes": "TZYX"})
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(original, oversized))
    start_time = time.process_time()
    with pytest.raises(InputError, match="exceeds the limit"):
        open_recording(path)
    assert time.process_time() - start_time < 1


def test_renamed_ome_tiff_is_read(tmp_path):
    uuid = "urn:uuid:11111111-1111-1111-1111-111111111111"
    reference = f'<UUID FileName="old.ome.tif">{uuid}</UUID>'
    ome = tifffile.OmeXml(UUID=uuid)
    ome.addimage(GREY.dtype, GREY.shape, (1, 1, 1, *GREY.shape, 1), axes="YX")
    description = ome.tostring().replace('PlaneCount="1"/>', f'PlaneCount="1">{reference}</TiffData>')
    assert reference in description
    tifffile.imwrite(tmp_path / "new.ome.tif", GREY, kind="generic", description=description, metadata=None)
    np.testing.assert_array_equal(read_pixels(tmp_path / "new.ome.tif")[0, 0], GREY)


def test_npy_and_hdf5_need_the_axes_option(tmp_path):
    np.save(tmp_path / "a.npy", HYPERSTACK.astype(">u2"))
    np.save(tmp_path / "colours.npy", HYPERSTACK[0].transpose(1, 2, 0))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["first"] = HYPERSTACK
        file["group/second"] = HYPERSTACK[1]
        file["times"] = [1, 2]
    for name in ("a.npy", "a.h5"):
        np.testing.assert_array_equal(read_pixels(tmp_path / name, axes="tzyx"), HYPERSTACK)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.h5", scene=1), HYPERSTACK[1:])
    np.testing.assert_array_equal(read_pixels(tmp_path / "colours.npy", axes="yxc", channel="2"), HYPERSTACK[:1, 2:])
    for name in ("a.npy", "colours.npy"):
        with pytest.raises(InputError, match="give --axes"):
            read_pixels(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.avi", "libx264"), ("a.mkv", "libx264")]
)
def test_colour_video_is_read_as_luminance_in_any_order(tmp_path, name, codec):
    green_levels = np.arange(0, 240, 2)
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 30, width=32, height=32, options={"qmax": "3", "g": "20"})
        for level in green_levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), (0, level, 0), np.uint8))))
        container.mux(stream.encode())
    scene = open_recording(tmp_path / name).get_scene(0)
    frame_indices = [0, 1, 99, 37, 38, 119, 5]
    expected = 0.587 * green_levels[frame_indices]  # The weight of green in BT.601.
    np.testing.assert_allclose([scene.pixels[index].mean() for index in frame_indices], expected, atol=1.2)
    assert scene.shape == (120, 32, 32)
    assert scene.frame_times_s == ()
    assert scene.calibration.frame_interval_s == pytest.approx(1 / 30, rel=1e-3)


@pytest.mark.parametrize("layout", ["master", "companion"])
def test_real_multi_file_ome_tiff_has_every_plane(data, layout):
    files = list_images(data / "formats/ome_tiff" / layout)
    expected = [tifffile.imread(file, key=0) for file in list_images(data / "formats/ome_tiff/master")]
    for file in (files[1], files[3]):
        np.testing.assert_array_equal(read_pixels(file)[0], expected)


def test_real_ome_zarr_has_the_expected_pixels(data):
    directory = data / "formats"
    expected = tifffile.imread(directory / "imagej/xyz_8bit__mitotic_plate_calibrated.tif")
    for name in ("ome_zarr/v04_mitotic_plate.ome.zarr", "imagej/xyz_8bit__mitotic_plate_calibrated.tif"):
        np.testing.assert_array_equal(read_pixels(directory / name)[0], expected)
    assert sum(read_pixels(directory / "ome_zarr/v05_input10.zarr", channel=channel).sum() for channel in "01") == 80000


def test_real_nd2_matches_imread(data):
    path = data / "formats/nd2/cluster.nd2"
    np.testing.assert_array_equal(read_pixels(path, channel="1"), nd2.imread(path)[:, :, 1])


def test_real_deltavision_matches_imread(data):
    path = data / "formats/dv/toxo.dv"
    with mrc.DVFile(path) as file:
        expected = file.asarray(squeeze=True)[None, 1]
    assert expected.shape == (1, 17, 128, 128)
    np.testing.assert_array_equal(read_pixels(path, channel="1"), expected)


def test_real_lif_rejects_only_the_images_without_a_y_axis(data):
    path = data / "formats/lif/xz-example.lif"
    expected = liffile.imread(path, image=1)[:, 1].swapaxes(0, 1)
    np.testing.assert_array_equal(read_pixels(path, scene=1, channel="1")[0], expected)
    with pytest.raises(InputError, match="no Y axis"):
        read_pixels(path)
