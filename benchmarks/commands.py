"""Measure the time and peak memory of each command, from its start-up to its report.

    python benchmarks/commands.py [--only scaling large] [--assays spots texture axons apoptosis heart]

All inputs are simulated. The large ones need 6 GB of disk.
"""

import os
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import tifffile
import tyro

from cytojax.assays import apoptosis, axons, heart, spots, texture

from timing import describe_machine, format_shape, measure_command, print_table_header, print_table_row

# Each returns one small `(t, z, y, x)` sample.
SIMULATOR_BY_ASSAY = {
    "spots": lambda: spots.simulate(spots.Specimen(shape=(1, 512, 512), spots=300), seed=5)[0][None],
    "texture": lambda: texture.simulate(seed=5).volume[None],
    "axons": lambda: axons.simulate(axons.Specimen(shape=(6, 256, 320)), seed=5).movie[:, None],
    "apoptosis": lambda: apoptosis.simulate(apoptosis.Specimen(shape=(12, 320, 320)), seed=5).movie[:, None],
    "heart": lambda: heart.simulate(heart.Specimen(shape=(20, 8, 160, 160), rate_bpm=153.6), volumes=False).recording,
}


class LargeInput(NamedTuple):
    """One row of the table of large inputs."""

    title: str
    """The row's first cell."""
    pixels: np.ndarray
    """A `(t, z, y, x)` array."""
    repeat_count: int = 1
    """How many times the file repeats `pixels` along `t`."""
    options: tuple[str, ...] = ()
    """Further options of the command."""


def write_tiff(path, pixels, repeat_count=1):
    """Stream the `(t, z, y, x)` `pixels` to `path`, repeated `repeat_count` times along `t`."""
    planes = (plane for _ in range(repeat_count) for volume in pixels for plane in volume)
    shape = (repeat_count * len(pixels), *pixels.shape[1:])
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, planes, shape=shape, dtype=pixels.dtype, bigtiff=True, metadata={"axes": "TZYX"})


def measure_assay(assay, input_path, *options):
    """Run the command of `assay` on `input_path`, and return its time and peak memory as a table cell."""
    frame_interval_s = 1 / 25.6 if assay == "heart" else 300
    with tempfile.TemporaryDirectory() as output_directory:
        duration_s, peak_memory_gb = measure_command(
            assay, input_path, "--out", output_directory, "--frame-interval-s", frame_interval_s, *options
        )
    return f"{duration_s:.1f} s, {peak_memory_gb:.1f} GB"


def iter_scaling_rows(assay, directory):
    """Yield the row of `assay` for small samples, which are written to `directory`."""
    pixels = SIMULATOR_BY_ASSAY[assay]()
    path = directory / "one.tif"
    write_tiff(path, pixels)
    cold_cache_cell = measure_assay(assay, path)
    warm_cache_cell = measure_assay(assay, path)
    row = [f"{assay}, {format_shape(pixels)}", cold_cache_cell, warm_cache_cell]
    for file_count, repeat_count in ((4, 1), (4, 10), (40, 1)):
        study_directory = directory / f"{file_count}_{repeat_count}"
        for index in range(file_count):
            write_tiff(study_directory / f"{index}.tif", pixels, repeat_count)
        row.append(measure_assay(assay, study_directory))
    yield row


def iter_large_inputs(assay):
    """Yield each `LargeInput` of `assay`. The spot assay has none."""
    match assay:
        case "texture":
            tile = texture.simulate(texture.Specimen(shape=(64, 1024, 128), tilt=0)).volume.astype(np.uint16)
            volume = np.tile(tile, (8, 1, 4))
            yield LargeInput("512×1024×512, with 100 voxels of tissue", volume[None])
            yield LargeInput("the same, with `--whole`", volume[None], options=("--whole",))
        case "axons":
            movie = axons.simulate(axons.Specimen(shape=(46, 516, 688), spacing_px=25, drift_px=30), seed=9).movie
            yield LargeInput("46×1032×1376", np.tile(movie[:, None], (2, 2)))
            yield LargeInput("one image of 16384²", np.tile(movie[:1, None, :512, :512], (32, 32)))
        case "apoptosis":
            specimen = apoptosis.Specimen(shape=(25, 1024, 1024), cell_px=24, confluence=0.9)
            movie = apoptosis.simulate(specimen, seed=78).movie
            yield LargeInput("2500×1024×1024", np.concatenate([movie, movie[::-1]])[:, None], repeat_count=50)
        case "heart":
            recording = heart.simulate(heart.Specimen(shape=(30, 150, 160, 160)), seed=77, volumes=False).recording
            yield LargeInput("4,500 frames of 160²", recording)
            yield LargeInput("4,500 frames of 480²", recording.repeat(3, axis=2).repeat(3, axis=3))


def iter_large_rows(assay, directory):
    """Yield a row for each large input of `assay`, which is written to `directory`."""
    path = directory / "large.tif"
    for large_input in iter_large_inputs(assay):
        write_tiff(path, large_input.pixels, large_input.repeat_count)
        yield [f"{assay}, {large_input.title}", measure_assay(assay, path, *large_input.options)]


def print_table(headings, iter_rows, assays):
    """Print the rows that `iter_rows` yields for each of `assays`, each starting from an empty compilation cache."""
    print_table_header(headings)
    for assay in assays:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{directory}/compiled"
            for row in iter_rows(assay, Path(directory)):
                print_table_row(row)


def main(
    only: tuple[Literal["scaling", "large"], ...] = ("scaling", "large"),
    assays: tuple[str, ...] = tuple(SIMULATOR_BY_ASSAY),
):
    """Measure the time and peak memory of the commands.

    Args:
        only: The tables to print.
        assays: The commands to measure.
    """
    print(describe_machine())
    help_duration_s, _ = min(measure_command("--help") for _ in range(3))
    print(f"--help: {help_duration_s:.2f} s")
    if "scaling" in only:
        headings = ["Sample", "One, first run", "One", "Four", "Four, 10 times as long", "Forty"]
        print_table(headings, iter_scaling_rows, assays)
    if "large" in only:
        print_table(["Input", "Cost"], iter_large_rows, assays)


if __name__ == "__main__":
    tyro.cli(main)
