"""The texture assay's settings and command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict, get_args

from cytojax.assays.common.command import CommandSpec
from cytojax.errors import InputError, require_choice, require_minimum

CITATION = (
    '"Non-Invasive Detection of Early Retinal Neuronal Degeneration by Ultrahigh Resolution '
    'Optical Coherence Tomography"'
)
_MAX_OFFSET_PX = 32

DepthAxis = Literal["auto", "z", "y", "x"]
SelectionMethod = Literal["bic", "union", "all"]
DecisionRule = Literal["likelihood", "nearest"]


class FeatureSettings(TypedDict):
    """The fields of `Settings` on which the feature values depend."""

    depth_axis: DepthAxis
    whole: bool
    offset_px: int


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to measure the features and compare the conditions."""

    control: str | None = None
    """The control condition. Without one, each subject is compared with its own first time point."""
    model: str | None = None
    """The classifier.json of an earlier run, to score these volumes with. Its ROI and feature settings are used."""
    depth_axis: DepthAxis = "auto"
    """The axis along the beam: y in a stack of B-scans, z in one of en-face images. auto detects it from the layers."""
    whole: bool = False
    """Use the entire volume as the ROI, as for volumes that were cropped from inside the tissue."""
    offset_px: int = 5
    """The distance between the two voxels of a co-occurrence pair, from 1 to 32: about the size of a cell."""
    selection: SelectionMethod = "bic"
    """How features are selected: by the lowest BIC, as the union of the inner folds' selections, or not at all."""
    rule: DecisionRule = "likelihood"
    """Assign an ROI to the class of higher likelihood or, as in the paper, to that of the nearest component."""
    seed: int = 0
    """Seeds the folds, the mixtures and the permutations."""

    def __post_init__(self) -> None:
        if not 1 <= self.offset_px <= _MAX_OFFSET_PX:
            raise InputError(f"offset_px must lie between 1 and {_MAX_OFFSET_PX}, not {self.offset_px}")
        require_minimum(self, 0, "seed")
        require_choice(self, "depth_axis", get_args(DepthAxis))
        require_choice(self, "selection", get_args(SelectionMethod))
        require_choice(self, "rule", get_args(DecisionRule))

    @property
    def measuring(self) -> FeatureSettings:
        """The settings on which the feature values depend."""
        return {"depth_axis": self.depth_axis, "whole": self.whole, "offset_px": self.offset_px}


@dataclass(frozen=True, kw_only=True)
class AnnotationFiles:
    """Optional files that define the ROIs, in place of automatic tissue detection."""

    masks: Path | None = None
    """A directory of label volumes with the inputs' names and shapes. Each non-zero value is an ROI."""
    boxes: Path | None = None
    """A table with a row for each ROI: file, z, y and x of its first voxel, and z_size, y_size and x_size."""


COMMAND = CommandSpec(
    assay_class="cytojax.assays.texture.assay:TextureAssay",
    settings_type=Settings,
    summary="Measure the speckle texture of OCT volumes, classify conditions by it, and follow the Texture Index.",
    example="cytojax texture samples.csv --control untreated --out results",
    input_help="Volumes, directories of volumes, or sample sheets (CSV or xlsx) with a file column.",
    annotation_files_type=AnnotationFiles,
)
