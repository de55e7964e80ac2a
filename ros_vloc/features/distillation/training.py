"""Teaching the narrow network the full one's answers, a lesson at a time so that it can be resumed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ros_vloc.features.distillation.narrowing import narrowed
from ros_vloc.features.distillation.pictures import collage
from ros_vloc.features.distillation.soap import Soap
from ros_vloc.features.networks.superpoint import SuperPoint
from ros_vloc.features.recipe import Recipe

SIDE = 128
BATCH = 3
WARM_UP_STEPS = 30
#: Above 1, so that faint keypoints count too.
TEMPERATURE = 1.5
DESCRIPTOR_WEIGHT = 1.0
State = dict[str, Any]


def first_state(full: Mapping[str, Tensor], recipe: Recipe) -> State:
    pictures = _pictures(min(recipe.pictures, 40), np.random.default_rng(0))
    return {"lessons": 0, "weights": narrowed(full, recipe.widths, pictures), "optimiser": []}


def after_lesson(state: State, full: Mapping[str, Tensor], recipe: Recipe) -> State:
    """A lesson is a few passes over new pictures."""
    rng = np.random.default_rng(1 + state["lessons"])
    teacher, student = _network(full), _network(state["weights"])
    pictures = _pictures(recipe.pictures, rng)
    with torch.no_grad():
        answers = [teacher.maps(batch) for batch in pictures.split(BATCH)]
    logits, cells = (torch.cat(parts) for parts in zip(*answers, strict=True))

    # The first layer is only edge filters, and the dearest to find gradients for.
    student.convolutions["conv1a"].requires_grad_(False)
    learning = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimiser = Soap(learning, state["optimiser"])
    order = np.concatenate([rng.permutation(len(pictures)) for _ in range(recipe.passes)])
    batches = torch.from_numpy(order).split(BATCH)
    for step, rows in enumerate(batches, start=state["lessons"] * len(batches)):
        loss = _loss(*student.maps(pictures[rows]), logits[rows], cells[rows])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learning, 2.0)
        left = 1 - step / (recipe.lessons * len(batches))
        optimiser.step(recipe.rate * min((step + 1) / WARM_UP_STEPS, left))
    return {
        "lessons": state["lessons"] + 1,
        "weights": student.checkpoint(),
        "optimiser": optimiser.state,
    }


def _network(weights: Mapping[str, Tensor]) -> SuperPoint:
    network = SuperPoint(weights, max_keypoints=0, half=False)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def _pictures(count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(np.stack([collage(SIDE, rng) for _ in range(count)]))[:, None] / 255


def _loss(logits: Tensor, cells: Tensor, true_logits: Tensor, true_cells: Tensor) -> Tensor:
    ours, theirs = ((x / TEMPERATURE).log_softmax(dim=1) for x in (logits, true_logits))
    detection = (theirs.exp() * (theirs - ours)).sum(dim=1).mean()
    # Descriptors are only ever read beside keypoints.
    stakes = 0.1 + (1 - true_logits.softmax(dim=1)[:, -1]).clamp(min=0).sqrt()
    unlike = 1 - (functional.normalize(cells, dim=1) * functional.normalize(true_cells, dim=1)).sum(
        dim=1
    )
    return detection + DESCRIPTOR_WEIGHT * (stakes * unlike).sum() / stakes.sum()
