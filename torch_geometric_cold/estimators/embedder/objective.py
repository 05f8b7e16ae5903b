from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from torch_geometric_cold.features.rows import EncodedModality, Rows, read_rows
from torch_geometric_cold.nn.losses import guide_loss
from torch_geometric_cold.ops import View
from torch_geometric_cold.training.loop import Batch, Objective
from torch_geometric_cold.utils import hide_modalities, move, require_memory

from .network import EmbedderNetwork
from .recipe import CoCoMGRecipe

#: By default a row of n words loses n / (n + this) of them, so that long and
#: short rows are about equally noisy. A short one can spare few.
SPARE_WORDS, MAX_DROPOUT = 50, 0.7
#: An embedding's columns are less redundant: this many count as a word.
COLUMNS_PER_WORD = 16


class Neighborhoods:
    """A view, and the power of it that gives its proximity :math:`W`.

    Args:
        members: The nodes that have edges, if the view covers only a sample.
    """

    def __init__(
        self, view: View, order: int, members: Tensor | None = None
    ) -> None:
        self.view, self.order, self.members = view, order, members

    def walks(self, roots: Tensor, generator: Generator) -> Tensor:
        """Returns the ends of eight walks from each root, ``[n, 8]``. Any two
        are at most :obj:`order` steps apart, so each end that is encoded
        serves as an anchor and as a neighbour of all the others.
        """
        if self.members is not None:
            roots = self.members[roots % len(self.members)]
        ends = roots.repeat(8, 1)
        for step in range(1, self.order + 1, 2):
            # Two stay at the root, and one takes an odd order's last step.
            moving = ends[2:] if step < self.order else ends[-1:]
            moved = self.view.step(moving.flatten(), generator)
            moving.copy_(moved.view_as(moving))
        return ends.t()


class EmbedderObjective(Objective):
    """CoCoMG's terms as the recipe weighs them, and any pull to a target.

    Args:
        earlier: A network whose embeddings are the target, for a warm start.
        nodes: The nodes that walks start from.
        target: Otherwise a row for every node, if there is a target.
    """

    def __init__(
        self,
        network: EmbedderNetwork,
        modalities: Sequence[EncodedModality],
        views: Sequence[Neighborhoods],
        recipe: CoCoMGRecipe,
        earlier: EmbedderNetwork | None,
        nodes: Tensor,
        target: Tensor | None,
    ) -> None:
        super().__init__()
        self.network, self.modalities, self.views = network, modalities, views
        self.nodes, self.target, self.recipe = nodes, target, recipe
        self.earlier = earlier
        self.rates = [
            min(share, MAX_DROPOUT) if recipe.dropout is None else 0.0
            for modality in modalities
            for share in spare_shares(modality)
        ]
        if recipe.proximity == 'exact':
            require_memory(
                4 * (len(views) + 2) * len(nodes) ** 2,
                f"The exact proximity of {len(nodes):,} nodes",
                "Pass proximity='walks', which never forms it",
                network.device,
            )
            self.proximities = [
                torch.linalg.matrix_power(
                    each.view.to_dense().to(network.device), each.order
                )
                for each in views
            ]
            self.rows = read_rows(modalities, nodes).to(network.device)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        recipe, model = self.recipe, self.network.model
        if recipe.proximity == 'exact':
            nodes, rows = self.nodes, self.rows
        else:
            nodes, walks = self._walks(batch).unique(return_inverse=True)
            rows = read_rows(self.modalities, nodes).to(self.network.device)
        rows = self.network.hide_links(rows, batch.dropout)
        if len(self.modalities) > 1:
            rows = rows.hide(
                hide_modalities(
                    rows.missing, recipe.modality_dropout, batch.dropout
                )
            )
        z = model(
            rows.joined().dropout(self.rates, batch.dropout), batch.dropout
        )
        if recipe.proximity == 'exact':
            anchors, proximities = self._sample_rows(batch)
            terms = model.loss(z, proximities, recipe.tau, anchors)
        else:
            terms = model.walk_loss(z, move(walks, z.device), recipe.tau)
        if self.earlier is not None or self.target is not None:
            # A cosine needs no unit length, so one encoder needs no fusing.
            fused = z[0] if len(z) == 1 else model.fuse(z)
            terms['guide'] = guide_loss(fused, self._target(nodes, rows))
        return recipe.weigh(terms)

    def _target(self, nodes: Tensor, rows: Rows) -> Tensor:
        if self.target is not None:
            return move(self.target[nodes], self.network.device)
        assert self.earlier is not None
        return self.earlier(rows)

    def _sample_rows(self, batch: Batch) -> tuple[Tensor | None, list[Tensor]]:
        count = self.recipe.num_rows or len(self.nodes)
        if count >= len(self.nodes):
            return None, self.proximities
        rows = move(batch.nodes[:count], self.network.device)
        return rows, [proximity[rows] for proximity in self.proximities]

    def _walks(self, batch: Batch) -> Tensor:
        """Deals the batch out to the views, as roots of ``[V, n, 8]`` walks."""
        size, count = len(batch.nodes), len(self.views)
        turn = torch.arange(size + -size % count, device=batch.nodes.device)
        shares = batch.nodes[turn % size].view(count, -1)
        return torch.stack(
            [
                view.walks(roots, batch.sampling)
                for view, roots in zip(self.views, shares, strict=True)
            ]
        )


def shared_columns(modality: EncodedModality) -> int:
    """Counts the encoded columns, but for words that only one node has."""
    encoder = modality.encoder
    words = (modality.word_counts() > 1).sum() if 'bag' in encoder.blocks else 0
    return encoder.dense_width + int(words)


def spare_shares(modality: EncodedModality) -> list[float]:
    """For each block, the share of its values that a row can do without. A bag
    must keep a word, and measurements can spare none.
    """
    blocks = zip(
        modality.encoder.blocks, modality.values_per_row(), strict=True
    )
    spare = (
        {'bag': max(n - 1, 0), 'embedding': n / COLUMNS_PER_WORD}.get(kind, 0)
        for kind, n in blocks
    )
    return [words / (words + SPARE_WORDS) for words in spare]
