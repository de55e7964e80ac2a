"""The navigator on a computer that is slow by a simulated clock, so that no test is timed."""

from dataclasses import replace
from itertools import cycle, groupby

import numpy as np
import pytest

from ros_vloc import Frame, LocalizationSettings, Map, Navigator
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.frame import SECOND
from ros_vloc.tracking.follower import Follower
from tools import scenes, sites
from tools.cases import method_of

RATE = 30
FLOW_SECONDS = 0.04


class SlowComputer(Follower):
    """It takes the newest frame, as the node does, and goes on broadcasting while it works."""

    def __init__(self, map_path, searches, route, picture, has_odometry=True):
        """`searches` are the seconds that each search takes, round and round."""
        super().__init__(Map(map_path), method_of("sift"))
        self._searches, self._route, self._picture = cycle(searches), route, picture
        self._has_odometry, self.tick, self.searching = has_odometry, 0, 0.0
        self._drifted = scenes.drifting([route(tick / RATE) for tick in range(18 * RATE)], 0.02)
        self.navigator = Navigator(self, LocalizationSettings(), clock=lambda: self.stamp)
        #: By tick: the state, and how far TF is off, or NaN with none.
        self.states, self.errors = [], []

    @property
    def stamp(self):
        return scenes.START + self.tick * SECOND // RATE

    @property
    def odometry(self):
        if not self._has_odometry:
            return None
        return scenes.on_floor(3, -2, 1) @ self._drifted[min(self.tick, len(self._drifted) - 1)]

    def locate(self, *arguments):
        result = super().locate(*arguments)
        seconds = FLOW_SECONDS
        if "extraction" in self.stopwatch.take():
            seconds = next(self._searches)
            self.searching += seconds
        self._spend(seconds)
        return result

    def run(self, seconds, rate=RATE):
        while self.tick < seconds * RATE:
            start, mount = self.tick, sites.MOUNTS["front"]
            frame = Frame(self._picture(self.tick), sites.CAMERA, self.stamp)
            self.navigator.locate(
                replace(frame, base_from_camera=mount, odom_from_base=self.odometry)
            )
            self._spend((start + RATE // rate - self.tick) / RATE)
        return [state for state, _ in groupby(self.states)]

    def _spend(self, seconds):
        estimator = self.navigator.estimator
        for _ in range(round(seconds * RATE)):
            self.tick += 1
            belief = estimator.published(self.stamp, self.odometry, step=True)
            if not belief:
                estimator.arbiter.sense(self.stamp, self.odometry)
            truth = self._route(self.tick / RATE)
            self.errors.append(belief.map_from_base.distance_to(truth)[0] if belief else np.nan)
            self.states.append(estimator.state(self.stamp, self.odometry).value)


def there_and_back(seconds):
    """Along the mapped part of the room."""
    return scenes.round_the_room(0.08 - 0.06 * np.cos(seconds / 1.5))


@pytest.mark.parametrize(
    ("searches", "rate", "has_odometry"),
    [
        ([0.1, 0.1, 0.1, 1.5], 30, True),
        ([0.1, 0.1, 0.1, 1.5], 30, False),
        ([1.2, 0.4, 2.0], 30, True),
        ([0.1, 0.9, 0.1], 2, False),
    ],
)
def test_slow_and_uneven_searches_do_not_make_the_state_flap(
    room, small_map, searches, rate, has_odometry
):
    def picture(tick):
        if 5 * RATE <= tick < 10 * RATE:
            return np.zeros(sites.CAMERA.size[::-1], np.uint8)
        return room.render(sites.CAMERA, there_and_back(tick / RATE) @ sites.MOUNTS["front"])[0]

    computer = SlowComputer(small_map, searches, there_and_back, picture, has_odometry)
    states = computer.run(15, rate)
    assert states == ["searching", "tracking", "coasting" if has_odometry else "lost", "tracking"]
    assert not has_odometry or np.max(computer.errors[computer.states.index("tracking") :]) < 0.2
    assert not has_odometry or computer.navigator.arbiter.resets == 1


@pytest.mark.parametrize("search", [0.3, 3.0])
def test_an_unchanging_view_takes_little_of_any_computer(small_map, search):
    view = dead_leaves(*sites.CAMERA.size, 77)
    computer = SlowComputer(small_map, [search], lambda _: scenes.on_floor(0, 0, 0), lambda _: view)
    computer.run(1 + 2 * search, rate=2)
    settled, seconds = computer.searching, 80 * search
    assert computer.run(seconds, rate=1) == ["searching"]
    assert 0 < computer.searching - settled < 0.05 * seconds
