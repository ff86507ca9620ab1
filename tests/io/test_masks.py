"""Label image conventions, and the pairing of label files with images."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from cytojax.errors import InputError
from cytojax.io.masks import IGNORE, MaskSet, pair_label_files
from cytojax.io.options import MaskOptions

CLASSES = ("background", "axon", "swelling", "fragment")
FOREGROUND = len(CLASSES)
LABELS = np.tile(np.array([0, 1, 2, 3, 0, 0], np.uint8), (5, 1))
BINARY = FOREGROUND * (LABELS > 0)
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)


def build_palette_image(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(colours).tobytes())
    return image


def read_labels(directory, *images, suffix=".png", **options):
    paths = [directory / f"{index}{suffix}" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        pillow_image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        pillow_image.save(path)
    masks = MaskSet(paths, CLASSES, MaskOptions(**options))
    return [masks.read(path) for path in paths]


CONVENTIONS = {
    "grey": (LABELS, LABELS),
    "16 bits": (LABELS.astype(np.uint16), LABELS),
    "grey as RGB": (np.dstack([LABELS] * 3), LABELS),
    "palette": (build_palette_image(LABELS, COLOURS), LABELS),
    "renumbered palette": (build_palette_image(3 - LABELS, [[level] * 3 for level in (3, 2, 1, 0)]), LABELS),
    "0 and 255": (np.uint8(255) * (LABELS > 0), BINARY),
    "0 and 1": (np.uint8(LABELS > 0), BINARY),
    "one bit": (LABELS > 0, BINARY),
    "inverting LUT": (
        build_palette_image(np.uint8(255) * (LABELS > 0), [[255 - level] * 3 for level in range(256)]),
        BINARY,
    ),
    "one colour": (COLOURS[np.uint8(LABELS > 0)], BINARY),
    "black strokes on a transparent layer": (np.dstack([0 * LABELS] * 3 + [np.uint8(255) * (LABELS > 0)]), BINARY),
    "255 beside classes": (np.where(LABELS == 3, np.uint8(255), LABELS), np.where(LABELS == 3, IGNORE, LABELS)),
    "empty": (0 * LABELS, 0 * LABELS),
}


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("image", "expected"), CONVENTIONS.values(), ids=CONVENTIONS)
def test_mask_set_reads_each_convention(tmp_path, image, expected, suffix):
    np.testing.assert_array_equal(read_labels(tmp_path, image, suffix=suffix)[0], expected)


def test_value_one_is_a_class_if_another_file_has_class_indices(tmp_path):
    _, axons_only, binary = read_labels(tmp_path, LABELS, np.uint8(LABELS == 1), np.uint8(255) * (LABELS > 0))
    np.testing.assert_array_equal(axons_only, LABELS == 1)
    np.testing.assert_array_equal(binary, BINARY)


def test_mask_options_assign_colours_and_an_ignored_value(tmp_path):
    (named,) = read_labels(tmp_path, COLOURS[LABELS], colours=("swelling=red", "axon=#00ff00", "ignore=blue"))
    assert named[0].tolist() == [0, 2, 1, IGNORE, 0, 0]
    (ignored,) = read_labels(tmp_path, np.uint8([0, 128, 255, 255])[LABELS], ignore=128)
    assert ignored[0].tolist() == [0, IGNORE, FOREGROUND, FOREGROUND, 0, 0]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([COLOURS[LABELS]], "--colours"),
        ([LABELS * 85], "values such as 85, 170"),
        ([np.where(LABELS == 3, np.uint8(255), LABELS), np.uint8(255) * (LABELS > 0)], "--ignore 255"),
    ],
)
def test_ambiguous_labels_are_rejected(tmp_path, images, message):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path, *images)


def test_read_labelled_planes_omits_the_empty_planes_of_a_stack(tmp_path):
    path = tmp_path / "a.tif"
    stack = np.zeros((2, 5, *LABELS.shape), np.uint8)
    stack[1, 3] = LABELS
    tifffile.imwrite(path, stack)
    planes = MaskSet([path], CLASSES, MaskOptions(), stacks=True).read_labelled_planes(path)
    assert list(planes) == [(1, 3)]
    np.testing.assert_array_equal(planes[1, 3], LABELS)
    with pytest.raises(InputError, match="one plane"):
        MaskSet([path], CLASSES, MaskOptions())


def test_pair_label_files_matches_by_stem_and_reports_unpaired_files(tmp_path):
    for name in ("a.png", "B_mask.png", "c.ome.tif"):
        tifffile.imwrite(tmp_path / name, LABELS)
    images = [Path("x", name) for name in ("c.jpg", "a.ome.tif", "b.tif")]
    assert [path.name for path in pair_label_files(images, tmp_path)] == ["c.ome.tif", "a.png", "B_mask.png"]
    with pytest.raises(InputError, match=r"c\.ome\.tif: no image has this name\n.*d\.tif: .* has no labels"):
        pair_label_files([*images[1:], Path("d.tif")], tmp_path)
    (tmp_path / "all").mkdir()
    for name in "abc":
        (tmp_path / "all" / f"{name}.png").touch()
    assert pair_label_files([tmp_path / "all/b.png"], tmp_path) == [tmp_path / "B_mask.png"]
    with pytest.raises(InputError, match="have the same name"):
        pair_label_files([*images, Path("y/a.tif")], tmp_path)
