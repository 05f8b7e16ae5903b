"""Which test nodes a model has met before."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.estimators.record import hash_modality, hash_rows


def unseen_nodes(model: Any, graph: Graph, test: Tensor) -> Tensor:
    """Returns the test nodes that no fit of the model has learned from, and
    refuses if they are the smaller part.
    """
    if not bool(graph.cpu_mask('cold_mask')[test].all()):
        raise ValueError(
            "The test nodes are not cold, so the model has learned from them. "
            "Apply 'ColdStartSplit' and fit again"
        )
    if model.seen_ is None:
        raise ValueError(
            "The model comes from a file of format 1, which does not record "
            "the rows that it was trained on. Fit it again, without "
            "'warm_start'"
        )
    seen = model.seen_.find(graph, test)
    if seen.mean() > 0.5:
        raise ValueError(
            f"The model was trained on {seen.sum():,} of the {len(test):,} "
            f"test nodes, under another 'cold_mask' or order of rows, or in "
            f"an earlier fit. Fit a new model on this graph, or test on newer "
            f"rows"
        )
    return test[~torch.from_numpy(seen)]


def is_fitted_on(model: Any, graph: Graph) -> bool:
    """Whether the model has read no rows but this graph's."""
    read = ~graph.cpu_mask('cold_mask') | graph.cpu_mask('val_mask')
    return model.seen_.is_within(hash_rows(graph, read.nonzero()[:, 0]))


def find_copies(model: Any, graph: Graph, test: Tensor) -> np.ndarray:
    """Which test nodes equal a training node in every modality."""
    nodes = torch.arange(graph.num_nodes)
    rows = np.stack(
        [
            hash_modality(m, nodes, exact=True)
            for m in graph.modalities.values()
        ],
        axis=1,
    )
    kind = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    copied = np.isin(kind, kind[~graph.cpu_mask('cold_mask').numpy()])
    if not is_fitted_on(model, graph):
        copied |= model.seen_.has_content(hash_rows(graph, nodes))
    return copied[test.numpy()]
