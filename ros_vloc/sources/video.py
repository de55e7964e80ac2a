"""Video packets, in CompressedImage, CompressedVideo or FFMPEGPacket messages, as grey images."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ros_vloc.geometry.camera import MAX_SIDE
from ros_vloc.sources.h264 import FrameNumbers
from ros_vloc.sources.messages import header_of

VIDEO_TYPES = ("foxglove_msgs/msg/CompressedVideo", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket")
#: By FFmpeg's decoder, what drivers call the codec or its encoder.
_CODECS = {
    "h264": re.compile(r"264|avc"),
    "hevc": re.compile(r"265|hevc|hvc1"),
    "vp9": re.compile(r"vp9"),
    "vp8": re.compile(r"vp8|^libvpx$"),
    "libdav1d": re.compile(r"av1"),
}
#: More packets than any decoder holds back.
MAX_PENDING = 64


@dataclass(frozen=True)
class Picture:
    """A decoded picture, with the fields of an Image message."""

    header: Any
    height: int
    width: int
    step: int
    data: np.ndarray
    encoding: str = "mono8"
    is_bigendian: bool = False


def is_video(message: Any) -> bool:
    if hasattr(message, "step"):
        return False
    return not hasattr(message, "header") or hasattr(message, "pts") or bool(_codec_of(message))


def _label(message: Any) -> str:
    return str(message.format if hasattr(message, "format") else message.encoding).lower()


def _codec_of(message: Any) -> str:
    return next((name for name, marks in _CODECS.items() if marks.search(_label(message))), "")


class VideoStream:
    """One topic's decoder. Pictures build on each other, so it must be given every message."""

    def __init__(self, topic: str, on_fault: Callable[[str], None]) -> None:
        self._topic, self._on_fault = topic, on_fault
        self._codec = ""
        self._decoder: Any = None
        self._numbers, self._serials = FrameNumbers(), count()
        self._headers: dict[int, Any] = {}

    def images(self, message: Any) -> list[Any]:
        """The pictures that a packet completes, each with its own header. A still is passed on."""
        if not is_video(message):
            return [message]
        import av  # which takes a while, and most robots send no video

        if not (codec := _codec_of(message)):
            self._on_fault(f"{self._topic} is video of an unknown format, {_label(message)[:40]!r}")
            return []
        if not (data := bytes(memoryview(message.data))):
            return []  # an empty packet would end the stream
        pictures = []
        if codec == "h264" and self._numbers.skips(data):
            self._on_fault(f"video on {self._topic} lost a packet, and waits for a key frame")
            pictures = self.finish()
        packet = av.Packet(data)
        packet.pts = serial = next(self._serials)
        self._headers[serial] = header_of(message)
        self._headers.pop(serial - MAX_PENDING, None)
        try:
            if codec != self._codec:
                self._decoder = av.CodecContext.create(codec, "r")
                self._decoder.options = {"max_pixels": str(MAX_SIDE**2), "err_detect": "explode"}
                self._codec = codec
            return pictures + self._decode(packet)
        except (av.FFmpegError, ValueError):
            self._on_fault(f"video on {self._topic} is damaged, or has sent no key frame yet")
            return pictures + self.finish()

    def finish(self) -> list[Picture]:
        """The pictures still held back. Decoding starts again at the next key frame."""
        if self._decoder is None:
            return []
        import av

        try:
            return self._decode(None)
        except av.FFmpegError:
            return []
        finally:
            self._decoder.flush_buffers()

    def _decode(self, packet: Any) -> list[Picture]:
        pictures = []
        for frame in self._decoder.decode(packet):
            header = self._headers.pop(frame.pts, None)
            if header is not None and not frame.is_corrupt:
                grey = np.ascontiguousarray(frame.to_ndarray(format="gray")).ravel()
                pictures.append(Picture(header, frame.height, frame.width, frame.width, grey))
        return pictures
