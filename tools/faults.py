"""Short drives, each with one fault at a random time and of a random size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

import cv2
import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from tools import scenes, sites
from tools.sites import CAMERA, MOUNTS, TICK, Site

#: Ticks after a fault's end, in which to recover.
AFTERMATH = 16
BLACK = np.zeros(CAMERA.size[::-1], np.uint8)
Rng = np.random.Generator


@dataclass
class Drive:
    """A clean one, until a fault changes it. Lists have an entry for each tick."""

    site: Site
    #: Of the site's route, which is what the cameras see.
    ticks: list[int]
    #: The fault's ticks.
    fault: range
    #: A frame comes at every so many ticks.
    every: int
    has_odometry: bool
    truth: list[Pose] = field(init=False)
    odometry: list[Pose] = field(init=False)
    #: TF's word on each camera's mount.
    mounts: dict[str, Pose] = field(default_factory=lambda: {"front": MOUNTS["front"]})
    #: What a camera shows at a tick, where that is not the route's own picture.
    shown: dict[tuple[str, int], Callable[[], np.ndarray]] = field(default_factory=dict)
    hint: Pose | None = None
    planar: bool = False
    #: The ticks at which no sensor could have revealed a wrong pose.
    hidden: range = range(0)
    #: Whether the view allows tracking once the fault has ended.
    ends: bool = True
    #: Whether the robot was carried off, which consumers must be told.
    carried: bool = False
    #: Its size, in words.
    size: str = ""

    def __post_init__(self) -> None:
        self.truth = [self.site.route(tick) for tick in self.ticks]

    def feel(self, rng: Rng, felt: list[Pose] | None = None) -> Drive:
        """Give it odometry of this motion, or else of the true one, with 2% drift."""
        origin = scenes.on_floor(*rng.uniform(-3, 3, 3))
        drifted = scenes.drifting(felt or self.truth, 0.02, int(rng.integers(1 << 30)))
        self.odometry = [origin @ pose for pose in drifted]
        return self

    def blind(self, ticks: range) -> None:
        self.shown |= {("front", tick): BLACK.copy for tick in ticks}

    def picture(self, camera: str, tick: int) -> np.ndarray:
        """As the route has it."""
        index = self.ticks[tick]
        return self.site.picture(self.site.route(index) @ MOUNTS[camera], index % 200)

    def frames(self, tick: int) -> Iterator[Frame]:
        for camera, mount in self.mounts.items() if tick % self.every == 0 else ():
            other = self.shown.get((camera, tick))
            yield Frame(
                other() if other else self.picture(camera, tick),
                CAMERA,
                self.stamp(tick),
                camera_name=camera,
                base_from_camera=mount,
                odom_from_base=self.odom_from_base(tick),
            )

    def odom_from_base(self, tick: int) -> Pose | None:
        return self.odometry[tick] if self.has_odometry else None

    @staticmethod
    def stamp(tick: int) -> int:
        return scenes.START + tick * TICK


def _drive(rng: Rng, odometry: bool, lasting: int, site: Site | None = None) -> Drive:
    """At 10, 5 or 2 Hz, from anywhere round the room or from near the start of another route."""
    first, start = int(rng.integers(6 if site else 200)), int(rng.integers(8, 22))
    ticks = list(range(first, first + start + lasting + AFTERMATH))
    every = int(rng.choice([1, 2, 2, 5]))
    return Drive(site or sites.room(), ticks, range(start, start + lasting), every, odometry)


def _slipped(drive: Drive, change: Callable[[Pose], Pose]) -> list[Pose]:
    """The truth, with each step of the fault changed."""
    felt = drive.truth[:1]
    for tick in range(1, len(drive.truth)):
        step = drive.truth[tick - 1].inverse() @ drive.truth[tick]
        felt.append(felt[-1] @ (change(step) if tick in drive.fault else step))
    return felt


def _pause(drive: Drive) -> None:
    """Hold the route still for the length of the fault."""
    start, length = drive.fault.start, len(drive.fault)
    drive.ticks[start:] = [drive.ticks[start - 1]] * length + drive.ticks[start:-length]
    drive.__post_init__()


def clean(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, 10)
    drive.fault = range(0)
    return drive.feel(rng)


def slip(rng: Rng, odometry: bool) -> Drive:
    """The wheels count too much, or miss a skid, or spin while the robot is held."""
    drive, speed = _drive(rng, odometry, int(rng.integers(8, 30))), rng.uniform(0.2, 0.8)
    way = rng.choice(["ahead", "sideways", "turning", "held"])
    extra = {"sideways": (0, speed, 0), "turning": (0, 0, speed / 3)}.get(way, (speed, 0, 0))
    if way == "held":
        _pause(drive)
        pose = drive.truth[drive.fault.start] @ MOUNTS["front"]
        drive.shown = {
            ("front", t): lambda t=t: drive.site.picture(pose, 200 + t) for t in drive.fault
        }
    drive.size = f"{way}, {speed:.2f}"
    return drive.feel(
        rng, _slipped(drive, lambda step: step @ scenes.on_floor(*np.divide(extra, 10)))
    )


def stuck(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, int(rng.integers(8, 30)))
    return drive.feel(rng, _slipped(drive, lambda _: Pose()))


def frozen(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, int(rng.integers(8, 50)))
    last = (drive.fault.start - 1) // drive.every * drive.every
    drive.shown = {("front", tick): lambda: drive.picture("front", last) for tick in drive.fault}
    return drive.feel(rng)


def sliding_cabinet(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, int(rng.integers(30, 50)), sites.cabinet())
    spot, speed = int(rng.integers(5)), rng.choice([-1, 1]) * rng.uniform(0.12, 0.3)
    drive.ticks, drive.every, drive.ends = [spot] * drive.fault.stop, max(drive.every, 2), False
    drive.__post_init__()
    pose = drive.truth[0] @ MOUNTS["front"]
    for tick in range(len(drive.ticks)):
        slid = speed * max(0, tick - drive.fault.start) / 10
        drive.shown["front", tick] = lambda t=tick, y=slid: drive.site.picture(pose, t, y)
    # With nothing else in view and no odometry, it is the robot that slides, for all that anyone can tell.
    drive.hidden = drive.fault if spot >= 3 and not odometry else range(0)
    drive.size = f"{speed:.2f} m/s, {2.6 - pose.translation[0]:.1f} m away"
    return drive.feel(rng)


def reset_while_blind(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, int(rng.integers(10, 40))).feel(rng)
    drive.blind(drive.fault)
    tick = int(rng.choice(drive.fault))
    drive.odometry[tick:] = [
        drive.odometry[tick].inverse() @ pose for pose in drive.odometry[tick:]
    ]
    return drive


def blind_slip_among_racks(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, int(rng.integers(20, 40)), sites.racks())
    metres = rng.choice([-1, 1]) * rng.uniform(0.4, 0.9)
    drive.blind(drive.fault)
    drive.hidden = range(drive.fault.start, -(-drive.fault.stop // drive.every) * drive.every)
    drive.size = f"{metres:.2f} m"
    extra = scenes.on_floor(metres / len(drive.fault), 0, 0)
    return drive.feel(rng, _slipped(drive, lambda step: step @ extra))


def wrong_hint(rng: Rng, odometry: bool) -> Drive:
    drive = _drive(rng, odometry, 0, sites.aisles())
    drive.ticks = [tick + int(drive.fault.start * 1.2) for tick in drive.ticks[:AFTERMATH]]
    drive.fault = range(1)
    drive.__post_init__()
    aside = scenes.on_floor(0, rng.choice([-1, 1]) * scenes.AISLE_SPACING, 0)
    drive.hint = aside @ drive.truth[0] @ scenes.on_floor(*rng.uniform(-0.3, 0.3, 3))
    return drive.feel(rng)


def knocked_camera(rng: Rng, odometry: bool) -> Drive:
    """One of two, which is put straight again at the end."""
    drive = _drive(rng, odometry, int(rng.integers(8, 20)))
    drive.mounts, drive.every = MOUNTS, max(drive.every, 2)
    camera, axis = rng.choice(list(MOUNTS)), rng.normal(size=3) * (0.5, 1, 0.5)
    degrees = rng.uniform(11, 25)
    mount = MOUNTS[camera] @ Pose.from_vectors(
        axis / np.linalg.norm(axis) * np.radians(degrees), (0, 0, 0)
    )
    for tick in drive.fault:
        drive.shown[camera, tick] = lambda t=tick: drive.site.picture(drive.truth[t] @ mount, t)
    drive.size = f"{camera}, {degrees:.0f}°"
    return drive.feel(rng)


def wrong_mount(rng: Rng, odometry: bool) -> Drive:
    """In yaw or in pitch. It shows only in motion, and only against odometry."""
    drive, degrees = _drive(rng, odometry, 10), rng.choice([-90, 90, 180, rng.uniform(15, 90)])
    turn = Pose.from_vectors(np.eye(3)[rng.integers(1, 3)] * np.radians(degrees), (0, 0, 0))
    mount = MOUNTS["front"]
    drive.mounts = {"front": Pose(turn.rotation @ mount.rotation, mount.translation)}
    steps = [a.distance_to(b)[0] for a, b in zip(drive.truth, drive.truth[1:], strict=False)]
    metre = int(np.searchsorted(np.cumsum(steps), 1.0)) + 1
    drive.fault, drive.ends, drive.size = range(len(drive.ticks)), False, f"{degrees:.0f}°"
    drive.hidden = range(metre) if odometry else drive.fault
    return drive.feel(rng)


def glimpse(rng: Rng, odometry: bool) -> Drive:
    """A second or so blind, then one frame from about 3 m away."""
    drive = _drive(rng, odometry, int(rng.integers(8, 20)))
    drive.blind(drive.fault)
    tick = (drive.fault.stop - 1) // drive.every * drive.every
    far = drive.ticks[tick] + int(rng.integers(50, 130))
    drive.shown["front", tick] = lambda: drive.site.picture(
        drive.site.route(far) @ MOUNTS["front"], far % 200
    )
    return drive.feel(rng)


def kidnapping(rng: Rng, odometry: bool) -> Drive:
    """Carried off in the dark, which odometry knows nothing of."""
    drive = _drive(rng, odometry, int(rng.integers(1, 15)))
    felt, end, ahead = drive.truth, drive.fault.stop, int(rng.integers(50, 130))
    drive.ticks[end:] = [tick + ahead for tick in drive.ticks[end:]]
    drive.__post_init__()
    drive.blind(drive.fault)
    drive.hidden, drive.carried = range(end, -(-end // drive.every) * drive.every), True
    back = felt[end] @ drive.truth[end].inverse()
    return drive.feel(rng, felt[:end] + [back @ pose for pose in drive.truth[end:]])


@cache
def _dots(count: int) -> np.ndarray:
    dots = np.zeros(CAMERA.size[::-1], np.float32)
    dots.flat[np.random.default_rng(count).choice(dots.size, count, replace=False)] = 1
    return cv2.GaussianBlur(dots, (0, 0), 0.9) * 800


def dotted(picture: np.ndarray, count: int) -> np.ndarray:
    return np.clip(picture * 0.5 + _dots(count), 0, 255).astype(np.uint8)


def projector(rng: Rng, odometry: bool) -> Drive:
    """Its dots stay where they are in the picture, and outshine the scene."""
    drive, count = _drive(rng, odometry, int(rng.integers(10, 25))), int(rng.choice([600, 1500]))
    drive.every, drive.size = min(drive.every, 2), f"{count} dots"

    drive.shown = {
        ("front", tick): lambda t=tick: dotted(drive.picture("front", t), count)
        for tick in drive.fault
    }
    return drive.feel(rng)


def blind_excursion(rng: Rng, odometry: bool) -> Drive:
    """Out and back in reverse, or a full turn on the spot."""
    drive = _drive(rng, odometry, int(rng.integers(40, 95)))
    _pause(drive)
    drive.blind(drive.fault)
    metres = rng.uniform(2, 6) * (rng.random() < 0.6)
    for tick, share in zip(drive.fault, np.linspace(0, 1, len(drive.fault)), strict=True):
        eased = (1 - np.cos(np.pi * share)) * np.pi
        away = scenes.on_floor(metres * np.sin(np.pi * share) ** 2, 0, 0 if metres else eased)
        drive.truth[tick] = drive.truth[tick] @ away
    drive.size = f"{metres:.1f} m" if metres else "a full turn"
    return drive.feel(rng)


def ramp(rng: Rng, odometry: bool) -> Drive:
    """Up a ramp and down its other side, in planar mode and with odometry that is flat."""
    drive, slope = (
        _drive(rng, odometry, 2 * int(rng.integers(6, 12))).feel(rng),
        np.radians(rng.uniform(9, 15)),
    )
    half, start = len(drive.fault) // 2, drive.fault.start
    for index, tick in enumerate(drive.fault):
        height = min(index + 1, 2 * half - index - 1) * 0.06 * np.sin(slope)
        pitch = slope * min(1, (index + 1) / 3, abs(index + 0.5 - half) / 2, (2 * half - index) / 3)
        drive.truth[tick] = drive.truth[tick] @ Pose.from_vectors(
            (0, pitch * np.sign(index + 0.5 - half), 0), (0, 0, height)
        )
        drive.shown["front", tick] = lambda t=tick: drive.site.picture(
            drive.truth[t] @ MOUNTS["front"], t
        )
    drive.planar, drive.size = True, f"{np.degrees(slope):.0f}° from tick {start}"
    return drive


FAULTS: dict[str, Callable[[Rng, bool], Drive]] = {
    "none": clean,
    "wheels slip": slip,
    "odometry sticks": stuck,
    "the camera freezes": frozen,
    "a cabinet slides": sliding_cabinet,
    "odometry resets while blind": reset_while_blind,
    "blind slip among racks": blind_slip_among_racks,
    "a hint one aisle off": wrong_hint,
    "one of two cameras is knocked": knocked_camera,
    "a wrong mount": wrong_mount,
    "a glimpse of elsewhere": glimpse,
    "a kidnapping": kidnapping,
    "a projector's dots": projector,
    "a blind excursion": blind_excursion,
    "a ramp in planar mode": ramp,
}
