"""A simulated experiment in which each condition is imaged on several days."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from cytojax.assays.axons.settings import Settings
from cytojax.assays.axons.simulation.movie import simulate
from cytojax.assays.axons.simulation.specimen import Specimen
from cytojax.assays.common.protocol import DemoStudy
from cytojax.io.options import Calibration


def simulate_study(
    conditions: Mapping[str, Specimen], *, subjects: int = 6, seed: int = 0
) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Simulate one movie per condition and subject.

    A subject is a day of culture. Its movies share a random effect on `spacing_px` and on `break_time`.

    Args:
        conditions: The specimen of each condition, by name.
        subjects: The number of subjects.
        seed: The random seed.

    Yields:
        A sample sheet row with the keys `condition` and `subject`, and the `(t, y, x)` uint16 movie.
    """
    rng = np.random.default_rng([seed, 2])
    for day in range(1, subjects + 1):
        spacing_factor = np.exp(rng.normal(0, 0.15))
        break_delay = rng.normal(0, 0.02)
        for condition, base_specimen in conditions.items():
            specimen = dataclasses.replace(
                base_specimen,
                spacing_px=base_specimen.spacing_px * spacing_factor,
                break_time=base_specimen.break_time + break_delay,
            )
            movie = simulate(specimen, seed=int(rng.integers(2**31))).movie
            yield {"condition": condition, "subject": f"day {day}"}, movie


def simulate_demo_study(seed: int) -> DemoStudy:
    """Simulate 24-hour movies of four cultures, each with a vehicle and with a toxin that degenerates most axons."""
    treated = Specimen(shape=(13, 192, 256), spacing_px=22, degenerating=0.9, patterns=(2, 1, 3, 1))
    conditions = {"vehicle": dataclasses.replace(treated, degenerating=0), "toxin": treated}
    samples = ((row, movie[:, None]) for row, movie in simulate_study(conditions, subjects=4, seed=seed))
    calibration = Calibration(pixel_size_um=0.32, frame_interval_s=7200)
    return DemoStudy(samples, calibration, Settings(control="vehicle", seed=seed))
