import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.nn import NTSFormer
from torch_geometric_cold.ops import Matrix, to_dense


class ClassifierNetwork(Network):
    model_class = NTSFormer
    output_name = 'probabilities'
    #: Scaled rows have unit length. This one suits the experts' first layer.
    GAIN = 8.0
    temperature: Tensor

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.register_buffer('temperature', torch.ones(()))

    def own_tokens(
        self,
        xs: Sequence[Matrix],
        missing: Tensor,
        p: Sequence[float] | None = None,
        generator: Generator | None = None,
    ) -> list[Tensor]:
        return [
            self.GAIN * to_dense(x)
            for x in self.scale(xs, missing, p, generator)
        ]

    def hop_tokens(self, hops: Sequence[Tensor]) -> list[Tensor]:
        """Finishes tokens that were propagated after the linear scaling."""
        return [
            self.GAIN * scaler.normalize(h.float())
            for scaler, h in zip(self.scalers, hops, strict=True)
        ]

    def for_classes(
        self, old: list[Any], new: list[Any], generator: Generator
    ) -> 'ClassifierNetwork':
        """Returns a copy with a fresh output for each class that is new."""
        network = ClassifierNetwork(
            copy.deepcopy(dict(zip(self.widths, self.scalers, strict=True))),
            {**self.arguments, 'out_channels': len(new)},
            generator,
        )
        kept = [i for i, name in enumerate(new) if name in old]
        source = [old.index(new[i]) for i in kept]
        heads = self.model.student_head, self.model.teacher_head
        outputs = {param for head in heads for param in head[-1].parameters()}
        for mine, theirs in zip(
            self.model.parameters(), network.model.parameters(), strict=True
        ):
            if mine in outputs:
                theirs.data[kept] = mine.data[source].cpu()
            else:
                theirs.data.copy_(mine.data)
        return network

    def calibrate(self, log_prob: Tensor) -> Tensor:
        return (log_prob / self.temperature).softmax(1)

    def forward(self, xs: Sequence[Matrix], missing: Tensor) -> Tensor:
        return self.calibrate(
            self.model(self.own_tokens(xs, missing), None, missing).student
        )
