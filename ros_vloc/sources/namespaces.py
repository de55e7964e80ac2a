"""Which of a bag's topics are of the same robot as its images. Robots share frame names."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import combinations

from ros_vloc.errors import VlocError

#: Each child frame's parent.
Parents = Mapping[str, str]


def _parts(topic: str) -> list[str]:
    return topic.strip("/").split("/")


def of_another_robot(topic: str, image: str, pictures: Collection[str]) -> bool:
    """Whether its namespace stands beside the image's as /robot2 does beside /robot1.

    Either they are numbered alike, or the image has a twin there among the `pictures`' topics.
    """
    theirs, ours = _parts(topic), _parts(image)
    for depth, (their, our) in enumerate(zip(theirs[:-1], ours[:-1], strict=False)):
        if their != our:
            twin = "/".join([*theirs[: depth + 1], *ours[depth + 1 :]])
            numbered_alike = re.sub(r"\d+", "0", their) == re.sub(r"\d+", "0", our)
            return numbered_alike or twin in (name.strip("/") for name in pictures)
    return False


def choose_tf(
    trees: Mapping[str, Parents], image: str, optical: str, pictures: Collection[str], wanted: str
) -> list[str]:
    """Of the TF topics, with the frames that each carries, those that describe the image's robot.

    The wanted topic or the image's own namespace leads. Another joins it, with its static twin,
    only if it places none of the same frames.
    """
    groups: dict[str, dict[str, str]] = {}
    for topic, parents in trees.items():
        groups.setdefault(_group(topic), {}).update(parents)
    if wanted and _group(wanted) not in groups:
        raise VlocError(f"there is no TF topic {wanted}; choose with --tf: {', '.join(groups)}")
    home = _parts(wanted or image)
    own = [
        name
        for name in sorted(groups, key=lambda name: -len(_parts(name)))
        if _parts(name)[-1] == "tf" and _parts(name)[:-1] == home[: len(_parts(name)) - 1]
    ]
    chosen: list[str] = []

    def is_new(name: str) -> bool:
        return all(groups[name].keys().isdisjoint(groups[other]) for other in chosen)

    for name in [_group(wanted), *own] if wanted else own:
        if is_new(name):
            chosen.append(name)
    rest = [
        name
        for name in groups
        if name not in chosen and is_new(name) and not of_another_robot(name, image, pictures)
    ]
    above = _ancestors(optical, [groups[name] for name in chosen + rest])
    for first, second in combinations(rest, 2):
        if shared := groups[first].keys() & groups[second].keys() & above:
            raise VlocError(
                f"{first} and {second} both place {min(shared)}, and {image} is in the namespace "
                f"of neither; choose with --tf: {', '.join(rest)}"
            )
    return [topic for topic in trees if _group(topic) in chosen + rest]


def _group(topic: str) -> str:
    return "/" + topic.strip("/").removesuffix("_static")


def _ancestors(frame: str, trees: Collection[Parents]) -> set[str]:
    found = [frame]
    for child in found:
        found += {tree[child] for tree in trees if child in tree} - set(found)
    return set(found)
