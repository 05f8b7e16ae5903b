import torch
from torch import Generator, Tensor

from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.features.rows import EncodedModality, Rows, read_rows
from torch_geometric_cold.nn import NTSFormerOutput
from torch_geometric_cold.training.loop import Batch, Objective, Record
from torch_geometric_cold.utils import move

from .network import SupervisedNetwork
from .recipe import NTSFormerRecipe
from .validation import Validation


class SupervisedObjective(Objective):
    """Runs NTSFormer on noisy tokens.

    Args:
        target: ``[N, C]``, of which the rows under :obj:`known` count.
        linear: The linear model's fit of it, which smooths it.
        columns: The network's outputs that those C stand for.
    """

    def __init__(
        self,
        network: SupervisedNetwork,
        tokens: Tokens,
        target: Tensor,
        linear: Tensor | None,
        known: Tensor,
        columns: Tensor,
        nodes: Tensor,
        recipe: NTSFormerRecipe,
        validation: Validation,
    ) -> None:
        super().__init__()
        self.network, self.tokens, self.recipe = network, tokens, recipe
        self.target, self.known, self.nodes = target, known, nodes
        self.linear = linear
        self.columns = columns.to(network.device)
        self.reordered = columns.tolist() != list(
            range(network.model.out_channels)
        )
        self.modalities, self.validation = tokens.modalities, validation

        # Many nodes need less noise, and a few dense columns can spare none.
        noise = min(max((20_000 / len(nodes)) ** 0.5, 0.4), 1)
        levels = [
            [noise * x for x in _redundancy(m)] for m in tokens.modalities
        ]
        self.rates = [
            [recipe.feature_dropout * x for x in row] for row in levels
        ]
        self.mixup = recipe.mixup * min(map(max, levels))

    def validate(self) -> Record:
        return self.validation.scores(self.recipe.select_by_accuracy)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        network, recipe, nodes = self.network, self.recipe, batch.nodes
        rows = read_rows(self.modalities, nodes).to(network.device)
        rows = network.hide_links(rows, batch.dropout)
        missing = rows.missing
        features = [
            x.dropout(rates, batch.dropout)
            for x, rates in zip(rows.features, self.rates, strict=True)
        ]
        own = network.own_tokens(Rows(features, missing))
        hops = []
        if batch.step % recipe.teacher_interval == 0 or not recipe.soft_labels:
            hops = network.hop_tokens(
                [table.index_select(0, nodes) for table in self.tokens.hops]
            )
        target = move(self.target.index_select(0, nodes), network.device)
        if self.linear is not None:
            # Less of it as validation finds the linear model less useful.
            shares = [share for share, _ in network.linked.values()]
            trust = min(
                min([network.linear_share, *shares]) / recipe.linear_share, 1
            )
            linear = move(self.linear.index_select(0, nodes), network.device)
            target = target.lerp(linear, trust * recipe.smoothing)
        if self.mixup:
            share = self._shares(missing, batch.dropout)
            own, hops, (target,) = (
                [_mix(x, share) for x in xs] for xs in (own, hops, [target])
            )
        student, teacher, gate = network.model(
            own, hops or None, missing, batch.dropout
        )
        if self.reordered:  # Absent classes are left alone.
            student = student.index_select(1, self.columns)
            teacher = teacher.index_select(1, self.columns) if hops else None
        known = (
            None
            if recipe.soft_labels
            else move(self.known[nodes], network.device)
        )
        out = NTSFormerOutput(student, teacher, gate)
        return recipe.loss_terms(
            network.model, out, target, known, network.task
        )

    def _shares(self, missing: Tensor, generator: Generator) -> Tensor:
        """Rows are mixed only if both have the same modalities."""
        alike = (missing == missing.roll(1, 0)).all(1)
        draw = torch.rand(alike.shape, device=alike.device, generator=generator)
        return self.mixup * alike * draw


def _redundancy(modality: EncodedModality) -> list[float]:
    """For each block, from 0 to 1, how well a row can spare some values."""
    spare = zip(modality.encoder.blocks, modality.values_per_row(), strict=True)
    return [
        min(max({'bag': 1, 'embedding': count / 100}.get(kind, 0), 0), 1)
        for kind, count in spare
    ]


def _mix(x: Tensor, share: Tensor) -> Tensor:
    return x.lerp(
        x.roll(1, 0), share.view(-1, *[1] * (x.dim() - 1)).to(x.dtype)
    )
