"""Summarise a study: the function of each heart, and the comparison of conditions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cytojax.assays.common.design import StudyDesign, compute_frame_times_s
from cytojax.assays.common.protocol import StudyResults
from cytojax.assays.common.sinks import ImageSink
from cytojax.assays.heart import tables
from cytojax.assays.heart.cycle import CYCLE_FRAME_COUNT, Cycle, build_cycle_labels, estimate_cycle
from cytojax.assays.heart.measure import Measurement
from cytojax.assays.heart.meshes import Mesh, extract_mesh
from cytojax.assays.heart.model import Segmenter
from cytojax.assays.heart.settings import CHAMBER_LABELS, CHAMBERS, Settings
from cytojax.stats.groups import run_t_tests


@dataclass(frozen=True, kw_only=True)
class Results(StudyResults):
    """The tables of a heart study, and the label images and meshes of each recording."""

    hearts: pd.DataFrame
    """A row for each recording and chamber, with its rate, volumes, rhythm and `quality`."""
    areas: pd.DataFrame
    """A row for each frame of each plane, with its phase and both chambers' areas."""
    volumes: pd.DataFrame
    """A row for each chamber and phase, with its volume."""
    z_steps: pd.DataFrame
    """A row for each chamber and plane stride, with the errors that the larger z step would cause."""
    replicates: pd.DataFrame
    """A row for each subject and chamber, with the means of its recordings."""
    comparisons: pd.DataFrame | None
    """A t-test for each chamber, measure and pair of conditions; `None` if there is nothing to compare."""
    measurements: Sequence[Measurement]
    """Each recording's measurement."""
    cycles: Sequence[Cycle]
    """Each recording's period and phases."""
    scales: Sequence[tuple[float, float] | None]
    """Each recording's z step and pixel size in µm, or `None` unless both are known."""

    def labels(self, index: int) -> Iterator[np.ndarray]:
        """Iterate over a recording's label images, in the order in which it was acquired.

        Args:
            index: The recording's index in the study.

        Yields:
            `(y, x)` uint8 labels in `(t, z)` order: 1 atrium and 2 ventricle. There are none if it was not segmented.
        """
        if self.cycles[index].trusted:
            yield from self.measurements[index].iter_label_planes()

    def in_step(self, index: int) -> bool:
        """Return whether a recording was segmented and synchronised, which `cycle` and `meshes` require.

        Args:
            index: The recording's index in the study.
        """
        return self.cycles[index].trusted and bool(self.cycles[index].phases)

    def cycle(self, index: int) -> Iterator[np.ndarray]:
        """Iterate over a recording's label images at 16 synchronised phases of one beat.

        Args:
            index: The recording's index in the study.

        Yields:
            `(y, x)` uint8 labels in `(phase, z)` order. There are none unless `in_step(index)`.
        """
        if not self.in_step(index):
            return
        measurement = self.measurements[index]
        for volume in build_cycle_labels(measurement, self.cycles[index]):
            for plane in volume:
                yield measurement.crop_box.restore_labels(plane, measurement.frame_shape)

    def meshes(self, index: int) -> dict[str, Mesh]:
        """Extract the surface of each chamber that has a volume, at its largest and at its smallest.

        Args:
            index: The recording's index in the study.

        Returns:
            Meshes by names such as `ventricle_diastole` and `atrium_systole`, in µm if `scales[index]` is known, and
            otherwise in voxels.
        """
        cycle = self.cycles[index]
        if not any(chamber.is_complete for chamber in cycle.chambers):
            return {}
        measurement = self.measurements[index]
        cycle_labels = build_cycle_labels(measurement, cycle)
        z_step, pixel_size = self.scales[index] or (1, 1)
        meshes = {}
        for name, label, chamber in zip(CHAMBERS, CHAMBER_LABELS, cycle.chambers, strict=True):
            if not chamber.is_complete:
                continue
            voxel_counts = np.count_nonzero(cycle_labels == label, axis=(1, 2, 3))
            for phase_name, phase_index in (("diastole", voxel_counts.argmax()), ("systole", voxel_counts.argmin())):
                mesh = extract_mesh(cycle_labels[phase_index] == label, measurement.crop_box, z_step, pixel_size)
                if mesh is not None:
                    meshes[f"{name}_{phase_name}"] = mesh
        return meshes


def build_results(
    measurements: Sequence[Measurement], design: StudyDesign, settings: Settings, model: Segmenter | None
) -> Results:
    """Return the results of the study in `design`, from one pass over the `measurements` that `model` made."""
    cycles = []
    tables_by_name = defaultdict(list)
    for index, measurement in enumerate(measurements):
        cycle, sample_tables = _summarise_sample(measurement, design.table.iloc[index])
        cycles.append(cycle)
        for name, table in sample_tables.items():
            tables_by_name[name].append(table)

    hearts = design.concatenate_tables(tables_by_name["hearts"])
    batches = np.repeat(design.table["batch"].to_numpy(), len(CHAMBERS))
    groups = hearts.assign(batch=batches).groupby(["chamber", "condition", "subject", "batch"], sort=False)
    replicates = groups[list(tables.MEASURE_LABELS)].mean().reset_index()
    scales = design.table[["z_step_um", "pixel_size_um"]].to_numpy()
    return Results(
        hearts=hearts,
        areas=design.concatenate_tables(tables_by_name["areas"]),
        volumes=design.concatenate_tables(tables_by_name["volumes"]),
        z_steps=design.concatenate_tables(tables_by_name["z_steps"]),
        replicates=replicates,
        comparisons=_compare_conditions(replicates, design.control),
        measurements=measurements,
        cycles=cycles,
        scales=[None if np.isnan(scale).any() else tuple(scale) for scale in scales],
        chosen={"model": model.describe_origin(settings.model) if model else None, "control": design.control},
        notes=list(_iter_model_notes(model, tables_by_name["hearts"])) if model else [],
    )


def write_sample_outputs(results: Results, index: int, sink: ImageSink) -> None:
    """Write the label stacks and the meshes of the recording at `index` of `results` to `sink`."""
    cycle = results.cycles[index]
    if not cycle.trusted:
        return
    measurement = results.measurements[index]
    volume_shape = (len(measurement.frame_counts), *measurement.frame_shape)
    sink.write_stack(index, "labels", results.labels(index), (max(measurement.frame_counts), *volume_shape))
    if results.in_step(index):
        cycle_shape = (CYCLE_FRAME_COUNT, *volume_shape)
        sink.write_stack(index, "cycle", results.cycle(index), cycle_shape, frame_step=cycle.period / CYCLE_FRAME_COUNT)
    for name, mesh in results.meshes(index).items():
        sink.write_sample_file(index, "meshes", f".{name}.obj", mesh.obj().encode())


def _summarise_sample(measurement: Measurement, sample_row: pd.Series) -> tuple[Cycle, dict[str, pd.DataFrame]]:
    """Return the cycle and the tables of `measurement`, which is resampled if `sample_row` has uneven frame times."""
    frame_times = compute_frame_times_s(sample_row, max(measurement.frame_counts)) / sample_row["frame_interval_s"]
    is_evenly_spaced = np.isnan(frame_times[-1]) or np.allclose(np.diff(frame_times), 1)
    resampled = measurement if is_evenly_spaced else measurement.resample_frames(frame_times)
    cycle = estimate_cycle(resampled)
    if not is_evenly_spaced:
        cycle = cycle.interpolate_phases(frame_times)
    return cycle, {
        "hearts": tables.build_heart_table(resampled, cycle, sample_row),
        "areas": tables.build_area_table(measurement, cycle, sample_row),
        "volumes": tables.build_volume_table(cycle, sample_row),
        "z_steps": tables.build_z_step_table(cycle, sample_row),
    }


def _compare_conditions(replicates: pd.DataFrame, control: str | None) -> pd.DataFrame | None:
    """Return each chamber's t-tests of `replicates` against `control`, or `None` if there are none."""
    measures = list(tables.MEASURE_LABELS)
    tests = {chamber: run_t_tests(rows, measures, control) for chamber, rows in replicates.groupby("chamber")}
    comparisons = pd.concat(tests, names=["chamber"]).reset_index("chamber").reset_index(drop=True)
    return comparisons if len(comparisons) else None


def _iter_model_notes(model: Segmenter, heart_tables: Sequence[pd.DataFrame]) -> Iterator[str]:
    """Yield the caveat of `model`, and a count of the `heart_tables` in which a value is missing."""
    if model.card.caveat:
        yield model.card.caveat
    incomplete_count = sum((table["quality"] != "ok").any() for table in heart_tables)
    if incomplete_count:
        recording_count = len(heart_tables)
        yield f"In {incomplete_count} of {recording_count} recordings a value is missing; the column quality says why."
