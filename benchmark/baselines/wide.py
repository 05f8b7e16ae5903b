"""MLP, GLNN and SGKD with the settings of NTSFormer's paper, in mini-batches
on dense modalities. They share no code with the package.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import GELU, Linear, Module, Sequential
from torch_geometric.data import Data
from torch_geometric.utils import to_scipy_sparse_matrix, to_undirected

from experiment import Run

from .common import dropout

WIDTH, BATCH, EPOCHS = 512, 512, 10


class Dropout(torch.nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p * self.training)


class WideProblem:
    """Standardised features, of which training hides a modality with the chance
    :obj:`hiding`.
    """

    def __init__(self, data: Data, run: Run, hiding: float) -> None:
        self.data = data = copy.copy(data).to(run.device)
        self.run, self.hiding = run, hiding
        self.warm = (~data.cold_mask).nonzero()[:, 0]
        self.labelled = data.train_mask.nonzero()[:, 0]
        self.classes, parts = int(data.y.max()) + 1, []
        for name in sorted(data.keys()):
            if name[0] == 'x' and not name.endswith('_missing'):
                x = data[name].float()
                absent = data.get(f'{name}_missing', data.cold_mask & False)
                std, mean = torch.std_mean(x[~data.cold_mask & ~absent], 0)
                parts.append((x - mean) / (std + 1e-6) * ~absent[:, None])
        self.x = torch.cat(parts, dim=1)
        self.widths = [x.size(1) for x in parts]

    def layers(self, inputs: int, outputs: int) -> Module:
        return Sequential(
            *(Dropout(0.2), Linear(inputs, WIDTH), GELU()),
            *(Dropout(0.5), Linear(WIDTH, WIDTH), GELU()),
            *(Dropout(0.5), Linear(WIDTH, outputs)),
        ).to(self.run.device)

    def noisy(self, nodes: Tensor) -> Tensor:
        x = self.x.index_select(0, nodes)
        draw = torch.rand(len(x), len(self.widths), device=x.device)
        shown = (draw >= self.hiding) | (draw == draw.amax(1, keepdim=True))
        for part, on in zip(x.split(self.widths, 1), shown.t(), strict=True):
            part *= on[:, None]
        return x

    def fit(
        self,
        model: Module,
        forward: Callable[[Tensor], Tensor],
        nodes: Tensor,
        target: Tensor,
        score: Callable[[], float] | None = None,
    ) -> None:
        """Anneals the rate, and keeps the epoch with the best score."""
        steps = -(-len(nodes) // BATCH)
        epochs = self.run.epochs(max(EPOCHS, min(600 // steps, 40)))
        optimizer = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(
            optimizer, 1, 0, epochs * steps
        )
        best, state = -1.0, None
        for _ in range(epochs):
            model.train()
            for batch in nodes[torch.randperm(len(nodes))].tensor_split(steps):
                optimizer.zero_grad()
                F.cross_entropy(forward(batch), target[batch]).backward()
                optimizer.step()
                schedule.step()
            model.eval()
            if score is not None and (found := score()) > best:
                best, state = found, copy.deepcopy(model.state_dict())
        model.load_state_dict(state or model.state_dict())

    def student(self, nodes: Tensor, target: Tensor) -> Tensor:
        """Trains an MLP, and returns its scores for the test nodes."""
        model = self.layers(self.x.size(1), self.classes)
        val = self.data.val_mask.nonzero()[:5000, 0]

        @torch.no_grad()
        def score() -> float:
            guess = model(self.x[val]).argmax(1)
            return float((guess == self.data.y[val]).float().mean())

        self.fit(model, lambda x: model(self.noisy(x)), nodes, target, score)
        return model(self.x[self.data.test_mask]).detach()

    def distil(
        self, teacher: Module, forward: Callable[[Tensor], Tensor]
    ) -> Tensor:
        self.fit(teacher, forward, self.labelled, self.data.y)
        target = self.x.new_zeros(len(self.x), self.classes)
        with torch.no_grad():
            for batch in self.warm.split(8 * BATCH):
                target[batch] = forward(batch).softmax(1)
        known = self.data.y[self.labelled]
        target[self.labelled] = F.one_hot(known, self.classes).float()
        return self.student(self.warm, target)

    def neighbor_mean(self) -> Callable[[Tensor | None], tuple[Tensor, Tensor]]:
        """Gives some nodes' neighbours, and the matrix that averages them."""
        edges = to_undirected(self.data.edge_index)
        adj = to_scipy_sparse_matrix(edges, num_nodes=len(self.x))
        adj = adj.multiply(1 / adj.sum(1).clip(1)).tocsr()

        def select(nodes: Tensor | None) -> tuple[Tensor, Tensor]:
            rows = adj if nodes is None else adj[nodes.cpu().numpy()]
            near, columns = np.unique(rows.indices, return_inverse=True)
            parts = rows.indptr.astype(int), columns, rows.data
            matrix = torch.sparse_csr_tensor(
                *map(torch.tensor, parts), (rows.shape[0], len(near))
            )
            return torch.tensor(near).long(), matrix.to(self.x.device)

        return select


def mlp(p: WideProblem) -> Tensor:
    return p.student(p.labelled, p.data.y)


def mlp_on_all_labels(p: WideProblem) -> Tensor:
    """A ceiling of sorts: it is given every warm node's true label."""
    return p.student(p.warm[p.data.y[p.warm] >= 0], p.data.y)


def glnn(p: WideProblem) -> Tensor:
    """Zhang et al. 2022: a GraphSAGE of two layers teaches an MLP."""
    select = p.neighbor_mean()
    near, mean = select(None)
    x = torch.cat([p.x, mean @ p.x[near]], dim=1)
    model = Sequential(
        *(Dropout(0.2), Linear(x.size(1), WIDTH), GELU()),
        *(Dropout(0.5), Linear(WIDTH, 2 * p.classes)),
    ).to(x.device)

    def forward(nodes: Tensor) -> Tensor:
        near, mean = select(nodes)
        theirs = model(x[near])[:, p.classes :].contiguous()
        return model(x[nodes])[:, : p.classes] + mean @ theirs

    return p.distil(model, forward)


def sgkd(p: WideProblem) -> Tensor:
    """He and Ma 2022: a model on propagated features teaches an MLP."""
    near, mean = p.neighbor_mean()(None)
    x = (p.x + mean @ (p.x + mean @ p.x[near])[near]) / 3
    model = p.layers(x.size(1), p.classes)
    return p.distil(model, lambda nodes: model(x[nodes]))
