"""vloc_relocalizer: a lifecycle node that turns the newest frame into a pose, or says why not."""

from __future__ import annotations

import logging
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_msgs.msg import String
from std_srvs.srv import Trigger

from ros_vloc.errors import VlocError
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.nodes.conversions import diagnostics
from ros_vloc.nodes.inputs import LATCHED, declare_cameras, steady_timer
from ros_vloc.nodes.parameters import declare, refuse_unknown
from ros_vloc.nodes.pipeline import Pipeline
from ros_vloc.nodes.problem_log import ProblemLog
from ros_vloc.nodes.run import run
from ros_vloc.relocalization.result import Refusal
from ros_vloc.settings import (
    FrameSettings,
    LocalizationSettings,
    RelocalizerSettings,
    RuntimeSettings,
)
from ros_vloc.sources.messages import frame_name, pose_of
from ros_vloc.store.reader import Map
from ros_vloc.tracking.estimator import State

log = logging.getLogger(__name__)

NAME = "vloc_relocalizer"
_LEVELS = {State.TRACKING: DiagnosticStatus.OK, State.LOST: DiagnosticStatus.ERROR}


class RelocalizerNode(LifecycleNode):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(NAME, **options)
        settings, self._localization = (
            declare(self, RelocalizerSettings),
            declare(self, LocalizationSettings),
        )
        self._frames, self._runtime = (
            declare(self, FrameSettings),
            declare(self, RuntimeSettings).runtime,
        )
        cameras = declare_cameras(self, settings.cameras)
        refuse_unknown(self)
        self._failure: VlocError | None = None
        self._state: State | None = None
        self._problem_log = ProblemLog()
        self._pipeline = Pipeline(self, settings, self._localization, self._frames, cameras)
        if settings.autostart:
            self.trigger_configure()
            if self._failure:
                self.close()
                raise self._failure
            self.trigger_activate()
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._state_topic = self.create_publisher(String, "~/state", LATCHED)
        self.create_subscription(PoseWithCovarianceStamped, "initialpose", self._hint, 1)
        self.create_service(Trigger, "~/relocalize", self._relocalize)
        self.create_service(Trigger, "~/load_map", self._load_map)
        steady_timer(self, 1 / settings.tf_rate, self._tick)
        steady_timer(self, 1.0, self._report)

    def on_configure(self, _state: Any) -> Any:
        try:
            self._load()
        except VlocError as error:
            self._failure = error
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, _state: Any) -> Any:
        self._pipeline.set_active(True)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, _state: Any) -> Any:
        self._pipeline.set_active(False)
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, _state: Any) -> Any:
        self._pipeline.use(None)
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> Any:
        self._pipeline.set_active(False)
        return self.on_cleanup(state)

    def done(self) -> bool:
        self._pipeline.worker.check()
        return False

    def close(self) -> None:
        self._pipeline.worker.stop()

    def _load(self) -> str:
        path = self.get_parameter("map").value
        if not path or not isinstance(path, str):
            raise VlocError("set the parameter `map` to a map's file")
        map_ = Map(path)
        localizer = Localizer(map_, self._runtime, self._localization)
        localizer.prepare(
            map_.keyframe(0).camera
        )  # most likely the camera that frames will come from
        self._pipeline.use(localizer)
        self._failure = None
        log.info("loaded %s: %d keyframes", map_.path, len(map_))
        return f"loaded {map_.path}"

    def _load_map(self, _request: Any, response: Any) -> Any:
        try:
            response.message, response.success = self._load(), True
        except VlocError as error:
            response.message = f"{error}; the old map is still in use"
        self._tick()
        return response

    def _relocalize(self, _request: Any, response: Any) -> Any:
        response.success = self._pipeline.relocalize()
        response.message = "searching" if response.success else "the node is not active"
        self._tick()
        return response

    def _hint(self, message: Any) -> None:
        try:
            hint = pose_of(message)
            if frame_name(message.header.frame_id) != self._frames.map_frame:
                raise VlocError(f"it is not in the frame {self._frames.map_frame}")
        except VlocError as error:
            log.warning("ignoring initialpose: %s", error)
            return
        # Nav2's commander sends the origin, with no covariance, when it has no idea.
        if hint.translation.any() or message.pose.covariance.any():
            self._pipeline.suggest(hint)

    def _tick(self) -> None:
        state = self._pipeline.broadcast()
        if state is not self._state:
            self._state = state
            self._state_topic.publish(String(data=state.value))
            self._report()

    def _report(self) -> None:
        state, tally = self._state or State.SEARCHING, self._pipeline.tally
        problems = [str(self._failure)] if self._failure else self._pipeline.problems()
        summary = (
            state.value if self._pipeline.active else f"{state.value} (the node is not active)"
        )
        if state is not State.TRACKING and isinstance(tally.last, Refusal):
            summary += f": {tally.last.reason.value}"
        values = {"state": state.value, **self._pipeline.values()}
        self._diagnostics.publish(
            diagnostics(self, _LEVELS.get(state, DiagnosticStatus.WARN), summary, problems, values)
        )
        self._problem_log.update(problems)
        self._pipeline.show()


def main() -> None:
    run(NAME, RelocalizerNode)
