from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.features.rows import all_nodes, read_batch
from torch_geometric_cold.ops import View, concat
from torch_geometric_cold.training.loop import Batch, Objective
from torch_geometric_cold.utils import hide_modalities, require_memory

from .network import EmbedderNetwork

WALK_ROWS = 32
WALKS_PER_ROW = 2


class EmbedderObjective(Objective):
    """CoCoMG's loss, with a pull towards the :obj:`guide` if there is one.

    Args:
        views: Each view, and how many of its steps make :math:`W`.
    """

    def __init__(
        self,
        network: EmbedderNetwork,
        modalities: Sequence[Modality],
        views: Sequence[tuple[View, int]],
        guide: Tensor | None,
        settings: dict[str, Any],
    ) -> None:
        super().__init__()
        self.network, self.model = network, network.model
        self.modalities = modalities
        self.views = views
        self.guide = guide
        self.settings = settings
        self.nodes = all_nodes(modalities[0])
        self.exact = settings['proximity'] == 'exact'
        if self.exact:
            require_memory(
                4 * (len(views) + 2) * len(self.nodes) ** 2,
                f"The exact proximity of {len(self.nodes):,} nodes",
                "Pass proximity='walks', which never forms it",
            )
            self.proximities = [
                torch.linalg.matrix_power(
                    view.to_dense().float().to(network.device), order
                )
                for view, order in views
            ]
            self.inputs = read_batch(modalities, self.nodes, network.device)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        settings, model = self.settings, self.network.model
        if self.exact:
            nodes, (xs, missing) = self.nodes, self.inputs
            rows, proximities = self._sample_rows(batch)
        else:
            nodes, rows, proximities = self._sample_walks(batch)
            xs, missing = read_batch(
                self.modalities, nodes, self.network.device
            )

        missing = hide_modalities(
            missing, settings['modality_dropout'], batch.dropout
        )
        z = model(concat(self.network.scale(xs, missing)), batch.dropout)

        terms = model.loss(z, proximities, settings['tau'], rows)
        terms['local'] = settings['alpha'] * terms['local']
        terms['consistency'] = settings['beta'] * terms['consistency']
        terms['decorrelation'] = (
            settings['beta'] * settings['gamma'] * terms['decorrelation']
        )
        if self.guide is not None:
            guide = self.guide[nodes].to(z.device)
            cosine = (model.fuse(z.float()) * guide).sum(1).mean()
            terms['guide'] = settings['guide'] * len(z) * (1 - cosine)
        return terms

    def _sample_rows(self, batch: Batch) -> tuple[Tensor | None, list[Tensor]]:
        count = self.settings['num_rows'] or len(self.nodes)
        if count >= len(self.nodes):
            return None, self.proximities
        rows = batch.nodes[:count].to(self.network.device)
        return rows, [proximity[rows] for proximity in self.proximities]

    def _sample_walks(
        self, batch: Batch
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Adds to the batch the ends of walks from its first nodes, which
        stand in for their rows of :math:`W`.
        """
        roots = batch.nodes[: self.settings['num_rows'] or WALK_ROWS]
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
