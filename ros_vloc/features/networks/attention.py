"""What the two learned matchers share: masked attention and mutual best matches.

Both take a batch of pairs as one tensor, (images, points, ...), with all the first images in its
first half and their partners in the second.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

HEADS = 4
WIDTH = 256
HEAD_WIDTH = WIDTH // HEADS


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def absorb_merge(weight: Tensor, bias: Tensor, merge: Tensor, merge_bias: Tensor) -> nn.Linear:
    """A layer over [state, message], with the message's own linear layer multiplied in."""
    of_state, of_message = weight.split(WIDTH, dim=1)
    return linear(torch.cat([of_state, of_message @ merge], dim=1), bias + of_message @ merge_bias)


def padding_bias(valid: Tensor) -> Tensor:
    """What to add to logits so that padding gets no weight; small enough for fp16."""
    return (valid - 1) * 1e4


def partners(x: Tensor) -> Tensor:
    """Each image's partner in its place."""
    return torch.cat(halves(x)[::-1])


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    pairs = int(x.shape[0]) // 2
    return x[:pairs], x[pairs:]


def split_heads(x: Tensor) -> Tensor:
    return x.reshape(int(x.shape[0]), -1, HEADS, HEAD_WIDTH).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Attention over (images, heads, points, width) tensors whose queries are already scaled."""
    weights = (query @ key.transpose(2, 3) + bias[:, None, None].to(query.dtype)).softmax(dim=-1)
    return (weights @ value).transpose(1, 2).reshape(int(query.shape[0]), -1, WIDTH)


def likeness(projected: Tensor) -> Tensor:
    """(pairs, first's points, second's points)."""
    first, second = halves(projected)
    return first @ second.transpose(1, 2) / WIDTH**0.5


def mutual_best(probability: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's best column, and its probability: 0 unless the column prefers that row too."""
    best, columns = probability.max(dim=2)
    mutual = best >= probability.amax(dim=1).gather(1, columns)
    return columns.float(), best * mutual.float()
