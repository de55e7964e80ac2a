"""Packs what `tools.gpu_check` needs on a machine with no network into one small folder."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from ros_vloc.features.method import KINDS
from tools.cases import DATA, frames_of, map_frames
from tools.gpu_check import CASE, KIT

LIMIT_MB = 60
#: Pure Python, so they suit any machine. Compiled packages would not fit.
WHEELS = (
    *("threadpoolctl", "tqdm", "sqlite-utils", "sqlite-fts4", "pluggy", "tabulate"),
    *("click", "click-default-group", "python-dateutil", "six"),
)


def main() -> int:
    KIT.parent.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(KIT, "w", zipfile.ZIP_DEFLATED) as kit,
    ):
        for network in KINDS["superpoint"].networks:
            kit.write(network.checkpoint.require(), f"weights/{network.checkpoint.name}")
        map_ = map_frames(frames_of(CASE, "map"), Path(scratch, "map.db"), "superpoint")
        kit.write(map_, map_.name)
        for file in (DATA / CASE / "query").rglob("*.*"):
            kit.write(file, file.relative_to(DATA / CASE))
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--platform=any"]
        subprocess.run([*pip, "--only-binary=:all:", "--dest", scratch, *WHEELS], check=True)
        for wheel in Path(scratch).glob("*.whl"):
            kit.write(wheel, f"wheels/{wheel.name}")
    megabytes = KIT.stat().st_size / 1e6
    print(f"{KIT}: {megabytes:.1f} MB, of the {LIMIT_MB} allowed")
    return int(megabytes > LIMIT_MB)


if __name__ == "__main__":
    sys.exit(main())
