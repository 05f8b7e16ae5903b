from collections.abc import Sequence

import torch.nn.functional as F
from torch import Generator, Tensor
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data.features import COLUMNS, MISSING, NGRAMS
from torch_geometric_cold.data.leaks import ENCODED_MARK
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.features.prepare import fit_encoders
from torch_geometric_cold.features.projection import shared_basis
from torch_geometric_cold.features.rows import EncodedModality, encode_rows
from torch_geometric_cold.utils import require_at_least

from .learned import LearnedTransform


@functional_transform('encode_features')
class EncodeFeatures(LearnedTransform):
    r"""Replaces each modality with its rows from a
    :class:`~torch_geometric_cold.features.FeatureEncoder` that is fitted on the
    warm nodes (functional name: :obj:`encode_features`). Sparse features stay
    sparse, and absent rows become zeros and are marked.

    To encode later nodes in the same way, fit and keep an encoder yourself.

    Args:
        seed: Fixes the draw. Without it, :func:`torch.manual_seed` does.
        max_width: Projects wider modalities on this many of the directions that
            neighbours share most, as dense rows of unit length.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    def __init__(
        self,
        seed: int | None = None,
        max_width: int | None = None,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        require_at_least(1, max_width=1 if max_width is None else max_width)
        self.seed = seed
        self.max_width = max_width
        self.node_type = node_type
        self.metapaths = metapaths

    def learn(self, warm: Subgraph, generator: Generator) -> dict[str, Tensor]:
        graph, out = warm.graph, {ENCODED_MARK: warm.keep}
        encoders = fit_encoders(warm, generator, keep_ids=True)
        for name, modality in graph.modalities.items():
            encoder = encoders[name].to(warm.device)
            rows, out[name + MISSING] = encode_rows(
                modality, encoder, slice(0, graph.num_nodes)
            )
            if self.max_width and encoder.out_width > self.max_width:
                seen = EncodedModality(warm.inputs[name], encoder, warm.device)
                views = list(warm.views.values())
                out[name] = F.normalize(
                    rows @ shared_basis(seen, views, self.max_width, generator)
                )
            else:
                out[name] = (
                    rows.to_dense()
                    if isinstance(modality.source, Tensor)
                    else rows.to_sparse()
                )
            graph.store.pop(COLUMNS + name, None)
        for key in [key for key in graph.store if key.startswith(NGRAMS)]:
            del graph.store[key]  # They fit the hashed columns alone.
        return out
