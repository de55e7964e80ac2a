"""The two baselines of Koilada's comparison that see a picture whole: a CNN and an autoencoder.

Each learns from the map's thumbnails, and ranks the keyframes for a picture.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ros_vloc.features.views import resize
from ros_vloc.progress import Progress

#: From a grey picture to each keyframe's score.
Scorer = Callable[[np.ndarray], np.ndarray]

WIDTH, HEIGHT = 96, 64
CLASSIFIER_CHANNELS, HIDDEN, CLASSIFIER_EPOCHS = (1, 16, 32, 64), 128, 25
ENCODER_CHANNELS, AUTOENCODER_EPOCHS = (1, 16, 32, 64, 128, 256), 20
BATCH, RATE = 4, 1e-3


def classifier(pictures: list[np.ndarray], progress: Progress) -> Scorer:
    """Each keyframe's place is a class."""
    inputs = torch.cat([*map(_standardised, pictures)])
    cells = (WIDTH * HEIGHT) // 4 ** (len(CLASSIFIER_CHANNELS) - 1)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = _encoder(CLASSIFIER_CHANNELS).extend(
            [
                nn.Flatten(),
                nn.Linear(cells * CLASSIFIER_CHANNELS[-1], HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, len(pictures)),
            ]
        )
    _train(
        torch.optim.RMSprop(network.parameters(), RATE, alpha=0.9),
        lambda rows: functional.cross_entropy(network(inputs[rows]), rows),
        progress(_batches(len(inputs), CLASSIFIER_EPOCHS), "training the classifier"),
    )
    network.requires_grad_(False)
    return lambda picture: network(_standardised(picture))[0].numpy()


def autoencoder(pictures: list[np.ndarray], progress: Progress) -> Scorer:
    """The score is the cosine between embeddings."""
    inputs, decoder = torch.cat([*map(_standardised, pictures)]), nn.Sequential()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        encoder = _encoder(ENCODER_CHANNELS)
        for before, after in pairwise(reversed(ENCODER_CHANNELS)):
            decoder.extend([nn.ConvTranspose2d(before, after, 2, stride=2), nn.ReLU()])
    network = encoder + decoder[:-1]  # a standardised picture has negative values too
    _train(
        torch.optim.Adam(network.parameters(), RATE),
        lambda rows: functional.mse_loss(network(inputs[rows]), inputs[rows]),
        progress(_batches(len(inputs), AUTOENCODER_EPOCHS), "training the autoencoder"),
    )
    network.requires_grad_(False)

    def embedded(batch: Tensor) -> Tensor:
        return functional.normalize(encoder(batch).flatten(1))

    known = torch.cat([*map(embedded, inputs.split(BATCH))])
    return lambda picture: (known @ embedded(_standardised(picture))[0]).numpy()


def _standardised(picture: np.ndarray) -> Tensor:
    """As a batch of one, with its exposure taken out."""
    small = torch.from_numpy(resize(picture, (WIDTH, HEIGHT))).float()
    return ((small - small.mean()) / (small.std() + 1))[None, None]


def _encoder(channels: tuple[int, ...]) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in pairwise(channels):
        layers.extend([nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()])
    # Pooling is several times faster in this layout.
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def _batches(count: int, epochs: int) -> list[Tensor]:
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.permutation(count) for _ in range(epochs)])
    return list(torch.from_numpy(rows).split(BATCH))


def _train(
    optimiser: torch.optim.Optimizer, loss: Callable[[Tensor], Tensor], batches: Iterable[Tensor]
) -> None:
    for rows in batches:
        optimiser.zero_grad()
        loss(rows).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
