"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariances.

For a gradient G, with Q_L and Q_R the eigenvectors of the running G G' and G' G:

    update = Q_L (Q_L' M Q_R / sqrt(V)) Q_R'      M = running G,  V = running (Q_L' G Q_R)^2

The weights of a parameter group share one shape and are stacked, so a step is a few batched products per shape.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _VARIANCE, _COVARIANCE = 0.95, 0.99, 0.99
_WEIGHT_DECAY = 0.02
_REFRESH_STEPS = 50


class Soap(torch.optim.Optimizer):
    """Takes (parameter, pace) pairs. A pace multiplies the learning rate, for weights that live on another scale."""

    def __init__(self, paced: Iterable[tuple[Tensor, float]]) -> None:
        groups: dict[tuple, dict[str, Any]] = {}
        for parameter, pace in paced:
            groups.setdefault((parameter.shape, pace), {"params": [], "pace": pace})["params"].append(parameter)
        super().__init__(list(groups.values()), {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every weight from its gradient."""
        for group in self.param_groups:
            parameters = group["params"]
            gradients = torch.stack([parameter.grad for parameter in parameters])
            state = self.state[parameters[0]]
            direction = _direction(state, gradients.reshape(len(parameters), len(parameters[0]), -1))
            if "left" in state:
                torch._foreach_mul_(parameters, 1 - group["lr"] * _WEIGHT_DECAY)
            torch._foreach_add_(
                parameters, direction.view(gradients.shape).unbind(), alpha=-group["lr"] * group["pace"]
            )


def _direction(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    """The update for a stack of gradients, (count, rows, columns). Vectors get plain Adam."""
    if not state:
        state.update(_fresh_state(gradient))
    step = int(state["step"].add_(1))
    momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
    if "left" not in state:
        return _normalise(state, momentum, gradient, step)
    state["left"].baddbmm_(gradient, gradient.mT, beta=_COVARIANCE)
    state["right"].baddbmm_(gradient.mT, gradient, beta=_COVARIANCE)
    if step % _REFRESH_STEPS == 0 or step in (5, 15, 30):
        _refresh(state)
    left, right = state["left_basis"], state["right_basis"]
    rotated = left.mT @ torch.stack([momentum, gradient]) @ right
    return left @ _normalise(state, rotated[0], rotated[1], step) @ right.mT


def _fresh_state(gradient: Tensor) -> dict[str, Tensor]:
    count, rows, columns = gradient.shape
    state = {"step": torch.zeros(()), "momentum": torch.zeros_like(gradient), "variance": torch.zeros_like(gradient)}
    if min(rows, columns) > 1:
        for side, size in (("left", rows), ("right", columns)):
            state[side] = gradient.new_zeros(count, size, size)
            state[f"{side}_basis"] = torch.eye(size, device=gradient.device).repeat(count, 1, 1)
    return state


def _normalise(state: dict[str, Tensor], momentum: Tensor, gradient: Tensor, step: int) -> Tensor:
    variance = state["variance"].lerp_(gradient.square(), 1 - _VARIANCE)
    unbias = (1 - _VARIANCE**step) ** 0.5 / (1 - _MOMENTUM**step)
    return momentum / variance.sqrt().add_(1e-10) * unbias


def _refresh(state: dict[str, Tensor]) -> None:
    """Move each basis toward its eigenvectors by one power iteration, and carry the variance over to it."""
    carry = {}
    for side in ("left", "right"):
        old, covariance = state[f"{side}_basis"], state[side]
        # The shift keeps the basis as it is where gradients are zero, as for a dead channel.
        moved = covariance @ old + (1e-6 * covariance.amax((1, 2), keepdim=True) + 1e-15) * old
        strongest_first = (old * moved).sum(1, keepdim=True).argsort(descending=True, stable=True)
        new = torch.linalg.qr(moved.take_along_dim(strongest_first, 2)).Q.contiguous()
        carry[side] = (new.mT @ old).square()
        state[f"{side}_basis"] = new
    state["variance"] = carry["left"] @ state["variance"] @ carry["right"].mT
