"""Running counts of fixes, refusals and time, in constant memory."""

from __future__ import annotations

from collections import Counter, deque

import numpy as np

from ros_vloc.relocalization.result import Fix, Reason, Result

RECENT = 10_000


class Tally:
    def __init__(self) -> None:
        self.frames = self.fixes = 0
        self.refusals: Counter[Reason] = Counter()
        self.last: Result | None = None
        self._seconds: deque[float] = deque(maxlen=RECENT)

    def add(self, result: Result, seconds: float) -> None:
        self.frames, self.last = self.frames + 1, result
        self._seconds.append(seconds)
        if isinstance(result, Fix):
            self.fixes += 1
        else:
            self.refusals[result.reason] += 1

    def milliseconds(self) -> tuple[float, float]:
        """The mean and the 95th percentile, over recent frames."""
        times = 1000 * np.array(self._seconds or [0])
        return float(times.mean()), float(np.percentile(times, 95))

    def values(self) -> dict[str, object]:
        mean, slow = self.milliseconds()
        values: dict[str, object] = {"frames": self.frames, "fixes": self.fixes}
        values |= {"mean ms": f"{mean:.1f}", "95th percentile ms": f"{slow:.1f}"}
        if self.last:
            values["last result"] = (
                self.last.stage if isinstance(self.last, Fix) else self.last.reason.label
            )
        return values | {
            f"refused: {reason.label}": count for reason, count in self.refusals.items()
        }

    def summary(self) -> str:
        mean, slow = self.milliseconds()
        found = (
            f"{self.fixes} of {self.frames} frames got a fix"
            if self.fixes
            else f"no fix for any of {self.frames} frames"
        )
        lines = [f"{found}; {mean:.1f} ms a frame, 95th percentile {slow:.1f} ms"]
        lines += [
            f"  {count} refused, {reason.label}: {reason.value}"
            for reason, count in self.refusals.most_common()
        ]
        return "\n".join(lines)
