"""The present on the sensors' clock, so that a skewed node clock does not expire every pose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.transforms import CLOCK_RESET, MAX_GAP

#: Odometry further ahead of the images than this is on another clock.
MAX_LATENCY = 10 * SECOND
#: A stream has no say once it has been silent this much longer than another.
SILENCE = 2 * SECOND
_ODOMETRY = ""


@dataclass
class _Stream:
    #: A stamp, and the node's clock when it came.
    anchor: int
    received: int
    #: The same of the last message.
    last: int
    heard: int

    def present(self, clock: int) -> int:
        return self.anchor + max(0, clock - self.received)


class SensorClock:
    """Each stream is as late as it is, and the freshest tells the time.

    A stamp is compared with its own stream's only, so latency and backlog never look like a reset.
    """

    def __init__(self, node_clock: Callable[[], int]) -> None:
        self._node_clock = node_clock
        self._streams: dict[str, _Stream] = {}

    def note_image(self, topic: str, stamp: int) -> None:
        self._note(topic, stamp)

    def note_odometry(self, stamp: int) -> None:
        self._note(_ODOMETRY, stamp)

    def now(self) -> int:
        clock = self._clock()
        images, odometry = self._images(clock), self._streams.get(_ODOMETRY)
        if odometry is None:
            return clock if images is None else images
        ahead = odometry.present(clock)
        if images is None:
            return ahead
        # If the images are on time by the node's clock, it is the odometry's clock that is wrong.
        skewed = ahead - images > MAX_LATENCY or (
            ahead - images > MAX_GAP and ahead - clock > MAX_GAP >= abs(images - clock)
        )
        return images if skewed or not self._is_live(odometry) else max(images, ahead)

    def latency(self) -> int:
        """How far the freshest camera trails the present."""
        images = self._images(self._clock())
        return 0 if images is None else max(0, self.now() - images)

    def _clock(self) -> int:
        """Simulated time reads zero until the first /clock, whose coming is no passage of time."""
        clock = self._node_clock()
        for stream in self._streams.values():
            stream.received, stream.heard = stream.received or clock, stream.heard or clock
        return clock

    def _images(self, clock: int) -> int | None:
        cameras = [stream for name, stream in self._streams.items() if name != _ODOMETRY]
        live = [stream for stream in cameras if self._is_live(stream)] or cameras
        return max((stream.present(clock) for stream in live), default=None)

    def _is_live(self, stream: _Stream) -> bool:
        return all(other.heard - stream.heard < SILENCE for other in self._streams.values())

    def _note(self, name: str, stamp: int) -> None:
        clock, stream = self._clock(), self._streams.get(name)
        if stream and (stamp < stream.last - CLOCK_RESET or clock < stream.heard):
            self._streams.clear()  # time was set back, and the others will follow
        elif stream and 0 <= stream.present(clock) - stamp <= MAX_GAP:
            stream.last, stream.heard = stamp, clock  # jitter does not turn the clock back
            return
        self._streams[name] = _Stream(stamp, clock, stamp, clock)
