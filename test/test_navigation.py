"""Frames in order through the real relocaliser: flow, hints, planar mode and the window."""

from dataclasses import replace

import numpy as np
import pytest

from ros_vloc import Fix, LocalizationSettings, Map, Navigator, Pose, Reason
from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.jobs.editing import Edit, merge_maps
from support import assert_close
from tools import faults, scenes, sites, stages, trials
from tools.cases import localizer_of, map_frames
from tools.render import Renderer

SMALL = scenes.CAMERA.resized(400, 300)


def driven(renderer, bases):
    frames = scenes.film(renderer, bases, 30, SMALL)
    return [
        replace(frame, odom_from_base=odometry)
        for frame, odometry in zip(frames, scenes.drifting(bases, 0.02), strict=True)
    ]


def test_a_glimpse_of_a_poster_is_rejected(room, room_map):
    frames = driven(room, [scenes.round_the_room(index / 600) for index in range(12)])
    (poster,) = scenes.film(room, [scenes.round_the_room(0.5)], camera=SMALL)
    frames[6] = replace(frames[6], image=poster.image)
    results = list(map(Navigator(localizer_of(room_map), LocalizationSettings()).locate, frames))
    assert results.pop(6).reason is Reason.UNCONFIRMED
    for result, frame in zip(results, frames[:6] + frames[7:], strict=True):
        assert_close(result.map_from_camera, frame.map_from_camera, 0.04, 1)


def test_planar_mode_levels_fixes_and_refuses_those_off_the_floor(room_map, queries):
    navigator = Navigator(localizer_of(room_map), LocalizationSettings(planar=True))
    base, _ = navigator.locate(queries[0]).of_base(queries[0].base_from_camera)
    assert base.translation[2] == pytest.approx(0, abs=1e-9) and base.rotation[
        2, 2
    ] == pytest.approx(1)
    assert (
        navigator.locate(replace(queries[1], base_from_camera=Pose())).reason
        is Reason.OFF_THE_FLOOR
    )


@pytest.fixture(scope="module")
def aisles(tmp_path_factory):
    """Ten identical aisles, mapped with odometry that drifts."""
    renderer, bases = Renderer(scenes.aisles(10)), stages.down_the_aisles(10, 0.5)
    frames = [
        replace(frame, map_from_camera=frame.odom_from_camera) for frame in driven(renderer, bases)
    ]
    return (
        renderer,
        frames,
        map_frames(
            frames, tmp_path_factory.mktemp("aisles") / "aisles.db", "superpoint", depth=False
        ),
    )


def test_identical_aisles_make_no_false_loop_and_no_false_merge(aisles, tmp_path):
    _, frames, path = aisles
    assert Map(path).quality.loops == 0 and Map(path).quality.largest_shift < 0.2
    with pytest.raises(VlocError, match="more than one way"):
        merge_maps(
            Edit(path, tmp_path / "merged.db"),
            map_frames(frames[:12], tmp_path / "one.db", "superpoint"),
        )
    assert not (tmp_path / "merged.db").exists()


def test_identical_aisles_are_refused_until_a_hint_says_which_and_then_tracked(aisles):
    renderer, mapped, path = aisles
    bases = [scenes.on_floor(2 + index / 40, 2 * scenes.AISLE_SPACING, 0) for index in range(40)]
    frames, navigator = (
        driven(renderer, bases),
        Navigator(localizer_of(path), LocalizationSettings()),
    )
    assert {navigator.locate(frame).reason for frame in frames[:3]} == {Reason.AMBIGUOUS}
    # The map is where its drifting odometry put it.
    drift = (
        mapped[26].map_from_camera
        @ (stages.down_the_aisles(10, 0.5)[26] @ scenes.BASE_FROM_CAMERA).inverse()
    )
    navigator.suggest(drift @ bases[3] @ scenes.on_floor(0.4, -0.3, 0.2))
    for frame in frames[3:]:
        assert_close(
            navigator.locate(frame).map_from_camera, drift @ frame.map_from_camera, 0.15, 2
        )


def test_a_wrong_hint_does_not_stop_a_fix(room_map, queries):
    navigator = Navigator(localizer_of(room_map), LocalizationSettings())
    navigator.suggest(scenes.round_the_room(0.5))
    result = navigator.locate(queries[0])
    assert isinstance(result, Fix)
    assert_close(result.map_from_camera, queries[0].map_from_camera, 0.02, 0.3)


def test_at_camera_rate_no_frame_waits_for_a_refresh(room, room_map):
    navigator = Navigator(localizer := localizer_of(room_map), LocalizationSettings())
    frames, refreshes = scenes.film(room, stages.laps(900, 0.2)[:45], 30), 0
    navigator.locate(next(frames))
    localizer.stopwatch.take()
    for frame in frames:
        assert_close(navigator.locate(frame).map_from_camera, frame.map_from_camera, 0.05, 1)
        assert list(localizer.stopwatch.take()) == ["tracking"]
        localizer.catch_up()
        refreshes += "extraction" in localizer.stopwatch.take()
    assert refreshes == 2


def test_a_mask_hides_what_it_covers(room_map, queries):
    mask = np.ones_like(queries[0].image)
    mask[:, :320] = 0
    navigator = Navigator(localizer_of(room_map), LocalizationSettings())
    for step, stage in enumerate(("coarse", "tracked")):
        fix = navigator.locate(replace(queries[0], mask=mask, stamp=step * 10**7))
        assert fix.stage == stage and fix.evidence.pixels[:, 0].min() > 320


def test_flow_does_not_stay_with_a_projector_s_dots(room, small_map):
    bases = [scenes.round_the_room(0.05) @ scenes.on_floor(0, 0, step / 200) for step in range(14)]
    navigator = Navigator(localizer_of(small_map), LocalizationSettings())
    for frame in scenes.film(room, bases, 30, sites.CAMERA):
        fix = navigator.locate(replace(frame, image=faults.dotted(frame.image, 600)))
        assert_close(fix.map_from_camera, frame.map_from_camera, 0.1, 1)


def test_an_unchanging_view_is_seldom_searched_and_a_new_one_at_once(small_map, small_lap):
    navigator = Navigator(localizer := localizer_of(small_map), LocalizationSettings())
    (stranger,) = scenes.film(Renderer(scenes.aisles(1)), [scenes.on_floor(3, 0, 0)], camera=SMALL)
    searches, rng = 0, np.random.default_rng(0)
    for stamp in np.arange(0, 12 * SECOND, SECOND // 4).tolist():
        noisy = trials.with_image(stranger, stranger.image + rng.normal(0, 3, stranger.image.shape))
        assert not isinstance(navigator.locate(replace(noisy, stamp=stamp)), Fix)
        searches += "extraction" in localizer.stopwatch.take()
    assert searches == 7  # five in the first second, and then one in five seconds
    assert isinstance(navigator.locate(replace(small_lap[3], stamp=12 * SECOND)), Fix)


def test_a_picture_that_repeats_is_frozen_only_if_the_robot_may_have_moved(small_map, small_lap):
    def last_result(frames, odometry):
        navigator = Navigator(localizer_of(small_map), LocalizationSettings())
        for index, (frame, pose) in enumerate(zip(frames, odometry, strict=True)):
            result = navigator.locate(
                replace(frame, stamp=index * SECOND // 2, odom_from_base=pose)
            )
        return result

    stopping = [small_lap[index] for index in (0, 1, 1)]
    first, second, third = (scenes.round_the_room(index / 70) for index in range(3))
    assert last_result(stopping, [None] * 3).reason is Reason.FROZEN
    assert last_result(stopping, [first, second, third]).reason is Reason.FROZEN
    assert isinstance(last_result(stopping, [first, second, second]), Fix)
    assert isinstance(last_result(small_lap[:1] * 3, [None] * 3), Fix)  # a simulator at rest
