"""Three papers' pipelines from a file to its measurements, with their networks in PyTorch's bfloat16.

The papers' weights are not available. Random weights make the results meaningless, but do not affect the time.
"""

import cv2
import numpy as np
import tifffile
import torch
from torch.nn import functional as F

from peers.networks import DEVICE, load_network, wait_for_result

_BATCH_SIZE_FACTOR = 1 if DEVICE == "cpu" else 16  # Multiplies the batch sizes, which suit a CPU's cache.

_UNET_COUNT = 8
_UNET_STRIDE_PX = 32
_AXON_CLASS_COUNT = 4
_TRANSITION_COUNT = _AXON_CLASS_COUNT**2
_GRU_STEP_COUNT = 45
_CELL_PX = 8  # The stride of the pattern windows, which are four cells wide.

_CROP_PX = 59
_SEQUENCE_SPAN = 9  # A sequence is every second one of this many frames.
_MIN_BOX_PX = 20
_MAX_BOX_PX = 40
_MIN_BOX_INTENSITY = 40

_HEART_CHAMBER_LABELS = (1, 2)


def _to_tensor(array):
    return torch.from_numpy(np.asarray(array, np.float32)).to(DEVICE)


def _segment_axons(movie, members):
    """Align each frame of `movie` to the first, and return the `(t, y, x)` labels that `members` vote for."""
    height, width = movie.shape[1:]
    labels = []
    for frame in movie:
        (shift_x, shift_y), _ = cv2.phaseCorrelate(movie[0], frame)
        aligned = cv2.warpAffine(frame, np.array([[1, 0, -shift_x], [0, 1, -shift_y]]), (width, height))
        standardised = _to_tensor((aligned - aligned.mean()) / aligned.std())
        padded = F.pad(standardised, (0, -width % _UNET_STRIDE_PX, 0, -height % _UNET_STRIDE_PX))
        probabilities = sum(member(padded.bfloat16()[None, ..., None])[0].softmax(dim=-1) for member in members)
        labels.append(probabilities.argmax(dim=-1)[:height, :width])
    return torch.stack(labels)


def _compute_transition_histograms(labels, window_mask):
    """Return `(windows, steps, 16)` frequencies of class transitions in `labels`, for the cells in `window_mask`."""
    labels = labels[np.linspace(0, len(labels) - 1, _GRU_STEP_COUNT + 1).round().astype(int)]
    cell_rows, cell_columns = (torch.arange(size, device=DEVICE) // _CELL_PX for size in labels.shape[1:])
    bin_offsets = _TRANSITION_COUNT * (cell_rows[:, None] * window_mask.shape[1] + cell_columns)
    transitions = _AXON_CLASS_COUNT * labels[:-1] + labels[1:]
    bin_count = _TRANSITION_COUNT * window_mask.size
    counts = torch.stack([(bin_offsets + step).flatten().bincount(minlength=bin_count) for step in transitions])
    counts = counts.reshape(_GRU_STEP_COUNT, *window_mask.shape, _TRANSITION_COUNT).permute(0, 3, 1, 2)
    histograms = F.avg_pool2d(counts.float() / _CELL_PX**2, 4, stride=1, padding=2)[..., 1:, 1:]
    return histograms.permute(2, 3, 0, 1)[torch.from_numpy(window_mask).to(DEVICE)]


def build_axons_pipeline(path, unet_weights, gru_weights, window_mask):
    """Return a workload that runs eight u-nets on each frame, and the GRU on cytojax's windows in `window_mask`."""
    members = [load_network("u-net", unet_weights, "bfloat16") for _ in range(_UNET_COUNT)]
    gru = load_network("GRU", gru_weights, "bfloat16")

    @torch.inference_mode()
    def run_pipeline():
        labels = _segment_axons(tifffile.imread(path).astype(np.float32), members)
        areas = torch.stack([frame.flatten().bincount(minlength=_AXON_CLASS_COUNT) for frame in labels])
        histograms = _compute_transition_histograms(labels, window_mask).bfloat16()
        logits = torch.cat([gru(batch) for batch in histograms.split(256 * _BATCH_SIZE_FACTOR)])
        return wait_for_result([areas, logits])

    return run_pipeline


def _propose_centres(search, frame):
    """Return the `y, x` centres of the bright, cell-sized boxes that the selective `search` finds in `frame`."""
    search.setBaseImage(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    search.switchToSelectiveSearchFast()
    centres = []
    for left, top, width, height in search.process():
        is_cell_sized = min(width, height) >= _MIN_BOX_PX and max(width, height) <= _MAX_BOX_PX
        if is_cell_sized and frame[top : top + height, left : left + width].mean() >= _MIN_BOX_INTENSITY:
            centres.append((top + height // 2, left + width // 2))
    return centres


def build_apoptosis_pipeline(path, weights):
    """Return a workload that classifies each box of a selective search.

    Non-maximum suppression and linking are omitted, because their cost is negligible.
    """
    network = load_network("Conv-Transformer", weights, "bfloat16")
    padding = [(length // 2, length // 2) for length in (_SEQUENCE_SPAN, _CROP_PX, _CROP_PX)]

    @torch.inference_mode()
    def run_pipeline():
        movie = tifffile.imread(path)
        low, high = np.quantile(movie[::4, ::4, ::4], [0.001, 0.999])
        movie = (255 * ((movie.astype(np.float32) - low) / (high - low)).clip(0, 1)).astype(np.uint8)
        padded = _to_tensor(np.pad(movie, padding, "edge")).bfloat16() / 255
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        probabilities = []
        for frame_index, frame in enumerate(movie):
            frames = padded[frame_index : frame_index + _SEQUENCE_SPAN : 2]
            centres = _propose_centres(search, frame)
            sequences = torch.stack([frames[:, y : y + _CROP_PX, x : x + _CROP_PX] for y, x in centres])
            batches = sequences.split(8 * _BATCH_SIZE_FACTOR)
            probabilities.append(torch.cat([network(batch)[:, 0].sigmoid() for batch in batches]))
        return wait_for_result(probabilities)

    return run_pipeline


def build_heart_pipeline(path, weights):
    """Return a workload that computes ejection fractions from the extreme areas of each `(t, z, y, x)` plane."""
    network = load_network("SegNet", weights, "bfloat16")

    @torch.inference_mode()
    def run_pipeline():
        recording = _to_tensor(tifffile.imread(path))
        frame_count, plane_count, height, width = recording.shape
        frames = (recording / recording.max()).reshape(-1, height, width, 1).bfloat16()
        labels = torch.cat([network(batch).argmax(dim=-1).byte() for batch in frames.split(4 * _BATCH_SIZE_FACTOR)])
        areas = torch.stack([(labels == label).sum(dim=(1, 2)) for label in _HEART_CHAMBER_LABELS], dim=-1)
        areas = areas.reshape(frame_count, plane_count, -1)
        return wait_for_result(1 - areas.amin(dim=0).sum(dim=0) / areas.amax(dim=0).sum(dim=0))

    return run_pipeline
