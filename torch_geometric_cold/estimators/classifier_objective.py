from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.nn import teaching_loss

from .inputs import read_batch
from .networks import ClassifierNetwork
from .tokens import HopTokens
from .training import Batch, Objective

BALANCE = 0.1


class ClassifierObjective(Objective):
    """NTSFormer's loss on labels :obj:`[N]`, or on soft labels :obj:`[N, C]`,
    from which the student then learns as well as from its teacher.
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

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        network, settings, nodes = self.network, self.settings, batch.nodes
        model, generator = network.model, batch.dropout
        xs, missing = read_batch(self.modalities, nodes, network.device)
        xs = network.own_tokens(
            xs, missing, settings['feature_dropout'], generator
        )
        target = self.target[nodes].to(network.device)

        # The teacher costs three times the student, and needs fewer steps.
        cut = max(round(settings['teacher_share'] * len(nodes)), 1)
        hops = network.hop_tokens([table[nodes[:cut]] for table in self.hops])
        out = model([x[:cut] for x in xs], hops, missing[:cut], generator)
        terms = model.loss(out, target[:cut])
        terms['teaching'] = settings['teaching'] * terms['teaching']
        terms['balance'] = BALANCE * terms['balance']
        if target.dim() == 1:
            return terms

        student = out.student
        if cut < len(nodes):
            rest = model([x[cut:] for x in xs], None, missing[cut:], generator)
            student = torch.cat([student, rest.student])
        terms = {name: cut / len(nodes) * term for name, term in terms.items()}
        return {**terms, 'guide': teaching_loss(student, target)}
