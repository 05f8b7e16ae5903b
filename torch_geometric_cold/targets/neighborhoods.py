"""Compressed features, and their average over each view's two hops."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.ops import (
    SparseMatrix,
    View,
    mean_over,
    principal_basis,
    to_dense,
)
from torch_geometric_cold.utils import SAMPLE_SIZE, fork_generator, sample_rows

#: Wider features are compressed to this many principal components.
COMPONENTS = 256
#: One hop is too noisy on sparse views, and three drift to the densest part.
HOPS = 2
#: Larger graphs are read through this many random walks from each node, so that
#: nothing is held for all nodes at once.
EXACT_NODES, WALKS = 2 * SAMPLE_SIZE, 12
#: Random signs that estimate the diagonal of a view which is never built.
PROBES = 32
#: Averages of up to this many values in all are computed only once.
CACHE_ELEMENTS = 2**26
DIFFUSION_STEPS = 8


class Neighborhoods:
    """Reads the warm nodes' own features and those of their neighbours."""

    def __init__(
        self,
        modalities: Sequence[EncodedModality],
        views: Sequence[View],
        generator: Generator,
    ) -> None:
        self.modalities, self.views = modalities, views
        count, device = len(modalities[0]), modalities[0].missing.device
        self.generator = fork_generator(generator, device)
        everyone = torch.arange(count, device=device)
        #: The nodes that statistics are taken from.
        self.sample = sample_rows(everyone, generator)
        self.one_hot = all(map(is_one_hot_ids, modalities))
        self.basis = None
        width = sum(modality.encoder.out_width for modality in modalities)
        if width > COMPONENTS and not self.one_hot:
            rows = read_rows(modalities, self.sample).joined()
            self.basis = principal_basis(rows, COMPONENTS, generator, rounds=3)
        self.table: Tensor | None = None
        self.mean: Tensor | float = 0.0
        if self.one_hot:
            self.table = self._diffuse(count)
        elif count <= EXACT_NODES:
            self.table = self.own(everyone)
        self.mean = self.own(self.sample).mean(0)
        self._cache: dict[View, Tensor] = {}

    def own(self, nodes: Tensor) -> Tensor:
        if self.table is not None:
            return self.table.index_select(0, nodes) - self.mean
        return (
            read_rows(self.modalities, nodes).joined().project(self.basis)
            - self.mean
        )

    def near(self, view: View, nodes: Tensor, generator: Generator) -> Tensor:
        """The direction of the others' average. With the node itself in it,
        even random edges would seem to agree with the node.
        """
        if self.table is None:
            total = sum(
                self.own(ends) * (ends != nodes).unsqueeze(1)
                for ends in (
                    self.walk(view, nodes, HOPS, generator)
                    for _ in range(WALKS)
                )
            )
            return F.normalize(total)  # type: ignore[arg-type]
        table = self._cache.get(view)
        if table is None:
            own = self.table - self.mean
            signs = torch.randn(
                len(own), PROBES, device=own.device, generator=generator
            ).sign()
            spread = torch.cat([own, signs], dim=1)
            for _ in range(HOPS):
                spread = view @ spread
            table, echo = spread.split([own.size(1), PROBES], dim=1)
            table = table - (echo * signs).mean(1, keepdim=True) * own
            table = F.normalize(table) * view.has_neighbors.unsqueeze(1)
            if table.numel() * len(self.views) <= CACHE_ELEMENTS:
                self._cache[view] = table
        return table.index_select(0, nodes)

    def walk(
        self,
        view: View,
        nodes: Tensor,
        steps: int,
        generator: Generator | None = None,
    ) -> Tensor:
        for _ in range(steps):
            nodes = view.step(nodes, generator or self.generator)
        return nodes

    def _random(self, *shape: int) -> Tensor:
        return torch.randn(
            shape, device=self.sample.device, generator=self.generator
        )

    def _diffuse(self, count: int) -> Tensor:
        """Makes features from the structure: the slow modes of a random walk
        that may change view at each step.
        """
        z = self._random(count, min(COMPONENTS // 2, count))
        for step in range(3 * DIFFUSION_STEPS):
            if step == 2 * DIFFUSION_STEPS:
                z = torch.linalg.qr(z).Q
            z = mean_over(view @ z for view in self.views)
        return F.normalize(z)


def is_one_hot_ids(modality: EncodedModality) -> bool:
    """Whether no two nodes share a column, as in an identity matrix."""
    if modality.cache is None:
        return False
    x = modality.cache.blocks[-1]
    if isinstance(x, SparseMatrix):
        return modality.encoder.is_bag and bool((x.col.bincount() <= 1).all())
    raw = modality.modality
    few = len(raw) <= raw.width <= 64
    return few and bool(
        (to_dense(raw.rows(slice(0, len(raw)))).count_nonzero(0) <= 1).all()
    )
