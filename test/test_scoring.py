"""The decision on a pose, from made-up matches."""

from dataclasses import fields, replace

import numpy as np
import pytest

from ros_vloc import Pose, Reason
from ros_vloc.geometry.pnp import Correspondences
from ros_vloc.relocalization import covariance, scoring
from ros_vloc.relocalization.decision import Decision
from ros_vloc.relocalization.fitted import Fitted
from ros_vloc.relocalization.guided import Guided
from ros_vloc.relocalization.hypotheses import Hypothesis, flipped, propose, recalibrated
from ros_vloc.relocalization.matching import Matches
from ros_vloc.relocalization.polishing import with_shutter
from ros_vloc.retrieval.layout import agreement
from support import assert_close

PIXEL, HALF_VIEW = 1 / 300, np.array([0.55, 0.4])
TRUTH = Pose.from_vectors((0.3, -0.2, 1.0), (5, -2, 1))
seeds = pytest.mark.parametrize("seed", range(5))


def matches_at(rng, count, pose=TRUTH, window=(-1, 1, -1, 1), depths=(2, 6), scale=1.0):
    """Keypoints within a window of the view, whose landmarks a camera at `pose` would see there."""
    rays = rng.uniform(window[0::2], window[1::2], (count, 2)) * HALF_VIEW
    points = pose.apply(np.c_[rays, np.ones(count)] * rng.uniform(*depths, (count, 1))) * scale
    rays = rays + rng.normal(0, PIXEL, rays.shape)
    seen = Correspondences(rays, np.full(count, PIXEL), points, np.zeros((count, 3, 3)))
    positions = np.clip((rays + HALF_VIEW) / (2 * HALF_VIEW[0]), 0, 1)
    ids, keyframes = rng.integers(2**30, size=count), np.full(count, rng.integers(1000))
    return Matches(positions, ids, keyframes, np.zeros(count, bool), seen)


def with_rays(matches, rays):
    return replace(matches, seen=replace(matches.seen, rays=rays))


def clutter(rng, count, **options):
    matches = matches_at(rng, count, **options)
    return replace(matches, seen=replace(matches.seen, points=rng.permutation(matches.seen.points)))


def verdict(*parts, map_lens=True, favour=0.0):
    """The leader, and the verdict on it against every alternative that needs no image."""
    hypotheses = propose(Matches.joined(parts))
    if not hypotheses:
        return None, scoring.Verdict(1, Reason.UNKNOWN_PLACE)
    leader, *rivals = hypotheses
    if (chance := scoring.judge([scoring.unknown_place(leader)])).reason:
        return leader, chance
    alternatives = [
        scoring.unknown_place(leader),
        scoring.moved_object(leader, leader, (330, 240), rivals),
    ]
    alternatives += [scoring.other_place(leader, rival, -favour) for rival in rivals]
    if twin := flipped(leader):
        alternatives.append(scoring.planar_flip(leader, twin))
    if other := recalibrated(leader):
        alternatives.append(scoring.other_lens(leader, other, map_lens))
    return leader, scoring.judge(alternatives)


def test_there_are_at_most_fifteen_fitted_numbers():
    assert len(fields(Fitted)) <= 15


@seeds
def test_a_pose_is_found_among_clutter_with_the_same_odds_at_any_scale(seed):
    risks = []
    for scale in (0.1, 1, 100):
        rng = np.random.default_rng(seed)
        leader, decided = verdict(matches_at(rng, 60, scale=scale), clutter(rng, 150, scale=scale))
        assert decided.reason is None
        assert_close(leader.pose, Pose(TRUTH.rotation, TRUTH.translation * scale), 0.05 * scale, 1)
        risks.append(scoring.unknown_place(leader).log_odds())
    assert risks == pytest.approx([risks[1]] * 3, abs=0.01)


@seeds
@pytest.mark.parametrize("count", [20, 200, 1000])
def test_clutter_alone_is_an_unknown_place(seed, count):
    assert verdict(clutter(np.random.default_rng(seed), count))[1].reason is Reason.UNKNOWN_PLACE


@seeds
def test_a_seed_that_fits_part_of_the_matches_does_not_hide_the_best_pose(seed):
    matches = matches_at(np.random.default_rng(seed), 80, Pose(), depths=(2.4, 2.8))
    orbit = Pose.from_vectors((0, 0.15, 0), (-2.6 * np.sin(0.15), 0, 2.6 * (1 - np.cos(0.15))))
    assert_close(propose(matches, [orbit])[0].pose, Pose(), 0.05, 1)


@seeds
def test_a_double_is_ambiguous_however_many_matches_more_the_leader_has(seed):
    rng, elsewhere = np.random.default_rng(seed), Pose.from_vectors((0, 0, 0), (10, 0, 0)) @ TRUTH
    parts = matches_at(rng, 300), matches_at(rng, 120, elsewhere)
    assert verdict(*parts)[1].reason is Reason.AMBIGUOUS
    assert verdict(*parts[::-1])[1].risk == pytest.approx(verdict(*parts)[1].risk, rel=0.2)
    assert verdict(*parts, favour=14)[1].reason is None


@seeds
def test_a_second_motion_refuses_a_large_object_s_pose_but_not_the_room_s(seed):
    rng, moved = np.random.default_rng(seed), Pose.from_vectors((0, 0, 0), (0, 1, 0)) @ TRUTH
    cabinet, rest = (
        matches_at(rng, 300, moved, (-1, 0.1, -1, 1)),
        matches_at(rng, 30, window=(0.3, 1, -1, 1)),
    )
    assert verdict(cabinet, rest)[1].reason is Reason.SCENE_CHANGED
    leader, decided = verdict(matches_at(rng, 200), matches_at(rng, 25, moved, (0, 0.3, 0, 0.3)))
    assert decided.reason is None
    assert_close(leader.pose, TRUTH, 0.05, 1)


@seeds
def test_matches_in_one_small_part_may_be_one_object(seed):
    matches = matches_at(np.random.default_rng(seed), 150, window=(0.5, 1, 0.5, 1))
    assert verdict(matches)[1].reason is Reason.BUNCHED


@seeds
def test_a_distant_flat_patch_is_as_likely_seen_from_its_other_side(seed):
    matches = matches_at(np.random.default_rng(seed), 60, Pose(), (-0.05, 0.05, -0.07, 0.07))
    rays = matches.seen.points[:, :2] / matches.seen.points[:, 2:]
    points = np.c_[rays, np.ones(60)] * 10 / (1 - 0.7 * rays[:, :1])  # on a slanted plane
    leader = Hypothesis(Pose(), replace(matches, seen=replace(matches.seen, points=points)))
    twin = flipped(leader)
    assert twin.pose.distance_to(leader.pose)[1] > 40
    assert scoring.judge([scoring.planar_flip(leader, twin)]).reason is Reason.AMBIGUOUS


@seeds
def test_poses_far_round_one_compact_thing_stay_rivals_though_they_share_its_inliers(seed):
    rng = np.random.default_rng(seed)
    pole = matches_at(rng, 60, Pose(), (-1e-3, 1e-3, -0.6, 0.6), depths=(6, 6.005))
    orbit = Pose.from_vectors((0, 0.7, 0), (0, 0, 6)) @ Pose(translation=np.array([0, 0, -6.0]))
    ahead, aside = (Hypothesis(pose, pole) for pose in (Pose(), orbit))
    assert aside.is_explained[ahead.is_inlier].all() and not ahead.is_same_answer(aside)
    assert ahead.is_same_answer(Hypothesis(Pose(translation=np.array([0, 0, 0.01])), pole))
    assert scoring.judge([scoring.other_place(ahead, aside)]).reason is Reason.AMBIGUOUS


def test_a_fix_that_one_learned_turn_gave_does_not_outlast_the_next_turn_s_doubt():
    leader = Hypothesis(Pose(), matches_at(np.random.default_rng(0), 30, Pose(), depths=(5, 6)))

    def decided(stage, metres):
        local = np.diag([metres] * 3 + [0.002] * 3) ** 2
        return Decision(stage, scoring.Verdict(0, None), (leader,), (), leader, local)

    rough, marginal, sharper = (decided("learned", metres) for metres in (0.2, 0.16, 0.14))
    assert rough.or_earlier(marginal, 0) is rough and not marginal.confirms(rough, 0)
    assert marginal.or_earlier(sharper, 0) is sharper and marginal.confirms(sharper, 0)
    assert rough.or_earlier(fine := decided("fine", 0.16), 0) is fine


@seeds
def test_another_lens_is_a_hypothesis(seed):
    rng = np.random.default_rng(seed)
    deep, flat = matches_at(rng, 200, depths=(3, 9)), matches_at(rng, 200, depths=(8, 8.01))
    assert verdict(deep, map_lens=False)[1].reason is None
    wrong = with_rays(deep, deep.seen.rays * rng.uniform(1.15, 1.3))
    assert verdict(wrong, map_lens=False)[1].reason is not None
    # A wall straight ahead cannot show the focal length, so only a lens that the map proved will do.
    assert verdict(flat, map_lens=False)[1].reason is Reason.CALIBRATION
    assert verdict(flat)[1].reason is None


@seeds
def test_a_rolling_shutter_is_fitted_only_where_there_is_one(seed):
    still = matches_at(np.random.default_rng(seed), 200)
    x, y = still.seen.rays.T
    panned = with_rays(still, np.c_[x - 0.06 * y * (1 + x * x), y - 0.06 * y * x * y])
    rigid = propose(panned)[0]
    fitted = with_shutter(rigid)
    assert fitted.lens[4] == pytest.approx(0.06, abs=0.01)
    assert fitted.pose.distance_to(TRUTH)[0] < min(0.02, rigid.pose.distance_to(TRUTH)[0])
    assert np.abs(with_shutter(propose(still)[0]).lens).max() < 0.005


def by_cell(expected, found):
    centres = (np.mgrid[:6, :6][::-1].reshape(2, -1).T + 0.5) / 6
    flags = [np.arange(due) < count for due, count in zip(expected, found, strict=True)]
    return Guided(None, centres.repeat(expected.astype(int), axis=0), np.concatenate(flags), None)


@seeds
def test_landmarks_missed_all_round_speak_for_a_screen_and_those_on_one_side_do_not(seed):
    known = np.random.default_rng(seed).uniform(0, 1, (400, 2))
    on_screen, in_view = np.abs(known - 0.5).max(axis=1) < 0.35, known[:, 0] < 0.5
    screen, hidden = (
        scoring.enclosure(Guided(None, known, x, None), known[x], np.ones(400))
        for x in (on_screen, in_view)
    )
    assert screen > 200 and hidden == 0


@seeds
def test_near_landmarks_are_excused_by_a_move_that_far_ones_hardly_show(seed):
    rng = np.random.default_rng(seed)
    ahead = Hypothesis(TRUTH, matches_at(rng, 200, window=(-0.6, 0.6, -0.6, 0.6), depths=(30, 50)))
    known = np.r_[ahead.matches.positions, matches_at(rng, 400).positions]
    far = ~scoring.is_beyond(scoring.outline_of(ahead.matches.positions), known)
    street, screen = (
        scoring.unexcused(Guided(None, known, far, np.where(far, 40, sides)), ahead, baseline=2)
        for sides in (5, 40)
    )
    assert np.all(np.multiply(street, 5) < screen)


def test_landmarks_that_are_missed_count_only_where_another_pose_finds_its_own():
    expected, whole = np.full(36, 20.0), np.full(36, 14.0)
    holed = np.where(np.arange(36) < 3, 0, whole)
    complete, partial = by_cell(expected, whole), by_cell(expected, holed)
    assert scoring.missed(partial, complete) > 10 and scoring.shortfalls(partial).sum() > 15
    assert (
        scoring.missed(complete, partial)
        == scoring.missed(partial, partial)
        == pytest.approx(0, abs=1e-9)
    )


def test_a_few_missed_landmarks_tell_no_two_places_apart():
    expected, few = np.full(36, 10.0), np.full(36, 4.0)
    unlucky = by_cell(expected, np.where(np.arange(36) < 6, 0, few))
    assert scoring.missed(unlucky, by_cell(expected, few)) == pytest.approx(0, abs=1e-9)
    one_bare_cell = by_cell(3 * expected, np.where(np.arange(36) == 7, 0, 25))
    assert scoring.missed(one_bare_cell, by_cell(3 * expected, np.full(36, 25))) < 1e-9


def is_precise(metres, distance, inliers=30, max_sigma=0, amply=False):
    matches = matches_at(np.random.default_rng(0), inliers, Pose(), depths=(0.93 * distance,) * 2)
    local = np.diag([metres] * 3 + [0.002] * 3) ** 2
    return covariance.is_precise(local, Hypothesis(Pose(), matches), max_sigma, amply)


@pytest.mark.parametrize("distance", [0.3, 3, 300])
def test_precision_is_judged_by_the_scene_s_distance(distance):
    assert is_precise(0.01 * distance, distance) and is_precise(0.018 * distance, distance, 100)
    assert not is_precise(0.08 * distance, distance, 100)


def test_many_clear_inliers_spare_no_marginal_fix_of_a_far_scene_its_further_matches():
    assert is_precise(0.012 * 25, 25, 100) and not is_precise(0.012 * 25, 25, 100, amply=True)
    assert is_precise(0.008 * 25, 25, 100, amply=True)


def test_metres_decide_only_a_marginal_fix_or_if_they_are_asked_for():
    assert is_precise(0.018 * 3, 3) and not is_precise(0.018 * 300, 300)
    assert not is_precise(0.3, 300, max_sigma=0.15) and is_precise(0.4, 3, max_sigma=0.5)


@seeds
def test_a_few_matches_that_shift_together_stand_out_from_many_that_do_not(seed):
    first, second = np.random.default_rng(seed).uniform(0, 1, (2, 130, 2))
    by_chance = agreement(first, second)[0]
    second[:20] = first[:20] * 1.1 + (0.1, -0.05)
    score, each = agreement(first, second)
    assert score > 1.5 * by_chance and np.mean(np.argsort(-each)[:20] < 20) >= 0.8
