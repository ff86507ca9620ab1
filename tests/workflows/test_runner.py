"""What the runner does for every assay: devices, hosts, full disks, defective pixels and frame times."""

import errno
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import tifffile

from cytojax import workflows
from cytojax.assays import apoptosis, axons, heart, spots, texture
from cytojax.assays.common import MemorySink

from helpers import run_command, run_python, run_script_on_hosts, simulate_field, write_study


def run_spots_with_hook(directory, monkeypatch, hook):
    """Run the spot assay on the study in `directory`, calling `hook(sample)` before each measurement."""
    measure_sample = spots.SpotsAssay.measure_sample

    def measure_after_hook(assay, volume, sample):
        hook(sample)
        return measure_sample(assay, volume, sample)

    monkeypatch.setattr(spots.SpotsAssay, "measure_sample", measure_after_hook)
    return workflows.run_spots([directory / "samples.csv"], directory / "out")


def test_samples_are_measured_concurrently_on_different_devices(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    write_study(tmp_path, subjects=2)
    barrier = threading.Barrier(2, timeout=120)
    used_devices = set()

    def record_device(_):
        barrier.wait()
        used_devices.update(jnp.zeros(1).devices())

    run = run_spots_with_hook(tmp_path, monkeypatch, record_device)
    assert run.results.counts["file"].str[-5:].tolist() == [f"{index}.tif" for index in range(4)]
    assert used_devices == set(jax.local_devices()[:2])


def test_out_of_memory_fails_one_sample_with_advice(tmp_path, monkeypatch):
    write_study(tmp_path, subjects=1)

    def exhaust_memory(sample):
        if sample.input.path.name == "1.tif":
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 GB")

    advice = spots.SpotsAssay(spots.Settings()).input_spec.memory_advice
    run = run_spots_with_hook(tmp_path, monkeypatch, exhaust_memory)
    assert run.failures == [f"{tmp_path / '1.tif'}: the memory ran out; {advice}"]


@pytest.mark.parametrize("max_file_count", [1, 5, 9])
def test_run_that_fills_the_disk_resumes_to_the_same_results(tmp_path, monkeypatch, max_file_count):
    write_study(tmp_path, subjects=2)
    command = ["spots", tmp_path / "samples.csv", "--out"]
    replace_file = Path.replace
    written_paths = []

    def replace_until_full(temporary_path, path):
        written_paths.append(path)
        if len(written_paths) > max_file_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace_file(temporary_path, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_full)
        assert run_command(*command, tmp_path / "out") == 1
    assert not (tmp_path / "out/run.json").exists()
    (tmp_path / f"out/.{'a' * 32}.partial").touch()
    assert [run_command(*command, tmp_path / name) for name in ("out", "fresh")] == [0, 0]
    resumed, fresh = (
        {path.name: path.read_text() if path.suffix == ".csv" else None for path in (tmp_path / name).rglob("*")}
        for name in ("out", "fresh")
    )
    assert resumed == fresh


def test_command_and_analyse_give_the_same_notes_on_saturation_and_nan(tmp_path):
    image = simulate_field()[0]
    is_defective = np.arange(128) < 6
    images = {
        "bright.tif": np.where(is_defective, 4095, image.clip(0, 4000)).astype("u2"),
        "clean.tif": image,
        "missing.tif": np.where(is_defective, np.nan, image).astype("f4"),
    }
    paths = [str(tmp_path / name) for name in images]
    for path, pixels in zip(paths, images.values(), strict=True):
        tifffile.imwrite(path, pixels)
    notes = workflows.run_spots(paths, tmp_path / "out").results.notes
    saturation_note, nan_note = (note for note in notes if "In 1 of the samples" in note)
    assert "saturated" in saturation_note
    assert saturation_note.endswith("bright.tif.")
    assert "NaN" in nan_note
    assert nan_note.endswith(f"about 4.69% in {paths[2]}.")  # 6 columns of 128.
    assert spots.analyse(list(images.values()), {"file": paths}).notes == notes


def test_sheet_gives_uneven_frame_times(tmp_path):
    movie = axons.simulate(axons.Specimen(shape=(3, 192, 256), degenerating=0)).movie
    tifffile.imwrite(tmp_path / "a.tif", movie, photometric="minisblack")
    (tmp_path / "sheet.csv").write_text("file,time,Frame times (min)\na.tif,4 h,0 30 120\n")
    areas = workflows.run_axons([tmp_path / "sheet.csv"], tmp_path / "out").results.areas
    assert areas["time_h"].tolist() == [4, 4.5, 6]


def test_dropped_frames_do_not_change_the_heart_rate():
    movie = heart.simulate(heart.Specimen(shape=(60, 3, 64, 64), irregularity=0), volumes=False).recording[:, 1]
    frames = np.flatnonzero(np.arange(60) % 7 != 3)
    results = heart.analyse([movie[frames]], {"frame_times_s": [frames / 25.6]}, heart.Settings(rate_only=True))
    assert results.hearts["heart_rate_bpm"][0] == pytest.approx(140, rel=0.01)
    assert results.areas["phase"].count() == len(frames)


@pytest.mark.full
def test_two_processes_give_the_tables_of_one(tmp_path):
    write_study(tmp_path)
    command = ["-m", "cytojax", "spots", tmp_path / "samples.csv", "--control", "WT"]
    run_python(*command, "--out", tmp_path / "one")
    run_script_on_hosts(*command, "--out", tmp_path / "two")
    table_paths = list((tmp_path / "one").glob("*.csv"))
    assert tmp_path / "one/classification.csv" in table_paths
    for path in table_paths:
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "two" / path.name), pd.read_csv(path))


# For each assay: a function that simulates `(t, z, y, x)` pixels, and the table and column to compare.
SCENES = {
    spots: (lambda: simulate_field()[0][None, None], "counts", "spot_count"),
    texture: (lambda: texture.simulate().volume[None], "features", "local_entropy_mean"),
    axons: (lambda: axons.simulate(axons.Specimen(shape=(1, 192, 256))).movie[:, None], "areas", "axon_px"),
    apoptosis: (
        lambda: apoptosis.simulate(apoptosis.Specimen(shape=(14, 200, 200), dying=0.3)).movie[:, None],
        "events",
        "y",
    ),
    heart: (lambda: heart.simulate(heart.Specimen(shape=(20, 6, 96, 96))).recording, "areas", "atrium_area_px"),
}


def get_assay_name(assay):
    return assay.__name__.rpartition(".")[2]


def run_on_pixels(assay, pixels, directory):
    """Write `pixels` to an OME-TIFF in `directory`, and return the results of the command of `assay`."""
    directory.mkdir(exist_ok=True)
    path = directory / "scene.ome.tif"
    photometric = "rgb" if pixels.ndim == 5 else "minisblack"
    tifffile.imwrite(path, pixels, photometric=photometric, metadata={"axes": "TZYXS"[: pixels.ndim]})
    return workflows.run_assay(get_assay_name(assay), [path], directory / "out", assay.Settings()).results


@pytest.mark.full
@pytest.mark.parametrize("assay", SCENES, ids=get_assay_name)
def test_pixel_type_does_not_change_the_result(assay, tmp_path):
    simulate_scene, table, column = SCENES[assay]
    scene = simulate_scene()
    scene = np.uint8(scene * (250 / scene.max()))
    variants = {
        "8": scene,
        "12": 16 * scene.astype("u2"),
        "float": scene / np.float32(255),
        "rgb": np.stack([scene] * 3, -1),
    }
    sums = [
        run_on_pixels(assay, pixels, tmp_path / name).tables()[table][column].sum() for name, pixels in variants.items()
    ]
    assert sums[0] > 0
    np.testing.assert_allclose(np.array(sums, float), sums[0], rtol=2e-3)


@pytest.mark.full
@pytest.mark.parametrize("assay", SCENES, ids=get_assay_name)
def test_analyse_gives_the_tables_notes_and_labels_of_the_command(assay, tmp_path):
    scene = SCENES[assay][0]()
    scene = np.uint8(np.minimum(scene * (255 / np.quantile(scene, 0.98)), 255))
    expected = run_on_pixels(assay, scene, tmp_path)
    sink = MemorySink()
    results = assay.analyse([scene], {"file": [str(tmp_path / "scene.ome.tif")]}, sink=sink)
    assert any("saturated" in note for note in results.notes)
    assert (results.notes, results.chosen) == (expected.notes, expected.chosen)
    assert results.tables().keys() == expected.tables().keys()
    for name, table in results.tables().items():
        pd.testing.assert_frame_equal(table, expected.tables()[name])
    np.testing.assert_array_equal(
        sink.stacks[0, "labels"].squeeze(), tifffile.imread(tmp_path / "out/labels/scene.ome.tif")
    )
