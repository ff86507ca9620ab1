"""Render simulated movies, with the tracks of their deaths and divisions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cytojax.assays.apoptosis.simulation.artefacts import Debris, Microscope
from cytojax.assays.apoptosis.simulation.ellipses import (
    EllipseRenderer,
    Ellipses,
    concatenate_ellipses,
    select_ellipses,
)
from cytojax.assays.apoptosis.simulation.leukocytes import PLANE_COUNT, Z_STEP_DIAMETERS, Leukocytes
from cytojax.assays.apoptosis.simulation.nuclei import Nuclei
from cytojax.assays.apoptosis.simulation.population import Population
from cytojax.assays.apoptosis.simulation.specimen import Specimen

_MIN_DEATH_MARGIN_DIAMETERS = 0.3
_DEMO_DOSES_UM = (0, 1, 2, 4, 8, 16)
_DEMO_EC50_UM = 3
_DEMO_WELLS_PER_DOSE = 2


class Simulation(NamedTuple):
    """A movie and its ground truth. Each table has a row for each `event` and `frame`, with `y` and `x` in pixels."""

    movie: np.ndarray
    """uint16 pixels: `(t, y, x)` for nuclei, and `(t, z, y, x)` for leukocytes, with planes 0.4 diameters apart."""
    deaths: pd.DataFrame
    """The track of each death, from its onset to the end of the morphological change."""
    divisions: pd.DataFrame
    """The track of each division around the breakdown of the nuclear envelope, or of a leukocyte around its arrest."""
    cells: int
    """The number of cells in the field of view in the first frame."""


def simulate(specimen: Specimen = Specimen(), *, seed: int = 0) -> Simulation:
    """Simulate one movie.

    Args:
        specimen: The parameters of the cells and of the microscope.
        seed: Seeds every random value.

    Returns:
        The movie and its ground truth.

    >>> movie, deaths, divisions, cells = simulate(Specimen(shape=(12, 96, 128), dying=0.5))
    >>> movie.shape, list(deaths.columns)
    ((12, 96, 128), ['event', 'frame', 'y', 'x'])
    """
    rng = np.random.default_rng([seed, 1])
    frame_count, height, width = specimen.shape
    times = specimen.pace * np.arange(frame_count)
    population = Population(specimen, rng)
    cells = (Nuclei if specimen.kind == "nuclei" else Leukocytes)(specimen, population, rng)

    def compute_paths() -> np.ndarray:
        return np.hstack([cells.compute_positions(time) for time in times])

    # Deaths near the border are removed, so that every annotated death is completely visible.
    paths = compute_paths()
    border_distance = np.min([paths.real, height - paths.real, paths.imag, width - paths.imag], axis=0)
    death_end_time = population.death_time + population.death_duration
    is_dying = (times >= population.death_time - 2) & (times <= death_end_time + specimen.pace)
    is_near_border = border_distance < _MIN_DEATH_MARGIN_DIAMETERS * specimen.cell_px
    population.remove_deaths((is_dying & is_near_border).any(axis=1, keepdims=True))
    paths = compute_paths()

    renderer = EllipseRenderer(rng)
    microscope = Microscope(specimen, rng)
    debris = Debris(specimen, len(paths), rng)
    frames = []
    for time in times:
        scene = concatenate_ellipses([*cells.iter_ellipses(time), *debris.iter_ellipses(time)])
        if specimen.kind == "nuclei":
            emission = renderer.render_plane(scene, (height, width))
        else:
            sections = _iter_optical_sections(scene, specimen.cell_px)
            emission = np.stack([renderer.render_plane(part, (height, width), use_maximum=True) for part in sections])
        frames.append(microscope.record_frame(emission, time / max(population.end_time, 1)))

    onset_time = np.where(population.death_time > 0, population.death_time, np.inf)
    return Simulation(
        movie=np.stack(frames),
        deaths=_tabulate_tracks(paths, onset_time, population.death_duration, specimen.pace),
        divisions=_tabulate_tracks(paths, population.division_time - 2, 8, specimen.pace),
        cells=int((border_distance[:, 0] > 0).sum()),
    )


def simulate_dose_series(seed: int) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yield the sheet row and the `(t, 1, y, x)` pixels of each well of the demo's dose-response experiment."""
    for index, dose in enumerate(np.repeat(_DEMO_DOSES_UM, _DEMO_WELLS_PER_DOSE).tolist()):
        dying_fraction = 0.02 + 0.5 * dose**2 / (dose**2 + _DEMO_EC50_UM**2)
        specimen = Specimen(shape=(20, 256, 256), cell_px=14, confluence=0.8, dying=dying_fraction)
        row = {"condition": f"{dose} µM", "subject": f"well {index + 1}", "dose": f"{dose} µM"}
        yield row, simulate(specimen, seed=100 * seed + index).movie[:, None]


def _tabulate_tracks(
    paths: np.ndarray, start_time: np.ndarray, duration: np.ndarray | float, pace: float
) -> pd.DataFrame:
    """Return the part of the `(cells, frames)` `paths` that lies within `duration` after each cell's `start_time`."""
    frames = np.arange(paths.shape[1])[None]
    is_active = (frames >= np.rint(start_time / pace)) & (frames <= np.rint((start_time + duration) / pace))
    cell_indices, frame_indices = np.nonzero(is_active)
    positions = paths[cell_indices, frame_indices]
    event_numbers = np.unique(cell_indices, return_inverse=True)[1] + 1
    return pd.DataFrame({"event": event_numbers, "frame": frame_indices, "y": positions.real, "x": positions.imag})


def _iter_optical_sections(scene: Ellipses, cell_px: float) -> Iterator[Ellipses]:
    """Yield the cross-section of `scene` in each plane. The point spread function elongates each object along z."""
    z_radius = np.minimum(scene.radius, cell_px) + 0.3 * cell_px
    for plane in range(PLANE_COUNT):
        area_fraction = 1 - ((plane * Z_STEP_DIAMETERS * cell_px - scene.z) / z_radius) ** 2
        is_visible = area_fraction > 0.05
        section = select_ellipses(scene, is_visible)
        area_fraction = area_fraction[is_visible]
        yield section._replace(
            radius=section.radius * area_fraction**0.3, intensity=section.intensity * area_fraction**0.5
        )
