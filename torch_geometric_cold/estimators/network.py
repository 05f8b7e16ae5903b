from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Generator, Tensor
from torch.nn import Module, ModuleList

from torch_geometric_cold.features.encoder import FeatureEncoder
from torch_geometric_cold.nn import CoCoMG, NTSFormer
from torch_geometric_cold.ops import Matrix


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
        scalers: dict[str, FeatureEncoder],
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
    def scalers(self) -> list[FeatureEncoder]:
        return cast(list[FeatureEncoder], list(self._scalers))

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
