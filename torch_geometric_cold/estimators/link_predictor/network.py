from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data.features import RELATION
from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.nn import CoCoMG
from torch_geometric_cold.ops import BlockMatrix, SparseMatrix
from torch_geometric_cold.utils import uneven_blocks

from .candidates import RELATED
from .known import overlap
from .ranker import LookAlikes, Ranker, Shortlist
from .search import MAX_ENTRIES, FeatureIndex, dot_all

#: What a view's shared links weigh in a likeness, beside the features.
LINK_WEIGHT = 3.0


class LinkNetwork(Network):
    """The query network, and all that is kept of the warm nodes.

    Args:
        indexes: Of their features and of their known relations.
        embeddings: Theirs, from the query network.
    """

    model_class = CoCoMG
    title = 'the query network'
    output_name = 'embeddings'
    reads_edges = False
    embeddings: Tensor

    def __init__(
        self,
        encoders: Mapping[str, FeatureEncoder],
        arguments: dict[str, Any],
        look_alikes: int,
        shortlist_size: int,
        indexes: Sequence[Any] = (),
        embeddings: Tensor | None = None,
        rankers: Mapping[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(encoders, arguments)
        self.look_alikes, self.shortlist_size = look_alikes, shortlist_size
        #: Known relations follow the features, and would give links away.
        self.num_features = sum(
            not name.startswith(RELATION) for name in encoders
        )
        self.indexes: Any = torch.nn.ModuleList(map(FeatureIndex, indexes))
        self.register_buffer('embeddings', embeddings)
        self.rankers: dict[str, Ranker] = {}
        self._rankers = torch.nn.ModuleList()
        for name, state in (rankers or {}).items():
            self.add_ranker(name, Ranker(**state))

    def add_ranker(self, name: str, ranker: Ranker) -> None:
        self.rankers[name] = ranker
        self._rankers.append(ranker)

    def config(self) -> dict[str, Any]:
        return super().config() | {
            'look_alikes': self.look_alikes,
            'shortlist_size': self.shortlist_size,
            'indexes': [index.config() for index in self.indexes],
            'embeddings': self.embeddings,
            'rankers': {
                name: ranker.config() for name, ranker in self.rankers.items()
            },
        }

    def forward(self, rows: Rows) -> Tensor:
        return self.model.embed(
            BlockMatrix.join(rows.features[: self.num_features])
        )

    def search(
        self,
        rows: Rows,
        selves: Tensor | None = None,
        known: Mapping[str, SparseMatrix] | None = None,
    ) -> tuple[Tensor, list[LookAlikes]]:
        """Returns the queries' embeddings and each space's look-alikes.

        Args:
            known: The queries' links in some views.
        """
        query, count = self(rows), len(self.embeddings)
        features = BlockMatrix.join(rows.features[: self.num_features])
        tables = [
            self.indexes[0](features, count),
            dot_all(query, self.embeddings),
        ]
        if known:
            shared = sum(overlap(x, self.rankers[v]) for v, x in known.items())
            views = sum(x.ptr.diff()[:, None] > 0 for x in known.values())
            tables = [
                (x + LINK_WEIGHT * shared) / (1 + LINK_WEIGHT * views)
                for x in tables
            ]
        if relations := rows.features[self.num_features :]:
            tables.append(self.indexes[1](BlockMatrix.join(relations), count))
        if selves is not None:
            for table in tables:
                table.scatter_(1, selves[:, None], -1.0)
        size = min(self.look_alikes, count)
        return query, [LookAlikes(*table.topk(size)) for table in tables]

    def shortlist(
        self,
        view: str,
        query: Tensor,
        spaces: list[LookAlikes],
        k: int = 0,
        selves: Tensor | None = None,
    ) -> Shortlist:
        """Returns at least :obj:`k` candidates for each query. The first
        :obj:`shortlist_size` are the same for any :obj:`k`.
        """
        ranker, size = self.rankers[view], max(self.shortlist_size, k)
        spaces = spaces if view == RELATED else spaces[:2]
        ptr = ranker.data.ptr
        votes: Any = size + sum(
            (ptr[nodes + 1] - ptr[nodes]).sum(1) for _, nodes in spaces
        )
        return Shortlist.join(
            ranker.shortlist(
                [LookAlikes(*(x[part] for x in space)) for space in spaces],
                query[part],
                self.embeddings,
                size,
                None if selves is None else selves[part],
            )
            for part in uneven_blocks(votes, MAX_ENTRIES)
        )
