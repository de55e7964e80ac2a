"""A narrow SuperPoint for CPUs, distilled on this machine, whose features match the full one's maps.

Making it takes minutes, so by default that is left to a background process, which is this module.
"""

from __future__ import annotations

import fcntl
import json
import logging
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from ros_vloc.cache import cache_folder
from ros_vloc.errors import VlocError
from ros_vloc.features.distilled import Distilled
from ros_vloc.features.learned import Definition, LearnedExtractor
from ros_vloc.features.recipe import Recipe
from ros_vloc.features.weights import weights_folder
from ros_vloc.runtime.openvino_runtime import OpenVinoRuntime

log = logging.getLogger(__name__)

Size = tuple[int, int]
MODES = ("background", "wait", "off")


class Quick:
    """Called with a picture's width and height, it gives the quick extractor if that is ready."""

    def __init__(
        self, full: Definition, runtime: OpenVinoRuntime, recipe: Recipe | None = None
    ) -> None:
        self.mode = os.environ.get("VLOC_QUICK", "").lower() or MODES[0]
        if self.mode not in MODES:
            raise VlocError(f"VLOC_QUICK must be one of {', '.join(MODES)}, not {self.mode!r}")
        self._recipe, self._runtime = recipe or Recipe(), runtime
        self._extractor = LearnedExtractor(Distilled.of(full, self._recipe), runtime)
        self._settled: dict[Size, LearnedExtractor | None] = {}
        self.builders: dict[Size, subprocess.Popen[bytes]] = {}

    def __call__(self, size: Size) -> LearnedExtractor | None:
        if self.mode == "wait":
            self.prepare(size)
        elif self.mode == "background" and size not in self._settled:
            self._look_for(size)
        return self._settled.get(size)

    def prepare(self, size: Size) -> bool:
        """Make it now, however long that takes, and say whether it can be used."""
        if self.mode != "off" and size not in self._settled:
            try:
                self._extractor.networks[size] = self._runtime.load(self._extractor.graph(*size))
                self._settled[size] = self._extractor
            except VlocError as error:
                self._do_without(size, str(error))
        return self._settled.get(size) is not None

    def _look_for(self, size: Size) -> None:
        status = self.builders[size].poll() if size in self.builders else None
        if network := self._runtime.load_if_built(self._extractor.graph(*size)):
            log.info("using the quick SuperPoint at %dx%d", *size)
            self._extractor.networks[size], self._settled[size] = network, self._extractor
        elif status:
            self._do_without(size, f"its builder ended with status {status}; see {_log_file()}")
        elif size not in self.builders:
            log.info("making the quick SuperPoint for %dx%d in the background", *size)
            try:
                self.builders[size] = self._start_builder(size)
            except OSError as error:
                self._do_without(size, str(error))

    def _do_without(self, size: Size, why: str) -> None:
        log.warning("only the full SuperPoint will be used at %dx%d: %s", *size, why)
        self._settled[size] = None

    def _start_builder(self, size: Size) -> subprocess.Popen[bytes]:
        """It outlives this process, so that short commands get there too. It holds none of our pipes."""
        folders = {"VLOC_WEIGHTS": weights_folder(), "VLOC_CACHE": os.environ.get("VLOC_CACHE")}
        environment = {
            **os.environ,
            **{name: str(Path(folder).absolute()) for name, folder in folders.items() if folder},
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        }
        with _log_file().open("a") as output:
            return subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, size), json.dumps(asdict(self._recipe))],
                cwd=Path(__file__).parents[2],  # where `-m` finds this very package
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )


def _log_file() -> Path:
    return cache_folder() / "quick.log"


def build_once(size: Size, recipe: Recipe) -> int:
    """A builder's work and exit status."""
    from ros_vloc.features.method import KINDS

    with (cache_folder() / f"quick-{size[0]}x{size[1]}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # an earlier launch's builder is at it
            return 0
        return int(
            not Quick(KINDS["superpoint"].networks[0], OpenVinoRuntime(), recipe).prepare(size)
        )


def _main(width: str, height: str, recipe: str) -> int:
    # Out of Ctrl-C's reach, but with no session of its own: Linux gives each an equal share of the CPU.
    os.setpgid(0, 0)
    for thread in Path("/proc/self/task").iterdir():
        os.setpriority(os.PRIO_PROCESS, int(thread.name), 19)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    return build_once((int(width), int(height)), Recipe(**json.loads(recipe)))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
