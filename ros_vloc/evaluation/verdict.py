"""Whether a run is fit to drive by, against which limits, and the one thing to do next."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import asdict, fields, replace
from pathlib import Path

from ros_vloc.evaluation.figures import Check, Figures, checks_of
from ros_vloc.relocalization.result import Reason
from ros_vloc.settings import EvaluationSettings
from ros_vloc.sources.source import Request

#: The limits that stand in for those that the user did not give.
USUAL = EvaluationSettings(max_wrong=0, min_coverage=0.9, max_gap=2.0)
#: A sparse recording may go this many of its frames without a fix, however long that takes.
USUAL_GAP_FRAMES = 3
#: With truth for a smaller share of the fixes, finding none wrong proves little.
CHECKED_SHARE = 0.5
#: Refusals that more mapping would not cure: the camera, its clock or the odometry is at fault.
OF_THE_RECORDING = (
    Reason.FEATURELESS,
    Reason.MIRRORED,
    Reason.UNCONFIRMED,
    Reason.FROZEN,
    Reason.MOUNT,
)


def verdict_of(figures: Figures, limits: EvaluationSettings, request: Request) -> Figures:
    """`fit` is None when no limit is broken, but one cannot be checked."""
    given = checks_of(figures["runs"], limits)
    keys = {check.key for check in given}
    usual = [check for check in _usual_checks(figures["runs"]) if check.key not in keys]
    checks = [_unless_unchecked(check, figures["runs"][check.run]) for check in given + usual]
    checks.sort(key=lambda check: check.key != "max_wrong")
    broken = [check for check in checks if check.holds is False]
    fit = False if broken else None if any(check.holds is None for check in checks) else True
    fit = fit if figures["scaled"] else False
    why, command = _next_step(figures, fit, broken, request)
    return {
        "fit": fit,
        "headline": {
            True: "Fit to drive by",
            False: "Not fit to drive by",
            None: "Not proven: too little ground truth",
        }[fit],
        "checks": [asdict(c) | {"holds": c.holds, "given": c.key in keys} for c in checks],
        "next_step": why,
        "command": shlex.join(command),
    }


def _usual_checks(runs: Figures) -> list[Check]:
    """A robot drives by tracking but starts cold, so a wrong fix counts in either run."""
    driven = "tracking" if "tracking" in runs else "cold"
    period = runs[driven]["period_s"]
    usual = replace(USUAL, max_gap=max(USUAL.max_gap, round(USUAL_GAP_FRAMES * period, 1)))
    # A pause in the recording is no fault of the map's.
    unpaused = {
        mode: run | {"longest_gap_s": run["longest_outage_s"]} for mode, run in runs.items()
    }
    return [c for c in checks_of(unpaused, usual) if c.run == driven or c.key == "max_wrong"]


def _unless_unchecked(check: Check, run: Figures) -> Check:
    unchecked = run.get("fixes_with_truth", 0) < CHECKED_SHARE * run["fixes"]
    return (
        replace(check, value=None)
        if check.key == "max_wrong" and check.holds and unchecked
        else check
    )


def _next_step(
    figures: Figures, fit: bool | None, broken: list[Check], request: Request
) -> tuple[str, list[str]]:
    map_, source, options = figures["map"], figures["source"], _source_options(request)
    new_map = ["-o", str(Path(map_).with_name(f"{Path(map_).stem}-new.db"))]
    posed = {"poses": request.poses, "posed_frame": request.posed_frame}
    truth = _options({name: value for name, value in posed.items() if value})
    doctor = ["vloc", "doctor", source, "--map", map_, *options, *truth]
    again = ["vloc", "evaluate", map_, source, "-o", figures["folder"]]
    forget = ["vloc", "remove", map_, "--unseen-in", source, *new_map, *options]
    if not figures["scaled"]:
        return (
            "The map has no scale. Give it the distance between two keyframes that its viewer shows.",
            ["vloc", "transform", map_, "--distance", "KEYFRAME", "KEYFRAME", "METRES", *new_map],
        )
    if fit:
        launch = ["ros2", "launch", "ros_vloc", "relocalizing.launch.xml", f"map:={map_}"]
        return (
            "Run it on the robot, with your camera's topics.",
            [*launch, "image:=IMAGE_TOPIC", "camera_info:=INFO_TOPIC"],
        )
    if fit is None:
        return (
            "A wrong fix would go unseen. Name a topic or a file with the camera's true poses.",
            [*again, *options, "--poses", "TOPIC_OR_FILE"],
        )
    run, wrong = figures["runs"][broken[0].run], broken[0].key == "max_wrong"
    if not run["fixes"]:
        return "No frame got a fix. Check the camera, and that this is the mapped place.", doctor
    if wrong and run["wrong"] > run["fixes_with_truth"] / 2:
        return (
            "Most fixes are wrong, so suspect the ground truth: it must be in the map's frame, "
            "on the camera's clock.",
            doctor,
        )
    if wrong:
        return (
            "Look at the wrong fixes. If things have moved since mapping, drop them from the map.",
            forget,
        )
    reason = _reason_to_blame(broken[0], run)
    why = f"The commonest refusal is that {reason.value}." if reason else "The fixes are rough."
    if broken[0].key == "max_gap" and (not reason or run["longest_outage_s"] <= broken[0].limit):
        return "The gap is the recording's own: it has no frames there. Check it.", doctor
    if reason is Reason.AMBIGUOUS:
        return (
            f"{why} Put something distinctive in view there, record it, and add that to the map.",
            ["vloc", "extend", map_, "NEW_RECORDING", *new_map, *options],
        )
    if reason in OF_THE_RECORDING:
        return f"{why} Check the camera and the recording.", doctor
    if reason is Reason.CALIBRATION:
        return (
            f"{why} Calibrate the camera again, and evaluate with the new file.",
            [*again, *options, *truth, "--calibration", "NEW_CALIBRATION.yaml"],
        )
    if reason is Reason.OFF_THE_FLOOR:
        return f"{why} See that z is up, and the floor at 0.", ["vloc", "view", map_]
    if reason is Reason.SCENE_CHANGED:
        return f"{why} Drop what has gone from the map.", forget
    return (
        f"{why} Add this recording to the map, then evaluate the new map on another.",
        ["vloc", "extend", map_, source, *new_map, *options],
    )


def _reason_to_blame(check: Check, run: Figures) -> Reason | None:
    """The commonest refusal, unless rough fixes did more to break the limit."""
    rough = check.key == "max_median_error" or (
        check.key == "min_recall" and run["coverage"] - check.value > 1 - run["coverage"]
    )
    commonest = Counter[str](run["refusals"]).most_common(1)
    return Reason[commonest[0][0].upper()] if commonest and not rough else None


def _source_options(request: Request) -> list[str]:
    """The options that make a command read the recording as this evaluation did."""
    changed = {
        field.name: getattr(settings, field.name)
        for settings in (request.camera, request.frames)
        for field in fields(settings)
        if getattr(settings, field.name) != field.default
    }
    named = {
        "camera_info": request.info_topic,
        "depth_topic": request.depth_topic,
        "tf": request.tf_topic,
    }
    topics = [f"--image-topic={topic}" for topic in request.image_topics]
    return [*topics, *_options({name: v for name, v in named.items() if v} | changed)]


def _options(values: dict[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
