from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.nn import CoCoMG
from torch_geometric_cold.ops import Matrix, View
from torch_geometric_cold.training.loop import Batch, Objective
from torch_geometric_cold.utils import hide_modalities, move, require_memory

from .network import EmbedderNetwork
from .recipe import CoCoMGRecipe

WALK_ROWS = 32
WALKS_PER_ROW = 2


class EmbedderObjective(Objective):
    """A pull towards the :obj:`target`, and CoCoMG's terms as far as the
    recipe weighs them.

    Args:
        views: Each view, and how many of its steps make :math:`W`.
        nodes: The sorted nodes to train on, for which :obj:`target` has rows.
        rates: For each block of encoded columns, a dropout rate.
    """

    def __init__(
        self,
        network: EmbedderNetwork,
        modalities: Sequence[EncodedModality],
        views: Sequence[tuple[View, int]],
        nodes: Tensor,
        target: Tensor | None,
        rates: Sequence[float],
        recipe: CoCoMGRecipe,
    ) -> None:
        super().__init__()
        self.network, self.modalities, self.views = network, modalities, views
        self.nodes, self.target, self.rates, self.recipe = (
            nodes,
            target,
            rates,
            recipe,
        )
        self.metric = (
            None if target is None else error_metric(target).to(network.device)
        )
        if recipe.proximity == 'exact':
            require_memory(
                4 * (len(views) + 2) * len(nodes) ** 2,
                f"The exact proximity of {len(nodes):,} nodes",
                "Pass proximity='walks', which never forms it",
                network.device,
            )
            self.proximities = [
                torch.linalg.matrix_power(
                    view.to_dense().to(network.device), order
                )
                for view, order in views
            ]
            self.rows = read_rows(modalities, nodes).to(network.device)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        recipe, model = self.recipe, self.network.model
        taught = nodes = batch.nodes
        anchors: Tensor | None = None
        proximities: list[Tensor] = []
        if recipe.proximity == 'exact':
            taught, rows = self.nodes, self.rows
            anchors, proximities = self._sample_rows(batch)
        else:
            if recipe.alpha or recipe.beta:
                nodes, anchors, proximities = self._sample_walks(batch)
            rows = read_rows(self.modalities, nodes).to(self.network.device)
        if len(self.modalities) > 1:
            rows = rows.hide(
                hide_modalities(
                    rows.missing, recipe.modality_dropout, batch.dropout
                )
            )
        x = rows.joined()
        if batch.step % 2:  # Noise serves new nodes, and clean steps the known.
            x = x.dropout(self.rates, batch.dropout)
        z = model(x, batch.dropout)

        target = None
        if self.target is not None:
            target = move(
                self.target[torch.searchsorted(self.nodes, taught)], z.device
            )
        return loss_terms(
            model, z, proximities, anchors, target, self.metric, recipe
        )

    def _sample_rows(self, batch: Batch) -> tuple[Tensor | None, list[Tensor]]:
        count = self.recipe.num_rows or len(self.nodes)
        if count >= len(self.nodes):
            return None, self.proximities
        rows = move(batch.nodes[:count], self.network.device)
        return rows, [proximity[rows] for proximity in self.proximities]

    def _sample_walks(
        self, batch: Batch
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Adds to the batch the ends of walks from its first nodes, which
        stand in for their rows of :math:`W`.
        """
        roots = batch.nodes[: self.recipe.num_rows or WALK_ROWS]
        parts = [batch.nodes]
        for view, order in self.views:
            at = roots.repeat_interleave(WALKS_PER_ROW)
            for _ in range(order):
                at = view.step(at, batch.sampling)
            parts.append(at)
        nodes, device = torch.cat(parts), self.network.device

        ends = torch.arange(len(batch.nodes), len(nodes), device=device)
        proximities = torch.zeros(
            len(self.views), len(roots), len(nodes), device=device
        )
        proximities.scatter_(
            2, ends.view(-1, len(roots), WALKS_PER_ROW), 1 / WALKS_PER_ROW
        )
        return (
            nodes,
            torch.arange(len(roots), device=device),
            list(proximities),
        )


def error_metric(target: Tensor) -> Tensor:
    """Makes errors count more on strong axes, or the many weak ones would use
    up the model.
    """
    value, vector = torch.linalg.eigh((target.t() @ target).double())
    return (vector * value.abs() ** 0.25).float()


def loss_terms(
    model: CoCoMG,
    z: Tensor,
    proximities: Sequence[Matrix],
    anchors: Tensor | None,
    target: Tensor | None,
    metric: Tensor | None,
    recipe: CoCoMGRecipe,
) -> dict[str, Tensor]:
    """Weighs the terms as the recipe says. The target is that of the first
    rows.
    """
    terms = {}
    if recipe.alpha or recipe.beta:
        terms = model.loss(
            z.expand(len(proximities), -1, -1), proximities, recipe.tau, anchors
        )
        terms['local'] = recipe.alpha * terms['local']
        terms['consistency'] = recipe.beta * terms['consistency']
        terms['decorrelation'] = (
            recipe.beta * recipe.gamma * terms['decorrelation']
        )
    if target is not None and metric is not None:
        fused = model.fuse(z[:, : len(target)].float())
        cosine = F.cosine_similarity(fused @ metric, target @ metric)
        terms['guide'] = recipe.guide * (1 - cosine.mean())
    return terms
