"""NTSFormer's baselines. All get the same feature scaling, modality dropout
and early stopping, and those that read edges are trained with some nodes
isolated, so that cold nodes are no surprise to them.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, ModuleList, TransformerEncoderLayer
from torch_geometric.nn import MLP, GraphSAGE
from torch_geometric.nn.models import Polynormer, SGFormer
from torch_geometric.utils import coalesce

from experiment import Run
from protocol import class_score
from torch_geometric_cold.data import Graph
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.transforms import SoftLabels

from .common import (
    dropout,
    fit,
    gcn_matrix,
    hop_tokens,
    sampled_views,
    token_features,
)

WIDTH = 128
FANOUT = 10
ISOLATED = 0.3
BATCH = 1024
#: Gives class scores for some cold nodes.
Predictor = Callable[[Tensor], Tensor]


class Problem:
    def __init__(self, data: Any, run: Run, noise: float) -> None:
        self.graph = graph = Graph(data)
        self.run, self.noise = run, noise
        self.xs, self.missing = token_features(graph, run.device)
        self.x = torch.cat(self.xs, dim=1)
        self.y = graph.labels.to(run.device)
        self.classes = int(self.y.max()) + 1
        self.train, self.val, self.test, self.warm = (
            mask.nonzero()[:, 0].to(run.device)
            for mask in (
                graph.mask('train_mask'),
                graph.mask('val_mask'),
                graph.mask('test_mask'),
                ~graph.mask('cold_mask'),
            )
        )
        #: Where the labelled nodes stand among the warm ones.
        self.known = torch.searchsorted(self.warm, self.train)
        self.score = -1.0
        # A wide bag of words stays sparse, as any careful user would keep it.
        wide = len(self.xs) == 1 and self.x.size(1) > 1000
        self.bag = (
            SparseMatrix.from_tensor(self.x)
            if wide and self.x.ne(0).float().mean() < 0.1
            else None
        )

    def rows(self, nodes: Tensor) -> Tensor:
        if self.bag is None:
            return self.x[nodes]
        x = self.bag[nodes]
        return torch.sparse_csr_tensor(x.ptr, x.col, x.value, x.shape)

    def edges(self) -> Tensor:
        """All views' edges, numbered as the warm nodes are."""
        views = sampled_views(self.graph, FANOUT, self.run.device)
        return torch.searchsorted(self.warm, coalesce(torch.cat(views, dim=1)))

    def tokens(self) -> Tensor:
        """The features after zero, one and two hops, [N, 3, d]."""
        hops = torch.cat(hop_tokens(self.graph, self.xs), dim=2)
        return torch.cat([self.x[:, None], hops], dim=1)

    def hidden(self, nodes: Tensor) -> Tensor:
        """Hides each modality with chance 0.3, but never a node's last."""
        missing = self.missing[nodes]
        draw = torch.rand_like(missing.float()).masked_fill(missing, -1)
        return missing | ((draw < 0.3) & (draw < draw.amax(1, keepdim=True)))

    def noisy(self, nodes: Tensor) -> Tensor:
        if self.bag is not None:
            return dropout(self.rows(nodes), self.noise)
        x = torch.cat(
            [
                x[nodes] * ~hidden[:, None]
                for x, hidden in zip(
                    self.xs, self.hidden(nodes).t(), strict=True
                )
            ],
            1,
        )
        return dropout(x, self.noise)

    def some_warm(self) -> Tensor:
        return torch.randperm(len(self.warm), device=self.x.device)[:BATCH]

    def mlp(self) -> MLP:
        return MLP(
            [self.x.size(1), WIDTH, self.classes], norm=None, dropout=0.3
        ).to(self.x.device)

    def fit(
        self,
        model: torch.nn.Module,
        loss: Callable[[], Tensor],
        predict: Predictor,
        epochs: int = 200,
        lr: float = 0.005,
    ) -> Predictor:
        def score() -> float:
            return class_score(predict(self.val), self.y[self.val])

        self.score, _ = fit(
            model.to(self.x.device),
            loss,
            self.run.epochs(epochs),
            score,
            lr,
            weight_decay=0.5,
        )
        return predict


def mlp(p: Problem, model: MLP | None = None) -> Predictor:
    model = model or p.mlp()
    return p.fit(
        model,
        lambda: F.cross_entropy(model(p.noisy(p.train)), p.y[p.train]),
        lambda nodes: model(p.rows(nodes)),
    )


def _on_graph(
    p: Problem,
    model: torch.nn.Module,
    forward: Callable[[Tensor, Tensor], Tensor],
) -> Predictor:
    edges = p.edges()

    def loss() -> Tensor:
        kept = torch.rand(len(p.warm), device=edges.device) >= ISOLATED
        out = forward(p.noisy(p.warm), edges[:, kept[edges].all(0)])
        return F.cross_entropy(out[p.known], p.y[p.train])

    # Global attention gets a crowd to attend to, the other cold nodes.
    return p.fit(
        model,
        loss,
        lambda nodes: forward(p.x[nodes], edges[:, :0]),
        epochs=100,
        lr=0.01,
    )


def _sage(p: Problem) -> tuple[ModuleList, Callable[[Tensor, Tensor], Tensor]]:
    project = Linear(p.x.size(1), WIDTH)
    gnn = GraphSAGE(WIDTH, WIDTH, 2, p.classes, dropout=0.3)
    return (
        ModuleList([project, gnn]).to(p.x.device),
        lambda x, edges: gnn(project(x), edges),
    )


def graphsage(p: Problem) -> Predictor:
    return _on_graph(p, *_sage(p))


def _transformer(p: Problem, model: torch.nn.Module) -> Predictor:
    return _on_graph(
        p, model, lambda x, edges: model(x, edges, edges.new_zeros(len(x)))
    )


def sgformer(p: Problem) -> Predictor:
    return _transformer(
        p,
        SGFormer(
            p.x.size(1),
            WIDTH // 2,
            p.classes,
            trans_num_layers=1,
            gnn_num_layers=2,
            trans_dropout=0.2,
            gnn_dropout=0.2,
        ),
    )


def polynormer(p: Problem) -> Predictor:
    model = Polynormer(
        p.x.size(1),
        WIDTH // 2,
        p.classes,
        local_layers=2,
        global_layers=1,
        in_dropout=0.0,
        dropout=0.2,
        global_dropout=0.2,
    )
    # Local layers first, as its authors do. Global ones stay if they help.
    predict = _transformer(p, model)
    score, state = p.score, copy.deepcopy(model.state_dict())
    model._global = True
    _transformer(p, model)
    if p.score < score:
        p.score, model._global = score, False
        model.load_state_dict(state)
    return predict


def nagphormer(p: Problem) -> Predictor:
    """Chen et al. 2023: a Transformer on hop tokens, read out by attention."""
    project, attend = Linear(p.x.size(1), WIDTH), Linear(2 * WIDTH, 1)
    layer = TransformerEncoderLayer(
        WIDTH, 2, WIDTH, 0.1, batch_first=True, norm_first=True
    )
    head, hops = Linear(WIDTH, p.classes), p.tokens()[p.train, 1:]

    def forward(own: Tensor, near: Tensor) -> Tensor:
        own, near = layer(torch.cat([own, near], dim=1)).split([1, 2], dim=1)
        weight = attend(torch.cat([own.expand_as(near), near], 2)).softmax(1)
        return head(own[:, 0] + (weight * near).sum(1))

    def loss() -> Tensor:
        own = project(p.noisy(p.train))[:, None]
        alone = torch.rand(len(own), 1, 1, device=own.device) < ISOLATED
        out = forward(own, torch.where(alone, own, project(hops)))
        return F.cross_entropy(out, p.y[p.train])

    def predict(nodes: Tensor) -> Tensor:
        own = project(p.x[nodes])[:, None]
        return forward(own, own.expand(-1, 2, -1))

    return p.fit(
        ModuleList([project, attend, layer, head]),
        loss,
        predict,
        epochs=100,
        lr=0.003,
    )


def _distil(
    p: Problem, teacher: torch.nn.Module, forward: Callable[[], Tensor]
) -> Predictor:
    """Cold nodes cannot validate a teacher. A tenth of the labels choose its
    number of epochs, and it then starts again on all of them.
    """
    shuffled = p.known[torch.randperm(len(p.known))]
    held, rest = shuffled.tensor_split([len(shuffled) // 10])
    y, start = p.y[p.warm], copy.deepcopy(teacher.state_dict())

    def loss_on(nodes: Tensor) -> Callable[[], Tensor]:
        return lambda: F.cross_entropy(forward()[nodes], y[nodes])

    def score() -> float:
        return float(
            forward()[held].softmax(1).gather(1, y[held, None]).sqrt().mean()
        )

    _, epochs = fit(
        teacher,
        loss_on(rest),
        p.run.epochs(100),
        score,
        weight_decay=0.5,
        patience=5,
    )
    teacher.load_state_dict(start)
    fit(teacher, loss_on(p.known), epochs, weight_decay=0.5)
    with torch.no_grad():
        target = forward().softmax(1)
    target[p.known] = F.one_hot(p.y[p.train], p.classes).float()
    return _student(p, target)


def _student(p: Problem, target: Tensor) -> Predictor:
    student = p.mlp()

    def loss() -> Tensor:
        batch = p.some_warm()
        return F.cross_entropy(student(p.noisy(p.warm[batch])), target[batch])

    return p.fit(
        student, loss, lambda nodes: student(p.rows(nodes)), epochs=300
    )


def mlp_on_soft_labels(p: Problem) -> Predictor:
    soft = Graph(SoftLabels(p.run.seed)(p.graph.data)).store.y_soft.to(
        p.x.device
    )
    return _student(p, F.pad(soft[p.warm], (0, p.classes - soft.size(1))))


def glnn(p: Problem) -> Predictor:
    """Zhang et al. 2022: GraphSAGE teaches an MLP."""
    (model, forward), edges, x = _sage(p), p.edges(), p.rows(p.warm)
    return _distil(
        p, model, lambda: forward(dropout(x, p.noise * model.training), edges)
    )


def sgkd(p: Problem) -> Predictor:
    """He and Ma 2022, from its description: a model on propagated features
    teaches an MLP.
    """
    model = p.mlp()
    if p.bag is None:
        x = p.tokens()[p.warm].mean(1)
        return _distil(
            p, model, lambda: model(dropout(x, p.noise * model.training))
        )
    x, adj = p.rows(p.warm), gcn_matrix(p.edges(), len(p.warm))

    def forward() -> Tensor:  # The same function, which keeps the bag sparse.
        own = model.lins[0](dropout(x, p.noise * model.training))
        hidden = ((own + adj @ (own + adj @ own)) / 3).relu()
        return model.lins[1](dropout(hidden, 0.3 * model.training))

    return _distil(p, model, forward)


def simmlp(p: Problem) -> Predictor:
    """Wang et al. 2024, from its description: an MLP learns to match its own
    propagated output, which must recover the features, and is then tuned.
    """
    model = p.mlp()
    adj = gcn_matrix(p.edges(), len(p.warm))
    match, decode = Linear(WIDTH, WIDTH), Linear(WIDTH, p.x.size(1))

    def loss() -> Tensor:
        own, batch = model.lins[0](p.noisy(p.warm)).relu(), p.some_warm()
        near = (adj @ (adj @ own))[batch]
        return (
            2
            - (
                F.cosine_similarity(match(own[batch]), near)
                + F.cosine_similarity(decode(near), p.x[p.warm[batch]])
            ).mean()
        )

    fit(
        ModuleList([model, match, decode]).to(p.x.device),
        loss,
        p.run.epochs(40),
    )
    return mlp(p, model)


def muse(p: Problem) -> Predictor:
    """Wu et al. 2024, from its description: a node gathers its modalities as
    neighbours, and two random subsets of them are contrasted, by identity and
    by label.
    """
    encoders = ModuleList(Linear(x.size(1), WIDTH) for x in p.xs)
    update, head = Linear(WIDTH, WIDTH), Linear(WIDTH, p.classes)

    def embed(nodes: Tensor, noise: float) -> Tensor:
        shown = ~(p.hidden(nodes) if noise else p.missing[nodes])
        total = sum(
            encoder(
                dropout(x[nodes] if p.bag is None else p.rows(nodes), noise)
            ).relu()
            * on[:, None]
            for encoder, x, on in zip(encoders, p.xs, shown.t(), strict=True)
        )
        return update(total / shown.sum(1, keepdim=True).clamp(min=1))

    def loss() -> Tensor:
        labelled = p.train[torch.randperm(len(p.train))[: BATCH // 2]]
        nodes = torch.cat([labelled, p.warm[p.some_warm()[: BATCH // 4]]])
        a, b = embed(nodes, p.noise), embed(nodes, p.noise)
        y, count = p.y[labelled], len(labelled)
        match = F.normalize(a) @ F.normalize(b).t() / 0.2
        same = F.normalize((y[:, None] == y).float(), 1)
        return F.cross_entropy(head(a[:count].relu()), y) + 0.5 * (
            F.cross_entropy(match[:count, :count], same)
            - match.log_softmax(1).diagonal().mean()
        )

    return p.fit(
        ModuleList([encoders, update, head]),
        loss,
        lambda nodes: head(embed(nodes, 0).relu()),
    )


CLASSIFIERS = {
    'MLP': mlp,
    'MLP on soft labels': mlp_on_soft_labels,
    'GraphSAGE': graphsage,
    'SGFormer': sgformer,
    'Polynormer': polynormer,
    'NAGphormer': nagphormer,
    'GLNN': glnn,
    'SGKD': sgkd,
    'SimMLP': simmlp,
    'MUSE': muse,
}
NOISE_GRID = 0.2, 0.5, 0.8


def classify_with(run: Run, data: Any, noise: float) -> tuple[Tensor, float]:
    """Returns the test nodes' scores and the validation score."""
    problem = Problem(data, run, noise)
    predict = CLASSIFIERS[run.method](problem)
    with torch.no_grad():
        return predict(problem.test), problem.score
