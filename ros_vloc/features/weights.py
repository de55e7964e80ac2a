"""The makers' checkpoints: where they come from, where they are kept, and whether they are whole."""

from __future__ import annotations

import hashlib
import os
import shutil
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.output import atomic_write


@dataclass(frozen=True)
class Licence:
    summary: str
    url: str


@dataclass(frozen=True)
class Checkpoint:
    name: str
    sha256: str
    folder_url: str
    licence: Licence
    #: The value of `--features` that needs it.
    method: str

    @property
    def path(self) -> Path:
        return weights_folder() / self.name

    def is_whole(self) -> bool:
        return self.path.is_file() and _sha256(self.path) == self.sha256

    def require(self) -> Path:
        """The file's path. Only the makers' exact bytes pass, so no other pickle is ever opened."""
        if not self.is_whole():
            fault = "is not the makers' file" if self.path.exists() else "is missing"
            raise VlocError(
                f"{self.path} {fault}. Run `vloc weights fetch --features {self.method}`, or set "
                "VLOC_WEIGHTS to a folder that holds it, or build the map with `--features sift`, "
                "which needs no weights"
            )
        return self.path

    def fetch(self) -> None:
        url = f"{self.folder_url}/{self.name}"
        with atomic_write(self.path) as scratch:
            try:
                with urllib.request.urlopen(url, timeout=60) as reply, scratch.open("wb") as file:
                    shutil.copyfileobj(reply, file)
            except OSError as error:
                raise VlocError(
                    f"could not download {url} ({error}); save it as {self.path} by other means"
                ) from error
            if _sha256(scratch) != self.sha256:
                raise VlocError(f"{url} does not have the expected SHA-256; nothing was kept")


def weights_folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return Path(os.environ.get("VLOC_WEIGHTS") or data / "ros_vloc" / "weights").expanduser()


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


_MAGIC_LEAP = "https://github.com/magicleap/SuperGluePretrainedNetwork"
_MAGIC_LEAP_FILES = f"{_MAGIC_LEAP}/raw/ddcf11f42e7e0732a0c4607648f9448ea8d73590/models/weights"
_MAGIC_LEAP_LICENCE = Licence(
    "Magic Leap's licence: NON-COMMERCIAL research only, by academic or non-profit users. "
    "It forbids redistribution, and Magic Leap owns what is derived from the weights.",
    f"{_MAGIC_LEAP}/blob/master/LICENSE",
)

SUPERPOINT = Checkpoint(
    "superpoint_v1.pth",
    "52b6708629640ca883673b5d5c097c4ddad37d8048b33f09c8ca0d69db12c40e",
    _MAGIC_LEAP_FILES,
    _MAGIC_LEAP_LICENCE,
    "superpoint",
)
SUPERGLUE = Checkpoint(
    "superglue_outdoor.pth",
    "2f5f5e9bb3febf07b69df633c4c3ff7a17f8af26a023aae2b9303d22339195bd",
    _MAGIC_LEAP_FILES,
    _MAGIC_LEAP_LICENCE,
    "superpoint",
)
ALIKED = Checkpoint(
    "aliked-n16.pth",
    "5be8704840ed662d9d8c561bf7279c222092674e7eb05fd0feab94899e9d82f2",
    "https://github.com/Shiaoming/ALIKED/raw/683d7c65197395c0b3f01ebe76e1084a27e73a65/models",
    Licence(
        "ALIKED, BSD 3-Clause: commercial use is allowed; keep the notice.",
        "https://github.com/Shiaoming/ALIKED/blob/main/LICENSE",
    ),
    "aliked",
)
LIGHTGLUE = Checkpoint(
    "aliked_lightglue.pth",
    "d975e965b105311a6143194852297dff4f02aea5cc2e10cecfed966ca0e22503",
    "https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv",
    Licence(
        "LightGlue, Apache 2.0: commercial use is allowed; keep the notice.",
        "https://github.com/cvg/LightGlue/blob/main/LICENSE",
    ),
    "aliked",
)
