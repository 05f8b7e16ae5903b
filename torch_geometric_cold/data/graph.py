from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.ops import View

from .features import Modality, read_modalities, read_relations
from .labels import (
    class_ids,
    labelled_mask,
    read_class_names,
    read_split,
    read_y,
)
from .nodes import AnyData, count_nodes, node_store, target_type
from .tables.schema import TableSchema
from .views import PROXIMITY_MARK, Metapath, Step, build_views, read_views


class Graph:
    """A graph's target nodes, modalities and views, read by the data
    convention and indexed on first use. Pass one in place of :obj:`data` to
    repeated calls with :obj:`use_edges=True`, and each costs only the
    neighbourhood that it reads. Changes to :obj:`data` need a new one.

    Args:
        data: A :class:`~torch_geometric.data.Data` or
            :class:`~torch_geometric.data.HeteroData` graph.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    def __init__(
        self,
        data: AnyData,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        self.data = data
        self.node_type = target_type(data, node_type)
        self.metapaths = metapaths
        #: The attributes of the target nodes.
        self.store = node_store(data, self.node_type)
        self.num_nodes = count_nodes(data, self.node_type)
        self.is_proximity = PROXIMITY_MARK in data.stores[0]
        # The same graph as the models that have read it see it.
        self.variants: dict[Any, Graph] = {}

    @cached_property
    def modalities(self) -> dict[str, Modality]:
        """Each modality by name, with its :obj:`width` and :obj:`missing`."""
        out = read_modalities(self.store, self.num_nodes)
        if not out:
            raise ValueError(
                "The target nodes have no features: expected 'x' or 'x_<name>'"
            )
        return out

    @cached_property
    def paths(self) -> dict[str, list[Step]]:
        """Each view by name, as steps whose :obj:`edges` have a
        :obj:`source`, a :obj:`target` and a :obj:`weight`.
        """
        return read_views(self.data, self.node_type, self.metapaths)

    @cached_property
    def own_inputs(self) -> dict[str, Modality]:
        """What a node holds itself: modalities and known relations."""
        return self.modalities | read_relations(self.store, self.num_nodes)

    @cached_property
    def inputs(self) -> dict[str, Modality]:
        """All that an estimator reads of a node."""
        return self.own_inputs

    @cached_property
    def device(self) -> torch.device:
        """Where precomputation runs: with the features, if they are all on
        one GPU. It needs float64, which other accelerators lack.
        """
        first, *rest = {m.device for m in self.own_inputs.values()}
        return (
            first if first.type == 'cuda' and not rest else torch.device('cpu')
        )

    @cached_property
    def views(self) -> dict[str, View]:
        """Each view as the operator of :class:`GCNConv`."""
        double = any(m.dtype == torch.float64 for m in self.modalities.values())
        dtype = torch.float64 if double else torch.float32
        return build_views(self.paths, self.device, False, dtype)

    @cached_property
    def normalized_views(self) -> dict[str, View]:
        """The same, with direction and the weights' unit ignored."""
        return build_views(self.paths, self.device, True)

    @cached_property
    def schema(self) -> TableSchema | None:
        """How :func:`from_table` read the rows, if it did."""
        return TableSchema.of(self.store)

    @property
    def y(self) -> Tensor | None:
        """The classes, rows of tags or numbers, if there are any."""
        y = self.store.get('y')
        one_tag = len(self.class_names or []) == 1
        return None if y is None else read_y(y, self.num_nodes, one_tag)

    @property
    def labels(self) -> Tensor | None:
        """:obj:`y` as checked class ids, with -1 for unlabelled nodes."""
        y = self.y
        return None if y is None else class_ids(y)

    @property
    def labelled_mask(self) -> Tensor:
        """Which nodes have a :obj:`y`, on the CPU."""
        y = self.y
        if y is None:
            return torch.zeros(self.num_nodes, dtype=torch.bool)
        numeric = self.schema is not None and self.schema.target is not None
        return labelled_mask(y.cpu(), numeric)

    @property
    def class_names(self) -> list[Any] | None:
        return read_class_names(self.data, self.store)

    def mask(self, name: str) -> Tensor | None:
        """A checked node mask, if there is one of that name."""
        return read_split(self.store, name, self.num_nodes)

    def cpu_mask(self, name: str, default: bool = False) -> Tensor:
        mask = self.mask(name)
        return (
            torch.full((self.num_nodes,), default)
            if mask is None
            else mask.cpu()
        )

    def labelled(self, name: str) -> Tensor:
        """The positions of the labelled nodes under a mask that must have
        some.
        """
        nodes = (self.cpu_mask(name) & self.labelled_mask).nonzero()[:, 0]
        if len(nodes) == 0:
            raise ValueError(
                f"The graph has no labelled nodes under '{name}', which "
                f"'ColdStartSplit' writes"
            )
        return nodes


def as_graph(
    data: AnyData | Graph,
    node_type: str | None = None,
    metapaths: Sequence[Metapath] | None = None,
) -> Graph:
    """Reads a graph. A :class:`Graph` keeps its index, and its own arguments
    where it has any.
    """
    if not isinstance(data, Graph):
        return Graph(data, node_type, metapaths)
    if data.metapaths or not metapaths:
        return data
    key = repr(metapaths)
    if key not in data.variants:
        data.variants[key] = Graph(data.data, data.node_type, metapaths)
    return data.variants[key]
