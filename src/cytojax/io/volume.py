"""Select one channel of a scene, and arrange its axes as `t, z, y, x`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cytojax.errors import InputError
from cytojax.io.formats.diagnostics import convert_decoder_errors
from cytojax.io.lazy_array import ArrayIndex, Prefetcher, expand_index
from cytojax.io.options import ReadOptions
from cytojax.io.scenes import Scene

_VOLUME_AXES = "tzyx"
_ALL_AXES = "tzyxcs"
_COLOUR_NAMES = ("red", "green", "blue")


class Volume:
    """A lazy `(t, z, y, x)` array of one channel of a scene. Slicing it reads those pixels into a NumPy array.

    Args:
        scene: The stored image.
        options: Its `axes` and `channel` are applied.
        unlabelled: The meaning of an unlabelled axis, if the scene has only one: `t` or `z`. `zt` means a movie at each
            depth: a single unlabelled axis is time, and a directory of stacks has one file for each depth.
        colour: Whether slices have a last axis of colours: 3 for RGB, or 1 if the slice is grey.

    Attributes:
        axes: The scene's axes in stored order, with every axis labelled.
        shape: The lengths of `t, z, y, x`, and with `colour` the number of stored colours.
        dtype: The pixel type.
        frame_counts: The frame count at each depth, for a directory of movies read as `zt`. Otherwise empty.

    Raises:
        InputError: If the axes or the channel are ambiguous, or `options` does not match the scene.
    """

    def __init__(self, scene: Scene, options: ReadOptions, unlabelled: str, *, colour: bool = False) -> None:
        if options.axes is None:
            self.axes = _infer_axes(scene, unlabelled)
        else:
            self.axes = _parse_axes(scene, options.axes)
        has_movie_per_depth = unlabelled == "zt" and self.axes.startswith("zt")
        self.frame_counts = scene.file_lengths if has_movie_per_depth else ()
        if len(set(scene.file_lengths)) > 1 and not has_movie_per_depth:
            raise InputError(
                f"the files differ in size, from {min(scene.file_lengths)} to {max(scene.file_lengths)} planes; "
                "the files of one stack must have the same shape"
            )

        sizes = dict.fromkeys(_ALL_AXES, 1) | dict(zip(self.axes, scene.shape, strict=True))
        self._channel_index, self._colour_slice = _select_channel(options.channel, sizes, scene.channel_names)
        self.shape: tuple[int, ...] = tuple(sizes[axis] for axis in _VOLUME_AXES)
        if colour:
            self.shape += (self._colour_slice.stop - self._colour_slice.start,)
        self.dtype = np.dtype(scene.dtype)
        self._pixels = scene.pixels
        self._has_colour_axis = colour
        self._dye_index: int | None = None
        self._prefetcher = Prefetcher()

    def __getitem__(self, index: Any) -> np.ndarray:
        """Read pixels. While consecutive frames or planes are read, the next is prefetched in the background.

        Args:
            index: Integers, slices or an ellipsis for `t, z, y, x`.

        Returns:
            The selected pixels, of type `dtype`.

        Raises:
            InputError: If the pixels cannot be decoded, or are in several colours of which none was selected.
        """
        index = expand_index(index, len(_VOLUME_AXES))
        frame_count, plane_count = self.shape[:2]
        if self.frame_counts:
            z_index = index[1]
            frame_count = min(self.frame_counts) if isinstance(z_index, slice) else self.frame_counts[z_index]
        return self._prefetcher.read(self._read_pixels, index, (frame_count, plane_count))

    def _read_pixels(self, index: ArrayIndex) -> np.ndarray:
        """Read the pixels at the `t, z, y, x` `index`, and reduce or drop their colour axis."""
        pixels = self._read_colours(index)
        if not self._has_colour_axis:
            return pixels[..., self._find_dye_index(pixels)]
        is_grey = pixels.shape[-1] == 1 or (pixels == pixels[..., :1]).all()
        return pixels[..., :1] if is_grey else pixels

    def _read_colours(self, index: ArrayIndex) -> np.ndarray:
        """Read the pixels at the `t, z, y, x` `index` in that axis order, with a last axis of colours."""
        selection = dict(zip(_ALL_AXES, (*index, self._channel_index, self._colour_slice), strict=True))
        with convert_decoder_errors():
            pixels = self._pixels[tuple(selection[axis] for axis in self.axes)]
        sliced_axes = [axis for axis in self.axes if isinstance(selection[axis], slice)]
        pixels = pixels.transpose([sliced_axes.index(axis) for axis in _ALL_AXES if axis in sliced_axes])
        # An axis that the scene lacks is inserted with length 1, and then indexed like any other.
        absent_axes = [axis for axis in _ALL_AXES if axis not in self.axes]
        output_axes = [axis for axis in _ALL_AXES if axis in sliced_axes or axis in absent_axes]
        pixels = np.expand_dims(pixels, [output_axes.index(axis) for axis in absent_axes])
        return pixels[tuple(selection[axis] if axis in absent_axes else slice(None) for axis in output_axes)]

    def _find_dye_index(self, pixels: np.ndarray) -> int:
        """Return the colour that holds the signal of `pixels`, which must be grey or show a single dye.

        The first non-zero colour is stored, so that every slice of the volume uses the same one.
        """
        if pixels.shape[-1] == 1:
            return 0
        nonzero_colours = [colour for colour in range(len(_COLOUR_NAMES)) if pixels[..., colour].any()]
        if self._dye_index is None and nonzero_colours:
            self._dye_index = nonzero_colours[0]
        dye_index = self._dye_index or 0
        if not all(np.array_equal(pixels[..., colour], pixels[..., dye_index]) for colour in nonzero_colours):
            raise InputError("the image has several colours; choose one with --channel red, green or blue")
        return dye_index


def _infer_axes(scene: Scene, unlabelled: str) -> str:
    """Return the axes of `scene`, with `?` replaced as `unlabelled` specifies."""
    axes = scene.axes
    if unlabelled == "zt" and "z" not in axes and (scene.file_lengths or "t" in axes):
        axes = axes.replace("?", "z", 1)
    axes = axes.replace("?", unlabelled[-1])
    if len(set(axes)) < len(axes) or "y" not in axes:
        raise InputError(f"the file does not label all its axes ({scene.axes} of shape {scene.shape}); give --axes")
    return axes


def _parse_axes(scene: Scene, axes_option: str) -> str:
    """Validate `axes_option` against `scene`, and append the RGB axis if the option omits it."""
    axes = axes_option.lower()
    if scene.axes.endswith("s") and len(axes) == len(scene.axes) - 1 and axes.endswith("yx"):
        axes += "s"
    has_valid_letters = len(set(axes)) == len(axes) and set("yx") <= set(axes) <= set(_ALL_AXES)
    if len(axes) != len(scene.axes) or not has_valid_letters:
        raise InputError(
            f"--axes {axes_option} does not match the stored axes ({scene.axes} of shape {scene.shape}); "
            "give one of t, z, c, y and x for each axis"
        )
    return axes


def _select_channel(channel: str | None, sizes: dict[str, int], channel_names: Sequence[str]) -> tuple[int, slice]:
    """Return the index along `c` and the slice along `s` that `channel` selects. The slice excludes alpha."""
    is_rgb = sizes["s"] >= len(_COLOUR_NAMES)
    all_colours = slice(0, len(_COLOUR_NAMES) if is_rgb else 1)
    if sizes["c"] > 1:
        return _find_channel_index(channel, sizes["c"], channel_names), all_colours
    if channel is None:
        return 0, all_colours
    if is_rgb:
        colour_index = _find_channel_index(channel, len(_COLOUR_NAMES), _COLOUR_NAMES)
        return 0, slice(colour_index, colour_index + 1)
    if channel.isdecimal() and int(channel) > 0:
        raise InputError(f"--channel {channel} is out of range, because the image has one channel; omit the option")
    return 0, all_colours


def _find_channel_index(channel: str | None, channel_count: int, names: Sequence[str]) -> int:
    """Return the index of `channel`, which is a number below `channel_count` or one of `names` in any letter case."""
    if len(names) != channel_count:
        names = ()
    choices = ", ".join(f"{index} ({name})" for index, name in enumerate(names)) or f"0 to {channel_count - 1}"
    if channel is None:
        raise InputError(f"the image has {channel_count} channels; choose one with --channel: {choices}")
    if channel.isdecimal() and int(channel) < channel_count:
        return int(channel)
    matches = [index for index, name in enumerate(names) if name.casefold() == channel.casefold()]
    if len(matches) != 1:
        raise InputError(f"--channel {channel} does not identify one channel of the image; choose from {choices}")
    return matches[0]
