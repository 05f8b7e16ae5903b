from collections.abc import Sequence

from torch import Generator, Tensor
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data.leaks import CONSENSUS
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.features.prepare import (
    encode_modalities,
    fit_encoders,
)
from torch_geometric_cold.targets.consensus import consensus
from torch_geometric_cold.utils import require_at_least

from .learned import LearnedTransform, with_cold_zeros


@functional_transform('consensus_target')
class ConsensusTarget(LearnedTransform):
    r"""Writes :obj:`z_target`, of shape :obj:`[N, d]`: unit rows for a model
    to predict from features (functional name: :obj:`consensus_target`).

    Canonical correlation analysis (CCA) pairs directions in a node's features
    :math:`X` with directions in the views' mean :math:`\hat{A}^2 X`. A row is
    the sum of both sides' values along them, weighted by their correlation. It
    reads warm nodes' features and edges, and no label. Cold rows are zeros.

    Args:
        seed: Fixes the draw. Without it, :func:`torch.manual_seed` does.
        channels: The width :math:`d`.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    def __init__(
        self,
        seed: int | None = None,
        channels: int = 64,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        require_at_least(1, channels=channels)
        self.seed = seed
        self.channels = channels
        self.node_type = node_type
        self.metapaths = metapaths

    def learn(self, warm: Subgraph, generator: Generator) -> dict[str, Tensor]:
        modalities = encode_modalities(
            warm, fit_encoders(warm, generator, keep_ids=True)
        )
        views = list(warm.views.values())
        target = consensus(modalities, views, self.channels, generator)
        return {CONSENSUS: with_cold_zeros(warm, target)}
