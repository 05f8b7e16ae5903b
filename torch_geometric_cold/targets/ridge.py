"""Cross-validated ridge regression on dense or sparse columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_geometric_cold.ops import BlockMatrix, stored_values
from torch_geometric_cold.utils import blocks

FOLDS = 5
#: In units of a row's mean squared length, and tried in this order.
PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
#: Wider dense matrices, and all sparse ones, use conjugate gradients.
MAX_GRAM_WIDTH = 512
#: Which stop at this relative residual: finer solutions score the same.
TOLERANCE, MAX_ITERATIONS = 0.03, 25
#: The penalty is chosen on at most this many targets.
TUNING_TARGETS = 8

Solver = Callable[[Tensor, float], Tensor]


class Ridge(NamedTuple):
    """Model k < FOLDS has never seen fold k. The last has seen every row."""

    #: Of shape ``[d, FOLDS + 1, C]``.
    coef: Tensor
    intercept: Tensor
    out_of_fold: Tensor
    penalty: float
    #: What the scores have been multiplied by, for all targets or each.
    weight: Tensor | float = 1.0

    @classmethod
    def fit(
        cls,
        x: BlockMatrix,
        target: Tensor,
        fold: Tensor,
        penalties: Sequence[float] = PENALTIES,
    ) -> 'Ridge':
        """Lowers the penalty for as long as the out-of-fold error falls."""
        count = len(target)
        mean = x.transposed_product(target.new_ones(count, 1))[:, 0] / count
        energy = sum(stored_values(block).square().sum() for block in x.blocks)
        unit = max(float(energy / count - mean @ mean), 0.0) + 1e-6
        seen = (
            fold[:, None] != torch.arange(FOLDS + 1, device=x.device)
        ).float()
        dense = all(isinstance(block, Tensor) for block in x.blocks)
        direct = dense and x.shape[1] <= MAX_GRAM_WIDTH
        solve = (_cholesky if direct else _conjugate_gradients)(x, mean, seen)

        def goals(target: Tensor) -> Tensor:
            center = seen.t() @ target / seen.sum(0).clamp(min=1)[:, None]
            return (target[:, None] - center) * seen[:, :, None]

        def model(coef: Tensor, penalty: float) -> 'Ridge':
            ridge = cls(coef, -torch.tensordot(mean, coef, 1), target, penalty)
            held = ridge(x)[torch.arange(count, device=x.device), fold]
            return ridge._replace(out_of_fold=held)

        tuned = target.var(0, correction=0).argsort(
            descending=True, stable=True
        )
        tuned = target[:, tuned[:TUNING_TARGETS].sort().values]
        least, goal, best, chosen = torch.inf, goals(tuned), None, penalties[0]
        for penalty in penalties:
            found = model(solve(goal, penalty * unit), penalty * unit)
            error = float(
                (found.out_of_fold - tuned + tuned.mean(0)).square().sum()
            )
            if best is not None and not error < least:
                break
            least, best, chosen = error, found, penalty
        if best is not None and tuned.shape == target.shape:
            return best
        parts = blocks(target.size(1), (FOLDS + 1) * max(x.shape))
        coefs = [solve(goals(target[:, part]), chosen * unit) for part in parts]
        return model(torch.cat(coefs, dim=2), chosen * unit)

    def times(self, weight: Tensor) -> 'Ridge':
        """Scales the tensors in place."""
        for part in (self.coef, self.intercept, self.out_of_fold):
            part.mul_(weight)
        return self._replace(weight=weight)

    def refit(self, x: BlockMatrix, target: Tensor) -> None:
        """Fits the last model again on more rows, with the same penalty."""
        seen = target.new_ones(len(target), 1)
        mean = x.transposed_product(seen)[:, 0] / len(target)
        solve, coef = _conjugate_gradients(x, mean, seen), self.coef[:, FOLDS:]
        for part in blocks(target.size(1), max(x.shape)):
            goal = target[:, None, part] - target[:, part].mean(0)
            coef[:, :, part] = solve(goal, self.penalty)
        coef *= self.weight
        self.intercept[FOLDS] = -mean @ coef[:, 0]

    def __call__(self, x: BlockMatrix) -> Tensor:
        """Returns each model's centred scores, ``[N, FOLDS + 1, C]``."""
        scores = x @ self.coef.flatten(1)
        return scores.view(len(x), *self.intercept.shape) + self.intercept


def _cholesky(x: BlockMatrix, mean: Tensor, seen: Tensor) -> Solver:
    rows = x.to_dense() - mean
    parts = [
        BlockMatrix([rows[held].t()]) @ rows[held] for held in seen.t() == 0
    ]
    gram = torch.stack(parts)
    gram = gram.sum(0) - gram
    identity = torch.eye(len(mean), device=mean.device)

    def solve(goal: Tensor, penalty: float) -> Tensor:
        moment = (rows.t() @ goal.flatten(1)).view(-1, *goal.shape[1:])
        factor = torch.linalg.cholesky_ex(gram + penalty * identity).L
        coef = torch.cholesky_solve(moment.transpose(0, 1), factor)
        return coef.transpose(0, 1).contiguous().nan_to_num_(0.0, 0.0, 0.0)

    return solve


def _conjugate_gradients(x: BlockMatrix, mean: Tensor, seen: Tensor) -> Solver:
    """Solves the dual, for every fold and target at once, in time linear in
    the stored values.
    """
    transposed = [block.t() for block in x.blocks]

    def primal(dual: Tensor) -> Tensor:
        flat = (dual - dual.mean(0)).flatten(1)
        parts = [BlockMatrix([part]) @ flat for part in transposed]
        return torch.cat(parts) if parts[1:] else parts[0]  # Spares a copy.

    def solve(goal: Tensor, penalty: float) -> Tensor:
        dual, residual, direction = torch.zeros_like(goal), goal.clone(), goal
        size = start = residual.square().sum(0)
        for _ in range(MAX_ITERATIONS):
            image = (x @ primal(direction)).view_as(goal)
            image = (image - image.mean(0)).mul_(seen[:, :, None])
            image.add_(direction, alpha=penalty)
            step = size / ((direction * image).sum(0) + 1e-20)
            dual.addcmul_(direction, step)
            residual.addcmul_(image, step, value=-1)
            last, size = size, residual.square().sum(0)
            if bool(size.sum() <= TOLERANCE**2 * start.sum()):
                break
            direction = torch.addcmul(
                residual, direction, size / (last + 1e-20)
            )
        return primal(dual).view(-1, *goal.shape[1:])

    return solve


def kernel_map(landmarks: Tensor) -> Callable[[Tensor], Tensor]:
    """Nyström features of a Gaussian kernel, on which a ridge model finds
    classes that no plane separates.
    """
    distance = torch.cdist(landmarks, landmarks).square()
    width = distance.mean() / 2 + 1e-12
    value, vector = torch.linalg.eigh((-distance / width).exp().double())
    whiten = (vector * (value.abs() + 1e-3).rsqrt()).float()
    return lambda x: (
        (-torch.cdist(x, landmarks).square() / width).exp() @ whiten
    )
