"""Export a movie's events as a label stack, a probability stack and ImageJ regions of interest."""

import io
import zipfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from cytojax.assays.apoptosis.measure import Measurement
from cytojax.assays.common.sinks import ImageSink


def export_measurement(sink: ImageSink, sample_index: int, measurement: Measurement) -> None:
    """Write the `labels` and `probability` stacks of `measurement` to `sink`, and its `rois` if it has events."""
    shape = (measurement.frame_count, 1, *measurement.frame_shape)
    sink.write_stack(sample_index, "labels", _iter_label_planes(measurement), shape)
    sink.write_stack(sample_index, "probability", _iter_probability_planes(measurement), shape)
    if len(measurement.events):
        sink.write_sample_file(sample_index, "rois", ".zip", _encode_rois(measurement))


def render_probability_map(measurement: Measurement) -> np.ndarray:
    """Return the `(y, x)` uint8 maximum over time of the probability stack of `measurement`, in percent."""
    _, y, x, probabilities = measurement.detections.T
    return _render_boxes(measurement, y, x, np.rint(100 * probabilities), np.uint8)


def _iter_label_planes(measurement: Measurement) -> Iterator[np.ndarray]:
    """Yield a plane for each frame of `measurement`, with a box that holds the number of each ongoing event."""
    tracks = measurement.tracks
    dtype = np.promote_types(np.uint16, np.min_scalar_type(len(measurement.events)))
    for frame in range(measurement.frame_count):
        points = tracks[tracks["frame"] == frame]
        yield _render_boxes(measurement, points["y"], points["x"], points["event"], dtype)


def _iter_probability_planes(measurement: Measurement) -> Iterator[np.ndarray]:
    """Yield a plane for each frame of `measurement`, with a box that holds each detection's probability in percent."""
    frames, y, x, probabilities = measurement.detections.T
    frames = frames.astype(int)
    for frame in range(measurement.frame_count):
        analysed_frame = frame - frame % measurement.frame_stride
        rows = slice(*np.searchsorted(frames, [analysed_frame, analysed_frame + 1]))
        yield _render_boxes(measurement, y[rows], x[rows], np.rint(100 * probabilities[rows]), np.uint8)


def _render_boxes(
    measurement: Measurement, y: np.ndarray, x: np.ndarray, values: np.ndarray, dtype: DTypeLike
) -> np.ndarray:
    """Return a plane with a box of one cell diameter at each `y, x`. Overlaps take the maximum of their `values`."""
    size = round(measurement.cell_px)
    tops = _compute_box_starts(y, size)
    lefts = _compute_box_starts(x, size)
    plane = np.zeros(measurement.frame_shape, dtype)
    for index in np.argsort(values):
        top = tops[index]
        left = lefts[index]
        plane[max(top, 0) : top + size, max(left, 0) : left + size] = values[index]
    return plane


def _compute_box_starts(centres: np.ndarray, size: int) -> list[int]:
    """Return the first pixel of a box of `size` pixels around each of `centres`, along one axis."""
    return np.rint(centres - (size - 1) / 2).astype(int).tolist()


def _encode_rois(measurement: Measurement) -> bytes:
    """Return a ZIP archive for ImageJ's ROI Manager, with a box for each event and frame of `measurement`."""
    import roifile

    tracks = measurement.tracks
    size = round(measurement.cell_px)
    tops = _compute_box_starts(tracks["y"], size)
    lefts = _compute_box_starts(tracks["x"], size)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for (event, frame, _, _), top, left in zip(tracks.tolist(), tops, lefts, strict=True):
            roi = roifile.ImagejRoi(
                roitype=roifile.ROI_TYPE.RECT,
                name=f"event{event}_frame{frame}",
                top=top,
                left=left,
                bottom=top + size,
                right=left + size,
                position=frame + 1,  # ImageJ counts frames from 1.
                t_position=frame + 1,
            )
            archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes())
    return content.getvalue()
