"""Atomic writes, the output directory, CSV escaping and image stacks."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorstore as ts
import tifffile

from cytojax.errors import InputError
from cytojax.io.images import list_images, open_recording
from cytojax.io.options import Calibration
from cytojax.io.outputs import OutputDirectory, write_atomically
from cytojax.io.stacks import write_stack

LABELS = np.arange(2 * 3 * 4 * 5, dtype=np.uint16).reshape(2, 3, 4, 5)
PLANES = LABELS.reshape(-1, 4, 5)


def test_failed_atomic_write_preserves_the_old_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_table_escapes_formulas_but_not_numbers(tmp_path):
    names = ["=1+1", "+/+", "-/-", "@a", " =a", "-5", "a=b", None]
    OutputDirectory(tmp_path, "spots").write_table("t.csv", pd.DataFrame({"name": names, "number": -1.5}))
    table = pd.read_csv(tmp_path / "t.csv", keep_default_na=False)
    assert table["name"].tolist() == ["'=1+1", "'+/+", "'-/-", "'@a", "' =a", "-5", "a=b", ""]
    assert (table["number"] == -1.5).all()


def test_output_directory_replaces_or_deletes_only_earlier_results(tmp_path):
    (tmp_path / "user.csv").write_text("user")
    first_run = OutputDirectory(tmp_path, "spots")
    for name in ("rewritten.csv", "stale.csv", "edited.csv"):
        first_run.write_text(name, "first")

    second_run = OutputDirectory(tmp_path, "spots", inputs=[tmp_path / "edited.csv"])
    second_run.write_text("rewritten.csv", "second")
    for name in ("user.csv", "edited.csv"):
        with pytest.raises(InputError, match="already exists"):
            second_run.write_text(name, "second")
    second_run.drop_stale()

    contents = {file.stem: file.read_text() for file in tmp_path.glob("*.csv")}
    assert contents == {"user": "user", "rewritten": "second", "edited": "first"}
    with pytest.raises(InputError, match="results of spots"):
        OutputDirectory(tmp_path, "axons")


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
@pytest.mark.parametrize("calibration", [Calibration(), Calibration(0.1, 0.3, 60), Calibration(0.5, None, 30)])
def test_stack_round_trips_with_its_calibration(tmp_path, name, calibration):
    write_stack(tmp_path / name, PLANES, LABELS.shape, calibration)
    scene = open_recording(tmp_path / name).get_scene(0)
    assert scene.axes == "tzyx"
    assert scene.calibration == calibration
    np.testing.assert_array_equal(scene.pixels[...], LABELS, strict=True)
    assert list_images(tmp_path) == [tmp_path / name]


def test_tiff_stack_is_readable_by_tifffile(tmp_path):
    write_stack(tmp_path / "a.ome.tif", PLANES, LABELS.shape, Calibration(0.1))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.ome.tif"), LABELS)


def test_zarr_stack_replaces_an_earlier_one_and_has_ome_metadata(tmp_path):
    path = tmp_path / "a.ome.zarr"
    write_stack(path, PLANES + 1, LABELS.shape, Calibration())
    write_stack(path, PLANES, LABELS.shape, Calibration(0.1))
    array = ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path / "0")}}).result()
    np.testing.assert_array_equal(array.read().result(), LABELS)
    (multiscale,) = json.loads((path / "zarr.json").read_text())["attributes"]["ome"]["multiscales"]
    assert [axis.get("unit") for axis in multiscale["axes"]] == [None, None, "micrometer", "micrometer"]
    assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 1, 0.1, 0.1]
