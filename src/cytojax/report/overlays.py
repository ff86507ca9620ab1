"""Microscope images as report figures, with labels or circles drawn over them."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from cytojax.report.page import Figure, encode_data_uri

_TARGET_SIZE_PX = 1024  # An image is downsampled by the largest integer factor that keeps its longer side this long.
_MAX_CIRCLE_COUNT = 5000
_OVERLAY_ALPHA = 150
_DISPLAY_PERCENTILES = (0.1, 99.97)
_DISPLAY_GAMMA = 0.7


def render_label_overlay(image: np.ndarray, labels: np.ndarray, colours: Mapping[int, str], caption: str) -> Figure:
    """Render an image with a translucent colour over each label.

    Args:
        image: A `(y, x)` grey or `(y, x, 3)` colour image, of any range.
        labels: `(y, x)` labels from 0 to 255.
        colours: The CSS colour of each label to show. Other labels are transparent.
        caption: The caption.

    Returns:
        The figure.
    """
    palette = np.zeros((256, 4), np.uint8)
    for label, colour in colours.items():
        palette[label] = (*ImageColor.getrgb(colour), _OVERLAY_ALPHA)
    factor = _compute_downsampling_factor(image)
    overlay = Image.fromarray(np.ascontiguousarray(labels[::factor, ::factor], np.uint8))
    overlay.putpalette(palette.tobytes(), "RGBA")
    height, width = image.shape[:2]
    return Figure(_encode_background(image), caption, (height, width), overlay_uri=_encode_image(overlay, "png"))


def render_circles(image: np.ndarray, points: np.ndarray, radius: float, caption: str) -> Figure:
    """Render an image with a circle around each point.

    Args:
        image: A `(y, x)` grey or `(y, x, 3)` colour image, of any range.
        points: `(n, 2)` 0-based `y, x` coordinates. Over 5,000 are subsampled evenly, and the caption then says so.
        radius: The radius of the circles, in pixels.
        caption: The caption.

    Returns:
        The figure.
    """
    if len(points) > _MAX_CIRCLE_COUNT:
        points = points[np.linspace(0, len(points) - 1, _MAX_CIRCLE_COUNT).astype(int)]
        caption += f" ({_MAX_CIRCLE_COUNT:,} are circled)"
    # In SVG coordinates a pixel's centre is at an offset of 0.5. A circle is one arc that almost closes.
    arc = f"a{radius:g} {radius:g} 0 1 0 0-.01"
    outline = "".join(f"M{x + 0.5 - radius:.1f} {y + 0.5:.1f}{arc}" for y, x in points)
    height, width = image.shape[:2]
    return Figure(_encode_background(image), caption, (height, width), outline=outline)


def render_image(image: Image.Image, caption: str) -> Figure:
    """Render an image as a JPEG, without changing its size or contrast.

    Args:
        image: A grey or RGB image.
        caption: The caption.

    Returns:
        The figure.
    """
    return Figure(_encode_image(image, "jpeg", quality=80), caption)


def render_animation(frames: Sequence[Image.Image], frame_duration_ms: int, caption: str) -> Figure:
    """Render frames as a looping WebP animation.

    Args:
        frames: One or more images of the same size.
        frame_duration_ms: The display time of each frame, in milliseconds.
        caption: The caption.

    Returns:
        The figure.
    """
    first_frame, *other_frames = frames
    uri = _encode_image(
        first_frame, "webp", save_all=True, append_images=other_frames, duration=frame_duration_ms, quality=80
    )
    return Figure(uri, caption)


def _compute_downsampling_factor(image: np.ndarray) -> int:
    """Return the integer factor that reduces the longer side of `image` to about `_TARGET_SIZE_PX`."""
    return max(1, max(image.shape[:2]) // _TARGET_SIZE_PX)


def _encode_background(image: np.ndarray) -> str:
    """Return a grey or colour `image` as a JPEG data URI, downsampled and with its contrast stretched."""
    factor = _compute_downsampling_factor(image)
    # Striding before averaging avoids converting all of a very large image to float.
    stride = max(1, factor // 2)
    channels = np.moveaxis(np.atleast_3d(image[::stride, ::stride]), 2, 0)
    downsampled = np.dstack(
        [np.asarray(Image.fromarray(channel.astype(np.float32)).reduce(factor // stride)) for channel in channels]
    )
    finite_values = downsampled[np.isfinite(downsampled)]
    low, high = np.percentile(finite_values, _DISPLAY_PERCENTILES) if finite_values.size else (0, 1)
    value_range = high - low if high > low else 1
    normalised = np.nan_to_num((downsampled - low) / value_range).clip(0, 1)
    pixels = (255 * normalised**_DISPLAY_GAMMA).astype(np.uint8)
    if len(channels) != 3:
        pixels = pixels[..., 0]
    return _encode_image(Image.fromarray(pixels), "jpeg", quality=85)


def _encode_image(image: Image.Image, image_format: str, **save_options: Any) -> str:
    """Return `image` as a data URI in `image_format`, passing `save_options` to Pillow."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **save_options)
    return encode_data_uri(buffer.getvalue(), f"image/{image_format}")
