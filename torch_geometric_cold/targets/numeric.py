"""What a ridge model tells about numeric targets before a fit: which are slips,
and whether effects on them multiply.
"""

import torch
from torch import Generator, Tensor
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.features.prepare import (
    encode_modalities,
    fit_encoders,
)
from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.nn.tasks import TASKS, Task
from torch_geometric_cold.ops import BlockMatrix
from torch_geometric_cold.utils import make_generator, sample_rows

from .ridge import Ridge
from .stack import Stack
from .stacking import stratified_folds

#: Targets this many times as far out as all others would own the squared error.
GAP = 10
#: Slips are few and placeholders repeat, while real amounts take many values.
MAX_VALUES = 3
#: A correlation of this many standard errors is no chance.
SIGNIFICANT = 3
#: Enough to tell two links apart.
LINK_ROWS = 5000


def find_slips(graph: Graph, y: Tensor, train: Tensor) -> Tensor:
    """Returns the training nodes whose targets lie far beyond the rest, have
    few distinct values, and cannot be told from the features out of fold.
    """
    nodes = train.nonzero()[:, 0]
    distance = (y[nodes] - y[nodes].median()).abs()
    far, order = distance.topk(len(nodes) // 20 + 2)
    gaps = (far[:-1] > GAP * far[1:]) & (far[1:] > 0)
    for count in reversed((gaps.nonzero()[:, 0] + 1).tolist()):
        group = order[:count]
        few = len(y[nodes[group]].unique()) <= MAX_VALUES
        if few and not _is_predictable(Subgraph(graph, train), group):
            return nodes[group]
    return nodes[:0]


def _is_predictable(labelled: Subgraph, group: Tensor) -> bool:
    generator = make_generator(0)
    modalities = _encoded(labelled, generator)
    member = torch.zeros(labelled.num_nodes, 1, device=labelled.device)
    member[group] = 1
    everyone = torch.arange(len(member), device=labelled.device)
    nodes, fold = stratified_folds(everyone, member, generator)
    rows, member = read_rows(modalities, nodes).joined(), member[nodes]
    guess = Ridge.fit(rows, member, fold).out_of_fold
    correlation = torch.cat([guess, member], dim=1).t().corrcoef()[0, 1]
    return bool(correlation * len(nodes) ** 0.5 > SIGNIFICANT)


def prefers_log_link(graph: Graph, y: Tensor, train: Tensor) -> bool:
    """Whether a linear model of the targets' logarithm does better out of fold.
    They must not be negative. It is tried if a normal noise would make them so.
    """
    nodes, generator = train.nonzero()[:, 0], make_generator(0)
    mean = y[nodes].mean()
    if mean > 2 * y[nodes].std():
        return False
    nodes = sample_rows(nodes, generator, LINK_ROWS)
    labelled = Subgraph(graph, index_to_mask(nodes, len(y)))
    target = (y[nodes, None] / mean).float().to(labelled.device)
    everyone = torch.arange(len(target), device=labelled.device)
    nodes, fold = stratified_folds(everyone, target, generator)
    rows = read_rows(_encoded(labelled, generator), nodes).joined()
    sources, target = [BlockMatrix([x]) for x in rows.blocks], target[nodes]

    def error(task: Task) -> float:
        ridges, bias = Stack.fit(sources, target, fold, task)
        guess = task.predict(sum((r.out_of_fold for r in ridges), bias))
        return float((guess.clamp(min=0) - target).square().sum())

    return error(TASKS['poisson']) < error(TASKS['regression'])


def _encoded(labelled: Subgraph, generator: Generator) -> list[EncodedModality]:
    labelled.inputs = {  # A modality may be on unlabelled nodes alone.
        name: m for name, m in labelled.inputs.items() if not m.missing.all()
    }
    return encode_modalities(labelled, fit_encoders(labelled, generator))
