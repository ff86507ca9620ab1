"""The parameters of a simulated movie, and the distribution on which the shipped models were trained."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from cytojax.assays.common.simulation import sample_log_uniform


@dataclass(frozen=True, kw_only=True)
class Specimen:
    """The parameters of a simulated culture or tissue, and of the microscope that records it."""

    kind: Literal["nuclei", "leukocytes"] = "nuclei"
    """The nuclei of a monolayer, or leukocytes that migrate through a tissue of eight planes."""
    shape: tuple[int, int, int] = (30, 256, 256)
    """The number of frames, and their height and width in pixels."""
    pace: float = 1
    """The frame interval, as a multiple of 5 minutes for nuclei and of 30 seconds for leukocytes."""
    cell_px: float = 20
    """The typical diameter of a nucleus or a cell, in pixels."""
    confluence: float = 0.5
    """The fraction of the sites of a close-packed layer that a cell occupies."""
    dying: float = 0.1
    """The fraction of cells whose death begins between the second frame and the fifth from the end."""
    dividing: float = 0.1
    """The fraction of nuclei that divide, or of leukocytes that arrest and become round."""
    dead: float = 0.02
    """The fraction of cells that died before the first frame, and whose remains are visible."""
    debris: float = 0.05
    """The mean number of specks and drifting out-of-focus particles per cell."""
    overlap: float = 0.03
    """The mean number of additional, overlapping cells per cell."""
    motility: float = 1
    """A factor on the distance that cells move."""
    blur: float = 0.03
    """The standard deviation of the point spread function, in cell diameters."""
    focus_drift: float = 0.02
    """The maximum additional blur from defocus, in cell diameters."""
    bleaching: float = 0.1
    """The fraction of the brightness that is lost by the last frame."""
    signal_to_noise: float = 15
    """The approximate ratio of a typical cell's brightness to the standard deviation of its noise."""

    @classmethod
    def random(cls, seed: int, **fixed: Any) -> Self:
        """Sample a specimen from the training distribution of the shipped models.

        Args:
            seed: Seeds the sample.
            **fixed: Values of fields that replace the sampled ones. `kind` also selects the ranges.

        Returns:
            The specimen.
        """
        rng = np.random.default_rng([seed, 0])
        is_nuclei = fixed.get("kind", "nuclei") == "nuclei"
        sampled: dict[str, Any] = {
            "pace": sample_log_uniform(rng, 0.8, 1.3),
            "cell_px": sample_log_uniform(rng, 12, 60 if is_nuclei else 36),
            "confluence": min(1, rng.uniform(0.08, 1.2)) if is_nuclei else sample_log_uniform(rng, 0.04, 0.35),
            "dying": rng.uniform(0.02, 0.2),
            "dividing": rng.uniform(0.03, 0.25),
            "dead": sample_log_uniform(rng, 0.005, 0.1),
            "debris": sample_log_uniform(rng, 0.01, 0.3),
            "overlap": sample_log_uniform(rng, 0.005, 0.08),
            "motility": sample_log_uniform(rng, 0.3, 1.8),
            "blur": sample_log_uniform(rng, 0.015, 0.06),
            "focus_drift": 0.1 * rng.random() ** 3,
            "bleaching": 0.5 * rng.random() ** 2,
            "signal_to_noise": sample_log_uniform(rng, 5, 40) if is_nuclei else sample_log_uniform(rng, 4, 20),
        }
        return cls(**sampled | fixed)
