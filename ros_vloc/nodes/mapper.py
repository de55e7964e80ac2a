"""vloc_mapper: commits keyframes as the robot drives, and finishes the map when asked or stopped."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from ros_vloc.errors import MapError, VlocError
from ros_vloc.geometry.frame import Frame
from ros_vloc.jobs.building import MapBuilder
from ros_vloc.nodes.conversions import diagnostics
from ros_vloc.nodes.inputs import Inputs, declare_cameras, steady_timer
from ros_vloc.nodes.parameters import declare, refuse_unknown
from ros_vloc.nodes.problem_log import ProblemLog
from ros_vloc.nodes.run import Worker, run
from ros_vloc.nodes.slow_service import slow_service
from ros_vloc.nodes.topics import advertise
from ros_vloc.progress import logged
from ros_vloc.settings import FrameSettings, MapperSettings, MappingSettings, RuntimeSettings
from ros_vloc.sources.camera_input import CameraInput

log = logging.getLogger(__name__)

NAME = "vloc_mapper"
MAX_QUEUED_FRAMES = 120


class MapperNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(NAME, **options)
        settings, mapping = declare(self, MapperSettings), declare(self, MappingSettings)
        frames, runtime = declare(self, FrameSettings), declare(self, RuntimeSettings).runtime
        cameras = declare_cameras(self, settings.cameras)
        refuse_unknown(self)
        if not settings.map:
            raise VlocError("set the parameter `map` to the file to write")
        self._queue: queue.Queue[Callable[[], Frame]] = queue.Queue(MAX_QUEUED_FRAMES)
        self._finished, self._dropped, self._write_fault = False, 0, ""
        #: Held while the map is being finished, which takes no more frames.
        self._saving = threading.Lock()
        self._problem_log = ProblemLog()
        source = "" if settings.extend else settings.pose_source
        self._inputs = Inputs(
            self,
            cameras,
            frames,
            self._image,
            self._release,
            source,
            mapping.depth,
            every_frame=True,
        )
        recording = time.strftime("live-%Y%m%d-%H%M%S")
        self._builder = MapBuilder(
            settings.map,
            recording,
            mapping,
            runtime,
            extend=settings.map if settings.extend else None,
        )
        self._diagnostics = advertise(self, DiagnosticArray, "/diagnostics", 10)
        slow_service(self, "~/save", self._save)
        steady_timer(self, 1.0, self._report)
        self._worker = Worker(self._step)
        log.info("mapping into %s", self._builder.path)

    def done(self) -> bool:
        self._worker.check()
        return False

    def close(self) -> None:
        with self._saving:
            try:
                self._worker.check()
                if not self._finished:
                    self._finish()
            finally:
                self._worker.stop()
                self._builder.close()

    @property
    def _state(self) -> str:
        return "finished" if self._finished else "saving" if self._saving.locked() else "mapping"

    def _image(self, camera: CameraInput, message: Any) -> None:
        if self._state == "mapping":
            self._inputs.synchroniser.add_image(camera, message)
            self._release()

    def _release(self, flush: bool = False) -> None:
        if self._state != "mapping" and not flush:
            return
        for decode in self._inputs.synchroniser.ready(flush):
            try:
                self._queue.put_nowait(decode)
            except queue.Full:
                self._dropped += 1

    def _step(self) -> None:
        with suppress(queue.Empty):
            decode = self._queue.get(timeout=0.1)
            try:
                self._add(decode)
            finally:
                self._queue.task_done()

    def _add(self, decode: Callable[[], Frame]) -> None:
        try:
            frame = decode()
        except VlocError as error:
            with self._inputs.lock:
                self._inputs.synchroniser.faults.add(error)
            return
        before = self._builder.keyframes
        try:
            self._builder.add(frame)
        except MapError:  # the map being extended; the keyframes so far are kept
            raise
        except VlocError as error:  # a full disk may yet be cleared, so the node carries on
            self._write_fault = str(error)
        if self._builder.keyframes > before:
            self._write_fault = ""

    def _finish(self) -> str:
        with self._inputs.lock:
            self._release(flush=True)
        while self._queue.unfinished_tasks:
            self._worker.check()
            time.sleep(0.02)
        log.info("finishing the map from %d keyframes", self._builder.keyframes)
        try:
            summary = self._builder.finish(logged, self._inputs.synchroniser.fixed_frame)
        except VlocError as error:
            kept = f"The keyframes are kept in {self._builder.draft_path}"
            advice = kept if self._builder.keyframes else "; ".join(self._inputs.problems())
            raise VlocError(f"{error}. {advice}") from error
        self._finished = True
        log.info("%s", summary)
        return summary

    def _save(self) -> str:
        with self._saving:
            if self._finished:
                return f"{self._builder.path} is already finished"
            try:
                return self._finish()
            except VlocError as error:
                raise VlocError(f"{error}. Still mapping") from error

    def _report(self) -> None:
        state, problems = self._state, []
        if state == "mapping":
            problems = [*filter(None, [self._write_fault]), *self._inputs.problems()]
        values = {
            "state": state,
            "keyframes": self._builder.keyframes,
            "dropped frames": self._dropped,
        }
        values |= {
            f"frames {verdict.value}": count
            for verdict, count in dict(self._builder.skipped).items()
        }
        level = DiagnosticStatus.ERROR if self._write_fault else DiagnosticStatus.OK
        self._diagnostics.publish(diagnostics(self, level, state, problems, values))
        self._problem_log.update(problems)


def main() -> None:
    run(NAME, MapperNode, linger=0.5)
