"""An independent heart phantom of two hollow superellipsoids, and the assay's errors on any simulated heart.

The phantom shares no code with the package's simulator, on which the shipped model was trained.
"""

import numpy as np
from scipy import ndimage
from scipy.special import gamma

from cytojax.assays import heart

FRAME_INTERVAL_S = 1 / 25.6
PIXEL_SIZE_UM = 1.6
SIDE_PX = 160


def simulate_superellipsoids(seed, frame_count=30, plane_count=24, rate_bpm=150):
    """Return a blurred, noisy `heart.Simulation` of `frame_count` frames in `plane_count` planes, at `rate_bpm`."""
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, 2 * np.pi)
    exponent = rng.uniform(1.8, 2.8)
    blur_px = rng.uniform(0.6, 1.5)
    resting_radii = SIDE_PX * rng.uniform([0.13, 0.15, 0.12], [0.17, 0.19, 0.16], (2, 3))
    wall_thicknesses = rng.uniform([2.5, 6], [4, 8])
    brightnesses = (rng.uniform(0.45, 0.75), 1)
    ejection_fractions = rng.uniform(0.35, 0.7, 2)
    delay = rng.uniform(0.3, 0.5)
    z_offset = SIDE_PX * rng.uniform(-0.04, 0.04)
    depth = 2 * (resting_radii[:, 0].max() + wall_thicknesses[1] + abs(z_offset))
    y, x = np.mgrid[:SIDE_PX, :SIDE_PX].astype(np.float32) - SIDE_PX / 2
    axial = y * np.sin(angle) + x * np.cos(angle)
    lateral = y * np.cos(angle) - x * np.sin(angle)

    def compute_relative_volume(phase, chamber_index):
        return 1 - ejection_fractions[chamber_index] * np.sin(np.pi * (phase - chamber_index * delay)) ** 4

    def compute_mask(offsets, radii):
        terms = (np.abs(offset / radius) ** np.float32(exponent) for offset, radius in zip(offsets, radii, strict=True))
        return sum(terms) < 1

    phases = rng.random(plane_count) + np.arange(frame_count)[:, None] * FRAME_INTERVAL_S * rate_bpm / 60
    shape = (frame_count, plane_count, SIDE_PX, SIDE_PX)
    fluorescence = np.zeros(shape, np.float32)
    labels = np.zeros(shape, np.uint8)
    for (t, z), phase in np.ndenumerate(phases):
        for index, side in enumerate((-1, 1)):
            radii = (resting_radii[index] * compute_relative_volume(phase, index) ** (1 / 3)).astype(np.float32)
            z_distance = np.float32((z + 0.5) / plane_count * depth - depth / 2 - side * z_offset)
            offsets = (z_distance, axial - side * (radii[1] + 2), lateral)
            fluorescence[t, z][compute_mask(offsets, radii + float(wall_thicknesses[index]))] = brightnesses[index]
            labels[t, z][compute_mask(offsets, radii)] = index + 1

    fluorescence = ndimage.gaussian_filter(fluorescence * (labels == 0), (0, 0, blur_px, blur_px))
    gain = rng.uniform(100, 600)
    noise = 0.05 * np.sqrt(fluorescence + 0.2) * rng.standard_normal(shape, np.float32)
    recording = (200 + gain * (fluorescence + 0.02 + noise)).astype(np.uint16)

    unit_volume = 8 * gamma(1 + 1 / exponent) ** 3 / gamma(1 + 3 / exponent)
    resting_volumes_nl = unit_volume * resting_radii.prod(axis=1) * PIXEL_SIZE_UM**3 / 1e6
    cycle_phases = np.arange(64) / 64
    volumes_nl = np.column_stack(
        [volume * compute_relative_volume(cycle_phases, index) for index, volume in enumerate(resting_volumes_nl)]
    )
    return heart.Simulation(recording, labels, phases, depth / plane_count * PIXEL_SIZE_UM, volumes_nl)


def compute_ejection_fractions(simulation):
    """Return the true ejection fractions of the atrium and the ventricle of `simulation`."""
    return 1 - simulation.volumes_nl.min(axis=0) / simulation.volumes_nl.max(axis=0)


def measure_errors(simulation, rate_bpm):
    """Analyse `simulation`, which beats at `rate_bpm`, and return the Dice and the errors of its worse chamber."""
    calibration = {
        "pixel_size_um": [PIXEL_SIZE_UM],
        "z_step_um": [simulation.z_step_um],
        "frame_interval_s": [FRAME_INTERVAL_S],
    }
    results = heart.analyse([simulation.recording], calibration)
    hearts = results.hearts
    predicted = np.reshape(list(results.labels(0)), simulation.labels.shape)
    dice = heart.score_labels([predicted], [simulation.labels]).set_index("class")["f1"]

    # The origin of the phases is arbitrary, so each large plane's offset is compared with their circular mean.
    plane_areas = np.count_nonzero(simulation.labels, axis=(0, 2, 3))
    phasors = np.exp(2j * np.pi * (np.transpose(results.cycles[0].phases) - simulation.phases)).mean(axis=0)
    phasors = phasors[plane_areas > 0.2 * plane_areas.max()]
    phase_errors = np.abs(np.angle(phasors / phasors.mean())) / (2 * np.pi)
    return {
        "dice": dice[["atrium", "ventricle"]].min(),
        "ejection": np.abs(hearts["ejection_fraction"].to_numpy() - compute_ejection_fractions(simulation)).max(),
        "edv": np.abs(hearts["edv_nl"].to_numpy() / simulation.volumes_nl.max(axis=0) - 1).max(),
        "rate": np.abs(hearts["heart_rate_bpm"].to_numpy() / rate_bpm - 1).max(),
        "mean_phase": phase_errors.mean(),
        "max_phase": phase_errors.max(),
    }
