"""Teaching a map's feature query network, from how its keyframes saw its landmarks."""

from __future__ import annotations

import numpy as np
import torch

from ros_vloc.errors import VlocError
from ros_vloc.progress import Progress
from ros_vloc.research.query_network import LAYERS, VIEW, WAVES, Viewpoints, forward
from ros_vloc.store.reader import Map
from ros_vloc.store.trained import Arrays

MAX_KEYFRAMES = 600
EPOCHS, MAX_STEPS, BATCH = 12, 3000, 256
LEARNING_RATE = 2e-4
#: One landmark in this many is kept out of training, to measure how far its predictions hold.
HELD_OUT = 8


def train(map_: Map, progress: Progress) -> Arrays:
    rng = np.random.default_rng(0)
    extent = np.linalg.norm(map_.points(2000).std(axis=0))
    waves = (rng.normal(size=(3, WAVES)) * np.geomspace(1, 8, WAVES) / extent).astype(np.float32)
    viewpoints = Viewpoints(map_, waves)
    usual = _usual_views(map_, viewpoints)
    ids, *everything = _examples(map_, viewpoints, usual)
    held = ids % HELD_OUT == 0
    if held.all() or not held.any():
        raise VlocError(f"{map_.path} has too few landmarks seen twice to learn views from")
    taught = np.flatnonzero(~held)

    weights = {}
    for name, shape in LAYERS.items():
        rows, columns = (
            map_.kind.descriptor_length if size == "length" else int(size) for size in shape
        )
        scale = {"up": 0, "down": 1, "of_change": 1}.get(name, 1 / np.sqrt(rows))
        weights[name] = torch.tensor(
            scale * rng.normal(size=(rows, columns)), dtype=torch.float32, requires_grad=True
        )
    steps = int(np.clip(EPOCHS * len(taught) // BATCH, 50, MAX_STEPS))
    optimiser = torch.optim.AdamW(weights.values(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
    for _ in progress(range(steps), "training query-network"):
        batch = taught[rng.integers(len(taught), size=BATCH)]
        *inputs, seen = (torch.from_numpy(x[batch]).float() for x in everything)
        optimiser.zero_grad()
        (forward(weights, *inputs) - seen).square().sum(dim=1).mean().backward()
        optimiser.step()
        schedule.step()
    arrays = {name: x.detach().numpy() for name, x in weights.items()}
    arrays["up"] *= _share_that_holds(arrays, *(x[held].astype(np.float32) for x in everything))
    return arrays | {"waves": waves, "usual_views": usual}


def _share_that_holds(
    weights: Arrays, stored: np.ndarray, changes: np.ndarray, places: np.ndarray, seen: np.ndarray
) -> float:
    """A room has few views to learn from, so part of each predicted change is noise learned by heart."""
    predicted = forward(weights, stored, changes, places) - stored
    return float(
        np.clip(np.sum(predicted * (seen - stored)) / (np.sum(predicted**2) + 1e-12), 0, 1)
    )


def _usual_views(map_: Map, viewpoints: Viewpoints) -> np.ndarray:
    sums, counts = np.zeros((map_.landmark_count, VIEW)), np.zeros((map_.landmark_count, 1))
    for mapped in map(map_.keyframe, range(len(map_))):
        seen = mapped.landmarks
        sums[seen.ids] += viewpoints.views(seen.points, mapped.pose, mapped.camera.focal)
        counts[seen.ids] += 1
    return sums / np.maximum(counts, 1)


def _examples(map_: Map, viewpoints: Viewpoints, usual: np.ndarray) -> list[np.ndarray]:
    """The landmarks, the network's three inputs, and the descriptors that were really seen."""
    parts = []
    for index in range(0, len(map_), -(-len(map_) // MAX_KEYFRAMES)):
        keyframe, mapped, has_landmark = (
            map_[index],
            map_.keyframe(index),
            map_.landmark_ids(index) >= 0,
        )
        known, own = mapped.landmarks, keyframe.own_features().descriptors[has_landmark]
        inputs = viewpoints.inputs(known.points, mapped.pose, mapped.camera.focal, usual[known.ids])
        differs = np.abs(own - known.descriptors).max(axis=1, initial=0) > 1e-4
        stored, own = (
            known.descriptors.astype(np.float16),
            own.astype(np.float16),
        )  # most of the memory
        parts.append([x[differs] for x in (known.ids, stored, *inputs, own)])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
