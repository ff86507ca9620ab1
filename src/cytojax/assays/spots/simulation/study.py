"""Simulate a study of several conditions, with variation between subjects."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cytojax.assays.common.protocol import DemoStudy
from cytojax.assays.spots.settings import Settings
from cytojax.assays.spots.simulation.specimen import Specimen, simulate
from cytojax.io.options import Calibration


def simulate_study(
    conditions: Mapping[str, Specimen], *, subjects: int = 8, variation: float = 0.12, seed: int = 0
) -> tuple[list[np.ndarray], pd.DataFrame]:
    """Simulate one stack for each subject of each condition.

    Args:
        conditions: The typical specimen of each condition, by name.
        subjects: The number of subjects in each condition.
        variation: The standard deviation, between subjects, of the logarithms of the spot count and the brightness.
            That of the spot size is half as large.
        seed: Seeds every random draw.

    Returns:
        The `(z, y, x)` uint16 stacks, and a row for each with `condition`, `subject` and `true_spots`.
    """
    rng = np.random.default_rng(seed)
    stacks = []
    rows = []
    for condition, typical_specimen in conditions.items():
        for subject_number in range(1, subjects + 1):
            count_factor, brightness_factor, size_factor = rng.lognormal(0, [variation, variation, variation / 2])
            specimen = dataclasses.replace(
                typical_specimen,
                spots=round(typical_specimen.spots * count_factor),
                brightness=typical_specimen.brightness * brightness_factor,
                spot_size_px=typical_specimen.spot_size_px * size_factor,
            )
            stack, _ = simulate(specimen, seed=int(rng.integers(2**32)))
            stacks.append(stack)
            subject = f"{condition} {subject_number}"
            rows.append({"condition": condition, "subject": subject, "true_spots": specimen.spots})
    return stacks, pd.DataFrame(rows)


def simulate_demo_study(seed: int) -> DemoStudy:
    """Return the demo's experiment: a control, a condition with fewer and wider spots, and one with no effect."""
    wild_type = Specimen(shape=(3, 256, 256), spots=150)
    conditions = {
        "wild type": wild_type,
        "swollen": dataclasses.replace(wild_type, spots=110, spot_size_px=3.9),
        "unaffected": wild_type,
    }
    stacks, sheet = simulate_study(conditions, subjects=8, seed=seed)
    return DemoStudy(
        samples=zip(sheet.to_dict("records"), (stack[None] for stack in stacks), strict=True),
        calibration=Calibration(pixel_size_um=0.1, z_step_um=0.3),
        settings=Settings(control="wild type", seed=seed),
    )
