"""The command line from end to end, on the spot assay."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from cytojax.assays import spots
from cytojax.workflows import describe_file

from helpers import run_command, run_python, simulate_field, write_study


def read_tables(directory):
    return {path.name: path.read_text() for path in directory.glob("*.csv")}


class MeasurementLog:
    """The shapes of the samples that were measured, as opposed to read from the cache."""

    def __init__(self):
        self.shapes = []
        self.interrupt_at = None


@pytest.fixture
def log(monkeypatch):
    """Log each measurement, and raise `KeyboardInterrupt` from measurement number `log.interrupt_at` on."""
    log = MeasurementLog()
    measure_sample = spots.SpotsAssay.measure_sample

    def measure_and_log(assay, volume, sample):
        log.shapes.append(volume.shape)
        if log.interrupt_at and len(log.shapes) >= log.interrupt_at:
            raise KeyboardInterrupt
        return measure_sample(assay, volume, sample)

    monkeypatch.setattr(spots.SpotsAssay, "measure_sample", measure_and_log)
    return log


def test_command_writes_the_results_of_analyse(tmp_path):
    stacks, sheet = write_study(tmp_path / "in")
    assert (
        run_command("spots", tmp_path / "in/samples.csv", "--control", "wt", "--pixel-size-um", 0.2, "--out", tmp_path)
        == 0
    )
    sheet = sheet.assign(file=[str(tmp_path / "in" / name) for name in sheet["file"]], pixel_size_um=0.2)
    expected = spots.analyse(stacks, sheet, spots.Settings(control="WT"))
    assert set(read_tables(tmp_path)) == {f"{name}.csv" for name in expected.tables()}
    for name, table in expected.tables().items():
        numbers = table.select_dtypes("number").astype(float)
        np.testing.assert_allclose(pd.read_csv(tmp_path / f"{name}.csv")[numbers.columns], numbers, rtol=1e-6)
    assert read_tables(tmp_path)["spots.csv"].startswith("file,z,y,x,area_px,contrast,")
    assert read_tables(tmp_path)["classification.csv"].startswith("condition,control,balanced_accuracy,auc,p_value,")

    manifest = json.loads((tmp_path / "run.json").read_text())
    assert (manifest["settings"]["control"], manifest["chosen"]) == ("wt", expected.chosen)
    assert manifest["inputs"][0]["calibration_source"] == {"pixel_size_um": "option"}
    labels = tifffile.imread(tmp_path / "labels/0.ome.tif")
    assert np.bincount(labels.ravel())[1:].tolist() == expected.spots["area_px"][: labels.max()].tolist()
    assert describe_file(tmp_path / "labels/0.ome.tif")["pixel_size_um"] == 0.2


def test_each_unreadable_file_is_reported_and_the_rest_are_measured(tmp_path, capfd):
    Image.fromarray(simulate_field()[0]).save(tmp_path / "good.png")
    png_bytes = (tmp_path / "good.png").read_bytes()
    broken = {"empty.tif": b"", "text.tif": b"not an image", "text.png": b"nor this", "cut.png": png_bytes[:999]}
    for name, content in broken.items():
        (tmp_path / name).write_bytes(content)
    assert run_command("spots", tmp_path, tmp_path / "missing.tif", "--out", tmp_path / "out") == 1
    lines = capfd.readouterr().err.splitlines()
    assert [line.split(": ")[1] for line in lines] == [
        str(tmp_path / name) for name in [*sorted(broken), "missing.tif"]
    ]
    assert (lines[1].split(": ")[2], lines[4].split(": ")[2]) == ("the file is empty", "there is no such file")
    assert set(pd.read_csv(tmp_path / "out/spots.csv")["file"]) == {str(tmp_path / "good.png")}
    assert "cut.png" in (tmp_path / "out/report.html").read_text()
    assert run_command("spots", tmp_path / "text.tif", "--out", tmp_path / "none") == 1
    assert len(capfd.readouterr().err.splitlines()) == 1


def test_blank_image_gives_an_empty_table_and_a_report(tmp_path):
    tifffile.imwrite(tmp_path / "blank.tif", np.zeros((64, 64), np.uint16))
    assert run_command("spots", tmp_path / "blank.tif", "--format", "zarr", "--out", tmp_path) == 0
    assert pd.read_csv(tmp_path / "spots.csv").empty
    assert pd.read_csv(tmp_path / "features.csv")["note"].tolist() == ["no spots"]
    assert "0 spots in 1 section" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "labels/blank.ome.zarr/zarr.json").exists()


def test_resumed_run_equals_a_fresh_one(tmp_path, log):
    write_study(tmp_path / "in")
    command = ["spots", tmp_path / "in/samples.csv", "--out"]
    log.interrupt_at = 4
    assert run_command(*command, tmp_path / "resumed") == 130
    corrupt_path, *intact_paths = (tmp_path / "resumed/.cytojax/measurements").iterdir()
    corrupt_path.write_bytes(b"corrupt")
    log.interrupt_at = None
    log.shapes.clear()
    assert run_command(*command, tmp_path / "resumed") == 0
    assert len(log.shapes) == 8 - len(intact_paths) < 8
    assert run_command(*command, tmp_path / "fresh") == 0
    assert read_tables(tmp_path / "resumed") == read_tables(tmp_path / "fresh")


def test_rerun_measures_only_changed_inputs_and_deletes_stale_results(tmp_path, log):
    write_study(tmp_path / "in")
    out = tmp_path / "out"
    run_command("spots", tmp_path / "in/samples.csv", "--control", "WT", "--out", out)
    (out / "notes.txt").write_text("mine")
    tifffile.imwrite(tmp_path / "in/0.tif", simulate_field()[0])
    (tmp_path / "in/1.tif").unlink()
    log.shapes.clear()
    run_command("spots", tmp_path / "in", "--msc-threshold", 30, "--out", out)
    assert log.shapes == [(1, 1, 128, 128)]
    assert not (out / "classification.csv").exists()
    assert (len(list((out / "labels").iterdir())), (out / "notes.txt").read_text()) == (7, "mine")
    run_command("spots", tmp_path / "in", "--ncc-threshold", 0.5, "--out", out)
    assert len(log.shapes) == 1 + 7


def test_scenes_and_files_with_equal_names_get_separate_outputs(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    with tifffile.TiffWriter(tmp_path / "a/well.ome.tif") as file:
        for count in (5, 25):
            file.write(simulate_field(spots=count, tissue_share=1.0)[0])
    shutil.copy(tmp_path / "a/well.ome.tif", tmp_path / "b")
    assert (
        run_command("spots", tmp_path / "a", tmp_path / "b", tmp_path / "a/well.ome.tif", "--out", tmp_path / "out")
        == 0
    )
    counts = pd.read_csv(tmp_path / "out/counts.csv")
    assert counts["scene"].tolist() == [0, 1, 0, 1]
    assert counts["spot_count"].tolist() == pytest.approx([5, 25, 5, 25], abs=1)
    assert len(list((tmp_path / "out/labels").iterdir())) == 4


def test_condition_names_are_escaped_in_html_and_csv(tmp_path):
    name = "=<script>$a^{$</script>"
    write_study(tmp_path / "in", (("_WT 野生", 20), (name, 60)))
    assert run_command("spots", tmp_path / "in/samples.csv", "--control", "_WT 野生", "--out", tmp_path) == 0
    assert "<script" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "classification.csv")["condition"][0] == "'" + name


def test_unknown_control_is_refused_before_measuring(tmp_path, capsys, log):
    write_study(tmp_path)
    assert run_command("spots", tmp_path / "samples.csv", "--control", "wild", "--out", tmp_path / "out") == 1
    assert "choose from WT, mutant" in capsys.readouterr().err
    assert not log.shapes


@pytest.mark.parametrize(("deleted_indices", "notes"), [(range(4), ["no sample of the control"]), (range(4, 8), [])])
def test_study_survives_a_condition_without_readable_files(tmp_path, deleted_indices, notes):
    write_study(tmp_path)
    for index in deleted_indices:
        (tmp_path / f"{index}.tif").unlink()
    assert run_command("spots", tmp_path / "samples.csv", "--control", "WT", "--sweep", "--out", tmp_path / "out") == 1
    assert [note[:24] for note in pd.read_csv(tmp_path / "out/classification.csv")["note"]] == notes
    assert len(pd.read_csv(tmp_path / "out/counts.csv")) == 4


def test_spots_keeps_a_time_column_as_text(tmp_path):
    _, sheet = write_study(tmp_path, subjects=1)
    sheet.assign(time=["10:32", "morning"]).to_csv(tmp_path / "samples.csv", index=False)
    assert run_command("spots", tmp_path / "samples.csv", "--out", tmp_path / "out") == 0
    assert pd.read_csv(tmp_path / "out/counts.csv")["time"].tolist() == ["10:32", "morning"]


def test_info_prints_the_metadata_as_json(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "a.ome.tif", np.zeros((2, 5, 6), "u1"), metadata={"axes": "ZYX", "PhysicalSizeZ": 2})
    assert run_command("info", tmp_path / "a.ome.tif", "--json") == 0
    assert json.loads(capsys.readouterr().out) == {
        **{"axes": "zyx", "shape": [2, 5, 6], "dtype": "uint8", "scenes": 1, "channels": [], "frame_times_s": []},
        **{"pixel_size_um": None, "z_step_um": 2, "frame_interval_s": None},
    }


def test_help_imports_no_numerical_library():
    script = (
        "import atexit, sys, cytojax.cli; "
        "atexit.register(lambda: print({'jax', 'numpy', 'pandas'} & set(sys.modules))); "
        "cytojax.cli.main(['spots', '--help'])"
    )
    output = run_python("-c", script)
    assert "--spot-size-px" in output
    assert output.splitlines()[-1] == "set()"


def test_default_output_directory_is_stable_and_separate_for_each_study(tmp_path, monkeypatch, log):
    monkeypatch.chdir(tmp_path)
    for study in ("monday", "tuesday"):
        write_study(tmp_path / study, subjects=1)
    for sheet in ("monday/samples.csv", "tuesday/samples.csv", tmp_path / "monday/samples.csv"):
        assert run_command("spots", sheet) == 0
    assert len(list(tmp_path.glob("results/spots-samples-*/report.html"))) == 2
    assert len(log.shapes) == 4


def test_fly_brain_counts_and_genotypes_match_the_authors(data, tmp_path):
    assert run_command("spots", data / "spots/fly_lysotracker/samples.csv", "--control", "WG2", "--out", tmp_path) == 0
    counts = pd.read_csv(tmp_path / "counts.csv")
    assert counts["spot_count"].corr(counts["author_count"], "spearman") >= 0.88
    scores = pd.read_csv(tmp_path / "classification.csv")
    assert scores["condition"].tolist() == ["KO", "W422X", "Y160C"]
    assert (scores["auc"] >= 0.95).all()
