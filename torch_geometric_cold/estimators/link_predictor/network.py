from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data.features import RELATION
from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.nn import CoCoMG
from torch_geometric_cold.ops import BlockMatrix, SparseMatrix
from torch_geometric_cold.utils import blocks, uneven_blocks

from .candidates import Candidates
from .history import History
from .known import overlap, spent
from .search import MAX_ENTRIES, FeatureIndex, dot_all
from .signals import LookAlikes, Queries, Shortlist, shortlist

#: A batch of queries holds this many similarities, and at most this many rows.
SEARCH_ELEMENTS, SEARCH_ROWS = 2**24, 128
#: A few known links tell little, so this many times the look-alikes vote.
LINK_VOTERS = 3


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
        views: Mapping[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(encoders, arguments)
        self.look_alikes, self.shortlist_size = look_alikes, shortlist_size
        #: Known relations follow the features, and would give links away.
        self.num_features = sum(
            not name.startswith(RELATION) for name in encoders
        )
        self.indexes: Any = torch.nn.ModuleList(map(FeatureIndex, indexes))
        self.register_buffer('embeddings', embeddings)
        self.views: dict[str, Candidates] = {}
        self._views = torch.nn.ModuleList()  # Names may hold dots.
        for name, state in (views or {}).items():
            self.add_view(name, Candidates(**state))

    def add_view(self, name: str, view: Candidates) -> None:
        self.views[name] = view
        self._views.append(view)

    def config(self) -> dict[str, Any]:
        return super().config() | {
            'look_alikes': self.look_alikes,
            'shortlist_size': self.shortlist_size,
            'indexes': [index.config() for index in self.indexes],
            'embeddings': self.embeddings,
            'views': {name: x.config() for name, x in self.views.items()},
        }

    def forward(self, rows: Rows) -> Tensor:
        return self.model.embed(
            BlockMatrix.join(rows.features[: self.num_features])
        )

    def batches(self, history: History, count: int) -> Iterator[slice]:
        """Cuts queries into as many as can be searched at once."""
        width = max(len(self.embeddings), len(history))
        return blocks(count, 1, min(SEARCH_ELEMENTS // width, SEARCH_ROWS))

    def search(
        self,
        rows: Rows,
        history: History,
        related: Mapping[str, SparseMatrix] | None = None,
        selves: Tensor | None = None,
    ) -> Queries:
        """Finds the queries' look-alikes for one view, without known links.

        Args:
            related: For the related view, their links in the others.
            selves: Their own numbers, if they are warm nodes.
        """
        query, count = self(rows), len(self.embeddings)
        features = BlockMatrix.join(rows.features[: self.num_features])
        tables = {
            'features': self.indexes[0](features, count),
            'embedding': dot_all(query, self.embeddings),
        }
        if related is not None:
            found = [overlap(x, self.history(v)) for v, x in related.items()]
            if relations := rows.features[self.num_features :]:
                found += [self.indexes[1](BlockMatrix.join(relations), count)]
            if found:
                tables['relations'] = torch.stack(found).amax(0)
        silent, spaces = (~history.voting).nonzero()[:, 0], {}
        for name, table in tables.items():
            table.index_fill_(1, silent, -1.0)
            if selves is not None:
                table.scatter_(1, selves[:, None], -1.0)
            spaces[name] = LookAlikes(*table.topk(min(self.look_alikes, count)))
        ptr = silent.new_zeros(len(query) + 1)
        none = SparseMatrix(ptr, ptr[:0], query.new_empty(0), len(history))
        return Queries(query, spaces, none, none, ptr.new_empty(len(query), 0))

    def with_links(
        self,
        queries: Queries,
        history: History,
        known: SparseMatrix,
        selves: Tensor | None = None,
    ) -> Queries:
        """Adds the look-alikes by known links, and bars those links."""
        if len(known.col) == 0:
            return queries
        table, spaces = overlap(known, history), dict(queries.spaces)
        if selves is not None:
            table.scatter_(1, selves[:, None], 0.0)
        if not history.is_direct:
            silent = spent(known, history)
            table.masked_fill_(silent, 0.0)
            for name, (similarity, nodes) in queries.spaces.items():
                similarity = similarity.masked_fill(silent.gather(1, nodes), -1)
                similarity, order = similarity.sort(
                    descending=True, stable=True
                )
                spaces[name] = LookAlikes(similarity, nodes.gather(1, order))
        size = min(LINK_VOTERS * self.look_alikes, table.size(1))
        spaces['links'] = LookAlikes(*table.topk(size))
        return queries._replace(spaces=spaces, known=known, barred=known)

    def shortlists(
        self, history: History, queries: Queries, k: int, allowed: Tensor | None
    ) -> Iterator[Shortlist]:
        """Takes a few queries at a time, since a hub has many votes."""
        ptr, size = history.links.ptr, self.shortlist_size
        votes: Any = max(size, k) + sum(
            (ptr[nodes + 1] - ptr[nodes]).sum(1)
            for _, nodes in queries.spaces.values()
        )
        for part in uneven_blocks(votes, MAX_ENTRIES):
            yield shortlist(history, queries.part(part), size, k, allowed)

    def history(self, view: str) -> History:
        return self.views[view].history(self.embeddings)
