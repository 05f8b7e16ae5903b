from collections.abc import Sequence

from torch import Tensor

from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.nn import CoCoMG
from torch_geometric_cold.ops import Matrix, concat


class EmbedderNetwork(Network):
    model_class = CoCoMG
    output_name = 'embeddings'

    def forward(self, xs: Sequence[Matrix], missing: Tensor) -> Tensor:
        return self.model.embed(concat(self.scale(xs, missing)))
