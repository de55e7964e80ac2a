"""Several methods on the same frames, and the table of how they did."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ros_vloc.evaluation.figures import Figures, accuracy_of
from ros_vloc.evaluation.layout import scene_distance
from ros_vloc.evaluation.records import CANDIDATES, Record, first_right
from ros_vloc.features.method import Method
from ros_vloc.features.types import Features
from ros_vloc.features.views import scaled_size
from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.passes import load_extractors, scales_for
from ros_vloc.research.methods import Locate
from ros_vloc.store.reader import Map

T = TypeVar("T")


class SharedNetworks:
    """Runs each network once for a frame, and still charges its time to every method that asks."""

    def __init__(self, method: Method) -> None:
        self._answers: dict[bytes, tuple[Any, float]] = {}
        self._saved = 0.0
        match = method.match

        def shared_match(first: Features, second: Features) -> np.ndarray:
            assert match
            key = b"".join(
                f.descriptors[:8].tobytes() + f.pixels.tobytes() for f in (first, second)
            )
            return self._once(key, lambda: match(first, second))

        self.method = replace(
            method,
            extract=lambda image: self._once(image.tobytes(), lambda: method.extract(image)),
            match=shared_match if match else None,
        )

    def forget(self) -> None:
        self._answers.clear()

    def clock(self) -> float:
        return time.perf_counter() + self._saved

    def _once(self, key: bytes, work: Callable[[], T]) -> T:
        if key in self._answers:
            self._saved += self._answers[key][1]
        else:
            start = time.perf_counter()
            self._answers[key] = work(), time.perf_counter() - start
        answer: T = self._answers[key][0]
        return answer


def race(
    map_: Map,
    networks: SharedNetworks,
    methods: Mapping[str, Locate],
    frames: Iterable[Frame],
    field: bool,
) -> dict[str, list[Record]]:
    """`field` says whether any method needs descriptors between the keypoints."""
    records: dict[str, list[Record]] = {name: [] for name in methods}
    camera, distance = None, scene_distance(map_)
    for frame in frames:
        if frame.camera != camera:  # loading engines is no method's time
            camera = frame.camera
            scales = scales_for(camera, map_.keyframe(0).camera.focal)
            load_extractors(networks.method, camera, scales)
            networks.method.prepare_matcher()
            if field and networks.method.field:
                size = scaled_size(camera, scales[1], networks.method.kind.stride)
                networks.method.field(np.zeros(size[::-1], np.uint8))
        networks.forget()
        truth, blind = frame.map_from_camera, replace(frame, map_from_camera=None)
        for name, locate in methods.items():
            start = networks.clock()
            guess = locate(blind)
            seconds, candidates = networks.clock() - start, guess.candidates[:CANDIDATES]
            rank = first_right(map_, candidates, truth, frame.camera) if truth else -1
            records[name].append(
                Record(
                    frame.stamp,
                    name,
                    guess.map_from_camera,
                    truth,
                    candidates,
                    rank,
                    seconds,
                    scene_distance=distance,
                )
            )
    return records


def entry_of(records: list[Record], up: str) -> Figures:
    judged = [record for record in records if record.truth]
    return {
        "frames": len(records),
        "poses": sum(record.pose is not None for record in records),
        "mean_ms": 1000 * float(np.mean([record.seconds for record in records])),
    } | (accuracy_of(judged, up) if judged else {})


#: Each column's heading, its keys in an entry, its factor and its decimals.
COLUMNS: tuple[tuple[str, tuple[str, ...], float, int], ...] = (
    ("poses", ("poses",), 1, 0),
    ("5 cm, 5°: %", ("recall", "5cm_5deg"), 100, 0),
    ("25 cm, 5°: %", ("recall", "25cm_5deg"), 100, 0),
    ("5 m, 10°: %", ("recall", "5m_10deg"), 100, 0),
    ("wrong", ("wrong",), 1, 0),
    ("median, cm", ("position_error_m", "median"), 100, 1),
    ("mean, cm", ("position_error_m", "mean"), 100, 1),
    ("dx + dy, cm", ("mean_abs_dx_plus_dy_m",), 100, 1),
    ("top 1: %", ("retrieval_top_k", "1"), 100, 0),
    ("top 5: %", ("retrieval_top_k", "5"), 100, 0),
    ("ms", ("mean_ms",), 1, 0),
    ("added MB", ("trained_bytes",), 1e-6, 1),
)


def table_of(entries: Mapping[str, Figures]) -> str:
    """In Markdown, with what could not be run listed below."""
    rows = [["method", *(column[0] for column in COLUMNS)]]
    for name, entry in entries.items():
        if "unavailable" not in entry:
            rows.append([name, *(_cell(entry, *column[1:]) for column in COLUMNS)])
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    lines += [
        f"{name} was not run: {e['unavailable']}"
        for name, e in entries.items()
        if "unavailable" in e
    ]
    return "\n".join(lines)


def _cell(value: Any, keys: tuple[str, ...], factor: float, decimals: int) -> str:
    for key in keys:
        value = (value or {}).get(key)
    return "" if value is None else f"{value * factor:.{decimals}f}"
