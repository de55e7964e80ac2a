"""The narrow SuperPoint's weights: learned once, kept in the cache, and checked against the full one."""

from __future__ import annotations

import hashlib
import io
import logging
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ros_vloc.cache import cache_folder, cached
from ros_vloc.errors import VlocError
from ros_vloc.features.learned import Definition, as_input
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.recipe import Recipe
from ros_vloc.runtime.parity import CHECK_SEEDS

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Distilled(Definition):
    recipe: Recipe = field(default_factory=Recipe)

    @staticmethod
    def of(full: Definition, recipe: Recipe) -> Distilled:
        return Distilled(
            full.class_name, full.checkpoint, full.threshold, full.quantisable, recipe=recipe
        )

    @property
    def name(self) -> str:
        return f"quick-{super().name}"

    @cached_property
    def fingerprint(self) -> str:
        return Definition(self.class_name, self.checkpoint, 0).fingerprint + self._key

    def weights(self) -> dict[str, torch.Tensor]:
        """A failed check is kept too, so that the minutes are not spent again at each launch."""
        saved = cached(self.cache_name(), self._checked, _loaded)
        if saved["agreement"] < self.recipe.least_agreement:
            raise VlocError(
                f"the quick SuperPoint reproduces only {saved['agreement']:.0%} of the full one's "
                f"features; delete {cache_folder() / self.cache_name()} to try again"
            )
        return saved["weights"]

    def cache_name(self, part: str = "") -> str:
        return f"distilled/{self.name}-{self._key}{part}.pt"

    @cached_property
    def _key(self) -> str:
        return hashlib.sha256(f"{self.checkpoint.sha256}{self.recipe}".encode()).hexdigest()[:16]

    def _checked(self) -> bytes:
        log.info("distilling the quick SuperPoint, which takes some minutes; this is done once")
        weights = self._after(self.recipe.lessons)["weights"]
        agreement = agreement_with_full(super().weights(), weights)
        log.info(
            "the quick SuperPoint reproduces %.0f%% of the full one's features", 100 * agreement
        )
        self._forget(self.recipe.lessons)
        return _saved({"weights": weights, "agreement": agreement})

    def _after(self, lessons: int) -> dict[str, Any]:
        """Each lesson's outcome is cached until the next one's is, so a kill loses one at most."""
        state = cached(self.cache_name(f"-{lessons}"), partial(self._learn, lessons), _loaded)
        self._forget(lessons - 1)
        return state

    def _learn(self, lesson: int) -> bytes:
        from ros_vloc.features.distillation.training import after_lesson, first_state

        if lesson == 0:
            return _saved(first_state(super().weights(), self.recipe))
        state = self._after(lesson - 1)
        log.info("lesson %d of %d", lesson, self.recipe.lessons)
        return _saved(after_lesson(state, super().weights(), self.recipe))

    def _forget(self, lessons: int) -> None:
        (cache_folder() / self.cache_name(f"-{lessons}")).unlink(missing_ok=True)


def agreement_with_full(full: dict[str, torch.Tensor], narrow: dict[str, torch.Tensor]) -> float:
    """The least share of the full network's strongest keypoints that matching finds within 2 pixels."""
    import torch

    from ros_vloc.features.networks.superpoint import SuperPoint

    networks = SuperPoint(full, 150, half=False), SuperPoint(narrow, 300, half=False)
    shares = []
    for seed in CHECK_SEEDS:
        (picture,) = map(torch.from_numpy, as_input(dead_leaves(320, 240, seed)))
        with torch.no_grad():
            (pixels, _, wanted), (found, _, descriptors) = (x(picture) for x in networks)
        partners = (wanted @ descriptors.T).argmax(dim=1)
        shares.append(float(((pixels - found[partners]).norm(dim=1) < 2).float().mean()))
    return float(np.min(shares))


def _saved(state: dict[str, Any]) -> bytes:
    import torch

    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def _loaded(saved: bytes) -> dict[str, Any]:
    import torch

    return torch.load(io.BytesIO(saved), weights_only=True)
