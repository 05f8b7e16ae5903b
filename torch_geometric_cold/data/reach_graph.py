import warnings
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from torch_geometric_cold.ops import SparseMatrix, symmetrize
from torch_geometric_cold.utils import scramble

from .features import NGRAMS, Modality, modality_names, read_relations
from .graph import Graph
from .nodes import count_nodes, naming
from .paths import (
    COUNT,
    REACHED,
    FarNodes,
    Path,
    hash_ids,
    id_means,
    link_counts,
    link_matrix,
)
from .reach import Reach, edges_among
from .tables.schema import HASH_WIDTH, TableSchema
from .views import Hop, Step, path_name, path_steps

#: Far nodes without ids are known by their positions in a graph that has this
#: share of a sample of the fitted edges. A batch numbers them anew.
KEPT_EDGES = 0.9
#: Fewer parents than this cannot be split into folds.
MIN_PARENTS = 10


class ReachGraph(Graph):
    """A graph as a model reads it. Its paths' means follow the nodes' own
    inputs, and its paths of two steps are views too.

    Args:
        cold: For a fit, the nodes whose edges are not read.
    """

    def __init__(
        self, graph: Graph, reach: Reach, cold: Tensor | None = None
    ) -> None:
        super().__init__(graph.data, graph.node_type, graph.metapaths)
        self.plain, self.reach, self.cold = graph, reach, cold
        self._first_steps: dict[Hop, SparseMatrix] = {}

    @property
    def has_features(self) -> bool:
        return bool(modality_names(self.store))

    @property
    def takes_raw_rows(self) -> bool:
        return self.schema is not None and bool(self.schema.modalities)

    @cached_property
    def modalities(self) -> dict[str, Modality]:
        if self.has_features or self.reach.has_features and self.cold is None:
            return self.plain.modalities
        return {'x': Modality.constant('x', self.num_nodes)}

    @cached_property
    def own_inputs(self) -> dict[str, Modality]:
        inputs = self.modalities | read_relations(self.store, self.num_nodes)
        for name in self.reach.ngrams.keys() & inputs.keys():
            found = map(self.ngrams, self.reach.ngrams[name])
            if inputs[name].width == HASH_WIDTH:  # Or it is refused later.
                inputs[name] = inputs[name].plus([m.source for m in found])
        return inputs

    def ngrams(self, column: str) -> Modality:
        if (key := NGRAMS + column) not in self.store:
            raise ValueError(
                f"The model reads the character n-grams of {column!r}, which "
                f"the graph lacks. Pass a whole graph from 'from_table', with "
                f"'kinds=model.column_kinds_'"
            )
        found = Modality.read({key: self.store[key]}, key, self.num_nodes)
        return replace(found, roles=[])

    @cached_property
    def inputs(self) -> dict[str, Modality]:
        paths = self.reach.paths if self.node_type else []
        found = {path.name: self.read(path) for path in paths}
        return self.own_inputs | {
            k: v for k, v in found.items() if v is not None
        }

    @cached_property
    def paths(self) -> dict[str, list[Step]]:
        return self.plain.paths | {
            path_name(hops): path_steps(self.data, str(self.node_type), hops)
            for hops, _ in self.reach.paths
            if self.node_type and hops[1:] and all(map(self.far.has, hops))
        }

    @cached_property
    def far(self) -> FarNodes:
        return FarNodes(self.data, self.device)

    def read(self, path: Path, nodes: Tensor | None = None) -> Modality | None:
        """Returns a path's means, of all nodes or some, or :obj:`None` if the
        graph lacks what it leads to.
        """
        far, (first, *rest) = self.far, path.hops
        if not all(map(far.has, path.hops)):
            return None
        links = self._first_step(first)
        links = links if nodes is None else links[nodes.to(self.device)]
        links = far.follow(links, rest)
        if path.modality == COUNT:
            return link_counts(path, links)
        if not path.modality:
            columns = self._id_columns(path)
            return None if columns is None else id_means(path, links, columns)
        if path.modality not in far.modalities(path.end):
            return None
        fitted = self.reach.far_schemas.get(path.end)
        if fitted and (given := TableSchema.of(far.store(path.end))):
            with naming(path.end):
                fitted.require_agreement(given)
        return far.feature_means(path, links)

    @cached_property
    def families(self) -> Tensor | None:
        """Numbers the nodes by their parents, whose features they share. It
        takes the coarsest such grouping, if most nodes have siblings in one.
        """
        found = []
        for hop in {p.hops[0]: 0 for p in self.reach.paths if p.reads_features}:
            links = self._first_step(hop)
            keys = links.sum_rows(scramble(links.col + 1)).cpu()
            linked = (links.ptr.diff() > 0).cpu()
            if MIN_PARENTS <= len(keys[linked].unique()) <= linked.sum() / 2:
                alone = scramble(-linked.logical_not().cumsum(0))
                found.append(
                    keys.where(linked, alone).unique(return_inverse=True)[1]
                )
        return min(found, key=Tensor.max, default=None)

    def _first_step(self, hop: Hop) -> SparseMatrix:
        if hop not in self._first_steps:
            edges = self.far.edges(hop)
            if self.cold is not None:
                edges = edges_among(~self.cold, edges, hop, self.node_type)
            edges = symmetrize(edges) if hop.end == self.node_type else edges
            self._first_steps[hop] = link_matrix(edges)
        return self._first_steps[hop]

    def _id_columns(self, path: Path) -> Tensor | None:
        """Returns the far nodes' hashed ids, if they can be recognised."""
        reach, store = self.reach, self.far.store(path.end)
        fitted, ids = reach.id_columns.get(path.end), self.far.ids(path.end)
        count = count_nodes(self.data, path.end)
        if self.cold is not None:
            return (
                hash_ids(ids or range(count), False)
                if fitted is None
                else fitted
            )
        if ids is not None and path.end in reach.exact:
            return hash_ids(ids, reach.exact[path.end])
        assert fitted is not None
        source, target = self.far.edges(path.hops[-1])[:2]
        sample = reach.edge_samples[path.name].to(self.device)
        kept = torch.isin(sample[0] << 32 | sample[1], source << 32 | target)
        # Two steps away, a fixed number of nodes is a vocabulary, as of venues.
        is_vocabulary = bool(path.hops[1:]) and path.end not in reach.exact
        if (
            is_vocabulary
            and 'n_id' in store
            and store.n_id.lt(len(fitted)).all()
        ):
            return fitted[store.n_id.cpu()]
        is_vocabulary &= store.get('num_nodes') == len(fitted)
        if is_vocabulary or kept.float().mean() >= KEPT_EDGES:
            return torch.cat(
                [fitted, hash_ids(range(len(fitted), count), False)]
            )
        if path.level == REACHED:
            warnings.warn(
                f"The '{path.end}' nodes cannot be matched with the fitted "
                f"ones, so which they are does not count. Give them a "
                f"'node_id' in both graphs",
                stacklevel=1,
            )
        return None
