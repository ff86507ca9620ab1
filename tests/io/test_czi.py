"""CZI files: real ones against libCZI's pixels, and synthetic ones against the arrays that they were written from."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest

from cytojax.errors import InputError
from cytojax.io.images import open_recording
from cytojax.io.options import Calibration, ReadOptions
from cytojax.io.volume import Volume

STACK = np.random.default_rng(0).integers(1, 4000, (3, 2, 2, 6, 8), np.uint16)  # t, z, c, y, x
PLANE = STACK[0, 0, 0]
PIXEL_TYPE_CODES = {("uint8", 2): 0, ("uint16", 2): 1, ("uint8", 3): 3, ("uint16", 3): 4}  # By dtype and ndim.
METADATA = """<ImageDocument><Metadata>
<Information><Image>
  <AcquisitionDateAndTime>2024-01-01T12:00:00Z</AcquisitionDateAndTime>
  <Dimensions><Channels>
    <Channel Id="Channel:0" Name="DAPI"/>
    <Channel Id="Channel:1" Name="GFP"/>
  </Channels></Dimensions>
</Image></Information>
<Scaling><Items>
  <Distance Id="X"><Value>2.5e-7</Value></Distance>
  <Distance Id="Y"><Value>2.5e-7</Value></Distance>
  <Distance Id="Z"><Value>2e-6</Value></Distance>
</Items></Scaling>
</Metadata></ImageDocument>"""
ACQUISITION_OLE_DATE = 45292.5
FILE_HEADER_BYTES = 544


def write_czi(path, tiles, timestamps=(), *, update_pending=False, zstd_size=None):
    """Write `tiles`, pairs of `(y, x)` or BGR `(y, x, 3)` pixels and their coordinates, as CZI.

    With `zstd_size`, each tile is compressed and padded with a skippable frame to that many bytes.
    """
    body = bytearray()

    def pack_segment(segment_id, content):
        return struct.pack("<16sqq", segment_id, len(content), len(content)) + content

    def append_segment(segment_id, content):
        position = FILE_HEADER_BYTES + len(body)
        body.extend(pack_segment(segment_id, content))
        return position

    entries = []
    for pixels, coordinates in tiles:
        starts = {"X": 0, "Y": 0, "C": 0} | coordinates
        sizes = {"Y": pixels.shape[0], "X": pixels.shape[1]}
        pixel_type = PIXEL_TYPE_CODES[pixels.dtype.name, pixels.ndim]
        entry = struct.pack(
            "<2siq4xi6xi", b"DV", pixel_type, FILE_HEADER_BYTES + len(body), 5 if zstd_size else 0, len(starts)
        )
        for axis, start in starts.items():
            entry += struct.pack("<4siifi", axis.encode(), start, sizes.get(axis, 1), 0, sizes.get(axis, 1))
        entries.append(entry)
        payload = pixels.tobytes()
        if zstd_size:
            payload = imagecodecs.zstd_encode(payload)
            padding_size = zstd_size - len(payload) - 8
            payload += struct.pack(f"<II{padding_size}x", 0x184D2A50, padding_size)
        append_segment(b"ZISRAWSUBBLOCK", struct.pack("<iiq240s", 0, 0, len(payload), entry) + payload)
    metadata_position = append_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(METADATA)) + METADATA.encode())

    content = struct.pack(f"<ii{len(timestamps)}d", 8 + 8 * len(timestamps), len(timestamps), *timestamps)
    entry = struct.pack("<2s10xq20x8s80s", b"A1", FILE_HEADER_BYTES + len(body), b"CZTIMS", b"TimeStamps")
    append_segment(b"ZISRAWATTACH", struct.pack("<i12x240s", len(content), entry) + content)
    attachments_position = append_segment(b"ZISRAWATTDIR", struct.pack("<i252x", 1) + entry)

    directory_position = append_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    header = struct.pack(
        "<i48xqqiq432x", 1, directory_position, metadata_position, update_pending, attachments_position
    )
    path.write_bytes(pack_segment(b"ZISRAWFILE", header) + body)
    return path


def split_stack(stack, **coordinates):
    """Split a `(t, z, c, y, x)` `stack` into a tile for each plane, with the extra `coordinates`."""
    return [(stack[t, z, c], {"T": t, "Z": z, "C": c, **coordinates}) for t, z, c in np.ndindex(stack.shape[:3])]


@pytest.mark.parametrize(
    ("name", "channel_names", "checksums"),
    [
        ("tiles_time_z.czi", ["Ch1", "T PMT"], [2387858871]),
        ("xyz__multiple_images.czi", ["ChA"], [684835817, 319472062]),
    ],
)
def test_real_czi_matches_libczi(data, name, channel_names, checksums):
    """`checksums` has the CRC-32 of each scene's `t, z, c, y, x` pixels, as pylibCZIrw 6.1.0 reads them."""
    scenes = open_recording(data / "formats/czi" / name).scenes
    assert [zlib.crc32(scene.pixels[...].tobytes()) for scene in scenes] == checksums
    assert scenes[-1].channel_names == channel_names


def test_czi_has_axes_calibration_and_channel_names(tmp_path):
    path = write_czi(tmp_path / "a.czi", split_stack(STACK)[::-1], [100, 102, 104])
    (scene,) = open_recording(path).scenes
    assert scene.axes == "tzcyx"
    assert scene.calibration == Calibration(pixel_size_um=0.25, z_step_um=2, frame_interval_s=2)
    np.testing.assert_array_equal(scene.pixels[...], STACK, strict=True)
    np.testing.assert_array_equal(Volume(scene, ReadOptions(channel="gfp"), "z")[...], STACK[:, :, 1])


def test_compressed_tile_is_decoded_or_refused_but_never_read_as_raw_pixels(tmp_path):
    plane = np.tile(PLANE, (4, 4))
    (scene,) = open_recording(write_czi(tmp_path / "a.czi", [(plane, {})], zstd_size=plane.nbytes - 1)).scenes
    np.testing.assert_array_equal(scene.pixels[...], plane)
    (scene,) = open_recording(write_czi(tmp_path / "b.czi", [(plane, {})], zstd_size=plane.nbytes)).scenes
    with pytest.raises(InputError, match="exactly its raw size of 1536 bytes"):
        scene.pixels[...]


def test_czi_scenes_have_separate_pixels_shapes_and_times(tmp_path):
    smaller_stack = STACK[:2, :1, :, :4] + 1
    tiles = split_stack(STACK, S=0) + split_stack(smaller_stack, S=1, X=-3, Y=2)  # The scenes overlap on the stage.
    first, second = open_recording(write_czi(tmp_path / "a.czi", tiles, [5, 6, 15])).scenes
    np.testing.assert_array_equal(first.pixels[...], STACK)
    np.testing.assert_array_equal(second.pixels[...], smaller_stack[:, 0])
    assert first.frame_times_s == (0, 1, 10)
    assert second.calibration == Calibration(pixel_size_um=0.25, frame_interval_s=1)


def test_czi_mosaic_is_stitched_in_tile_order_within_the_scene_bounds(tmp_path):
    tiles = [
        (PLANE + 1, {"Z": 0, "M": 1, "X": 1, "Y": 4}),
        (PLANE, {"Z": 0, "M": 0, "X": -5, "Y": 0}),
        (PLANE + 2, {"Z": 2, "M": 1, "X": 1, "Y": 4}),
    ]
    expected = np.zeros((3, 10, 14), np.uint16)
    expected[0, :6, :8] = PLANE
    expected[0, 4:, 6:] = PLANE + 1
    expected[2, 4:, 6:] = PLANE + 2
    scene = open_recording(write_czi(tmp_path / "a.czi", tiles)).get_scene(0)
    np.testing.assert_array_equal(scene.pixels[...], expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_czi_bgr_is_read_as_rgb(tmp_path, dtype):
    bgr = np.full((6, 8, 3), (10, 20, 30), dtype)
    scene = open_recording(write_czi(tmp_path / "a.czi", [(bgr, {})])).get_scene(0)
    for channel, expected in (("red", 30), ("green", 20), ("blue", 10)):
        pixels = Volume(scene, ReadOptions(channel=channel), "z")[0, 0]
        np.testing.assert_array_equal(pixels, np.full((6, 8), expected, dtype), strict=True)


def test_czi_channels_of_different_bit_depth_keep_their_values(tmp_path):
    planes = [np.uint8(PLANE % 256), PLANE]
    path = write_czi(tmp_path / "a.czi", [(planes[0], {"C": 0}), (planes[1], {"C": 1})])
    np.testing.assert_array_equal(open_recording(path).get_scene(0).pixels[...], np.stack(planes), strict=True)


def test_czi_coordinates_need_not_start_at_zero(tmp_path):
    tiles = [(STACK[t, 0, 1], {"T": t + 5, "C": 1}) for t in range(3)]
    scene = open_recording(write_czi(tmp_path / "a.czi", tiles, [10, 13, 16])).get_scene(0)
    np.testing.assert_array_equal(scene.pixels[...], STACK[:, 0, 1])
    assert scene.channel_names == ["GFP"]
    assert scene.calibration.frame_interval_s == 3


@pytest.mark.parametrize(
    ("timestamps", "expected_interval_s"),
    [
        (ACQUISITION_OLE_DATE + np.array([0, 30, 60]) / 86400, 30),
        ([45000, 45030, 45060], 30),
        ([], None),
        ([0, 1, 30, 31, 60, 61], None),
    ],
    ids=["days", "seconds", "missing", "surplus"],
)
def test_czi_frame_interval_comes_from_timestamps(tmp_path, timestamps, expected_interval_s):
    scene = open_recording(write_czi(tmp_path / "a.czi", split_stack(STACK), timestamps)).get_scene(0)
    assert scene.calibration.frame_interval_s == pytest.approx(expected_interval_s, abs=1e-5)


def test_czi_read_logs_no_decoder_warning(tmp_path, caplog):
    path = write_czi(tmp_path / "a.czi", [(PLANE, {})], update_pending=True)
    np.testing.assert_array_equal(open_recording(path).get_scene(0).pixels[...], PLANE)
    assert not caplog.records


def test_czi_with_rgb_and_greyscale_channels_is_rejected(tmp_path):
    path = write_czi(tmp_path / "a.czi", [(PLANE, {"C": 0}), (np.dstack([PLANE] * 3), {"C": 1})])
    with pytest.raises(InputError, match="mixes RGB and greyscale"):
        open_recording(path)


def test_truncated_czi_is_rejected(tmp_path):
    path = write_czi(tmp_path / "a.czi", split_stack(STACK))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cannot be read"):
        open_recording(path)
