from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph

#: The share of the labels that is held out when there is no `val_mask`.
HOLD_OUT = 0.1
#: Classes with fewer labels than this keep them all.
MIN_LABELS = 5


class Supervision(NamedTuple):
    """What the classifier may learn from, for all nodes of a graph."""

    classes: Tensor
    #: Each node's position in `classes`, or -1 if its label may not be used.
    train: Tensor
    #: The same for validation.
    val: Tensor
    cold: Tensor


def read_supervision(
    graph: Graph, cold: Tensor, generator: Generator
) -> Supervision:
    if graph.labels is None:
        raise ValueError(
            "The graph has no labels 'y'. 'ColdStartEmbedder' needs none"
        )
    y = graph.labels.cpu()

    def mask(name: str, default: bool) -> Tensor:
        found = graph.mask(name)
        return torch.full_like(cold, default) if found is None else found.cpu()

    test = mask('test_mask', False)
    val = mask('val_mask', False) & ~test & (y >= 0)
    train = mask('train_mask', True) & ~(val | test | cold) & (y >= 0)
    classes = y[train].unique()
    if len(classes) < 2:
        raise ValueError(
            f"Training needs labels of two or more classes on "
            f"warm nodes (got {classes.tolist()})"
        )
    names = graph.class_names
    if names is not None and int(classes[-1]) >= len(names):
        raise ValueError(
            f"'y' has the class {int(classes[-1])}, but there "
            f"are only {len(names)} 'class_names'"
        )

    val &= torch.isin(y, classes)
    if not bool(val.any()):
        nodes = train.nonzero()[:, 0]
        nodes = nodes[torch.randperm(len(nodes), generator=generator)]
        nodes = nodes[y[nodes].argsort(stable=True)]
        for group in nodes.split(
            y[nodes].unique(return_counts=True)[1].tolist()
        ):
            if len(group) >= MIN_LABELS:
                val[group[: max(round(HOLD_OUT * len(group)), 1)]] = True
        train, cold = train & ~val, cold | val

    position = torch.searchsorted(classes, y.contiguous())
    return Supervision(
        classes, position.where(train, -1), position.where(val, -1), cold
    )
