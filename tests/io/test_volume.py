"""Axis and channel selection, slicing and prefetching."""

import threading

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from PIL import Image

from cytojax.errors import InputError
from cytojax.io.images import open_recording
from cytojax.io.options import ReadOptions
from cytojax.io.scenes import build_scene
from cytojax.io.volume import Volume

GREY = np.random.default_rng(0).integers(0, 255, (12, 17), np.uint8)
STACK = np.random.default_rng(1).integers(0, 4096, (5, 12, 17), np.uint16)
# Each frame holds its own index, and is large enough to be prefetched.
MOVIE = np.broadcast_to(np.arange(6, dtype=np.uint8)[:, None, None], (6, 400, 400))


def open_volume(path, unlabelled="z", *, colour=False, **options):
    return Volume(open_recording(path).get_scene(0), ReadOptions(**options), unlabelled, colour=colour)


@given(st.permutations("tzyx"), st.lists(st.integers(1, 3), min_size=4, max_size=4), st.integers(0, 2))
def test_volume_reorders_axes_of_any_length_to_tzyx(axes, shape, outer_ndim):
    stored = np.arange(np.prod(shape)).reshape(shape)
    scene = build_scene(axes, shape, stored.dtype, stored.__getitem__, outer_ndim=outer_ndim)
    expected = stored.transpose([axes.index(axis) for axis in "tzyx"])
    np.testing.assert_array_equal(Volume(scene, ReadOptions(), "z")[...], expected)


@given(data=st.data(), stored_axes=st.sampled_from(["tyx", "zyx", "yxz", "xty"]))
def test_volume_slicing_matches_numpy(tmp_path_factory, data, stored_axes):
    path = tmp_path_factory.mktemp("slices") / "a.tif"
    tifffile.imwrite(path, STACK)
    axes = stored_axes + ("z" if "t" in stored_axes else "t")
    expected = STACK[..., None].transpose([axes.index(axis) for axis in "tzyx"])
    index = data.draw(basic_indices(expected.shape))
    np.testing.assert_array_equal(open_volume(path, axes=stored_axes)[index], expected[index], strict=True)


@given(st.lists(st.integers(0, 5), max_size=12))
def test_prefetching_returns_the_requested_frames_in_any_order(random_indices):
    volume = Volume(build_scene("tyx", MOVIE.shape, MOVIE.dtype, MOVIE.__getitem__, outer_ndim=1), ReadOptions(), "t")
    frame_indices = [0, 1, *random_indices]
    assert [volume[index, 0][0, 0] for index in frame_indices] == frame_indices


def test_sequential_frames_are_read_once_and_in_the_background():
    reads = []

    def read_plane(index):
        reads.append((index[0], threading.get_ident()))
        return MOVIE[index]

    volume = Volume(build_scene("tyx", MOVIE.shape, MOVIE.dtype, read_plane, outer_ndim=1), ReadOptions(), "t")
    assert [volume[index, 0][0, 0] for index in range(6)] == list(range(6))
    assert [index for index, _ in reads] == list(range(6))
    assert [index for index, thread_id in reads if thread_id != threading.get_ident()] == [2, 3, 4, 5]


def test_directory_of_movies_has_a_frame_count_for_each_depth(tmp_path):
    tifffile.imwrite(tmp_path / "z0.tif", MOVIE[:5])
    tifffile.imwrite(tmp_path / "z1.tif", MOVIE)
    volume = open_volume(tmp_path, "zt")
    assert volume.shape == (6, 2, 400, 400)
    assert volume.frame_counts == (5, 6)
    for z, length in enumerate(volume.frame_counts):
        assert [volume[t, z][0, 0] for t in range(length)] == list(range(length))
    with pytest.raises(InputError, match="from 5 to 6 planes"):
        open_volume(tmp_path, "t", axes="tzyx")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_grey_image_in_a_colour_mode_is_read_as_grey(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(open_volume(tmp_path / "a.png")[0, 0], GREY)
    np.testing.assert_array_equal(open_volume(tmp_path / "a.png", colour=True)[0, 0], GREY[..., None], strict=True)


def test_rgb_image_needs_a_channel_only_with_several_dyes(tmp_path):
    black = np.zeros_like(GREY)
    two_dyes = np.dstack([255 - GREY, GREY, black])
    Image.fromarray(np.dstack([black, GREY, black])).save(tmp_path / "one.png")
    Image.fromarray(two_dyes).save(tmp_path / "two.png")
    np.testing.assert_array_equal(open_volume(tmp_path / "one.png")[0, 0], GREY)
    np.testing.assert_array_equal(open_volume(tmp_path / "two.png", channel="Green")[0, 0], GREY)
    np.testing.assert_array_equal(open_volume(tmp_path / "two.png", colour=True)[0, 0], two_dyes)
    with pytest.raises(InputError, match="--channel"):
        open_volume(tmp_path / "two.png")[0, 0]


def test_channel_is_selected_by_name_or_index(tmp_path):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, STACK[:2], metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    for channel in ("gfp", "1"):
        np.testing.assert_array_equal(open_volume(path, channel=channel)[0, 0], STACK[1])
    for channel in (None, "2", "RFP"):
        with pytest.raises(InputError, match=r"0 \(DAPI\), 1 \(GFP\)"):
            open_volume(path, channel=channel)


def test_second_channel_of_a_grey_image_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    with pytest.raises(InputError, match="one channel"):
        open_volume(tmp_path / "a.tif", channel="1")
