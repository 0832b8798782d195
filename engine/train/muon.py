"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

torch's own takes no convolutions, and works in bfloat16 even where a CPU has to emulate it.
"""

from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95


class Muon(torch.optim.AdamW):
    """Muon for the matrices of `hidden`, at `lr_scale` times the rate, and AdamW for the rest."""

    def __init__(
        self,
        groups: list[dict[str, Any]],
        hidden: nn.Module,
        lr_scale: float,
        betas: tuple[float, float],
        precision: torch.dtype,
    ) -> None:
        matrices = [weight for weight in hidden.parameters() if weight.ndim > 1]
        taken, decay = set(matrices), max(group["weight_decay"] for group in groups)
        rest = [
            group | {"params": [p for p in group["params"] if p not in taken]} for group in groups
        ]
        own = {"params": matrices, "lr_scale": lr_scale, "weight_decay": decay, "muon": True}
        super().__init__([*rest, own], betas=betas)
        self.precision = precision if precision == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group.get("muon") else []:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                ahead = weight.grad.lerp(state["momentum"], MOMENTUM)  # Nesterov's
                update = orthogonalised(ahead.flatten(1).to(self.precision))
                update *= max(1, len(update) / update.shape[1]) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"])
                weight.grad = None  # so that AdamW passes over it
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps towards U·Vᵀ, for the matrix U·S·Vᵀ."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
