"""Reference implementations, small inputs and process launchers that several test modules use."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from cytojax import ops
from cytojax.assays import spots
from cytojax.cli import main

ROOT = Path(__file__).parents[1]


def compute_ncc_float64(image, template):
    """Return Pearson's r between `template` and each window of `image`, directly from its definition."""
    padded = np.pad(np.asarray(image, float), [(n // 2, (n - 1) // 2) for n in template.shape], "reflect")
    windows = sliding_window_view(padded, template.shape)
    is_flat = np.ptp(windows, axis=(2, 3)) == 0
    windows = windows - windows.mean(axis=(2, 3), keepdims=True)
    template = template - template.mean(dtype=float)
    norms = np.sqrt((windows**2).sum(axis=(2, 3)) * (template**2).sum())
    return np.where(is_flat, 0, (windows * template).sum(axis=(2, 3)) / np.where(is_flat, 1, norms))


def compute_msc_float64(image):
    """Return the geometric mean of the five rectified Laplacian-of-Gaussian responses of `image`, with SciPy."""
    image = np.asarray(image, float)
    responses = [ndimage.correlate(image, ops.log_kernel(size), mode="mirror") for size in (3, 5, 7, 9, 11)]
    return np.prod(np.maximum(responses, 0), axis=0) ** 0.2


def simulate_field(seed=0, **specimen):
    """Return one simulated section and the `y, x` of its spots. `specimen` overrides fields of `spots.Specimen`."""
    stack, truth = spots.simulate(spots.Specimen(**{"shape": (1, 128, 128), "spots": 20} | specimen), seed=seed)
    return stack[0], truth[["y", "x"]].to_numpy()


def write_study(directory, conditions=(("WT", 20), ("mutant", 60)), subjects=4):
    """Write simulated TIFFs and `samples.csv` to `directory`. `conditions` pairs each name with a spot count."""
    specimens = {name: spots.Specimen(shape=(2, 128, 128), spots=count) for name, count in conditions}
    stacks, sheet = spots.simulate_study(specimens, subjects=subjects)
    sheet.insert(0, "file", [f"{index}.tif" for index in sheet.index])
    directory.mkdir(exist_ok=True)
    for name, stack in zip(sheet["file"], stacks, strict=True):
        tifffile.imwrite(directory / name, stack, imagej=True, metadata={"axes": "ZYX"})
    sheet.to_csv(directory / "samples.csv", index=False)
    return stacks, pd.read_csv(directory / "samples.csv")


def run_command(*arguments):
    """Run the `cytojax` command in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])


def run_python(*arguments, cwd=None):
    """Run Python with `arguments` in a new process, and return its standard output."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=900)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_on_hosts(build_arguments, host_count=2):
    """Run `build_arguments(coordinator, process_id)` in `host_count` Python processes, and return their outputs."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        coordinator = f"127.0.0.1:{free_socket.getsockname()[1]}"
    with ThreadPoolExecutor(host_count) as pool:
        return list(
            pool.map(lambda process_id: run_python(*build_arguments(coordinator, process_id)), range(host_count))
        )


def run_script_on_hosts(*arguments):
    """Run Python with `arguments` and the `Cluster` options in two processes that join over loopback."""
    return run_on_hosts(
        lambda coordinator, process_id: [
            *arguments,
            *("--coordinator", coordinator, "--processes", 2, "--process-id", process_id),
        ]
    )
