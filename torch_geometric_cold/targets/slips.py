"""Tells slips and placeholders among targets from a real minority."""

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.features.prepare import (
    encode_modalities,
    fit_encoders,
)
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.utils import make_generator

from .ridge import Ridge
from .stacking import stratified_folds

#: Targets this many times as far out as all others would own the squared error.
GAP = 10
#: Slips are few and placeholders repeat, while real amounts take many values.
MAX_VALUES = 3
#: A correlation of this many standard errors is no chance.
SIGNIFICANT = 3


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
    labelled.inputs = {  # A modality may be on unlabelled nodes alone.
        name: m for name, m in labelled.inputs.items() if not m.missing.all()
    }
    modalities = encode_modalities(labelled, fit_encoders(labelled, generator))
    member = torch.zeros(labelled.num_nodes, 1, device=labelled.device)
    member[group] = 1
    everyone = torch.arange(len(member), device=labelled.device)
    nodes, fold = stratified_folds(everyone, member, generator)
    rows, member = read_rows(modalities, nodes).joined(), member[nodes]
    guess = Ridge.fit(rows, member, fold).out_of_fold
    correlation = torch.cat([guess, member], dim=1).t().corrcoef()[0, 1]
    return bool(correlation * len(nodes) ** 0.5 > SIGNIFICANT)
