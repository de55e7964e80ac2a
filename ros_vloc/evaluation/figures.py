"""A run's figures. A frame with no fix counts against recall; errors are those of the fixes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ros_vloc.evaluation.layout import level_axes
from ros_vloc.evaluation.records import Record
from ros_vloc.evaluation.weak_places import weak_places
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import CHI2_95
from ros_vloc.settings import EvaluationSettings

Figures = dict[str, Any]
#: Metres and degrees.
THRESHOLDS = {
    "1cm_1deg": (0.01, 1),
    "5cm_5deg": (0.05, 5),
    "25cm_2deg": (0.25, 2),
    "25cm_5deg": (0.25, 5),
    "50cm_5deg": (0.5, 5),
    "5m_10deg": (5, 10),
}
#: A longer step between frames, in usual steps, is a pause in the recording.
PAUSE_PERIODS = 2


def spread_of(values: Sequence[float] | np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    numbers = np.asarray(values, float)
    q1, median, q3, p95, most = map(float, np.percentile(numbers, (25, 50, 75, 95, 100)))
    return {
        "q1": q1,
        "median": median,
        "q3": q3,
        "p95": p95,
        "max": most,
        "mean": float(numbers.mean()),
        "rmse": float(np.sqrt(np.mean(numbers**2))),
    }


def clock_of(records: Sequence[Record]) -> np.ndarray:
    """Seconds since the first frame. Time only counts forwards, though a bag's stamps may not."""
    steps = np.maximum(np.diff([record.stamp for record in records]), 0)
    return np.asarray(np.r_[0, steps.cumsum()] / SECOND)


def figures_of(records: Sequence[Record], up: str, tolerance: float) -> Figures:
    """`tolerance` is the error in metres that makes a fix wrong, at the map's usual distance."""
    fixed, clock = [record for record in records if record.pose], clock_of(records)
    has_fix, steps = [record.pose is not None for record in records], np.diff(clock)
    # Cameras that fire together add steps of nothing.
    period = float(np.median(steps[steps > 0])) if steps.any() else 0.0
    unpaused = np.r_[0, np.minimum(steps, PAUSE_PERIODS * period).cumsum()]
    stages = sorted({stage for record in records for stage in record.stages})
    figures: Figures = {
        "frames": len(records),
        "fixes": len(fixed),
        "coverage": len(fixed) / len(records),
        "stages": dict(Counter(record.outcome for record in fixed)),
        "refusals": dict(Counter(record.outcome for record in records if not record.pose)),
        "time_to_first_fix_s": float(clock[has_fix][0]) if fixed else None,
        "longest_gap_s": _longest_gap(clock, has_fix),
        "longest_outage_s": _longest_gap(unpaused, has_fix),
        "period_s": period,
        "longest_step_s": float(steps.max(initial=0)),
        "latency_ms": spread_of([1000 * record.seconds for record in records]),
        "stage_ms": {
            stage: 1000 * float(np.mean([r.stages.get(stage, 0) for r in records]))
            for stage in stages
        },
        "odometry_disagreement": _against_odometry(fixed),
        "weak_places": weak_places(records, up, tolerance),
    }
    judged = [record for record in records if record.truth]
    if not judged:
        return figures
    return (
        figures
        | accuracy_of(judged, up)
        | {"covariance": _calibration([r for r in judged if r.pose])}
    )


def _longest_gap(clock: np.ndarray, has_fix: list[bool]) -> float:
    return float(np.diff([0, *clock[has_fix], clock[-1]]).max())


def accuracy_of(records: Sequence[Record], up: str) -> Figures:
    """Of records that all have a truth."""
    errors = np.array([record.error for record in records])
    pairs = [(record.pose, record.truth) for record in records if record.pose and record.truth]
    level = np.array([pose.translation - truth.translation for pose, truth in pairs]).reshape(
        -1, 3
    )[:, level_axes(up)]
    cosines = [pose.rotation[:, 2] @ truth.rotation[:, 2] for pose, truth in pairs]
    aims = np.degrees(np.arccos(np.clip(cosines, -1, 1)))
    finite = np.isfinite(errors[:, 0])
    ranks = np.array([record.first_right for record in records])
    return {
        "frames_with_truth": len(records),
        "fixes_with_truth": len(pairs),
        "recall": {
            name: float(np.mean(np.all(errors <= limit, axis=1)))
            for name, limit in THRESHOLDS.items()
        },
        "wrong": sum(record.is_wrong for record in records),
        "position_error_m": spread_of(errors[finite, 0]),
        "angle_error_deg": spread_of(errors[finite, 1]),
        "direction_error_deg": spread_of(aims),
        "horizontal_error_m": spread_of(np.linalg.norm(level, axis=1)),
        "mean_abs_dx_plus_dy_m": float(np.abs(level).sum(axis=1).mean()) if pairs else None,
        "retrieval_top_k": {str(k): float(np.mean(ranks < k)) for k in (1, 2, 5, 10)},
    }


def _calibration(fixed: Sequence[Record]) -> Figures | None:
    if not fixed:
        return None
    return {
        "truth_within_95_percent_region": float(np.mean([r.surprise < CHI2_95 for r in fixed])),
        "median_position_sigma_m": float(np.median([record.sigma for record in fixed])),
    }


def _against_odometry(fixed: Sequence[Record]) -> Figures | None:
    """How the motion from each fix to the next differs from odometry's."""
    gaps = [
        (a.pose.inverse() @ b.pose).distance_to(a.odom_from_camera.inverse() @ b.odom_from_camera)
        for a, b in zip(fixed, fixed[1:], strict=False)
        if a.pose and b.pose and a.odom_from_camera and b.odom_from_camera
    ]
    return (
        {
            "position_m": spread_of([g[0] for g in gaps]),
            "angle_deg": spread_of([g[1] for g in gaps]),
        }
        if gaps
        else None
    )


def fitting_threshold(tolerance: float) -> str:
    """The recall threshold that suits the scene's scale: 5 cm indoors, and more from the air."""
    return next(
        (n for n in ("5cm_5deg", "50cm_5deg") if THRESHOLDS[n][0] >= tolerance / 20), "5m_10deg"
    )


def summarise(figures: Figures) -> str:
    lines, threshold = [], fitting_threshold(figures["tolerance_m"])
    for mode, run in figures["runs"].items():
        line = f"{mode}: {run['fixes']} of {run['frames']} frames got a fix, {run['latency_ms']['mean']:.1f} ms each"
        if "recall" in run:
            metres, degrees = THRESHOLDS[threshold]
            line += (
                f"; {100 * run['recall'][threshold]:.0f}% within {100 * metres:g} cm and {degrees}°"
            )
            line += f", {run['wrong']} wrong"
        if run.get("position_error_m"):
            metres, degrees = run["position_error_m"]["median"], run["angle_error_deg"]["median"]
            line += f"; median error {100 * metres:.2f} cm, {degrees:.2f}°"
        lines += [
            line,
            *(f"  {count} refused: {reason}" for reason, count in run["refusals"].items()),
        ]
    verdict = figures["verdict"]
    lines += [f"{verdict['headline']}. {verdict['next_step']}", f"  {verdict['command']}"]
    return "\n".join(lines)


@dataclass(frozen=True)
class Check:
    """One figure of one run, against its limit."""

    run: str
    #: The limit's setting.
    key: str
    name: str
    #: None for want of ground truth or of fixes.
    value: float | None
    limit: float

    @property
    def is_ceiling(self) -> bool:
        return self.key.startswith("max")

    @property
    def holds(self) -> bool | None:
        if self.value is None:
            return None
        return self.value <= self.limit if self.is_ceiling else self.value >= self.limit


def checks_of(runs: Mapping[str, Figures], limits: EvaluationSettings) -> list[Check]:
    """For each limit that is set."""
    unset = EvaluationSettings()
    return [
        Check(mode, key, name, value, getattr(limits, key))
        for mode, run in runs.items()
        for key, name, value in (
            ("min_recall", "recall", run.get("recall", {}).get("5cm_5deg")),
            ("min_coverage", "coverage", run["coverage"]),
            ("max_wrong", "count of wrong fixes", run.get("wrong")),
            ("max_median_error", "median error", (run.get("position_error_m") or {}).get("median")),
            ("max_gap", "longest gap", run["longest_gap_s"]),
        )
        if getattr(limits, key) != getattr(unset, key)
    ]


def broken_limits(figures: Figures, limits: EvaluationSettings) -> list[str]:
    """A limit that needs ground truth is broken if there is none: it cannot be shown to hold."""
    return [
        f"{c.run}: the {c.name} is unknown, for want of ground truth or of fixes"
        if c.value is None
        else f"{c.run}: the {c.name} is {c.value:.3g}, {'over' if c.is_ceiling else 'under'} the limit of {c.limit:g}"
        for c in checks_of(figures["runs"], limits)
        if not c.holds
    ]
