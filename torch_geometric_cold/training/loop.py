import copy
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR
from tqdm.auto import tqdm

from torch_geometric_cold.features.rows import EncodedModality
from torch_geometric_cold.utils import make_generator

from .checkpoint import Checkpoint
from .recipe import Recipe, Schedule
from .runtime import Runtime

Record = dict[str, float]
Callback = Callable[[Record], Any]
WARMUP_STEPS = 20
#: An annealed fit is usually best at its end. An earlier epoch must lead by
#: this much, so that the noise of validation does not choose.
CLEAR_LEAD = 0.01
# Streams of random numbers, each independent of how much the others draw.
PREPARE, INITIALIZE, SHUFFLE, SAMPLE, DROPOUT = range(10, 15)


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
    weights = torch.nn.ParameterList(network.parameters())
    optimizer = torch.optim.AdamW(
        weights,
        recipe.lr,
        weight_decay=recipe.weight_decay,
        fused=runtime.device.type in ('cpu', 'cuda'),
    )
    total = schedule.epochs * schedule.steps_per_epoch

    def rate(step: int) -> float:
        annealed = min((step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / total))
        return annealed if recipe.anneal else 1

    scheduler = LambdaLR(optimizer, rate)
    parts = {'weights': weights, 'optimizer': optimizer, 'scheduler': scheduler}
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
        # No buffer changes in training, so none needs to be sent.
        names = [name for name, _ in objective.named_buffers()]
        objective._ddp_params_and_buffers_to_ignore = names  # type: ignore[assignment]
        forward = DistributedDataParallel(
            objective,
            process_group=runtime.gradient_group(),
            find_unused_parameters=True,
        )

    done, stopped = len(state['history']), False
    with tqdm(
        range(done, schedule.epochs),
        f'Training {network.title}',
        schedule.epochs,
        initial=done,
        unit='epoch',
        leave=False,
        # A notebook's bar is a widget, though its stream is no terminal.
        disable=not runtime.verbose
        or not (sys.stderr.isatty() or 'ipykernel' in sys.modules),
    ) as bar:
        for epoch in bar:
            if state['stale'] >= schedule.patience:
                break
            network.train()
            record = _run_epoch(
                forward,
                objective.nodes,
                scheduler,
                schedule,
                runtime,
                runtime.bfloat16 and recipe.is_wide,
                epoch,
            )
            network.eval()
            with torch.no_grad():
                scores = objective.validate()
            score = next(iter(scores.values()), -record['loss'])
            record = {'epoch': epoch + 1, **record, **scores}
            record, score = runtime.broadcast((record, score))
            if not math.isfinite(record['loss']):
                raise FloatingPointError(
                    f"The loss is {record['loss']} in epoch {epoch + 1}. "
                    f"Lower 'lr'"
                )
            state['history'].append(record)
            state.update(stale=state['stale'] + 1, last=score)
            if score > state['score']:
                state.update(score=score, stale=0)
                if scores:
                    state['best'] = copy.deepcopy(weights.state_dict())
            bar.set_postfix(loss=record['loss'], refresh=False)
            if checkpoint is not None:
                checkpoint.save(parts, state)
            if callback is not None:
                stopped = any(runtime.gather(bool(callback(dict(record)))))
            if stopped:
                break

    kept = len(state['history'])
    last = state.get('last', -math.inf)
    if (
        state['best'] is not None
        and state['score'] > last + recipe.anneal * CLEAR_LEAD
    ):
        weights.load_state_dict(state['best'])
        kept -= state['stale']
    network.zero_grad()
    network.eval()
    return state['history'], None if stopped else kept


def _run_epoch(
    forward: Module,
    nodes: Tensor,
    scheduler: LambdaLR,
    schedule: Schedule,
    runtime: Runtime,
    bfloat16: bool,
    epoch: int,
) -> Record:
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
    optimizer, log = scheduler.optimizer, defaultdict(list)
    for batch in nodes[order.to(nodes.device)].tensor_split(
        schedule.steps_per_epoch
    ):
        # Every process takes every step, so that none waits for another.
        batch = batch[
            runtime.rank % len(batch) :: runtime.world_size
        ].contiguous()
        with torch.autocast(
            runtime.device.type, torch.bfloat16, enabled=bfloat16
        ):
            terms = forward(Batch(scheduler.last_epoch, batch, *generators))
        loss = torch.stack(list(terms.values())).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        torch.clear_autocast_cache()  # An outer autocast would keep it.
        for name, value in {'loss': loss, **terms}.items():
            log[name].append(value.detach())
    return {
        name: float(torch.stack(values).mean()) for name, values in log.items()
    }
