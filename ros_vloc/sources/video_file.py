"""A video file, the way up that a player would show it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import MAX_SIDE
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.sources.footage import Footage
from ros_vloc.sources.source import Request

#: Plain containers only: a playlist would have FFmpeg open whatever files and addresses it names.
_CONTAINERS = "mov,matroska,avi,mpegts"


class VideoSource(Footage):
    """Stamps are the times in the video."""

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with self._opened() as (container, stream):
            self._count: int = stream.frames or sum(1 for p in container.demux(stream) if p.size)

    def __len__(self) -> int:
        return self._count

    def _frames(self) -> Iterator[Frame]:
        with self._opened() as (container, stream):
            start = stream.start_time or 0
            for packet in container.demux(stream):
                try:
                    for picture in packet.decode():
                        if picture.is_corrupt or picture.pts is None:
                            self.skipped.add("a frame of the video is damaged")
                            continue
                        stamp = self._corrected(
                            round((picture.pts - start) * stream.time_base * SECOND)
                        )
                        grey = picture.to_ndarray(format="gray")
                        yield self._frame(
                            np.rot90(grey, round(picture.rotation / 90)), stamp, "camera"
                        )
                except av.FFmpegError:
                    self.skipped.add("a frame of the video is damaged")
                except VlocError as error:
                    self.skipped.add(error)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        options = {"format_whitelist": _CONTAINERS}
        try:
            with av.open(str(self.path.resolve()), "r", container_options=options) as container:
                stream: Any = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise VlocError(f"{self.path} holds no video that can be decoded")
                stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2)}
                yield container, stream
        except av.FFmpegError as error:
            raise VlocError(f"{self.path} is not a whole video: {error.strerror}") from error
