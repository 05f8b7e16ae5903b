import copy
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import Module
from tqdm.auto import tqdm

from torch_geometric_cold.features.rows import EncodedModality
from torch_geometric_cold.utils import make_generator

from .checkpoint import Checkpoint
from .optimizer import Optimizer
from .recipe import Recipe, Schedule
from .runtime import Runtime

Record = dict[str, float]
Callback = Callable[[Record], Any]
#: An annealed fit is usually best at its end. An earlier epoch must lead by
#: this much, so that the noise of validation does not choose.
CLEAR_LEAD = 0.01
# Streams of random numbers, each independent of how much the others draw.
PREPARE, INITIALIZE, SHUFFLE, SAMPLE, DROPOUT, CHOOSE = range(10, 16)


class Batch(NamedTuple):
    """What an objective gets for one step."""

    step: int
    nodes: Tensor
    sampling: Generator  # On the device of `nodes`.
    dropout: Generator  # On the model's device.


class Objective(Module):
    """Turns a :class:`Batch` into weighted loss terms."""

    network: Any
    #: The nodes that an epoch visits.
    nodes: Tensor
    #: Their encoded features, if the network reads any.
    modalities: Sequence[EncodedModality]

    def validate(self) -> Record:
        """Scores the network, the figure to raise first. The best epoch is then
        kept. Without a score the loss decides when to stop, and the last is.
        """
        return {}


def train(
    objective: Objective,
    recipe: Recipe,
    schedule: Schedule,
    runtime: Runtime,
    checkpoint: Checkpoint | None = None,
    callback: Callback | None = None,
) -> tuple[list[Record], int | None]:
    """Trains :obj:`objective.network` in place. Returns each epoch's record,
    and the epoch whose weights it keeps, or :obj:`None` if the callback stops.
    """
    network = objective.network
    optimizer = Optimizer(network, recipe, runtime)
    weights, parts = optimizer.weights, optimizer.parts
    state: dict[str, Any] = {
        'history': [],
        'scores': [],
        'epochs': schedule.epochs,
        'best': None,
    }
    if checkpoint is not None:
        state = checkpoint.restore(parts) or state
    history, scores = state['history'], state['scores']
    if history:  # Which sets whatever follows from the validation.
        _validate(objective, optimizer)
    forward = optimizer.distribute(objective)

    def stale() -> int:
        return len(scores) - 1 - scores.index(max(scores)) if scores else 0

    def has_stalled() -> bool:
        steps = len(history) * schedule.steps_per_epoch
        return stale() >= schedule.patience and steps >= recipe.min_steps

    stopped = False
    with tqdm(
        desc=f'Training {network.title}',
        total=state['epochs'],
        initial=len(history),
        unit='epoch',
        leave=False,
        # A notebook's bar is a widget, though its stream is no terminal.
        disable=not runtime.verbose
        or not (sys.stderr.isatty() or 'ipykernel' in sys.modules),
    ) as bar:
        while not stopped and not has_stalled():
            if (epoch := len(history)) == state['epochs']:
                break
            network.train()
            record = _run_epoch(
                forward,
                objective.nodes,
                optimizer,
                replace(schedule, epochs=state['epochs']),
                epoch,
            )
            found = _validate(objective, optimizer)
            score = next(iter(found.values()), -record['loss'])
            record = {'epoch': epoch + 1, **record, **found}
            record, score = runtime.broadcast((record, score))
            if not math.isfinite(record['loss']):
                raise FloatingPointError(
                    f"The loss is {record['loss']} in epoch {epoch + 1}. "
                    f"Lower 'lr'"
                )
            history.append(record)
            scores.append(score)
            if found:
                state['epochs'] = schedule.extended(state['epochs'], scores)
                if stale() == 0:
                    best = optimizer.mean or weights
                    state['best'] = copy.deepcopy(best.state_dict())
            bar.total = state['epochs']
            bar.set_postfix(loss=record['loss'], refresh=False)
            bar.update()
            if checkpoint is not None:
                checkpoint.save(parts, state)
            if callback is not None:
                stopped = any(runtime.gather(bool(callback(dict(record)))))

    optimizer.swap_mean()
    kept = len(history)
    lead = recipe.anneal * CLEAR_LEAD
    if state['best'] is not None and max(scores) > scores[-1] + lead:
        weights.load_state_dict(state['best'])
        kept -= stale()
    network.zero_grad()
    network.eval()
    return history, None if stopped else kept


@torch.no_grad()
def _validate(objective: Objective, optimizer: Optimizer) -> Record:
    objective.network.eval()
    optimizer.swap_mean()
    scores = objective.validate()
    optimizer.swap_mean()
    return scores


def _run_epoch(
    forward: Module,
    nodes: Tensor,
    optimizer: Optimizer,
    schedule: Schedule,
    epoch: int,
) -> Record:
    runtime, steps = optimizer.runtime, schedule.steps_per_epoch
    # Fresh generators for each epoch leave nothing random to checkpoint.
    order = torch.randperm(
        len(nodes), generator=runtime.generator(SHUFFLE, epoch)
    )
    generators = [
        make_generator(runtime.seed, stream, epoch, runtime.rank, device=device)
        for stream, device in (
            (SAMPLE, nodes.device),
            (DROPOUT, runtime.device),
        )
    ]
    bfloat16 = runtime.bfloat16 and schedule.is_wide
    batches = nodes[order.to(nodes.device)].tensor_split(steps)
    log = defaultdict(list)
    for step, batch in enumerate(batches, epoch * steps):
        # Every process takes every step, so that none waits for another.
        batch = batch[
            runtime.rank % len(batch) :: runtime.world_size
        ].contiguous()
        with torch.autocast(
            runtime.device.type, torch.bfloat16, enabled=bfloat16
        ):
            terms = forward(Batch(step, batch, *generators))
        loss = torch.stack(list(terms.values())).sum()
        optimizer.step(loss, step, schedule)
        torch.clear_autocast_cache()  # An outer autocast would keep it.
        for name, value in {'loss': loss, **terms}.items():
            log[name].append(value.detach())
    return {
        name: float(torch.stack(values).mean()) for name, values in log.items()
    }
