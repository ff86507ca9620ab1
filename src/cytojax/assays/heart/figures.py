"""The plots of the heart report, and its animation of the beating chambers."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image, ImageColor
from scipy import ndimage

from cytojax.assays.heart.meshes import smooth_mask
from cytojax.assays.heart.settings import CLASSES, LABEL_COLOURS
from cytojax.assays.heart.signals import compute_principal_components
from cytojax.report.overlays import render_animation
from cytojax.report.page import Figure
from cytojax.report.plots import render_plot

_MAX_TRACE_BEATS = 20
_MAX_APERIODIC_TRACE_FRAMES = 600
_ANIMATION_SIZE_PX = 288
_ANIMATION_FRAME_MS = 90
_MAX_RENDERED_PLANES = 50
_LIGHT_DIRECTION = (0.85, 0.37, 0.37)
_BACKGROUND_LEVEL = 17


@render_plot
def plot_volumes(axes: Axes, volumes: pd.DataFrame, name: str) -> str:
    """Plot two cycles of the `volumes` table of the recording `name`."""
    is_calibrated = volumes["volume_nl"].notna().all()
    for chamber, rows in volumes.groupby("chamber"):
        phases = np.concatenate([rows["phase"], rows["phase"] + 1])
        values = np.tile(rows["volume_nl" if is_calibrated else "volume_voxels"], 2)
        axes.plot(phases, values, color=LABEL_COLOURS[CLASSES.index(str(chamber))], label=chamber, linewidth=2)
    axes.set(xlabel="Phase (beats)", ylabel="Volume (nl)" if is_calibrated else "Volume (voxels)", ylim=(0, None))
    axes.legend(loc="lower right", ncols=2)
    return f"{name}: volume over the cycle."


@render_plot
def plot_trace(axes: Axes, features: np.ndarray, period: float, name: str) -> str:
    """Plot the first principal component of one plane's `(t, features)`, with a line every `period` frames."""
    has_beat = not np.isnan(period)
    frame_count = round(_MAX_TRACE_BEATS * period) if has_beat else _MAX_APERIODIC_TRACE_FRAMES
    trace = compute_principal_components(features[:frame_count])[:, -1]
    axes.plot(trace, color="#0072b2", linewidth=1)
    axes.set(xlabel="Frame", ylabel="First principal component", yticks=[])
    if not has_beat:
        return f"{name}: no beat."
    for time in np.arange(trace.argmax() % period, len(trace), period):
        axes.axvline(time, color="#d55e00", linewidth=0.6)
    return f"{name}: a line for each fitted beat."


def render_cycle(cycle_labels: np.ndarray, z_step_px: float | None, caption: str) -> Figure:
    """Animate `(phase, z, y, x)` `cycle_labels` as shaded surfaces viewed along z, with planes `z_step_px` apart."""
    _, plane_count, height, width = cycle_labels.shape
    if z_step_px is None:
        z_step_px = 0.6 * max(height, width) / plane_count
    stride = math.ceil(plane_count / _MAX_RENDERED_PLANES)
    zoom = _ANIMATION_SIZE_PX / max(height, width)
    size = (round(width * zoom), round(height * zoom))
    frames = [
        Image.fromarray(_render_surfaces(labels[::stride], stride * z_step_px)).resize(size, Image.Resampling.BICUBIC)
        for labels in cycle_labels
    ]
    return render_animation(frames, _ANIMATION_FRAME_MS, caption)


def _render_surfaces(labels: np.ndarray, z_step_px: float) -> np.ndarray:
    """Render `(z, y, x)` `labels` as half-resolution RGB, compositing front to back with diffuse shading."""
    z_step = z_step_px / 2
    chambers = np.array([smooth_mask(labels == label) for label in LABEL_COLOURS])
    lumen = np.pad(chambers.sum(axis=0), ((1, 1), (0, 0), (0, 0)))
    blurred = ndimage.gaussian_filter(lumen, (1.2 / z_step, 1.2, 1.2))
    gradient = np.array(np.gradient(blurred, z_step, 1, 1))[:, 1:-1]
    cosines = np.tensordot(_LIGHT_DIRECTION, gradient, 1) / (np.linalg.norm(gradient, axis=0) + 1e-6)
    shading = 0.3 + 0.75 * cosines.clip(0)

    opacity = (3 * lumen[:-1] - 1).clip(0, 1)
    visibility = np.diff(np.maximum.accumulate(opacity), axis=0)
    chamber_weights = np.sum(chambers / (lumen[None, 1:-1] + 1e-6) * (visibility * shading)[None], axis=1)
    colours = np.array([ImageColor.getrgb(colour) for colour in LABEL_COLOURS.values()])
    background = _BACKGROUND_LEVEL * (1 - visibility.sum(axis=0))[..., None]
    return (np.tensordot(chamber_weights, colours, (0, 0)) + background).clip(0, 255).astype(np.uint8)
