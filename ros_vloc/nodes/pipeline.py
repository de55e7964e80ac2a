"""The relocaliser's flow of data: images to the worker, and what it finds to the outputs."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.node import Node

from ros_vloc.errors import MapError, VlocError
from ros_vloc.evaluation.tally import Tally
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import NotYetError, TransformError
from ros_vloc.nodes.display import Display
from ros_vloc.nodes.inputs import Inputs
from ros_vloc.nodes.newest import Newest
from ros_vloc.nodes.outputs import Outputs
from ros_vloc.nodes.run import Worker
from ros_vloc.nodes.story import Story
from ros_vloc.relocalization.result import Fix, Reason, Refusal
from ros_vloc.settings import (
    CameraSettings,
    FrameSettings,
    LocalizationSettings,
    RelocalizerSettings,
)
from ros_vloc.sources.camera_input import CameraInput
from ros_vloc.sources.messages import pose_of, stamp_of
from ros_vloc.sources.synchroniser import Arrival
from ros_vloc.tracking.estimator import State
from ros_vloc.tracking.follower import Follower
from ros_vloc.tracking.navigator import Navigator

log = logging.getLogger(__name__)

#: Odometry older than this no longer says where the robot is.
ODOMETRY_TIMEOUT = SECOND // 2
#: Seconds of images with no odom frame, after which the robot is taken to have none.
ODOMETRY_GRACE = 2.0


class Pipeline:
    """`inputs.lock` guards everything here but the navigator's own work."""

    def __init__(
        self,
        node: Node,
        settings: RelocalizerSettings,
        localization: LocalizationSettings,
        frames: FrameSettings,
        cameras: Mapping[str, CameraSettings],
    ) -> None:
        self._settings, self._localization, self._frames = settings, localization, frames
        self.active, self.tally = False, Tally()
        self._navigator: Navigator | None = None
        #: Why the map in use had to be given up, if it was.
        self.failure = ""
        self._story = Story()
        self._first_image: float | None = None
        self._last_odometry = self._resets = 0
        self._newest = Newest(settings.max_rate)
        #: The worker's own: an image that overtook its CameraInfo or its mount, until a newer one comes.
        self._early: Arrival | None = None
        self._outputs, self._display = (
            Outputs(node, settings, frames),
            Display(node, frames.map_frame),
        )
        self._inputs = Inputs(node, cameras, frames, self._image, self._motion)
        if settings.filtered:
            node.create_subscription(Odometry, "~/unchecked", self._filtered, 10)
        self.worker = Worker(self._step)

    def use(self, localizer: Follower | None) -> None:
        """Change the map. Nothing known in the old one survives."""
        with self._inputs.lock:
            # Autopilots must see the change of map as a reset.
            resets = self._navigator.arbiter.resets if self._navigator else self._resets
            self._navigator = (
                Navigator(localizer, self._localization, self._inputs.lock, self._inputs.now)
                if localizer
                else None
            )
            self._resets, self.failure, self.tally = resets, "", Tally()
            if self._navigator:
                self._navigator.arbiter.resets = resets
            self._outputs.gps.use(localizer.map.header if localizer else None)
            self._display.reset()

    def set_active(self, active: bool) -> None:
        with self._inputs.lock:
            self.relocalize()
            self.active = active

    def relocalize(self) -> bool:
        with self._inputs.lock:
            if self._navigator:
                self._navigator.reset()
                self._navigator.estimator.resting = False
            return self.active and self._navigator is not None

    def suggest(self, map_from_base: Pose) -> None:
        with self._inputs.lock:
            if self._navigator:
                self._navigator.suggest(map_from_base)
                self._navigator.estimator.resting = False

    def broadcast(self) -> State:
        """Send map -> odom if it can be trusted, and say what the state is."""
        with self._inputs.lock:
            if self._navigator is None:
                return State.SEARCHING
            estimator, now = self._navigator.estimator, self._inputs.now()
            estimator.arbiter.pair_with_odometry(self._inputs.synchroniser.odometry)
            stamp, odom_from_base = self._inputs.latest_odometry()
            if odom_from_base is None or abs(now - stamp) > ODOMETRY_TIMEOUT:
                stamp, odom_from_base = now, None
            else:
                self._outputs.broadcast(now, estimator.published(stamp, odom_from_base, step=True))
            state, last = estimator.state(stamp, odom_from_base), self.tally.last
            self._story.tell(
                estimator.arbiter.events,
                state,
                lambda: [
                    *self.problems(),
                    *([last.reason.value] if isinstance(last, Refusal) else []),
                ],
            )
            return state

    def problems(self) -> list[str]:
        with self._inputs.lock:
            problems, (stamp, odom_from_base) = (
                self._inputs.problems(),
                self._inputs.latest_odometry(),
            )
            link = f"{self._frames.odom_frame} -> {self._frames.base_frame}"
            if odom_from_base and abs(lag := self._inputs.now() - stamp) > ODOMETRY_TIMEOUT:
                side = "behind" if lag > 0 else "ahead of"
                problems.append(
                    f"the transform {link} is {abs(lag) / SECOND:.2f} s {side} the images"
                )
            suspects = self._navigator.suspects() if self._navigator else []
            return problems + suspects + self._outputs.problems()

    def values(self) -> dict[str, object]:
        with self._inputs.lock:
            values: dict[str, object] = {
                "odometry": "yes" if self._has_odometry() else "none in TF"
            }
            if self._navigator:
                localizer = self._navigator.localizer
                values |= {"map": localizer.map.path, "runtime": localizer.method.runtime}
            return values | {"skipped frames": self._newest.skipped} | self.tally.values()

    def show(self) -> None:
        if navigator := self._navigator:
            with self._watching_the_map(navigator):
                self._display.update(navigator.localizer.map, self._inputs.now())

    @property
    def _resting(self) -> bool:
        return self._navigator is not None and self._navigator.estimator.resting

    def _has_odometry(self) -> bool:
        return self._inputs.synchroniser.tree.connects(
            self._frames.odom_frame, self._frames.base_frame
        )

    def _image(self, camera: CameraInput, message: Any) -> None:
        self._first_image = self._first_image or time.monotonic()
        if (
            (arrival := self._inputs.synchroniser.admit(camera, message))
            and self.active
            and not self._resting
        ):
            self._newest.put(arrival)

    def _motion(self) -> None:
        (stamp, odom_from_base), navigator = self._inputs.latest_odometry(), self._navigator
        if odom_from_base is None or stamp == self._last_odometry or navigator is None:
            return
        if stamp < self._last_odometry - ODOMETRY_TIMEOUT:
            navigator.restart_clock()
        self._last_odometry, estimator = stamp, navigator.estimator
        if abs(stamp - self._inputs.now()) > ODOMETRY_TIMEOUT:
            return
        leaps = estimator.arbiter.odometer.leaps
        estimator.arbiter.sense(stamp, odom_from_base)
        has_leapt = estimator.arbiter.odometer.leaps > leaps
        if not (has_leapt or self._outputs.is_odometry_wanted):
            return
        if belief := estimator.published(stamp, odom_from_base, step=False):
            self._outputs.odometry(belief)
            if has_leapt:  # the old map -> odom is now far out
                self._outputs.broadcast(self._inputs.now(), belief)

    def _filtered(self, message: Any) -> None:
        """robot_localization starts at the origin, lags behind a jump, and never says that it is lost."""
        with self._inputs.lock:
            stamp = stamp_of(message)
            if self._navigator is None or abs(stamp - self._inputs.now()) > ODOMETRY_TIMEOUT:
                return
            sampled, odom_from_base = self._inputs.latest_odometry()
            if abs(stamp - sampled) > ODOMETRY_TIMEOUT:
                sampled, odom_from_base = stamp, None
            elif stamp < sampled and (then := self._inputs.synchroniser.odometry(stamp)):
                sampled, odom_from_base = stamp, then
            estimator = self._navigator.estimator
            with suppress(VlocError):  # a filter that has diverged sends NaN
                pose, belief = pose_of(message), estimator.belief(sampled, odom_from_base)
                if belief and estimator.bears_out(belief, pose):
                    self._outputs.filtered(
                        message, replace(belief, stamp=stamp, map_from_base=pose)
                    )

    def _step(self) -> None:
        fresh, synchroniser = self._newest.take(timeout=0.1), self._inputs.synchroniser
        arrival, self._early, started = fresh or self._early, None, time.perf_counter()
        try:
            with self._inputs.lock:
                navigator = self._navigator
                if arrival is None or navigator is None or self._resting:
                    return
                # A pose of the wrong frame would be a wrong pose, so the camera's mount is a must.
                if not synchroniser.tree.connects(
                    self._frames.base_frame, arrival.camera.optical_frame
                ):
                    self._early = arrival
                    return
                decode = synchroniser.assemble(arrival, patient=False)
            frame = decode()
        except VlocError as error:
            self._early = arrival if isinstance(error, NotYetError) else None
            if fresh:
                with self._inputs.lock:
                    synchroniser.faults.add(error)
            return
        with self._watching_the_map(navigator):
            navigator.localizer.map.check_unchanged()
            navigator.localizer.prepare(frame.camera)
            result = navigator.locate(frame)
            with self._inputs.lock:
                if navigator is not self._navigator or not self.active:
                    return
                if not navigator.is_current:
                    result = Refusal(Reason.UNCONFIRMED, result.evidence)
                if isinstance(result, Fix):
                    self._publish(navigator, frame, result)
                self.tally.add(result, time.perf_counter() - started)
            self._display.frame(frame, result)
            navigator.localizer.catch_up()

    @contextmanager
    def _watching_the_map(self, navigator: Navigator) -> Iterator[None]:
        """A map whose file was written over is given up, and the node stays to load another."""
        try:
            yield
        except MapError as error:
            with self._inputs.lock:
                if navigator is self._navigator:
                    log.error("%s", error)
                    self.use(None)
                    self.failure = str(error)

    def _publish(self, navigator: Navigator, frame: Frame, fix: Fix) -> None:
        estimator, tree, base = (
            navigator.estimator,
            self._inputs.synchroniser.tree,
            self._frames.base_frame,
        )
        self._outputs.fix(frame, fix, estimator.arbiter.resets)
        estimator.resting = self._settings.on_demand
        # Claiming the base too soon would give it two parents when odometry starts.
        waited = time.monotonic() - (self._first_image or 0) > ODOMETRY_GRACE
        if self._has_odometry() or (self._frames.odom_frame and not waited):
            return
        if belief := estimator.belief(frame.stamp, None):
            root = tree.ancestry(base)[-1]
            try:
                self._outputs.without_odometry(belief, root, tree.lookup(base, root, frame.stamp))
            except TransformError as error:
                self._inputs.synchroniser.faults.add(error)
