"""What a map holds, as facts and as a page."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.evaluation.page import packed, write_page
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.schema import FORMAT_VERSION
from ros_vloc.store.trained import trained_parts

MAX_LANDMARKS, MAX_KEYFRAMES = 60_000, 4000


def describe_map(path: Path) -> dict[str, Any]:
    with MapFile(path) as file:
        facts: dict[str, Any] = {
            "path": str(path),
            "format": FORMAT_VERSION,
            "finished": file.quality is not None,
            "megabytes": round(path.stat().st_size / 1e6, 2),
            **asdict(file.header),
            "keyframes": len(file),
            "recordings": file.recordings(),
            "thumbnails": bool(len(file) and file[0].thumbnail),
        }
    if facts["finished"]:
        with Map(path) as map_:
            facts["landmarks"] = map_.landmark_count
            facts["lowest_position"] = map_.positions.min(axis=0).round(2).tolist()
            facts["highest_position"] = map_.positions.max(axis=0).round(2).tolist()
            facts["trained_parts"] = trained_parts(map_)
            facts["look_alike_pairs"] = len(map_.lookalikes) // 2
            facts |= {name: round(value, 4) for name, value in asdict(map_.quality).items()}
    return facts


def write_view(path: Path, target: Path) -> None:
    with Map(path) as map_:
        origin, chosen = (
            np.median(map_.positions, axis=0),
            np.arange(0, len(map_), -(-len(map_) // MAX_KEYFRAMES)),
        )
        data = {
            "facts": describe_map(path),
            # Cameras are mostly upright, and their y axis points down.
            "up": (-map_.rotations[:, :, 1].mean(axis=0)).tolist(),
            "landmarks": packed(map_.points(MAX_LANDMARKS) - origin),
            "positions": packed(map_.positions[chosen] - origin),
            "rotations": packed(map_.rotations[chosen]),
            "seen": packed([np.count_nonzero(map_.landmark_ids(index) >= 0) for index in chosen]),
        }
    write_page("view", data, target)
