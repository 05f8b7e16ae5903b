"""Marks that tell whether a transform has already mixed nodes together."""

import torch
from torch import Tensor

from .features import HOPS
from .graph import Graph

#: The mask of the nodes that a transform has mixed with others.
MIXED_MARK = 'mixed_mask'
SOFT_LABELS, CONSENSUS, ENCODED_MARK = 'y_soft', 'z_target', 'encoded_mask'


def mixed_by(graph: Graph) -> str | None:
    """The transform, if any, that has already mixed nodes."""
    if graph.is_proximity:
        return 'HighOrderProximity'
    if any(key.startswith('x') and key.endswith(HOPS) for key in graph.store):
        return 'MultiHopTokens'
    for key, name in (
        (SOFT_LABELS, 'SoftLabels'),
        (CONSENSUS, 'ConsensusTarget'),
        (ENCODED_MARK, 'EncodeFeatures'),
    ):
        if key in graph.store and MIXED_MARK in graph.store:
            return name
    for path in graph.data.stores[0].get('metapath_dict', {}).values():
        if any(hop[0] == graph.node_type for hop in path[1:]):
            return 'AddMetaPaths'
    return None


def mark_mixed(graph: Graph, mixed: Tensor | None = None) -> None:
    """Notes which nodes a transform mixes: by default those with an edge."""
    mixed = _linked(graph) if mixed is None else mixed
    before = graph.mask(MIXED_MARK)
    graph.store[MIXED_MARK] = (
        mixed if before is None else mixed | before.to(mixed)
    )


def has_mixed(graph: Graph, mask: Tensor) -> bool:
    """Whether a node under :obj:`mask` has already reached others."""
    if mixed_by(graph) is None:
        return False
    mixed = graph.mask(MIXED_MARK)
    if mixed is None:
        mixed = _linked(graph)
    return bool((mixed & mask.to(mixed.device)).any())


def checked_cold_mask(graph: Graph) -> Tensor:
    """Returns the nodes that nothing may learn from, on the CPU."""
    cold = graph.mask('cold_mask')
    if cold is None:
        cold = torch.zeros(graph.num_nodes, dtype=torch.bool)
    elif has_mixed(graph, cold):
        raise ValueError(
            f"Cold nodes have already leaked through '{mixed_by(graph)}'. "
            f"Apply 'ColdStartSplit(from_masks=True)' before it"
        )
    if bool(cold.all()):
        raise ValueError("The graph has no nodes outside 'cold_mask'")
    return cold.cpu()


def _linked(graph: Graph) -> Tensor:
    """Which nodes have an edge, self loops aside."""
    count = graph.num_nodes
    steps = [step for path in graph.paths.values() for step in path]
    out = steps[0].edges.source.new_zeros(count + 1, dtype=torch.bool)
    for (source, target, *_), leaves, enters in steps:
        # Self loops go to a spare slot.
        if leaves and enters and bool((loop := source == target).any()):
            source, target = (
                end.masked_fill(loop, count) for end in (source, target)
            )
        for end, is_target in ((source, leaves), (target, enters)):
            if is_target:
                out |= end.bincount(minlength=count + 1).to(out.device) > 0
    return out[:-1]
