"""A bag's other sensors, such as a laser or a GPS receiver, with the TF that places them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ros_vloc.geometry.frame import SECOND
from ros_vloc.sources.bag import BagSource
from ros_vloc.sources.bag_files import bag_files
from ros_vloc.sources.messages import stamp_of
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request, Source
from ros_vloc.sources.synchroniser import Synchroniser

#: A message waits this long, or for so many others, for the TF of its instant.
WAIT, MAX_WAITING = 2 * SECOND, 1000


class SensorBag(BagSource):
    def has(self, kind: str) -> bool:
        return bool(self._topics_of(kind))

    def topic(self, kind: str, option: str, wanted: str) -> str:
        """The one topic of this type of message, or the one that `option` asked for."""
        choices = self._of_type((kind,)) if wanted else self._topics_of(kind)
        return self._choose(kind, option, wanted, choices)

    def readings(self, topic: str) -> Iterator[tuple[Any, Synchroniser]]:
        """Each message, with a synchroniser whose TF tree covers its stamp."""
        synchroniser = self._start()
        waiting: deque[Any] = deque()
        moving = set(self._tf_topics) - set(self._static_topics)
        for name, message in self.bag.messages({topic, *moving}, self.skipped.add):
            if name != topic:
                synchroniser.add_tf(message, static=False)
                continue
            waiting.append(message)
            while len(waiting) > MAX_WAITING or stamp_of(message) - stamp_of(waiting[0]) > WAIT:
                yield waiting.popleft(), synchroniser
        yield from ((message, synchroniser) for message in waiting)

    def _topics_of(self, kind: str) -> list[str]:
        return self._ours(self.image_topics[0], self._of_type((kind,)))


def open_with_sensors(path: Path, request: Request) -> Source:
    """As `open_source`, but a bag is a `SensorBag`."""
    bag = path.parent if path.name == "metadata.yaml" else path
    if bag.exists() and bag_files(bag):
        return SensorBag(bag, request)
    return open_source(path, request)
