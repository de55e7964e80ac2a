"""What came out on a drive with a fault, held against the truth."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import WRONG_DEGREES, WRONG_METRES
from ros_vloc.tracking.planar import MAX_TILT
from tools.faults import Drive

#: Ticks after a fault's end by which the state must be tracking: a second.
RECOVERY = 10


@dataclass
class Tick:
    """What came out at one tick."""

    #: map_from_base by each fix, and by TF or odometry.
    fixes: list[Pose] = field(default_factory=list)
    carried: list[Pose] = field(default_factory=list)
    sigma: float | None = None
    state: str = ""
    resets: int = 0
    story: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    drive: Drive
    ticks: list[Tick]

    def _wrong(self, poses: list[Pose], tick: int) -> int:
        errors = (pose.distance_to(self.drive.truth[tick]) for pose in poses)
        return sum(metres > WRONG_METRES or degrees > WRONG_DEGREES for metres, degrees in errors)

    @property
    def outputs(self) -> int:
        return sum(len(tick.fixes) + len(tick.carried) for tick in self.ticks)

    @property
    def hidden(self) -> int:
        """Wrong outputs that no sensor could have revealed."""
        drive, count = self.drive, 0
        for index, tick in enumerate(self.ticks):
            if index in drive.hidden:
                count += self._wrong(tick.fixes + tick.carried, index)
            elif index and (index == drive.hidden.stop or self._has_just_tilted(index)):
                count += self._wrong(tick.carried, index)  # before the frame that shows it is seen
        return count

    def _has_just_tilted(self, index: int) -> bool:
        """In planar mode, whether the robot was level enough at the last frame before this tick."""
        last = self.drive.truth[(index - 1) // self.drive.every * self.drive.every]
        return (
            self.drive.planar
            and np.degrees(np.arccos(min(last.rotation[2, 2], 1))) < MAX_TILT + 0.5
        )

    @property
    def wrong(self) -> int:
        every = sum(self._wrong(t.fixes + t.carried, index) for index, t in enumerate(self.ticks))
        return every - self.hidden

    @property
    def posed(self) -> list[bool]:
        """For each frame, whether it got a fix."""
        return [bool(tick.fixes) for tick in self.ticks[:: self.drive.every]]

    @property
    def recovered(self) -> bool:
        after = self.ticks[self.drive.fault.stop + RECOVERY :]
        return not self.drive.ends or all(tick.state == "tracking" for tick in after)

    @property
    def is_honest(self) -> bool:
        """Whether a kidnapping was announced, and no sigma shrank while there was no fix."""
        before = self.ticks[max(self.drive.fault.start - 1, 0)].resets
        after = [tick for tick in self.ticks[self.drive.fault.stop :] if tick.fixes]
        if self.drive.carried and after and after[0].resets == before:
            return False
        sigmas = [t.sigma if not t.fixes and t.state == "coasting" else None for t in self.ticks]
        return all(b > 0.98 * a for a, b in zip(sigmas, sigmas[1:], strict=False) if a and b)

    @property
    def passed(self) -> bool:
        return not self.wrong and self.recovered and self.is_honest

    def story(self) -> str:
        lines = []
        for index, (tick, truth) in enumerate(zip(self.ticks, self.drive.truth, strict=True)):
            errors = [
                "{} {:.2f} m {:.1f}°".format(name, *pose.distance_to(truth))
                for name, poses in (("fix", tick.fixes), ("TF", tick.carried[-1:]))
                for pose in poses
            ]
            mark = "*" if index in self.drive.fault else " "
            lines.append(f"{index:3}{mark} {tick.state:9} {'; '.join(errors + tick.story)}")
        return "\n".join(lines)
