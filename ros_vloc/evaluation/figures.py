"""A run's figures. A frame with no fix counts against recall; errors are those of the fixes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ros_vloc.evaluation.records import Record
from ros_vloc.geometry.frame import SECOND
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
#: The 95th percentile of chi-squared with six degrees of freedom.
CHI2_95 = 12.592
WEAK_CELL_METRES, WEAK_SHARE, WEAK_FRAMES, MAX_WEAK_PLACES = 1.0, 0.3, 2, 20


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


def level_axes(up: str) -> list[int]:
    """The two horizontal axes, in the order that is right-handed seen from above."""
    vertical = "xyz".index(up)
    return [(vertical + 1) % 3, (vertical + 2) % 3]


def figures_of(records: Sequence[Record], up: str) -> Figures:
    fixed = [record for record in records if record.pose]
    # Time only counts forwards, though a bag's stamps may not.
    clock = np.r_[0, np.maximum(np.diff([record.stamp for record in records]), 0).cumsum()] / SECOND
    fix_times = clock[[record.pose is not None for record in records]]
    stages = sorted({stage for record in records for stage in record.stages})
    figures: Figures = {
        "frames": len(records),
        "fixes": len(fixed),
        "coverage": len(fixed) / len(records),
        "stages": dict(Counter(record.outcome for record in fixed)),
        "refusals": dict(Counter(record.outcome for record in records if not record.pose)),
        "time_to_first_fix_s": float(fix_times[0] + fixed[0].seconds) if fixed else None,
        "longest_gap_s": float(np.diff([0, *fix_times, clock[-1]]).max()),
        "latency_ms": spread_of([1000 * record.seconds for record in records]),
        "stage_ms": {
            stage: 1000 * float(np.mean([r.stages.get(stage, 0) for r in records]))
            for stage in stages
        },
        "odometry_disagreement": _against_odometry(fixed),
        "weak_places": _weak_places(records, up),
    }
    judged = [record for record in records if record.truth]
    if not judged:
        return figures
    return (
        figures
        | accuracy_of(judged, up)
        | {"covariance": _calibration([r for r in judged if r.pose])}
    )


def accuracy_of(records: Sequence[Record], up: str) -> Figures:
    """Of records that all have a truth."""
    errors = np.array([record.error for record in records])
    pairs = [(record.pose, record.truth) for record in records if record.pose and record.truth]
    level = np.array([pose.translation - truth.translation for pose, truth in pairs]).reshape(
        -1, 3
    )[:, level_axes(up)]
    aims = [
        np.degrees(np.arccos(np.clip(pose.rotation[:, 2] @ truth.rotation[:, 2], -1, 1)))
        for pose, truth in pairs
    ]
    finite = np.isfinite(errors[:, 0])
    ranks = np.array([record.first_right for record in records])
    return {
        "frames_with_truth": len(records),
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


def whereabouts(records: Sequence[Record]) -> np.ndarray:
    """Each frame's position as well as it is known: the truth, its fix, or else the last fix."""
    known = [record.truth or record.pose for record in records]
    last = next((pose.translation for pose in known if pose), np.full(3, np.nan))
    return np.array([last := pose.translation if pose else last for pose in known])


def _weak_places(records: Sequence[Record], up: str) -> list[Figures]:
    """Squares of the plan where many frames failed: those are worth driving again."""
    positions, cells = whereabouts(records), defaultdict(list)
    for index, cell in enumerate(np.floor(positions[:, level_axes(up)] / WEAK_CELL_METRES)):
        if np.isfinite(cell).all():
            cells[tuple(cell)].append(index)
    places: list[Figures] = []
    for members in cells.values():
        failed = [
            i
            for i in members
            if not records[i].pose or (records[i].truth and records[i].error[0] > 0.25)
        ]
        if len(failed) >= max(WEAK_FRAMES, WEAK_SHARE * len(members)):
            centre = positions[failed].mean(axis=0).round(2).tolist()
            places.append(
                {
                    "position": centre,
                    "frames": len(members),
                    "failed": len(failed),
                    "first_frame": failed[0],
                }
            )
    return sorted(places, key=lambda place: -place["failed"])[:MAX_WEAK_PLACES]


def summarise(figures: Figures) -> str:
    lines = []
    for mode, run in figures["runs"].items():
        line = f"{mode}: {run['fixes']} of {run['frames']} frames got a fix, {run['latency_ms']['mean']:.1f} ms each"
        if "recall" in run:
            line += (
                f"; {100 * run['recall']['5cm_5deg']:.0f}% within 5 cm and 5°, {run['wrong']} wrong"
            )
        if run.get("position_error_m"):
            metres, degrees = run["position_error_m"]["median"], run["angle_error_deg"]["median"]
            line += f"; median error {100 * metres:.2f} cm, {degrees:.2f}°"
        lines += [
            line,
            *(f"  {count} refused: {reason}" for reason, count in run["refusals"].items()),
        ]
    return "\n".join(lines)


def broken_limits(figures: Figures, limits: EvaluationSettings) -> list[str]:
    """A limit that needs ground truth is broken if there is none: it cannot be shown to hold."""
    broken = []
    for mode, run in figures["runs"].items():
        median = (run.get("position_error_m") or {}).get("median")
        checks = (
            (
                "recall",
                run.get("recall", {}).get("5cm_5deg"),
                limits.min_recall,
                limits.min_recall > 0,
                -1,
            ),
            ("coverage", run["coverage"], limits.min_coverage, limits.min_coverage > 0, -1),
            ("count of wrong fixes", run.get("wrong"), limits.max_wrong, limits.max_wrong >= 0, 1),
            ("median error", median, limits.max_median_error, limits.max_median_error > 0, 1),
            ("longest gap", run["longest_gap_s"], limits.max_gap, limits.max_gap > 0, 1),
        )
        for name, value, limit, is_set, sign in checks:
            if is_set and value is None:
                broken.append(
                    f"{mode}: the {name} is unknown, for want of ground truth or of fixes"
                )
            elif is_set and value is not None and sign * value > sign * limit:
                broken.append(
                    f"{mode}: the {name} is {value:.3g}, {'over' if sign > 0 else 'under'} the limit of {limit:g}"
                )
    return broken
