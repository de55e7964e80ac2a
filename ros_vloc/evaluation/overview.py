"""What a map holds, as facts and as a page."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.evaluation.layout import extent, level_axes, scene_distance, up_axis, up_sign
from ros_vloc.evaluation.page import packed, thumbnails, write_page
from ros_vloc.geometry.frame import SECOND
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.trained import trained_parts

MAX_LANDMARKS, MAX_KEYFRAMES = 60_000, 4000
#: The label and the unit of each fact whose key does not say enough.
LABELS = {
    "megabytes": ("file size", " MB"),
    "frame": ("TF frame", ""),
    "look_alike_pairs": ("pairs of look-alikes", ""),
    "lowest_position": ("keyframes from", " m"),
    "highest_position": ("keyframes to", " m"),
    "up": ("up, by the cameras", ""),
    "scene_distance": ("distance to the scene", " m (median)"),
    "pixel_sigma": ("reprojection sigma", " px"),
    "position_sigma": ("given positions' sigma", " m"),
    "degrees_sigma": ("given angles' sigma", "°"),
    "median_shift": ("poses moved, median", " m"),
    "largest_shift": ("poses moved, at most", " m"),
    "loops": ("loops closed", ""),
}


def describe_map(path: Path) -> dict[str, Any]:
    with MapFile(path) as file:
        facts: dict[str, Any] = {
            "path": str(path),
            "format": file.format,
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
            facts["up"] = "-" * (up_sign(map_, up := up_axis(map_)) < 0) + up
            facts["scene_distance"] = round(scene_distance(map_), 2)
            facts["trained_parts"] = trained_parts(map_)
            facts["look_alike_pairs"] = len(map_.lookalikes) // 2
            facts |= {name: round(value, 4) for name, value in asdict(map_.quality).items()}
    return facts


def fact_lines(facts: dict[str, Any]) -> list[tuple[str, str]]:
    """`describe_map`'s facts for people: each a label, and a value with its unit."""
    lines = []
    for key, value in facts.items():
        label, unit = LABELS.get(key, (key.replace("_", " "), ""))
        if not facts["scaled"]:
            unit = re.sub(r" m\b", " units", unit)
        if key == "scaled" and not value:
            value = "no: its lengths are not metres, and no robot can drive by it"
        elif isinstance(value, bool):
            value = "yes" if value else "no"
        elif key == "georeference":
            value = "origin at {:.7f}° N, {:.7f}° E, {:.2f} m high".format(*value) if value else ""
        elif key == "recordings":
            value = [f"{name} ({count} keyframes)" for name, count in value.items()]
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        lines.append((label, f"{text}{unit}" if text else "none"))
    return lines


def write_view(path: Path, target: Path) -> None:
    facts = describe_map(path)
    with Map(path) as map_:
        origin, up = np.median(map_.positions, axis=0).round(), up_axis(map_)
        chosen = list(range(0, len(map_), -(-len(map_) // MAX_KEYFRAMES)))
        sign = up_sign(map_, up)
        data = {
            "facts": facts,
            "scaled": facts["scaled"],
            "lines": fact_lines(facts),
            "origin": origin.tolist(),
            "axes": [*level_axes(up, sign), "xyz".index(up)],
            "extent": (extent(map_) - origin).tolist(),
            "upSign": sign,
            "landmarks": packed(map_.points(MAX_LANDMARKS) - origin),
            "positions": packed(map_.positions[chosen] - origin),
            "rotations": packed(map_.rotations[chosen]),
            "keyframes": [_keyframe_facts(map_, index) for index in chosen],
            "thumbnails": thumbnails(map_, chosen),
        }
    write_page("view", data, target)


def _keyframe_facts(map_: Map, index: int) -> dict[str, Any]:
    keyframe = map_[index]
    return {
        "index": index,
        "recording": keyframe.recording,
        "camera": keyframe.camera_name,
        "seconds": round(keyframe.stamp / SECOND, 3),
        "landmarks": int(np.count_nonzero(map_.landmark_ids(index) >= 0)),
    }
