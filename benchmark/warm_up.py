"""The cold test nodes as they get their edges back, without retraining, beside
graph networks that have the same edges. They link to warm nodes only.
"""

import copy
import functools
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn import Linear, ModuleList

from baselines.classifiers import WIDTH, Problem
from baselines.common import dropout, fit, limit_edges
from experiment import Run, main
from protocol import by_class_id, class_score, cold_split, score_test_nodes
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.data import Graph
from torch_geometric_cold.ops import mean_over

LIMITS = {'no edges': 0, 'one edge': 1, 'five edges': 5, 'all edges': None}


def restore_edges(data: Any, whole: Any, limit: int | None) -> Any:
    """Gives each cold node up to :obj:`limit` of its edges in each relation."""
    data, cold = copy.copy(data), Graph(data).mask('cold_mask')
    for store, full in zip(data.edge_stores, whole.edge_stores, strict=True):
        source, target = full.edge_index
        direct = store._key is None or store._key[0] == store._key[2]
        edges = (
            cold[source] & ~cold[target] if direct else cold[source]
        ).nonzero()[:, 0]
        edges = limit_edges(
            edges, source, len(edges) if limit is None else limit
        )
        new = full.edge_index[:, edges]
        store.edge_index = torch.cat(
            [store.edge_index, new, *[new.flip(0)] * direct], 1
        )
        if 'edge_type' in store:
            store.edge_type = torch.cat(
                [store.edge_type, full.edge_type[edges].repeat(2)]
            )
    return data


def graph_network(run: Run, data: Any, linked: Any) -> torch.Tensor:
    """Two layers on every edge, tuned on validation nodes that have theirs.
    GraphSAGE has separate weights for the node itself, and GCN has not.
    """
    p = Problem(data, run, 0.0)
    x = p.rows(torch.arange(len(p.x), device=p.x.device))
    views = [
        list(Graph(d.to(run.device)).views.values()) for d in (data, linked)
    ]
    separate = run.method == 'GraphSAGE'

    def train(noise: float) -> tuple[float, torch.Tensor]:
        sizes = (x.size(1), WIDTH), (WIDTH, p.classes)
        layers = ModuleList(Linear(a, (1 + separate) * b) for a, b in sizes).to(
            run.device
        )

        def forward() -> torch.Tensor:
            h = dropout(x, noise * layers.training)
            for i, layer in enumerate(layers):
                *own, near = layer(h).chunk(1 + separate, 1)
                h = sum(
                    own,
                    mean_over(
                        _Spread.apply(v, near)
                        for v in views[not layers.training]
                    ),
                )
                h = h if i else dropout(h.relu(), 0.3 * layers.training)
            return h

        score, _ = fit(
            layers,
            lambda: F.cross_entropy(forward()[p.train], p.y[p.train]),
            run.epochs(150),
            lambda: class_score(forward()[p.val], p.y[p.val]),
            weight_decay=0.5,
            every=4,
            patience=6,
        )
        return score, forward().detach()[p.test]

    found = [train(noise) for noise in (0.1, 0.6)]
    return max(found, key=lambda pair: pair[0])[1]


class _Spread(torch.autograd.Function):
    """A product with a symmetric view."""

    @staticmethod
    def forward(ctx: Any, view: Any, x: torch.Tensor) -> torch.Tensor:
        ctx.view = view
        return view @ x.detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, ctx.view @ grad


@functools.lru_cache(1)
def fitted(run: Run) -> tuple[Any, Any]:
    data = cold_split(run.graph(), run.seed)
    return data, ColdStartClassifier(**run.options()).fit(data)


def measure(run: Run) -> dict[str, float]:
    data, model = fitted(replace(run, method=''))
    linked = restore_edges(data, run.graph(), LIMITS.get(run.method))
    if run.method not in LIMITS:
        return score_test_nodes(graph_network(run, data, linked), data)
    proba = model.predict_proba(
        linked, use_edges=True, index=Graph(data).mask('test_mask')
    )
    return score_test_nodes(by_class_id(proba, model.classes_), data)


if __name__ == '__main__':
    main(
        measure,
        datasets=[
            'Cora',
            'Facebook',
            'BlogCatalog',
            'Tolokers',
            'Squirrel',
            'IMDB',
        ],
        methods=[*LIMITS, 'GCN', 'GraphSAGE'],
        seeds=3,
        plot=['score'],
    )
