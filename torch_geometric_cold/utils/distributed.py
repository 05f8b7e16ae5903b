"""Lets the processes of one fit share its precomputation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar('Item')
# Outside a fit, a process may well be working on a graph of its own.
_SHARING = ContextVar('sharing', default=False)


@contextmanager
def sharing_work(enabled: bool) -> Iterator[None]:
    token = _SHARING.set(enabled)
    try:
        yield
    finally:
        _SHARING.reset(token)


def num_sharers() -> int:
    return dist.get_world_size() if _SHARING.get() else 1


def shared_map(
    function: Callable[[Item], Tensor], items: Iterable[Item]
) -> Iterator[tuple[Item, Tensor]]:
    """Yields each item with its result. Where work is shared, each process
    computes every n-th and receives the others, so :obj:`function` must not
    draw from a generator that is used afterwards.
    """
    items, count = list(items), num_sharers()
    for start in range(0, len(items), count):
        group = items[start : start + count]
        if len(group) == 1:
            yield group[0], function(group[0])
            continue
        rank = dist.get_rank()
        with sharing_work(False):
            mine = function(group[rank % len(group)]).contiguous()
        shapes: list[Any] = [None] * count
        dist.all_gather_object(shapes, mine.shape)
        for source, item in enumerate(group):
            result = mine if source == rank else mine.new_empty(shapes[source])
            # NCCL sends only from a GPU, and gloo no bfloat16.
            wire = (
                result.cuda() if dist.get_backend() == 'nccl' else result.cpu()
            )
            dist.broadcast(wire.view(-1).view(torch.uint8), source)
            yield item, wire.to(mine.device)
