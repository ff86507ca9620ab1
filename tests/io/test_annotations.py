"""Tables of points and boxes."""

import numpy as np
import pytest

from cytojax.errors import InputError
from cytojax.io.annotations import read_boxes, read_points


def test_read_points_numbers_groups_and_drops_rows_of_other_files(tmp_path):
    (tmp_path / "other.tif").touch()
    path = tmp_path / "points.csv"
    path.write_text("file,x,y,frame,track\na,1,2,0,p\na,3,4,1,p\nb.tif,5,6,0,\nb.tif,7,8,0,\nother.tif,9,9,0,q\n")
    first, second = read_points(path, [tmp_path / "a.ome.tif", tmp_path / "b.tif"], "track")
    assert first.to_dict("list") == {"track": [1, 1], "frame": [0, 1], "y": [2, 4], "x": [1, 3]}
    assert second["track"].tolist() == [2, 3]


def test_read_boxes_spans_axes_without_values_and_splits_by_file(tmp_path):
    volumes = [tmp_path / "a.tif", tmp_path / "b.tif"]
    path = tmp_path / "boxes.csv"
    path.write_text("file,x,x_size,z,z_size\nb,1,2,0,4\nb,5,1,,\n")
    assert read_boxes(path, volumes) == [[], [np.s_[0:4, :, 1:3], np.s_[:, :, 5:6]]]
    path.write_text("x,x_size\n1,2\n")
    assert read_boxes(path, volumes) == [[np.s_[:, :, 1:3]]] * 2


@pytest.mark.parametrize("cells", ["1,", "-1,2", "1,0", "1.5,2", "1,inf", ","])
def test_read_boxes_rejects_an_invalid_box(tmp_path, cells):
    (tmp_path / "boxes.csv").write_text(f"name,x,x_size\nvalid,0,1\ninvalid,{cells}\n")
    with pytest.raises(InputError, match=r"row 3: .*x_size"):
        read_boxes(tmp_path / "boxes.csv", [tmp_path / "a.tif"])
