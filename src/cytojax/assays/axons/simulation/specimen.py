"""The parameters of a simulated field, and the distribution on which the shipped models were trained."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cytojax.assays.common.simulation import sample_log_uniform


@dataclass(frozen=True, kw_only=True)
class Specimen:
    """The parameters of a simulated axon culture and of the microscope that images it.

    Time runs from 0 at the first frame to 1 at the last, so `shape[0]` sets only the frame rate.
    """

    shape: tuple[int, int, int] = (25, 256, 256)
    """The frame count, and the height and width in pixels."""
    contrast: Literal["phase", "fluorescence"] = "phase"
    """The imaging mode."""
    spacing_px: float = 50
    """The field's area divided by the total length of its axons. 5 gives a dense mesh, and infinity no axons."""
    width_px: float = 2.6
    """The diameter of a typical axon."""
    spread_degrees: float = 40
    """The standard deviation of the axons' directions."""
    waviness: float = 0.5
    """The amplitude of the changes of direction along an axon. 0 gives straight axons."""
    degenerating: float = 0.8
    """The fraction of axons that fragment."""
    break_time: float = 0.65
    """The mean time at which a degenerating axon fragments."""
    patterns: tuple[float, float, float, float] = (1, 1, 1, 1)
    """The relative frequencies of the granular, retraction, swelling and transport degeneration patterns."""
    debris_per_mpx: float = 60
    """The mean number of specks, clumps and fibres per megapixel."""
    cell_bodies_per_mpx: float = 4
    """The mean number of cell bodies per megapixel."""
    blur_px: float = 0.8
    """The standard deviation of the in-focus point spread function."""
    defocus: float = 0.3
    """The maximum defocus, from 0 to about 1. The defocus varies over the field and over time."""
    halo_px: float = 8
    """The standard deviation of the phase-contrast halo, or of the haze in fluorescence."""
    signal_to_noise: float = 12
    """The signal-to-noise ratio of a typical axon."""
    fixed_pattern: float = 0.5
    """The amplitude of the camera's fixed-pattern noise and dust, as a multiple of the temporal noise."""
    drift_px: float = 6
    """The maximum displacement of the field from its position at time 0."""
    turn_degrees: float = 0
    """The rotation of the field between time 0 and time 1."""

    @classmethod
    def random(cls, seed: int, **fixed: Any) -> "Specimen":
        """Sample a specimen from the distribution on which the shipped models were trained.

        Args:
            seed: The random seed.
            **fixed: Field values that replace the sampled ones. `contrast` and `width_px` also condition the
                distributions of other fields.

        Returns:
            The specimen. Its `shape` is the default unless `fixed` has one.
        """
        rng = np.random.default_rng([seed, 0])
        contrast = fixed.get("contrast", ("phase", "fluorescence")[rng.integers(2)])
        is_phase = contrast == "phase"
        is_dense = rng.random() < (0.08 if is_phase else 0.33)
        width_px = fixed.get("width_px", sample_log_uniform(rng, 1.6, 4 if is_dense else 6))
        if is_dense:
            spacing_px = width_px * sample_log_uniform(rng, 1.1, 6)
            spread_degrees = sample_log_uniform(rng, 6, 60)
        else:
            spacing_px = sample_log_uniform(rng, 6 * width_px, 250)
            spread_degrees = sample_log_uniform(rng, 10, 150)
        sampled: dict[str, Any] = {
            "contrast": contrast,
            "width_px": width_px,
            "spacing_px": spacing_px,
            "spread_degrees": spread_degrees,
            "waviness": sample_log_uniform(rng, 0.08, 1.5),
            "degenerating": float(np.clip(rng.uniform(-0.2, 1.4), 0, 1)),
            "break_time": rng.uniform(0.4, 0.8),
            "patterns": tuple(rng.dirichlet([0.6] * 4).tolist()),
            "debris_per_mpx": sample_log_uniform(rng, 50, 700) if is_phase else sample_log_uniform(rng, 10, 300),
            "cell_bodies_per_mpx": sample_log_uniform(rng, 2, 50),
            "blur_px": sample_log_uniform(rng, 0.5, 1.3),
            "defocus": 1.3 * rng.random() ** 2,
            "halo_px": sample_log_uniform(rng, 3, 16),
            "signal_to_noise": sample_log_uniform(rng, 4, 40),
            "fixed_pattern": sample_log_uniform(rng, 0.1, 1.2),
            "drift_px": sample_log_uniform(rng, 1, 20),
            "turn_degrees": rng.uniform(-0.5, 0.5),
        }
        return cls(**(sampled | fixed))
