from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.nn import ParameterList
from torch.nn.parameter import is_lazy

from torch_geometric_cold.ops import (
    BlockMatrix,
    Matrix,
    as_matrix,
    linear,
    map_values,
)
from torch_geometric_cold.utils import dropout, require_at_least, require_share

from .init import empty, glorot, materialize_on_load
from .losses import correlation_loss, local_structure_loss, sampled_local_loss


class CoCoMG(torch.nn.Module):
    r"""The model from the `"Unsupervised Multiplex Graph Learning with
    Complementary and Consistent Information"
    <https://arxiv.org/abs/2308.01606>`_ paper: one MLP for each view,

    .. math::
        Z^v = \mathrm{MLP}_v(X), \qquad Z = \frac{1}{V} \sum_v Z^v.

    The graph enters through :meth:`loss` alone, so a node needs no edges to
    be embedded.

    Args:
        in_channels: The width of the features, or -1 to take it from the
            first call.
        channels: The width of each layer. The last is the embedding's.
        num_views: The number :math:`V` of encoders. A single one may serve
            any number of views.
        dropout: The dropout rate on the features, drawn anew for each view.
        norm: Whether to normalise the hidden layers, and to give the views'
            embeddings and their mean unit length. The paper does not.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int | Sequence[int] = (256, 256, 128, 128),
        num_views: int = 1,
        dropout: float = 0.5,
        norm: bool = False,
    ) -> None:
        super().__init__()
        self.channels = (
            [channels] if isinstance(channels, int) else list(channels)
        )
        require_at_least(
            1,
            in_channels=1 if in_channels == -1 else in_channels,
            num_views=num_views,
            channels=min(self.channels, default=0),
        )
        if norm:  # Which would leave nothing of a single unit.
            require_at_least(2, channels=min(self.channels[:-1], default=2))
        require_share(dropout=dropout)
        self.in_channels = in_channels
        self.num_views = num_views
        self.dropout = dropout
        self.norm = norm
        self.inputs = ParameterList(
            empty(in_channels, self.channels[0]) for _ in range(num_views)
        )
        self.weights = ParameterList(
            empty(num_views, *shape) for shape in pairwise(self.channels)
        )
        self.biases = ParameterList(
            empty(num_views, 1, width) for width in self.channels
        )
        self.register_load_state_dict_pre_hook(materialize_on_load)
        self.reset_parameters()

    def reset_parameters(self, generator: Generator | None = None) -> None:
        """Resets all learnable parameters."""
        for weight in (*self.inputs, *self.weights):
            glorot(weight, generator)
        for bias in self.biases:
            torch.nn.init.zeros_(bias)

    def forward(
        self, x: Matrix | BlockMatrix, generator: Generator | None = None
    ) -> Tensor:
        """Returns each view's embeddings, ``[V, N, d]``.

        Args:
            x: Features ``[N, in_channels]``, dense or sparse.
            generator: The source of dropout, if not torch's global one.
        """
        if isinstance(x, Mapping) or isinstance(generator, Tensor | Mapping):
            raise TypeError(
                "CoCoMG takes one matrix and no edges, which enter through its "
                "loss. Call 'model.embed(x)', or a fitted estimator's "
                "'to_module()' for PyG's usual form"
            )
        if self.in_channels == -1:
            self._materialize(x.shape[-1])
        if len(x.shape) != 2 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"'x' must have shape [nodes, {self.in_channels}]"
                f" (got {list(x.shape)})"
            )
        p = self.dropout if self.training else 0.0
        if isinstance(x, Tensor) and x.layout == torch.strided:
            zs = [linear(dropout(x, p, generator), w.t()) for w in self.inputs]
        elif isinstance(x, BlockMatrix) and p == 0:  # Which can be exported.
            zs = [x @ weight for weight in self.inputs]
        else:
            zs = self._block_inputs(x, p, generator)

        first, *biases = self.biases
        zs = [z + bias for z, bias in zip(zs, first, strict=True)]
        for weights, shifts in zip(self.weights, biases, strict=True):
            if self.norm:
                zs = [F.layer_norm(z, z.shape[1:]) for z in zs]
            zs = [
                linear(F.gelu(z), weight.t(), bias)
                for z, weight, bias in zip(
                    zs, weights, shifts[:, 0], strict=True
                )
            ]
        return torch.stack(zs)

    @torch.compiler.disable
    def _materialize(self, width: int) -> None:
        for weight in filter(is_lazy, self.inputs):
            weight.materialize((width, self.channels[0]))
            glorot(weight, None)
        self.in_channels = len(self.inputs[0])

    @torch.compiler.disable  # The compiler cannot trace sparse tensors.
    def _block_inputs(
        self, x: Any, p: float, generator: Generator | None
    ) -> list[Tensor]:
        if not isinstance(x, BlockMatrix):
            x = BlockMatrix([map_values(as_matrix(x), Tensor.float)])
        rates = [p] * len(x.blocks)
        return [x.dropout(rates, generator) @ weight for weight in self.inputs]

    def fuse(self, z: Tensor) -> Tensor:
        """Averages the views' embeddings into ``[N, d]``."""
        if self.norm:
            return F.normalize(F.normalize(z, dim=2).sum(0))
        return z.mean(0)

    def embed(self, x: Matrix | BlockMatrix) -> Tensor:
        """Returns fused embeddings ``[N, d]`` from features alone."""
        return self.fuse(self(x))

    def loss(
        self,
        z: Tensor,
        proximities: Sequence[Matrix],
        tau: float = 1.0,
        rows: Tensor | None = None,
    ) -> dict[str, Tensor]:
        r"""Returns the paper's terms. Its objective is ``local + beta *
        (consistency + gamma * decorrelation)``.

        Args:
            z: The result of :meth:`forward`.
            proximities: Each view's :math:`W`, with :obj:`tau` and
                :obj:`rows` as in :func:`local_structure_loss`.
        """
        local = [
            local_structure_loss(view, proximity, tau, rows)
            for view, proximity in self._pair(z, proximities)
        ]
        return _terms(z, local)

    def walk_loss(
        self, z: Tensor, walks: Tensor, tau: float = 1.0
    ) -> dict[str, Tensor]:
        """Estimates the terms of :meth:`loss` in time that does not grow with
        the graph.

        Args:
            z: The result of :meth:`forward` for the nodes that walks reached.
            walks: Rows of :obj:`z`, ``[views, n, K]``. Each holds a random
                node, and then the ends of walks from it.
        """
        roots = walks[..., 0].flatten()
        local = [
            sampled_local_loss(view, ends, roots, tau)
            for view, ends in self._pair(
                z, [walks.flatten(0, 1)] if len(z) == 1 else list(walks)
            )
        ]
        return _terms(z, local)

    @staticmethod
    def _pair(z: Tensor, views: Sequence[Any]) -> list[tuple[Tensor, Any]]:
        if len(z) != len(views) and (len(z) > 1 or len(views) == 0):
            raise ValueError(
                f"Expected a proximity for each of {len(z)} "
                f"views (got {len(views)})"
            )
        return [(z[i % len(z)], view) for i, view in enumerate(views)]

    def __repr__(self) -> str:
        return (
            f'{self.__class__.__name__}({self.in_channels}, '
            f'{self.channels}, num_views={self.num_views})'
        )


def _terms(z: Tensor, local: list[Tensor]) -> dict[str, Tensor]:
    """Sums over the encoders. A shared one takes the mean of its views."""
    consistency, decorrelation = correlation_loss(z)
    return {
        'local': torch.stack(local).mean() * len(z),
        'consistency': consistency,
        'decorrelation': decorrelation,
    }
