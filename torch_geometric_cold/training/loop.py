import copy
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm.auto import tqdm

from torch_geometric_cold.utils import make_generator

from .checkpoint import Checkpoint
from .runtime import Runtime

History = list[dict[str, float]]
WARMUP_STEPS = 20
# Streams of random numbers, each independent of how much the others draw.
PREPARE, INITIALIZE, SHUFFLE, SAMPLE, DROPOUT = range(10, 15)


class Batch(NamedTuple):
    """What an objective gets for one step."""

    nodes: Tensor
    sampling: Generator  # On the device of `nodes`.
    dropout: Generator  # On the model's device.


class Objective(Module):
    """Turns a :class:`Batch` into weighted loss terms that use every
    parameter of :obj:`model`.
    """

    model: Module
    #: The nodes that an epoch visits.
    nodes: Tensor


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    patience: int
    #: Whether the rate warms up and then falls to zero.
    anneal: bool
    #: The decay of the weight average that is validated and kept, if any.
    average: float = 0.0

    def rate(self, step: int, total: int) -> float:
        if not self.anneal:
            return self.lr
        return self.lr * min(
            (step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / total)
        )


def train(
    objective: Objective,
    schedule: Schedule,
    runtime: Runtime,
    validate: Callable[[Module], dict[str, float]] | None,
    checkpoint: Checkpoint | None,
) -> History:
    """Trains :obj:`objective.model` in place, and stops once an epoch's score
    has not improved for a while.

    Args:
        validate: Scores a model, its first figure being the one to raise.
            The best epoch is then kept. Without it the score is minus the
            loss, and the last epoch is kept.
    """
    model = objective.model
    kept = copy.deepcopy(model) if schedule.average else model
    optimizer = torch.optim.AdamW(
        model.parameters(),
        schedule.lr,
        weight_decay=schedule.weight_decay,
        fused=runtime.device.type in ('cpu', 'cuda'),
    )
    parts: dict[str, Any] = {
        'model': model,
        'kept': kept,
        'optimizer': optimizer,
    }
    state: dict[str, Any] = {
        'history': [],
        'score': -math.inf,
        'stale': 0,
        'best': None,
    }
    if checkpoint is not None:
        state = checkpoint.restore(parts) or state
    forward: Module = objective
    if runtime.world_size > 1:
        forward = DistributedDataParallel(objective, broadcast_buffers=False)

    done = len(state['history'])
    with tqdm(
        range(done, schedule.epochs),
        type(model).__name__,
        schedule.epochs,
        initial=done,
        unit='epoch',
        disable=not runtime.verbose,
    ) as bar:
        for epoch in bar:
            model.train()
            record = _run_epoch(
                forward, objective, kept, optimizer, schedule, runtime, epoch
            )
            score = -record['loss']
            if validate is not None:
                with torch.no_grad():
                    scores = validate(kept.eval())
                record, score = record | scores, next(iter(scores.values()))
            record, score = runtime.agree((record, score))
            if not math.isfinite(record['loss']):
                raise FloatingPointError(
                    f"The loss is {record['loss']} in "
                    f"epoch {epoch + 1}. Lower 'lr'"
                )
            state['history'].append(record)
            state['stale'] += 1
            if score > state['score']:
                state.update(score=score, stale=0)
                if validate is not None:
                    state['best'] = copy.deepcopy(kept.state_dict())
            bar.set_postfix(
                {
                    key: value
                    for key, value in record.items()
                    if key.startswith(('loss', 'val_acc'))
                },
                refresh=False,
            )
            if state['stale'] >= schedule.patience:
                break
            if checkpoint is not None:
                checkpoint.save(parts, state)

    model.load_state_dict(state['best'] or kept.state_dict())
    model.zero_grad()
    model.eval()
    return state['history']


def _run_epoch(
    forward: Module,
    objective: Objective,
    kept: Module,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    runtime: Runtime,
    epoch: int,
) -> dict[str, float]:
    # Fresh generators for each epoch leave nothing random to checkpoint.
    nodes = objective.nodes
    order = torch.randperm(
        len(nodes), generator=runtime.generator(SHUFFLE, epoch)
    )
    batches = nodes[order.to(nodes.device)].tensor_split(
        math.ceil(len(nodes) / schedule.batch_size)
    )
    generators = [
        make_generator(runtime.seed, stream, epoch, runtime.rank, device=device)
        for stream, device in (
            (SAMPLE, nodes.device),
            (DROPOUT, runtime.device),
        )
    ]
    params = list(objective.model.parameters())
    averages = list(kept.parameters())
    total = schedule.epochs * len(batches)

    log = defaultdict(list)
    for step, batch in enumerate(batches, epoch * len(batches)):
        # Every process takes every step, so that none waits for another.
        batch = batch[runtime.rank % len(batch) :: runtime.world_size]
        optimizer.param_groups[0]['lr'] = schedule.rate(step, total)
        with torch.autocast(
            runtime.device.type, torch.bfloat16, enabled=runtime.bfloat16
        ):
            terms = forward(Batch(batch, *generators))
        loss = torch.stack(list(terms.values())).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.clear_autocast_cache()  # An outer autocast would keep it.
        if schedule.average:
            decay = min(schedule.average, (step + 1) / (step + 5))
            get_ema_multi_avg_fn(decay)(averages, params, None)
        for name, value in {'loss': loss, **terms}.items():
            log[name].append(value.detach())
    return {
        name: float(torch.stack(values).mean()) for name, values in log.items()
    }
