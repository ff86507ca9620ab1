"""The settings and the command of the spot assay."""

from dataclasses import dataclass

from cytojax.assays.common.command import CommandSpec
from cytojax.errors import InputError, require_fraction, require_minimum, require_positive

PAPER_SPOT_SIZE_PX = 3.0
NORMALISED_SPAN = 255
"""Contrast, MSC and the MSC threshold are reported on a scale from 0 to this value, whatever the bit depth."""

_SPOT_SIZE_LIMIT_PX = 1000
_SWEEP_NCC_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Settings of the spot assay. The defaults need no tuning for spots up to about 5 pixels wide."""

    control: str | None = None
    """The condition against which every other one is classified. By default, the condition of dose 0."""
    spot_size_px: float = PAPER_SPOT_SIZE_PX
    """Full width at half maximum of a typical spot, in pixels. The default also suits smaller spots."""
    ncc_threshold: float = 0.4
    """T1: the minimum normalised cross-correlation with the spot template, between 0 and 1."""
    msc_threshold: float | None = None
    """T2: the minimum multi-scale correlation, on the 0-255 scale. Estimated by default; the paper uses 23."""
    intensity_span: float | None = None
    """The range of grey levels, in the units of the files, that maps to 0-255. Estimated by default."""
    paper_svm: bool = False
    """Weight all features equally and search 200 kernel widths, as in the paper. The search takes 25 times as long."""
    sweep: bool = False
    """Also map the classifier's accuracy over T1 and T2. It needs a control."""
    seed: int = 0
    """Seeds the cross-validation folds and the permutations."""

    def __post_init__(self) -> None:
        require_positive(self, "spot_size_px", "msc_threshold", "intensity_span")
        require_fraction(self, "ncc_threshold")
        require_minimum(self, 0, "seed")
        if self.spot_size_px >= _SPOT_SIZE_LIMIT_PX:
            raise InputError(f"spot_size_px must be less than {_SPOT_SIZE_LIMIT_PX}, not {self.spot_size_px}")

    @property
    def shrink(self) -> float:
        """The downsampling factor that brings the spots to the size of the paper's filters."""
        return max(1.0, self.spot_size_px / PAPER_SPOT_SIZE_PX)

    @property
    def ncc_thresholds(self) -> tuple[float, ...]:
        """Each T1 at which samples are measured, in ascending order."""
        if self.sweep:
            return tuple(sorted({self.ncc_threshold, *_SWEEP_NCC_THRESHOLDS}))
        return (self.ncc_threshold,)


COMMAND = CommandSpec(
    assay_class="cytojax.assays.spots.assay:SpotsAssay",
    settings_type=Settings,
    summary="Detect fluorescent spots, and classify conditions by their profiles.",
    example="cytojax spots samples.csv --control WT --out results",
    input_help="Images, directories of images, or sample sheets (CSV or xlsx) with a file column.",
)
