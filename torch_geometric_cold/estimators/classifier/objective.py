from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.features.hop_tokens import HopTokens
from torch_geometric_cold.features.rows import read_batch
from torch_geometric_cold.nn import teaching_loss
from torch_geometric_cold.training.loop import Batch, Objective

from .network import ClassifierNetwork

#: The paper's weight of the experts' balance loss.
BALANCE = 0.1
#: The strongest noise: a dropout rate, and the most of another node mixed in.
FEATURE_DROPOUT = 0.55
MIXUP = 0.4


class ClassifierObjective(Objective):
    """NTSFormer's loss on labels :obj:`[N]`, or on soft labels for the
    teacher and for the student, :obj:`[N, 2, C]`.
    """

    def __init__(
        self,
        network: ClassifierNetwork,
        modalities: Sequence[Modality],
        hops: Sequence[HopTokens],
        target: Tensor,
        nodes: Tensor,
        settings: dict[str, Any],
    ) -> None:
        super().__init__()
        self.network, self.model = network, network.model
        self.modalities = modalities
        self.hops = hops
        self.target = target
        self.nodes = nodes
        self.settings = settings

        # Many nodes need less noise, and a few dense columns can spare none.
        noise = settings['noise'] * min(
            max((20_000 / len(nodes)) ** 0.5, 0.4), 1
        )
        levels = [
            noise * (1 if scaler.kind == 'bag' else min(scaler.width / 100, 1))
            for scaler in network.scalers
        ]
        self.dropout = [FEATURE_DROPOUT * level for level in levels]
        self.mixup = MIXUP * min(levels)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        network, settings, nodes = self.network, self.settings, batch.nodes
        model, generator = network.model, batch.dropout
        rows, missing = read_batch(self.modalities, nodes, network.device)
        xs = network.own_tokens(rows, missing, self.dropout, generator)
        target = self.target[nodes].to(network.device)
        soft = target.is_floating_point()

        # The teacher costs three times the student, and needs fewer steps.
        cut = max(round(settings['teacher_share'] * len(nodes)), 1)
        hops = network.hop_tokens([table[nodes[:cut]] for table in self.hops])
        out = model([x[:cut] for x in xs], hops, missing[:cut], generator)
        terms = model.loss(out, target[:cut, 0] if soft else target[:cut])
        terms['teaching'] = settings['teaching'] * terms['teaching']
        terms['balance'] = BALANCE * terms['balance']
        if not soft:
            return terms

        student, target = out.student, target[:, 1].clone()
        if cut < len(nodes):
            *xs, target[cut:] = self._mix(
                [x[cut:] for x in (*xs, target)], missing[cut:], generator
            )
            rest = model(xs, None, missing[cut:], generator)
            student = torch.cat([student, rest.student])
        terms = {name: cut / len(nodes) * term for name, term in terms.items()}
        return {**terms, 'guide': teaching_loss(student, target)}

    def _mix(
        self, parts: list[Tensor], missing: Tensor, generator: Generator
    ) -> list[Tensor]:
        """Blends each row with the one before, if both have the same
        modalities.
        """
        alike = (missing == missing.roll(1, 0)).all(1, keepdim=True)
        share = (
            self.mixup
            * alike
            * torch.rand(alike.shape, device=alike.device, generator=generator)
        )
        return [x.lerp(x.roll(1, 0), share.to(x.dtype)) for x in parts]
