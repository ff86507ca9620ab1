"""Read PNG, JPEG and video files, which have no calibration other than a video's frame times."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from cytojax.errors import InputError
from cytojax.io.scenes import Scene, build_scene

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

_DTYPE_BY_PILLOW_MODE = {"1": "bool", "I;16": "uint16", "I": "int32", "F": "float32"}
_MAX_SKIPPED_FRAMES = 50  # Up to this distance, decoding onwards is faster than restarting from a key frame.


def read_bitmap_scenes(path: Path) -> Iterator[Scene]:
    """Yield the PNG or JPEG file at `path` as one scene. The frames of an animated PNG are its time axis."""
    with Image.open(path) as image:
        mode = _choose_output_mode(image)
        frame_count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
        shape = (frame_count, image.height, image.width, Image.getmodebands(mode))

    def read_plane(index: tuple[int, ...]) -> np.ndarray:
        with Image.open(path) as image:
            image.seek(index[0])
            return np.asarray(image.convert(mode))

    yield build_scene("tyxs", shape, _DTYPE_BY_PILLOW_MODE.get(mode, "uint8"), read_plane, outer_ndim=1)


def _choose_output_mode(image: Image.Image) -> str:
    """Return the Pillow mode in which to read `image`: RGB or RGBA for a palette or CMYK, and otherwise its own."""
    if image.mode == "P" and "transparency" in image.info:
        return "RGBA"
    return "RGB" if image.mode in ("P", "CMYK") else image.mode


def read_video_scenes(path: Path) -> Iterator[Scene]:
    """Yield the first video stream at `path` as one scene, with colour converted to luminance."""
    video = _VideoReader(path)
    scene = build_scene("tyx", video.shape, video.dtype, video.read_frame, outer_ndim=1)
    yield scene.with_timestamps(video.timestamps_s)


class _VideoReader:
    """Random access to a video's frames by their presentation order, since most frames cannot be decoded alone."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open_container() as container:
            if not container.streams.video:
                raise InputError("the file contains no video stream")
            stream: Any = container.streams.video[0]  # PyAV types most of its fields as optional.
            # AVI stores no presentation timestamps, so they cannot locate frames that were reordered.
            self._is_seekable = "avi" not in container.format.name or not stream.cctx.has_b_frames
            packets: Iterator[Any] = container.demux(stream)
            self._timestamps = sorted(
                packet.pts if self._is_seekable and packet.pts is not None else packet.dts
                for packet in packets
                if packet.size and not packet.is_discard
            )
            self.timestamps_s = [float(timestamp * stream.time_base) for timestamp in self._timestamps]
            self.shape = (len(self._timestamps), stream.cctx.height, stream.cctx.width)
            is_high_bit_depth = stream.cctx.format.components[0].bits > 8
        self.dtype = "uint16" if is_high_bit_depth else "uint8"
        self._pixel_format = "gray16le" if is_high_bit_depth else "gray"
        self._lock = threading.Lock()
        # The decoder starts exhausted, so that the first read opens it.
        self._frames: Iterator[VideoFrame] = iter(())
        self._next_frame_index = len(self._timestamps)

    def read_frame(self, index: tuple[int, ...]) -> np.ndarray:
        """Decode the `(y, x)` frame at the one-element `index`."""
        (frame_index,) = index
        with self._lock:
            distance = frame_index - self._next_frame_index
            if distance < 0 or (self._is_seekable and distance > _MAX_SKIPPED_FRAMES):
                self._next_frame_index = frame_index if self._is_seekable else 0
                self._frames = self._decode_frames(self._next_frame_index)
            for frame in self._frames:
                self._next_frame_index += 1
                if self._next_frame_index > frame_index:
                    return frame.to_ndarray(format=self._pixel_format)
        raise InputError(f"the video ends before frame {frame_index}, although it lists {self.shape[0]} frames")

    def _decode_frames(self, start_index: int) -> Iterator["VideoFrame"]:
        """Yield the frames from `start_index` to the end."""
        with self._open_container() as container:
            stream = container.streams.video[0]
            if start_index == 0:
                yield from container.decode(stream)
                return
            start_timestamp = self._timestamps[start_index]
            container.seek(start_timestamp, stream=stream)
            yield from (frame for frame in container.decode(stream) if frame.pts >= start_timestamp)

    def _open_container(self) -> "InputContainer":
        """Open the file as MOV, MP4, AVI or Matroska only, so that a renamed playlist cannot open other resources."""
        import av

        return av.open(str(self._path.absolute()), options={"format_whitelist": "mov,avi,matroska"})
