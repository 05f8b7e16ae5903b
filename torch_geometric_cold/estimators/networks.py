import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Generator, Tensor
from torch.nn import Module, ModuleList

from torch_geometric_cold.nn import CoCoMG, NTSFormer
from torch_geometric_cold.nn.scaler import FeatureScaler
from torch_geometric_cold.utils import Matrix, concat, to_dense


class Network(Module):
    """All that prediction needs: raw rows of each modality and a mask of the
    missing ones go in, and a result for each node comes out.

    Args:
        arguments: Those of the model, kept so that a file can rebuild it.
        generator: Initialises the model. Without one, it has no storage
            until a state is assigned.
    """

    model_class: type[CoCoMG] | type[NTSFormer]
    output_name: str

    def __init__(
        self,
        scalers: dict[str, FeatureScaler],
        arguments: dict[str, Any],
        generator: Generator | None,
    ) -> None:
        super().__init__()
        self.widths = {name: scaler.width for name, scaler in scalers.items()}
        self._scalers = ModuleList(scalers.values())
        self.arguments = arguments
        with torch.device('meta'):  # Leaves the global generator alone.
            self.model: Any = self.model_class(**arguments)
        if generator is not None:
            self.model.to_empty(device='cpu').reset_parameters(generator)

    @property
    def scalers(self) -> list[FeatureScaler]:
        return cast(list[FeatureScaler], list(self._scalers))

    @property
    def device(self) -> torch.device:
        return self.scalers[0].scale.device

    def scale(
        self,
        xs: Sequence[Matrix],
        missing: Tensor,
        p: Sequence[float] | None = None,
        generator: Generator | None = None,
    ) -> list[Matrix]:
        return [
            scaler(x, missing[:, i], p[i] if p else 0.0, generator)
            for i, (scaler, x) in enumerate(zip(self.scalers, xs, strict=True))
        ]


class EmbedderNetwork(Network):
    model_class = CoCoMG
    output_name = 'embeddings'

    def forward(self, xs: Sequence[Matrix], missing: Tensor) -> Tensor:
        return self.model.embed(concat(self.scale(xs, missing)))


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
