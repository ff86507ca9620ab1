"""Read label images in the conventions of editors such as GIMP and Fiji, and pair them with their images."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from cytojax.errors import InputError, prefix_errors
from cytojax.io.formats.diagnostics import convert_decoder_errors
from cytojax.io.images import list_images, normalise_stem, open_recording
from cytojax.io.options import MaskOptions
from cytojax.stats.metrics import IGNORE

_LABEL_SUFFIX = re.compile(r"[ _.-](masks?|labels?|seg|gt)$")
_WHITE = 255
_WHITE_16_BIT = 0xFFFF
_COLOUR_FLAG = 1 << 24
_RGB_MASK = 0xFFFFFF
_MAX_LISTED_COLOURS = 6
_MAX_LISTED_VALUES = 4


def pair_label_files(images: Sequence[Path], directory: Path, *, complete: bool = True) -> list[Path | None]:
    """Find the label file of each image by name.

    A label file has its image's stem, in any letter case and format. It may add a suffix such as `_mask`, `_labels`,
    `_seg` or `_gt`.

    Args:
        images: The paths of the images.
        directory: The directory of label files.
        complete: Whether every image must have a label file.

    Returns:
        The label file of each image, or `None` if it has none.

    Raises:
        InputError: If `directory` is not a directory, or with one line for each ambiguous or unpaired file.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory; expected a directory of label images")
    images_by_stem: dict[str, list[Path]] = defaultdict(list)
    for image in images:
        images_by_stem[normalise_stem(image)].append(image)

    resolved_images = {image.resolve() for image in images}
    labels_by_stem: dict[str, list[Path]] = defaultdict(list)
    for path in list_images(directory):
        if path.resolve() not in resolved_images:
            stem = normalise_stem(path)
            labels_by_stem[stem if stem in images_by_stem else _LABEL_SUFFIX.sub("", stem)].append(path)

    errors = []
    for paths in [*images_by_stem.values(), *labels_by_stem.values()]:
        if len(paths) > 1:
            errors.append(f"{paths[0]} and {paths[1]} have the same name, so the pairing is ambiguous; rename one")
    # A sample sheet can select a subset of a directory's images, and the labels of the others are then not errors.
    image_stems = images_by_stem.keys() | _list_sibling_stems(images, directory)
    for stem, paths in labels_by_stem.items():
        if stem not in image_stems:
            errors.append(f"{paths[0]}: no image has this name")
    for stem, paths in images_by_stem.items():
        if complete and stem not in labels_by_stem:
            errors.append(f"{paths[0]}: {directory} has no labels of this name")
    if errors:
        raise InputError("\n".join(errors))
    label_files = {stem: paths[0] for stem, paths in labels_by_stem.items()}
    return [label_files.get(normalise_stem(image)) for image in images]


def _list_sibling_stems(images: Sequence[Path], label_directory: Path) -> set[str]:
    """Return the stems of all images in the directories of `images`, other than `label_directory`."""
    parents = {image.parent for image in images}
    directories = [parent for parent in parents if parent.is_dir() and not parent.samefile(label_directory)]
    return {normalise_stem(path) for directory in directories for path in list_images(directory)}


class MaskSet:
    """Label files that share one convention, which is inferred from the values in all of them.

    Labels are read as uint8: the index into `classes`, `len(classes)` for the foreground of a binary mask, and `IGNORE`
    for pixels to exclude. A stored 1 is a class if any file uses class indices, and otherwise foreground. A stored 255
    is `IGNORE` if any file has it beside class indices, and otherwise foreground.

    Args:
        paths: The label files.
        classes: The class names, starting with the background.
        options: Explicit meanings of colours and of one value to ignore.
        stacks: Whether a file may hold several planes.

    Raises:
        InputError: If a file is unreadable or its values are ambiguous.
    """

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], options: MaskOptions, *, stacks: bool = False
    ) -> None:
        self._classes = list(classes)
        self._foreground_label = len(classes)
        self._allows_stacks = stacks
        self._has_named_colours = bool(options.colours)
        self._explicit_labels = {0: 0} | self._parse_colours(options.colours)
        if options.ignore is not None:
            self._explicit_labels[options.ignore] = IGNORE

        values_by_path = {path: self._collect_implicit_values(path) for path in paths}
        indexed_values = [values for values in values_by_path.values() if self._has_class_indices(values)]
        self._uses_class_indices = bool(indexed_values)
        self._ignores_white = any(_WHITE in values for values in indexed_values)
        self._check_values(values_by_path)

    def read(self, path: Path) -> np.ndarray:
        """Read a label file of one plane.

        Args:
            path: One of the set's files.

        Returns:
            `(y, x)` uint8 labels.
        """
        return self.read_labelled_planes(path)[()]

    def read_labelled_planes(self, path: Path) -> dict[tuple[int, ...], np.ndarray]:
        """Read the planes of a label file, omitting those of a stack that are all zero.

        Args:
            path: One of the set's files.

        Returns:
            `(y, x)` uint8 labels by the plane's index along the stored axes, which is `()` for a single plane.
        """
        planes = {}
        for index, plane in self._iter_planes(path):
            values, value_indices = np.unique(plane, return_inverse=True)
            labels = np.array([self._get_label(value) for value in values.tolist()], np.uint8)
            planes[index] = labels[value_indices]
        return planes

    def _get_label(self, value: int) -> int:
        """Return the label of a stored `value`."""
        if value in self._explicit_labels:
            return self._explicit_labels[value]
        if self._uses_class_indices and value < len(self._classes):
            return value
        if self._ignores_white and value == _WHITE:
            return IGNORE
        return self._foreground_label

    def _parse_colours(self, entries: Sequence[str]) -> dict[int, int]:
        """Parse `entries` such as `axon=red` into a label for each packed colour."""
        labels = {name: index for index, name in enumerate(self._classes)}
        labels |= {"foreground": self._foreground_label, "ignore": IGNORE}
        labels_by_colour = {}
        for entry in entries:
            try:
                name, colour = entry.split("=")
                rgb = np.array(ImageColor.getrgb(colour)[:3])
                labels_by_colour[int(_pack_colours(rgb))] = labels[name]
            except (KeyError, ValueError):
                raise InputError(
                    f"--colours {entry} is invalid; expected a pair such as {self._classes[1]}=#ff0000, "
                    f"with a name from {', '.join(labels)}"
                ) from None
        return labels_by_colour

    def _collect_implicit_values(self, path: Path) -> set[int]:
        """Return the non-zero values in `path` to which the options give no meaning."""
        values = {value for _, plane in self._iter_planes(path) for value in np.unique(plane).tolist()}
        return values - self._explicit_labels.keys()

    def _has_class_indices(self, values: set[int]) -> bool:
        """Return whether a file's `values` are class indices. A 1 or a 255 alone could be a binary mask."""
        return not values.isdisjoint(range(2, len(self._classes))) or {1, _WHITE} <= values

    def _check_values(self, values_by_path: dict[Path, set[int]]) -> None:
        """Raise `InputError` if the convention of the set does not determine a label for all `values_by_path`."""
        class_indices = set(range(1, len(self._classes)))
        colours = {value for values in values_by_path.values() for value in values if value > _WHITE_16_BIT}
        errors = []
        for path, values in values_by_path.items():
            if len(colours) > 1 and values & colours:
                listing = ", ".join(f"#{colour & _RGB_MASK:06x}" for colour in sorted(colours)[:_MAX_LISTED_COLOURS])
                raise InputError(
                    f"{path}: the labels use the colours {listing}; "
                    f"give the class of each, as in --colours {self._classes[1]}=red"
                )
            is_binary_mask = len(values) == 1 and values <= colours | {_WHITE_16_BIT}
            if values == {_WHITE} and self._ignores_white:
                errors.append(
                    f"{path}: 255 could be foreground, or ignored as in the other label files; "
                    "give --ignore 255 or relabel the file"
                )
            elif not values <= class_indices | {_WHITE} and not is_binary_mask:
                listing = ", ".join(map(str, sorted(values - class_indices)[:_MAX_LISTED_VALUES]))
                errors.append(
                    f"{path}: the labels have values such as {listing}; expected 0 to {len(self._classes) - 1}, or 0 "
                    "and 255. Draw without anti-aliasing, save as PNG or TIFF, and exclude a value with --ignore"
                )
        if errors:
            raise InputError("\n".join(errors))

    def _iter_planes(self, path: Path) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """Yield the index and `(y, x)` values of each plane of `path`: grey levels, palette indices or packed colours.

        The planes of a stack that are all zero are skipped.
        """
        with prefix_errors(path):
            scene = open_recording(path).get_scene(0)
            plane_axes = scene.axes.lstrip("?tz") if self._allows_stacks else scene.axes
            if plane_axes not in ("yx", "yxs", "syx"):
                expected = "channel" if self._allows_stacks else "plane"
                raise InputError(f"labels must be one {expected}, not {scene.axes} of shape {scene.shape}")
            outer_shape = scene.shape[: -len(plane_axes)]
            for index in np.ndindex(outer_shape):
                with convert_decoder_errors():
                    pixels = scene.pixels[index]
                    is_palette_candidate = not outer_shape and pixels.dtype == np.uint8
                    palette_values = self._read_palette_values(path) if is_palette_candidate else None
                if palette_values is not None:
                    yield index, palette_values
                elif not outer_shape or pixels.any():
                    yield index, _convert_to_values(pixels, plane_axes)

    def _read_palette_values(self, path: Path) -> np.ndarray | None:
        """Read the palette indices or packed colours of `path`, or return `None` if it is not a palette image."""
        with Image.open(path) as image:
            if image.mode != "P":
                return None
            colours = _pack_colours(np.asarray(image.convert("RGBA"))[..., :3])
            # The index is the class, unless GIMP converted an image of class indices and reordered its palette.
            colours_are_classes = 0 < colours[colours != _WHITE].max(initial=0) < len(self._classes)
            return colours if self._has_named_colours or colours_are_classes else np.asarray(image)


def _pack_colours(rgb: np.ndarray) -> np.ndarray:
    """Pack `(..., 3)` `rgb` into int32: a grey becomes its level, and any other colour a value above all levels."""
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, _COLOUR_FLAG | red << 16 | green << 8 | blue)


def _convert_to_values(pixels: np.ndarray, axes: str) -> np.ndarray:
    """Convert a plane of `pixels` with `axes` to `(y, x)` grey levels or packed colours, with 0 where transparent."""
    if axes == "yx":
        is_fractional = pixels != np.rint(pixels)
        if is_fractional.any():
            raise InputError(f"labels must be integers, not values such as {pixels[is_fractional][0]:g}")
        return pixels.astype(np.int32)

    pixels = np.moveaxis(pixels, axes.index("s"), -1)
    sample_count = pixels.shape[-1]
    values = _pack_colours(pixels[..., :3]) if sample_count >= 3 else pixels[..., 0].astype(np.int32)
    has_alpha = sample_count in (2, 4)
    if not has_alpha:
        return values
    is_visible = pixels[..., -1] > 0
    if is_visible.all():
        return values
    # On a transparent layer, the strokes are the foreground even if they are all black.
    return np.where(is_visible, values if values[is_visible].any() else _WHITE, 0)
