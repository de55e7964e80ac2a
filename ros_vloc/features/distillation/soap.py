"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each gradient's own covariances.

A layer's inputs are strongly correlated, which plain Adam takes many more steps to undo.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.98
STEPS_A_BASIS = 16


class Soap:
    def __init__(self, parameters: Iterable[Tensor], state: Sequence[dict[str, Any]] = ()) -> None:
        """`state` is that of an earlier one, to go on from."""
        self._parameters = list(parameters)
        self.state = list(state) or [_fresh(parameter) for parameter in self._parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move each parameter by about this share of its first size, and clear its gradient."""
        for parameter, state in zip(self._parameters, self.state, strict=True):
            assert parameter.grad is not None
            gradient, parameter.grad = _by_axes(parameter.grad), None
            for axis, covariance in enumerate(state["covariances"]):
                rows = gradient.movedim(axis, 0).reshape(len(covariance), -1)
                covariance.addmm_(rows, rows.T, beta=MEMORY)
            if state["steps"] % STEPS_A_BASIS == 0 or state["steps"] < STEPS_A_BASIS:
                state["bases"] = [
                    torch.linalg.eigh(x.double())[1].float() for x in state["covariances"]
                ]
            state["steps"] += 1
            mean = _rotated(state["mean"].lerp_(gradient, 1 - MOMENTUM), state["bases"])
            square = state["square"].lerp_(_rotated(gradient, state["bases"]) ** 2, 1 - MEMORY)
            spread = (square / (1 - MEMORY ** state["steps"])).sqrt_().add_(1e-12)
            step = _rotated((mean / spread).clamp_(-1, 1), [basis.T for basis in state["bases"]])
            parameter.sub_(step.reshape(parameter.shape), alpha=rate * state["size"])


def _by_axes(tensor: Tensor) -> Tensor:
    """A convolution's weights as outputs, inputs and taps."""
    return tensor.flatten(2).contiguous() if tensor.dim() > 2 else tensor


def _fresh(parameter: Tensor) -> dict[str, Any]:
    shape = _by_axes(parameter).shape
    return {
        "steps": 0,
        "size": min(float(parameter.detach().square().mean().sqrt()), 0.2),
        "mean": torch.zeros(shape),
        "square": torch.zeros(shape),
        "covariances": [torch.zeros(length, length) for length in shape],
    }


def _rotated(tensor: Tensor, bases: Sequence[Tensor]) -> Tensor:
    for basis in bases:  # each product takes the first axis and puts it last
        tensor = torch.tensordot(tensor, basis, dims=([0], [0]))
    return tensor
