"""Calibration files as mappings, whatever their syntax. Keys come out in lower case."""

from __future__ import annotations

import re
import tarfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from ros_vloc.errors import VlocError
from ros_vloc.sources.tables import read_text

#: A saved `topic echo` repeats its message many times, but only the first is read.
MAX_FILE_BYTES = 1 << 26
MAX_DOCUMENT = 1 << 18
MAX_DEPTH = 32
_OPENING = (
    yaml.BlockMappingStartToken,
    yaml.BlockSequenceStartToken,
    yaml.FlowMappingStartToken,
    yaml.FlowSequenceStartToken,
)
_CLOSING = (yaml.BlockEndToken, yaml.FlowMappingEndToken, yaml.FlowSequenceEndToken)
_OST_HEADINGS = {
    "width": "image_width",
    "height": "image_height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}


def read_document(path: Path) -> dict[str, Any]:
    """YAML, JSON, OpenCV's XML, or camera_calibration's ost.txt, alone or in its archive."""
    packed = path.name.lower().endswith((".tar.gz", ".tgz"))
    text = (_unpack_ost(path) if packed else read_text(path, MAX_FILE_BYTES)).replace("\xa0", " ")
    text = next(
        (part for part in re.split(r"(?m)^---[ \t]*$", text, maxsplit=8) if _has_content(part)), ""
    )
    if len(text) > MAX_DOCUMENT:
        raise VlocError(f"{path} is over the limit of {MAX_DOCUMENT >> 10} kB for a calibration")
    try:
        if re.search(r"(?mi)^\[image\]", text):
            content = _from_ost(text)
        else:
            content = _from_xml(text) if text.lstrip().startswith("<") else _from_yaml(text)
    except (VlocError, yaml.YAMLError, ElementTree.ParseError, ValueError) as error:
        raise VlocError(f"{path} cannot be read: {' '.join(str(error).split())[:200]}") from error
    if not isinstance(content, dict):
        raise VlocError(f"{path} is not a calibration file")
    return dict(_lower_keys(content))


def _has_content(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*[^\s#%]", text))


def _lower_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key).lower(): _lower_keys(inner) for key, inner in value.items()}
    return [*map(_lower_keys, value)] if isinstance(value, list) else value


def _from_yaml(text: str) -> Any:
    # OpenCV's dialect has marks that YAML does not know, and needs no space after a colon.
    text = re.sub(r"(?mi)^%YAML.*|!!opencv-[\w-]+", "", text.expandtabs(2))
    text = re.sub(r"(?m)^( *[\w.]+:)(?=\S)", r"\1 ", text)
    # What `topic echo` prints before its first message.
    text = re.sub(
        r"(?m)^(WARNING: |Could not determine |A message was lost|  total count).*", "", text
    )
    depth = 0
    for token in yaml.scan(text):
        depth += isinstance(token, _OPENING) - isinstance(token, _CLOSING)
        if depth > MAX_DEPTH:
            raise VlocError(f"it is nested more than {MAX_DEPTH} deep")
        if isinstance(token, yaml.AliasToken):
            raise VlocError("it uses YAML aliases, which a calibration file has no need of")
    return yaml.safe_load(text)


def _from_xml(text: str) -> Any:
    if "<!DOCTYPE" in text:
        raise VlocError("it has a DOCTYPE, which a calibration file has no need of")

    def value(element: ElementTree.Element, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise VlocError(f"it is nested more than {MAX_DEPTH} deep")
        if len(element):
            return {child.tag: value(child, depth + 1) for child in element}
        words = (element.text or "").replace('"', "").split()
        return words[0] if len(words) == 1 else words

    return value(ElementTree.fromstring(text.strip()), 0)


def _from_ost(text: str) -> dict[str, Any]:
    """As ROS's YAML, with a stereo pair's under cam0 and cam1."""
    cameras = []
    for block in re.split(r"(?mi)^\[image\]", text)[1:]:
        camera: dict[str, Any] = {}
        numbers: list[str] = []
        for line in filter(None, (" ".join(line.lower().split()) for line in block.splitlines())):
            if line in _OST_HEADINGS:
                numbers = camera[_OST_HEADINGS[line]] = []
            elif re.match(r"[-+.\d]", line):
                numbers += line.split()
            elif not line.startswith("#"):
                numbers = []
        # The file names no model, but the tool writes four coefficients only for a fisheye.
        if len(camera.get("distortion_coefficients", ())) == 4:
            camera["distortion_model"] = "equidistant"
        cameras.append(camera)
    return {f"cam{index}": camera for index, camera in enumerate(cameras)}


def _unpack_ost(path: Path) -> str:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name == "ost.txt" and member.isfile():
                    file = archive.extractfile(member)
                    assert file
                    return file.read(MAX_DOCUMENT + 1).decode()
    except (OSError, tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise VlocError(f"{path} is not a readable archive: {error}") from error
    raise VlocError(f"{path} holds no ost.txt")
