"""CoCoMG's baselines. Each is fitted on a graph and returns an encoder of
features and views. Single-view methods concatenate one model for each view,
and every method keeps the epoch that is best on the validation nodes.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.linear_model import RidgeClassifier
from torch import Tensor
from torch.nn import Linear, ModuleList, Parameter, PReLU
from torch_geometric.nn import DeepGraphInfomax, GATConv, GCNConv, MetaPath2Vec

from experiment import Run
from torch_geometric_cold.data import Graph

from .common import dropout, fit, gcn_matrix, sampled_views, scaled_features

WIDTH = 64
FANOUT = 32
Encoder = Callable[[Tensor, list[Tensor]], Tensor]


class Problem:
    """The warm nodes of a graph, and the means to score an encoder."""

    def __init__(self, data: Any, run: Run) -> None:
        graph, self.run = Graph(data), run
        self.all_x = torch.cat(scaled_features(graph, run.device), dim=1)
        self.raw_x = torch.cat(
            [
                m.rows(slice(0, len(m))).to_dense().float().to(run.device)
                for m in graph.modalities.values()
            ],
            dim=1,
        )
        self.all_views = sampled_views(graph, FANOUT, run.device)
        cold = graph.mask('cold_mask')
        self.warm = (
            torch.ones(graph.num_nodes, dtype=torch.bool)
            if cold is None
            else ~cold
        ).to(run.device)
        rank = self.warm.cumsum(0) - 1
        self.x = self.all_x[self.warm]
        self.views = [rank[view] for view in self.all_views]
        self.adjs = [gcn_matrix(view, len(self.x)) for view in self.views]
        self.y = graph.labels
        self.train, self.val = graph.mask('train_mask'), graph.mask('val_mask')

    def fit(
        self,
        model: torch.nn.Module,
        loss: Callable[[], Tensor],
        encoder: Encoder,
        epochs: int,
        lr: float = 0.005,
    ) -> Encoder:
        def score() -> float:
            z = F.normalize(encoder(self.all_x, self.all_views)).cpu()
            probe = RidgeClassifier().fit(z[self.train], self.y[self.train])
            return probe.score(z[self.val], self.y[self.val])

        fit(
            model.to(self.run.device),
            loss,
            self.run.epochs(epochs),
            score,
            lr,
            every=max(epochs // 10, 1),
            patience=3,
        )
        return torch.no_grad()(encoder)


def raw(problem: Problem) -> Encoder:
    """The features as they came, without the package's encoder."""
    return lambda x, views: problem.raw_x


def deepwalk(problem: Problem) -> Encoder:
    relation, count = ('node', 'to', 'node'), len(problem.all_x)
    models = ModuleList(
        MetaPath2Vec(
            {relation: view.cpu().flip(0)},
            WIDTH,
            [relation],
            walk_length=10,
            context_size=6,
            num_nodes_dict={'node': count},
        )
        for view in problem.all_views
    )
    for model in models:
        torch.nn.init.normal_(model.embedding.weight, std=0.1)

    def loss() -> Tensor:
        roots = torch.randint(count, (256,)).tolist()
        return sum(
            model.loss(
                *(
                    walks.to(problem.run.device)
                    for walks in model._sample(roots)
                )
            )
            for model in models
        )

    return problem.fit(
        models,
        loss,
        lambda x, views: torch.cat([model('node') for model in models], dim=1),
        400,
        lr=0.02,
    )


def _supervised(problem: Problem, conv: Callable[[int, int], Any]) -> Encoder:
    width, classes = problem.x.size(1), int(problem.y.max()) + 1
    models = ModuleList(
        ModuleList([conv(width, WIDTH), conv(WIDTH, classes)])
        for _ in problem.views
    )
    y = problem.y.where(problem.train, -1).to(problem.x.device)[problem.warm]

    def loss() -> Tensor:
        x = dropout(problem.x, 0.5)
        return sum(
            F.cross_entropy(
                second(dropout(F.elu(first(x, view)), 0.5), view),
                y,
                ignore_index=-1,
            )
            for (first, second), view in zip(models, problem.views, strict=True)
        )

    return problem.fit(
        models,
        loss,
        lambda x, views: torch.cat(
            [
                F.elu(first(x, view))
                for (first, _), view in zip(models, views, strict=True)
            ],
            dim=1,
        ),
        60,
        lr=0.01,
    )


def gcn(problem: Problem) -> Encoder:
    return _supervised(problem, GCNConv)


def gat(problem: Problem) -> Encoder:
    return _supervised(problem, GATConv)


class _Spread(PReLU):
    def forward(self, h: Tensor, adj: Tensor) -> Tensor:
        return super().forward(adj @ h)


class Infomax(torch.nn.Module):
    """A one-layer GCN under Deep Graph Infomax for each view. Features are
    projected before they are shuffled, which is the same and cheaper.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem
        self.project = Linear(problem.x.size(1), WIDTH * len(problem.views))
        self.views = ModuleList(
            DeepGraphInfomax(
                WIDTH,
                _Spread(),
                lambda z, *_: z.mean(0).sigmoid(),
                lambda h, adj: (h[self.shuffle], adj),
            )
            for _ in problem.views
        )

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the loss, and true and corrupted embeddings [V, N, d]."""
        x = self.problem.x
        self.shuffle = torch.randperm(len(x), device=x.device)
        outs = [
            view(h, adj)
            for view, h, adj in zip(
                self.views,
                self.project(x).split(WIDTH, 1),
                self.problem.adjs,
                strict=True,
            )
        ]
        loss = sum(
            view.loss(*out) for view, out in zip(self.views, outs, strict=True)
        )
        true, false, _ = map(torch.stack, zip(*outs, strict=True))
        return loss, true, false

    def encode(self, x: Tensor, views: list[Tensor]) -> Tensor:
        return torch.stack(
            [
                view.encoder(h, gcn_matrix(index, len(x)))
                for view, h, index in zip(
                    self.views,
                    self.project(x).split(WIDTH, 1),
                    views,
                    strict=True,
                )
            ]
        )


def dgi(problem: Problem) -> Encoder:
    model = Infomax(problem)
    return problem.fit(
        model,
        lambda: model()[0],
        lambda x, views: torch.cat(list(model.encode(x, views)), dim=1),
        100,
    )


def dmgi(problem: Problem) -> Encoder:
    """Park et al. 2020: a table of embeddings follows the views' consensus."""
    model = Infomax(problem)
    model.table = Parameter(0.01 * torch.randn(len(problem.x), WIDTH))

    def loss() -> Tensor:
        loss, true, false = model()
        near, far = (
            (model.table - z.mean(0)).square().sum(1) for z in (true, false)
        )
        return loss + 0.1 * F.relu(near - far + 1).mean() + 0.1 * near.mean()

    def encoder(x: Tensor, views: list[Tensor]) -> Tensor:
        return x.new_zeros(len(x), WIDTH).index_put(
            (problem.warm,), model.table
        )

    return problem.fit(model, loss, encoder, 150)


def hdmi(problem: Problem) -> Encoder:
    """Jing et al. 2021: embeddings are also told apart by their own features,
    and by features and summary together, in each view and after attention.
    """
    model = Infomax(problem)
    model.features = Linear(problem.x.size(1), WIDTH)
    model.joint = Linear(2 * WIDTH, WIDTH)
    model.summary = Linear(WIDTH, WIDTH)
    model.attention = Linear(WIDTH, 1)

    def fuse(z: Tensor) -> Tensor:
        return (model.attention(z).tanh().softmax(0) * z).sum(0)

    def contrast(true: Tensor, false: Tensor) -> Tensor:
        return (F.softplus(-true.sum(-1)) + F.softplus(false.sum(-1))).mean()

    def loss() -> Tensor:
        loss, *both = model()
        true, false = (torch.cat([z, fuse(z)[None]]) for z in both)
        own = model.features(problem.x).expand_as(true)
        summary = true.mean(1, keepdim=True).sigmoid()
        joint = model.joint(torch.cat([own, summary.expand_as(own)], 2)).tanh()
        key = model.summary(summary[-1])
        return (
            loss
            + contrast(true[-1] * key, false[-1] * key)
            + len(true)
            * (
                contrast(true * own, false * own)
                + 0.1 * contrast(true * joint, true * joint[:, model.shuffle])
            )
        )

    return problem.fit(
        model, loss, lambda x, views: fuse(model.encode(x, views)), 100
    )


EMBEDDERS = {
    'raw features': raw,
    'DeepWalk': deepwalk,
    'GCN': gcn,
    'GAT': gat,
    'DGI': dgi,
    'DMGI': dmgi,
    'HDMI': hdmi,
}


def embed_with(run: Run, data: Any) -> Tensor:
    problem = Problem(data, run)
    return EMBEDDERS[run.method](problem)(problem.all_x, problem.all_views)
