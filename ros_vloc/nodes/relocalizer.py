"""vloc_relocalizer: a lifecycle node that turns the newest frame into a pose, or says why not."""

from __future__ import annotations

import logging
import threading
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
from ros_vloc.nodes.slow_service import slow_service
from ros_vloc.nodes.topics import advertise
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
#: Seconds. Nav2's lifecycle manager gives up on a transition after five.
TRANSITION_TIME = 3.0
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
        self._failure = ""
        self._state: State | None = None
        self._problem_log = ProblemLog()
        self._pipeline = Pipeline(self, settings, self._localization, self._frames, cameras)
        self._autostart = settings.autostart
        #: Stands for the load that is wanted; one that finishes when it no longer is, is dropped.
        self._wanted, self._changing = object(), threading.Lock()
        self._survive_bad_transitions()
        if settings.autostart:
            self.trigger_configure()
            if self._failure:
                self.close()
                raise VlocError(self._failure)
            self.trigger_activate()
        self._diagnostics = advertise(self, DiagnosticArray, "/diagnostics", 10)
        self._state_topic = advertise(self, String, "~/state", LATCHED)
        self.create_subscription(PoseWithCovarianceStamped, "initialpose", self._hint, 1)
        self.create_service(Trigger, "~/relocalize", self._relocalize)
        slow_service(self, "~/load_map", self._load_map)
        steady_timer(self, 1 / settings.tf_rate, self._tick)
        steady_timer(self, 1.0, self._report)

    def on_configure(self, _state: Any) -> Any:
        """A first load builds engines for minutes; under a manager it goes on after the reply."""
        wanted = self._wanted = object()
        self._failure = ""

        def load() -> None:
            try:
                self._load(wanted)
            except VlocError as error:
                self._failure = str(error)

        loading = threading.Thread(target=load, daemon=True)
        loading.start()
        loading.join(None if self._autostart else TRANSITION_TIME)
        return (
            TransitionCallbackReturn.FAILURE if self._failure else TransitionCallbackReturn.SUCCESS
        )

    def on_activate(self, _state: Any) -> Any:
        self._pipeline.set_active(True)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, _state: Any) -> Any:
        self._pipeline.set_active(False)
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, _state: Any) -> Any:
        with self._changing:
            self._wanted = object()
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

    def _survive_bad_transitions(self) -> None:
        """Before Kilted, rclpy raises on a transition that the state does not allow."""
        service = next(s for s in self.services if s.srv_name.endswith("/change_state"))
        change_state = service.callback

        def answer(request: Any, response: Any) -> Any:
            try:
                response = change_state(request, response)
            except RuntimeError as error:
                log.error("%s", error)
                response.success = False
            if self._autostart and not response.success:
                log.warning("this node starts itself; under a manager, set autostart to false")
            return response

        service.callback = answer

    def _load(self, wanted: object) -> str:
        """Raises only VlocError: rclpy would drop any error of a transition without a word."""
        path = self.get_parameter("map").value
        if not path or not isinstance(path, str):
            raise VlocError("set the parameter `map` to a map's file")
        try:
            map_ = Map(path)
            if not map_.header.scaled:
                map_.close()
                raise VlocError(
                    f"{path} has no scale, so no robot can drive by it; give it one with `vloc transform`"
                )
            localizer = Localizer(map_, self._runtime, self._localization)
            # Most likely the camera that frames will come from.
            localizer.prepare(map_.keyframe(0).camera)
        except VlocError:
            raise
        except Exception as error:
            log.exception("unexpected error while loading %s", path)
            raise VlocError(f"cannot load {path}: {error!r}") from error
        with self._changing:
            if wanted is self._wanted:
                self._pipeline.use(localizer)
                self._failure = ""
        log.info("loaded %s: %d keyframes", map_.path, len(map_))
        return f"loaded {map_.path}"

    def _load_map(self) -> str:
        try:
            self._wanted = object()
            return self._load(self._wanted)
        except VlocError as error:
            in_use = "map" in self._pipeline.values()
            raise VlocError(f"{error}{'; the old map is still in use' * in_use}") from error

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
        failure = self._failure or self._pipeline.failure
        problems = [failure] if failure else self._pipeline.problems()
        summary = (
            state.value if self._pipeline.active else f"{state.value} (the node is not active)"
        )
        values = {"state": state.value, **self._pipeline.values()}
        if self._pipeline.active and "map" not in values and not failure:
            summary += " (the map is still loading)"
        if state is not State.TRACKING and isinstance(tally.last, Refusal):
            summary += f": {tally.last.reason.value}"
        level = DiagnosticStatus.ERROR if failure else _LEVELS.get(state, DiagnosticStatus.WARN)
        self._diagnostics.publish(diagnostics(self, level, summary, problems, values))
        self._problem_log.update(problems)
        self._pipeline.show()


def main() -> None:
    run(NAME, RelocalizerNode)
