from itertools import compress
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import as_tensor
from torch_geometric_cold.data.edges import (
    edge_stores,
    end_types,
    read_edges,
    write_edges,
)
from torch_geometric_cold.data.leaks import mixed_by
from torch_geometric_cold.data.subgraph import touching
from torch_geometric_cold.data.views import Step, read_edge_times
from torch_geometric_cold.utils import (
    make_generator,
    nonzero_positions,
    require_at_least,
    require_share,
)

from .base import GraphTransform


@functional_transform('cold_start_split')
class ColdStartSplit(GraphTransform):
    r"""Holds nodes out and removes every edge that touches them, in every
    edge type (functional name: :obj:`cold_start_split`).

    It writes :obj:`cold_mask` for all held-out nodes, :obj:`val_mask` and
    :obj:`test_mask` for their labelled parts, and :obj:`train_mask` for the
    labelled warm nodes. On a graph that has no label, those three mark the
    whole parts. Floats are shares of all nodes and ints are counts.

    Args:
        num_val: How many nodes to hold out for validation.
        num_test: How many nodes to hold out for testing.
        num_labeled: The most nodes that :obj:`train_mask` may have.
        seed: Fixes the draw. Without it, :func:`torch.manual_seed` does.
        time_attr: Holds out the nodes that are newest by this attribute, the
            very newest for testing. Ties are broken at random, and NaN
            counts as old. Edges that have it too, or have it with ``edge_`` in
            front, are removed from the first held-out node's time on. Nodes
            without it take the time of their first edge.
        from_masks: Holds out the nodes of the graph's own :obj:`val_mask`,
            :obj:`test_mask` and :obj:`cold_mask` instead.
        node_type: The target node type, where it cannot be told.
    """

    def __init__(
        self,
        num_val: float = 0.1,
        num_test: float = 0.1,
        num_labeled: float | None = None,
        seed: int | None = None,
        time_attr: str | None = None,
        from_masks: bool = False,
        node_type: str | None = None,
    ) -> None:
        sizes = {
            'num_val': num_val,
            'num_test': num_test,
            'num_labeled': num_labeled or 0,
        }
        for name, size in sizes.items():
            if isinstance(size, Integral):
                require_at_least(0, **{name: size})
            else:
                require_share(**{name: size})
        if time_attr is not None and from_masks:
            raise ValueError("Pass 'time_attr' or 'from_masks', not both")
        self.num_val = num_val
        self.num_test = num_test
        self.num_labeled = num_labeled
        self.seed = seed
        self.time_attr = time_attr
        self.from_masks = from_masks
        self.node_type = node_type

    def update(self, graph: Graph) -> None:
        if (earlier := mixed_by(graph)) is not None:
            raise ValueError(
                f"Apply 'ColdStartSplit' before '{earlier}', not after "
                f"it: the cold nodes have already leaked to their neighbours"
            )
        generator = make_generator(self.seed)
        name = self.time_attr
        # Read all before writing any: node counts may rest on the edges.
        relations = [
            _Relation.read(graph, store, name)
            for store in edge_stores(graph.data)
        ]
        time = None if name is None else _node_times(graph, name, relations)
        masks = (
            self._own_masks(graph)
            if self.from_masks
            else self._draw_masks(graph, time, generator)
        )
        cold = masks['cold_mask']
        cut = None
        if time is not None and bool(cold.any()):
            cut = _checked_cut(time[cold].min().item(), relations)
        labelled = graph.labelled_mask
        labelled = labelled if bool(labelled.any()) else ~labelled
        for part in ('train_mask', 'val_mask', 'test_mask'):
            masks[part] = masks[part] & labelled
        if self.num_labeled is not None:
            nodes = masks['train_mask'].nonzero()[:, 0]
            order = torch.randperm(len(nodes), generator=generator)
            count = _count(self.num_labeled, graph.num_nodes)
            masks['train_mask'][nodes[order[count:]]] = False

        for store, step, edge_time in relations:
            dropped = touching(step, cold)
            if edge_time is not None and cut is not None:
                dropped |= edge_time >= cut
            elif not (step.leaves_target or step.enters_target):
                continue
            kept = nonzero_positions(dropped.logical_not_())
            write_edges(graph.data, store, step.edges.select(kept), kept)

        device = next(
            (
                value.device
                for store in [graph.store, *graph.data.stores]
                for value in store.values()
                if isinstance(value, Tensor)
            ),
            None,
        )
        graph.store.update(
            {name: mask.to(device) for name, mask in masks.items()}
        )

    def _draw_masks(
        self, graph: Graph, time: Tensor | None, generator: Generator
    ) -> dict[str, Tensor]:
        total = graph.num_nodes
        num_val = _count(self.num_val, total)
        num_test = _count(self.num_test, total)
        if num_val + num_test >= max(total, 1):
            raise ValueError(
                f"'num_val' ({self.num_val}) and 'num_test' ({self.num_test}) "
                f"leave none of the {total} nodes for training"
            )
        # Narrow ids stay in the cache while they are shuffled.
        order = torch.randperm(total, generator=generator, dtype=torch.int32)
        if time is not None:
            order = order[~time[order].isnan()]
            order = order[time[order].argsort(descending=True, stable=True)]
            if len(order) < num_val + num_test:
                raise ValueError(
                    f"Only {len(order)} nodes have a '{self.time_attr}', but "
                    f"{num_val + num_test} are to be held out"
                )
        test, val = torch.zeros(2, total, dtype=torch.bool)
        test[order[:num_test]] = True
        val[order[num_test : num_test + num_val]] = True
        return {
            'train_mask': ~(val | test),
            'val_mask': val,
            'test_mask': test,
            'cold_mask': val | test,
        }

    @staticmethod
    def _own_masks(graph: Graph) -> dict[str, Tensor]:
        found = {
            name: mask.cpu()
            for name in ('train_mask', 'val_mask', 'test_mask', 'cold_mask')
            if (mask := graph.mask(name)) is not None
        }
        if not found.keys() - {'train_mask'}:
            raise ValueError(
                "'from_masks' needs 'val_mask', 'test_mask' or "
                "'cold_mask' on the graph"
            )
        none = torch.zeros(graph.num_nodes, dtype=torch.bool)
        val, test = found.get('val_mask', none), found.get('test_mask', none)
        if bool((val & test).any()):
            raise ValueError("'val_mask' and 'test_mask' overlap")
        cold = val | test | found.get('cold_mask', none)
        return {
            'train_mask': found.get('train_mask', ~none) & ~cold,
            'val_mask': val,
            'test_mask': test,
            'cold_mask': cold,
        }


class _Relation(NamedTuple):
    store: Any
    step: Step
    time: Tensor | None

    @classmethod
    def read(cls, graph: Graph, store: Any, name: str | None) -> '_Relation':
        ends = (end == graph.node_type for end in end_types(store))
        step = Step(read_edges(graph.data, store), *ends)
        time = None
        if name is not None:
            time = read_edge_times(graph.data, store, step.edges, name)
        return cls(store, step, time)


def _node_times(graph: Graph, name: str, relations: list[_Relation]) -> Tensor:
    """The target nodes' own times, or those of their first edges."""
    count, own = graph.num_nodes, graph.store.get(name)
    timed = []
    for _, (edges, *is_target), time in relations:
        if time is not None:
            counts = (time > -torch.inf) & (edges.weight_or_ones() > 0)
            ends = compress(edges[:2], is_target)
            timed += [(end[counts].cpu(), time[counts].cpu()) for end in ends]
    # A flat graph has one store for its nodes and its edges.
    if own is not None and not (
        timed and len(own) != count and not graph.node_type
    ):
        own = as_tensor(own, name).cpu()
        if own.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"'{name}' must have shape [{count}] (got {list(own.shape)})"
            )
        return own.flatten()
    if not timed:
        raise ValueError(
            f"The target nodes and their edges have no attribute '{name}' "
            f"(found {list(graph.store)}). 'from_table' and 'from_tables' "
            f"name it 'time'"
        )
    nodes, times = map(torch.cat, zip(*timed, strict=True))
    first = torch.full((count,), torch.nan, dtype=torch.float64)
    return first.scatter_reduce_(0, nodes, times, 'amin', include_self=False)


def _checked_cut(cut: float, relations: list[_Relation]) -> float:
    times = [x.time for x in relations if x.time is not None and len(x.time)]
    if times and (first := min(time.min().item() for time in times)) >= cut:
        raise ValueError(
            f"No edge is older than the held-out nodes: the edges' times start "
            f"at {first}, and the cut is at {cut}. Either too few nodes are "
            f"new since then, or nodes and edges have times on two scales"
        )
    return cut


def _count(size: float, total: int) -> int:
    return int(size) if isinstance(size, Integral) else round(size * total)
