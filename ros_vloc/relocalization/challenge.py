"""Whatever could contradict the leading pose gets as much matching as that has had."""

from __future__ import annotations

from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.relocalization.scoring import is_beyond, is_sure, outline_of
from ros_vloc.relocalization.search import (
    CONTENDING_SHARE,
    FIRST_CANDIDATES,
    KEYFRAMES_EACH,
    Search,
)
from ros_vloc.relocalization.views import View

#: What lies beyond the leader's inliers is searched alone if it has this share of the keypoints.
MUCH_BEYOND = 0.2
#: A mirror image is solved if its layout agrees this share as well. Its keyframes may be much further off.
MIRROR_SHARE = 0.3
#: A rival gets further turns of the learned matcher if it has this many times what chance gives.
LIVELY = 1.7


def challenge(search: Search) -> None:
    view, leader, ledger = search.view, search.hypotheses[0], search.ledger
    learned = sum(not seen.mirrored and k in leader.keyframes for seen, k in ledger.learned)
    doubles = search.searcher.neighbourhoods.doubles(leader.pose, leader.scene_distance)
    places = [search.around(pose, leader.scene_distance) for pose in doubles]
    ledger.match(view, [index for near in places for index in near[:2]])
    _by_its_outskirts(search, leader)
    if learned:
        places.append(_elsewhere(search, leader))
        ledger.match_learned(view, [index for near in places for index in near[:1]])
    search.solve()
    if len(search.contenders) > 1:
        places = [search.seeing(each) for each in search.contenders]
        ledger.match(view, [index for near in places for index in near[:KEYFRAMES_EACH]])
        search.solve()
    for turn in range(1, learned + 1):
        # A rival drops out once a turn has left it with little more than chance gives.
        rivals = [each for each in search.contenders if turn == 1 or is_sure([each], LIVELY)]
        # One that sees the leader's keyframes has had the leader's matches.
        own = _keyframes_of(search, leader)
        places = [near for near in map(search.seeing, rivals) if not own.issuperset(near[:1])]
        ledger.match_learned(view, [index for near in places for index in near[:turn]])
        search.solve()
    _by_a_mirror(search, learned)


def _keyframes_of(search: Search, leader: Hypothesis) -> set[int]:
    neighbours = search.map_.keyframe(leader.keyframes[0]).neighbours.tolist()
    return {*leader.keyframes, *search.seeing(leader), *neighbours}


def _by_its_outskirts(search: Search, leader: Hypothesis) -> None:
    """A large object that has moved draws retrieval to itself, so the rest is searched alone."""
    view = search.view
    beyond = is_beyond(outline_of(leader.inliers.positions), view.query.positions)
    if view not in search.outskirts_searched and beyond.mean() > MUCH_BEYOND:
        search.outskirts_searched.add(view)
        with search.searcher.stopwatch("retrieval"):
            rest = search.searcher.viewer.part(view, beyond)
        search.ledger.match(rest, rest.ranked[:FIRST_CANDIDATES])


def _elsewhere(search: Search, leader: Hypothesis) -> list[int]:
    """The keyframes of other places that agree nearly as well as the leader's own."""
    own, agreements = _keyframes_of(search, leader), search.ledger.agreements()
    least = CONTENDING_SHARE * max(agreements.get(index, 0) for index in own)
    return [index for index, each in agreements.items() if index not in own and each >= least]


def _by_a_mirror(search: Search, learned: int) -> None:
    """Buildings are symmetric enough that a mirrored image can find a very convincing pose."""
    view, ledger = search.view, search.ledger
    if view not in search.mirrors:
        search.mirrors[view] = _mirror_of(search, view)
    mirror = search.mirrors[view]
    share = ledger.share_of_agreement(mirror, view)
    if share < MIRROR_SHARE:
        return
    ledger.match(mirror, mirror.ranked[: len(ledger.met[view])])
    search.solve(mirrored=True)
    if share < CONTENDING_SHARE and not (search.mirrored and is_sure([search.mirrored], LIVELY)):
        return
    ranked = [*(search.mirrored.keyframes if search.mirrored else ()), *ledger.agreements(True)]
    ledger.match_learned(mirror, ranked[: min(learned, 2)])
    search.solve(mirrored=True)


def _mirror_of(search: Search, view: View) -> View:
    """Matched with its first candidates, unless they are plainly less like it than the view's are."""
    viewer, ledger, sure = search.searcher.viewer, search.ledger, is_sure(search.hypotheses)
    steers_poorly = search.searcher.method.kind.steers_poorly
    # An image flipped upside down is a mirrored one at another roll.
    turns = viewer.steering.turns[3::4] if sure else viewer.steering.turns[1::2]
    with search.searcher.stopwatch("retrieval"):
        mirror = viewer.likeliest(view, (0, *turns), True, by_layout=not sure)
    if steers_poorly or not sure or mirror.scores[0] >= CONTENDING_SHARE * view.scores[0]:
        ledger.match(mirror, mirror.ranked[:2])
    if steers_poorly and ledger.share_of_agreement(mirror, view) > CONTENDING_SHARE / 3:
        mirror = viewer.extracted(mirror, mirror.turn)
        ledger.match(mirror, mirror.ranked[:2])
    return mirror
