"""Simulate a study of several conditions, subjects and time points."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cytojax.assays.common.protocol import DemoStudy
from cytojax.assays.texture.settings import Settings
from cytojax.assays.texture.simulation.volume import Specimen, simulate
from cytojax.io.options import Calibration

_MEDIAN_BASELINE_FRAGMENTATION = 0.05
# The standard deviation between subjects of the logarithm of each factor.
_SUBJECT_LOG_STDS = {"threads": 0.1, "resolution": 0.015, "signal_db": 0.05, "response": 0.1, "baseline": 0.5}


def simulate_study(
    conditions: Mapping[str, Sequence[float]],
    *,
    times_min: Sequence[float] = (0,),
    subjects: int = 10,
    places: int = 1,
    specimen: Specimen = Specimen(),
    seed: int = 0,
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Simulate a study. Subjects differ in mitochondrial density, focus, signal and response; cells move over time.

    Args:
        conditions: For each condition's name, its `Specimen.fragmentation` at each of `times_min`.
        times_min: The time points, in minutes.
        subjects: The number of subjects in each condition.
        places: The number of fields of view for each subject and time point.
        specimen: The parameters around which the subjects vary.
        seed: Seeds the simulation.

    Yields:
        Each volume's sample sheet row (`condition`, `subject` and `time_min`), and its uint8 voxels as
        `(B-scans, depth, width)`.
    """
    rng = np.random.default_rng(seed)
    for condition, fragmentations in conditions.items():
        for subject_number in range(1, subjects + 1):
            factors = {name: np.exp(rng.normal(0, std)) for name, std in _SUBJECT_LOG_STDS.items()}
            baseline = _MEDIAN_BASELINE_FRAGMENTATION * factors["baseline"]
            for time_min, fragmentation in zip(times_min, fragmentations, strict=True):
                subject_specimen = dataclasses.replace(
                    specimen,
                    threads=specimen.threads * factors["threads"],
                    resolution=specimen.resolution * factors["resolution"],
                    signal_db=specimen.signal_db * factors["signal_db"],
                    fragmentation=min(1, baseline + fragmentation * factors["response"]),
                )
                for _ in range(places):
                    row = {"condition": condition, "subject": f"{condition} {subject_number}", "time_min": time_min}
                    yield row, simulate(subject_specimen, seed=int(rng.integers(2**31))).volume


def simulate_demo_study(seed: int) -> DemoStudy:
    """Return the experiment of `cytojax demo` for `seed`: one hour of staurosporine, against untreated cultures."""
    conditions = {"untreated": (0, 0, 0), "staurosporine": (0, 0.5, 0.9)}
    study = simulate_study(conditions, times_min=(0, 30, 60), subjects=6, seed=seed)
    return DemoStudy(
        samples=((row, volume[None]) for row, volume in study),
        calibration=Calibration(pixel_size_um=1.5, z_step_um=1.5),
        settings=Settings(control="untreated", seed=seed),
    )
