import copy
import hashlib
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from torch_geometric_cold.ops import Edges, View
from torch_geometric_cold.utils import gather, true_positions

from .features import HOPS, Modality, read_mask, read_modalities
from .nodes import (
    AnyData,
    count_nodes,
    node_store,
    read_class_names,
    read_labels,
    target_type,
)
from .views import PROXIMITY_MARK, Metapath, Step, read_views

#: The mask of the nodes that had neighbours when a transform mixed them.
MIXED_MARK = 'mixed_mask'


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
    def views(self) -> dict[str, View]:
        exact = any(
            modality.dtype == torch.float64
            for modality in self.modalities.values()
        )
        return {
            name: View(
                [step.edges for step in path],
                torch.float64 if exact else torch.float32,
            )
            for name, path in self.paths.items()
        }

    @property
    def labels(self) -> Tensor | None:
        """The checked :obj:`y`, if there is one."""
        return read_labels(self.store, self.num_nodes)

    @property
    def class_names(self) -> list[str] | None:
        return read_class_names(self.data, self.store)

    def mask(self, name: str) -> Tensor | None:
        """A checked node mask, if there is one of that name."""
        return read_mask(self.store, name, self.num_nodes)

    def labelled(self, name: str) -> Tensor:
        """The positions of the labelled nodes under a mask that must have
        some.
        """
        mask, y = self.mask(name), self.labels
        if mask is None or y is None or not bool((y[mask] >= 0).any()):
            raise ValueError(
                f"The graph has no labelled nodes under '{name}', which "
                f"'ColdStartSplit' writes"
            )
        return (mask & (y >= 0)).nonzero()[:, 0]

    @property
    def split_digest(self) -> str:
        cold = self.mask('cold_mask')
        nodes = b'' if cold is None else cold.nonzero().cpu().numpy().tobytes()
        return hashlib.sha256(nodes).hexdigest()

    @property
    def mixed_by(self) -> str | None:
        """The transform, if any, that has already mixed neighbours."""
        if self.is_proximity:
            return 'HighOrderProximity'
        if any(
            key.startswith('x') and key.endswith(HOPS) for key in self.store
        ):
            return 'MultiHopTokens'
        for path in self.data.stores[0].get('metapath_dict', {}).values():
            if any(hop[0] == self.node_type for hop in path[1:]):
                return 'AddMetaPaths'
        return None

    def mark_mixed(self) -> None:
        """Notes which nodes a transform is about to mix with others."""
        linked = self._linked()
        before = self.mask(MIXED_MARK)
        self.store[MIXED_MARK] = linked if before is None else linked | before

    def has_mixed(self, mask: Tensor) -> bool:
        """Whether a node under :obj:`mask` has already reached others."""
        if self.mixed_by is None:
            return False
        mixed = self.mask(MIXED_MARK)
        if mixed is None:
            mixed = self._linked()
        return bool((mixed & mask.to(mixed.device)).any())

    def _linked(self) -> Tensor:
        """Which nodes have an edge, self loops aside."""
        steps = [step for path in self.paths.values() for step in path]
        out = steps[0].edges.source.new_zeros(
            self.num_nodes + 1, dtype=torch.bool
        )
        for (source, target, *_), leaves, enters in steps:
            # Self loops go to a spare slot.
            if leaves and enters and bool((loop := source == target).any()):
                source, target = (
                    end.masked_fill(loop, self.num_nodes)
                    for end in (source, target)
                )
            for end, is_target in ((source, leaves), (target, enters)):
                if is_target:
                    out.index_fill_(0, end, True)
        return out[:-1]

    def subgraph(self, keep: Tensor) -> 'Graph':
        """Keeps the features and edges of some nodes, renumbered, and puts
        the edges with the features. Labels and masks do not come along.
        """
        out, nodes = copy.copy(self), keep.nonzero()[:, 0]
        out.__dict__.pop('views', None)
        out.store, out.num_nodes = {}, len(nodes)
        out.modalities = {
            name: modality.select(nodes)
            for name, modality in self.modalities.items()
        }
        device = next(iter(out.modalities.values())).source.device
        paths = {
            name: [_restrict(step, keep, device) for step in path]
            for name, path in self.paths.items()
        }
        # A view that only the dropped nodes used must leave no trace.
        out.paths = {
            name: path
            for name, path in paths.items()
            if all(len(step.edges.source) for step in path)
        }
        out.paths = out.paths or dict([next(iter(paths.items()))])
        return out


def touching(step: Step, mask: Tensor) -> Tensor:
    """Which edges have an end at a target node under :obj:`mask`."""
    source, target = step.edges[:2]
    mask = mask.to(source.device)
    ends = [
        gather(mask, end)
        for end, is_target in (
            (source, step.leaves_target),
            (target, step.enters_target),
        )
        if is_target
    ]
    if not ends:
        return torch.zeros_like(source, dtype=torch.bool)
    return ends[0].logical_or_(ends[-1])


def _restrict(step: Step, keep: Tensor, device: torch.device) -> Step:
    source, target, weight, (height, width) = step.edges
    if not bool(keep.all()):
        source, target, weight, _ = step.edges.select(
            true_positions(~touching(step, ~keep))
        )
        rank = keep.to(source.device).cumsum(0) - 1
        if step.leaves_target:
            source, height = gather(rank, source), int(keep.sum())
        if step.enters_target:
            target, width = gather(rank, target), int(keep.sum())
    return step._replace(
        edges=Edges(
            source.to(device),
            target.to(device),
            None if weight is None else weight.to(device),
            (height, width),
        )
    )
