from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torch_geometric_cold.ops import Edges, View
from torch_geometric_cold.utils import gather, nonzero_positions

from .features import Modality
from .graph import Graph
from .views import Step, build_views


@dataclass(eq=False)
class Subgraph:
    """The features and edges of some nodes, renumbered and on one device. It
    is all that a fit is shown, so no other node can leak into it.

    Args:
        keep: The mask of those nodes.
        normalize_edges: Whether direction and the weights' unit are ignored.
    """

    graph: Graph
    keep: Tensor
    normalize_edges: bool = True

    def __post_init__(self) -> None:
        self.device = self.graph.device
        self.nodes = self.keep.nonzero()[:, 0].to(self.device)
        self.num_nodes = len(self.nodes)

    @cached_property
    def inputs(self) -> dict[str, Modality]:
        everything = self.num_nodes == self.graph.num_nodes
        inputs = {
            name: modality if everything else modality.select(self.nodes)
            for name, modality in self.graph.inputs.items()
        }
        return {
            name: modality
            for name, modality in inputs.items()
            if name in self.graph.modalities or not bool(modality.missing.all())
        }

    @cached_property
    def views(self) -> dict[str, View]:
        views: dict[str, View] = {}
        for name in self.graph.paths:  # One at a time, to save memory.
            path = self.path(name)
            # A view that only the dropped nodes used must leave no trace.
            if all(len(step.edges.source) for step in path):
                views |= build_views(
                    {name: path}, self.device, self.normalize_edges
                )
        first = next(iter(self.graph.paths))
        return views or build_views(
            {first: self.path(first)}, self.device, False
        )

    def path(self, name: str) -> list[Step]:
        """Far nodes that only the dropped nodes lead to are dropped too."""
        steps = [_restrict(step, self.keep) for step in self.graph.paths[name]]
        for _ in range(2 * (len(steps) > 2)):  # From each end in turn.
            for i, step in enumerate(steps[1:]):
                edges, ends = step.edges, steps[i].edges.target
                kept = torch.isin(edges.source, ends.to(edges.source.device))
                steps[i + 1] = step._replace(
                    edges=edges.select(nonzero_positions(kept))
                )
            steps = [step.reverse() for step in reversed(steps)]
        return steps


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


def _restrict(step: Step, keep: Tensor) -> Step:
    if bool(keep.all()):
        return step
    edges, dropped = step.edges, touching(step, ~keep)
    if bool(dropped.any()):
        edges = edges.select(nonzero_positions(~dropped))
    source, target, weight, (height, width) = edges
    rank = keep.to(source.device).cumsum(0) - 1
    if step.leaves_target:
        source, height = gather(rank, source), int(keep.sum())
    if step.enters_target:
        target, width = gather(rank, target), int(keep.sum())
    return step._replace(edges=Edges(source, target, weight, (height, width)))
