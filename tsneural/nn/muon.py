"""Muon with all matrices in one stack. On a GPU, small matrices cost only the calls that they take.

A matrix X of unit norm is made nearly orthogonal by steps of X <- a X + (b A + c A A) X, with A = X X^T
(the Newton-Schulz iteration, as in ``torch.optim.Muon``). Rows and columns of zeros change nothing.
"""

import torch


class StackedMuon(torch.optim.Muon):
    """For one group, with Nesterov momentum and ``adjust_lr_fn="match_rms_adamw"``."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
        if not matrices:
            return
        shapes = [matrix.shape for matrix in matrices]
        stack = matrices[0].new_zeros(len(matrices), *map(max, zip(*shapes, strict=True)))
        updates = [stack[index, :rows, :columns] for index, (rows, columns) in enumerate(shapes)]
        for matrix, update in zip(matrices, updates, strict=True):
            if not (state := self.state[matrix]):
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - group["momentum"])
            update.copy_(matrix.grad.lerp(momentum, group["momentum"]))

        a, b, c = group["ns_coefficients"]
        x = (stack / stack.norm(dim=(1, 2), keepdim=True).clamp(min=group["eps"])).bfloat16()
        for _ in range(group["ns_steps"]):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        stack.copy_(x)
        for matrix, update in zip(matrices, updates, strict=True):
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.add_(update, alpha=-0.2 * group["lr"] * max(matrix.shape) ** 0.5)
