"""Sample sheets in each supported encoding, separator and layout."""

import csv
import itertools

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytojax.errors import InputError
from cytojax.io.inputs import list_inputs
from cytojax.io.sheets import read_sheet

SHEET = "file,condition,subject,pixel_size_um\nimg/a.tif,Müller,007,0.5\nimg/b.tif,NA,7,\n"


def read_rows(path):
    """Return the relative path, columns and pixel size of each input in the sheet at `path`."""
    return [
        (input_file.path.relative_to(path.parent).as_posix(), input_file.columns, input_file.calibration.pixel_size_um)
        for input_file in list_inputs([path])
    ]


EXPECTED = [
    ("img/a.tif", {"condition": "Müller", "subject": "007"}, 0.5),
    ("img/b.tif", {"condition": "NA", "subject": "7"}, None),
]
VARIANTS = {
    "clean": SHEET.encode(),
    "byte-order mark": SHEET.encode("utf-8-sig"),
    "windows": SHEET.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "utf-16 with tabs": SHEET.replace(",", "\t").encode("utf-16"),
    "decimal comma": SHEET.replace(",", ";").replace("0.5", "0,5").encode(),
    "title and empty rows": ("Screen 4, May\n\n" + SHEET.replace("\n", "\n,,,\n")).encode(),
    "spaces": SHEET.replace(",", " , ").encode(),
    "free-form header": SHEET.replace("file,condition", "File,CONDITION")
    .replace("pixel_size_um", "Pixel size (µm)")
    .encode(),
    "repeated header": SHEET.replace("\nimg/b", "\n" + SHEET.split()[0] + "\nimg/b").encode(),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_each_sheet_variant_gives_the_same_inputs(tmp_path, content):
    (tmp_path / "s.csv").write_bytes(content)
    assert read_rows(tmp_path / "s.csv") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_short_sheet_with_few_non_ascii_characters_is_decoded(tmp_path, encoding):
    path = tmp_path / "s.csv"
    templates = ["name\n{}", "file,name\na.tif,{}\n", "name;file\r\n{};a.tif\r\n", "name\tgenotype\r\n{}\t+/+\r\n"]
    names = [*"µäöüÄÖÜßéñ°±×€", "50 µM", "µm²", "Müller", "Größe", "37 °C", "a–b", "Ångström"]
    for template, name in itertools.product(templates, names):
        path.write_bytes(template.format(name).encode(encoding))
        assert read_sheet(path, {"name"}, set())["name"].tolist() == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_non_ascii_character_at_the_end_of_a_long_sheet_is_decoded(tmp_path, encoding):
    (tmp_path / "s.csv").write_text("name\n" + ("a" * 999 + "\n") * 300 + "50 µM\n", encoding=encoding)
    assert read_sheet(tmp_path / "s.csv", {"name"}, set())["name"].iloc[-1] == "50 µM"


@pytest.mark.parametrize(
    "content", ["file\n野生型、.tif".encode("shift_jis"), bytes(range(256))], ids=["text", "binary"]
)
def test_undecodable_sheet_is_rejected_with_its_cause(tmp_path, content):
    (tmp_path / "s.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"s\.csv: .*encoding is not UTF-8, UTF-16 or Windows-1252"):
        list_inputs([tmp_path / "s.csv"])


def test_xlsx_sheet_gives_the_same_inputs(tmp_path):
    rows = [["My study"], [], SHEET.split()[0].split(","), ["img/a.tif", "Müller", "007", 0.5], ["img/b.tif", "NA", 7]]
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "s.xlsx")
    assert read_rows(tmp_path / "s.xlsx") == EXPECTED


@given(st.text("ab ,;\"'=\t|é野", min_size=1).map(lambda name: " ".join(name.split())), st.sampled_from(",;\t"))
def test_quoted_cell_round_trips_with_any_separator(tmp_path_factory, name, separator):
    path = tmp_path_factory.mktemp("sheet") / "s.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([["condition", "file"], [name, "a.tif"]])
    assert read_rows(path) == [("a.tif", {"condition": name}, None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,condition\na.tif,x", "no row names the column file"),
        ("file,File\na.tif,b.tif", "2 columns are named file"),
        ("file,subject\na.tif,1\nb.tif,", "row 3: subject is empty"),
        ("file,condition\na.tif,x\na.tif,y", "listed twice"),
        ("file,pixel_size_um\na.tif,0,5", "row 2: the row has more cells"),
        ('file,frame_interval_s\na.tif,"1,200"', "decimal or thousands"),
        ("file,pixel_size_um\na.tif,small", "'small', which is not a number"),
        ("file,pixel_size_um\na.tif,0", "row 2: pixel_size_um must be a positive"),
        ("file\n", "no image is listed"),
    ],
)
def test_invalid_sheet_is_rejected_with_its_cause(tmp_path, content, message):
    (tmp_path / "s.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        list_inputs([tmp_path / "s.csv"])
