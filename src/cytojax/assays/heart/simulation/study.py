"""Simulated studies: groups of embryos under several conditions."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cytojax.assays.common.protocol import DemoStudy
from cytojax.assays.heart.settings import Settings
from cytojax.assays.heart.simulation.recording import Simulation, simulate
from cytojax.assays.heart.simulation.specimen import Specimen
from cytojax.io.options import Calibration

_SUBJECT_LOG_STD = 0.04


def simulate_study(
    conditions: Mapping[str, Specimen], *, subjects: int = 6, seed: int = 0
) -> Iterator[tuple[dict[str, Any], Simulation]]:
    """Simulate embryos under several conditions. Their rates and ejection fractions vary by 4% within a condition.

    Args:
        conditions: The typical specimen of each condition, by name.
        subjects: The number of embryos in each condition.
        seed: Seeds every embryo.

    Yields:
        Each embryo's row of a sample sheet, with `condition`, `subject` and the calibration; and its simulation.
    """
    rng = np.random.default_rng(seed)
    for condition, typical_specimen in conditions.items():
        atrial_ejection, ventricular_ejection = typical_specimen.ejection
        for subject_index in range(subjects):
            rate_factor, atrial_factor, ventricular_factor = np.exp(rng.normal(0, _SUBJECT_LOG_STD, 3))
            specimen = dataclasses.replace(
                typical_specimen,
                rate_bpm=typical_specimen.rate_bpm * rate_factor,
                ejection=(atrial_ejection * atrial_factor, ventricular_ejection * ventricular_factor),
            )
            simulation = simulate(specimen, seed=int(rng.integers(2**31)))
            row = {
                "condition": condition,
                "subject": f"{condition} {subject_index + 1}",
                "pixel_size_um": specimen.pixel_size_um,
                "z_step_um": simulation.z_step_um,
                "frame_interval_s": specimen.frame_interval_s,
            }
            yield row, simulation


def simulate_demo_study(seed: int) -> DemoStudy:
    """Return the demo's experiment for `seed`, in which doxorubicin lowers the rate and the ejection fraction."""
    vehicle = Specimen(shape=(24, 12, 128, 128), pixel_size_um=2)
    conditions = {"vehicle": vehicle, "doxorubicin": dataclasses.replace(vehicle, rate_bpm=115, ejection=(0.45, 0.38))}
    samples = ((row, simulation.recording) for row, simulation in simulate_study(conditions, subjects=3, seed=seed))
    calibration = Calibration(pixel_size_um=vehicle.pixel_size_um, frame_interval_s=vehicle.frame_interval_s)
    return DemoStudy(samples, calibration, Settings(control="vehicle"))
