"""The parameters of a simulated heart, and the ranges on which the shipped model was trained."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cytojax.assays.common.simulation import sample_log_uniform


@dataclass(frozen=True, kw_only=True)
class Specimen:
    """A heart and its microscope. The seed of `simulate` determines its orientation, chamber shapes and textures."""

    shape: tuple[int, int, int, int] = (30, 40, 160, 160)
    """`(t, z, y, x)`. The planes are spread over the full depth of the heart."""
    pixel_size_um: float = 1.6
    """The size of a pixel."""
    frame_interval_s: float = 1 / 25.6
    """The time between frames."""
    span: float = 0.72
    """The heart's length, as a fraction of the frame's shorter side."""
    rate_bpm: float = 140
    """The atrial rate."""
    irregularity: float = 0.01
    """The coefficient of variation of a beat's duration."""
    conduction: int = 1
    """The number of atrial beats for each ventricular beat."""
    delay: float = 0.38
    """The time from the atrial to the ventricular contraction, as a fraction of a beat."""
    ejection: tuple[float, float] = (0.6, 0.55)
    """The approximate ejection fractions of the atrium and the ventricle."""
    bend: float = 0.5
    """From 0, for two ellipsoids, to 1, for bent and uneven tubes."""
    z_motion: float = 0.03
    """The heart's displacement along z during a beat, as a fraction of its length."""
    texture: float = 0.25
    """The relative variation of the walls' brightness."""
    yolk: float = 0.15
    """The yolk's autofluorescence, relative to the ventricle's wall."""
    stripes: float = 0.15
    """The strength of the shadows that the light sheet casts."""
    blur: float = 1
    """A factor on the blur and the haze that the seed determines."""
    depth_blur: float = 0.5
    """From 0 to 1: how much dimmer and more blurred the far side is."""
    signal_to_noise: float = 15
    """The signal-to-noise ratio at the brightness of the ventricle's wall."""

    @classmethod
    def random(cls, seed: int, **fixed: Any) -> Self:
        """Sample an embryo and a microscope from the ranges on which the shipped model was trained.

        Args:
            seed: Seeds the sampled fields.
            **fixed: Fields to set instead.

        Returns:
            The specimen.
        """
        rng = np.random.default_rng([seed, 0])
        sampled: dict[str, Any] = {
            "span": rng.uniform(0.52, 0.92),
            "rate_bpm": rng.uniform(100, 200),
            "irregularity": sample_log_uniform(rng, 0.002, 0.02),
            "delay": rng.uniform(0.25, 0.5),
            "ejection": tuple(rng.uniform(0.3, 0.75, 2).tolist()),
            "bend": max(0, rng.uniform(-0.25, 1)),
            "z_motion": 0.05 * rng.random() ** 2,
            "texture": max(0, rng.uniform(-0.08, 0.5)),
            "yolk": max(0, rng.uniform(-0.2, 0.5)),
            "stripes": max(0, rng.uniform(-0.15, 0.35)),
            "depth_blur": rng.random() ** 1.5,
            "signal_to_noise": sample_log_uniform(rng, 4, 50),
        }
        return cls(**sampled | fixed)
