"""One real replay, and changes that make of it the runs that a report must cope with."""

from dataclasses import replace

import numpy as np

from ros_vloc.evaluation.records import record_run
from ros_vloc.evaluation.replay import replay
from ros_vloc.evaluation.report import write_report
from ros_vloc.relocalization.result import Refusal
from ros_vloc.settings import EvaluationSettings, LocalizationSettings
from ros_vloc.sources.source import Request
from ros_vloc.store.reader import Map
from tools.cases import localizer_of

HOSTILE = "<img src=x onerror=alert(1)> it's <!--<script>"
FACTS = {"source": HOSTILE, "runtime": "opencv", "left_out": [HOSTILE], "source_is_in_map": False}


def steps_of(map_path, frames):
    return list(replay(localizer_of(map_path), frames, LocalizationSettings(cold=True)))


def blind(step):
    return replace(step, frame=replace(step.frame, map_from_camera=None))


def off_by(metres):
    def change(step):
        pose = step.result.map_from_camera.moved(np.array([metres, 0, 0, 0, 0, 0]))
        return replace(step, result=replace(step.result, map_from_camera=pose))

    return change


def refused(reason):
    return lambda step: replace(step, result=Refusal(reason, step.result.evidence), state="lost")


def report_of(folder, map_path, steps, settings=None, request=None):
    """`steps` has a list for each run."""
    with Map(map_path) as map_:
        runs = {mode: record_run(map_, each, len(each)) for mode, each in steps.items()}
        return write_report(
            folder, map_, runs, settings or EvaluationSettings(), request or Request(), FACTS
        )
