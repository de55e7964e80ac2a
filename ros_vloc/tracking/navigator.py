"""Frames in order to fixes that can be acted on. The node, `localize` and `evaluate` all run this."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from ros_vloc.expect import expect
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose, largest_sigmas
from ros_vloc.relocalization.result import Evidence, Fix, Reason, Refusal, Result
from ros_vloc.relocalization.scoring import Prior
from ros_vloc.settings import LocalizationSettings
from ros_vloc.tracking import background, planar, rig
from ros_vloc.tracking.arbiter import Event
from ros_vloc.tracking.dispute import Doubt
from ros_vloc.tracking.estimator import Estimator
from ros_vloc.tracking.follower import Follower
from ros_vloc.tracking.hint import Hint, is_outvoted
from ros_vloc.tracking.measurement import Measurement
from ros_vloc.tracking.odometry import Reading
from ros_vloc.tracking.pictures import Pictures
from ros_vloc.tracking.window import Window

_CONTRADICTIONS = (Reason.UNCONFIRMED, Reason.SCENE_CHANGED)


class Navigator:
    """One thread may `locate`; any may use `estimator` and `arbiter` while it holds `lock`."""

    def __init__(
        self,
        localizer: Follower,
        settings: LocalizationSettings,
        lock: AbstractContextManager[object] | None = None,
        clock: Callable[[], int] | None = None,
    ) -> None:
        """`clock` tells the present in the stamps' time. With none, each result is on time."""
        expect("localizer", localizer, Follower)
        expect("settings", settings, LocalizationSettings)
        self.localizer, self._settings, self._clock = localizer, settings, clock
        self.estimator, self.lock = Estimator(settings), lock or nullcontext()
        self.arbiter = self.estimator.arbiter
        self._epoch = self._located_in = 0
        if settings.max_sigma:
            localizer.relocalizer.max_sigma = settings.max_sigma
        self.reset()

    @property
    def is_current(self) -> bool:
        """Whether there has been no reset since work on the last frame began."""
        return self._located_in == self._epoch

    def reset(self, hint: Pose | None = None) -> None:
        """Drop all that is known. A hint, map_from_base, helps to choose between look-alikes."""
        with self.lock:
            self.arbiter.reset()
            self._window = Window(self.localizer.relocalizer)
            self._pictures: dict[str, Pictures] = defaultdict(Pictures)
            self._frozen: dict[str, str] = {}
            self._hint = hint and Hint(hint)
            self._latest: Pose | None = None
            self._epoch += 1

    def restart_clock(self) -> None:
        """The bag has looped, or the clock was set back."""
        with self.lock:
            self.arbiter.restart_clock()
            self.reset()

    def suggest(self, hint: Pose) -> None:
        """A hint that the estimate bears out changes nothing; one that it contradicts starts afresh."""
        expect("hint", hint, Pose)
        with self.lock:
            if self._latest is None or not Hint(hint).agrees_with(self._latest):
                self.reset(hint)

    def locate(self, frame: Frame) -> Result:
        expect("frame", frame, Frame)
        with self.lock:
            camera = frame.camera_name
            if self.arbiter.pace.runs_backward(camera, frame.stamp):
                self.restart_clock()
            self.arbiter.pace.add(camera, frame.stamp)
            reading = self.arbiter.sense(frame.stamp, frame.odom_from_base)
            pictures, self._located_in = self._pictures[camera], self._epoch
        result: Result
        if self._settings.cold:
            result = self._weighed(frame, reading, self.localizer.cold(frame))
        elif pictures.is_frozen(frame, reading):
            result = Refusal(Reason.FROZEN)
        elif standing := pictures.standing_refusal(frame, reading):
            result = standing
        else:
            waited, result = self._age_of(frame), self._looked_at(frame, reading)
            pictures.note(frame, reading, result, self._age_of(frame) - waited)
        with self.lock:
            self.arbiter.pace.answered(self._age_of(frame))
            belief = self.estimator.belief(frame.stamp, frame.odom_from_base)
            self._note_freezing(camera, result)
            self._latest = belief.map_from_base if belief else None
        return result

    def suspects(self) -> list[str]:
        """Which sensors are in doubt now, and why."""
        with self.lock:
            return [*self._frozen.values(), *self.arbiter.suspects()]

    def _age_of(self, frame: Frame) -> int:
        with self.lock:
            return self._clock() - frame.stamp if self._clock else 0

    def _note_freezing(self, camera: str, result: Result) -> None:
        if not (isinstance(result, Refusal) and result.reason is Reason.FROZEN):
            self._frozen.pop(camera, None)
        elif camera not in self._frozen:
            self._frozen[camera] = f"{result.reason.value} ({camera})"
            self.arbiter.events.append(Event(self._frozen[camera]))

    def _looked_at(self, frame: Frame, reading: Reading | None) -> Result:
        with self.lock:
            hint, window = self._hint, self._window
            prior = hint.prior(frame, reading) if hint else self._prior(frame, reading)
            odometer = self.arbiter.odometer.copy()
        seen = self.localizer.locate(frame, prior, window.leads(frame, reading, odometer))
        if prior and isinstance(seen, Refusal) and seen.reason is Reason.AMBIGUOUS:
            self._review(prior, frame, reading, seen.evidence)
        result = self._weighed(frame, reading, window.add(frame, reading, odometer, seen, prior))
        if isinstance(result, Refusal) and result.reason in _CONTRADICTIONS:
            self.localizer.forget(frame.camera_name)
            if isinstance(seen, Fix) and seen.stage == "tracked":
                return self._looked_at(frame, reading)  # flow sees only what it follows
        return result

    def _review(
        self, prior: Prior, frame: Frame, reading: Reading | None, evidence: Evidence
    ) -> None:
        """A hint that has lost would only stand in the right place's way. An estimate must fall silent."""
        if (leader := evidence.refined) and is_outvoted(prior, evidence):
            elsewhere = Fix(leader.pose, prior.covariance, 0, "", evidence, leader.scene_distance)
            with self.lock:
                if self.is_current:
                    self._hint = None
                    self.arbiter.object_to(
                        Measurement.of(elsewhere, frame, reading), Doubt.LOOK_ALIKE
                    )

    def _prior(self, frame: Frame, reading: Reading | None) -> Prior | None:
        expected = self.estimator.expected(frame.camera_name, frame.stamp, reading)
        if expected is None:
            return None
        pose, covariance, limits = expected
        # The wider a prior is spread, the less it says for any one place.
        spread = max(1.0, largest_sigmas(covariance)[0] / limits[0])
        nats = max(0.0, Prior.nats - 6 * math.log(spread))
        return Prior(*rig.mounted(pose, covariance, frame.base_from_camera), nats)

    def _weighed(self, frame: Frame, reading: Reading | None, result: Result) -> Result:
        """What a camera saw, held against everything else that is known."""
        if self._has_scene_moved(frame, result):
            return Refusal(Reason.SCENE_CHANGED, result.evidence)
        if isinstance(result, Refusal):
            return result
        level = planar.on_the_floor(result, frame) if self._settings.planar else result
        measured = Measurement.of(level or result, frame, reading)
        if self._settings.planar:
            measured = replace(measured, covariance=measured.covariance * planar.UNCOUPLED)
        with self.lock:
            if not self.is_current:
                reason: Reason | None = Reason.UNCONFIRMED
            elif level is None:
                self.arbiter.object_to(measured, Doubt.OFF_THE_FLOOR)
                reason = Reason.OFF_THE_FLOOR
            elif self._settings.cold:
                self.arbiter.adopt(measured)
                reason = None
            else:
                reason = self.arbiter.offer(measured)
            if reason:
                return Refusal(reason, result.evidence)
            self._hint = None
        return level or result

    def _has_scene_moved(self, frame: Frame, result: Result) -> bool:
        """Whether the image's leading pose has left the reckoned one, while its background has not."""
        leader, mount = result.evidence.refined, frame.base_from_camera
        if self._settings.cold or leader is None:
            return False
        with self.lock:
            reckoned = self.arbiter.contradicted(leader.pose @ mount.inverse())
        if reckoned is None or not background.bears_out(result.evidence, reckoned @ mount):
            return False
        with self.lock:
            self.arbiter.scene_moved(frame.camera_name)
        return True
