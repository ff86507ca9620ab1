"""Convert the lengths and durations in file metadata to a calibration in micrometres and seconds."""

import math

from cytojax.io.options import Calibration

_MICROMETRES_PER_UNIT: dict[str, float] = {
    "pm": 1e-6,
    **dict.fromkeys(["å", "angstrom"], 1e-4),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    # The micro sign, the Greek mu, and the escape sequence that ImageJ writes for the former.
    **dict.fromkeys(["µm", "μm", "\\u00b5m", "um", "micron", "microns", "micrometer", "micrometre"], 1),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["in", "inch"], 25400),
    **dict.fromkeys(["m", "meter"], 1e6),
}
_SECONDS_PER_UNIT: dict[str, float] = {
    **dict.fromkeys(["us", "µs", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1),
    **dict.fromkeys(["min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], 86400),
}
_SQUARE_PIXEL_TOLERANCE = 0.01


def convert_to_um(length: float | str | None, unit: str | None) -> float | None:
    """Convert `length` to micrometres; return `None` if it is missing or `unit` is not a length, such as `pixel`."""
    return _convert_unit(length, unit, _MICROMETRES_PER_UNIT)


def convert_to_seconds(duration: float | str | None, unit: str | None) -> float | None:
    """Convert `duration` to seconds; return `None` if it is missing or `unit` is not a unit of time."""
    return _convert_unit(duration, unit, _SECONDS_PER_UNIT)


def _convert_unit(value: float | str | None, unit: str | None, factors: dict[str, float]) -> float | None:
    """Multiply `value` by the entry of `factors` for `unit`, in any letter case."""
    factor = factors.get(str(unit).strip().lower())
    if value is None or factor is None:
        return None
    return float(value) * factor


def build_calibration(
    width_um: float | None, height_um: float | None, z_step_um: float | None, frame_interval_s: float | None = None
) -> Calibration:
    """Build a calibration from metadata, in which a zero or non-finite value means unknown.

    The pixel size is `width_um`. It stays unknown if `height_um` differs by over 1%, because a non-square pixel has no
    single size.
    """
    if width_um and height_um and not math.isclose(width_um, height_um, rel_tol=_SQUARE_PIXEL_TOLERANCE):
        width_um = None
    return Calibration(_clean_step(width_um), _clean_step(z_step_um), _clean_step(frame_interval_s))


def _clean_step(step: float | None) -> float | None:
    """Return the magnitude of `step`, or `None` if it is missing, zero or not finite."""
    return abs(step) if step and math.isfinite(step) else None
