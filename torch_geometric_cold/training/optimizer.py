import copy
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_

from .recipe import Recipe, Schedule
from .runtime import Runtime, process_group


class RowAdam(torch.optim.Optimizer):
    """:class:`~torch.optim.SparseAdam` without momentum, which would hold back
    a row's move until it next occurs. Indexing rows is several times as quick
    as that class's sparse arithmetic.
    """

    def __init__(self, tables: list[Tensor]) -> None:
        super().__init__(tables, {'lr': 0.0, 'beta': 0.999, 'eps': 1e-8})
        for table in tables:
            self.state[table] = {'step': 0, 'square': torch.zeros_like(table)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for table, state in self.state.items():
            grad = table.grad.coalesce()  # type: ignore[union-attr]
            rows, slope = grad.indices()[0], grad.values()
            square = state['square'].index_select(0, rows)
            square.lerp_(slope.square(), 1 - group['beta'])
            state['square'].index_copy_(0, rows, square)
            state['step'] += 1
            rate = group['lr'] * (1 - group['beta'] ** state['step']) ** 0.5
            move = slope / square.sqrt_().add_(group['eps'])
            table.index_add_(0, rows, move.mul_(-rate))


class Optimizer:
    """AdamW under a recipe's schedule, over all processes. The :obj:`weight` of
    a module that is marked :obj:`sparse` is updated only in a batch's rows.
    """

    def __init__(
        self, network: Module, recipe: Recipe, runtime: Runtime
    ) -> None:
        self.recipe, self.runtime = recipe, runtime
        self.tables: list[Any] = [
            m.weight for m in network.modules() if getattr(m, 'sparse', False)
        ]
        self.dense = [p for p in network.parameters() if not self._is_table(p)]
        self.weights = torch.nn.ParameterList(network.parameters())
        self.mean = None
        if recipe.average:
            self.mean = copy.deepcopy(self.weights).requires_grad_(False)
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                self.dense,
                weight_decay=recipe.weight_decay,
                fused=runtime.device.type in ('cpu', 'cuda'),
            )
        ]
        if self.tables:
            self.optimizers.append(RowAdam(self.tables))

    def distribute(self, objective: Any) -> Module:
        """Returns a module whose gradients are averaged over the processes."""
        if self.runtime.world_size == 1:
            return objective
        # No buffer changes in training, so none needs to be sent.
        objective._ddp_params_and_buffers_to_ignore = [
            *(name for name, _ in objective.named_buffers()),
            *(k for k, p in objective.named_parameters() if self._is_table(p)),
        ]
        return DistributedDataParallel(
            objective,
            process_group=self.runtime.gradient_group(),
            find_unused_parameters=True,
            gradient_as_bucket_view=True,
        )

    def step(self, loss: Tensor, step: int, schedule: Schedule) -> None:
        recipe, world_size = self.recipe, self.runtime.world_size
        loss.backward()
        for table in self.tables if world_size > 1 else ():
            # NCCL has no sparse tensors.
            dist.all_reduce(table.grad, group=process_group('gloo'))
        if recipe.max_norm is not None:
            clip_grad_norm_(self.dense, recipe.max_norm)
        rising = (step + 1) / max(schedule.warmup_steps, 1)
        falling = 2 * (1 - step / (schedule.steps_per_epoch * schedule.epochs))
        rate = recipe.lr * min(rising, 1, falling if recipe.anneal else 1)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]['lr'] = rate
            optimizer.step()
            optimizer.zero_grad()
        if self.mean is not None:
            for mean, weight in zip(self.mean, self.weights, strict=True):
                mean.lerp_(weight.detach(), 9 / (step + 9))

    @property
    def parts(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        parts = {f'optimizer {i}': x for i, x in enumerate(self.optimizers)}
        mean = {} if self.mean is None else {'mean': self.mean}
        return {'weights': self.weights, **parts, **mean}

    @torch.no_grad()
    def swap_mean(self) -> None:
        """Exchanges the weights with their running mean, if there is one."""
        for mean, weight in zip(self.mean or [], self.weights, strict=False):
            held = weight.clone()
            weight.copy_(mean)
            mean.copy_(held)

    def _is_table(self, weight: Tensor) -> bool:
        return any(weight is table for table in self.tables)
