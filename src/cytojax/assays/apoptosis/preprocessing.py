"""Preprocess a movie for the network: project it, normalise it, and standardise its cell size and frame rate."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from cytojax.assays.apoptosis.blobs import Proposals, estimate_cell_diameter, find_proposals
from cytojax.assays.apoptosis.kernels import compress_intensity
from cytojax.assays.apoptosis.settings import TIME_UNITS_PER_WINDOW
from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray
from cytojax.runtime.tiling import scale_shape

NORMALISATION_QUANTILES = (0.001, 0.999)

_SEQUENCE_OFFSETS = np.arange(-2, 3)
_SEQUENCE_INTERVAL_COUNT = len(_SEQUENCE_OFFSETS) - 1
_SAMPLED_FRAME_COUNT = 9
_SAMPLED_PIXELS_PER_FRAME = 2**18
_SIZING_FRAME_COUNT = 2
_MIN_CELL_PX = 6
_MAX_CELL_PX = 200
_SECOND_DIFFERENCE_PER_STD = 1.95  # The mean absolute second difference of Gaussian noise of unit variance.


@dataclass(frozen=True, kw_only=True)
class PreprocessedMovie:
    """A movie with the constants that map it to the network's inputs. Frames are read on demand.

    Only every `frame_stride`-th frame is analysed, and those frames are called steps.
    """

    pixels: LazyArray
    """The `(t, y, x)` or `(t, z, y, x)` input."""
    black_level: float
    """The grey level that is normalised to 0."""
    white_level: float
    """The grey level that is normalised to 1."""
    noise_std: float
    """The standard deviation of the pixel noise, after normalisation."""
    cell_px: float
    """The cell diameter in input pixels."""
    scale: float
    """The factor by which frames are resized for the network."""
    frame_stride: int
    """The number of frames between steps."""
    sequence_stride: int
    """The number of steps between the frames of a sequence."""

    @property
    def frame_count(self) -> int:
        """The number of input frames."""
        return self.pixels.shape[0]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The height and width of the input."""
        return tuple(self.pixels.shape[-2:])

    @property
    def step_count(self) -> int:
        """The number of frames that are analysed."""
        return math.ceil(self.frame_count / self.frame_stride)

    @property
    def window_frames(self) -> float:
        """The duration of a sequence, in frames."""
        return float(_SEQUENCE_INTERVAL_COUNT * self.sequence_stride * self.frame_stride)

    @property
    def time_unit_frames(self) -> float:
        """The network's unit of time, an eighth of the window, in frames."""
        return self.window_frames / TIME_UNITS_PER_WINDOW

    def get_sequence_steps(self, step: int) -> np.ndarray:
        """Return the five steps of the sequence centred on `step`. The first and last steps are repeated as padding."""
        return np.clip(step + self.sequence_stride * _SEQUENCE_OFFSETS, 0, self.step_count - 1)

    def read_frame(self, frame: int) -> np.ndarray:
        """Return the normalised maximum projection of `frame`, as `(y, x)` float32 in input pixels."""
        return self.normalise_intensity(read_projection(self.pixels, frame))

    def normalise_intensity(self, image: np.ndarray) -> np.ndarray:
        """Map the grey levels of `image` to about 0 to 1, and NaN to 0."""
        level_range = np.float32(self.white_level - self.black_level)
        return np.nan_to_num((image - np.float32(self.black_level)) / level_range, copy=False)

    def resize_plane(self, plane: np.ndarray) -> np.ndarray:
        """Resize the `(y, x)` `plane` from input pixels to the model's cell diameter."""
        height, width = scale_shape(plane.shape, self.scale)
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))

    def to_input_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert `(n, 2)` `y, x` `coordinates` from resized-frame pixels to input pixels, clipped to the frame."""
        return ((coordinates + 0.5) / self._axis_scales - 0.5).clip(0, np.array(self.frame_shape) - 1)

    def to_resized_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert `(n, 2)` `y, x` `coordinates` from input pixels to resized-frame pixels."""
        return (coordinates + 0.5) * self._axis_scales - 0.5

    def propose_cells(self, resized_frame: np.ndarray) -> Proposals:
        """Return the blobs of `resized_frame`, from `resize_plane`, that could be cells at this movie's noise level."""
        return find_proposals(resized_frame, round(self.cell_px * self.scale), 7 * self.noise_std / self.cell_px)

    @functools.cached_property
    def _axis_scales(self) -> np.ndarray:
        """The exact scale of each axis, which differs from `scale` by the rounding of the resized shape."""
        return np.array(scale_shape(self.frame_shape, self.scale)) / self.frame_shape


def preprocess_movie(
    pixels: LazyArray, *, cell_px: float | None, model_cell_px: float, window_min: float, frame_interval_s: float | None
) -> PreprocessedMovie:
    """Estimate a movie's intensity range, noise and cell diameter from nine of its frames.

    Args:
        pixels: `(t, y, x)` or `(t, z, y, x)` grey levels.
        cell_px: The cell diameter in input pixels, or `None` to estimate it.
        model_cell_px: The diameter to which cells are resized.
        window_min: The duration of a sequence, in minutes.
        frame_interval_s: The time between frames. If it is `None`, it is assumed to be an eighth of the window.

    Returns:
        The movie with its preprocessing constants.

    Raises:
        InputError: The movie is blank or shorter than the window, its frames are too far apart, or its cell diameter
            is not from 6 to 200 pixels.
    """
    shape = tuple(pixels.shape)
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise InputError(f"expected (t, y, x) or (t, z, y, x) pixels, not shape {shape}")
    frame_stride, sequence_stride = _compute_strides(window_min, frame_interval_s)
    _require_frame_count(shape, _SEQUENCE_INTERVAL_COUNT * sequence_stride * frame_stride + 1, window_min)

    pixel_stride = max(1, int(np.sqrt(shape[-2] * shape[-1] / _SAMPLED_PIXELS_PER_FRAME)))
    grey_levels = []
    noise_levels = []
    sizing_frames: list[np.ndarray] = []
    for frame in select_sample_frames(shape[0]):
        image = read_projection(pixels, frame)
        if not np.fmax.reduce(image, None) > np.fmin.reduce(image, None):
            continue
        grey_levels.append(image[::pixel_stride, ::pixel_stride].ravel().copy())
        noise_levels.append(_estimate_noise_std(image[::pixel_stride]))
        if len(sizing_frames) < _SIZING_FRAME_COUNT:  # In later frames, the cells may be dead.
            sizing_frames.append(image)
    if not grey_levels:
        raise InputError("it is blank: every sampled frame has a single grey level; check --channel")

    black_level, upper_quantile = np.nanquantile(np.concatenate(grey_levels), NORMALISATION_QUANTILES).tolist()
    level_range = upper_quantile - black_level
    if level_range == 0:
        level_range = float(np.nanmax(sizing_frames[0])) - black_level
    if cell_px is None:
        normalised_frames = (np.nan_to_num((image - black_level) / level_range) for image in sizing_frames)
        cell_px = estimate_cell_diameter(map(compress_intensity, normalised_frames))
        if not _MIN_CELL_PX <= cell_px <= _MAX_CELL_PX:
            raise InputError(
                f"no bright cells of {_MIN_CELL_PX} to {_MAX_CELL_PX} pixels in diameter were found; "
                "if there are some, give --cell-size-px"
            )
    elif not _MIN_CELL_PX <= cell_px <= _MAX_CELL_PX:
        raise InputError(f"--cell-size-px must be from {_MIN_CELL_PX} to {_MAX_CELL_PX}, not {cell_px:g}")
    return PreprocessedMovie(
        pixels=pixels,
        black_level=black_level,
        white_level=black_level + level_range,
        noise_std=float(np.median(noise_levels)) / level_range,
        cell_px=cell_px,
        scale=model_cell_px / cell_px,
        frame_stride=frame_stride,
        sequence_stride=sequence_stride,
    )


def _compute_strides(window_min: float, frame_interval_s: float | None) -> tuple[int, int]:
    """Return the `frame_stride` and the `sequence_stride` at which five frames span about `window_min`."""
    if not frame_interval_s:
        return 1, 2
    sequence_interval_frames = 60 / _SEQUENCE_INTERVAL_COUNT * window_min / frame_interval_s
    if sequence_interval_frames < 0.5:
        raise InputError(
            f"its frames are {frame_interval_s / 60:.3g} min apart, too far for a window of {window_min:g} min "
            f"(the maximum is {window_min / 2:g} min); give --window-min if deaths take longer, or "
            "--frame-interval-s if the file's interval is wrong"
        )
    frame_stride = max(1, round(sequence_interval_frames / 2))
    return frame_stride, max(1, round(sequence_interval_frames / frame_stride))


def _require_frame_count(shape: tuple[int, ...], min_frame_count: int, window_min: float) -> None:
    """Raise `InputError` if a movie of `shape` has fewer than the `min_frame_count` frames that span `window_min`."""
    frame_count = shape[0] if len(shape) > 2 else 1
    if frame_count >= min_frame_count:
        return
    message = f"it has {frame_count} frame(s), and a window of {window_min:g} min needs {min_frame_count}"
    if len(shape) == 4 and shape[1] >= min_frame_count:
        message += f"; if its {shape[1]} planes are frames, give --axes tyx"
    raise InputError(message)


def _estimate_noise_std(image: np.ndarray) -> float:
    """Estimate the standard deviation of the noise from the second differences along the rows of `image`."""
    if image.shape[1] <= 2:
        return 0
    return np.nanmean(np.abs(np.diff(image, 2, axis=1))) / _SECOND_DIFFERENCE_PER_STD


def select_sample_frames(frame_count: int) -> list[int]:
    """Return up to nine evenly spaced indices into `frame_count` frames."""
    return np.unique(np.linspace(0, frame_count - 1, _SAMPLED_FRAME_COUNT).astype(int)).tolist()


def read_projection(pixels: LazyArray, frame: int) -> np.ndarray:
    """Return the `(y, x)` float32 maximum projection of one `frame` of `pixels`, ignoring NaN."""
    image = np.asarray(pixels[frame])
    if image.ndim == 3:
        image = np.fmax.reduce(image, axis=0)
    return image.astype(np.float32)


def extract_crop(image: np.ndarray, centre: Any, size: int) -> np.ndarray:
    """Return the float32 square of odd `size` around `centre` in the last two axes of `image`, padded with zeros."""
    top = int(centre[0]) - size // 2
    left = int(centre[1]) - size // 2
    visible = image[..., max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)]
    crop_top = max(-top, 0)
    crop_left = max(-left, 0)
    crop = np.zeros((*image.shape[:-2], size, size), np.float32)
    crop[..., crop_top : crop_top + visible.shape[-2], crop_left : crop_left + visible.shape[-1]] = visible
    return crop
