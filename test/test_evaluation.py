import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from evo.core import metrics, sync
from evo.tools import file_interface
from playwright.sync_api import sync_playwright

from ros_vloc import Map
from ros_vloc.cli.main import main
from ros_vloc.evaluation.records import record_run
from ros_vloc.evaluation.replay import replay
from ros_vloc.evaluation.report import write_report
from ros_vloc.geometry.frame import SECOND
from ros_vloc.settings import LocalizationSettings
from ros_vloc.sources.encoding import record, write_bag
from support import require
from support.folders import write_tum
from tools import scenes
from tools.cases import localizer_of

HOSTILE = "<img src=x onerror=alert(1)><!--<script>"
BLACK = (0, 6, 7, 8)


@pytest.fixture(scope="module")
def evaluated(_small_map, small_lap, tmp_path_factory):
    """Four frames are black, and the truth of the rest is off by (3, 0, 4) cm."""
    folder, offset = tmp_path_factory.mktemp("evaluation"), np.array([0.03, 0, 0.04, 0, 0, 0])
    frames = [
        replace(
            f, image=f.image * (i not in BLACK), map_from_camera=f.map_from_camera.moved(offset)
        )
        for i, f in enumerate(small_lap)
    ]
    source = write_tum(folder / HOSTILE, frames)
    assert main(["evaluate", str(_small_map), str(source), "-o", str(folder), "--up", "y"]) == 0
    return folder, json.loads((folder / "evaluation.json").read_text())["runs"]


def test_the_figures_have_their_known_values(evaluated):
    cold = evaluated[1]["cold"]
    assert (cold["frames"], cold["fixes"], cold["wrong"], cold["refusals"]) == (
        12,
        8,
        0,
        {"featureless": 4},
    )
    assert (cold["recall"]["25cm_2deg"], cold["recall"]["1cm_1deg"]) == (8 / 12, 0)
    assert cold["horizontal_error_m"]["median"] == pytest.approx(0.05, abs=0.004)
    assert cold["mean_abs_dx_plus_dy_m"] == pytest.approx(0.07, abs=0.004)
    assert cold["longest_gap_s"] == pytest.approx(0.4) and cold["time_to_first_fix_s"] > 0.1
    assert (
        cold["retrieval_top_k"]["1"] == 8 / 12
        and cold["covariance"]["truth_within_95_percent_region"] == 0
    )
    assert cold["direction_error_deg"]["max"] <= cold["angle_error_deg"]["max"] < 0.3
    assert cold["weak_places"][0]["failed"] >= 2 and cold["stage_ms"]["extraction"] > 0


@pytest.mark.parametrize("mode", ["cold", "tracking"])
def test_errors_agree_with_evo(evaluated, mode):
    folder, runs = evaluated
    files = folder / HOSTILE / "groundtruth.txt", folder / f"poses-{mode}.txt"
    pair = sync.associate_trajectories(*map(file_interface.read_tum_trajectory_file, files))
    for relation, name in (
        (metrics.PoseRelation.translation_part, "position_error_m"),
        (metrics.PoseRelation.rotation_angle_deg, "angle_error_deg"),
    ):
        (ape := metrics.APE(relation)).process_data(pair)
        for statistic in ("median", "mean", "rmse", "max"):
            assert runs[mode][name][statistic] == pytest.approx(
                ape.get_all_statistics()[statistic], abs=1e-4
            )


def test_limits_fail_the_command(small_map, small_bag, evaluated, tmp_path, vloc):
    vloc(
        "evaluate",
        small_map,
        small_bag,
        "-o",
        tmp_path,
        "--mode",
        "cold",
        "--min-recall",
        1,
        "--max-wrong",
        0,
        "--max-gap",
        0.11,
    )
    message = vloc(
        "evaluate",
        small_map,
        evaluated[0] / HOSTILE,
        "-o",
        tmp_path,
        "--min-coverage",
        0.9,
        "--max-median-error",
        0.01,
        status=3,
    )
    assert "coverage is 0.667, under the limit" in message and "median error" in message


def test_with_no_truth_it_reports_coverage_and_agreement_with_odometry(
    small_map, small_lap, tmp_path, vloc
):
    bases = scenes.drifting(
        [frame.map_from_camera @ frame.base_from_camera.inverse() for frame in small_lap], 0.02
    )
    write_bag(
        tmp_path / "bag",
        record(
            replace(f, map_from_camera=None, odom_from_base=base)
            for f, base in zip(small_lap, bases, strict=True)
        ),
    )
    assert "unknown, for want of ground truth" in vloc(
        "evaluate", small_map, tmp_path / "bag", "-o", tmp_path, "--max-wrong", 0, status=3
    )
    cold = json.loads((tmp_path / "evaluation.json").read_text())["runs"]["cold"]
    assert (
        cold["coverage"] == 1
        and "recall" not in cold
        and 0.001 < cold["odometry_disagreement"]["position_m"]["median"] < 0.01
    )


@pytest.fixture
def page():
    require(browser := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        page, trouble = (
            playwright.chromium.launch(executable_path=browser).new_page(offline=True),
            [],
        )
        for event in ("pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or trouble.append(request.url)
            ),
        )
        yield page
    assert not trouble


def colours(page, canvas):
    script = "c => new Set(new Uint32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size"
    return page.locator(canvas).evaluate(script)


def test_the_report_in_a_browser(evaluated, page):
    page.goto((evaluated[0] / "report.html").as_uri())
    assert (
        HOSTILE in page.inner_text("#subject")
        and "8 of 12" in page.inner_text("#tiles")
        and colours(page, "#plan") > 10
    )
    page.fill("#frame", "3")
    assert (
        "Fix (glance)" in page.inner_text("#outcome")
        and page.locator("#candidates img").count() == 5
    )
    page.click("#next-failure")
    assert "Frame 6" in page.inner_text("#frame-title") and "too few features" in page.inner_text(
        "#outcome"
    )
    page.click("text=tracking")
    assert "frames failed" in page.inner_text("#weak")


def test_an_hour_s_report_is_small_and_shows_any_frame(small_map, small_lap, tmp_path, page):
    map_, count = Map(small_map), 108_000
    run = record_run(
        map_, replay(localizer_of(small_map), small_lap, LocalizationSettings(cold=True)), count
    )
    run.records = [
        replace(run.records[index % 12], stamp=index * SECOND // 30) for index in range(count)
    ]
    write_report(
        tmp_path,
        map_,
        {"cold": run},
        "z",
        {"source": "an hour", "runtime": "opencv", "left_out": []},
    )
    assert (tmp_path / "report.html").stat().st_size < 15e6
    page.goto((tmp_path / "report.html").as_uri())
    page.fill("#frame", "107999")
    assert "3599.97 s" in page.inner_text("#frame-title") and "Fix" in page.inner_text("#outcome")


def test_the_map_s_page_in_a_browser(small_map, tmp_path, vloc, page):
    vloc("view", small_map.rename(tmp_path / f"{HOSTILE}.db"), "-o", tmp_path / "map.html")
    page.goto((tmp_path / "map.html").as_uri())
    assert HOSTILE in page.inner_text("#subject") and colours(page, "#scene") > 10
    before = page.locator("#scene").screenshot()
    page.drag_and_drop(
        "#scene",
        "#scene",
        source_position={"x": 100, "y": 100},
        target_position={"x": 300, "y": 150},
    )
    assert page.locator("#scene").screenshot() != before
