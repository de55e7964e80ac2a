"""Holds a process to a share of one core, by stopping it for the rest of every 30 ms."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from tools.processes import running

PERIOD = 0.03


def throttled(process: subprocess.Popen[bytes], share: float) -> AbstractContextManager[object]:
    """From another process: this one may wait, GIL in hand, on a DDS lock that the stopped one holds."""
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {max(os.sched_getaffinity(0))})
    return running([sys.executable, "-m", __name__, str(process.pid), str(share)])


def _stop_and_go(pid: int, share: float) -> None:
    try:
        while True:
            time.sleep(PERIOD * share)
            os.kill(pid, signal.SIGSTOP)
            time.sleep(PERIOD * (1 - share))
            os.kill(pid, signal.SIGCONT)
    finally:
        os.kill(pid, signal.SIGCONT)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, ProcessLookupError):
        _stop_and_go(int(sys.argv[1]), float(sys.argv[2]))
