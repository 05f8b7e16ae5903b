"""A model's record of the rows that it has learned from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.data.nodes import node_ids
from torch_geometric_cold.ops import stored_values
from torch_geometric_cold.utils import blocks, scramble

IDS = 'node_id'
#: A hash of all of a row: its id, its modalities and its known relations.
ROWS = 'rows'


@dataclass
class SeenRows:
    """For each modality, for ids and for whole rows, a sorted 32-bit hash of
    each row. It tells nothing of the rows' order or labels, but a guess at a
    row or an id can be checked against it.
    """

    hashes: dict[str, Tensor]

    @classmethod
    def of(cls, hashes: Mapping[str, np.ndarray]) -> 'SeenRows':
        return cls(
            {
                name: torch.from_numpy(np.sort(h[h != 0]))
                for name, h in hashes.items()
            }
        )

    def merged(self, other: 'SeenRows') -> 'SeenRows':
        """Keeps each hash as often as the record that has it more often."""
        out = dict(self.hashes)
        for name, theirs in other.hashes.items():
            new = theirs.numpy()
            repeat = np.arange(len(new)) - np.searchsorted(new, new)
            extra = new[repeat >= self._count(name, new)]
            old = out.get(name, theirs[:0]).numpy()
            out[name] = torch.from_numpy(np.sort(np.r_[old, extra]))
        return SeenRows(out)

    def is_within(self, hashes: Mapping[str, np.ndarray]) -> bool:
        """Whether some rows account for all the content on record."""
        theirs = self.of(hashes)
        mine = {name: h.numpy() for name, h in self.hashes.items()}
        return all(
            (theirs._count(name, h) >= self._count(name, h)).all()
            for name, h in mine.items()
            if name != IDS
        )

    def has_content(self, hashes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Which rows have every modality on record."""
        known = [
            (self._count(name, values) > 0) | (values == 0)
            for name, values in hashes.items()
            if name not in (IDS, ROWS)
        ]
        return np.all(known, axis=0)

    def find(self, graph: Graph, nodes: Tensor) -> np.ndarray:
        """Which of some nodes were learned from, by id or by content.

        Rows may be equal by chance. So content counts only where the rest of
        the graph has too few such rows to be the learned ones, and only if one
        learned row had it or the graph holds all that were learned.
        """
        hashes = hash_rows(graph, torch.arange(graph.num_nodes))
        others = ~index_to_mask(nodes, graph.num_nodes).numpy()
        rest = self.of({name: h[others] for name, h in hashes.items()})
        whole, complete = (self.has_content(hashes), self.is_within(hashes))
        ids = hashes.pop(IDS, None)
        found, identified = np.zeros((2, graph.num_nodes), bool)
        for name, values in hashes.items():
            count = self._count(name, values)
            identifies = self._identifies(name)  # Whatever else was edited.
            identified |= (count == 1) & identifies
            if name != ROWS or ids is None:
                surplus = count > rest._count(name, values)
                found |= (
                    surplus & (complete | (count == 1)) & (whole | identifies)
                )
        if ids is not None:
            by_id = self._count(IDS, ids) > 0
            # Each export may number its rows anew, so content must agree.
            agrees = 2 * identified[by_id].sum() > by_id.sum()
            found |= by_id & (agrees or not _are_row_numbers(graph.store[IDS]))
        return found[nodes.numpy()]

    def _identifies(self, name: str) -> bool:
        """Whether hardly any two rows are equal in a modality."""
        hashes = self.hashes.get(name, torch.zeros(0))
        return len(hashes.unique_consecutive()) > 0.99 * len(hashes)

    def _count(self, name: str, values: np.ndarray) -> np.ndarray:
        known = self.hashes[name].numpy() if name in self.hashes else values[:0]
        return np.searchsorted(known, values, 'right') - np.searchsorted(
            known, values
        )


def hash_rows(graph: Graph, nodes: Tensor) -> dict[str, np.ndarray]:
    """Returns some nodes' hashes, with zero for an absent row."""
    out = {
        name: hash_modality(m, nodes) for name, m in graph.modalities.items()
    }
    ids = node_ids(graph.store)
    # Ids that only count the rows would be given to other rows next time.
    indexed = graph.schema is not None and graph.schema.id is None
    if ids is not None and not (
        all(type(i) is int for i in ids)
        if indexed
        else list(ids) == list(range(graph.num_nodes))
    ):
        codes = [
            crc32(str(ids[i]).encode(errors='replace')) for i in nodes.tolist()
        ]
        out[IDS] = np.array(codes, np.uint32).view(np.int32)
    relations = [m for m in graph.own_inputs.values() if m.relation is not None]
    total = torch.zeros(len(nodes), dtype=torch.long)
    for part in [*out.values(), *(hash_modality(m, nodes) for m in relations)]:
        total = scramble(total + torch.from_numpy(part))
    return out | {ROWS: (total >> 32).int().numpy()}


def _are_row_numbers(ids: Any) -> bool:
    """Whether ids count up from about zero, though some rows may be gone."""
    texts = [str(plain_scalar(i)) for i in ids]
    short = all(text.isdecimal() and len(text) < 19 for text in texts)
    return short and min(map(int, texts)) < len(texts)


def hash_modality(
    modality: Modality, nodes: Tensor, exact: bool = False
) -> np.ndarray:
    """A sum over the non-zero cells, so that every layout gives one hash. So
    does every precision from float32 up, unless it is :obj:`exact`.
    """
    total = torch.zeros(len(nodes), dtype=torch.long)
    for part in blocks(len(nodes), modality.row_size, 2**19):
        x = modality.rows(nodes[part], check=False)
        value = stored_values(x).to(torch.float64 if exact else torch.float32)
        value = value.nan_to_num(-1e-38).add_(0.0)  # Or -0.0.
        bits = value.view(torch.long if exact else torch.int32).long()
        if exact:  # A product carries only the low bits into all the others.
            bits = bits ^ (bits >> 32)
        if isinstance(x, Tensor):
            column = torch.arange(x.size(1), device=x.device)
            total[part] = bits.mul_(scramble(column + 1)).sum(1)
        else:
            total[part] = x.sum_rows(bits.mul_(scramble(x.col + 1)))
    hashes = (scramble(total + 1) >> 32).int()
    return hashes.masked_fill_(modality.missing.cpu()[nodes], 0).numpy()
