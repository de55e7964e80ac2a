"""The report and the viewer, in a real browser."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from ros_vloc.evaluation import overview
from ros_vloc.evaluation.records import record_run
from ros_vloc.evaluation.report import write_report
from ros_vloc.geometry.frame import SECOND
from ros_vloc.relocalization.result import Reason
from ros_vloc.settings import EvaluationSettings
from ros_vloc.sources.source import Request
from ros_vloc.store.reader import Map
from ros_vloc.store.writer import MapWriter
from support import require
from support.runs import FACTS, HOSTILE, blind, off_by, refused, report_of, steps_of

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    require(program := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog"):
        page.on(event, trouble.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    yield page
    text = page.inner_text("body")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
    assert not trouble and not [
        word for word in ("NaN", "undefined", "null", "Infinity") if word in text
    ]


@pytest.fixture(scope="module")
def steps(_small_map, small_lap):
    return steps_of(_small_map, small_lap)


@pytest.fixture
def report(page, _small_map, tmp_path):
    def open_(**runs):
        report_of(tmp_path, _small_map, runs)
        page.goto((tmp_path / "report.html").as_uri())

    return open_


def text(page, selector):
    return " ".join(page.inner_text(selector).split())


def colours(page, canvas):
    """Once the page has been drawn."""
    script = """async c => {
      await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
      return new Set(new Uint32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size;
    }"""
    return page.locator(canvas).evaluate(script)


def click_at(page, canvas, script):
    page.click(canvas, position=dict(zip("xy", page.evaluate(script), strict=True)))


def test_a_run_with_no_failure(report, page, steps):
    report(cold=steps, tracking=steps)
    assert text(page, "#headline") == "Fit to drive by"
    assert all(HOSTILE in text(page, part) for part in ("#subject", "#caveats"))
    assert "Got a fix 12 of 12 12 of 12" in text(page, "#frame-figures")
    assert page.is_disabled("#next-failure") and page.is_hidden("#wrong-section")
    assert min(colours(page, "#plan"), colours(page, "#timeline")) > 10

    page.click("#next")
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert text(page, "#frame-title") == "Frame 2, at 0.20 s"
    evidence = steps[2].result.evidence
    assert text(page, "#match-key").startswith(f"{len(evidence.pixels)} matches")
    page.click("#candidates button >> nth=1")
    assert f"Number 2: keyframe {evidence.candidates[1]}" in text(page, "#enlarged")
    assert page.locator("#enlarged img").count() == 2


def test_zoom_holds_the_pointer_s_place_and_switching_runs_keeps_it(report, page, steps):
    report(cold=steps, tracking=steps)
    fifth = "onPlan(shown.run.positions, 5)"
    click_at(page, "#plan", fifth)
    assert "Frame 5" in text(page, "#frame-title")
    before, scale = page.evaluate(fifth), page.evaluate("planView.scale")
    page.mouse.wheel(0, -500)
    page.wait_for_function(f"() => planView.scale > {2 * scale}")
    assert page.evaluate(fifth) == pytest.approx(before, abs=5)
    zoomed = page.evaluate("[planView.x, planView.y, planView.scale]")
    page.click("#mode-cold")
    assert "Frame 5" in text(page, "#frame-title")
    assert page.evaluate("[planView.x, planView.y, planView.scale]") == zoomed


def test_failures_stand_out_with_their_remedies(report, page, steps):
    changes = dict.fromkeys((7, 8, 9, 10), refused(Reason.UNKNOWN_PLACE))
    changes |= {2: off_by(2), 11: refused(Reason.AMBIGUOUS)}
    changed = [changes.get(index, lambda same: same)(step) for index, step in enumerate(steps)]
    report(cold=changed, tracking=steps)
    assert text(page, "#headline") == "Not fit to drive by" and "vloc remove" in text(
        page, "#command"
    )
    page.click("#first-wrong")
    assert "Frame 2" in text(page, "#frame-title") and "Wrong fix: 2 m" in text(page, "#outcome")
    assert "wrong pose" in text(page, "#match-key") and text(page, "#wrong-title") == "1 wrong fix"

    page.click("#next-failure")
    assert "Frame 7" in text(page, "#frame-title")
    page.click("#weak button >> nth=0")
    expect(page.locator("#plan")).to_be_in_viewport(ratio=0.9)
    page.fill("#frame", "7")
    assert Reason.UNKNOWN_PLACE.value in text(page, "#outcome")
    assert text(page, "#match-key") == "No matches." and colours(page, "#matches") == 1
    for part in ("#outcome", "#weak", "#refusals"):
        assert changed[7].result.advice in text(page, part)
    click_at(page, "#plan", "badgeOf(shown.run.figures.weak_places[0])")
    expect(page.locator("#weak [aria-current=true]")).to_be_in_viewport()
    page.click("#refusals button >> nth=1")
    assert "Frame 11" in text(page, "#frame-title") and "rejected" in text(page, "#match-key")


@pytest.mark.parametrize("truth", [lambda step: step, blind], ids=["truth", "no truth"])
def test_a_run_with_no_fix(report, page, steps, truth):
    report(tracking=[truth(refused(Reason.WEAK)(step)) for step in steps])
    assert text(page, "#headline") == "Not fit to drive by" and "never" in text(
        page, "#frame-figures"
    )
    assert ("cannot be placed" if truth is blind else "frames failed") in text(page, "#weak")
    assert "12 frames" in text(page, "#refusals") and colours(page, "#plan") > 10


def test_a_run_with_no_truth(report, page, steps):
    report(cold=[blind(step) for step in steps])
    assert "Not proven" in text(page, "#headline") and "--poses" in text(page, "#command")
    assert "Wrong unknown" in text(page, "#fix-figures") and "no truth" in text(page, "#outcome")


def test_every_third_frame_with_y_up(_small_map, small_bag, tmp_path, vloc, page):
    vloc("evaluate", _small_map, small_bag, "-o", tmp_path, "--every", 3, "--up", "y")
    page.goto((tmp_path / "report.html").as_uri())
    assert "4 of 4 12 of 12" in text(page, "#frame-figures") and "|dx| + |dz|" in text(
        page, "#figures"
    )
    page.fill("#frame", "7")
    page.click("#mode-cold")
    assert text(page, "#frame-title") == "Frame 6, at 0.60 s" and "one frame in 3" in text(
        page, "#modes"
    )
    page.click("#mode-tracking")
    assert text(page, "#frame-title") == "Frame 7, at 0.70 s"


def test_the_notice_of_no_picture_is_true_from_the_first_instant(report, page, steps):
    long = [replace(s, frame=replace(s.frame, stamp=i * SECOND)) for i, s in enumerate(steps * 26)]
    long[5] = off_by(1)(long[5])
    report(cold=long)
    script = "() => [0, 1, 2, 3, 4, 5].map((i) => (show(shown.run, i), byId('no-picture').hidden))"
    assert page.evaluate(script) == [True, False, True, False, True, True]


def test_an_hour_s_report_is_small_and_shows_any_frame(_small_map, steps, tmp_path, page):
    map_, count = Map(_small_map), 108_000
    run = record_run(map_, steps, count)
    # A refusal fills the page as a fix does, and is far quicker to write.
    kinds = [replace(run.records[0], pose=None, outcome="weak")] * 9 + [run.records[1]]
    run.records = [replace(kinds[i % 10], stamp=i * SECOND // 30) for i in range(count)]
    run.records[70_000] = replace(run.records[70_000], pose=run.records[9].pose.inverse())
    write_report(tmp_path, map_, {"cold": run}, EvaluationSettings(), Request(), FACTS)
    assert (tmp_path / "report.html").stat().st_size < 15e6
    page.goto((tmp_path / "report.html").as_uri())
    page.fill("#frame", "107999")
    assert "3599.97 s" in text(page, "#frame-title") and "Fix" in text(page, "#outcome")
    page.click("#first-wrong")
    assert "Frame 70000" in text(page, "#frame-title")


def test_the_viewer(small_map, tmp_path, vloc, page):
    path = small_map.rename(tmp_path / f"{HOSTILE}.db")
    vloc("view", path, "-o", tmp_path / "map.html")
    page.goto((tmp_path / "map.html").as_uri())
    assert HOSTILE in text(page, "#subject") and colours(page, "#scene") > 10
    assert "z is up" in text(page, "#size") and text(page, "#grid") == "1 m grid"
    assert all(unit in text(page, "#facts") for unit in (" MB", " px", "°"))

    origin = "project(mapOrigin)"
    start = page.evaluate(origin)
    drag = {"source_position": {"x": 100, "y": 100}, "target_position": {"x": 300, "y": 150}}
    page.drag_and_drop("#scene", "#scene", **drag)
    assert page.evaluate(origin) != start
    page.click("#reset")
    assert page.evaluate(origin) == start
    page.click("#top")
    assert page.evaluate("[turned([1, 0, 5]), turned([0, 1, 0])].flat()") == pytest.approx(
        [1, 0, 0, 1]
    )
    click_at(page, "#scene", "project(triple(positions, 3))")
    x, y, z = Map(path).positions[3]
    assert text(page, "#keyframe-title") == "Keyframe 3" and page.is_visible("#thumbnail img")
    assert f"{x:.2f}, {y:.2f}, {z:.2f} m looks 10° down" in text(page, "#keyframe")


def test_a_map_with_no_scale_is_not_shown_in_metres(_small_map, steps, tmp_path, page):
    scaled = Map(_small_map)
    with MapWriter(path := tmp_path / "unscaled.db") as writer:
        writer.finish(replace(scaled.header, scaled=False), scaled.__getitem__, scaled.structure())
    overview.write_view(path, tmp_path / "map.html")
    page.goto((tmp_path / "map.html").as_uri())
    assert text(page, "#grid") == "1 unit grid" and "georeference none" in text(page, "#facts")
    assert not re.search(r"\d [kcm]?m\b", text(page, "body"))

    report_of(tmp_path, path, {"cold": steps})
    page.goto((tmp_path / "report.html").as_uri())
    assert text(page, "#headline") == "Not fit to drive by"
    assert "vloc transform" in text(page, "#command") and "units" in text(page, "#outcome")


def test_a_large_map_far_from_its_origin(_small_map, steps, tmp_path, page, monkeypatch):
    """Sixty rooms over 3 km of survey coordinates, which is more than the viewer draws of it."""
    monkeypatch.setattr(overview, "MAX_KEYFRAMES", 200)
    monkeypatch.setattr(overview, "MAX_LANDMARKS", 20_000)
    one, rooms = Map(_small_map), 60
    own = one.structure()
    shifts = [np.array([500_000 + 50 * i, 4e6 + 200 * (i % 5), 0, 0, 0, 0]) for i in range(rooms)]
    many = replace(
        own,
        poses=[pose.moved(shift) for shift in shifts for pose in own.poses],
        points=np.concatenate([own.points + shift[:3] for shift in shifts]),
        covariances=np.tile(own.covariances, (rooms, 1, 1)),
        landmark_ids=[
            np.where(ids < 0, -1, ids + room * len(own.points))
            for room in range(rooms)
            for ids in own.landmark_ids
        ],
        signatures=np.tile(own.signatures, (rooms, 1)),
    )
    with MapWriter(path := tmp_path / "large.db") as writer:
        writer.finish(one.header, lambda index: one[index % len(one)], many)
    overview.write_view(path, tmp_path / "map.html")
    page.goto((tmp_path / "map.html").as_uri())
    assert "About 3 km along x" in text(page, "#size") and text(page, "#grid") == "100 m grid"
    assert "An even sample" in text(page, "#sampled") and colours(page, "#scene") > 10
    x, y, _ = many.poses[0].translation
    assert f"{x:.2f}, {y:.2f}" in text(page, "#keyframe")

    def moved(step):
        frame = replace(step.frame, map_from_camera=step.frame.map_from_camera.moved(shifts[0]))
        result = replace(step.result, map_from_camera=step.result.map_from_camera.moved(shifts[0]))
        return replace(step, frame=frame, result=result)

    report_of(tmp_path, path, {"cold": [moved(step) for step in steps]})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("planView.width / planView.scale") < 20
    page.click("#fit-map")
    assert page.evaluate("planView.width / planView.scale") > 2900
