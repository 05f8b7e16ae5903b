"""The test nodes' outputs from a model, its baseline and its control."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch.distributed as dist
from sklearn.base import clone, is_regressor
from torch import Tensor
from torch_geometric.data import Data

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_numpy
from torch_geometric_cold.data.features import MISSING, NGRAMS
from torch_geometric_cold.data.reach import Reach
from torch_geometric_cold.data.reach_graph import ReachGraph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.tables.schema import SCHEMA

from .baseline import FeaturesOnlyClassifier, FeaturesOnlyRegressor
from .learned_rows import is_fitted_on


def with_links(model: Any, graph: Graph, whole: Any) -> ReachGraph | None:
    """Returns the graph with the edges of :obj:`whole`, if test nodes then have
    links. It has the model's paths, and all of one step to far features.
    """
    if graph.node_type is None:
        return None
    data, reach = copy.copy(graph.data), model.reach_
    if whole is not None and not _has_same_nodes(graph, whole):
        raise ValueError(
            "'whole' must be 'data' before its split, node for node"
        )
    for key, store in () if whole is None else whole.edge_items():
        del data[key]
        data[key].update(store.to_dict())
    trial = ReachGraph(Graph(data, graph.node_type), reach)
    near = [
        p
        for p in trial.far.paths(graph.node_type)
        if p.reads_features and not p.hops[1:]
    ]
    paths = list(dict.fromkeys([*reach.paths, *near]))
    linked = ReachGraph(trial.plain, replace(reach, paths=paths))
    test = graph.labelled('test_mask')
    if any(
        m.level and not m.missing[test].all() for m in linked.inputs.values()
    ):
        return linked
    if not reach.has_features and len(linked.own_inputs) == 1:
        raise ValueError(
            "The test nodes have no features, and the split has cut their "
            "links. Pass the graph before the split as 'whole'"
        )
    return None


def _has_same_nodes(graph: Graph, whole: Any) -> bool:
    other = Graph(whole, graph.node_type)
    return np.array_equal(to_numpy(graph.y), to_numpy(other.y), equal_nan=True)


def model_outputs(
    model: Any, data: Any, nodes: Tensor, use_links: bool = False
) -> np.ndarray:
    read = model._read(data)
    return to_numpy(
        model._infer(read.with_paths() if use_links else read, False, nodes)
    )


def _in_model_terms(
    model: Any, proba: np.ndarray, ids: Any, graph: Graph
) -> np.ndarray:
    """Moves the columns of classes of :obj:`y` to the model's own places."""
    if model.multilabel_:
        return model._truth(proba, graph.class_names)
    out = np.zeros((len(proba), len(model.classes_) + 1))
    out[:, model._truth(np.asarray(ids), model._label_names(graph))] = proba
    return out[:, :-1]


def baseline_outputs(
    model: Any, graph: Graph, nodes: Tensor
) -> tuple[Any, np.ndarray]:
    if model.reach_.ngrams and not isinstance(graph, ReachGraph):
        graph = ReachGraph(graph, Reach(ngrams=model.reach_.ngrams))
    if is_regressor(model):
        regressor = FeaturesOnlyRegressor().fit(graph)
        return regressor.model_, to_numpy(regressor.predict_at(nodes))[:, None]
    balanced = 'balanced' if model.class_weight == 'balanced' else None
    plain = FeaturesOnlyClassifier(class_weight=balanced).fit(graph)
    proba = to_numpy(plain.predict_proba(graph, index=nodes))
    if model.multilabel_:  # A single tag gets a column for its absence too.
        proba = proba[:, -graph.store.y.size(1) :]
    return plain.model_, _in_model_terms(
        model, proba, plain.model_.classes_, graph
    )


def has_control(model: Any, graph: Graph) -> bool:
    """Whether a fit without edges would differ from the model by its edges, and
    by nothing else. Under :obj:`torchrun`, one process cannot fit alone.
    """
    if dist.is_initialized() or not is_fitted_on(model, graph):
        return False
    warm = Subgraph(graph, ~graph.cpu_mask('cold_mask'))
    return any(bool(view.has_neighbors.any()) for view in warm.views.values())


def outputs_without_edges(
    model: Any, graph: Graph, nodes: Tensor, offset: int
) -> np.ndarray:
    keys = [
        *graph.modalities,
        *(name + MISSING for name in graph.modalities),
        *(key for key in graph.store if key.startswith(NGRAMS)),
        'y',
        SCHEMA,
    ]
    data = Data(
        edge_index=nodes.new_empty(2, 0),
        class_names=graph.class_names,
        **{key: graph.store[key] for key in keys if key in graph.store},
        **{
            f'{part}_mask': graph.mask(f'{part}_mask')
            for part in ('train', 'val', 'test', 'cold')
        },
    )
    if not model.reach_.has_features:
        data.x = graph.modalities['x'].source
    control = clone(model).set_params(
        seed=(model.seed or 0) + offset, node_type=None, metapaths=None
    )
    out = model_outputs(control.fit(data), data, nodes)
    return (
        out
        if is_regressor(model)
        else _in_model_terms(model, out, control.classes_, graph)
    )
