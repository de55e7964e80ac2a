"""Trains the graph-attention solver on generated scenes, and writes the weights that ship."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch

from ros_vloc.features.distillation.soap import Soap
from ros_vloc.research.attention_sfm.network import WEIGHTS, Network
from tools.sfm_scenes import path, tracks, with_outliers

STEPS, SCENES_A_STEP, RATE = 3600, 8, 0.03
VIEWS, PER_VIEW, OUTLIERS = (5, 24), 40, 0.02
WARMING_STEPS, REPORTS = 50, 36


def train(steps: int) -> Network:
    torch.manual_seed(0)
    rng, network, losses = np.random.default_rng(0), Network(), []
    optimiser = Soap(network.parameters())
    for step in range(1, steps + 1):
        true = [tracks(rng, path(rng, n), PER_VIEW) for n in rng.integers(*VIEWS, SCENES_A_STEP)]
        # As in the paper, the network is shown false matches and judged by the true ones.
        loss = network.loss([with_outliers(rng, x, OUTLIERS * rng.random()) for x in true], true)
        loss.backward()  # type: ignore[no-untyped-call]
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step(RATE * min(step / WARMING_STEPS, 1 - (step - 1) / steps))
        if step % max(1, steps // REPORTS) == 0:
            print(f"step {step} of {steps}: loss {np.degrees(np.mean(losses)):.2f}°", flush=True)
            losses.clear()
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("-o", "--output", type=Path, default=WEIGHTS)
    options = parser.parse_args()
    train(options.steps).save(options.output)


if __name__ == "__main__":
    main()
