"""One HTML file that needs no network: a template, its script and its data."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.output import replacing
from ros_vloc.store.reader import Map

MAX_THUMBNAILS = 600
#: Each page's scripts, in the order that they run in.
SCRIPTS = {
    "report": ("common", "runs", "plan", "timeline", "frame", "report"),
    "view": ("common", "view"),
}


def packed(values: Any, dtype: str = "<f4") -> str:
    """An array as base64, which a page reads far faster than a list of numbers."""
    return encoded(np.asarray(values).astype(dtype).tobytes())


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def thumbnails(map_: Map, keyframes: Iterable[int]) -> dict[int, str]:
    chosen = sorted(set(keyframes))
    return {
        index: encoded(map_[index].thumbnail)
        for index in chosen[:: -(-len(chosen) // MAX_THUMBNAILS) or 1]
    }


def write_page(name: str, data: Mapping[str, Any], target: Path) -> None:
    def part(file: str) -> str:
        return (files(__package__) / "pages" / file).read_text(encoding="utf-8")

    # With no "<" in it, no name from a bag can close the script element or open another.
    text = json.dumps(data, allow_nan=False).replace("<", "\\u003c")
    head = part("head.html") + f"<style>{part('style.css')}</style>"
    code = "".join(part(f"{script}.js") for script in SCRIPTS[name])
    scripts = f'<script id="data" type="application/json">{text}</script><script>{code}</script>'
    with replacing(target) as scratch:
        scratch.write_text(head + part(f"{name}.html") + scripts, encoding="utf-8")
